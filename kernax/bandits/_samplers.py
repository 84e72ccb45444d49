"""Gamma, beta, binomial and Poisson draws, without rejection.

A rejection loop runs until the unluckiest of thousands of runs and arms accepts. Inversion does
the same work for all of them. The distribution functions are met to about 1e-6.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend import arithmetic
from kernax._backend.arms import computed_once, zeros_unless
from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes
from kernax._core.arrays import ArrayLike, float_dtype
from kernax._core.programs import bounded_jit
from kernax.bandits._random import fold_in, normal, uniform

_DEGREES = (16, 14, 10, 6, 2)  # In z/√a, of the terms in 1, 1/a, 1/a², ...


@functools.cache
def _quantile_series() -> list[list[float]]:
    """Coefficients c with log(x/a) = Σ cᵢⱼ a⁻ⁱ (z/√a)ʲ, for every shape a ≥ 1.

    Here x is the gamma quantile at the level of the normal quantile z. The form is that of Temme's
    uniform expansion, which diverges at small shapes, so the coefficients are fitted instead.
    """
    from scipy import special  # Here, since it is slow to import.

    z, root = (g.ravel() for g in np.meshgrid(np.linspace(-5.5, 5.5, 89), np.linspace(0.02, 1, 25)))
    shape = root**-2
    tail = special.ndtr(-np.abs(z))
    x = np.where(z < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
    powers = [(i, j) for i, degree in enumerate(_DEGREES) for j in range(degree + 1)][1:]
    basis = np.stack([shape**-i * (z * root) ** j for i, j in powers], axis=1)
    weight = (np.exp(-(z**2) / 2) + 0.01) / root  # Errors count where the mass is.
    basis *= weight[:, None]
    sizes = np.linalg.norm(basis, axis=0)
    fitted = np.linalg.lstsq(basis / sizes, np.log(x / shape) * weight)[0] / sizes
    rows = np.split(np.append(0.0, fitted), np.cumsum(np.add(_DEGREES, 1))[:-1])
    return [row.tolist() for row in rows]


def _horner(coefficients: list, x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def log_gamma_quantile(shape: jax.Array, z: jax.Array) -> jax.Array:
    """log(x / shape), where x is to Gamma(shape ≥ 1) what `z` is to the standard normal."""
    root = 1 / jnp.sqrt(shape)
    return _horner([_horner(row, z * root) for row in _quantile_series()], root * root)


def log_gamma(key: jax.Array, shape: jax.Array, index: ArrayLike = 0) -> jax.Array:
    """log(x / shape) for x ~ Gamma(shape ≥ 1). This form keeps its precision at any shape."""
    return log_gamma_quantile(shape, normal(key, index))


def logit_beta(
    key: jax.Array, alpha: jax.Array, beta: jax.Array, index: ArrayLike, *, small: ArrayLike
) -> jax.Array:
    """The logit of a Beta(alpha, beta) draw. `small` says whether a parameter may be below 1."""
    raised = [jnp.where(shape < 1, shape + 1, shape) for shape in (alpha, beta)]
    z = computed_once([normal(key, index, salt) for salt in (0, 1)])
    logit = arithmetic.log(raised[0] / raised[1])
    logit += log_gamma_quantile(raised[0], z[0]) - log_gamma_quantile(raised[1], z[1])

    def lower(shape: jax.Array, salt: int) -> jax.Array:  # Gamma(a) = Gamma(a + 1) U^(1/a)
        return jnp.where(shape < 1, arithmetic.log(uniform(key, index, salt)) / shape, 0)

    if small is False:
        return logit
    return logit + zeros_unless(small, lambda: lower(alpha, 2) - lower(beta, 3))


def expit(logit: jax.Array) -> jax.Array:
    """The inverse of the logit. On a GPU the quotient within may exceed 1."""
    return jnp.minimum(arithmetic.sigmoid(logit), 1)


def binomial(key: jax.Array, count: ArrayLike, p: jax.Array, index: ArrayLike = 0) -> jax.Array:
    """The number of `count` uniforms that lie below `p`, as a float, in log₂(count) rounds.

    The median of the uniforms is a beta draw, and settles half of them (Devroye 1986, X.4).
    """

    def halve(carry: Any) -> Any:
        turn, left, p, successes = carry
        rank = jnp.floor(left / 2) + 1
        above = jnp.maximum(left - rank + 1, 1)
        median = expit(logit_beta(fold_in(key, turn), rank, above, index, small=False))
        below = (median < p) | (p >= 1)
        return (
            turn + 1,
            jnp.where(below, above, rank) - 1,
            jnp.where(p >= 1, 1, jnp.where(below, (p - median) / (1 - median), p / median)),
            successes + jnp.where(below & (left > 0), rank, 0),
        )

    def settled(carry: Any) -> jax.Array:
        return ~jnp.any((carry[1] > 0) & (carry[1] < jnp.inf))

    left, p, _ = (a.astype(float_dtype()) for a in jnp.broadcast_arrays(count, p, index))
    start = jnp.int32(0), left, p, 0 * left * p
    if isinstance(count, np.ndarray):
        return lax.fori_loop(0, int(count.max()).bit_length(), lambda _, c: halve(c), start)[-1]
    return repeat_until(settled, halve, start, sizes().rollouts.halvings)[-1]


@bounded_jit  # By hand, its loop would be compiled at every call.
def poisson(key: jax.Array, mean: jax.Array, index: ArrayLike = 0) -> jax.Array:
    """The number of arrivals before time `mean`, as a float.

    Draw the time of an arrival that is surely later. The earlier ones are uniform before it.
    """
    late = jnp.ceil(mean + 6 * jnp.sqrt(mean) + 15)
    return binomial(
        key, late - 1, mean / late * arithmetic.exp(-log_gamma(key, late, index)), index
    )
