"""Bayes-UCB, and the beta quantiles that it needs.

JAX's `betainc` is wrong in float32 for large parameters. Here the density of the logit, which is
log-concave and smooth for all parameters, is integrated in a form that does not cancel. An `offset`
is a logit less that of the mean p = a / (a + b).
"""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import computed_once
from kernax._core.inputs.arrays import ArrayLike, float_dtype
from kernax._core.record import positive
from kernax.bandits._families import excess, solve_bernoulli
from kernax.bandits._policies.thompson import BetaIndex, Trials

_NODES = 16
_NEGLIGIBLE = 13  # The integral stops where the log-density has fallen by at least this much.


def _stirling_error(x: jax.Array) -> jax.Array:
    """log Γ(x) less Stirling's formula, by its series at x + 3 if x is small."""
    small = jnp.minimum(x, 3)
    shifted = jnp.where(x < 3, x + 3, x)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * shifted**2)) / shifted**2) / shifted
    product = (small + 3) ** 2 / ((small + 1) * (small + 2))
    correction = (small + 0.5) * arithmetic.log(1 + 3 / small) + arithmetic.log(product) - 3
    return series + jnp.where(x < 3, correction, 0)


def _fall(a: jax.Array, b: jax.Array, offset: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How far the log-density at `offset` ≥ 0 is below its peak, and the slope of that."""
    p, c = a / (a + b), b / (a + b)
    decay, rise = arithmetic.exp(-offset), -arithmetic.expm1(-offset)
    ratio = 1 / (p + c * decay)  # q / p, for the point q with this logit.
    up, down = c * rise * ratio, p * rise * ratio  # q / p - 1, and 1 - (1 - q) / c.
    # Far out `decay` underflows, but its logarithm is known.
    failures = jnp.where(down < 0.5, excess(-down, 1 - down), offset - arithmetic.log(ratio) - down)
    return a * excess(up, ratio) + b * failures, a * up


def _offset(a: jax.Array, b: jax.Array, fall: jax.Array) -> jax.Array:
    """The offset ≥ 0 at which the log-density has fallen by `fall`."""
    y = solve_bernoulli(a / (a + b), fall / b)
    return y + arithmetic.log1p(-b / a * arithmetic.expm1(-y))


def upper_tail(a: jax.Array, b: jax.Array, offset: jax.Array) -> tuple[jax.Array, ...]:
    """The log of the mass above `offset` ≥ 0, the hazard there, and the log-density's descent."""
    fall, slope = _fall(a, b, offset)
    length = computed_once(_offset(a, b, fall + _NEGLIGIBLE) - offset)
    # Gauss's rule in the square root of the distance, which puts the nodes where the mass is.
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    nodes = (nodes.reshape(-1, *(1,) * offset.ndim) + 1) / 2
    points = offset[None] + (nodes**2).astype(float_dtype()) * length[None]
    falls, _ = _fall(a[None], b[None], points)
    heights = computed_once(arithmetic.exp(fall[None] - falls))
    mass = length * jnp.sum(weights.reshape(nodes.shape) * nodes * heights, axis=0)
    peak = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
    peak += arithmetic.log(a / (a + b) * b / (2 * np.pi)) / 2
    return peak - fall + arithmetic.log(mass), 1 / mass, slope


def logit_quantile(a: jax.Array, b: jax.Array, tail: jax.Array) -> jax.Array:
    """The logit of the point that a Beta(a, b) draw exceeds with probability `tail` ≤ 1/2."""
    at_mean = upper_tail(a, b, jnp.zeros_like(a))[0]
    above = arithmetic.log(tail) <= at_mean
    a, b = jnp.where(above, a, b), jnp.where(above, b, a)
    target = arithmetic.log(jnp.where(above, tail, 1 - tail))
    offset = _offset(a, b, jax.scipy.special.ndtri(tail) ** 2 / 2)
    for _ in range(2):  # Halley's method on the log of the tail, which is concave.
        log_tail, hazard, slope = upper_tail(a, b, offset)
        step = (log_tail - target) / hazard
        offset = jnp.maximum(offset + step / jnp.maximum(1 + step * (hazard - slope) / 2, 0.5), 0)
    return jnp.where(above, 1, -1) * (arithmetic.log(a / b) + offset)


class BayesUCB(BetaIndex):
    """Plays the arm whose Beta posterior has the largest quantile of order 1 - 1/t, at step t.

    The priors and rewards are as in `Thompson`. The first step compares the medians.

    Kaufmann, Cappé and Garivier (2012), On Bayesian upper confidence bounds for bandit problems.

    >>> kx.bandits.BayesUCB()
    BayesUCB(alpha=1.0, beta=1.0)
    """

    alpha: ArrayLike = positive(default=1.0)
    beta: ArrayLike = positive(default=1.0)

    def _scores(
        self, key: jax.Array, state: Trials, alpha: jax.Array, beta: jax.Array
    ) -> jax.Array:
        step = jnp.maximum(jnp.sum(state.successes + state.failures) + 1, 2)
        return logit_quantile(alpha, beta, 1 / step.astype(float))
