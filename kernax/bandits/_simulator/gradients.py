"""The gradient of the expected regret in the parameters of a policy that has `probabilities`.

With Zₜ = Σₛ≤ₜ ∇ log p(Aₛ), the score-function estimate for a sum of terms gₜ is Σₜ (gₜ - bₜ) Zₜ
(Baxter and Bartlett 2001). The baseline bₜ is the other runs' mean term between the checkpoints
around t. Z and the derivative of the policy's state are carried forwards, so no step is kept.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.sharding import Mesh

from kernax._backend.bandits.runs import map_runs
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.memory import require_room
from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.programs import bounded_jit
from kernax.bandits._interface import Policy
from kernax.bandits._simulator.derivatives import unknown_in
from kernax.bandits._simulator.loop import (
    Block,
    Options,
    Played,
    Shared,
    initial_runs,
    play_block,
    step,
)

Curves = dict[str, jax.Array]


class Plan(NamedTuple):
    """The arguments of `map_runs` that are not arrays."""

    options: Options
    size: int
    steps: int
    mesh: Mesh | None


def play(plan: Plan, shared: Shared, block: Block) -> Played:
    options, size, steps, mesh = plan
    return map_runs(play_block, options, shared, block, size=size, steps=steps, mesh=mesh)


def play_with_gradient(plan: Plan, shared: Shared, block: Block) -> Played:
    """`play`, whose curves have the estimate as their derivative. Only a derivative computes it."""
    policy, fixed = shared.policy, shared._replace(policy=jax.lax.stop_gradient(shared.policy))
    played = play(plan, fixed, block)
    inputs = jax.lax.stop_gradient((shared._replace(trace=None), block))
    curves = _with_estimate(plan, played.curves, policy, inputs)
    return unknown_in(policy, played._replace(curves={}))._replace(curves=curves)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_estimate(_plan: Plan, curves: Curves, _policy: Policy, _inputs: PyTree) -> Curves:
    return curves


@partial(_with_estimate.defjvp, symbolic_zeros=True)
@exact_products
def _with_estimate_jvp(plan: Plan, primals: PyTree, tangents: PyTree) -> tuple[Curves, Curves]:
    curves, policy, (shared, block) = primals
    changes = dict(enumerate(jax.tree.leaves(tangents[1])))
    changes = {i: c for i, c in changes.items() if not isinstance(c, SymbolicZero)}
    estimates = _estimates(plan, tuple(changes), shared, block)
    # There is no estimate of a second derivative. That of a constant NaN would be 0.
    estimates, nan = unknown_in(policy, (estimates, jnp.nan))

    def tangent(name: str) -> jax.Array:
        own, slopes = tangents[0][name], estimates.get(name, {})
        total = jnp.zeros_like(curves[name]) if isinstance(own, SymbolicZero) else own
        for i, change in changes.items():
            total += _along(slopes[i], change) if i in slopes else jnp.sum(nan * change)
        return total

    return _with_estimate(plan, *primals), {name: tangent(name) for name in curves}


def _with_leaves(shared: Shared, leaves: dict[int, jax.Array]) -> Shared:
    old, structure = jax.tree.flatten(shared.policy)
    new = [leaves.get(i, leaf) for i, leaf in enumerate(old)]
    return shared._replace(policy=jax.tree.unflatten(structure, new))


@partial(bounded_jit, static_argnums=(0, 1))
def _estimates(plan: Plan, wanted: tuple[int, ...], shared: Shared, block: Block) -> PyTree:
    """For each curve, and each wanted leaf of the policy that has one, `(n_runs, c, *shape)`."""
    options = plan.options._replace(scored=True, record=False, progress=False, pause=False)
    smooth = [i for i in wanted if _moves_probabilities(options, shared, block, i)]
    if not smooth or len(block.words) == 1:  # `_along` could not see how a lone run is used.
        return {}
    leaves = {i: jax.tree.leaves(shared.policy)[i] for i in smooth}
    n_runs, n_parameters = len(block.words), sum(leaf.size for leaf in leaves.values())
    numbers = 6 * n_runs * len(shared.times) * n_parameters
    require_room("The gradient of each run", numbers, "Lower checkpoints or n_runs.")
    plan = plan._replace(options=options, size=plan.size * (1 + n_parameters))

    def curves_of(leaves: dict[int, jax.Array]) -> tuple[Curves, Curves]:
        return (play(plan, _with_leaves(shared, leaves), block).curves,) * 2

    slopes, curves = jax.jacfwd(curves_of, has_aux=True)(leaves)
    scores, lengths = slopes.pop("score"), jnp.maximum(jnp.diff(shared.times, prepend=0), 1)

    def less_baseline(curve: jax.Array, slope: jax.Array, score: jax.Array) -> jax.Array:
        terms = jnp.diff(curve, axis=1, prepend=0) / lengths[None]
        baseline = (terms.sum(axis=0, keepdims=True) - terms) / max(1, n_runs - 1)
        baseline = jnp.expand_dims(baseline, range(2, slope.ndim))
        return slope - jnp.cumsum(baseline * jnp.diff(score, axis=1, prepend=0), axis=1)

    return {
        name: jax.tree.map(partial(less_baseline, curves[name]), slope, scores)
        for name, slope in slopes.items()
    }


def _moves_probabilities(options: Options, shared: Shared, block: Block, leaf: int) -> bool:
    """Whether a derivative leads from this leaf of the policy to the probabilities.

    None does if it acts through comparisons alone, as the width of a confidence bound does. Its
    estimate would then be 0, which is not the truth.
    """
    found = []

    @jax.custom_jvp
    def probe(score: jax.Array) -> jax.Array:
        return score

    @partial(probe.defjvp, symbolic_zeros=True)
    def probe_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
        found.append(not isinstance(tangents[0], SymbolicZero))
        return primals[0], tangents[0]

    def two_steps(value: jax.Array) -> jax.Array:
        own = _with_leaves(shared, {leaf: value})
        first, run = jax.tree.map(lambda a: a[0], (initial_runs(options, own, block).states, block))
        last = jax.lax.fori_loop(0, 2, lambda t, state: step(options, own, t, state, run)[0], first)
        return probe(last[1].score)

    value = jax.tree.leaves(shared.policy)[leaf]
    jax.eval_shape(lambda value: jax.jvp(two_steps, (value,), (value,)), value)
    return any(found)


@bounded_jit
def _along(slopes: jax.Array, change: jax.Array) -> jax.Array:
    """Each run's change, `(n_runs, c)`. Its transpose is NaN unless that treats all runs alike.

    Only the mean of the estimates is a derivative. That of a quantile or a variance does not
    follow from them.
    """

    def backwards(_: Any, weights: jax.Array) -> jax.Array:
        alike = jnp.ptp(weights, axis=0) <= 1e-5 * abs(weights).max(axis=0)
        return jnp.where(alike[None], weights, jnp.nan)

    changes = jnp.tensordot(slopes, change, change.ndim)
    return jax.lax.custom_linear_solve(lambda v: v, changes, lambda _, v: v, backwards)
