"""The checked input that `simulate` and `identify` share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from kernax._core.arrays import as_size, is_traced, on_host
from kernax._core.checks import Checks, require_type
from kernax._core.status import Info, Status
from kernax.bandits._interface import Environment, Problem, on_device
from kernax.bandits._random import derive, key_words
from kernax.bandits._round import Keys, Stream

LAST_STEP = 2**31 - 1024  # Counts are int32, with room for the loops' arithmetic.

EnvironmentLike = Environment | Callable[[jax.Array], Environment]


class Setup(NamedTuple):
    """An experiment's checked input."""

    experiment: jax.Array  # The words of the user's key.
    runs: jax.Array  # (n_runs, 2): the words of each run.
    shared: Environment | None  # The environment of every run, or else
    instances: Environment | None  # one for each, stacked.
    n_arms: int


def _run_words(key: jax.Array, runs: Any) -> tuple[Any, Any]:
    """The words of the experiment, and of each run."""
    seed = on_host(key_words(key))
    experiment = derive(seed, 0) ^ derive(seed[::-1], 1)  # So that close seeds are unrelated.
    return experiment, derive(experiment, runs, Stream.RUN)


@jax.jit
def _instance_keys(experiment: jax.Array, runs: jax.Array) -> jax.Array:
    return jax.vmap(lambda run: Keys(experiment, run, 0)(Stream.INSTANCE))(runs)


def set_up(
    checks: Checks,
    key: jax.Array,
    environment: EnvironmentLike,
    horizon: int | None,
    n_runs: int,
    first_run: Any,
) -> Setup:
    """Check an environment, or draw and check one for each run."""
    n_runs = as_size("n_runs", n_runs)
    if not is_traced(first_run) and as_size("first_run", first_run, minimum=0) + n_runs > LAST_STEP:
        raise ValueError(f"first_run + n_runs must be below 2³¹, but first_run is {first_run}.")
    numbers = checks.step_limit("first_run", first_run) + np.arange(n_runs, dtype=np.int32)
    experiment, runs = _run_words(key, numbers)
    sizes = []

    def check(checks: Checks, instance: Any) -> None:
        require_type("environment", instance, Environment, "kx.bandits.Bernoulli([0.1, 0.2])")
        checks.record("environment", instance)
        problem = instance.problem(horizon)
        if problem.context is not None:  # An example, whose zeros need not be valid.
            problem = problem.replace(context=None)
        checks.record("problem", problem)
        sizes.append(problem.n_arms)

    if isinstance(environment, Environment | type) or not callable(environment):
        check(checks, environment)
        return Setup(experiment, runs, environment, None, *sizes)  # type: ignore[arg-type]

    def draw(key: jax.Array) -> tuple[Environment, Any]:
        instance, own = environment(key), Checks()
        check(own, instance)
        return instance, own.valid

    keys = _instance_keys(experiment, runs)
    instances, valid = jax.vmap(draw)(keys)
    if not is_traced(valid) and not np.all(valid):
        draw(keys[np.argmin(valid)])  # Concrete this time, so it raises with the cause.
    checks.require(valid, "environment drew an instance that is not valid.")
    return Setup(experiment, runs, None, instances, *sizes)


def facing(
    shared: Environment | None, instance: Environment | None, horizon: int | None
) -> tuple[Environment, Problem]:
    """One run's environment, and what its policy is told. Exactly one of the two is given."""
    environment: Any = shared if instance is None else instance
    return environment, on_device(environment.problem(horizon))


def raise_if_invalid(name: str, info: Info) -> None:
    """The input was sound, so a concrete `INVALID_INPUT` arose during the runs."""
    if not is_traced(info.status) and int(info.status) == Status.INVALID_INPUT:
        raise ValueError(
            f"{name} met a reward that is not finite, or an arm outside 0 to n_arms - 1. A "
            "built-in policy plays arm -1 once its scores are NaN, which they are after a reward "
            "outside the range that it assumes (most often [0, 1]). Rescale the rewards, or choose "
            "a policy for their family."
        )
