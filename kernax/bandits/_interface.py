"""The two sides of a bandit experiment, and what passes between them."""

import dataclasses
import inspect
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_array, as_size
from kernax._core.inputs.checks import require_choice
from kernax._core.record import Record, data, marks, positive, static
from kernax._core.transforms.compile import standard_modes

FAMILIES = ("bernoulli", "bounded", "gaussian", "exponential", "poisson")
CONTEXT_KINDS = ("shared", "per_arm", "advice", "states")
ACTION_KINDS = ("arms", "point")

State = TypeVar("State")
Choice = tuple[jax.Array, State]
"""What `select` returns: the arm, and the policy's new state."""


class Problem(Record):
    """What a policy may know before its first pull.

    Attributes:
        n_arms: The number of arms. It may be None if there is an `action`.
        horizon: The number of steps, or None if it is unknown.
        family: The rewards' family: "bernoulli", "bounded" (within [0, 1]), "gaussian",
            "exponential" or "poisson". None if it is not declared.
        scale: The standard deviation of Gaussian rewards: one number, or one for each arm.
        context: An example of a context, for its shapes and types. None if there is none.
        context_kind: "shared" (one point, common to the arms), "per_arm" (one point for each
            arm), "advice" (one distribution over the arms for each expert) or "states" (the
            state of each arm). If None, a policy goes by the context's shape.
        switches: If None, regret is against the best arm of each step. If S, it is against the
            best sequence of arms in hindsight that changes at most S times.
        costs: The mean cost of a pull of each arm, `(n_arms,)`, if there is a budget.
        budget: A run ends at the first pull that would take its total cost above this.
        action: An example of an action, for its shapes and types. None if it is one arm.
        action_kind: "arms" (a vector of distinct arms), "point" (within `bounds`) or None.
        bounds: The least and the greatest corner of the box that holds the points.

    >>> kx.bandits.Problem(3, horizon=100).n_arms
    3
    """

    n_arms: Any = static()
    horizon: int | None = static(default=None)
    family: str | None = static(default=None, kw_only=True)
    scale: ArrayLike = positive(default=1.0, kw_only=True)
    context: PyTree = data(default=None, kw_only=True)
    context_kind: str | None = static(default=None, kw_only=True)
    switches: int | None = static(default=None, kw_only=True)
    costs: ArrayLike = positive(default=None, kw_only=True)
    budget: ArrayLike = positive(default=None, kw_only=True)
    action: PyTree = data(default=None, kw_only=True)
    action_kind: str | None = static(default=None, kw_only=True)
    bounds: PyTree = data(default=None, kw_only=True)

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | dict.fromkeys(["action", "action_kind", "bounds"])

    def __post_init__(self) -> None:
        if self.action is None or self.action_kind == "arms" or self.n_arms is not None:
            as_size("n_arms", self.n_arms)
        if self.action_kind is not None:
            require_choice("action_kind", self.action_kind, ACTION_KINDS)
            if np.ndim(self.action) != 1:
                raise ValueError(f"With action_kind={self.action_kind!r}, action must be a vector.")
        if (self.action_kind == "point") != (self.bounds is not None):
            raise ValueError('bounds and action_kind="point" go together, but only one was given.')
        if self.action is not None and not (self.switches is None and self.costs is None):
            raise ValueError("Budgets, and regret in hindsight, are for actions that are one arm.")
        if self.horizon is not None:
            as_size("horizon", self.horizon)
        if self.switches is not None:
            as_size("switches", self.switches, minimum=0)
        if self.family is not None:
            require_choice("family", self.family, FAMILIES)
        if self.context_kind is not None:
            require_choice("context_kind", self.context_kind, CONTEXT_KINDS)
        if (self.costs is None) != (self.budget is None):
            raise ValueError("costs and budget go together, but only one of them was given.")


class Feedback(Record):
    """What a policy learns from one pull.

    Attributes:
        arm: The arm, or other action, that earned `reward`. After a delay it is not the last one.
        reward: One number.
        context: The context in which `arm` was played. The simulator fills it in if it is None.
        rewards: What every arm would have paid, `(n_arms,)`, if the environment reveals that.
            If the action is a set of arms, what each of those paid.
        cost: What the pull cost, if anything.
        valid: False if no reward arrived at this step. The simulator then skips `update`. An
            environment that may deliver several rewards at once gives a mask of them here, and
            that axis to every field but `cost`. The policy gets them one by one.

    >>> kx.bandits.Feedback(arm=2, reward=0.5).reward.item()
    0.5
    """

    arm: PyTree = data()
    reward: ArrayLike
    context: PyTree = data(default=None, kw_only=True)
    rewards: ArrayLike = data(default=None, kw_only=True)
    cost: ArrayLike = data(default=None, kw_only=True)
    valid: ArrayLike = data(default=None, kw_only=True)


