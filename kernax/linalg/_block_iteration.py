"""The search for a leading invariant subspace. Nothing here is differentiated.

Each step takes the Ritz vectors of a small basis, keeps the best of them and those of the step
before, and adds the residuals. That is Stathopoulos' GD+k (2007), or LOBPCG with a wider basis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes
from kernax._core.blocks import n_blocks
from kernax._core.sampling import hashed_noise
from kernax.linalg._cg import KERNEL_VALUE, Operator

# The basis has four blocks: two of Ritz vectors, one of their past, and one of residuals.
_BLOCKS = 4
# Up to this size one dense eigendecomposition is faster than iterating.
DENSE_SIZE = 384


class _State(NamedTuple):
    basis: jax.Array  # (n, m), orthonormal; the first columns are the last Ritz vectors
    images: jax.Array  # (n, m), the operator times `basis`
    values: jax.Array  # (m,), the Ritz values, descending
    rotation: jax.Array  # (m, m), the Ritz vectors in terms of `basis`
    residuals: jax.Array  # (n, block), of the leading Ritz pairs
    size: jax.Array  # the largest |Ritz value| so far
    step: jax.Array
    patience: jax.Array  # the step at which to give up on a gap that rounding may hide
    settled: jax.Array  # whether the residuals are small enough, or the steps are used up
    trusted: jax.Array  # whether `images` has gathered little rounding


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    """aᵀb, summed in about √n parts.

    One long sum of like terms, as a nearly constant vector gives, rounds the same way at every
    step: at 10⁵ rows it is off by 1e-3 in float32.
    """
    n = len(a)
    if n <= DENSE_SIZE:
        return a.T @ b
    parts = 2 ** (n.bit_length() // 2)  # Devices usually divide a power of two.
    a, b = (jnp.pad(v, ((0, -n % parts), (0, 0))).reshape(parts, -1, v.shape[1]) for v in (a, b))
    return jnp.einsum("pia,pib->pab", a, b).sum(axis=0)


def rounding_level(values: jax.Array, scale: Any) -> jax.Array:
    """The size below which an eigenvalue or a residual cannot be told from 0."""
    return 32 * jnp.finfo(values.dtype).eps * jnp.maximum(jnp.abs(values).max(), scale)


def relative_residual(residuals: jax.Array, values: jax.Array, rounding: Any, tol: Any) -> Any:
    """The largest ‖Av - λv‖ / |λ|, where a residual at the `rounding` level counts as `tol`."""
    sizes = jnp.maximum(jnp.abs(values), rounding / tol)
    return jnp.linalg.norm(residuals / jnp.where(sizes > 0, sizes, 1)[None], axis=0).max()


def span_error(residuals: jax.Array, values: jax.Array, k: int) -> jax.Array:
    """About the sine between the first k of some ordered Ritz vectors and the true eigenvectors.

    That is a residual over a gap (Davis and Kahan, 1970). But residuals are orthogonal to the
    spare Ritz vectors, so the gap to one of those counts only as far as it is itself in error.
    """
    unit = jnp.maximum(jnp.abs(values).max(), jnp.finfo(values.dtype).tiny)
    norms, values = jnp.linalg.norm(residuals / unit, axis=0), values / unit
    least = jnp.finfo(values.dtype).eps ** 2
    unseen = norms[k:] / (jnp.abs(values[k:] - values[-1]) + norms[k:] + least)
    gaps = jnp.abs(values[:k, None] - values[None, k:]) + least
    return jnp.max(norms[:k, None] * unseen[None] / gaps, initial=0)


class Subspace(NamedTuple):
    vectors: jax.Array  # (n, block), the k leading Ritz vectors and the next few
    images: jax.Array  # (n, block), the operator times them
    values: jax.Array  # (block,), descending
    size: jax.Array  # an estimate of the operator's norm
    steps: jax.Array
    error: jax.Array  # the `span_error` of the first k


class Sketch(NamedTuple):
    """A ≈ ZZᵀ for Z = `columns @ mixing`. It changes no answer."""

    columns: jax.Array  # (n, r)
    mixing: jax.Array  # (r, m)
    values: jax.Array  # (m,), descending: each column of Z is about an eigenvector for its value

    def start(self, noise: jax.Array) -> jax.Array:
        """Its leading eigenvectors, each with as much noise again.

        Less noise would save a step, but an eigenvector that the sketch lacks might go unseen.
        """
        return unit_columns(self.columns @ self.mixing[:, : noise.shape[1]]) + unit_columns(noise)

    def precondition(self, residuals: jax.Array, values: jax.Array) -> jax.Array:
        """θ(θ - ZZᵀ)⁻¹r for each Ritz pair, kept positive by leaving out Z's leading columns."""
        mixing, rest = self.mixing[:, len(values) :], self.values[len(values) :, None]
        gaps = jnp.maximum(values[None] - rest, jnp.abs(rest) / 8)
        parts = mixing.T @ (residuals.T @ self.columns).T
        return residuals + self.columns @ (mixing @ jnp.where(gaps > 0, parts / gaps, 0))


