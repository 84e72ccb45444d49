"""The checked input that `simulate` and `identify` share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import ArrayLike, as_size, is_traced
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.transforms.compile import F, standard_modes
from kernax._core.transforms.programs import bounded_jit
from kernax.bandits._checks import require_resolved
from kernax.bandits._interface import Environment, Problem
from kernax.bandits._random.keys import Keys, Stream, seed_runs

LAST_STEP = 2**31 - 1024  # Counts are int32, with room for the loops' arithmetic.
_WORDS = 4  # The numbers that it takes to derive a run's key.
_MANY_RUNS = 2**12

EnvironmentLike = Environment | Callable[[jax.Array], Environment]


class Setup(NamedTuple):
    """An experiment's checked input."""

    experiment: jax.Array  # The words of the user's key.
    runs: jax.Array  # (n_runs, 2): the words of each run.
    shared: Environment | None  # The environment of every run, or else
    instances: Environment | None  # one for each, stacked.
    n_arms: Any  # None if the actions are not arms.
    is_one_arm: bool  # Whether an action is.
    first_run: ArrayLike


@bounded_jit
def _instance_keys(experiment: jax.Array, runs: jax.Array) -> jax.Array:
    return jax.vmap(lambda run: Keys(experiment, run, 0)(Stream.INSTANCE))(runs)


def set_up(
    checks: Checks,
    key: jax.Array,
    environment: EnvironmentLike,
    horizon: int | None,
    n_runs: int,
    first_run: ArrayLike,
    result_size: Callable[[Problem], int],
    instead: str,
) -> Setup:
    """Check an environment, or draw and check one for each run.

    The result will hold `result_size(problem)` numbers for each run. `instead` is the advice to
    give if they do not fit.
    """
    n_runs = as_size("n_runs", n_runs)
    sizes = []

    def words() -> tuple[jax.Array, jax.Array]:
        first = 0 if is_traced(first_run) else as_size("first_run", first_run, minimum=0)
        if first + n_runs > LAST_STEP:
            raise ValueError(f"first_run + n_runs must be below 2³¹, but is {first + n_runs}.")
        start = checks.step_limit("first_run", first_run)
        return seed_runs(key, start + np.arange(n_runs, dtype=np.int32))

    def check(checks: Checks, instance: Any, *, drawn: bool) -> None:
        require_type("environment", instance, Environment, "kx.bandits.Bernoulli([0.1, 0.2])")
        checks.record("environment", instance)
        problem = instance.problem(horizon)
        own = sum(map(np.size, jax.tree.leaves(instance))) if drawn else 0
        each = result_size(problem) + _WORDS + own
        require_room("The result", 2 * n_runs * each, instead)  # It is joined from parts.
        if problem.context is not None:  # An example, whose zeros need not be valid.
            problem = problem.replace(context=None)
        checks.record("problem", problem)
        # In a user's environment, any field with a float64 for each arm may hold the means.
        for field, value in () if is_ours(type(instance)) else vars(instance).items():
            is_wide = isinstance(value, np.ndarray) and value.dtype == float
            if is_wide and value.shape == (problem.n_arms,):
                require_resolved(checks, f"environment.{field}", value)
        sizes.append((problem.n_arms, problem.action is None))

    if isinstance(environment, Environment | type) or not callable(environment):
        check(checks, environment, drawn=False)
        return Setup(*words(), environment, None, *sizes[0], first_run)  # type: ignore[arg-type]

    def draw(key: jax.Array) -> tuple[Environment, ArrayLike]:
        instance, own = environment(key), Checks()
        check(own, instance, drawn=True)
        return instance, own.valid

    if n_runs > _MANY_RUNS:  # So that a size is refused before the runs have their keys.
        jax.eval_shape(lambda: draw(jax.random.key(0, impl="threefry2x32")))
    experiment, runs = words()
    keys = _instance_keys(experiment, runs)
    instances, valid = jax.vmap(draw)(keys)
    if not is_traced(valid) and not np.all(valid):
        draw(keys[np.argmin(valid)])  # Concrete this time, so it raises with the cause.
    checks.require(valid, "environment drew an instance that is not valid.")
    return Setup(experiment, runs, None, instances, *sizes[0], first_run)


def always_compiled(function: F) -> F:
    """Ignore `jax_disable_jit`, which would only be slow: a step is traced and batched anyway."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with jax.disable_jit(False):
            return function(*args, **kwargs)

    return cast(F, standard_modes(run))
