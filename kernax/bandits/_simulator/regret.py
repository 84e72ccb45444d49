"""The accounts of one run: pulls, reward and regret."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.bandits.arms import add_at
from kernax._backend.bandits.totals import Sum, Total
from kernax.bandits._interface import Problem
from kernax.bandits._simulator.round import Round


class Ledger(NamedTuple):
    pulls: jax.Array  # (n_arms,)
    leaders: Sum | None  # (switches + 1, arms or experts): see `_advance_leaders`.


def open_ledger(problem: Problem, *, discounted: bool) -> tuple[Ledger, dict[str, Total]]:
    """The ledger before the first round, and the totals of the figures that `enter` gives."""
    names = ["regret", "reward"]
    names += ["discounted_reward"] * discounted + ["cost"] * (problem.budget is not None)
    hindsight = problem.switches is not None
    rivals = len(problem.context) if problem.context_kind == "advice" else problem.n_arms
    leaders = Sum.zeros(((problem.switches or 0) + 1, rivals)) if hindsight else None
    totals = {name: Total(jnp.zeros(()), Sum.zeros()) for name in names}
    return Ledger(jnp.zeros(problem.n_arms, np.int32), leaders), totals


def enter(
    ledger: Ledger, problem: Problem, last: Round, means: jax.Array, weight: Any
) -> tuple[Ledger, dict[str, jax.Array]]:
    """Account for one round, in which the arms had these `means` and the discount this `weight`."""
    if jnp.shape(means) != (problem.n_arms,):
        raise ValueError(
            f"expected_rewards must return shape ({problem.n_arms},), one mean for each arm, "
            f"but returned shape {jnp.shape(means)}."
        )
    arm, feedback, leaders = last.arm, last.feedback, ledger.leaders
    means, figures = jnp.asarray(means, float), {}
    if problem.budget is not None:  # Against the best reward for the same cost.
        rates = means / problem.costs
        gap = (problem.costs * (rates.max() - rates))[arm]
        figures["cost"] = problem.costs[arm] if feedback.cost is None else feedback.cost
    elif leaders is not None:
        rivals = last.context @ means if problem.context_kind == "advice" else means
        leaders, gain = _advance_leaders(leaders, rivals)
        gap = gain - means[arm]
    else:
        gap = means.max() - means[arm]
    figures["regret"] = jnp.where((arm >= 0) & (arm < problem.n_arms), gap, jnp.nan)
    figures["reward"] = jnp.where(last.arrived, feedback.reward, 0)
    if weight is not None:
        figures["discounted_reward"] = weight * figures["reward"]
    # A NaN regret is kept even when the pull was not affordable, so that it is reported.
    figures = {name: jnp.where(last.played | jnp.isnan(f), f, 0) for name, f in figures.items()}
    pulls = add_at(ledger.pulls, arm, jnp.asarray(last.played, np.int32))
    return Ledger(pulls, leaders), figures


def _advance_leaders(leaders: Sum, rewards: jax.Array) -> tuple[Sum, jax.Array]:
    """One step of the dynamic programme for the best sequence of arms, and what that one gains.

    `leaders[s, a]` is the reward of the best sequence that ends at arm a after at most s switches,
    less that of the best sequence of all. The differences stay small where they matter.
    """
    if len(leaders.rounded) > 1:
        switched = jnp.append(-jnp.inf, leaders.value[:-1].max(axis=1))[:, None]
        better = switched > leaders.value
        leaders = jax.tree.map(
            lambda new, old: jnp.where(better, new, old), Sum(switched, jnp.zeros(())), leaders
        )
    gain = jnp.max(leaders.value[-1] + rewards)
    return leaders.add((rewards - gain)[None]), gain
