"""Why an experiment on sound input failed. The loop keeps no evidence, so a run is replayed."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import PyTree, all_finite
from kernax._core.record import Record, marks
from kernax._core.status import NumericalError
from kernax._core.transforms.compile import compiled
from kernax.bandits._interface import Environment, Policy, first_state, on_device
from kernax.bandits._policies.builtin import Builtin, nan_by_leaf
from kernax.bandits._random.keys import Keys, Stream
from kernax.bandits._simulator.actions import describe_allowed, is_allowed
from kernax.bandits._simulator.regret import means_of
from kernax.bandits._simulator.round import RunState, initial_state, play_round, tree_where
from kernax.bandits._simulator.setup import Setup

_LONGEST_REPLAY = 2**22


class _Step(NamedTuple):
    """What a replay keeps of one step."""

    step: jax.Array
    arm: PyTree
    allowed: jax.Array
    reward: jax.Array
    finite: dict[str, jax.Array]  # Whether each thing that the environment gave was.
    has_nan: dict[str, jax.Array]  # Whether each part of the policy's state then had NaN.
    failed: jax.Array


def explain(
    name: str, policy: Policy, setup: Setup, horizon: int | None, run: int, steps: int, result: Any
) -> NoReturn:
    """Raise the error of the function `name`, whose run of this index failed within `steps`."""
    environment = setup.shared or jax.tree.map(lambda leaf: leaf[run], setup.instances)
    own = policy, environment, Keys(setup.experiment, setup.runs[run], jnp.int32(0))
    replayed = _replay(*jax.lax.stop_gradient(own), min(steps, _LONGEST_REPLAY), horizon)
    (last, first_nan), who = jax.device_get(jax.lax.stop_gradient(replayed)), type(policy).__name__
    where = f"{name} failed in run {setup.first_run + run}"
    if not last.failed:
        recommends = f", or {who} recommended such an arm" if horizon is None else ""
        raise ValueError(
            f"{where}, within {steps:,} steps: it met an arm outside 0 to n_arms - 1, or rewards "
            f"whose sum is not finite{recommends}."
        )
    where += f", at step {last.step} (both count from 0):"
    if not last.finite["context"] or last.allowed:
        what = " and ".join(thing for thing, finite in last.finite.items() if not finite)
        raise ValueError(
            f"{where} the environment's {what} was not finite. Arm {last.arm} paid {last.reward}. "
            f"{environment._fault()}".strip()
        )
    where += f" {who} played {last.arm}, {describe_allowed(environment.problem(horizon))}."
    where = f"{where} {policy._fault()}".strip()
    if policy._rounding is not None:
        raise NumericalError(f"{where} {policy._rounding}", result)
    raise ValueError(f"{where} {_blame(policy, last, first_nan)}".strip())


def _blame(policy: Policy, last: _Step, first_nan: _Step) -> str:
    if not any(np.any((leaf == -1) | (leaf != leaf)) for leaf in jax.tree.leaves(last.arm)):
        return ""
    if not 0 <= first_nan.step < last.step:
        if isinstance(policy, Builtin):
            return "Its scores were NaN. Check its parameters, any schedule, and the context."
        return (
            "random_argmax gives -1 if a score is NaN, so look in select for one that is not "
            "finite, such as 0 / 0 for an arm that has not been pulled."
        )
    parts = ", ".join(f"state{path}" for path, has_nan in first_nan.has_nan.items() if has_nan)
    since = f"step {first_nan.step}, at which arm {first_nan.arm} paid {first_nan.reward:g}"
    if not isinstance(policy, Builtin):
        return f"{parts} has held NaN since {since}. Look there for 0 / 0 or the like."
    return (
        f"It met a reward outside the range that it assumes (most often [0, 1]) at {since}. "
        "Rescale the rewards, or choose a policy for their family."
    )


@compiled("horizon")
def _replay(
    policy: Policy, environment: Environment, keys: Keys, steps: int, horizon: int | None
) -> tuple[_Step, _Step]:
    """The first step that fails, and the last before it that put NaN into the policy's state."""
    problem = on_device(environment.problem(horizon))

    def one_step(step: jax.Array, before: RunState) -> tuple[RunState, _Step]:
        after, last = play_round(policy, environment, problem, keys._replace(step=step), before)
        given = {"reward": last.reward, "cost": last.feedback.cost}
        if horizon is not None:
            given["expected_rewards"] = means_of(environment, problem, before.environment, last)
        finite = {thing: all_finite(value) for thing, value in given.items()}
        allowed = is_allowed(problem, last.arm)
        failed = ~(allowed & all_finite(given))
        finite["context"] = all_finite(last.context)
        has_nan = nan_by_leaf(after.policy)
        return after, _Step(step, last.arm, allowed, last.reward, finite, has_nan, failed)

    def advance(loop: tuple[RunState, _Step, _Step]) -> tuple[RunState, _Step, _Step]:
        state, previous, first_nan = loop
        state, step = one_step(previous.step + 1, state)
        fresh = [step.has_nan[path] & ~had for path, had in previous.has_nan.items()]
        return state, step, tree_where(jnp.array(fresh).any() & ~step.failed, step, first_nan)

    policy_state = first_state(policy, keys(Stream.POLICY_START), problem)
    state = initial_state(policy_state, environment, problem, keys)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(one_step, jnp.int32(0), state)[1])
    blank = blank._replace(step=jnp.int32(-1), has_nan=nan_by_leaf(state.policy))
    return jax.lax.while_loop(
        lambda loop: ~loop[1].failed & (loop[1].step + 1 < steps), advance, (state, blank, blank)
    )[1:]


@contextlib.contextmanager
def advising_static(*records: object) -> Iterator[None]:
    """Name the fields of these records that may have been used where JAX needs a Python value."""
    try:
        yield
    except (TypeError, IndexError) as error:
        about_a_value = re.search("[Tt]race[rd]|concrete|integer|static start", str(error))
        suspects = [name for record in records for name in _whole_parameters(record)]
        if not about_a_value or not suspects or "kx.static" in str(error):
            raise
        raise TypeError(
            f"{' or '.join(suspects)} is a parameter, and so becomes a traced float. If it is used "
            "as a size or in a Python `if`, mark the field with kx.static(), as in "
            f"`m: int = kx.static(2)`; if as an index, with kx.data(). The error was: {error}"
        ) from error


def _whole_parameters(record: object) -> Iterator[str]:
    """A user's unmarked fields that hold one whole number, or that say they do."""
    if not isinstance(record, Record):
        return
    cls = type(record)
    for field in dataclasses.fields(record):  # type: ignore[arg-type]
        value = getattr(record, field.name)
        yield from _whole_parameters(value)
        if marks(cls)[field.name] in ("static", "data") or is_ours(cls):
            continue
        is_whole = isinstance(value, np.ndarray) and value.ndim == 0 and value % 1 == 0
        if is_whole or field.type in (int, bool, "int", "bool"):
            yield f"{cls.__name__}.{field.name}"
