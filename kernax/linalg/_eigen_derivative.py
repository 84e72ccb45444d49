"""Derivatives of eigenpairs, taken at the solution.

The subspace moves as the implicit function theorem says, and the pairs turn within it as those
of a small dense matrix do. Only the second step can meet a repeated eigenvalue.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.transforms.compile import exact_products, may_be_differentiated
from kernax._core.transforms.implicit import implicit_solution, with_derivative_of
from kernax.linalg._block_iteration import inner
from kernax.linalg._conjugate_gradients import Operator
from kernax.linalg._tangent import solve_tangent


def weight_roots(weights: jax.Array) -> jax.Array:
    """√w, with a trace of weight on every row, so that one of weight 0 has a first derivative."""
    roots = jnp.sqrt(weights + 1e-24 * jax.lax.stop_gradient(weights.max()))
    if not may_be_differentiated():
        return roots
    # A second derivative there would be rounding alone. That of this 0 is infinite, which shows it.
    return roots + (weights == 0) * jnp.where(weights == 0, weights, 1) ** 1.5


def differentiable_pairs(
    operator: Operator, vectors: jax.Array, values: jax.Array, rounding: ArrayLike, *rest: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Leading eigenvectors and their values with derivatives, and `Eigenpairs._coupling`.

    The `rest` are the last arguments of `differentiable_subspace`.
    """
    if not may_be_differentiated():
        return vectors, values, jnp.zeros(2 * values.shape, values.dtype)
    vectors = differentiable_subspace(operator, vectors, rounding, *rest)
    matrix = with_derivative_of(lambda: inner(vectors, operator(vectors)), jnp.diag(values))
    rotation, matrix = small_eigenpairs(matrix, rounding, True)
    values = jnp.diag(matrix)
    return vectors @ rotation, values, matrix - jnp.diag(values)


def differentiable_subspace(
    operator: Operator,
    vectors: jax.Array,
    rounding: ArrayLike,
    light_rows: jax.Array | None = None,
    following: ArrayLike = 0.0,
) -> jax.Array:
    """`vectors`, orthonormal leading eigenvectors, with the derivative of the space they span.

    The `light_rows` are those that `weight_roots` scale down so far that they need relative
    accuracy, in `vectors` too. `following` is the next eigenvalue.
    """
    if not may_be_differentiated():
        return vectors
    eps = jnp.finfo(vectors.dtype).eps

    def outside(v: jax.Array) -> jax.Array:
        return v - vectors @ (vectors.T @ v)

    values = jax.lax.stop_gradient(jnp.sum(vectors * operator(vectors), axis=0))
    # In a null space that goes on beyond them an eigenvector is arbitrary, and is held still.
    moves = ((jnp.abs(values) > rounding) | (following < -2 * rounding))[None]

    # The identity's terms get the operator's size, or their rounding would drown a small one.
    size = jnp.where(values.any(), jnp.abs(values).max(), 1)

    def invariance(v: jax.Array) -> jax.Array:
        """Zero if v spans an invariant subspace and has the identity as its part in `vectors`."""
        image = operator(v)
        defect = jnp.where(moves, outside(v @ (vectors.T @ image) - image), size * outside(v))
        return defect + size * (v - outside(v) - vectors)

    def solve(linearized: Operator, b: jax.Array) -> jax.Array:
        # Outside the subspace λ - A is positive. The shift keeps it so if λ repeats beyond it.
        def shifted(v: jax.Array) -> jax.Array:
            v = outside(v)
            return outside(linearized(v)) + rounding / 32 * v

        def improve(x: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
            left = outside(b) if light_rows is None else outside(b) - shifted(x)
            left = outside(rows[:, None] * left)
            step = solve_tangent(shifted, left, max_steps=5000)
            floor = 32 * eps * jnp.abs(rows[:, None] * b).max(axis=0)
            negligible = jnp.abs(left).max(axis=0) <= floor
            return x + jnp.where(negligible[None], 0, step), None

        # In b the light rows dwarf the others, or in reverse mode are dwarfed by them. One solve
        # would leave the smaller part without a correct digit.
        passes = jnp.ones((1, len(b)), bool)
        if light_rows is not None:
            passes = jnp.stack([light_rows, ~light_rows, light_rows])
        return jax.lax.scan(improve, jnp.zeros_like(b), passes)[0] + (b - outside(b)) / size

    v = implicit_solution(invariance, vectors, solve)
    return 1.5 * v - 0.5 * v @ inner(v, v)  # Keeps it orthonormal in higher derivatives too.


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def small_eigenpairs(
    matrix: jax.Array, rounding: ArrayLike, solved: bool = False
) -> tuple[jax.Array, jax.Array]:
    """U and the matrix Λ = UᵀMU of a symmetric M, with the eigenvalues descending.

    Λ is diagonal, but its derivative is not: between equal eigenvalues U does not turn, and Λ
    takes the change instead. So whatever is the same in every basis has the right derivative.
    Its second derivative would need the part of Λ that callers drop, so there it is NaN.
    An M that is `solved` is such a Λ already.
    """
    if solved:
        # Under `vmap`, U must have the batch's axis, as its derivative has.
        return jnp.eye(len(matrix), dtype=matrix.dtype) + 0 * matrix, matrix
    values, vectors = jnp.linalg.eigh(-matrix)
    return vectors, jnp.diag(-values)


@small_eigenpairs.defjvp
@exact_products
def _small_eigenpairs_jvp(solved: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    vectors, diagonal = small_eigenpairs(primals[0], primals[1], solved)
    values = jnp.diag(diagonal)
    change = vectors.T @ (tangents[0] + tangents[0].T) @ vectors / 2
    gaps = values[None, :] - values[:, None]
    sizes = jnp.maximum(jnp.abs(values)[None, :], jnp.abs(values)[:, None])
    equal = jnp.abs(gaps) <= 256 * jnp.finfo(values.dtype).eps * sizes + primals[1] / 8
    # At a repeated eigenvalue this factor is 1, with a NaN derivative: that of 0·√0.
    repeats, total = equal.sum() > len(values), primals[0].sum()
    change *= 1 + 0 * jnp.sqrt(jnp.where(repeats, total - jax.lax.stop_gradient(total), 1))
    turn = jnp.where(equal, 0, change / jnp.where(equal, 1, gaps))
    return (vectors, diagonal), (vectors @ turn, jnp.where(equal, change, 0))
