"""Policies whose belief about the mean rewards is a Gaussian process."""

import math
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.totals import Sum, is_short
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_size, finite_rows, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count, require_finite_rows
from kernax._core.record import data, positive, static
from kernax._core.status import TOLERABLE_ERROR
from kernax._core.transforms.compile import exact_products
from kernax.bandits._checks import as_exact_points, require_per_arm, within_open_unit
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.builtin import Builtin
from kernax.bandits._policies.greedy import Schedule, scheduled
from kernax.bandits._policies.kernel_regression import Regression
from kernax.bandits._random.draws import among_best, fold_in, normal, random_argmax, uniform
from kernax.bandits._simulator.round import tree_where
from kernax.kernels import Kernel
from kernax.kernels._internal import gram, require_kernel
from kernax.linalg._internal import jittered_cholesky

_FINEST_MOVE = 1e-3  # Of a candidate from a point already played, as a share of the box.


class _OnArms(NamedTuple):
    """The posterior at each arm's point. Its size does not depend on the horizon."""

    centre: Sum  # (n_arms,)
    root: Sum  # (n_arms, n_arms): S with SSᵀ the covariance, which rounding cannot make indefinite.
    diagonal: Sum  # Of that covariance. To read all of S for it would take a third of a step.
    noise: jax.Array  # (n_arms,): the standard deviation of a reward.
    steps: jax.Array

    @property
    def means(self) -> jax.Array:
        return self.centre.value

    @property
    def variances(self) -> jax.Array:
        return jnp.maximum(self.diagonal.value, 0)

    def add(self, arm: jax.Array, reward: jax.Array) -> "_OnArms":
        """Potter's square-root form of the Kalman filter."""
        root, noise = self.root.value, self.noise[arm]
        whitened = root[arm] / noise
        gain, square = root @ whitened, whitened @ whitened
        spread = 1 + square
        shift = gain * ((reward - self.means[arm]) / noise / spread)
        resolved = jnp.finfo(root.dtype).eps * spread <= TOLERABLE_ERROR  # By the prior's digits.
        centre = self.centre.add(jnp.where(resolved, shift, jnp.nan))
        shrunk = self.root.add(jnp.outer(gain / -(spread + jnp.sqrt(spread)), whitened))
        # Only the variance of an arm that is played can fall far enough for a difference to cancel.
        own, played = Sum(noise**2 * square / spread, 0), jnp.arange(len(gain)) == arm
        diagonal = tree_where(played, own, self.diagonal.add(-(gain**2) / spread))
        return _OnArms(centre, shrunk, diagonal, self.noise, self.steps + 1)


class _InBox(NamedTuple):
    regression: Regression
    bounds: tuple[jax.Array, ...]  # The least corner and the greatest.
    noise: jax.Array

    @property
    def steps(self) -> jax.Array:
        return self.regression.size

    def candidates(self, key: jax.Array, size: int) -> jax.Array:
        """Half are uniform. The rest are at all distances from points that have been played."""
        (low, high), rows = (end[None] for end in self.bounds), jnp.arange(size)
        entries = jnp.arange(size * low.size).reshape(size, -1)
        anywhere = low + (high - low) * uniform(key, entries, salt=1)
        played = self.regression.points[(uniform(key, rows, salt=2) * self.steps).astype(np.int32)]
        reach = arithmetic.exp(math.log(_FINEST_MOVE) * uniform(key, rows, salt=3))[:, None]
        near = played + (high - low) * reach * normal(key, entries, salt=4) / 2
        is_near = (rows % 2 == 1) & (self.steps > 0)
        return jnp.clip(jnp.where(is_near[:, None], near, anywhere), low, high)