def block_size(k: int) -> int:
    """Spare columns keep a small gap after the last wanted eigenvalue from slowing it down."""
    return n_blocks(k + max(4, k // 4), 8) * 8


def search_entries(n: int, k: int) -> int:
    """About how many numbers the search for k eigenvectors of length n holds at once."""
    return 4 * n * min(n, _BLOCKS * block_size(k))


def leading_subspace(
    operator: Operator,
    n: int,
    k: int,
    *,
    tol: Any,
    max_steps: Any,
    scale: Any = 0.0,
    init: Any = None,
    sketch: Sketch | None = None,
) -> Subspace:
    """It aims at relative residuals below `tol`, and at a `span_error` below √`tol`."""
    block, dtype = block_size(k), jnp.result_type(tol)
    # With a preconditioner, the second block of Ritz vectors costs more than it saves: at 64
    # columns `eigh` also wakes OpenBLAS's threads, which then spin through the next product.
    width = (_BLOCKS if sketch is None else _BLOCKS - 1) * block
    if n <= max(DENSE_SIZE, 2 * width):
        matrix = operator(jnp.eye(n, dtype=dtype))
        values, vectors = jnp.linalg.eigh(-matrix)
        vectors, size = vectors[:, :block], abs(values).max()
        return Subspace(vectors, matrix @ vectors, -values[:block], size, jnp.int32(0), 0 * size)

    @jax.named_scope("eigen_step")
    def iterate(state: _State) -> _State:
        past = jnp.eye(width, block, dtype=dtype)
        keep = jnp.linalg.qr(jnp.hstack([state.rotation[:, : width - 2 * block], past]))[0]
        keep = jnp.where(state.step * block < width, state.rotation[:, : width - block], keep)
        # One Newton step towards orthonormality, or its rounding errors would add up.
        keep = 1.5 * keep - 0.5 * keep @ (keep.T @ inner(state.basis, state.basis) @ keep)
        basis, images, new = state.basis @ keep, state.images @ keep, state.residuals
        if sketch is not None:
            # The start's noise halves the first Ritz values. The sketch's are nearer the truth.
            values = state.values[:block]
            lift = jnp.where(state.step == 1, jnp.maximum(sketch.values[:block] - values, 0), 0)
            better = sketch.precondition(new - lift[None] * basis[:, :block], values + lift)
            new = jnp.where(state.step > 0, better, new)
        # A last turn starts again from the Ritz vectors alone, to check them by a true product.
        new = jnp.where(state.settled, basis[:, :block], new)
        basis, images = jnp.where(state.settled, 0, basis), jnp.where(state.settled, 0, images)
        new = orthonormalize(new, state.step + 1, beside=basis)
        basis, images = jnp.hstack([basis, new]), jnp.hstack([images, operator(new)])

        # In the first steps some columns are still 0, and must rank last.
        projected, empty = inner(basis, images), jnp.sum(basis**2, axis=0) < 0.5
        last = 2 * jnp.abs(projected).sum(axis=0).max() + jnp.finfo(dtype).tiny ** 0.5
        values, rotation = jnp.linalg.eigh(jnp.diag(empty * last) - projected)
        values = jnp.where(jnp.arange(width) < width - empty.sum(), -values, 0)
        leading = rotation[:, :block]
        residuals = images @ leading - basis @ (leading * values[None, :block])

        size = jnp.maximum(state.size, jnp.abs(values).max())
        rounding, step = rounding_level(size, scale), state.step + ~state.settled
        residual = relative_residual(residuals[:, :k], values[:k], rounding, tol)
        # A small residual proves little beside a smaller gap. Once it is down to rounding, which
        # has no sharp floor, the gap gets half as many steps again.
        floored = relative_residual(residuals[:, :k], 0 * values[:k], rounding, 1) <= 1
        patience = jnp.minimum(state.patience, step + (step - _BLOCKS) // 2)
        patience = jnp.where(floored, patience, state.patience)
        unsure = (span_error(residuals, values[:block], k) > jnp.sqrt(tol)) & (step < patience)
        # The margin is for the rounding that the images gather.
        # A start may span the wrong eigenvectors exactly, so its random columns get a few steps.
        going = ((residual > 0.75 * tol) | unsure | (step < _BLOCKS)) & (step < max_steps)
        settled, trusted = state.settled | ~going, state.settled | (step <= 8)
        return _State(
            basis, images, values, rotation, residuals, size, step, patience, settled, trusted
        )

    start = hashed_noise((n, block), 0, dtype)
    start = start if sketch is None else sketch.start(start)
    start = start if init is None else start.at[:, :k].set(init)
    zeros, identity = jnp.zeros((n, width), dtype), jnp.eye(width, dtype=dtype)
    no, counters = jnp.array(False), (jnp.int32(0), jnp.int32(max_steps))
    state = _State(zeros, zeros, zeros[0], identity, start, zeros[0, 0], *counters, no, no)
    chunk = sizes().eigen_steps.for_work(n**2 * max(KERNEL_VALUE, block))
    state = repeat_until(lambda s: s.settled & s.trusted, iterate, state, chunk)
    leading, values = state.rotation[:, :block], state.values[:block]
    vectors, images = state.basis @ leading, state.images @ leading
    error = span_error(state.residuals, values, k)
    return Subspace(vectors, images, values, state.size, state.step, error)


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
    sizes = jnp.abs(vectors).max(axis=0, keepdims=True)
    vectors /= jnp.where(sizes > 0, sizes, 1)
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=0, keepdims=True), 1)
