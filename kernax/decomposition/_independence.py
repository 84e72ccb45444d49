"""The kernel generalised variance of scalar sources, and a coarse search for its minimum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp, log, tanh
from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.transforms.blocks import split_blocks, sum_blocks

# A Gaussian kernel is the integral of a product of two bumps. On this grid, in lengthscales, the
# sum is right to 0.3%, so the bumps are a low-rank factor that costs nothing to find.
_SPACING = 0.85
_GRID = _SPACING * (np.arange(12) - 5.5)
# Each pair of sources is tried at this many angles in a quarter turn.
_ANGLES = 8
_MAX_SWEEPS = 10


class Contrast(NamedTuple):
    lengthscale: ArrayLike
    ridge: ArrayLike

    def __call__(self, sources: jax.Array, shares: jax.Array) -> jax.Array:
        """The dependence among `(n, k)` sources, whose rows have `shares` that sum to 1."""
        k, rank = sources.shape[1], len(_GRID)

        def moments(block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            features = self._features(block[0]).reshape(-1, k * rank)
            return block[1] @ features, features.T @ (block[1][:, None] * features)

        size = 4 * tile_shape()[1]
        blocks = split_blocks(sources, size), split_blocks(shares, size, zeros=True)
        mean, second = sum_blocks(moments, blocks)
        joint = second - jnp.outer(mean, mean) + self.ridge * jnp.eye(k * rank)
        own = jnp.einsum("iaib->iab", joint.reshape(k, rank, k, rank))
        return jnp.sum(log(_pivots(own).ravel() / _pivots(joint)))

    @staticmethod
    def entries(k: int) -> int:
        """About the numbers that the contrast of k sources and its gradient hold."""
        return 8 * (k * len(_GRID)) ** 2

    def rounding(self, k: int) -> jax.Array:
        """About the error of the contrast of k sources."""
        return k * jnp.finfo(self.ridge.dtype).eps * (1 + 1 / self.ridge)

    def _features(self, sources: jax.Array) -> jax.Array:
        # Bending the tails onto the grid keeps outliers in sight, and changes no independence.
        reach = float(_GRID[-1])
        bent = reach * tanh(sources / (reach * self.lengthscale))
        gaps = bent[:, :, None] - _GRID.astype(sources.dtype)[None, None, :]
        return exp(-(gaps**2)) * (2 * _SPACING**2 / np.pi) ** 0.25


def _pivots(matrix: jax.Array) -> jax.Array:
    return jnp.diagonal(jnp.linalg.cholesky(matrix), axis1=-2, axis2=-1)


class _State(NamedTuple):
    rotation: jax.Array
    curvature: jax.Array  # of each pair's contrast, at its last visit
    idle: jax.Array  # the visits since a pair last turned
    visit: jax.Array


def turn_pairs(
    contrast: Contrast, white: jax.Array, shares: jax.Array, start: jax.Array, valid: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Turn each pair of sources to the best of a few angles, until none gains by it.

    That steps over the local minima which trap a descent when sources have several modes. Returns
    the `(k, k)` rotation, and the curvature along each pair in the order of `np.triu_indices`.
    """
    pairs = np.column_stack(np.triu_indices(len(start), 1))
    if not len(pairs):
        return start, jnp.zeros(0)
    step = np.pi / 2 / _ANGLES
    cos, sin = np.cos(step * np.arange(_ANGLES)), np.sin(step * np.arange(_ANGLES))
    turns = jnp.asarray(np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1), white.dtype)

    def visit(state: _State) -> _State:
        place = state.visit % len(pairs)
        pair = jnp.asarray(pairs)[place]
        options = state.rotation[:, pair] @ turns
        values = jax.lax.map(lambda option: contrast(white @ option, shares), options)
        best = jnp.argmin(values)
        bend = values[best - 1] - 2 * values[best] + values[(best + 1) % _ANGLES]
        return _State(
            state.rotation.at[:, pair].set(options[best]),
            state.curvature.at[place].set((bend + contrast.rounding(2)) / step**2),
            jnp.where(best == 0, state.idle + 1, 1),
            state.visit + 1,
        )

    def unfinished(state: _State) -> jax.Array:
        return valid & (state.idle < len(pairs)) & (state.visit < _MAX_SWEEPS * len(pairs))

    zero = jnp.int32(0)
    end = jax.lax.while_loop(unfinished, visit, _State(start, jnp.ones(len(pairs)), zero, zero))
    return end.rotation, end.curvature
