"""The sweeps that a user of JAX would write: a `scan` over time, under `vmap` and `jit`.

Each returns the final regret of every run.
"""

from functools import partial

import jax
import jax.numpy as jnp


def _sweep(step):
    """`step(key, t, horizon, pulls, totals)` gives an arm, and a reward's worth to its total."""

    @partial(jax.jit, static_argnums=(2, 3))
    def sweep(key, means, horizon, n_runs):
        def pull(state, t):
            pulls, totals, key = state
            key, own, luck = jax.random.split(key, 3)
            arm, worth = step(own, t, horizon, pulls, totals)
            reward = jax.random.bernoulli(luck, means[arm])
            return (pulls.at[arm].add(1), totals.at[arm].add(worth(reward)), key), None

        def run(key):
            zeros = jnp.zeros_like(means)
            (pulls, _, _), _ = jax.lax.scan(pull, (zeros, zeros, key), jnp.arange(horizon))
            return pulls @ (means.max() - means)

        return jax.vmap(run)(jax.random.split(key, n_runs))

    return lambda *sizes: sweep(jax.random.key(0), *sizes)


@_sweep
def ucb1(_key, t, _horizon, pulls, wins):
    index = wins / pulls + jnp.sqrt(2 * jnp.log(t) / pulls)
    return jnp.argmax(jnp.where(pulls == 0, jnp.inf, index)), jnp.float32


@_sweep
def thompson(key, _t, _horizon, pulls, wins):
    return jnp.argmax(jax.random.beta(key, 1 + wins, 1 + pulls - wins)), jnp.float32


@_sweep
def exp3(key, _t, horizon, _pulls, losses):
    logits = -jnp.sqrt(2 * jnp.log(len(losses)) / (horizon * len(losses))) * losses
    arm = jax.random.categorical(key, logits)
    return arm, lambda reward: (1 - reward) / jax.nn.softmax(logits)[arm]
