"""Posterior draws that are functions.

Each is a draw of the prior, in random Fourier features, plus the kernel expansion that conditions
it on the data. See Wilson and others, Efficiently Sampling Functions from Gaussian Process
Posteriors (2020).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.sizes import tile_area
from kernax._core.fitted import Fitted, on_model, sees_schema
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import Points, as_matrix, count, row_at
from kernax._core.numerics.sampling import normal
from kernax._core.record import static
from kernax._core.status import Info, has_answer
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax.regression._gaussian_process.posterior import Answer, on_points
from kernax.rkhs import Function
from kernax.rkhs._internal import draw_frequencies, evaluate


class Draws(Fitted):
    """From `sample_function`. At m points it gives `(n_samples, m)` or `(n_samples, m, k)`."""

    function: Function
    """The part of each draw, and of each output, that the data account for."""
    info: Info
    """That of the model."""
    _frequencies: jax.Array  # (draws, waves, d)
    _amplitudes: jax.Array  # (draws, 2, waves), of the cosines and the sines
    _shape: tuple[int, ...] = static()

    @sees_schema
    def __call__(self, x: Points) -> jax.Array:
        return jnp.moveaxis(self._values(x), 0, 1)

    @on_model
    def _values(self, x: Points) -> jax.Array:
        return on_points(_evaluate, self, x)


@compiled("n_samples", "n_features")
def draw_functions(model: Any, key: jax.Array, n_samples: int, n_features: int) -> Draws:
    mean: Function = model.function
    outputs, waves = mean.coefficients.shape[1:], (n_features + 1) // 2
    n_draws, d = n_samples * math.prod(outputs), as_matrix(row_at(mean.points, 0)).shape[1]
    keys = jax.random.split(key, 3)
    # With frequencies of its own in each draw, their covariance is exactly the kernel's.
    frequencies, masses = jax.vmap(lambda key: draw_frequencies(key, mean.kernel, waves, d, False))(
        jax.random.split(keys[0], n_draws)
    )
    amplitudes = jnp.sqrt(masses / waves)[:, None] * normal(keys[1], (n_draws, 2, waves))
    prior = _prior(frequencies, amplitudes, mean.points, mean.points)
    coefficients = model._posterior().conditioning(keys[2], prior)
    coefficients += jnp.tile(mean.coefficients.reshape(len(prior), -1), (1, n_samples))
    function = mean.replace(coefficients=coefficients)
    return Draws(function, model.info, frequencies, amplitudes, (n_samples, *outputs))


def _prior(frequencies: jax.Array, amplitudes: jax.Array, x: Points, fitted: Points) -> jax.Array:
    """`(m, draws)`. Phases are measured from a fitted point, so that an offset costs no digits."""
    x, waves = as_matrix(x) - as_matrix(row_at(fitted, 0)), frequencies.shape[1]

    def of_draws(draws: tuple[jax.Array, jax.Array]) -> jax.Array:
        def of_rows(rows: jax.Array) -> jax.Array:
            angles = jnp.einsum("id,swd->isw", rows, draws[0])
            terms = jnp.cos(angles) * draws[1][None, :, 0] + jnp.sin(angles) * draws[1][None, :, 1]
            return terms.sum(axis=2)

        return map_blocks(of_rows, x, max(1, tile_area() // (len(draws[0]) * waves)))

    size = max(1, tile_area() // (len(x) * waves))
    return map_blocks(of_draws, (frequencies, amplitudes), size, axis=1)


@compiled()
def _evaluate(draws: Draws, x: Points, finite: ArrayLike) -> Answer:
    values, _ = evaluate(draws.function, x, finite & has_answer(draws.info), False)
    if count(x):
        values += _prior(draws._frequencies, draws._amplitudes, x, draws.function.points)
    sound = jnp.isfinite(values).all() | ~has_answer(draws.info)
    return Answer(values.reshape(count(x), *draws._shape), sound)
