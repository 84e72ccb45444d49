"""Restarts of any policy, when a likelihood ratio says that an arm has changed."""

import math
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.inputs.checks import Checks, require_scalar
from kernax.bandits._checks import within_open_unit, within_unit
from kernax.bandits._families import divergence
from kernax.bandits._interface import Choice, Feedback, Problem
from kernax.bandits._policies.adversarial import Randomized
from kernax.bandits._policies.batched import PolicyWrapper
from kernax.bandits._policies.linear import as_context
from kernax.bandits._policies.ucb import KLUCB, InFamily
from kernax.bandits._random.draws import certainly
from kernax.bandits._simulator.round import tree_where

_PER_OCTAVE = 8


class _Splits(NamedTuple):
    """For each arm, the pulls after which a change is looked for, and its total reward by then.

    Pull s is kept while it is among the last `_PER_OCTAVE` with as many factors 2. So there are
    O(log T) of them, and a change d pulls ago has one within d / 8.
    """

    pulls: jax.Array  # (n_arms, slots)
    totals: Sum

    def add(self, arm: jax.Array, pulls: jax.Array, total: Sum) -> "_Splits":
        octaves = self.pulls.shape[1] // _PER_OCTAVE
        octave = jnp.minimum(jax.lax.population_count((pulls & -pulls) - 1), octaves - 1)
        turn = pulls >> jnp.minimum(octave + 1, octaves - 1)
        slot = octave * _PER_OCTAVE + turn % _PER_OCTAVE
        rows, columns = jnp.indices(self.pulls.shape, sparse=True)
        return tree_where((rows == arm) & (columns == slot), _Splits(pulls, total), self)


class _Watched(NamedTuple):
    inner: PyTree
    fresh: PyTree  # The inner state to which it returns.
    sample: InFamily  # The rewards since the last restart,
    splits: _Splits
    step: jax.Array  # and the choices.
    restarts: jax.Array
    horizon: jax.Array
    context: PyTree  # The last one shown, unless it is advice.


