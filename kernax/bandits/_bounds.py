"""What theory says that regret can be."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.checks import Checks
from kernax._core.status import nan_unless
from kernax.bandits._interface import Environment
from kernax.bandits._stochastic import Stochastic


def lai_robbins_constant(environment: Environment) -> jax.Array:
    """Σ Δₐ / KL(νₐ ‖ ν*) over the arms with gap Δₐ > 0, where ν* has the best mean.

    The regret of any policy that does well on the whole family is asymptotically at least this
    times log t. At a finite horizon good policies lie below that line. The family is that of
    `environment`: `Bernoulli`, `Gaussian`, `Exponential`, `Poisson`, or `Beta` with its
    concentration known.

    Lai and Robbins (1985), Asymptotically efficient adaptive allocation rules.

    >>> print(f"{kx.bandits.lai_robbins_constant(kx.bandits.Gaussian([0.0, 0.5])):.3f}")
    4.000
    """
    if not isinstance(environment, Stochastic):
        raise TypeError(
            "environment must be Bernoulli, Gaussian, Beta, Exponential or Poisson, "
            f"but is {environment!r:.80}."
        )
    checks = Checks()
    checks.record("environment", environment)
    environment.problem(None)  # Checks the shape of the means.
    return _lai_robbins(environment, checks.valid)


@jax.jit
def _lai_robbins(environment: Stochastic, valid: Any) -> jax.Array:
    means = environment.expected_rewards(None, None)
    best = means.max()
    counts = (means < best) & jnp.isfinite(environment._divergence(best))
    # The other arms are moved to where their divergence, and its derivative, are harmless.
    harmless = environment.replace(means=jnp.where(counts, means, 0.25))
    divergences = harmless._divergence(jnp.where(counts, best, 0.5))
    return nan_unless(valid, jnp.sum(jnp.where(counts, best - means, 0) / divergences))
