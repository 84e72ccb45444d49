"""Gamma, beta, binomial and Poisson draws, without rejection.

A rejection loop runs until the unluckiest of thousands of runs and arms accepts. Inversion does
the same work for all of them. The distribution functions are met to about 1e-6.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import computed_once, zeros_unless
from kernax._backend.loops import repeat_until
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import ArrayLike, float_dtype
from kernax._core.transforms.programs import bounded_jit
from kernax.bandits._random.draws import fold_in, normal, uniform

# Coefficients c with log(x/a) = Σ cᵢⱼ a⁻ⁱ (z/√a)ʲ, for every shape a ≥ 1. Here x is the gamma
# quantile at the level of the normal quantile z. The form is that of Temme's uniform expansion,
# which diverges at small shapes, so they come from a least-squares fit, which a test repeats.
_QUANTILE_SERIES = (
    (
        0.0, 1.0000014702787752, -0.1666783904684138, 0.027726594917030455, -0.003685327866231383,
        0.0002857017945495019, 4.4894644672168256e-05, -4.231212558543216e-05,
        8.377334568702456e-06, 2.0217163032192015e-06, -6.764364243237404e-07,
        -6.324571171173536e-08, 2.393432494921214e-08, 1.3928776024718364e-09,
        -4.103444197681982e-10, -1.873823880474949e-11, 2.634682104475994e-12,
    ),
    (
        -0.3333150292199791, 0.1388849707299939, -0.03626785275620091, 0.006217363442795693,
        -0.0002370446561273794, -0.0004552860889347947, 0.0001915320166519081,
        5.9398047840121836e-06, -1.5099263387839412e-05, 7.747176753362796e-07,
        6.230281053332557e-07, -3.901996817064474e-08, -1.40828088164417e-08, 7.782436069037483e-10,
        1.3907267524503405e-10,
    ),
    (
        -0.036076568273811505, 0.015568811214645924, -0.0025574099571629033, -0.0016014462387208823,
        0.0009378175968865975, -6.642330523087035e-05, -7.927562428789256e-05,
        8.313938983021557e-06, 2.7113006220422882e-06, -3.2304126933747085e-07,
        -3.805042593521135e-08,
    ),
    (
        0.002558317729652607, -0.003657221487257314, 0.002997729805283486, -0.00012111303819811602,
        -0.00015377504812953067, 3.805838733819535e-05, 5.566589813422198e-06,
    ),
    (
        0.0003226009845222685, 0.00030713161569581544, -0.0007874685672812015,
    ),
)  # fmt: skip


def _horner(coefficients: Sequence[ArrayLike], x: jax.Array) -> jax.Array:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def log_gamma_quantile(shape: jax.Array, z: jax.Array) -> jax.Array:
    """log(x / shape), where x is to Gamma(shape ≥ 1) what `z` is to the standard normal."""
    root = 1 / jnp.sqrt(shape)
    return _horner([_horner(row, z * root) for row in _QUANTILE_SERIES], root * root)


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


class _Halving(NamedTuple):
    turn: jax.Array
    left: jax.Array  # The uniforms that are not yet known to lie below or above p.
    p: jax.Array  # As a share of the interval that holds those.
    successes: jax.Array


def binomial(key: jax.Array, count: ArrayLike, p: jax.Array, index: ArrayLike = 0) -> jax.Array:
    """The number of `count` uniforms that lie below `p`, as a float, in log₂(count) rounds.

    The median of the uniforms is a beta draw, and settles half of them (Devroye 1986, X.4).
    """

    def halve(carry: _Halving) -> _Halving:
        turn, left, p, successes = carry
        rank = jnp.floor(left / 2) + 1
        above = jnp.maximum(left - rank + 1, 1)
        median = expit(logit_beta(fold_in(key, turn), rank, above, index, small=False))
        below = (median < p) | (p >= 1)
        return _Halving(
            turn + 1,
            jnp.where(below, above, rank) - 1,
            jnp.where(p >= 1, 1, jnp.where(below, (p - median) / (1 - median), p / median)),
            successes + jnp.where(below & (left > 0), rank, 0),
        )

    def settled(carry: _Halving) -> jax.Array:
        return ~jnp.any((carry.left > 0) & (carry.left < jnp.inf))

    left, p, _ = (a.astype(float_dtype()) for a in jnp.broadcast_arrays(count, p, index))
    start = _Halving(jnp.int32(0), left, p, 0 * left * p)
    if isinstance(count, np.ndarray):
        return lax.fori_loop(0, int(count.max()).bit_length(), lambda _, c: halve(c), start)[-1]
    return repeat_until(settled, halve, start, sizes().rollouts.halvings)[-1]


@bounded_jit  # By hand, its loop would be compiled at every call.
def poisson(key: jax.Array, mean: jax.Array, index: ArrayLike = 0) -> jax.Array:
    """The number of arrivals before time `mean`, as a float.

    Draw the time of an arrival that is surely later. The earlier ones are uniform before it.
    """
    late = jnp.ceil(mean + 6 * jnp.sqrt(mean) + 15)
    share_before = mean / late * arithmetic.exp(-log_gamma(key, late, index))
    return binomial(key, late - 1, share_before, index)
