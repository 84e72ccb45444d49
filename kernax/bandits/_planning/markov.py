"""Exact solutions of Markov bandits: each arm's Gittins indices, and the joint optimum."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend import arithmetic
from kernax._core.inputs.arrays import ArrayLike, as_real, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.status import TOLERABLE_ERROR, nan_unless, require_accuracy
from kernax._core.transforms.compile import compiled, exact_products, standard_modes
from kernax.bandits._checks import as_discount
from kernax.bandits._environments.markov import check_chains


@standard_modes
def gittins_index(transitions: ArrayLike, rewards: ArrayLike, discount: ArrayLike) -> jax.Array:
    """The index of each state s: the largest E Σ γᵗ rₜ / E Σ γᵗ, over t < τ, of any stopping time.

    It is in reward per step. `transitions` is `(n, n)` and `rewards` `(n,)`, or both have a leading
    axis of arms. It is exact, in O(n³) time for each arm.

    Gittins (1979), Bandit processes and dynamic allocation indices; Sonin (2008), A generalized
    Gittins index for a Markov chain and its recursive calculation.

    >>> kx.bandits.gittins_index([[0, 1], [0, 1]], [0, 1], 0.5).tolist()
    [0.5, 1.0]
    """
    checks = Checks()
    transitions, rewards = as_real("transitions", transitions), as_real("rewards", rewards)
    check_chains(checks, transitions, rewards, one=True)
    return _gittins_index(transitions, rewards, as_discount(checks, discount), checks.valid)


class _Censored(NamedTuple):
    """A chain in which a move runs on through the states whose index is already known."""

    moves: jax.Array  # Discounted probabilities of where it ends.
    rewards: jax.Array  # Discounted reward of one move,
    times: jax.Array  # and its discounted length.
    open: jax.Array


@compiled()
def _gittins_index(
    transitions: jax.Array, rewards: jax.Array, discount: jax.Array, valid: jax.Array
) -> jax.Array:
    def remove_best(chain: _Censored, _: None) -> tuple[_Censored, tuple[jax.Array, jax.Array]]:
        rates = chain.rewards / chain.times
        best = jnp.argmax(jnp.where(chain.open, rates, -jnp.inf))
        onward = chain.moves[best].at[best].set(0)
        # The divisor is 1 - moves[best, best], found without subtracting.
        visits = chain.moves[:, best] / ((1 - discount) * chain.times[best] + onward.sum())
        return _Censored(
            (chain.moves + jnp.outer(visits, onward)).at[:, best].set(0),
            chain.rewards + visits * chain.rewards[best],
            chain.times + visits * chain.times[best],
            chain.open.at[best].set(False),
        ), (best, rates[best])

    def one_arm(transitions: jax.Array, rewards: jax.Array) -> jax.Array:
        ones = jnp.ones_like(rewards)
        chain = _Censored(discount * transitions, rewards, ones, ones > 0)
        _, (states, indices) = lax.scan(remove_best, chain, length=len(rewards))
        return ones.at[states].set(indices)

    solve = one_arm if rewards.ndim == 1 else jax.vmap(one_arm)
    return nan_unless(valid, solve(transitions, rewards))


@standard_modes
def optimal_value(transitions: ArrayLike, rewards: ArrayLike, discount: ArrayLike) -> jax.Array:
    """The greatest E Σ γᵗ rₜ, from t = 0, that any policy earns on `Markov(transitions, rewards)`.

    The result has one axis for each arm, indexed by its first state. This is dynamic programming on
    all n^n_arms joint states, so it suits small cases. It is exact up to rounding, which grows as
    1 / (1 - γ). A discount for which that may reach 1% is refused.

    >>> stay = [[1, 0], [0, 1]]
    >>> values = kx.bandits.optimal_value([stay, stay], [[0, 3], [1, 2]], 0.5)
    >>> np.round(values.tolist(), 4).tolist()
    [[2.0, 4.0], [6.0, 6.0]]
    """
    checks = Checks()
    transitions, rewards = as_real("transitions", transitions), as_real("rewards", rewards)
    check_chains(checks, transitions, rewards)
    n_arms, n = rewards.shape
    instead = "IndexPolicy with gittins_index is optimal at any size."
    states = min(n ** min(n_arms, 64), 2**64)
    require_room(f"A programme on {n}^{n_arms} states", (n_arms + 2) * states, instead)
    discount = as_discount(checks, discount)
    accurate = np.finfo(discount.dtype).eps <= TOLERABLE_ERROR * (1 - on_host(discount))
    cause = "discount is too near 1 for the working precision. Lower it, or enable jax_enable_x64."
    require_accuracy("optimal_value", accurate, cause)
    return _optimal_value(transitions, rewards, discount, checks.valid & accurate)


@compiled()
def _optimal_value(
    transitions: jax.Array, rewards: jax.Array, discount: jax.Array, valid: jax.Array
) -> jax.Array:
    n_arms, n = rewards.shape
    # Each sweep shrinks the error by γ, so this many are sure to reach the rounding error.
    log_rounding = arithmetic.log(jnp.finfo(rewards.dtype).eps)
    sweeps = log_rounding / arithmetic.log(lax.stop_gradient(discount))
    sweeps = jnp.where(valid, jnp.minimum(sweeps + 1, 2.0**30), 0).astype(np.int32)

    def playing(arm: int, values: jax.Array) -> jax.Array:
        future = jnp.einsum("st,atb->asb", transitions[arm], values.reshape(n**arm, n, -1))
        return (rewards[arm][None, :, None] + discount * future).reshape(values.shape)

    @exact_products
    def residual(values: jax.Array) -> jax.Array:
        # Not `max`, whose derivative looks for the maximum again and can miss it by a rounding.
        choices = jnp.stack([playing(arm, values) for arm in range(n_arms)])
        return values - jnp.take_along_axis(choices, choices.argmax(axis=0)[None], axis=0)[0]

    def iterate(function: Callable[[jax.Array], jax.Array], target: jax.Array) -> jax.Array:
        return lax.fori_loop(0, sweeps, lambda _, x: x - (function(x) - target), target)

    def solve_tangent(linear: Callable[[jax.Array], jax.Array], target: jax.Array) -> jax.Array:
        return lax.custom_linear_solve(linear, target, iterate, iterate)

    values = lax.custom_root(residual, jnp.zeros((n,) * n_arms), iterate, solve_tangent)
    return nan_unless(valid, values)
