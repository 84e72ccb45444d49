"""The entry to the simulator: it checks the arguments, plays the runs, and reports on them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from kernax._backend import arithmetic
from kernax._backend.bandits.rollouts import needs_length
from kernax._backend.bandits.runs import run_bytes
from kernax._core.inputs.arrays import (
    ArrayLike,
    PyTree,
    any_traced,
    as_array,
    as_key,
    as_real,
    as_size,
    is_traced,
    on_host,
)
from kernax._core.inputs.checks import Checks, as_flag, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.status import Status
from kernax._core.transforms.interrupt import can_interrupt
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.progress import close_progress
from kernax.bandits._interface import Policy, Problem, first_state, on_device
from kernax.bandits._simulator.failure import advising_static, explain
from kernax.bandits._simulator.gradients import Plan, play, play_with_gradient
from kernax.bandits._simulator.horizon import stage_horizon
from kernax.bandits._simulator.loop import Block, Options, Shared, initial_runs
from kernax.bandits._simulator.pausing import (
    form_of,
    identity_of,
    require_same_identity,
    require_unchanged,
)
from kernax.bandits._simulator.results import Job, Simulation, collect
from kernax.bandits._simulator.setup import LAST_STEP, EnvironmentLike, always_compiled, set_up

_LESS = "Lower n_runs or checkpoints, leave out record=True, or split the runs with first_run=."
_FEW_RUNS = 2**16  # The keys of so many are small enough to make before the states are sized.
_CHECKPOINTS, _MOST_PADDED_RUNS = 100, 2**12


@always_compiled
@takes_mesh
def simulate(
    key: jax.Array,
    policy: Policy,
    environment: EnvironmentLike,
    *,
    horizon: int,
    n_runs: int = 1,
    checkpoints: int | ArrayLike = 100,
    discount: ArrayLike | None = None,
    first_run: int = 0,
    until: int | None = None,
    init: Simulation | None = None,
    record: bool = False,
    trace: Callable[[PyTree], PyTree] | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Simulation:
    """Play `policy` against `environment` for `horizon` steps, in `n_runs` independent runs.

    Regret is Σₜ (maxₐ μₜ(a) - μₜ(Aₜ)), the sum of the gaps of the arms played, unless the
    environment's `Problem` asks for another comparison. Draws depend only on the key, the run and
    the step. So run i is the same, up to rounding, whatever `n_runs` and `checkpoints` are, and
    policies given one key get the same draws. Memory does not grow with the horizon. To compare
    settings, use `sweep`, or `jax.vmap` over the numbers of the policy or the environment.

    If the policy has `probabilities`, the derivative of a curve's mean over the runs in the
    policy's numbers is an unbiased estimate of that of its expectation. Other derivatives through
    a choice of arms are NaN.

    Args:
        key: The source of all chance.
        policy: A `Policy`.
        environment: An `Environment`, or a function of a key that draws one for each run.
        horizon: The number of steps.
        n_runs: The number of runs.
        checkpoints: A number of evenly spaced times, or the times themselves in order. The horizon
            is added if they end before it.
        discount: γ in (0, 1], to add `discounted_reward` to the result.
        first_run: The number of the first run, to split an experiment into jobs.
        until: Pause after this step. Later checkpoints are NaN.
        init: A paused result of the same experiment, to resume as if it had not been paused.
        record: Whether to keep every step, as `history`.
        trace: A function of the policy's state, whose value at each checkpoint is kept as `trace`.
        mesh: Devices to divide the runs among.
        progress: Whether to show a progress bar.

    >>> policy, arms = kx.bandits.UCB1(), kx.bandits.Bernoulli([0.2, 0.8])
    >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=500, n_runs=8)
    >>> runs.regret.shape, runs.pulls.sum(axis=1).tolist()
    ((8, 100), [500, 500, 500, 500, 500, 500, 500, 500])
    """
    checks, record, progress = Checks(), as_flag("record", record), as_flag("progress", progress)
    horizon = as_size("horizon", horizon)
    require_type("policy", policy, Policy, "kx.bandits.UCB1()")
    checks.record("policy", policy)
    if trace is not None and not callable(trace):
        raise TypeError(f"trace must be a function of the policy's state, but is {trace!r:.80}.")
    n_times = _count_times(checkpoints, horizon)

    def result_size(problem: Problem) -> int:
        curves = 2 + (discount is not None) + (problem.budget is not None)
        state = 0 if until is None or n_runs <= _FEW_RUNS else _state_size(policy, problem)
        traced = 0 if trace is None else _state_size(policy, problem, trace)
        row = 3 + _size((problem.context, problem.action))
        return (curves + traced) * n_times + row * horizon * record + (problem.n_arms or 0) + state

    with advising_static(policy, environment):
        key = as_key(key)
        setup = set_up(checks, key, environment, horizon, n_runs, first_run, result_size, _LESS)
    times, discount, log_discount = check_schedule(checks, horizon, checkpoints, discount)
    stop = np.int32(horizon) if until is None else checks.step_limit("until", until)
    checks.each("until", stop, lambda step: step <= horizon, f"at most the horizon, {horizon}")

    start, block = np.int32(0), Block(setup.runs, setup.instances, None)
    identity = {} if until is None and init is None else identity_of(policy, setup, trace)
    if init is not None:
        _check_resumable(checks, init, setup.runs, times, stop, discount, record, trace)
        # Release 0.1 kept no identity.
        require_same_identity(checks, init._paused.get("identity", identity), identity)
        start, block = on_host(init.info.steps), block._replace(saved=init._paused["state"])

    fixed = record or progress or needs_length()  # Whether the program is for this horizon alone.
    options = Options(horizon if fixed else None, record, progress, pause=until is not None)
    readings = times if fixed else _padded(times, checkpoints, n_runs)
    with advising_static(policy, setup.shared or setup.instances):
        sides = policy, setup.shared, stage_horizon(horizon, setup, policy)
        steps, probe = (readings, start, stop), trace and jax.tree_util.Partial(trace)
        shared = Shared(setup.experiment, *sides, *steps, log_discount, checks.valid, probe)
        size = run_bytes(initial_runs, options, shared, block).value
        if until is not None:
            require_room("The paused result", n_runs * size // 2, _LESS)
        learns = init is None and any_traced(policy) and setup.is_one_arm
        learns = learns and policy._has_probabilities()
        plan = Plan(options, size, horizon, mesh)
        played = (play_with_gradient if learns else play)(plan, shared, block)

    paused = None if until is None else {"runs": setup.runs, "discount": discount}
    form = form_of(jax.tree.structure((policy, setup.shared or setup.instances, probe)))
    job = Job(setup.experiment, setup.first_run, form, (policy, setup.shared, discount))
    result = collect(played, shared, times, job, paused, init, on_mesh=mesh is not None)
    if paused is not None:
        result._paused["identity"] = jax.device_put(identity)
    if progress:
        close_progress("simulate", result.info.status)
    if not is_traced(result.info.status) and int(result.info.status) != Status.CONVERGED:
        explain("simulate", policy, setup, horizon, *_first_failure(played.curves, times), result)
    return result


def check_schedule(
    checks: Checks, horizon: int, checkpoints: ArrayLike, discount: ArrayLike | None
) -> tuple[ArrayLike, Any, Any]:
    """The times of the checkpoints, the discount and its logarithm."""
    times = _as_times(checks, checkpoints, _count_times(checkpoints, horizon), horizon)
    return times, *((None, None) if discount is None else _as_discount(checks, discount))


def _first_failure(curves: dict[str, jax.Array], times: ArrayLike) -> tuple[int, int]:
    """A run that is among the first to fail, and the checkpoint by which it has."""
    curves = jax.lax.stop_gradient(curves)
    failed = np.any([~np.isfinite(on_host(curve)) for curve in curves.values()], axis=0)
    checkpoint, run = np.argwhere(failed.T)[0]
    return int(run), int(times[checkpoint])


def _state_size(policy: Policy, problem: Problem, part: Callable = lambda state: state) -> int:
    def state() -> PyTree:
        return on_device(first_state(on_device(policy), jax.random.key(0), on_device(problem)))

    return _size(jax.eval_shape(lambda: part(state())))


def _size(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _as_discount(checks: Checks, given: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """γ and its logarithm, which is taken first: rounding γ would lose the digits of 1 - γ."""
    exact, discount = as_array("discount", given), checks.scalar("discount", given)
    checks.each("discount", discount, lambda d: d <= 1, "at most 1")
    log = arithmetic.log(discount) if is_traced(exact) else np.log(float(exact))
    return discount, as_real("discount", log)


def _count_times(checkpoints: ArrayLike, horizon: int) -> int:
    if horizon > LAST_STEP:
        raise ValueError(f"horizon must be at most {LAST_STEP}, but is {horizon}.")
    times = as_array("checkpoints", checkpoints)
    return times.size if times.ndim else min(as_size("checkpoints", checkpoints), horizon)


def _as_times(checks: Checks, checkpoints: ArrayLike, count: int, horizon: int) -> ArrayLike:
    times = on_host(as_array("checkpoints", checkpoints))
    if times.ndim == 0:
        return (np.arange(1, count + 1, dtype=np.int64) * horizon // count).astype(np.int32)
    if times.ndim != 1 or times.size == 0:
        raise ValueError(f"checkpoints must be a count or times, but has shape {times.shape}.")
    wanted = f"whole numbers from 0 to the horizon, {horizon}"
    checks.each("checkpoints", times, lambda t: (t >= 0) & (t <= horizon), wanted)
    checks.each("checkpoints", times, lambda t: t % 1 == 0, wanted)
    checks.require(times[1:] >= times[:-1], "checkpoints must be in increasing order.")
    if is_traced(times):  # Its length is fixed, so the horizon cannot be added.
        checks.require(times[-1] == horizon, "checkpoints must end at the horizon.")
    elif times[-1] < horizon:
        times = np.append(times.astype(np.int64), horizon)
    return times.astype(np.int32)


def _padded(times: ArrayLike, checkpoints: ArrayLike, n_runs: int) -> ArrayLike:
    """`times` with the last repeated, so that their number does not depend on the horizon."""
    if not can_interrupt():
        return times  # The program is the caller's.
    if np.ndim(checkpoints):
        size = np.size(checkpoints) + 1
    else:
        size = min(int(checkpoints), _CHECKPOINTS) * (n_runs <= _MOST_PADDED_RUNS)
    return np.concatenate([times, np.repeat(times[-1], max(0, size - len(times)))])


def _check_resumable(
    checks: Checks,
    init: Simulation,
    runs: Any,
    times: Any,
    stop: Any,
    discount: Any,
    record: bool,
    trace: Any,
) -> None:
    require_type("init", init, Simulation, "the result of simulate(..., until=100)")
    if init._paused is None:
        raise ValueError("init cannot be resumed, since it was not paused with until=.")
    require_unchanged(checks, "key, n_runs or first_run", init._paused["runs"], runs)
    require_unchanged(checks, "horizon", on_host(init.times)[..., -1], times[-1])
    require_unchanged(checks, "set of checkpoints", init.times, times)
    require_unchanged(checks, "discount", init._paused["discount"], discount)
    require_unchanged(checks, "value of record", init.history is not None, record)
    require_unchanged(checks, "trace", init.trace is not None, trace is not None)
    checks.require(
        on_host(init.info.status) == Status.CONVERGED, "init failed, so it cannot be resumed."
    )
    checks.require(on_host(init.info.steps) <= stop, "until must not be before the end of init.")
