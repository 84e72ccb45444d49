"""The simulator: its checks, and its result."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend import arithmetic
from kernax._backend.bandits.rollouts import needs_length
from kernax._backend.bandits.runs import map_runs, per_run_bytes
from kernax._core.inputs.arrays import (
    ArrayLike,
    PyTree,
    as_array,
    as_key,
    as_real,
    as_size,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks, as_flag, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.record import assemble
from kernax._core.status import Info, Status, make_info, nan_unless
from kernax._core.transforms.interrupt import can_interrupt
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.programs import bounded_jit
from kernax._core.transforms.progress import close_progress
from kernax.bandits._interface import Policy, Problem, on_device
from kernax.bandits._simulator.failure import advising_static, explain
from kernax.bandits._simulator.loop import Options, Shared, begin, brief, play_block
from kernax.bandits._simulator.pausing import identity_of, require_same
from kernax.bandits._simulator.results import History, Simulation
from kernax.bandits._simulator.setup import LAST_STEP, EnvironmentLike, set_up, takes_any_mode

_LESS = "Lower n_runs or checkpoints, leave out record=True, or split the runs with first_run=."
_FEW = 2**16  # The keys of so many runs are small enough to make before the states are sized.
_CHECKPOINTS, _MOST_PADDED_RUNS = 100, 2**12


@takes_any_mode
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
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Simulation:
    """Play `policy` against `environment` for `horizon` steps, in `n_runs` independent runs.

    Regret is Σₜ (maxₐ μₜ(a) - μₜ(Aₜ)), the sum of the gaps of the arms played, unless the
    environment's `Problem` asks for another comparison. Draws depend only on the key, the run and
    the step. So run i is the same, up to rounding, whatever `n_runs` and `checkpoints` are, and
    policies given one key meet the same luck. Memory does not grow with the horizon. To sweep, use
    `jax.vmap` over the numbers of the policy or the environment. Derivatives in those numbers are
    NaN, since the choices of arms have none.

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
        record: Whether to keep every arm and reward, as `history`.
        mesh: Devices to divide the runs among.
        progress: Whether to show a progress bar.

    >>> policy, arms = kx.bandits.UCB1(), kx.bandits.Bernoulli([0.2, 0.8])
    >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=500, n_runs=8)
    >>> runs.regret.shape, runs.pulls.sum(axis=1).tolist()
    ((8, 100), [500, 500, 500, 500, 500, 500, 500, 500])
    """
    checks, record, progress = Checks(), as_flag("record", record), as_flag("progress", progress)
    horizon = as_size("horizon", horizon)
    if horizon > LAST_STEP:
        raise ValueError(f"horizon must be at most {LAST_STEP}, but is {horizon}.")
    require_type("policy", policy, Policy, "kx.bandits.UCB1()")
    checks.record("policy", policy)
    n_times = _count_times(checkpoints, horizon)

    def kept(problem: Problem) -> int:
        curves = 2 + (discount is not None) + (problem.budget is not None)
        state = () if until is None or n_runs <= _FEW else _state_shapes(policy, problem)
        steps = curves * n_times + 2 * horizon * record
        return steps + problem.n_arms + sum(leaf.size for leaf in state)

    with advising_static(policy, environment):
        setup = set_up(checks, as_key(key), environment, horizon, n_runs, first_run, kept, _LESS)
    times, log_discount = _as_times(checks, checkpoints, n_times, horizon), None
    if discount is not None:
        exact, discount = as_array("discount", discount), checks.scalar("discount", discount)
        checks.each("discount", discount, lambda d: d <= 1, "at most 1")
        # Rounding γ first would lose the digits of 1 - γ.
        log = arithmetic.log(discount) if is_traced(exact) else np.log(float(exact))
        log_discount = as_real("discount", log)
    stop = np.int32(horizon) if until is None else checks.step_limit("until", until)
    checks.each("until", stop, lambda step: step <= horizon, f"at most the horizon, {horizon}")

    start: Any = np.int32(0)
    saved, identity = None, {}
    if until is not None or init is not None:
        identity = identity_of(policy, setup.shared, setup.instances)
    if init is not None:
        _check_resumable(checks, init, setup.runs, times, stop, discount, record)
        require_same(checks, init._paused.get("identity", identity), identity)  # Release 0.1: none.
        start, saved = on_host(init.info.steps), init._paused["state"]

    fixed = record or progress or needs_length()
    options = Options(horizon if fixed else None, record, progress, pause=until is not None)
    runs = setup.runs, setup.instances, saved
    with advising_static(policy, setup.shared or setup.instances):
        sides = policy, setup.shared, brief(policy, setup, horizon)
        readings = times if fixed else _padded(times, checkpoints, n_runs)
        shared = Shared(setup.experiment, *sides, readings, start, stop, log_discount, checks.valid)
        size = per_run_bytes(begin, options, shared, runs)
        if until is not None:
            require_room("The paused result", n_runs * size // 2, _LESS)
        played = map_runs(play_block, options, shared, runs, size=size, steps=horizon, mesh=mesh)
    paused = None if until is None else {"runs": setup.runs, "discount": discount}
    parts = (
        played,
        shared._replace(policy=None, environment=None, briefing=None, times=times),
        paused,
        init and assemble(Simulation, vars(init) | {"_paused": None}),
        policy._rounding is not None,
    )
    if can_interrupt() and mesh is None and namespace(*jax.tree.leaves(parts)) is np:
        result = jax.tree.map(_as_jax, _assemble(*parts))  # The host reads the arrays in place.
    else:
        result = _assemble_on_device(*parts)
    if paused is not None:
        result._paused["identity"] = jax.device_put(identity)
    if progress:
        close_progress("simulate", result.info.status)
    if not is_traced(result.info.status) and int(result.info.status) != Status.CONVERGED:
        explain("simulate", policy, setup, horizon, *_first_failure(played[0], times), result)
    return result


def _first_failure(curves: dict[str, jax.Array], times: Any) -> tuple[int, int]:
    """A run that is among the first to fail, and the checkpoint by which it has."""
    curves = jax.lax.stop_gradient(curves)
    failed = np.any([~np.isfinite(on_host(curve)) for curve in curves.values()], axis=0)
    checkpoint, run = np.argwhere(failed.T)[0]
    return int(run), int(times[checkpoint])


def _state_shapes(policy: Policy, problem: Problem) -> list[Any]:
    return jax.tree.leaves(jax.eval_shape(lambda: on_device(policy).init(on_device(problem))))


def _count_times(checkpoints: Any, horizon: int) -> int:
    times = as_array("checkpoints", checkpoints)
    return times.size if times.ndim else min(as_size("checkpoints", checkpoints), horizon)


def _as_times(checks: Checks, checkpoints: Any, count: int, horizon: int) -> Any:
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


def _padded(times: Any, checkpoints: Any, n_runs: int) -> Any:
    """`times` with the last repeated, so that their number does not depend on the horizon."""
    if not can_interrupt():
        return times  # The program is the caller's.
    if np.ndim(checkpoints):
        size = np.size(checkpoints) + 1
    else:
        size = min(int(checkpoints), _CHECKPOINTS) * (n_runs <= _MOST_PADDED_RUNS)
    return np.concatenate([times, np.repeat(times[-1], max(0, size - len(times)))])


def _check_resumable(
    checks: Checks, init: Any, runs: Any, times: Any, stop: Any, discount: Any, record: bool
) -> None:
    require_type("init", init, Simulation, "the result of simulate(..., until=100)")
    if init._paused is None:
        raise ValueError("init cannot be resumed, since it was not paused with until=.")

    def same(old: Any, new: Any, what: str) -> None:
        alike = (old is None) == (new is None) and np.shape(old) == np.shape(new)
        checks.require(
            alike and on_host(old) == on_host(new),
            f"init was made with another {what}. Resume it with the arguments that it began with.",
        )

    same(init._paused["runs"], runs, "key, n_runs or first_run")
    same(on_host(init.times)[..., -1], times[-1], "horizon")
    same(init.times, times, "set of checkpoints")
    same(init._paused["discount"], discount, "discount")
    same(init.history is not None, record, "value of record")
    checks.require(
        on_host(init.info.status) == Status.CONVERGED, "init failed, so it cannot be resumed."
    )
    checks.require(on_host(init.info.steps) <= stop, "until must not be before the end of init.")


def _assemble(
    played: PyTree, shared: Shared, paused: Any, init: Any, may_refuse: bool
) -> Simulation:
    """The result. Concrete arrays go through NumPy, which compiles nothing."""
    (curves, pulls, history, state), xp = (
        played,
        namespace(*jax.tree.leaves((played, shared, init))),
    )
    finite = {n: xp.isfinite(xp.asarray(c)[:, -1]).all() for n, c in curves.items()}
    valid = shared.valid & xp.stack(list(finite.values())).all()  # NaN stays in a sum.
    refused = may_refuse & shared.valid & finite["reward"] & ~valid

    times = shared.times[None]
    if curves["reward"].shape[1] > times.size:
        curves = {name: xp.asarray(c)[:, : times.size] for name, c in curves.items()}
    if paused is not None:
        curves = {name: xp.where(times <= shared.stop, c, np.nan) for name, c in curves.items()}
    history = history and History(*history)
    if init is not None:
        curves = {
            n: xp.where(times <= shared.start, getattr(init, n), c) for n, c in curves.items()
        }
        history = jax.tree.map(
            lambda old, new: xp.where(xp.arange(old.shape[1])[None] < shared.start, old, new),
            init.history,
            history,
        )
    if valid is not np.True_:
        curves, pulls, history = jax.tree.map(
            lambda a: a if jnp.issubdtype(a.dtype, jnp.floating) else jnp.where(valid, a, -1),
            nan_unless(valid, (curves, pulls, history)),
        )
    info = _info(valid | refused, refused, shared.stop)
    fields = {"times": shared.times, "pulls": pulls, "info": info, "history": history}
    fields |= {"discounted_reward": None, "cost": None} | curves
    return assemble(Simulation, fields | {"_paused": paused and paused | {"state": state}})


@bounded_jit
def _info(valid: Any, refused: Any, steps: Any) -> Info:
    zero = jnp.zeros(())
    return make_info(valid=valid, converged=True, steps=steps, residual=zero, refused=refused)


def _as_jax(leaf: Any) -> jax.Array:
    return leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf)


_assemble_on_device = bounded_jit(_assemble, static_argnames="may_refuse")
