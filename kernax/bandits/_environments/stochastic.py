"""Environments whose arms pay independent draws from fixed distributions."""

from typing import ClassVar, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks, require_scalar
from kernax._core.record import positive
from kernax.bandits._checks import require_per_arm, require_resolved, within_open_unit, within_unit
from kernax.bandits._families import divergence, excess
from kernax.bandits._interface import Environment, Feedback, Problem
from kernax.bandits._random.draws import normal, uniform
from kernax.bandits._random.samplers import binomial, expit, log_gamma, logit_beta, poisson


class Stochastic(Environment):
    """Arms from one family, told apart by their `means`, `(n_arms,)`.

    Every arm has a draw of its own at every step, so the feedback reveals all of the rewards. A
    family defines `_draw_averages` if it can draw the average of `counts` ≥ 1 rewards at once.
    """

    means: ArrayLike
    _family: ClassVar[str]

    @property
    def n_arms(self) -> int:
        """The number of arms."""
        if np.ndim(self.means) != 1 or len(self.means) == 0:
            raise ValueError(
                f"{type(self).__name__}.means must have shape (n_arms,), but has shape "
                f"{np.shape(self.means)}. Use jax.vmap to try several sets of arms."
            )
        return len(self.means)

    def problem(self, horizon: int | None) -> Problem:
        return self._problem(horizon, family=self._family)

    def expected_rewards(self, state: PyTree, context: PyTree) -> jax.Array:
        return jnp.asarray(self.means, float)

    def step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: jax.Array
    ) -> tuple[Feedback, PyTree]:
        # The draws of the other arms are compiled away unless the policy reads them.
        means, arms = self.expected_rewards(state, context), jnp.arange(self.n_arms)
        reward, rewards = self._draw(key, means[arm], arm), self._draw(key, means, arms)
        return Feedback(arm, reward, rewards=rewards), state

    def _draw(self, key: jax.Array, mean: jax.Array, arm: jax.Array) -> jax.Array:
        """A reward for each element of `arm`, which has this `mean`."""
        raise NotImplementedError

    def _divergence(self, mean: jax.Array) -> jax.Array:
        """The divergence of each arm from what it would be with this `mean`."""
        return divergence(self._family, jnp.asarray(self.means, float), mean)


def is_stochastic(environment: Environment) -> TypeGuard[Stochastic]:
    """Whether the rewards follow a built-in family. A subclass may have changed that."""
    return isinstance(environment, Stochastic) and all(
        getattr(type(environment), method) is getattr(Stochastic, method)
        for method in ("step", "expected_rewards")
    )


class Bernoulli(Stochastic):
    """Arm a pays 1 with probability `means[a]`, and otherwise 0.

    >>> kx.bandits.Bernoulli([0.1, 0.05, 0.02]).n_arms
    3
    """

    _family = "bernoulli"

    def _check(self, checks: Checks, name: str) -> None:
        within_unit(checks, f"{name}.means", self.means)
        require_resolved(checks, f"{name}.means", self.means)

    def _draw(self, key: jax.Array, mean: jax.Array, arm: jax.Array) -> jax.Array:
        return (uniform(key, arm) < mean).astype(float)

    def _draw_averages(self, key: jax.Array, counts: jax.Array) -> jax.Array:
        return binomial(key, counts, self.means, jnp.arange(self.n_arms)) / counts


