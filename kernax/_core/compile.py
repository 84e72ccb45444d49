"""The one way in which the library compiles its cores."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from kernax._core.arrays import is_traced

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def exact_products(function: F) -> F:
    """Give the highest precision to each matrix product in `function` that names none.

    This reaches the products in users' kernels too, so a GPU's TF32 changes no answer. A custom
    derivative rule is traced after its caller has returned, and needs the decorator itself.
    """

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return cast(F, exact)


def compiled(*static_argnames: str) -> Callable[[F], F]:
    """`jax.jit` with `exact_products`."""

    def decorate(core: F) -> F:
        @functools.wraps(core)
        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = jax.tree.map(_opaque, (args, kwargs))
            return core(*args, **kwargs)

        return cast(F, jax.jit(exact_products(run), static_argnames=static_argnames))

    return decorate


def _opaque(leaf: Any) -> Any:
    """Data that a user's `jit` closes over is a constant, which XLA would spend seconds folding."""
    return jax.lax.optimization_barrier(leaf) if is_traced(leaf) and leaf.size > 256 else leaf


def as_one_routine(loop: Callable[..., T], *arguments: Any) -> T:
    """`loop(*arguments)`, which XLA is asked to compile as one routine on a CPU.

    Otherwise each operation in it is dispatched by itself, which takes several times as long as
    the work. XLA does this unasked for the tiniest loops only. The loop must hold nothing but
    elementwise operations, reductions, slices and gathers, so it cannot be batched.
    """
    if jax.default_backend() != "cpu":
        return loop(*arguments)
    program, shapes = jax.make_jaxpr(lambda: loop(*arguments), return_shape=True)()
    inputs = {i: c for i, c in enumerate(program.consts) if is_traced(c) and c.size}

    def routine(inputs: dict[int, jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        with set_xla_metadata(xla_cpu_small_call="false", inlineable="true"):
            constants = [
                inputs.get(i, value) if value.size else jnp.zeros(value.shape, value.dtype)
                for i, value in enumerate(program.consts)
            ]
            # XLA fails on an input that nothing reads, and on a large result that is the only one.
            firsts = (value.ravel()[0].astype(np.float32) for value in inputs.values())
            return jax.core.eval_jaxpr(program.jaxpr, constants), sum(firsts, jnp.float32(0))

    # XLA would move a constant inside, which leaves its input unread.
    inputs = jax.lax.optimization_barrier(inputs)
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        results = jax.jit(routine)(inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.lax.optimization_barrier(results)[0])
