"""Gittins indices of Bernoulli arms with beta priors.

The index is the largest ratio of discounted reward to discounted time over all stopping rules. For
a trial price, backward induction over the posteriors finds the best rule; that rule's ratio is a
lower bound on the index, with an error of the second order in the price's.
"""

import math
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._core.inputs.arrays import ArrayLike, PyTree, as_real, as_size, is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.record import data, positive, static
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled, standard_modes
from kernax.bandits._checks import as_discount, require_broadcast
from kernax.bandits._policies.thompson import BetaIndex, Trials

_REACH = 7  # A look-ahead of this many times 1 / (1 - γ) pulls leaves an error below 1e-5.
_TRACED_DEPTH = 704  # Enough for γ = 0.99.
_DEEPEST = 2**15
_PRICES = 512
_BATCH = 64
_SHALLOWER = "Lower depth, and discount with it."


def _as_depth(checks: Checks, depth: int | None, discount: jax.Array) -> int:
    if depth is None and is_traced(discount):
        depth = _TRACED_DEPTH
    elif depth is None:  # Rounded up, so that most new discounts do not recompile.
        depth = min(_DEEPEST, 64 * math.ceil(_REACH / (1 - float(discount)) / 64))
    checks.require(
        as_size("depth", depth) * (1 - discount) >= _REACH - 0.01,
        f"depth must be at least {_REACH} / (1 - discount), but is {depth}. Pass a larger depth=.",
    )
    return depth


def _backwards(
    alpha: jax.Array,
    beta: jax.Array,
    discount: jax.Array,
    prices: jax.Array,
    depth: int,
    levels: int,
) -> jax.Array:
    """The best ratio of the rules for `prices`, by pulls and successes: `(levels, levels)`."""
    wins, prices = jnp.arange(depth + 1.0)[:, None], prices[None, :]

    def means(pulls: ArrayLike) -> jax.Array:
        return (alpha + jnp.minimum(wins, pulls)) / (alpha + beta + pulls)

    def one_level(later: tuple[jax.Array, jax.Array], pulls: jax.Array) -> tuple[PyTree, jax.Array]:
        def expected(values: jax.Array) -> jax.Array:
            return values + means(pulls) * (jnp.roll(values, -1, axis=0) - values)

        # The gain is the reward less the price of the time, which stays small and so precise.
        gain = means(pulls) - prices + discount * expected(later[0])
        time = 1 + discount * expected(later[1])
        ratios = prices + gain[:levels] / time[:levels]
        ratios = ratios.max(axis=1) if prices.size > 1 else ratios[:, 0]
        return (jnp.where(gain > 0, gain, 0), jnp.where(gain > 0, time, 0)), ratios

    for_ever = (means(depth) > prices) / (1 - discount)
    last = (means(depth) - prices) * for_ever, for_ever
    return lax.scan(one_level, last, jnp.arange(float(depth)), reverse=True)[1][:levels]


@standard_modes
def bernoulli_gittins_index(
    alpha: ArrayLike, beta: ArrayLike, discount: ArrayLike, *, depth: int | None = None
) -> jax.Array:
    """The Gittins index, in reward per step, of a Bernoulli arm whose mean is Beta(alpha, beta).

    `alpha` and `beta` broadcast. The arm is taken to stop learning after `depth` more pulls, which
    must be at least 7 / (1 - discount) and then changes the index by less than 1e-5. The default
    suits a concrete discount, and a traced one up to 0.99. Each index takes O(depth²) time.

    Gittins, Glazebrook and Weber (2011), Multi-armed bandit allocation indices.

    >>> print(f"{kx.bandits.bernoulli_gittins_index(1, 1, 0.9):.4f}")
    0.7029
    """
    checks, alpha, beta = Checks(), as_real("alpha", alpha), as_real("beta", beta)
    checks.positive("alpha", alpha)
    checks.positive("beta", beta)
    discount = as_discount(checks, discount)
    depth = _as_depth(checks, depth, discount)
    require_broadcast(4, alpha=alpha, beta=beta)
    at_once = min(_BATCH, alpha.size * beta.size)
    require_room(f"A look-ahead of {depth:,} pulls", 8 * at_once * depth, _SHALLOWER)
    return _index(alpha, beta, discount, checks.valid, depth)


