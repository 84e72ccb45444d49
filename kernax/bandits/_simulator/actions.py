"""What a policy may play: one arm, or an action like the example in its `Problem`."""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.bandits.arms import add_at
from kernax._core.inputs.arrays import ArrayLike, PyTree, all_finite
from kernax.bandits._interface import Problem, on_device


def example_of(action: PyTree) -> PyTree:
    """An action as the simulator holds it, from a declared example or None."""
    return jnp.int32(0) if action is None else on_device(action)


def read_action(name: str, problem: Problem, action: PyTree) -> PyTree:
    """What the method `name` returned, in the types of the problem's example."""
    example = example_of(problem.action)
    wanted, found = jax.tree.map(_form, example), jax.tree.map(_form, action)
    if jax.tree.flatten(wanted) != jax.tree.flatten(found):
        what = "one integer arm" if problem.action is None else f"an action of the form {wanted}"
        raise TypeError(f"{name} must return {what}, but returned {found}.")
    return jax.tree.map(_convert, action, example)


def _form(leaf: ArrayLike) -> str:
    kinds = {"integer": jnp.integer, "float": jnp.floating, "bool": bool}
    dtype = jnp.result_type(leaf)
    kind = next((name for name, kind in kinds.items() if jnp.issubdtype(dtype, kind)), dtype)
    return f"{kind} of shape {jnp.shape(leaf)}"


def _convert(leaf: ArrayLike, example: jax.Array) -> jax.Array:
    return as_arm(leaf) if example.dtype == np.int32 else jnp.asarray(leaf).astype(example.dtype)


def as_arm(arm: ArrayLike) -> jax.Array:
    """An int32. A number beyond that type stays beyond the arms, and does not wrap around."""
    arm = jnp.asarray(arm)
    narrow = arm.astype(np.int32)
    return jnp.where(narrow.astype(arm.dtype) == arm, narrow, -1) if arm.itemsize > 4 else narrow


def is_arm(arm: jax.Array, n_arms: int) -> jax.Array:
    return (arm >= 0) & (arm < n_arms)


def is_allowed(problem: Problem, action: PyTree) -> jax.Array:
    if problem.action is None:
        return is_arm(action, problem.n_arms)
    if problem.action_kind == "arms":
        return members(action, problem.n_arms).sum() == len(action)
    if problem.action_kind == "point":
        return jnp.all((action >= problem.bounds[0]) & (action <= problem.bounds[1]))
    return jnp.asarray(all_finite(action))


def describe_allowed(problem: Problem) -> str:
    """Completes "the policy played this, ...", for an action that is not allowed."""
    if problem.action is None:
        return f"an arm outside 0 to n_arms - 1 = {problem.n_arms - 1}"
    if problem.action_kind == "arms":
        return f"which are not distinct arms from 0 to {problem.n_arms - 1}"
    return "which is not finite" if problem.bounds is None else "which is outside the bounds"


def members(arms: jax.Array, n_arms: int) -> jax.Array:
    """A mask of the arms in a set."""
    return jnp.any(jnp.arange(n_arms)[None] == jnp.asarray(arms)[:, None], axis=0)


def no_pulls(problem: Problem) -> jax.Array | None:
    has_arms = problem.action is None or problem.action_kind == "arms"
    return jnp.zeros(problem.n_arms, np.int32) if has_arms else None


def add_pulls(pulls: jax.Array | None, action: PyTree, played: ArrayLike) -> jax.Array | None:
    if pulls is None:
        return None
    if action.ndim:
        return pulls + members(action, len(pulls))
    return add_at(pulls, action, jnp.asarray(played, np.int32))


def blank(like: ArrayLike) -> ArrayLike:
    """What stands for a missing value of this type: NaN, or else -1, or else 0."""
    dtype = jnp.result_type(like)
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.array(np.nan, dtype)
    return np.array(-1 if jnp.issubdtype(dtype, jnp.signedinteger) else 0, dtype)
