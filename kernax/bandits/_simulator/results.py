"""What `simulate` returns."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, as_real, as_size, is_traced, namespace
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.record import Record, assemble, data
from kernax._core.status import Info, make_info, nan_unless
from kernax._core.transforms.compile import compiled, standard_modes
from kernax._core.transforms.interrupt import can_interrupt
from kernax._core.transforms.mesh import takes_any_axes
from kernax._core.transforms.programs import bounded_jit
from kernax.bandits._evaluation import Log
from kernax.bandits._simulator.actions import blank
from kernax.bandits._simulator.loop import Played, Shared
from kernax.bandits._simulator.pausing import digest_of


class History(Record):
    """Every step of every run, on leading axes `(n_runs, horizon)`.

    Attributes:
        arms: The arms, or other actions, played. A step that was not played has -1 or NaN.
        rewards: The sum of the rewards that arrived, or NaN if none did.
        contexts: The contexts shown, if there are any.
        propensities: The probability of the arm played, if the policy has `probabilities`.
    """

    arms: PyTree = data()
    rewards: jax.Array = data()
    contexts: PyTree = data(default=None)
    propensities: jax.Array | None = data(default=None)
    _all_possible: jax.Array | None = data(default=None, kw_only=True)  # Whether every arm was.

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | dict.fromkeys(["contexts", "propensities", "_all_possible"])


class Summary(Record):
    """A figure's `mean` and its `standard_error`, `(c,)`, and its `quantiles`, `(q, c)`."""

    times: jax.Array = data()
    mean: jax.Array = data()
    standard_error: jax.Array = data()
    quantiles: jax.Array = data()


class Simulation(Record):
    """The outcome of `simulate`, at c checkpoints.

    Attributes:
        times: The number of steps at each checkpoint, `(c,)`.
        regret: Cumulative regret, `(n_runs, c)`.
        reward: Cumulative reward received, `(n_runs, c)`.
        pulls: The number of pulls of each arm, `(n_runs, n_arms)`, if the actions are arms.
        info: Its status, and the number of steps played so far.
        discounted_reward: Σ γᵗ rₜ from t = 0, `(n_runs, c)`, if a discount was given.
        cost: Cumulative cost, `(n_runs, c)`, if the environment has a budget.
        history: Every step, if `record=True`.
        trace: What the function `trace` gave, on leading axes `(n_runs, c)`.
    """

    times: jax.Array = data()
    regret: jax.Array = data()
    reward: jax.Array = data()
    pulls: jax.Array = data()
    info: Info
    discounted_reward: jax.Array | None = data(default=None)
    cost: jax.Array | None = data(default=None)
    history: History | None = None
    _paused: PyTree = data(default=None)  # Plain arrays from which `init=` resumes.
    trace: PyTree = data(default=None, kw_only=True)
    _runs: jax.Array | None = data(default=None, kw_only=True)  # Their numbers.
    _experiment: jax.Array | None = data(default=None, kw_only=True)  # Words that tell it apart.

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | dict.fromkeys(["trace", "_runs", "_experiment"])

    @standard_modes
    @takes_any_axes
    def summary(
        self, quantity: str = "regret", *, quantiles: Sequence[float] = (0.1, 0.5, 0.9)
    ) -> Summary:
        """Statistics over the runs of "regret", "reward", "discounted_reward" or "cost".

        The axes of a sweep stay in front. The standard error of a single run is NaN.

        >>> arms, policy = kx.bandits.Bernoulli([0.0, 1.0]), kx.bandits.UCB1()
        >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=2, n_runs=4)
        >>> runs.summary().mean[-1].item(), runs.summary().quantiles.shape
        (1.0, (3, 2))
        """
        values = curve_of(self, quantity)
        levels = as_real("quantiles", quantiles).reshape(-1)
        Checks().each("quantiles", levels, lambda q: (q >= 0) & (q <= 1), "between 0 and 1")
        return _summarize(self.times, values, levels)

    def log(self, run: int | None = None) -> Log:
        """The pulls of one run of a recorded simulation, for `evaluate`.

        Without `run` it is the only run, or else a batch of logs for `jax.vmap`. `evaluate` leaves
        out the steps at which some arm could not be played, such as the first ones of `Softmax`.

        >>> arms, policy = kx.bandits.Bernoulli([0.0, 1.0]), kx.bandits.EpsilonGreedy(1.0)
        >>> runs = kx.bandits.simulate(jax.random.key(0), policy, arms, horizon=3, record=True)
        >>> runs.log().propensities.tolist()
        [0.5, 0.5, 0.5]
        """
        history = self.history
        if history is None or history.propensities is None:
            raise ValueError("A log needs record=True, and a policy that has probabilities.")
        if history.rewards.ndim != 2:
            raise ValueError("This is a batch of simulations. Take its logs within jax.vmap.")
        n_runs = len(history.rewards)
        if run is not None and as_size("run", run, minimum=0) >= n_runs:
            raise ValueError(f"run must be below n_runs, {n_runs}, but is {run}.")
        if run is not None or n_runs == 1:
            history = jax.tree.map(lambda leaf: leaf[run or 0], history)
        if not is_traced(history.rewards):
            history = _whole_steps(history)
        columns = history.arms, history.rewards, history.propensities
        return Log(*columns, contexts=history.contexts, _usable=history._all_possible)