class _GaussianProcess(Builtin):
    kernel: Kernel
    points: Points = data(default=None)
    scale: ArrayLike | None = positive(default=None, kw_only=True)
    prior_mean: ArrayLike = field(default=0.0, kw_only=True)
    n_candidates: int = static(default=256, kw_only=True)

    _arrays = ("points", "scale")
    _actions = ("arm", "point")
    _rounding = (
        "Rounding has swamped the noise, which is too small beside the kernel's values, or the "
        "kernel is indefinite. Raise the policy's scale, or enable jax_enable_x64."
    )

    def __post_init__(self) -> None:
        if self.points is not None:
            vars(self)["points"] = as_exact_points("points", self.points)

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        super()._check(checks, name)
        as_size(f"{name}.n_candidates", self.n_candidates)
        checks.finite(f"{name}.prior_mean", self.prior_mean)
        require_finite_rows(checks, f"{name}.points", finite_rows(self.points))

    def init(self, problem: Problem) -> _OnArms | _InBox:
        name = type(self).__name__
        self._require_family(problem, "gaussian", "bernoulli", "bounded", instead="KLUCB or IMED")
        noise = jnp.asarray(problem.scale if self.scale is None else self.scale, float)
        if problem.bounds is not None:
            if self.points is not None or noise.ndim:
                raise ValueError(f"In a box, {name} takes no points, and one number as its scale.")
            bounds = tuple(jnp.asarray(end, float) for end in problem.bounds)
            room, instead = self._require_horizon(problem), "Use a grid of points as the arms."
            return _InBox(Regression.empty(name, instead, room, bounds[0][None]), bounds, noise)

        n_arms = problem.n_arms
        if self.points is None and problem.context is not None:
            raise ValueError(
                f"{name} reads no context. Give it the arms' points, or use KernelUCB."
            )
        points = np.arange(n_arms) if self.points is None else self.points
        if count(points) != n_arms:
            raise ValueError(
                f"points must have a row for each of {n_arms} arms, not {count(points)}."
            )
        require_per_arm("scale", noise, n_arms)
        require_room(f"{name} on {n_arms:,} arms", 4 * n_arms**2, "Use fewer points.")
        prior = gram(self.kernel, points)
        root = jittered_cholesky(prior) * (jnp.diag(prior) != 0)[:, None]
        return _OnArms(
            Sum.zeros(n_arms).add(jnp.asarray(self.prior_mean, float)),
            Sum.zeros(root.shape, plain=is_short(problem.horizon)).add(root),
            Sum.zeros(n_arms).add(jnp.sum(root**2, axis=1)),
            jnp.broadcast_to(noise, (n_arms,)),
            jnp.int32(0),
        )

    def _as_pull(self, checks: Checks, state: PyTree, feedback: Feedback) -> Feedback:
        if isinstance(state, _OnArms):
            return super()._as_pull(checks, state, feedback)
        if np.shape(feedback.arm) != (shape := state.bounds[0].shape):
            raise ValueError(f"feedback.arm must be a point of shape {shape}.")
        if feedback.valid is None:
            checks.finite("feedback.arm", on_host(feedback.arm))
            checks.finite("feedback.reward", feedback.reward)
        return feedback

    @exact_products
    def update(self, state: _OnArms | _InBox, feedback: Feedback) -> _OnArms | _InBox:
        if isinstance(state, _OnArms):
            return state.add(feedback.arm, feedback.reward)
        x, reward = jnp.asarray(feedback.arm, float)[None], feedback.reward - self.prior_mean
        return state._replace(
            regression=state.regression.add(self.kernel, state.noise**2, x, reward)
        )

    def _at(self, state: _InBox, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The posterior's means and variances at `x`, and the whitened kernel values."""
        whitened = state.regression.whiten(self.kernel, x)
        variances = state.regression.variances(self.kernel, state.noise**2, x, whitened)
        return self.prior_mean + state.regression.targets @ whitened, variances, whitened


def _best_point(key: jax.Array, x: jax.Array, scores: jax.Array) -> jax.Array:
    best = random_argmax(key, scores)
    return jnp.where(best < 0, jnp.nan, x[best])


class GPUCB(_GaussianProcess):
    """Plays the largest μ + √β σ, for the posterior mean μ and deviation σ of a Gaussian process.

    The prior has the mean `prior_mean` and the covariance `kernel`. The noise has the deviation
    `scale`: by default the environment's, or 1. `beta` is a number or a function of the step t. Its
    default, 2 log(K t² π² / (6 `delta`)), is that of the paper's bound for K points.

    With arms, `points` has a row for each, or else their numbers serve. A step then takes O(K²)
    time whatever the horizon, and the prior's variances are raised by about 10⁻⁵ of themselves. In
    a box, as in `Continuous`, it plays the best of K = `n_candidates` random points, half of them
    near those that it has played, and step t takes O(K t²).

    Srinivas, Krause, Kakade and Seeger (2010), Gaussian process optimization in the bandit setting.

    >>> x = np.linspace(0, 1, 51)
    >>> arms = kx.bandits.Gaussian(np.sin(np.pi * x), scale=0.01)
    >>> policy = kx.bandits.GPUCB(kx.kernels.Gaussian(0.3), x)
    >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=200)
    >>> abs(x[runs.pulls.argmax()] - 0.5).item() < 0.05
    True
    """

    beta: Schedule | None = field(default=None, kw_only=True)
    delta: ArrayLike = field(default=0.1, kw_only=True)
    _ranges = (("delta", within_open_unit),)

    def _check(self, checks: Checks, name: str) -> None:
        super()._check(checks, name)
        if self.beta is not None and not callable(self.beta):
            checks.non_negative(f"{name}.beta", self.beta)

    def _limits(self, steps: jax.Array, means: jax.Array, variances: jax.Array) -> jax.Array:
        def proven(t: jax.Array) -> jax.Array:
            return 2 * arithmetic.log(
                len(means) * np.pi**2 / (6 * self.delta)
            ) + 4 * arithmetic.log(t)

        beta = scheduled(proven if self.beta is None else self.beta, steps)
        return means + jnp.sqrt(beta * variances)

    @exact_products
    def select(self, key: jax.Array, state: _OnArms | _InBox, context: PyTree) -> Choice[PyTree]:
        if isinstance(state, _OnArms):
            return random_argmax(
                key, self._limits(state.steps, state.means, state.variances)
            ), state
        x = state.candidates(key, self.n_candidates)
        return _best_point(key, x, self._limits(state.steps, *self._at(state, x)[:2])), state

    def probabilities(self, state: _OnArms | _InBox, context: PyTree) -> jax.Array:
        if isinstance(state, _InBox):
            raise NotImplementedError("GPUCB has probabilities only for arms, not in a box.")
        return among_best(self._limits(state.steps, state.means, state.variances))


class GPThompson(_GaussianProcess):
    """Plays the largest value of one draw from the posterior. The arguments are those of `GPUCB`.

    In a box the draw is joint over the K candidates, which takes O(K³) time.

    Russo and Van Roy (2014), Learning to optimize via posterior sampling.

    >>> kx.bandits.GPThompson(kx.kernels.Gaussian(), [0.0, 0.5, 1.0]).n_candidates
    256
    """

    @exact_products
    def select(self, key: jax.Array, state: _OnArms | _InBox, context: PyTree) -> Choice[PyTree]:
        if isinstance(state, _OnArms):
            noise = normal(key, jnp.arange(len(state.means)))
            return random_argmax(key, state.means + state.root.value @ noise), state
        x = state.candidates(key, self.n_candidates)
        (means, variances, whitened), prior = self._at(state, x), gram(self.kernel, x)
        # The difference keeps the prior's rounding, so the jitter is a share of that.
        root = jittered_cholesky(prior - whitened.T @ whitened, of=jnp.diag(prior))
        drawn = means + root @ normal(fold_in(key, 0), jnp.arange(len(x)))
        return _best_point(key, x, jnp.where(jnp.isnan(variances), jnp.nan, drawn)), state
