"""The most probable latent function under a logistic likelihood, by Newton's method.

With f = Kα and signs s = ±1 it maximises ψ = Σ wᵢ log σ(sᵢfᵢ) - αᵀKα/2, where α = w s σ(-sf).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import sigmoid, softplus
from kernax._backend.loops import solve_apart
from kernax._core.limits import Limits
from kernax._core.transforms.implicit import implicit_root
from kernax.regression._system.dense import Factorization, factorize

# The line search may halve a step this often.
_HALVINGS = 24


class Mode(NamedTuple):
    coefficients: jax.Array
    """α, with its implicit derivatives."""
    system: Factorization
    """The Gram matrix with the likelihood's curvatures as weights, and a ridge of 1."""
    steps: jax.Array
    residual: jax.Array
    """The most that one more step would move any f, relative to 1 + |f|."""


class Problem(NamedTuple):
    gram: jax.Array
    signs: jax.Array
    weights: jax.Array

    def objective(self, alpha: jax.Array) -> jax.Array:
        latent = self.gram @ alpha
        return -self.weights @ softplus(-self.signs * latent) - alpha @ latent / 2

    def slopes(self, latent: jax.Array) -> jax.Array:
        return self.weights * self.signs * sigmoid(-self.signs * latent)

    def curvatures(self, latent: jax.Array) -> jax.Array:
        return self.weights * sigmoid(latent) * sigmoid(-latent)


class _Iterate(NamedTuple):
    alpha: jax.Array
    lower: jax.Array
    """The Cholesky factor at `alpha`."""
    direction: jax.Array
    """Newton's step from `alpha`."""
    residual: jax.Array
    previous: jax.Array
    """The residual before the last step."""
    steps: jax.Array


def find_mode(problem: Problem, start: jax.Array | None, limits: Limits) -> Mode:
    """The mode, from the coefficients `start` if they are given and are better than zeros."""
    found = solve_apart(lambda: _newton(problem, start, limits))

    def system_at(alpha: jax.Array) -> Factorization:
        curvatures = problem.curvatures(problem.gram @ alpha)
        return Factorization(problem.gram, curvatures, jnp.ones((), alpha.dtype), found.lower)

    # The Jacobian of the conditions is that of the weighted system, which is not symmetric.
    alpha = implicit_root(
        lambda alpha: alpha - problem.slopes(problem.gram @ alpha),
        found.alpha,
        system_at(found.alpha).as_system().inverse_of,
    )
    return Mode(alpha, system_at(alpha), found.steps, found.residual)


def _newton(problem: Problem, start: jax.Array | None, limits: Limits) -> _Iterate:
    gram, used = problem.gram, problem.weights > 0
    zeros, tol = jnp.zeros_like(problem.weights), limits.tol
    max_steps = jnp.where(limits.valid, limits.max_steps, 0)

    def advance(state: _Iterate) -> _Iterate:
        alpha = state.alpha + _step_size(problem, state.alpha, state.direction) * state.direction
        latent = gram @ alpha
        system = factorize(gram, problem.curvatures(latent), jnp.ones((), gram.dtype))
        direction = system.as_system().inverse(problem.slopes(latent) - alpha)
        moves = jnp.abs(gram @ direction) / (1 + jnp.abs(latent))
        residual = jnp.max(jnp.where(used, moves, 0))
        return _Iterate(alpha, system.lower, direction, residual, state.residual, state.steps + 1)

    def unfinished(state: _Iterate) -> jax.Array:
        # The step after the first one within `tol` squares the error, which derivatives need.
        settled = (state.residual <= tol) & (state.previous <= tol) | (state.residual <= tol**2)
        rounding = jnp.finfo(gram.dtype).eps * jnp.abs(gram) @ jnp.abs(state.alpha)
        floor = jnp.max(jnp.where(used, rounding, 0)) + 4 * jnp.finfo(gram.dtype).eps
        stalled = (state.residual <= floor) & (state.residual > state.previous / 2)
        return (state.steps < max_steps) & ~settled & ~stalled & ~jnp.isnan(state.residual)

    if start is None:
        start = zeros
    else:
        start = jnp.where(used, start, 0)
        start = jnp.where(problem.objective(start) > problem.objective(zeros), start, 0)
    # The first turn takes a step of length 0, and so only measures the start.
    far = jnp.full((), jnp.inf, gram.dtype)
    first = _Iterate(start, jnp.zeros_like(gram), zeros, far, far, jnp.int32(-1))
    return jax.lax.while_loop(unfinished, advance, first)


def _step_size(problem: Problem, alpha: jax.Array, direction: jax.Array) -> jax.Array:
    """The longest of 1, 1/2, 1/4, ... that surely gains.

    ψ is concave, so a step t gains at least (ψ'(t/2) + ψ'(t))t/2. Unlike differences of ψ, these
    slopes do not cancel near the mode.
    """
    latent, move = problem.gram @ alpha, problem.gram @ direction
    move = jnp.where(problem.weights > 0, move, 0)
    sizes = 0.5 ** jnp.arange(_HALVINGS + 1, dtype=alpha.dtype)

    def slope(size: jax.Array) -> jax.Array:
        return move @ (problem.slopes(latent + size * move) - alpha - size * direction)

    slopes = jax.vmap(slope)(sizes)
    return jnp.max(jnp.where(slopes[:-1] + slopes[1:] >= 0, sizes[:-1], 0))