class Restarting(PolicyWrapper):
    """`policy`, started afresh whenever the rewards of an arm seem to have changed.

    An arm's n rewards since the last restart have mean m. It restarts if, for some s, the first s
    have a mean a and the rest a mean b with s KL(a ‖ m) + (n - s) KL(b ‖ m) ≥ log(n^1.5 / `delta`).
    KL is the divergence of the environment's family, or Bernoulli's. The s that are tried are
    spaced geometrically, 8 to each doubling of n - s, so a step takes O(K log T) time.

    The first K steps in every ⌊K / `exploration`⌋ play each arm once, so that a change in a poor
    arm is seen too. In the k-th episode the default is √(k K log T / T), and that of `delta` is
    1 / √T. An adversarial policy is not told of those pulls. `Restarting(KLUCB())` is GLR-klUCB
    with global restarts. An arm's rewards must have one distribution between changes, so a context
    that varies is refused.

    Besson, Kaufmann, Maillard and Seznec (2022), Efficient change-point detection for tackling
    piecewise-stationary bandits.

    >>> b = kx.bandits
    >>> swap = b.Piecewise([b.Bernoulli([0.9, 0.1]), b.Bernoulli([0.1, 0.9])], changes=[500])
    >>> policy, count = b.Restarting(b.UCB1(), delta=1e-3), lambda state: state.restarts
    >>> b.simulate(jax.random.key(0), policy, swap, horizon=1000, trace=count).trace[0, -1].item()
    1
    """

    delta: ArrayLike | None = field(default=None, kw_only=True)
    exploration: ArrayLike | None = field(default=None, kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        for label, check in (("delta", within_open_unit), ("exploration", within_unit)):
            if (value := getattr(self, label)) is not None:
                require_scalar(f"{name}.{label}", value)
                check(checks, f"{name}.{label}", value)

    def _around(self, inner: PyTree, problem: Problem) -> _Watched:
        if problem.action is not None or problem.horizon is None:
            raise ValueError("Restarting needs a horizon, and actions that are single arms.")
        octaves = max(1, math.ceil(math.log2(problem.horizon / _PER_OCTAVE)) + 1)
        sample, shape = KLUCB().init(problem), (problem.n_arms, octaves * _PER_OCTAVE)
        totals = Sum.zeros(shape, plain=sample.arms.rewards.lost is None)
        splits, zero = _Splits(jnp.zeros(shape, np.int32), totals), jnp.int32(0)
        context = None if problem.context_kind == "advice" else as_context(problem.context)
        horizon = jnp.array(problem.horizon, float)
        return _Watched(inner, inner, sample, splits, zero, zero, horizon, context)

    def _fault(self) -> str:
        return (
            "Restarting needs a context that does not vary, and rewards in [0, 1] unless the "
            "environment declares their family. If both hold, the cause is in its policy."
        )

    def _turn(self, state: _Watched, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Whether this step of the episode is forced, and to which arm."""
        n_arms, share = len(state.splits.pulls), self.exploration
        if share is None:
            level = arithmetic.log(state.horizon) / state.horizon
            share = jnp.minimum(jnp.sqrt((state.restarts + 1) * n_arms * level), 1)
        # The margin keeps 3 / 0.1 from being rounded down to 29.
        period = jnp.minimum(n_arms / jnp.asarray(share) * (1 + 1e-6), 2**30).astype(np.int32)
        return (step % period < n_arms) & (share > 0), step % period

    def select(self, key: jax.Array, state: _Watched, context: PyTree) -> Choice[_Watched]:
        arm, inner = self.policy.select(key, state.inner, context)
        forced, turn = self._turn(state, state.step)
        arm = jnp.where(forced & (arm >= 0), turn, arm)
        spoilt = jnp.isnan(state.sample.arms.rewards.value).any()
        if state.context is not None:
            shown = jax.tree.map(lambda a, b: a.astype(b.dtype), as_context(context), state.context)
            for varies in jax.tree.leaves(jax.tree.map(jnp.not_equal, shown, state.context)):
                spoilt |= varies.any() & (state.step > 0)
            state = state._replace(context=shown)
        return jnp.where(spoilt, -1, arm), state._replace(inner=inner, step=state.step + 1)

    def probabilities(self, state: _Watched, context: PyTree) -> jax.Array:
        free = jnp.asarray(self.policy.probabilities(state.inner, context))
        forced, turn = self._turn(state, state.step)
        return jnp.where(forced, certainly(turn, len(free)), free)

    def update(self, state: _Watched, feedback: Feedback) -> _Watched:
        inner, sample = self.policy.update(state.inner, feedback), state.sample
        if isinstance(self.policy, Randomized):  # It would weigh a pull that it did not draw.
            inner = tree_where(self._turn(state, state.step - 1)[0], state.inner, inner)
        sample, arm = KLUCB().update(sample, feedback), feedback.arm
        pulls, total = jax.tree.map(lambda leaf: leaf[arm], sample.arms[:2])
        evidence = _evidence(sample, arm, pulls, total, state.splits)
        delta = 1 / jnp.sqrt(state.horizon) if self.delta is None else self.delta
        changed = evidence >= 1.5 * arithmetic.log(pulls.astype(float)) - arithmetic.log(delta)

        after = state._replace(
            inner=inner, sample=sample, splits=state.splits.add(arm, pulls, total)
        )
        empty = jax.tree.map(jnp.zeros_like, (sample.arms, state.splits, state.step))
        restarted = state._replace(
            inner=state.fresh,
            sample=sample.replace(arms=empty[0]),
            splits=empty[1],
            step=empty[2],
            restarts=state.restarts + 1,
        )
        return tree_where(changed, restarted, after)


def _evidence(
    sample: InFamily, arm: jax.Array, pulls: jax.Array, total: Sum, splits: _Splits
) -> jax.Array:
    """The logarithm of the generalised likelihood ratio for a change in this arm."""
    before, early = jax.tree.map(lambda leaf: leaf[arm], splits)
    late = Sum(*jax.tree.map(jnp.subtract, total, early))
    scale = sample.scale if sample.scale is None or sample.scale.ndim == 0 else sample.scale[arm]
    mean = total.value / pulls

    def cost(count: jax.Array, rewards: Sum) -> jax.Array:
        return count * divergence(sample.family, rewards.value / count, mean, scale)

    ratios = cost(before, early) + cost(pulls - before, late)
    return jnp.max(jnp.where((before > 0) & ~jnp.isnan(ratios), ratios, 0))
