"""The search for a leading invariant subspace. Nothing here is differentiated.

Each step takes the Ritz vectors of a small basis, keeps the best of them and those of the step
before, and adds the residuals. That is Stathopoulos' GD+k (2007), or LOBPCG with a wider basis.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import repeat_until
from kernax._backend.passes import maxima, sums
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.numerics.sampling import hashed_noise
from kernax._core.transforms.blocks import n_blocks
from kernax.linalg._conjugate_gradients import WORK_PER_ENTRY, Operator, column_sizes
from kernax.linalg._ritz_error import Goal, Progress

# The basis has four blocks: two of Ritz vectors, one of their past, and one of residuals.
_BLOCKS = 4
# Up to this size one dense eigendecomposition is faster than iterating.
DENSE_SIZE = 384
# Up to this size the work within the basis outweighs the products, so a block is padded less.
_FEW_ROWS = 1024


class _State(NamedTuple):
    basis: jax.Array  # (n, m), orthonormal; the first columns are the last Ritz vectors
    images: jax.Array  # (n, m), the operator times `basis`
    values: jax.Array  # (block,), the leading Ritz values
    rotation: ArrayLike  # (m, m), the Ritz vectors in terms of `basis`
    residuals: jax.Array  # (n, block), of the leading Ritz pairs
    progress: Progress
    settled: ArrayLike  # whether the goal is met
    trusted: ArrayLike  # whether `images` has gathered little rounding


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    """aᵀb, summed in about √n parts.

    One long sum of like terms, as a nearly constant vector gives, rounds the same way at every
    step: at 10⁵ rows it is off by 1e-3 in float32.
    """
    n = len(a)
    if n <= DENSE_SIZE:
        return a.T @ b
    parts = 2 ** (n.bit_length() // 2)  # Devices usually divide a power of two.
    step = math.gcd(n, parts)  # A multiple of this that divides n needs no padding.
    parts = next((p for p in range(parts, 2 * parts, step) if n % p == 0), parts)
    a, b = (jnp.pad(v, ((0, -n % parts), (0, 0))).reshape(parts, -1, v.shape[1]) for v in (a, b))
    return jnp.einsum("pia,pib->pab", a, b).sum(axis=0)


class Subspace(NamedTuple):
    vectors: jax.Array  # (n, block), the k leading Ritz vectors and the next few
    images: jax.Array  # (n, block), the operator times them
    values: jax.Array  # (block,), descending
    progress: Progress


class Sketch(NamedTuple):
    """A ≈ ZZᵀ for Z = `columns @ mixing`. It changes no answer."""

    columns: jax.Array  # (n, r)
    mixing: jax.Array  # (r, m)
    values: jax.Array  # (m,), descending: each column of Z is about an eigenvector for its value

    def start(self, noise: jax.Array) -> jax.Array:
        """Its leading eigenvectors, each with as much again of the uniform `noise` in [-1, 1].

        Less noise would save a step, but an eigenvector that the sketch lacks might go unseen.
        """
        (n, block), limits = noise.shape, jnp.finfo(noise.dtype)
        squares = jnp.maximum(self.values[:block], limits.eps * self.values[0] + limits.tiny)
        leading = self.columns @ (self.mixing[:, :block] * jax.lax.rsqrt(squares)[None])
        return leading + noise * (3 / n) ** 0.5

    def precondition(self, residuals: jax.Array, values: jax.Array) -> jax.Array:
        """θ(θ - ZZᵀ)⁻¹r for each Ritz pair, kept positive by leaving out Z's leading columns."""
        mixing, rest = self.mixing[:, len(values) :], self.values[len(values) :, None]
        gaps = jnp.maximum(values[None] - rest, jnp.abs(rest) / 8)
        parts = mixing.T @ (residuals.T @ self.columns).T
        return residuals + self.columns @ (mixing @ jnp.where(gaps > 0, parts / gaps, 0))


