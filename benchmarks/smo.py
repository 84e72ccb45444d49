"""Textbook SMO on a stored matrix, as a user of JAX would write it."""

import jax
import jax.numpy as jnp


def gaussian(a, b, gamma):
    squared = (a**2).sum(1)[:, None] + (b**2).sum(1)[None] - 2 * a @ b.T
    return jnp.exp(-gamma * squared)


def smo(K, positive, box, tol=1e-3):
    """The signed coefficients and the intercept, by LIBSVM's choice of pairs."""
    lower, upper = jnp.where(positive, 0, -box), jnp.where(positive, box, 0)
    diagonal = jnp.diagonal(K)

    def step(state):
        beta, scores, *_ = state
        rising = jnp.where(beta < upper, scores, -jnp.inf)
        i = rising.argmax()
        slopes = jnp.maximum(rising[i] - jnp.where(beta > lower, scores, jnp.inf), 0)
        curvatures = jnp.maximum(diagonal[i] + diagonal - 2 * K[i], 1e-12)
        j = (slopes**2 / curvatures).argmax()
        length = jnp.minimum(slopes[j] / curvatures[j], upper[i] - beta[i])
        length = jnp.minimum(length, beta[j] - lower[j])
        beta, gap = beta.at[i].add(length).at[j].add(-length), slopes.max()
        return beta, scores - length * (K[i] - K[j]), gap, rising[i] - gap / 2

    start = jnp.zeros(len(K)), 2.0 * positive - 1, jnp.inf, 0.0
    beta, _, _, intercept = jax.lax.while_loop(lambda state: state[2] > tol, step, start)
    return beta, intercept
