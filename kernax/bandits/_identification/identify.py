"""Finding the best arm, whatever the search earns."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.bandits.rollouts import rollout_until
from kernax._backend.bandits.runs import map_runs, run_bytes
from kernax._backend.bandits.totals import Sum
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_key, as_real, is_traced, on_host
from kernax._core.inputs.checks import Checks, as_flag, require_scalar, require_type
from kernax._core.record import Record, data
from kernax._core.status import Info, Status, make_info, nan_unless
from kernax._core.transforms.interrupt import Switch
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.programs import bounded_jit
from kernax._core.transforms.progress import close_progress, show_progress
from kernax._core.warn import ConvergenceWarning, warn
from kernax.bandits._interface import Environment, Policy, Problem, first_state, on_device
from kernax.bandits._random.keys import Keys, Stream
from kernax.bandits._simulator.actions import as_arm, is_arm
from kernax.bandits._simulator.derivatives import differentiable_only_in
from kernax.bandits._simulator.failure import advising_static, explain
from kernax.bandits._simulator.round import RunState, initial_state, play_round, tree_where
from kernax.bandits._simulator.setup import LAST_STEP, EnvironmentLike, always_compiled, set_up

_DEFAULT_LIMIT = 1e7
_LESS = "Lower n_runs, or split the runs with first_run=."
_STEPS = 1000  # A guess at the length of a run, which decides how many cores are worth waking.


class Identifier(Policy):
    """A `Policy` that also says when to stop, and which arm it then believes best.

    >>> class FirstWin(kx.bandits.Identifier):
    ...     def init(self, problem):
    ...         return jnp.int32(0), jnp.array(False)
    ...     def select(self, key, state, context):
    ...         return state[0], state
    ...     def update(self, state, feedback):
    ...         won = feedback.reward > 0
    ...         return jnp.where(won, feedback.arm, (feedback.arm + 1) % 3), won
    ...     def stopped(self, state):
    ...         return state[1]
    ...     def recommend(self, key, state):
    ...         return state[0]
    >>> found = kx.bandits.identify(jax.random.key(0), FirstWin(), kx.bandits.Bernoulli([0, 1, 0]))
    >>> found.arm.tolist(), found.pulls.tolist()
    ([1], [2.0])
    """

    _always_stops: ClassVar[bool] = False

    def stopped(self, state: PyTree) -> ArrayLike:
        """Whether it has seen enough. By default it goes on until the budget runs out."""
        return False

    def recommend(self, key: jax.Array, state: PyTree) -> jax.Array:
        """The arm that it believes best."""
        raise NotImplementedError(f"{type(self).__name__} must define recommend(key, state).")

    def _check_arms(self, checks: Checks, n_arms: int) -> None:
        """State the requirements that depend on the number of arms."""

    def _pulls_in_bulk(self, environment: Environment) -> bool:
        """Whether the method and the environment both allow `_pull_many`."""
        return False

    def _pull_many(self, key: jax.Array, state: PyTree, arms: Any) -> tuple[PyTree, jax.Array]:
        """The state after many pulls at once, and their number."""
        raise NotImplementedError


class Identification(Record):
    """The outcome of `identify`.

    Attributes:
        arm: The arm that each run recommends, `(n_runs,)`.
        pulls: The pulls that each run took, `(n_runs,)`. They are floats, as they may pass 2³¹.
        stopped: Whether each run ended by its own rule or budget, and not by `max_pulls`.
        info: `MAX_STEPS` if a run did not stop. Its residual is the share of such runs.
    """

    arm: jax.Array = data()
    pulls: jax.Array = data()
    stopped: jax.Array = data()
    info: Info


@always_compiled
@takes_mesh
def identify(
    key: jax.Array,
    method: Identifier,
    environment: EnvironmentLike,
    *,
    n_runs: int = 1,
    max_pulls: ArrayLike | None = None,
    first_run: int = 0,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Identification:
    """Let `method` pull the arms of `environment` until it stops, in `n_runs` independent runs.

    A run also stops when the environment's budget is spent. A run that would pass `max_pulls` is
    cut short, with its best guess and a warning. The default is no limit for a method that always
    stops, and 10⁷ for one that might not. A method that works in rounds draws each round's averages
    at once from `Bernoulli`, `Gaussian`, `Exponential` and `Poisson` arms, so billions of pulls
    take no time. The other arguments are as in `simulate`.

    >>> method, arms = kx.bandits.MedianElimination(0.1, 0.05), kx.bandits.Bernoulli([0.2, 0.8])
    >>> found = kx.bandits.identify(jax.random.key(0), method, arms, n_runs=3)
    >>> found.arm.tolist(), found.pulls.tolist()
    ([1, 1, 1], [61280.0, 61280.0, 61280.0])
    """
    checks, progress = Checks(), as_flag("progress", progress)
    require_type("method", method, Identifier, "kx.bandits.LUCB(0.1, 0.05)")
    checks.record("method", method)
    with advising_static(method, environment):
        key = as_key(key)
        setup = set_up(checks, key, environment, None, n_runs, first_run, _result_size, _LESS)
    method._check_arms(checks, setup.n_arms)
    if max_pulls is None:
        max_pulls = np.inf if method._always_stops else _DEFAULT_LIMIT
    limit = as_real("max_pulls", max_pulls)
    require_scalar("max_pulls", limit)
    checks.each("max_pulls", limit, lambda pulls: pulls >= 1, "at least 1")

    shared = _Shared(setup.experiment, method, setup.shared, limit, checks.valid)
    runs = setup.runs, setup.instances
    with advising_static(method, setup.shared or setup.instances):
        size = run_bytes(_initial_runs, progress, shared, runs).value
        found = map_runs(_search_block, progress, shared, runs, size=size, steps=_STEPS, mesh=mesh)
    result = _collect(found, checks.valid)
    if progress:
        close_progress("identify", result.info.status)
    if not is_traced(result.info.status) and int(result.info.status) == Status.INVALID_INPUT:
        run = int(on_host(found.sound).argmin())
        steps = np.nan_to_num(on_host(jax.lax.stop_gradient(found.pulls))[run], posinf=0)
        explain("identify", method, setup, None, run, int(steps), result)
    if not is_traced(result.info.status) and int(result.info.status) == Status.MAX_STEPS:
        warn(
            f"{np.sum(~on_host(result.stopped))} of {n_runs} runs of identify reached "
            f"max_pulls = {float(limit):g} before they stopped. Raise it, or ask for less.",
            ConvergenceWarning,
        )
    return result


def _result_size(problem: Problem) -> int:
    if problem.action is not None:
        raise ValueError("identify looks for one arm, but this environment has other actions.")
    return 4


class _Shared(NamedTuple):
    experiment: jax.Array
    method: Identifier
    environment: Any  # None if each run has its own.
    limit: jax.Array
    valid: ArrayLike
    switch: Switch = None


class _Search(NamedTuple):
    state: RunState
    pulls: Sum
    live: jax.Array  # Whether it is still pulling,
    stopped: jax.Array  # whether it ended as it should,
    sound: jax.Array  # and whether its arms and rewards have all been valid.


class _Found(NamedTuple):
    arms: jax.Array
    pulls: jax.Array
    stopped: jax.Array
    sound: jax.Array


def _initial_runs(_progress: bool, shared: _Shared, block: PyTree) -> _Search:
    def one_run(words: jax.Array, instance: Environment | None) -> _Search:
        environment, keys = instance or shared.environment, Keys(shared.experiment, words, 0)
        problem = on_device(environment.problem(None))
        first = first_state(shared.method, keys(Stream.POLICY_START), problem)
        state = initial_state(first, environment, problem, keys)
        stopped = jnp.asarray(shared.method.stopped(state.policy), bool)
        return _Search(state, Sum.zeros(), shared.valid & ~stopped, stopped, jnp.array(True))

    return jax.vmap(one_run)(*block)


def _step(shared: _Shared, time: jax.Array, search: _Search, own: PyTree) -> _Search:
    """One pull of one run, or many in bulk. A run that has ended stays as it is."""
    (words, instance), method = own, shared.method
    environment, keys = instance or shared.environment, Keys(shared.experiment, words, time)
    if method._pulls_in_bulk(environment):
        learnt, count = method._pull_many(keys(Stream.REWARD), search.state.policy, environment)
        state, played, sound = search.state._replace(policy=learnt), True, jnp.isfinite(count)
    else:
        problem = on_device(environment.problem(None))
        state, last = play_round(method, environment, problem, keys, search.state)
        count, played = last.played * 1.0, last.played
        sound = jnp.isfinite(last.reward) & is_arm(last.arm, problem.n_arms)
    pulls, stopped = search.pulls.add(count), ~jnp.asarray(played) | method.stopped(state.policy)
    # A step beyond the limit is undone. The difference is exact where the total is rounded.
    fits = ~((pulls.rounded - shared.limit) + pulls.lost > 0)
    after = _Search(state, pulls, sound & ~stopped, stopped, sound)
    return tree_where(search.live & fits, after, search._replace(live=jnp.array(False)))


def _search_block(progress: bool, shared: _Shared, block: PyTree, _place: jax.Array) -> _Found:
    return differentiable_only_in(None, lambda _: _search(progress, shared, block))


def _search(progress: bool, shared: _Shared, block: PyTree) -> _Found:
    def recommend(state: PyTree, words: jax.Array) -> jax.Array:
        return as_arm(method.recommend(Keys(shared.experiment, words, 0)(Stream.ANSWER), state))

    (words, instances), method = block, shared.method
    environment = shared.environment or jax.tree.map(lambda leaf: leaf[0], instances)
    search = rollout_until(
        lambda search: ~search.live,
        partial(_step, shared),
        _initial_runs(progress, shared, block),
        block,
        limit=LAST_STEP,
        few_steps=method._always_stops and method._pulls_in_bulk(environment),
        switch=shared.switch,
        report=_show if progress else None,
    )
    arms = jax.vmap(recommend)(search.state.policy, words)
    sound = search.sound & is_arm(arms, environment.problem(None).n_arms)
    return _Found(arms, search.pulls.value, search.stopped, sound)


def _show(time: jax.Array, search: _Search) -> None:
    most = search.pulls.value.max()
    jax.lax.cond(time % 1024 == 0, lambda: show_progress("identify", most), lambda: None)


@bounded_jit
def _collect(found: _Found, checked: ArrayLike) -> Identification:
    arms, pulls, stopped, sound = found
    valid, steps = checked & sound.all(), jnp.minimum(pulls.max(), LAST_STEP)
    info = make_info(valid=valid, converged=stopped.all(), steps=steps, residual=(~stopped).mean())
    arms = jnp.where(valid, arms, -1)
    return Identification(arms, nan_unless(valid, pulls), stopped & valid, info)
