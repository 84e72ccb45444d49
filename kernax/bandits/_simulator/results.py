"""What `simulate` returns."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, as_real, namespace
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.record import Record, assemble, data
from kernax._core.status import Info, make_info, nan_unless
from kernax._core.transforms.compile import compiled, standard_modes
from kernax._core.transforms.interrupt import can_interrupt
from kernax._core.transforms.mesh import takes_any_axes
from kernax._core.transforms.programs import bounded_jit
from kernax.bandits._simulator.loop import Played, Shared


class History(Record):
    """Every step of every run: the `arms` played and the `rewards` received, `(n_runs, horizon)`.

    A step that was not played has arm -1, and one at which no reward arrived has reward NaN.
    """

    arms: jax.Array = data()
    rewards: jax.Array = data()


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
        pulls: The number of pulls of each arm, `(n_runs, n_arms)`.
        info: Its status, and the number of steps played so far.
        discounted_reward: Σ γᵗ rₜ from t = 0, `(n_runs, c)`, if a discount was given.
        cost: Cumulative cost, `(n_runs, c)`, if the environment has a budget.
        history: Every step, if `record=True`.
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
        names = ("regret", "reward", "discounted_reward", "cost")
        require_choice(
            "quantity", quantity, tuple(n for n in names if getattr(self, n) is not None)
        )
        levels = as_real("quantiles", quantiles).reshape(-1)
        Checks().each("quantiles", levels, lambda q: (q >= 0) & (q <= 1), "between 0 and 1")
        return _summarize(self.times, getattr(self, quantity), levels)


@compiled()
def _summarize(times: jax.Array, values: jax.Array, levels: jax.Array) -> Summary:
    error = values.std(axis=-2, ddof=1) / values.shape[-2] ** 0.5
    quantiles = jnp.moveaxis(jnp.quantile(values, levels, axis=-2), 0, -2)
    known = ((levels >= 0) & (levels <= 1)).all()
    return Summary(times, values.mean(axis=-2), error, jnp.where(known, quantiles, jnp.nan))


def collect(
    played: Played,
    shared: Shared,
    times: ArrayLike,
    paused: PyTree,
    init: Simulation | None,
    *,
    on_mesh: bool,
) -> Simulation:
    """The result of what has been `played`, joined to that of `init`."""
    earlier = init and assemble(Simulation, vars(init) | {"_paused": None})
    steps = times, shared.start, shared.stop
    parts = played, steps, shared.valid, paused, earlier, shared.policy._rounding is not None
    if on_mesh or not can_interrupt() or namespace(*jax.tree.leaves(parts)) is not np:
        return _join_on_device(*parts)
    result = _join(*parts)  # NumPy reads a CPU's arrays in place, and compiles nothing.
    return jax.tree.map(lambda a: a if isinstance(a, jax.Array) else jax.device_put(a), result)


def _join(
    played: Played,
    steps: PyTree,
    checked: ArrayLike,
    paused: PyTree,
    init: PyTree,
    may_refuse: bool,
) -> Simulation:
    (curves, pulls, history, saved), (times, start, stop) = played, steps
    xp, at = namespace(*jax.tree.leaves((played, steps, checked, init))), times[None]
    finite = {name: xp.isfinite(xp.asarray(c)[:, -1]).all() for name, c in curves.items()}
    valid = checked & xp.stack(list(finite.values())).all()  # NaN stays in a sum.
    refused = may_refuse & checked & finite["reward"] & ~valid

    if curves["reward"].shape[1] > times.size:  # The checkpoints were padded.
        curves = {name: xp.asarray(c)[:, : times.size] for name, c in curves.items()}
    if paused is not None:
        curves = {name: xp.where(at <= stop, c, np.nan) for name, c in curves.items()}
    history = history and History(*history)
    if init is not None:
        curves = {name: xp.where(at <= start, getattr(init, name), c) for name, c in curves.items()}
        history = jax.tree.map(
            lambda old, new: xp.where(xp.arange(old.shape[1])[None] < start, old, new),
            init.history,
            history,
        )
    if valid is not np.True_:
        curves, pulls, history = jax.tree.map(
            lambda a: a if jnp.issubdtype(a.dtype, jnp.floating) else jnp.where(valid, a, -1),
            nan_unless(valid, (curves, pulls, history)),
        )
    info = _info(valid | refused, refused, stop)
    fields = {"times": times, "pulls": pulls, "info": info, "history": history}
    fields |= {"discounted_reward": None, "cost": None} | curves
    return assemble(Simulation, fields | {"_paused": paused and paused | {"state": saved}})


_join_on_device = bounded_jit(_join, static_argnames="may_refuse")


@bounded_jit
def _info(valid: ArrayLike, refused: ArrayLike, steps: ArrayLike) -> Info:
    zero = jnp.zeros(())
    return make_info(valid=valid, converged=True, steps=steps, residual=zero, refused=refused)