class Gaussian(Stochastic):
    """Arm a pays N(means[a], scale²). `scale` is one number, or one for each arm.

    >>> kx.bandits.Gaussian([0.0, 1.0], scale=2.0).problem(100).scale.item()
    2.0
    """

    scale: ArrayLike = positive(default=1.0)
    _family = "gaussian"

    def _check(self, checks: Checks, name: str) -> None:
        checks.finite(f"{name}.means", self.means)
        require_per_arm(f"{name}.scale", self.scale, self.n_arms)
        require_resolved(checks, f"{name}.means", self.means, self.scale)

    def problem(self, horizon: int | None) -> Problem:
        return self._problem(horizon, family=self._family, scale=self.scale)

    def _draw(self, key: jax.Array, mean: jax.Array, arm: jax.Array) -> jax.Array:
        scale = jnp.asarray(self.scale)[arm] if np.ndim(self.scale) else self.scale
        return mean + scale * normal(key, arm)

    def _draw_averages(self, key: jax.Array, counts: jax.Array) -> jax.Array:
        noise = normal(key, jnp.arange(self.n_arms))
        return self.means + self.scale * noise / jnp.sqrt(counts)

    def _divergence(self, mean: jax.Array) -> jax.Array:
        return divergence("gaussian", jnp.asarray(self.means, float), mean, self.scale)


class Beta(Stochastic):
    """Arm a pays Beta(c μ, c (1 - μ)), for μ = `means[a]` in (0, 1) and c = `concentration`.

    The rewards lie in [0, 1], with variance μ (1 - μ) / (c + 1).

    >>> kx.bandits.Beta([0.4, 0.6], concentration=10).problem(100).family
    'bounded'
    """

    concentration: ArrayLike = positive(default=2.0)
    _family = "bounded"

    def _check(self, checks: Checks, name: str) -> None:
        within_open_unit(checks, f"{name}.means", self.means)
        require_resolved(checks, f"{name}.means", self.means)
        require_scalar(f"{name}.concentration", self.concentration)

    def _draw(self, key: jax.Array, mean: jax.Array, arm: jax.Array) -> jax.Array:
        alpha, beta = self.concentration * mean, self.concentration * (1 - mean)
        return expit(logit_beta(key, alpha, beta, arm, small=True))

    def _divergence(self, mean: jax.Array) -> jax.Array:
        # The Fisher information, integrated twice: log-gamma functions would cancel. Its poles at
        # 0 and 1 are integrated exactly, and the smooth rest by Gauss's rule.
        means, c = jnp.asarray(self.means, float), self.concentration
        gap = mean - means
        poles = excess(gap / means, mean / means)
        poles += excess(-gap / (1 - means), (1 - mean) / (1 - means))
        nodes, weights = (a[:, None] / 2 for a in np.polynomial.legendre.leggauss(64))
        path = means[None] + (0.5 + nodes) * gap[None]
        rest = jax.lax.polygamma(1.0, c * path + 1) + jax.lax.polygamma(1.0, c * (1 - path) + 1)
        return poles + (c * gap) ** 2 * jnp.sum(weights * (0.5 - nodes) * rest, axis=0)


class Exponential(Stochastic):
    """Arm a pays an exponential draw with mean `means[a]` > 0.

    >>> kx.bandits.Exponential([1.0, 2.0]).problem(100).family
    'exponential'
    """

    _family = "exponential"

    def _check(self, checks: Checks, name: str) -> None:
        checks.positive(f"{name}.means", self.means)
        require_resolved(checks, f"{name}.means", self.means)

    def _draw(self, key: jax.Array, mean: jax.Array, arm: jax.Array) -> jax.Array:
        return -mean * arithmetic.log(uniform(key, arm))

    def _draw_averages(self, key: jax.Array, counts: jax.Array) -> jax.Array:
        return self.means * arithmetic.exp(log_gamma(key, counts, jnp.arange(self.n_arms)))


class Poisson(Stochastic):
    """Arm a pays a Poisson draw with mean `means[a]` ≥ 0.

    >>> kx.bandits.Poisson([1.0, 2.0]).problem(100).family
    'poisson'
    """

    _family = "poisson"

    def _check(self, checks: Checks, name: str) -> None:
        checks.non_negative(f"{name}.means", self.means)
        require_resolved(checks, f"{name}.means", self.means)

    def _draw(self, key: jax.Array, mean: jax.Array, arm: jax.Array) -> jax.Array:
        return poisson(key, mean, arm)

    def _draw_averages(self, key: jax.Array, counts: jax.Array) -> jax.Array:
        return poisson(key, self.means * counts, jnp.arange(self.n_arms)) / counts
