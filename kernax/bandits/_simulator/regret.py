"""The score of one run: its pulls, reward and regret."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.bandits.totals import Sum, Total
from kernax._core.inputs.arrays import PyTree
from kernax.bandits._interface import Environment, Problem
from kernax.bandits._simulator.actions import add_pulls, is_allowed, no_pulls
from kernax.bandits._simulator.round import Round, tree_where


class Tally(NamedTuple):
    pulls: jax.Array | None  # (n_arms,)
    hindsight: Sum | None  # (switches + 1, arms or experts): see `_best_in_hindsight`.
    score: PyTree = None  # 0, with the derivative of the log-likelihood of its arms.


def empty_tally(problem: Problem, *, discounted: bool) -> tuple[Tally, dict[str, Total]]:
    """The tally before the first round, and a total for each term that `score_round` gives."""
    names = ["regret", "reward"]
    names += ["discounted_reward"] * discounted + ["cost"] * (problem.budget is not None)
    rivals = len(problem.context) if problem.context_kind == "advice" else problem.n_arms
    hindsight = None if problem.switches is None else Sum.zeros((problem.switches + 1, rivals))
    totals = {name: Total(jnp.zeros(()), Sum.zeros()) for name in names}
    return Tally(no_pulls(problem), hindsight), totals


def means_of(environment: Environment, problem: Problem, state: PyTree, last: Round) -> jax.Array:
    """Each arm's mean reward in a round, or else that of its action and that of the best one."""
    if problem.action is not None:
        played = environment.expected_reward(state, last.context, last.arm)
        best = environment.best_reward(state, last.context)
        if jnp.shape(played) or jnp.shape(best):
            raise ValueError(
                "expected_reward and best_reward must return one number each, but returned shapes "
                f"{jnp.shape(played)} and {jnp.shape(best)}."
            )
        return jnp.array([played, best], float)
    means = environment.expected_rewards(state, last.context)
    if jnp.shape(means) != (problem.n_arms,):
        raise ValueError(
            f"expected_rewards must return shape ({problem.n_arms},), one mean for each arm, "
            f"but returned shape {jnp.shape(means)}."
        )
    return jnp.asarray(means, float)


def score_round(
    tally: Tally, problem: Problem, last: Round, means: jax.Array, weight: jax.Array | None
) -> tuple[Tally, dict[str, jax.Array]]:
    """The terms of a round with these `means_of`, in which the discount had this `weight`."""
    arm, hindsight, terms = last.arm, tally.hindsight, {}
    if problem.action is not None:
        gap = means[1] - means[0]
    elif last.cost is not None:  # Against the best reward for the same cost.
        rates = means / problem.costs
        gap, terms["cost"] = (problem.costs * (rates.max() - rates))[arm], last.cost
    elif hindsight is not None:
        rivals = last.context @ means if problem.context_kind == "advice" else means
        hindsight, gain = _best_in_hindsight(hindsight, rivals)
        gap = gain - means[arm]
    else:
        gap = means.max() - means[arm]
    terms |= {"regret": jnp.where(is_allowed(problem, arm), gap, jnp.nan), "reward": last.reward}
    if weight is not None:
        terms["discounted_reward"] = weight * terms["reward"]
    # A NaN regret is kept even when the pull was not affordable, so that it is reported.
    terms = {
        name: jnp.where(last.played | jnp.isnan(term), term, 0) for name, term in terms.items()
    }
    return Tally(add_pulls(tally.pulls, arm, last.played), hindsight, tally.score), terms


def _best_in_hindsight(best: Sum, rewards: jax.Array) -> tuple[Sum, jax.Array]:
    """One step of the dynamic programme for the best sequence of arms, and what that one gains.

    `best[s, a]` is the reward of the best sequence that ends at arm a after at most s switches,
    less that of the best sequence of all. The differences stay small where they matter.
    """
    if len(best.rounded) > 1:
        switched = jnp.append(-jnp.inf, best.value[:-1].max(axis=1))[:, None]
        best = tree_where(switched > best.value, Sum(switched, jnp.zeros(())), best)
    gain = jnp.max(best.value[-1] + rewards)
    return best.add((rewards - gain)[None]), gain
