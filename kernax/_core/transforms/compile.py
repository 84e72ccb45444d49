"""The one way in which the library compiles its cores."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from kernax._core.inputs.arrays import is_traced
from kernax._core.inputs.points import is_encoded
from kernax._core.transforms.interrupt import (
    can_interrupt,
    is_outermost,
    run_until_interrupted,
    with_switch,
)
from kernax._core.transforms.own_code import is_built_in
from kernax._core.transforms.programs import bounded_jit

F = TypeVar("F", bound=Callable[..., Any])

# A call on this few rows runs for milliseconds and compiles for a second. jaxlib 0.10 still has
# its older code generator for CPUs, which compiles in two thirds of the time.
_FEW_ROWS = 1024
_QUICK = {"xla_cpu_use_fusion_emitters": False} if jaxlib.__version__.startswith("0.10.") else None

_values_only = jax.make_user_context(False)  # It is part of the key of every cached trace.


def may_be_differentiated() -> bool:
    """False within a concrete call, which then need not trace what only a derivative runs."""
    return not _values_only.value


def standard_modes(function: F) -> F:
    """Run `function` with standard promotion of types, and without `jax_debug_nans`.

    Those modes are meant for the user's own code. The library mixes counts with reals, and uses
    NaN on purpose: in masks, in branches not taken, and for entries that have no value.
    """

    @functools.wraps(function)
    def standard(*args: Any, **kwargs: Any) -> Any:
        if not jax.debug_nans.value and jax.numpy_dtype_promotion.value == "standard":
            return function(*args, **kwargs)
        with jax.debug_nans(False), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return cast(F, standard)


def exact_products(function: F) -> F:
    """Give the highest precision to each matrix product in `function` that names none.

    This reaches the products in users' kernels too, so a GPU's TF32 changes no answer. A custom
    derivative rule is traced after its caller has returned, and needs the decorator itself.
    It includes `standard_modes`.
    """

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return cast(F, standard_modes(exact))


def compiled(*static_argnames: str, quick: bool = False) -> Callable[[F], F]:
    """`jax.jit` with `exact_products`. Ctrl-C ends a concrete call, and few programs are kept.

    A `quick` core spends its time in matrix products, so it is compiled as small calls are.
    """

    def decorate(core: F) -> F:
        @functools.wraps(core)
        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = jax.tree.map(_opaque, (args, kwargs))
            return core(*args, **kwargs)

        @functools.wraps(core)
        def alone(*args: Any, _switch: jax.Array | None = None, **kwargs: Any) -> Any:
            # A user's function might differentiate a call of the library.
            with _values_only(is_built_in((args, kwargs))):
                whole = functools.partial(inner, *args, **kwargs)
                return whole() if _switch is None else with_switch(_switch, whole)

        inner = bounded_jit(exact_products(run), static_argnames=static_argnames)
        large = bounded_jit(alone, static_argnames=static_argnames)
        small = bounded_jit(alone, static_argnames=static_argnames, compiler_options=_QUICK)

        @standard_modes  # Here too, since `jax_debug_nans` looks at the results of a program.
        @functools.wraps(core)
        def call(*args: Any, **kwargs: Any) -> Any:
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
                return _call_with_arrays(exact_products(core), static_argnames, args, kwargs)
            if not is_outermost():
                args, kwargs = jax.tree.map(_unshared, (args, kwargs))
                return inner(*args, **kwargs)
            program = small if quick or _is_small((args, kwargs)) else large
            if can_interrupt():
                return run_until_interrupted(program, *args, **kwargs)
            return program(*args, **kwargs)

        return cast(F, call)

    return decorate


def _is_small(arguments: Any) -> bool:
    """Strings and graphs never are, since one pair of them can take long."""
    parts = jax.tree.leaves(arguments, is_leaf=is_encoded)
    sizes = (size for part in parts if hasattr(part, "ndim") for size in part.shape)
    return not any(map(is_encoded, parts)) and max(sizes, default=1) <= _FEW_ROWS


def _call_with_arrays(core: Any, static_argnames: tuple[str, ...], args: Any, kwargs: Any) -> Any:
    """A `jit` that is disabled would pass NumPy arrays and Python numbers on as they are."""
    call = inspect.signature(core).bind(*args, **kwargs)
    for name in call.arguments.keys() - static_argnames:
        call.arguments[name] = jax.tree.map(jnp.asarray, call.arguments[name])
    return core(*call.args, **call.kwargs)


def _unshared(leaf: Any) -> Any:
    """A view of a parameter, such as a lengthscale that a user's `jit` closes over.

    JAX remembers the type of such a NumPy array, and then fails on it in the other precision.
    """
    return leaf.view() if type(leaf) is np.ndarray and leaf.size <= 256 else leaf


def _opaque(leaf: Any) -> Any:
    """Data that a user's `jit` closes over is a constant, which XLA would spend seconds folding."""
    return jax.lax.optimization_barrier(leaf) if is_traced(leaf) and leaf.size > 256 else leaf