def _whole_steps(history: History) -> History:
    """Without the steps after a pause or after the budget."""
    played = np.asarray(history.arms) >= 0
    if np.isnan(history.rewards)[played].any():
        raise ValueError(
            "These rewards were delayed, so they are not those of the same step's arm."
        )
    if played.all():
        return history
    lengths = np.unique(played.sum(axis=-1))
    if len(lengths) > 1:
        raise ValueError("The runs ended at different steps. Take one at a time, with run=.")
    steps = (slice(None),) * (played.ndim - 1) + (slice(int(lengths[0])),)
    return jax.tree.map(lambda leaf: leaf[steps], history)


def curve_of(simulation: Simulation, quantity: str) -> jax.Array:
    names = ("regret", "reward", "discounted_reward", "cost")
    known = tuple(name for name in names if getattr(simulation, name) is not None)
    require_choice("quantity", quantity, known)
    return getattr(simulation, quantity)


@compiled()
def _summarize(times: jax.Array, values: jax.Array, levels: jax.Array) -> Summary:
    error = values.std(axis=-2, ddof=1) / values.shape[-2] ** 0.5
    quantiles = jnp.moveaxis(jnp.quantile(values, levels, axis=-2), 0, -2)
    known = ((levels >= 0) & (levels <= 1)).all()
    return Summary(times, values.mean(axis=-2), error, jnp.where(known, quantiles, jnp.nan))


class Job(NamedTuple):
    """What `join` needs to know of a call."""

    key: jax.Array
    first_run: ArrayLike
    form: ArrayLike
    parameters: PyTree


def collect(
    played: Played,
    shared: Shared,
    times: ArrayLike,
    job: Job,
    paused: PyTree,
    init: Simulation | None,
    *,
    on_mesh: bool,
) -> Simulation:
    """The result of what has been `played`, joined to that of `init`."""
    earlier = init and assemble(Simulation, vars(init) | {"_paused": None})
    steps = times, shared.start, shared.stop
    parts = played, steps, shared.valid, job, paused, earlier, shared.policy._rounding is not None
    if on_mesh or not can_interrupt() or namespace(*jax.tree.leaves(parts)) is not np:
        return _join_on_device(*parts)
    result = _join(*parts)  # NumPy reads a CPU's arrays in place, and compiles nothing.
    return jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jax.device_put(a), result)


def _join(
    played: Played,
    steps: PyTree,
    checked: ArrayLike,
    job: Job,
    paused: PyTree,
    init: PyTree,
    may_refuse: bool,
) -> Simulation:
    (curves, pulls, history, trace, saved), (times, start, stop) = played, steps
    xp = namespace(*jax.tree.leaves((played, steps, checked, job, init)))
    finite = {name: xp.isfinite(xp.asarray(c)[:, -1]).all() for name, c in curves.items()}
    valid = checked & xp.stack(list(finite.values())).all()  # NaN stays in a sum.
    refused = may_refuse & checked & finite["reward"] & ~valid

    def where(steps: ArrayLike, chosen: ArrayLike, other: ArrayLike) -> ArrayLike:
        return xp.where(steps.reshape(1, -1, *[1] * (chosen.ndim - 2)), chosen, other)

    n_runs, curves = len(curves["reward"]), curves | {"trace": trace}
    if curves["reward"].shape[1] > times.size:  # The checkpoints were padded.
        curves = jax.tree.map(lambda c: xp.asarray(c)[:, : times.size], curves)
    if paused is not None:
        curves = jax.tree.map(lambda c: where(times <= stop, c, blank(c)), curves)
    if init is not None:
        earlier = {name: getattr(init, name) for name in curves}
        curves = jax.tree.map(partial(where, times <= start), earlier, curves)
    if init is not None and history is not None:
        played_before = xp.arange(history["rewards"].shape[1]) < start
        history = {  # Release 0.1 recorded less.
            name: None
            if old is None
            else jax.tree.map(partial(where, played_before), old, history[name])
            for name, old in vars(init.history).items()
        }
    history = history and assemble(History, history)
    if valid is not np.True_:
        curves, pulls, history = jax.tree.map(
            lambda a: a if jnp.issubdtype(a.dtype, jnp.floating) else jnp.where(valid, a, blank(a)),
            nan_unless(valid, (curves, pulls, history)),
        )
    info = _info(valid | refused, refused, stop)
    fields = {"times": times, "pulls": pulls, "info": info, "history": history}
    fields |= {"discounted_reward": None, "cost": None} | curves
    fields["_runs"] = (job.first_run + xp.arange(n_runs)).astype(np.int32)
    fields["_experiment"] = xp.concatenate([job.form, job.key, digest_of(job.parameters)])
    return assemble(Simulation, fields | {"_paused": paused and paused | {"state": saved}})


_join_on_device = bounded_jit(_join, static_argnames="may_refuse")


@bounded_jit
def _info(valid: ArrayLike, refused: ArrayLike, steps: ArrayLike) -> Info:
    zero = jnp.zeros(())
    return make_info(valid=valid, converged=True, steps=steps, residual=zero, refused=refused)
