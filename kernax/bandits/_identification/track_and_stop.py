"""The search for the best arm that tracks the ideal proportions of pulls."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend import arithmetic
from kernax._backend.bandits.arms import computed_once
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks
from kernax.bandits._checks import within_open_unit
from kernax.bandits._identification.identify import Identifier
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.ucb import InFamily, UsingDivergence
from kernax.bandits._random.draws import among_best, random_argmax


class _Tracking(NamedTuple):
    sample: InFamily
    ratios: jax.Array  # (n_arms,): each arm's ideal pulls over the best arm's, as last found.


def refine_ratios(sample: InFamily, means: jax.Array, best: jax.Array, x: jax.Array) -> jax.Array:
    """One step towards the proportions that tell the best arm from the others soonest.

    With mₐ the mean of μ* and μₐ weighted 1 : xₐ, A = KL(μ* ‖ mₐ) and B = KL(μₐ ‖ mₐ), the ideal x
    makes A + xₐB equal for all arms and Σ A / B = 1. For Gaussian arms A + xB = h x / (1 + x) and
    A / B = ρ x² with constant h and ρ. Other families are solved as if their h and ρ were constant
    too, which is right at the fixed point.
    """
    top, others = means[best], jnp.arange(len(means)) != best
    middle = computed_once(means + (top - means) / (1 + x))
    from_top, from_arm = sample.divergence(top, middle), sample.divergence(means, middle)
    # An exponential arm that has not been pulled has mean 0, which is infinitely far from all.
    resolved = (from_top > 0) & (from_arm > 0) & (from_top + from_arm < jnp.inf)
    h = jnp.where(resolved, (from_top / x + from_arm) * (1 + x), 1e-25)  # A tie takes every pull.
    h, rho = computed_once((h, jnp.where(resolved, from_top / from_arm / x**2, 1) * others))
    # xₐ = 1 / (hₐ u - 1). The inverse root of Σ ρ x² is concave in u, so Newton's method rises.
    u = jnp.max(others * (1 + jnp.sqrt(rho)) / h)
    for _ in range(3):
        x = others / (h * u - others)
        total = jnp.sum(rho * x * x)
        u += (jnp.sqrt(total) - 1) * total / jnp.sum(rho * x * x * x * h)
    return jnp.where(others, jnp.clip(1 / (h * u - 1), 1e-6, 1e3), 1)


class TrackAndStop(Identifier, UsingDivergence):
    """Finds the best arm with probability 1 - δ, in asymptotically the fewest pulls possible.

    It pulls the arm that most lags the ideal proportions for the sample means, or one with fewer
    than √t - K/2 pulls. It stops when the likelihood ratio for the leader against every other arm
    passes 2 t (K - 1) / δ, a threshold that is proven for Bernoulli rewards. The divergence is that
    of `family`, as in `KLUCB`. It never stops if the best arms are tied.

    `threshold(t, delta)` replaces that threshold's logarithm. The paper's experiments use
    log((log t + 1) / δ), which stops much sooner and has no proof.

    Garivier and Kaufmann (2016), Optimal best arm identification with fixed confidence.

    >>> kx.bandits.TrackAndStop(0.05).delta.item()
    0.05
    """

    delta: ArrayLike = field()
    threshold: Callable[[jax.Array, jax.Array], ArrayLike] | None = field(
        default=None, kw_only=True
    )
    _ranges = (("delta", within_open_unit),)

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"threshold": None}

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        if self.threshold is not None and not callable(self.threshold):
            raise TypeError(f"{name}.threshold must be a function of t and delta, or None.")

    def init(self, problem: Problem) -> _Tracking:
        sample = super().init(problem.replace(scale=jnp.max(problem.scale)))
        return _Tracking(sample, jnp.ones(problem.n_arms))

    def select(self, key: jax.Array, state: _Tracking, context: PyTree) -> Choice[_Tracking]:
        ratios, lags = self._lags(state)
        return random_argmax(key, lags), state._replace(ratios=ratios)

    def probabilities(self, state: _Tracking, context: PyTree) -> jax.Array:
        return among_best(self._lags(state)[1])

    def _lags(self, state: _Tracking) -> tuple[jax.Array, jax.Array]:
        """The ideal ratios, and how far each arm's pulls are behind them."""
        arms = state.sample.arms
        means = computed_once(arms.means)
        # The means move little in one pull, so one step from the last answer keeps up with them.
        ratios = refine_ratios(state.sample, means, jnp.argmax(means), state.ratios)
        steps, pulls = arms.steps.astype(float), arms.pulls.astype(float)
        undersampled = pulls.min() < jnp.sqrt(steps) - len(pulls) / 2
        lags = jnp.where(undersampled, 0, steps * ratios / ratios.sum()) - pulls
        return ratios, arms.untried_first(jnp.where(jnp.isnan(means), jnp.nan, lags))

    def update(self, state: _Tracking, feedback: Feedback) -> _Tracking:
        return state._replace(sample=state.sample.add(feedback))

    def stopped(self, state: _Tracking) -> jax.Array:
        sample, arms = state.sample, state.sample.arms
        means, pulls = computed_once(arms.means), arms.counts
        best = jnp.argmax(means)
        top, top_pulls = means[best], pulls[best]
        middle = means + (top - means) * (top_pulls / (top_pulls + pulls))
        evidence = top_pulls * sample.divergence(top, middle)
        evidence += pulls * sample.divergence(means, middle)
        if self.threshold is None:
            threshold = arms.log_steps + arithmetic.log(2 * (len(means) - 1) / self.delta)
        else:
            threshold = self.threshold(jnp.maximum(arms.steps, 1).astype(float), self.delta)
        beaten = (evidence > threshold) | (jnp.arange(len(means)) == best)
        return jnp.all(beaten & (arms.pulls > 0))

    def recommend(self, key: jax.Array, state: _Tracking) -> jax.Array:
        return state.sample.arms.recommend(key)
