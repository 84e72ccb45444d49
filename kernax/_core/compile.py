"""The one way in which the library compiles its cores."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from kernax._core.arrays import is_traced
from kernax._core.interrupt import can_interrupt, run_until_interrupted, with_switch
from kernax._core.programs import bounded_jit

F = TypeVar("F", bound=Callable[..., Any])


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


def compiled(*static_argnames: str) -> Callable[[F], F]:
    """`jax.jit` with `exact_products`. Ctrl-C ends a concrete call, and few programs are kept."""

    def decorate(core: F) -> F:
        @functools.wraps(core)
        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = jax.tree.map(_opaque, (args, kwargs))
            return core(*args, **kwargs)

        @functools.wraps(core)
        def switched(*args: Any, _switch: jax.Array, **kwargs: Any) -> Any:
            return with_switch(_switch, lambda: inner(*args, **kwargs))

        inner = bounded_jit(exact_products(run), static_argnames=static_argnames)
        outermost = bounded_jit(switched, static_argnames=static_argnames)

        @standard_modes  # Here too, since `jax_debug_nans` looks at the results of a program.
        @functools.wraps(core)
        def call(*args: Any, **kwargs: Any) -> Any:
            if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
                return _call_with_arrays(exact_products(core), static_argnames, args, kwargs)
            if can_interrupt():
                return run_until_interrupted(outermost, *args, **kwargs)
            return inner(*args, **kwargs)

        return cast(F, call)

    return decorate


def _call_with_arrays(core: Any, static_argnames: tuple[str, ...], args: Any, kwargs: Any) -> Any:
    """A `jit` that is disabled would pass NumPy arrays and Python numbers on as they are."""
    call = inspect.signature(core).bind(*args, **kwargs)
    for name in call.arguments.keys() - static_argnames:
        call.arguments[name] = jax.tree.map(jnp.asarray, call.arguments[name])
    return core(*call.args, **call.kwargs)


def _opaque(leaf: Any) -> Any:
    """Data that a user's `jit` closes over is a constant, which XLA would spend seconds folding."""
    return jax.lax.optimization_barrier(leaf) if is_traced(leaf) and leaf.size > 256 else leaf