def _with_standard_modes(cls: type, *methods: str) -> None:
    """JAX's strict modes are for the methods that users write."""
    for name in vars(cls).keys() & methods if is_ours(cls) else ():
        setattr(cls, name, standard_modes(vars(cls)[name]))


def _free_names(cls: type, *hooks: str) -> None:
    """A field may have the name of an optional method, which must not become its default."""
    for name in (inspect.get_annotations(cls).keys() & hooks) - vars(cls).keys():
        if inspect.isfunction(getattr(cls, name)):
            setattr(cls, name, dataclasses.field())


def has_hook(policy: "Policy", name: str, *last: str) -> bool:
    """Whether `name` is the optional method, and not a field or a helper of a policy's own.

    The method takes two arguments, of which the second is called `last`, or by the start of that.
    """
    if name in marks(type(policy)) or not callable(getattr(type(policy), name)):
        return False
    try:
        *_, called = inspect.signature(getattr(policy, name)).bind(None, None).arguments
    except TypeError:
        return False
    return any(full.startswith(called.strip("_")) for full in (*last, "args"))


def _owner(cls: type, method: str) -> type:
    return next(base for base in cls.__mro__ if method in vars(base))


class Policy(Record):
    """A way to choose arms, written for one run. The simulator batches it.

    Subclass it, declare any parameters as fields, and define three pure methods. The state is any
    pytree of arrays whose shapes and types do not change. `start` and `probabilities` are optional.

    >>> class Greedy(kx.bandits.Policy):
    ...     def init(self, problem):
    ...         return jnp.zeros(problem.n_arms), jnp.zeros(problem.n_arms)
    ...     def select(self, key, state, context):
    ...         pulls, total = state
    ...         return jnp.argmax(jnp.where(pulls == 0, jnp.inf, total / pulls)), state
    ...     def update(self, state, feedback):
    ...         pulls, total = state
    ...         return pulls.at[feedback.arm].add(1), total.at[feedback.arm].add(feedback.reward)
    >>> arms = kx.bandits.Bernoulli([0.0, 1.0])
    >>> kx.bandits.simulate(jax.random.key(0), Greedy(), arms, horizon=10).pulls.tolist()
    [[1, 9]]
    """

    _rounding: ClassVar[str | None] = None  # Why, if it ever declines to choose on sound input.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        _free_names(cls, "start", "probabilities")
        super().__init_subclass__(**kwargs)
        _with_standard_modes(cls, "init", "start", "select", "probabilities", "update")
        _with_standard_modes(cls, "stopped", "recommend")

    def init(self, problem: Problem) -> PyTree:
        """The state before the first pull. Raise here if `problem` is outside the assumptions."""
        raise NotImplementedError(f"{type(self).__name__} must define init(problem).")

    def start(self, key: jax.Array, problem: Problem) -> PyTree:
        """`init` with a key, for a random first state. Define either of the two."""
        return self.init(problem)

    def select(self, key: jax.Array, state: PyTree, context: PyTree) -> tuple[PyTree, PyTree]:
        """The arm to play, and the new state. `context` is None where there is none."""
        raise NotImplementedError(f"{type(self).__name__} must define select(key, state, context).")

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        """The state after learning from `feedback`."""
        raise NotImplementedError(f"{type(self).__name__} must define update(state, feedback).")

    def probabilities(self, state: PyTree, context: PyTree) -> jax.Array:
        """The distribution from which `select` draws its arm, `(n_arms,)`.

        With it a history has propensities, and the expected regret has a gradient in the fields.
        """
        raise NotImplementedError(f"{type(self).__name__} has no probabilities in closed form.")

    def _fault(self) -> str:
        """Why else it plays arm -1."""
        return ""

    def _has_probabilities(self) -> bool:
        """A subclass with a `select` of its own does not draw from a built-in's distribution."""
        if not has_hook(self, "probabilities", "context", "ctx"):
            return False
        giver, chooser = _owner(type(self), "probabilities"), _owner(type(self), "select")
        return giver is not Policy and (issubclass(giver, chooser) or not is_ours(giver))


def first_state(policy: Policy, key: jax.Array, problem: Problem) -> PyTree:
    starts = _owner(type(policy), "init") is Policy or has_hook(policy, "start", "problem")
    return policy.start(key, problem) if starts else policy.init(problem)