def block_size(k: int, lanes: int = 8) -> int:
    """Spare columns keep a small gap after the last wanted eigenvalue from slowing it down."""
    return n_blocks(k + max(4, k // 4), lanes) * lanes


def search_entries(n: int, k: int) -> int:
    """About how many numbers the search for k eigenvectors of length n holds at once."""
    return 4 * n * min(n, _BLOCKS * block_size(k))


def leading_subspace(
    operator: Operator, n: int, goal: Goal, init: ArrayLike = None, sketch: Sketch | None = None
) -> Subspace:
    block, dtype = block_size(goal.k, 4 if n <= _FEW_ROWS else 8), jnp.result_type(goal.tol)
    # With a preconditioner, the second block of Ritz vectors costs more than it saves: at 64
    # columns `eigh` also wakes OpenBLAS's threads, which then spin through the next product.
    width = (_BLOCKS if sketch is None else _BLOCKS - 1) * block
    if n <= max(DENSE_SIZE, 2 * width):
        return _from_matrix(operator(jnp.eye(n, dtype=dtype)), block, goal)
    places = np.arange(width)

    @jax.named_scope("eigen_step")
    def iterate(state: _State) -> _State:
        step, past = state.progress.steps, np.eye(width, block, dtype=dtype)
        keep = jnp.linalg.qr(jnp.hstack([state.rotation[:, : width - 2 * block], past]))[0]
        keep = jnp.where(step * block < width, state.rotation[:, : width - block], keep)
        # One Newton step towards orthonormality, or its rounding errors would add up.
        keep = 1.5 * keep - 0.5 * keep @ (keep.T @ inner(state.basis, state.basis) @ keep)
        basis, images, new = state.basis @ keep, state.images @ keep, state.residuals
        if sketch is not None:
            # The start's noise halves the first Ritz values. The sketch's are nearer the truth.
            lift = jnp.where(step == 1, jnp.maximum(sketch.values[:block] - state.values, 0), 0)
            better = sketch.precondition(new - lift[None] * basis[:, :block], state.values + lift)
            new = jnp.where(step > 0, better, new)
        # A last turn starts again from the Ritz vectors alone, to check them by a true product.
        new = jnp.where(state.settled, basis[:, :block], new)
        basis, images = jnp.where(state.settled, 0, basis), jnp.where(state.settled, 0, images)
        new = orthonormalize(new, step + 1, beside=basis)
        basis, images = jnp.hstack([basis, new]), jnp.hstack([images, operator(new)])

        # In the first steps and the last some columns are 0, and must rank last.
        n_kept = jnp.where(state.settled, 0, jnp.minimum(step, width // block - 1) * block)
        projected, empty = inner(basis, images), (places >= n_kept) & (places < width - block)
        last = 2 * maxima(*sums(jnp.abs(projected)))[0] + jnp.finfo(dtype).tiny ** 0.5
        values, rotation = jnp.linalg.eigh(jnp.diag(empty * last) - projected)
        values = jnp.where(places < n_kept + block, -values, 0)
        leading = rotation[:, :block]
        residuals = images @ leading - basis @ (leading * values[None, :block])

        progress = goal.after(state.progress, values, residuals, counted=~state.settled)
        flags = state.settled | goal.is_met(progress), state.settled | (progress.steps <= 8)
        return _State(basis, images, values[:block], rotation, residuals, progress, *flags)

    start = hashed_noise((n, block), 0, dtype)
    start = start if sketch is None else sketch.start(start)
    start = start if init is None else start.at[:, : goal.k].set(init)
    zeros, identity = jnp.zeros((n, width), dtype), np.eye(width, dtype=dtype)
    state = _State(zeros, zeros, zeros[0, :block], identity, start, goal.start(), *[np.False_] * 2)
    chunk = sizes().eigen_steps.for_work(n**2 * max(WORK_PER_ENTRY, block))
    state = repeat_until(lambda s: s.settled & s.trusted, iterate, state, chunk)
    leading = state.rotation[:, :block]
    return Subspace(state.basis @ leading, state.images @ leading, state.values, state.progress)


def _from_matrix(matrix: jax.Array, block: int, goal: Goal) -> Subspace:
    """A second eigendecomposition, within the leading vectors, halves the first one's rounding."""
    spectrum, vectors = jnp.linalg.eigh(-matrix)
    vectors = vectors[:, :block]
    vectors = 1.5 * vectors - 0.5 * vectors @ (vectors.T @ vectors)
    images = matrix @ vectors
    values, rotation = jnp.linalg.eigh(-vectors.T @ images)
    values, vectors, images = -values, vectors @ rotation, images @ rotation
    start = goal.start()._replace(size=jnp.abs(spectrum).max())
    progress = goal.after(start, values, images - vectors * values[None], counted=False)
    return Subspace(vectors, images, values, progress._replace(error=start.error))


def orthonormalize(vectors: jax.Array, seed: Any, *, beside: jax.Array | None = None) -> jax.Array:
    """An orthonormal basis of what `vectors` add to the basis `beside`, filled up with noise."""
    eps = jnp.finfo(dtype := vectors.dtype).eps
    noise = hashed_noise(vectors.shape, seed, dtype)
    vectors = unit_columns(vectors) + eps / len(vectors) ** 0.5 * noise

    # Stathopoulos and Wu's SVQB (2002). Unlike a QR it is made of products, which shard.
    def sweep(state: tuple[jax.Array, Any, Any]) -> tuple[jax.Array, Any, Any]:
        vectors, _, sweeps = state
        if beside is not None:
            vectors -= beside @ inner(beside, vectors)
        squares, rotation = jnp.linalg.eigh(inner(vectors, vectors))
        floor = jnp.maximum(eps * squares[-1], eps**2)
        error = jnp.abs(squares - 1).max()
        return vectors @ (rotation / jnp.sqrt(jnp.maximum(squares, floor))[None]), error, sweeps + 1

    # A sweep that met nearly orthonormal vectors has left them so to rounding.
    start = vectors, jnp.ones((), dtype), 0
    return repeat_until(lambda s: ~(s[1] > 0.5) | (s[2] >= 8), sweep, start, sizes().eigen_steps)[0]


def unit_columns(vectors: jax.Array) -> jax.Array:
    """Each column with norm 1, or 0. No square overflows."""
    vectors /= column_sizes(vectors)
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=0, keepdims=True), 1)
