"""Derivatives of values that a loop has found."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from kernax._core.inputs.arrays import PyTree
from kernax._core.transforms.batching import batched_like
from kernax._core.transforms.compile import exact_products, may_be_differentiated
from kernax._core.transforms.own_code import is_built_in

T = TypeVar("T")


def is_differentiated(inputs: PyTree) -> Any:
    """Whether a derivative is being taken with respect to any of `inputs`."""
    return _marker(_floats(inputs)) > 0 if may_be_differentiated() else np.False_


def when_differentiated(attach: Callable[..., T], found: T, *inputs: PyTree) -> T:
    """`attach(found, *inputs)`, which equals `found` and gives it its derivatives in `inputs`.

    `attach` is traced only if a derivative is taken, even within a user's `jit`. So it must close
    over no array.
    """
    if not may_be_differentiated():
        return found
    if not is_built_in(inputs):  # A user's kernel may close over what is being differentiated.
        return attach(found, *inputs)
    found = batched_like(*jax.lax.stop_gradient((found, inputs)))
    leaves, structure = jax.tree.flatten((found, *inputs))

    @jax.custom_jvp
    def value(*leaves: Any) -> T:
        found, *inputs = jax.tree.unflatten(structure, leaves)
        return _guarded(found, inputs)

    @exact_products
    def derivative(primals: Any, tangents: Any) -> tuple[T, T]:
        moving = {i: t for i, t in enumerate(tangents) if type(t) is not SymbolicZero}

        def attached(some: dict[int, Any]) -> T:
            leaves = [some.get(i, p) for i, p in enumerate(primals)]
            return attach(*jax.tree.unflatten(structure, leaves))

        return jax.jvp(attached, ({i: primals[i] for i in moving},), (moving,))

    value.defjvp(derivative, symbolic_zeros=True)
    return value(*leaves)


def implicit_solution(
    conditions: Callable[[T], T], found: T, solve: Callable[[Callable[[T], T], T], T]
) -> T:
    """`found`, a root of `conditions`, with the derivatives of the implicit function theorem.

    They hold in forward and reverse mode for all that `conditions` closes over, and cost no memory
    for the steps that found the root. The Jacobian J of `conditions` must be symmetric, as that of
    a gradient is. `solve(product, b)` gives J⁻¹b, and may use `product(v)`, which is Jv. It runs
    only for a derivative, and should give NaN if it fails.
    """

    def solve_tangent(product: Callable[[T], T], b: T) -> T:
        return jax.lax.custom_linear_solve(product, b, exact_products(solve), symmetric=True)

    return implicit_root(conditions, found, solve_tangent)


def with_derivative_of(formula: Callable[[], jax.Array], value: jax.Array) -> jax.Array:
    """`value`, with the derivatives of `formula()`, which equals it and runs only for them."""
    return implicit_root(lambda v: v - formula(), value, lambda _, b: b)


def first_derivative_of(formula: Callable[[], jax.Array], value: jax.Array) -> jax.Array:
    """The scalar `value`, with the first derivatives of `formula()`. Any further ones are NaN."""
    return with_derivative_of(lambda: _once_differentiable(formula()), value)


@jax.custom_jvp
def _once_differentiable(value: jax.Array) -> jax.Array:
    return value


@_once_differentiable.defjvp
def _once_differentiable_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return primals[0], tangents[0] * _guarded(jnp.ones_like(primals[0]), primals)


def implicit_root(
    conditions: Callable[[T], T], found: T, solve_tangent: Callable[[Any, T], T]
) -> T:
    """`implicit_solution` for any Jacobian. `solve_tangent` must be one that JAX can transpose."""
    if not may_be_differentiated():
        return found
    program = jax.make_jaxpr(conditions)(found)
    structure, run = jax.tree.structure(found), jax.extend.core.jaxpr_as_fun(program)

    def traced(root: T) -> T:
        return jax.tree.unflatten(structure, run(*jax.tree.leaves(root)))

    # The gradient of a `vmap` fails if a root is the same for all members and its tangent is not.
    found = batched_like(*jax.lax.stop_gradient((found, list(program.consts))))
    return jax.lax.custom_root(
        traced, found, lambda _, root: _guarded(root, program.consts), solve_tangent
    )


@jax.custom_jvp
def no_derivative(value: jax.Array) -> jax.Array:
    """0, with a derivative of NaN: for what depends on `value` only through a discrete choice."""
    return jnp.zeros((), value.dtype)


# The exponential makes the derivatives of every higher order NaN too.
no_derivative.defjvps(lambda tangent, _, value: jnp.sum(jnp.nan * jnp.exp(value) * tangent))


def _guarded(found: T, inputs: PyTree) -> T:
    """`found` plus a zero that the compiler removes, and whose derivative is NaN.

    In reverse mode jax 0.10 strips the derivative rules from the body of a `scan`. A second
    derivative would then take the root for a constant, and be silently wrong.
    """
    total = sum(jnp.sum(leaf) for leaf in _floats(inputs))
    zero = jnp.sqrt(jnp.where(False, total * jnp.nan, 0))  # NaN forwards, and backwards.
    return jax.tree.map(lambda v: v + zero.astype(v.dtype) if _floats(v) else v, found)


def _floats(tree: PyTree) -> list[Any]:
    return [v for v in jax.tree.leaves(tree) if jnp.issubdtype(jnp.result_type(v), jnp.floating)]


@jax.custom_jvp
def _marker(_inputs: PyTree) -> jax.Array:
    return jnp.zeros(())


@_marker.defjvp
def _marker_jvp(_primals: Any, _tangents: Any) -> tuple[jax.Array, jax.Array]:
    return jnp.ones(()), jnp.zeros(())
