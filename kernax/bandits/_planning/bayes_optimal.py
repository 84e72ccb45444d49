"""The exact Bayes-optimal policy for a few Bernoulli arms and a short horizon.

A state is the 2K counts of successes and failures. Those with the same number of pulls are numbered
by the combinatorial number system on all counts but the last, so that a state's number, and those
of its successors, do not depend on the step.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._core.inputs.arrays import ArrayLike, PyTree, as_real, as_size
from kernax._core.inputs.checks import Checks
from kernax._core.record import data, positive, static
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled, standard_modes
from kernax.bandits._checks import require_per_arm
from kernax.bandits._interface import Problem
from kernax.bandits._policies.thompson import BetaIndex, Trials

_MOST_ARMS = 8  # The optimal arms of a state are the bits of one byte.
_MOST_ENTRIES = 3e8


def _number(counts: ArrayLike, horizon: int) -> ArrayLike:
    """The number of the state with these `counts`, `(2K - 1, ...)`, of at most `horizon` pulls."""
    xp, total, number = jnp if isinstance(counts, jax.Array) else np, 0, 0
    for place, count in enumerate(counts):
        total = total + count
        terms = [math.comb(pulls + place, place + 1) for pulls in range(horizon + 1)]
        number = number + xp.asarray(terms, np.int32)[total]
    return number


def _states(length: int, pulls: int) -> np.ndarray:
    """All `length` counts that sum to at most `pulls`, `(length, n)`, in the order of `_number`."""
    totals = np.arange(pulls + 1, dtype=np.int32)[None]
    for _ in range(length - 1):  # Put each smaller partial sum in front of each.
        choices = totals[0] + 1
        first = np.arange(choices.sum()) - np.repeat(choices.cumsum() - choices, choices)
        totals = np.vstack([first.astype(np.int32), np.repeat(totals, choices, axis=1)])
    return np.diff(totals, axis=0, prepend=np.int32(0))


@compiled("horizon")
def _solve(
    alpha: jax.Array, beta: jax.Array, counts: ArrayLike, successors: ArrayLike, horizon: int
) -> tuple[jax.Array, jax.Array]:
    """The value of the first state, and the optimal arms of every state at every step."""
    n_arms = len(successors) // 2
    alpha, beta = (jnp.broadcast_to(prior, (n_arms,))[:, None] for prior in (alpha, beta))
    flags = (1 << np.arange(n_arms, dtype=np.uint8))[:, None]

    def one_step(later: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        whole = jnp.vstack([counts, jnp.maximum(step - counts.sum(axis=0), 0)])
        wins, losses = whole[:n_arms] + alpha, whole[n_arms:] + beta
        # The states of later steps have numbers out of range here, and are never reached.
        after = later.at[successors].get(mode="clip")
        values = (wins * (1 + after[:n_arms]) + losses * after[n_arms:]) / (wins + losses)
        best = values.max(axis=0)
        optimal = values >= best[None] * (1 - 4 * jnp.finfo(best.dtype).eps)
        return best, jnp.sum(optimal * flags, axis=0, dtype=np.uint8)

    at_end = jnp.zeros(counts.shape[1])
    values, table = lax.scan(one_step, at_end, jnp.arange(horizon), reverse=True)
    return values[0], table


class BayesOptimal(BetaIndex):
    """The policy with the greatest expected total reward in `horizon` pulls of Bernoulli arms.

    The means have independent Beta(alpha, beta) priors, with single numbers or one for each arm. It
    is found on construction, by backward induction over all posteriors. That limits the horizon to
    about 200 for two arms, 50 for three and 25 for four.

    Berry and Fristedt (1985), Bandit problems: sequential allocation of experiments.

    >>> print(f"{kx.bandits.BayesOptimal(2, horizon=2).value:.4f}")
    1.0833
    """

    n_arms: int = static()
    horizon: int = static()
    alpha: ArrayLike = positive(default=1.0, kw_only=True)
    beta: ArrayLike = positive(default=1.0, kw_only=True)
    _solution: PyTree = data(default=None, kw_only=True)

    @standard_modes
    def __post_init__(self) -> None:
        n_arms, horizon = as_size("n_arms", self.n_arms), as_size("horizon", self.horizon)
        counted = 2 * min(n_arms, _MOST_ARMS) - 1
        width = math.comb(horizon + counted - 1, counted)
        if n_arms > _MOST_ARMS or width * max(horizon, 8 * n_arms) > _MOST_ENTRIES:
            raise ValueError(
                f"BayesOptimal cannot tabulate {n_arms} arms for {horizon} steps. Use fewer of "
                f"either, and at most {_MOST_ARMS} arms, or use Gittins or Thompson."
            )
        checks, priors = Checks(), []
        for name in ("alpha", "beta"):
            priors.append(as_real(name, getattr(self, name)))
            require_per_arm(name, priors[-1], n_arms)
            checks.positive(name, priors[-1])
        counts = _states(2 * n_arms - 1, horizon - 1)
        moves = np.eye(2 * n_arms, 2 * n_arms - 1, dtype=np.int32)
        successors = np.stack([_number(counts + move[:, None], horizon) for move in moves])
        solution = _solve(priors[0], priors[1], counts, successors, horizon)
        vars(self)["_solution"] = nan_unless(checks.valid, solution)

    @property
    def value(self) -> jax.Array:
        """The expected total reward of the `horizon` pulls, under the priors."""
        return self._solution[0]

    def init(self, problem: Problem) -> Trials:
        if problem.n_arms != self.n_arms or problem.horizon not in (None, self.horizon):
            raise ValueError(
                f"This BayesOptimal is for {self.n_arms} arms and horizon {self.horizon}, but the "
                f"problem has {problem.n_arms} and {problem.horizon}."
            )
        return super().init(problem)

    def _scores(
        self, key: jax.Array, state: Trials, alpha: jax.Array, beta: jax.Array
    ) -> jax.Array:
        counts = jnp.concatenate([state.successes, state.failures])
        flags = self._solution[1][counts.sum(), _number(counts[:-1], self.horizon)]
        optimal = (flags >> jnp.arange(self.n_arms, dtype=np.uint8)) & 1
        return jnp.where(counts.sum() < self.horizon, optimal, jnp.nan)
