"""Draws from the spectrum of a stationary kernel."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import float_dtype
from kernax._core.numerics.sampling import cauchy, normal, uniform
from kernax._core.status import nan_unless
from kernax._core.transforms.blocks import n_blocks
from kernax.kernels import (
    BSpline,
    Circle,
    Constant,
    Laplacian,
    OnColumns,
    Periodic,
    Power,
    Product,
    RationalQuadratic,
    Scaled,
    Sum,
)
from kernax.kernels._internal import Gram, diagonal_of, inverse_lengthscales, per_feature
from kernax.rkhs._spectral_density import smoothness

# A periodic kernel's harmonics are read off its values at this many points.
_GRID = 8192


class Draws(NamedTuple):
    """Each row's mass · cos(ω·(a - b)) has the mean k(a, b), and so does its derivative."""

    frequencies: jax.Array  # (m, d)
    masses: jax.Array  # (m,)


def draw_frequencies(key: jax.Array, kernel: Any, m: int, d: int, orthogonal: bool) -> Draws:
    # By exact type, since a subclass may have another formula.
    kind, ones = type(kernel), jnp.ones(m, float_dtype())

    def draw(i: int, part: Any) -> Draws:
        return draw_frequencies(jax.random.fold_in(key, i), part, m, d, orthogonal)

    if kind is Constant:
        return Draws(jnp.zeros((m, d), ones.dtype), kernel.value * ones)
    if kind is Scaled:
        frequencies, masses = draw_frequencies(key, kernel.kernel, m, d, orthogonal)
        return Draws(frequencies, kernel.factor * masses)
    if kind is OnColumns and isinstance(kernel.columns[0], int):
        some, masses = draw_frequencies(key, kernel.kernel, m, len(kernel.columns), orthogonal)
        return Draws(
            jnp.zeros((m, d), ones.dtype).at[:, np.array(kernel.columns)].set(some), masses
        )
    if kind is Sum:
        return _mixture(jax.random.fold_in(key, 2), draw(0, kernel.left), draw(1, kernel.right))
    if kind is Product:
        return _convolution(draw(0, kernel.left), draw(1, kernel.right))
    if kind is Power:
        factors = (draw(i, kernel.kernel) for i in range(kernel.exponent))
        return functools.reduce(_convolution, factors, draw(0, Constant(1.0)))
    if kind is RationalQuadratic or smoothness(kernel):
        frequencies = _radial(key, kernel, m, d, orthogonal)
        return Draws(frequencies * inverse_lengthscales(kernel, d)[None], ones)
    if kind not in (Laplacian, BSpline, Periodic, Circle) or getattr(kernel, "kind", "") == "sine":
        raise TypeError(
            f"fourier_features needs a built-in stationary kernel, but met {kernel!r:.80}. "
            "kx.rkhs.nystrom_features takes any kernel."
        )
    if orthogonal:
        raise ValueError(f"orthogonal=True needs a kernel of Euclidean distance, not {kernel!r}.")
    if kind is Laplacian:
        return Draws(cauchy(key, (m, d)) * inverse_lengthscales(kernel, d)[None], ones)
    if kind is BSpline:
        peak = diagonal_of(kernel, jnp.zeros((1, d), ones.dtype))[0]
        frequencies = _sinc_power(key, kernel.degree + 1, m, d)
        return Draws(frequencies * inverse_lengthscales(kernel, d)[None], peak * ones)
    return _harmonics(key, kernel, m, d)


def _convolution(left: Draws, right: Draws) -> Draws:
    return Draws(left.frequencies + right.frequencies, left.masses * right.masses)


def _mixture(key: jax.Array, left: Draws, right: Draws) -> Draws:
    ours, theirs = jax.lax.stop_gradient((left.masses.mean(), right.masses.mean()))
    chance = jnp.where(ours + theirs > 0, ours / (ours + theirs), 1)
    first = uniform(key, left.masses.shape) < chance
    masses = jnp.where(first, left.masses, right.masses) / jnp.where(first, chance, 1 - chance)
    # A term of mass 0 is never drawn, so nothing shows its derivative. This makes it NaN.
    masses += 0 * (jnp.sqrt(left.masses.mean()) + jnp.sqrt(right.masses.mean()))
    return Draws(jnp.where(first[:, None], left.frequencies, right.frequencies), masses)


