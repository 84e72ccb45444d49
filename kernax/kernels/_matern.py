"""Matérn's kernel, at any smoothness."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp, safe_sqrt
from kernax._core.inputs.checks import Checks
from kernax._core.record import static
from kernax.kernels._stationary import Level, Radial, exp_minus_level

# Beyond this the closed form's polynomial overflows before its exponential underflows.
_LARGEST_CLOSED_FORM = 10.5
# Below this s, the closed form less 1 is taken from so many terms of its Taylor series.
_SERIES_REACH, _SERIES_TERMS = 0.5, {4: 10, 8: 17}


class Matern(Radial):
    """k(a, b) = 2¹⁻ᵛ sᵛ Kᵥ(s) / Γ(ν) with s = √(2ν) ‖a - b‖ / ℓ, for any smoothness ν > 0.

    ν = 1/2, 3/2 and 5/2 give e⁻ˢ, (1 + s) e⁻ˢ and (1 + s + s²/3) e⁻ˢ, and `nu=math.inf` gives
    the Gaussian kernel. A ν that is not a half-integer costs some tens of exponentials a value,
    and has an absolute error at the level of rounding.
    See Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), chapter 4.

    >>> print(f"{kx.kernels.Matern(nu=2.5)(0.0, 1.0):.4f} {kx.kernels.Matern(nu=2)(0.0, 1.0):.4f}")
    0.5240 0.5075
    """

    nu: float = static(1.5, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        if isinstance(self.nu, bool) or not (isinstance(self.nu, int | float) and self.nu > 0):
            raise ValueError(f"{name}.nu must be a positive number, but is {self.nu!r}.")

    def _is_smooth(self) -> bool:
        return self.nu >= 1.5

    def _profile(self, squared: jax.Array, level: Level = None) -> jax.Array:
        if self.nu * jnp.finfo(squared.dtype).eps > 1:  # It differs from the limit by under 1/ν.
            return exp_minus_level(-0.5 * squared, level)
        if self.nu == 0.5:
            return exp_minus_level(-safe_sqrt(squared), level)
        if self.nu % 1 == 0.5 and self.nu <= _LARGEST_CLOSED_FORM:
            return _half_integer(self.nu, squared, level)
        return _gaussian_mixture(self.nu, squared, level)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _half_integer(nu: float, squared: jax.Array, level: Level) -> jax.Array:
    s = _argument(nu, squared)
    if level is None:
        return _closed_form(int(nu), s)
    small = s < _SERIES_REACH
    series, short = jnp.zeros_like(s), jnp.where(small, s, 0)
    for coefficient in _taylor(int(nu), _SERIES_TERMS[s.dtype.itemsize])[:1:-1]:
        series = series * short + coefficient
    return jnp.where(small, short**2 * series + (1 - level), _closed_form(int(nu), s) - level)


@_half_integer.defjvp
def _slope(nu: float, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """In r² it is the closed form one order lower. Through the square root it would be 0 at 0."""
    if nu > 2:  # That form has a slope of its own at 0.
        lower = _half_integer(nu - 1, primals[0] * nu / (nu - 1), None)
    else:
        lower = exp(-_argument(nu, primals[0]))
    return _half_integer(nu, *primals), -nu / (2 * (nu - 1)) * lower * tangents[0]


def _argument(nu: float, squared: jax.Array) -> jax.Array:
    return safe_sqrt(2 * nu * jnp.minimum(squared, 1e6))


def _closed_form(order: int, s: jax.Array) -> jax.Array:
    polynomial = jnp.ones_like(s)
    for power in range(order, 0, -1):
        ratio = 2 * (order - power + 1) / (power * (2 * order - power + 1))
        polynomial = 1 + ratio * s * polynomial
    return polynomial * exp(-s)


def _taylor(order: int, terms: int) -> list[float]:
    """The closed form's coefficients in powers of s. It starts 1 + 0 s."""
    polynomial = [2**i * math.comb(order, i) / math.perm(2 * order, i) for i in range(order + 1)]
    exponential = [(-1) ** i / math.factorial(i) for i in range(terms)]
    return np.convolve(polynomial, exponential)[:terms].tolist()


def _gaussian_mixture(nu: float, squared: jax.Array, level: Level) -> jax.Array:
    """The mean of exp(-r²/2t) over t ~ Gamma(ν, rate ν), less the `level` if there is one.

    The quadrature's weights are positive, so the result is itself positive semidefinite.
    """
    # Rounding can make a squared distance negative, and up to ν = 1 the slope at 0 is infinite.
    zero = squared < 0 if nu > 1 else squared <= 0
    squared = jnp.where(zero, 0, squared)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(total: jax.Array, node: jax.Array) -> tuple[jax.Array, None]:
        return total + node[0] * exp_minus_level(-node[1] * squared, level), None

    nodes = _quadrature(nu, squared.dtype)
    total = jax.lax.scan(add, jnp.zeros_like(squared), nodes, unroll=8)[0]
    # The weight of the nodes too narrow to list shows only at distance 0.
    peak: Any = 1
    if level is not None:
        unlisted = 1 - float(nodes[:, 0].sum(dtype=float)) if nu < 0.25 else 0  # Else rounding.
        total, peak = total - level * unlisted, 1 - level
    return total + jnp.where(squared == 0, peak - jax.lax.stop_gradient(total), 0)


@functools.cache
def _quadrature(nu: float, dtype: np.dtype) -> np.ndarray:
    """Rows of (weight, 1/2t) for the trapezoidal rule in log t, which converges geometrically."""
    digits = -math.log(np.finfo(dtype).eps) + 2
    # The density of log t is analytic in a strip of half-width π/2, and narrows like 1/√ν.
    angles = np.linspace(0, math.pi / 2, 4096)[1:-1] / max(1, math.sqrt(nu) / 16)
    step = np.max(2 * math.pi * angles / (digits - max(nu, 1) * np.log(np.cos(angles))))
    narrowest = math.log(np.finfo(dtype).tiny) + 8
    logs = step * np.arange(max(narrowest / step, -4096) // 1, min(24 / step, 4096))
    log_density = nu * (logs - np.expm1(logs))
    # The weight to the left of the list is a geometric series.
    total = np.exp(log_density).sum() + np.exp(log_density[0]) / np.expm1(min(nu * step, 50))
    # Above ν = 1, keep the nodes that matter to the slope at 0 as well.
    kept = log_density + (np.maximum(-logs, 0) if nu > 1 else 0) > -digits
    kept &= logs > (-4 * digits if nu > 1 else -np.inf)
    nodes = np.stack([np.exp(log_density[kept]) / total, np.exp(-logs[kept]) / 2], axis=1)
    return nodes.astype(dtype)