@compiled("depth")
def _index(
    alpha: jax.Array, beta: jax.Array, discount: jax.Array, valid: jax.Array, depth: int
) -> jax.Array:
    def ratio(
        price: jax.Array, alpha: jax.Array, beta: jax.Array, discount: jax.Array
    ) -> jax.Array:
        return _backwards(alpha, beta, discount, price[None], depth, 1)[0, 0]

    def one(prior: tuple[jax.Array, jax.Array]) -> jax.Array:
        # Taking each ratio as the next price is Newton's method on a convex function.
        arm = lax.stop_gradient((*prior, discount))
        price, _ = lax.while_loop(
            lambda prices: prices[0] - prices[1] > 1e-6,
            lambda prices: (ratio(prices[0], *arm), prices[0]),
            (jnp.where(valid, arm[0] / (arm[0] + arm[1]), jnp.nan), -jnp.ones(())),
        )
        return ratio(price, *prior, discount)  # The rule is optimal, so it may be held fixed.

    alpha, beta = jnp.broadcast_arrays(alpha, beta)
    indices = lax.map(one, (alpha.ravel(), beta.ravel()), batch_size=_BATCH)
    return nan_unless(valid, indices.reshape(alpha.shape))


@compiled("depth")
def _bonuses(
    alpha: jax.Array, beta: jax.Array, discount: jax.Array, valid: jax.Array, depth: int
) -> jax.Array:
    """Index less posterior mean, by pulls and successes, for the first `depth` pulls."""
    # Closer together near 0 and 1, where the posteriors are narrower.
    prices = jnp.sin(jnp.linspace(0, jnp.pi / 2, _PRICES)) ** 2
    indices = _backwards(alpha, beta, discount, prices, 2 * depth, depth)
    pulls, wins = jnp.arange(float(depth))[:, None], jnp.arange(float(depth))[None, :]
    return nan_unless(valid, indices - (alpha + jnp.minimum(wins, pulls)) / (alpha + beta + pulls))


class Gittins(BetaIndex):
    """Plays the arm with the largest `bernoulli_gittins_index` of its posterior.

    For Bernoulli arms with Beta(alpha, beta) priors this earns the greatest expected discounted
    reward. The indices of an arm's first `depth` pulls are tabulated on construction, in O(depth²)
    time and memory. Later pulls weigh less than γ^depth < 0.001; for them the index's excess over
    the posterior mean is carried on as 1 / pulls. `depth` is as in `bernoulli_gittins_index`.

    Gittins (1979), Bandit processes and dynamic allocation indices.

    >>> kx.bandits.Gittins(0.9)
    Gittins(discount=0.9, alpha=1.0, beta=1.0, depth=None)
    """

    discount: ArrayLike = field()
    alpha: ArrayLike = positive(default=1.0, kw_only=True)
    beta: ArrayLike = positive(default=1.0, kw_only=True)
    depth: int | None = static(default=None, kw_only=True)
    _table: ArrayLike = data(default=None, kw_only=True)
    _arrays = ("_table",)

    @standard_modes
    def __post_init__(self) -> None:
        checks = Checks()
        prior = checks.scalar("alpha", self.alpha), checks.scalar("beta", self.beta)
        discount = as_discount(checks, self.discount)
        depth = _as_depth(checks, self.depth, discount)
        require_room(f"A table of {depth:,} pulls", 4 * depth**2, _SHALLOWER)
        vars(self)["_table"] = _bonuses(*prior, discount, checks.valid, depth)

    def _scores(
        self, key: jax.Array, state: Trials, alpha: jax.Array, beta: jax.Array
    ) -> jax.Array:
        table, pulls = jnp.asarray(self._table), state.successes + state.failures
        row = jnp.minimum(pulls, len(table) - 1)
        share = jnp.where(pulls > row, row / pulls, 1)
        # Beyond the table, between the two entries with the nearest shares of successes.
        wins = state.successes * share
        low = jnp.floor(wins).astype(np.int32)
        below, above = table[row, low], table[row, jnp.minimum(low + 1, row)]
        return alpha / (alpha + beta) + share * (below + (wins - low) * (above - below))