def _radial(key: jax.Array, kernel: Any, m: int, d: int, orthogonal: bool) -> jax.Array:
    """These kernels are mixtures of Gaussians, so each frequency is a normal one, stretched."""
    dtype, nu = float_dtype(), smoothness(kernel)
    stretch_key, normal_key, rotation_key = jax.random.split(key, 3)
    normals = normal(normal_key, (m, d))
    if orthogonal:
        frames = normal(rotation_key, (n_blocks(m, d), d, min(m, d)))
        q, r = jnp.linalg.qr(frames)
        # QR's own signs are not random, which would bias a product of kernels.
        q *= jnp.where(jnp.diagonal(r, axis1=1, axis2=2) < 0, -1, 1)[:, None, :]
        normals = q.mT.reshape(-1, d)[:m] * jnp.linalg.norm(normals, axis=1, keepdims=True)
    if nu is not None and nu * np.finfo(dtype).eps > 1:
        return normals
    # In float32 always, since JAX's sampler holds a bit cast, which a TPU refuses in float64.
    shape = jnp.minimum(kernel.alpha if nu is None else nu, 1e30).astype(np.float32)
    shape = jnp.where(shape > 0, shape, 1)  # Or the sampler never stops.
    log = jax.random.loggamma(stretch_key, shape, (m, 1), np.float32) - jnp.log(shape)
    log = log.astype(dtype)
    return normals * jnp.exp(jnp.minimum(log / 2 if nu is None else -log / 2, 30))


def _sinc_power(key: jax.Array, power: int, m: int, d: int) -> jax.Array:
    """Draws of 2u, by rejection, from the density (sin u / u)^power ≤ 2 / (1 + u²)."""

    def propose(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        key, for_value, for_test = jax.random.split(state[0], 3)
        u = cauchy(for_value, (m, d))
        chance = jnp.sinc(u / math.pi) ** power * (1 + u**2) / 2
        accepted = uniform(for_test, (m, d)) < chance
        return key, jnp.where(jnp.isnan(state[1]) & accepted, 2 * u, state[1])

    start = key, jnp.full((m, d), jnp.nan, float_dtype())
    return jax.lax.while_loop(lambda state: jnp.isnan(state[1]).any(), propose, start)[1]


def _harmonics(key: jax.Array, kernel: Any, m: int, d: int) -> Draws:
    """A periodic kernel's spectrum is a list of lines for each feature."""
    turns = (jnp.fft.fftfreq(_GRID, dtype=float_dtype()))[:, None]

    def from_origin(kernel: Any, x: jax.Array) -> jax.Array:
        return Gram.between(kernel, x, 0 * x[:1]).block()[:, 0]

    if type(kernel) is Circle:
        periods = jnp.full(d, 2 * math.pi, turns.dtype)
        values = jnp.tile(from_origin(kernel, 2 * math.pi * turns)[:, None], (1, d))
    else:
        periods = per_feature("period", kernel.period, d)
        lengthscales = per_feature("lengthscale", kernel.lengthscale, d)
        values = jax.vmap(lambda v: from_origin(Periodic(v), turns), 0, 1)(lengthscales)
    lines = jnp.fft.fft(values, axis=0).real.T / _GRID
    fixed = jax.lax.stop_gradient(lines)
    chances = jnp.where(fixed > 1e-6 * fixed[:, :1], fixed, 0)
    chances /= chances.sum(axis=1, keepdims=True)
    ends = jnp.cumsum(chances, axis=1)
    targets = 1 - jax.vmap(lambda key: uniform(key, (m,)))(jax.random.split(key, d))
    picks = jax.vmap(jnp.searchsorted)(ends, ends[:, -1:] * targets)
    # Dividing by a chance that is held fixed lets the derivative through.
    masses = jnp.take_along_axis(lines, picks, 1) / jnp.take_along_axis(chances, picks, 1)
    frequencies = 2 * math.pi * _GRID * turns[picks.T, 0] / periods[None]
    resolved = jnp.all(chances[:, _GRID // 2] == 0)
    return Draws(frequencies, nan_unless(resolved, jnp.prod(masses, axis=0)))