class Environment(Record):
    """A source of rewards, written for one run. The simulator batches it.

    Subclass it, give it `n_arms` (a property or a static field), and define `expected_rewards` and
    `step`. Override `init` if it has a state, `observe` if it has contexts, and `problem` to tell
    policies more about it.

    If an action is not one arm, define `example_action`, `expected_reward` and `best_reward`
    instead of `n_arms` and `expected_rewards`.

    >>> class Uniform(kx.bandits.Environment):
    ...     highs: jax.Array
    ...     n_arms = property(lambda self: len(self.highs))
    ...     def expected_rewards(self, state, context):
    ...         return self.highs / 2
    ...     def step(self, key, state, context, arm):
    ...         return self.highs[arm] * jax.random.uniform(key), state
    >>> key, policy = jax.random.key(0), kx.bandits.UCB1()
    >>> kx.bandits.simulate(key, policy, Uniform([0.5, 1.0]), horizon=2).regret[0, -1].item()
    0.25
    """

    if TYPE_CHECKING:  # At run time a property here would stop subclasses from declaring a field.

        @property
        def n_arms(self) -> int: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        _free_names(cls, "expected_reward", "best_reward")
        super().__init_subclass__(**kwargs)
        _with_standard_modes(cls, "problem", "init", "observe", "expected_rewards", "step")
        _with_standard_modes(cls, "expected_reward", "best_reward")

    def problem(self, horizon: int | None) -> Problem:
        """What policies are told. Raise here if the environment cannot last for `horizon` steps."""
        return self._problem(horizon)

    def _problem(self, horizon: int | None, **declared: Any) -> Problem:
        n_arms, action = getattr(self, "n_arms", None), self.example_action()
        if not isinstance(n_arms, int | np.integer) and (n_arms is not None or action is None):
            raise TypeError(
                f"{type(self).__name__}.n_arms must be an integer, but is {n_arms!r}. "
                "Make it a property, or a field marked with kx.static()."
            )

        def first_context() -> PyTree:
            key = jax.random.key(0)
            environment = on_device(self)
            return environment.observe(key, environment.init(key))

        has_context = type(self).observe is not Environment.observe
        shapes = jax.eval_shape(first_context) if has_context else None
        context = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return Problem(n_arms, horizon, context=context, action=action, **declared)

    def _fault(self) -> str:
        """What else it reports by a reward of NaN."""
        return ""

    def init(self, key: jax.Array) -> PyTree:
        """The state before the first step."""
        return None

    def observe(self, key: jax.Array, state: PyTree) -> PyTree:
        """The context that the policy sees before it chooses."""
        return None

    def expected_rewards(self, state: PyTree, context: PyTree) -> jax.Array:
        """The mean reward of each arm at this step, `(n_arms,)`. Only regret is based on it."""
        raise NotImplementedError(
            f"{type(self).__name__} must define expected_rewards(state, context)."
        )

    def example_action(self) -> PyTree:
        """Any pytree of arrays with the shapes and types of an action. None if that is one arm."""
        return None

    def expected_reward(self, state: PyTree, context: PyTree, action: PyTree) -> jax.Array:
        """The mean reward of one action at this step."""
        if self.example_action() is not None:
            name = type(self).__name__
            raise NotImplementedError(
                f"{name} must define expected_reward(state, context, action)."
            )
        return self.expected_rewards(state, context)[action]

    def best_reward(self, state: PyTree, context: PyTree) -> jax.Array:
        """The greatest `expected_reward` of any action, against which regret is counted."""
        if self.example_action() is not None:
            name = type(self).__name__
            raise NotImplementedError(f"{name} must define best_reward(state, context).")
        return self.expected_rewards(state, context).max()

    def step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: PyTree
    ) -> tuple[Any, PyTree]:
        """The reward of playing `arm`, or a whole `Feedback`, and the new state."""
        raise NotImplementedError(
            f"{type(self).__name__} must define step(key, state, context, arm)."
        )


def stack_rows(record: Record, *fields: str) -> None:
    """Make one array of each field that lists its rows, which a record would keep apart."""
    for field in fields:
        if isinstance(rows := getattr(record, field), list | tuple):
            vars(record)[field] = as_array(f"{type(record).__name__}.{field}", rows)


def on_device(tree: PyTree) -> PyTree:
    """`tree` with JAX arrays for leaves, which a traced index can index and NumPy's cannot."""
    return jax.tree.map(jnp.asarray, tree)


def as_feedback(outcome: Any, arm: PyTree, context: PyTree) -> Feedback:
    """What an environment's `step` returned, as a `Feedback` with its context."""
    feedback = outcome if isinstance(outcome, Feedback) else Feedback(arm, outcome)
    several = jnp.shape(feedback.valid) if feedback.valid is not None else ()
    if several and feedback.context is None:
        context = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, several), context)
    if jnp.shape(feedback.reward) != several:
        raise ValueError(
            f"step must return one reward, but returned shape {jnp.shape(feedback.reward)}. "
            "To reveal every arm's, return Feedback(arm, reward, rewards=...)."
        )
    return feedback.replace(
        arm=jax.tree.map(lambda a, own: jnp.asarray(a, jnp.result_type(own)), feedback.arm, arm),
        reward=jnp.asarray(feedback.reward, float),
        context=context if feedback.context is None else feedback.context,
    )


def context_of(policy: Policy, feedback: Feedback) -> PyTree:
    if feedback.context is None:
        raise ValueError(
            f"{type(policy).__name__} learns from the context, but the feedback has none. "
            "Pass Feedback(arm, reward, context=context)."
        )
    return feedback.context
