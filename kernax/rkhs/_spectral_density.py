"""The Fourier transforms of stationary kernels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from kernax._backend.arithmetic import exp, expm1, log, log1p, logsumexp
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled
from kernax.kernels import (
    BSpline,
    Gaussian,
    Kernel,
    Laplacian,
    Matern,
    RationalQuadratic,
    Scaled,
    Sum,
)
from kernax.kernels._internal import check_kernel, check_points, inverse_lengthscales


def spectral_density(kernel: Kernel, frequencies: Points) -> jax.Array:
    """The `(m,)` values of S at `(m, d)` frequencies, where k(a, b) = ∫ S(ω) e^(iω·(a-b)) dω.

    S integrates to k(a, a). It is known for `Gaussian`, `Laplacian`, `Matern`,
    `RationalQuadratic` and `BSpline`, and for their multiples and sums. That of
    `RationalQuadratic` is infinite at ω = 0 unless α > d/2.
    See Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), chapter 4.

    >>> print((np.pi * kx.rkhs.spectral_density(kx.kernels.Laplacian(), [0.0, 1.0])).round(4))
    [1.  0.5]
    """
    checks = Checks()
    check_kernel(checks, kernel)
    frequencies, finite = check_points(kernel, "frequencies", frequencies)
    return _evaluate(kernel, frequencies, checks.valid & finite)


def smoothness(kernel: Any) -> float | None:
    """The ν for which a kernel is Matérn's, if there is one."""
    if type(kernel) is Laplacian:
        return 0.5 if kernel.metric == "euclidean" else None
    return math.inf if type(kernel) is Gaussian else kernel.nu if type(kernel) is Matern else None


@compiled()
def _evaluate(kernel: Kernel, frequencies: Points, sound: ArrayLike) -> jax.Array:
    return nan_unless(sound, _density(kernel, as_matrix(frequencies)))


def _density(kernel: Any, frequencies: jax.Array) -> jax.Array:
    # By exact type, since a subclass may have another formula.
    kind, d = type(kernel), frequencies.shape[1]
    if kind is Scaled:
        return kernel.factor * _density(kernel.kernel, frequencies)
    if kind is Sum:
        return _density(kernel.left, frequencies) + _density(kernel.right, frequencies)
    if kind not in (Gaussian, Laplacian, Matern, RationalQuadratic, BSpline):
        raise TypeError(
            f"spectral_density knows no density for {kind.__name__}. It takes Gaussian, Laplacian, "
            "Matern, RationalQuadratic and BSpline, and their multiples and sums. A periodic "
            "kernel has separate lines instead, which kx.rkhs.mercer finds."
        )
    lengthscales = 1 / inverse_lengthscales(kernel, d)[None]
    scaled, nu = frequencies * lengthscales, smoothness(kernel)
    if kind is BSpline:
        waves = jnp.sinc(scaled / (2 * math.pi)) ** (kernel.degree + 1)
        return jnp.prod(lengthscales / (2 * math.pi) * waves, axis=1)
    if kind is Laplacian and nu is None:
        return jnp.prod(lengthscales / (math.pi * (1 + scaled**2)), axis=1)
    squared = jnp.sum(scaled**2, axis=1)
    if nu is None:
        log_density = _log_rational_quadratic(jnp.asarray(kernel.alpha, squared.dtype), d, squared)
    elif nu > 1e15:
        log_density = -squared / 2
    else:
        from scipy.special import betaln

        ratio = math.lgamma(d / 2) - betaln(nu, d / 2) - d / 2 * math.log(nu)
        log_density = float(ratio) - (nu + d / 2) * log1p(squared / (2 * nu))
    return exp(log_density + log(lengthscales / math.sqrt(2 * math.pi)).sum())


def _log_rational_quadratic(alpha: jax.Array, d: int, squared: jax.Array) -> jax.Array:
    """The log of the mean of τ^(-d/2) exp(-‖ω‖²/2τ) over τ ~ Gamma(α, rate α).

    It is a Bessel function, which JAX lacks. In u = log τ the integrand is log-concave and
    smooth, so the trapezoidal rule across its peak is exact to rounding.
    """
    power = alpha - d / 2
    long_tail = (squared == 0) & (power <= 1)
    squared = jnp.where(long_tail, 1, squared)

    def log_integrand(u: jax.Array) -> jax.Array:
        prior = alpha * (u - expm1(u))
        return prior - d / 2 * u - squared[None] / 2 * exp(-u)

    root = jnp.sqrt(power**2 + 2 * alpha * squared)
    peak = log(jnp.where(power > 0, (power + root) / (2 * alpha), squared / (root - power)))

    def halve(_: int, bounds: jax.Array) -> jax.Array:
        middle = bounds.mean(axis=0)
        inside = log_integrand(middle) > log_integrand(peak[None]) - 40
        return jnp.where(inside[None], bounds.at[0].set(middle), bounds.at[1].set(middle))

    limits = jnp.stack([jnp.full_like(peak, -80), jnp.full_like(peak, 80)])
    bounds = jnp.stack([jnp.stack([peak, peak]), limits])
    low, high = jax.lax.stop_gradient(jax.lax.fori_loop(0, 24, halve, bounds)[1])
    nodes, step = jnp.linspace(low, high, 512, retstep=True)
    # α log α - α - log Γ(α), by Stirling's series where those terms would cancel.
    large = jnp.maximum(alpha, 20)
    series = -1 / (12 * large) + 1 / (360 * large**3) - 1 / (1260 * large**5)
    direct = alpha * (log(alpha) - 1) - gammaln(alpha)
    constant = jnp.where(alpha > 20, log(large / (2 * math.pi)) / 2 + series, direct)
    at_zero = gammaln(jnp.where(power > 0, power, 1)) - gammaln(alpha) + d / 2 * log(alpha)
    integral = constant + logsumexp(log_integrand(nodes), axis=0) + log(step)
    return jnp.where(long_tail, jnp.where(power > 0, at_zero, jnp.inf), integral)
