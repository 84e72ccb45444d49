"""Principal axes of a linear kernel, found from the features themselves.

A Gram matrix hides any direction whose variance is below ε times the largest. The features keep
it, if the larger directions are taken out of them before anything is squared.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import Points, as_matrix, count, is_encoded
from kernax._core.status import has_answer, make_info, nan_unless
from kernax.kernels import Kernel
from kernax.kernels._internal import Affine, as_affine
from kernax.linalg import Eigenpairs
from kernax.linalg._internal import inner, largest_entry_signs, small_eigenpairs
from kernax.rkhs._function import Function, OnAxes

# A round settles the eigenvalues down to this share of the largest that is left.
_SETTLED = 1e-3
_MAX_ROUNDS = 12


def affine_form(kernel: Kernel, x: Points) -> Affine | None:
    """`as_affine` for vectors in any container."""
    if any(map(is_encoded, jax.tree.leaves(x, is_encoded))):
        return None
    return as_affine(kernel, as_matrix(x))


def is_tall(x: Points) -> bool:
    """Whether there are at least as many points as numbers in each."""
    return count(x) ** 2 >= sum(leaf.size for leaf in jax.tree.leaves(x))


def has_few_features(affine: Affine, tall: bool, k: int) -> bool:
    """Whether `principal_axes` is about as fast as a search for k pairs among the rows."""
    return affine.n_features <= (max(384, 8 * k) if tall else 64)


def principal_axes(features: jax.Array, weights: jax.Array, k: int, valid: ArrayLike) -> Eigenpairs:
    """The k leading pairs of FᵀWF, each eigenvalue with a small relative error.

    Those beyond the rank are 0. The signs are those of the pairs of √W FFᵀ √W.
    """
    scaled = jax.lax.stop_gradient(jnp.sqrt(weights)[:, None] * features)
    basis, rounds = _uncorrelated_axes(scaled, k)
    z = features @ basis
    scatter = inner(z, weights[:, None] * z)
    fixed = jax.lax.stop_gradient(scatter)
    values = jnp.where(jnp.diag(fixed) <= _floors(scaled, basis), 0, jnp.diag(fixed))
    # What is off the diagonal is rounding, and only its derivative counts.
    rotation, matrix = small_eigenpairs(jnp.diag(values) + (scatter - fixed), 0.0)

    missing = max(0, k - len(basis))
    vectors = jnp.pad(basis @ rotation[:, :k], ((0, 0), (0, missing)))
    matrix, signs = jnp.pad(matrix[:k, :k], (0, missing)), largest_entry_signs(scaled @ vectors)
    values, vectors = jnp.diag(matrix), vectors * signs[None]
    coupling = (matrix - jnp.diag(values)) * signs[:, None] * signs[None, :]
    valid &= jnp.isfinite(fixed).all()
    info = make_info(valid=valid, converged=True, steps=rounds, residual=jnp.zeros((), z.dtype))
    values, vectors = nan_unless(has_answer(info), (values, vectors))
    return Eigenpairs(values, vectors, info, coupling, jnp.zeros((), z.dtype))


def linear_function(
    kernel: Kernel, affine: Affine, x: Points, weights: jax.Array, slopes: jax.Array
) -> Function:
    """The functions φ(·)·slopes, on one point along each axis. On the rows they would cancel."""
    axes = affine.axes(as_matrix(x), weights, affine.n_features)
    slopes = jnp.pad(slopes, ((0, affine.n_features - len(slopes)), (0, 0)))
    return OnAxes(kernel, shaped_like(x)(axes), affine.coefficients(slopes, axes))


def shaped_like(points: Points) -> Callable[[jax.Array], Points]:
    """The inverse of `as_matrix` for sets of such points."""
    leaves, structure = jax.tree.flatten(points)
    ends = np.cumsum([leaf.size // count(points) for leaf in leaves])[:-1]

    def shaped(matrix: jax.Array) -> Points:
        parts = zip(jnp.split(matrix, ends, axis=1), leaves, strict=True)
        reshaped = [part.reshape(len(part), *leaf.shape[1:]) for part, leaf in parts]
        return jax.tree.unflatten(structure, reshaped)

    return shaped


def _uncorrelated_axes(a: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """An orthogonal basis that starts with k leading eigenvectors of AᵀA, and the rounds taken."""
    d = a.shape[1]
    places, identity = jnp.arange(d), jnp.eye(d, dtype=a.dtype)

    def settle(state: tuple[jax.Array, Any, Any]) -> tuple[jax.Array, Any, Any]:
        basis, n_settled, rounds = state
        z = a @ basis
        scatter, rest = inner(z, z), places >= n_settled
        # The rest hold a rounding's worth of each settled axis, which may dwarf their own.
        sizes = jnp.diag(scatter)
        large = ~rest & (sizes > _floors(a, basis))
        turn = jnp.where(large[:, None] & rest[None], scatter / sizes[:, None], 0)
        scatter = jnp.where(rest[:, None] & rest[None], scatter - scatter @ turn, 0)
        # Entries just above the others keep the settled axes in their places.
        top = jnp.abs(scatter).sum(axis=0).max()
        pins = jnp.where(rest, 0, jnp.where(top > 0, top, 1) * (3 - places / d))
        values, rotation = jnp.linalg.eigh(-scatter - jnp.diag(pins))
        n_large = jnp.sum(values <= _SETTLED * values[n_settled], dtype=np.int32)
        basis = basis @ (identity - turn + turn.T) @ rotation
        return basis, jnp.where(top > 0, n_large, d), rounds + 1

    start = identity, jnp.int32(0), jnp.int32(0)
    end = jax.lax.while_loop(lambda s: (s[1] < min(k, d)) & (s[2] < _MAX_ROUNDS), settle, start)
    return end[0], end[2]


def _floors(a: jax.Array, basis: jax.Array) -> jax.Array:
    """The sums of squares along these axes that the rounding of A's entries alone could give."""
    return (16 * jnp.finfo(a.dtype).eps) ** 2 * (jnp.sum(a**2, axis=0) @ basis**2)
