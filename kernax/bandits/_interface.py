"""The two sides of a bandit experiment, and what passes between them."""

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_array, as_size
from kernax._core.inputs.checks import require_choice
from kernax._core.record import Record, data, positive, static
from kernax._core.transforms.compile import standard_modes

FAMILIES = ("bernoulli", "bounded", "gaussian", "exponential", "poisson")
CONTEXT_KINDS = ("shared", "per_arm", "advice", "states")

State = TypeVar("State")
Choice = tuple[jax.Array, State]
"""What `select` returns: the arm, and the policy's new state."""


class Problem(Record):
    """What a policy may know before its first pull.

    Attributes:
        n_arms: The number of arms.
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

    >>> kx.bandits.Problem(3, horizon=100).n_arms
    3
    """

    n_arms: int = static()
    horizon: int | None = static(default=None)
    family: str | None = static(default=None, kw_only=True)
    scale: ArrayLike = positive(default=1.0, kw_only=True)
    context: PyTree = data(default=None, kw_only=True)
    context_kind: str | None = static(default=None, kw_only=True)
    switches: int | None = static(default=None, kw_only=True)
    costs: ArrayLike = positive(default=None, kw_only=True)
    budget: ArrayLike = positive(default=None, kw_only=True)

    def __post_init__(self) -> None:
        as_size("n_arms", self.n_arms)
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
        arm: The arm that earned `reward`. After a delay it is not the arm just played.
        reward: One number.
        context: The context in which `arm` was played. The simulator fills it in if it is None.
        rewards: What every arm would have paid, `(n_arms,)`, if the environment reveals that.
        cost: What the pull cost, if anything.
        valid: False if no reward arrived at this step. The simulator then skips `update`.

    >>> kx.bandits.Feedback(arm=2, reward=0.5).reward.item()
    0.5
    """

    arm: ArrayLike = data()
    reward: ArrayLike
    context: PyTree = data(default=None, kw_only=True)
    rewards: ArrayLike = data(default=None, kw_only=True)
    cost: ArrayLike = data(default=None, kw_only=True)
    valid: ArrayLike = data(default=None, kw_only=True)


def _with_standard_modes(cls: type, *methods: str) -> None:
    """JAX's strict modes are for the methods that users write."""
    for name in vars(cls).keys() & methods if is_ours(cls) else ():
        setattr(cls, name, standard_modes(vars(cls)[name]))


class Policy(Record):
    """A way to choose arms, written for one run. The simulator batches it.

    Subclass it, declare any parameters as fields, and define three pure methods. The state is any
    pytree of arrays whose shapes and types do not change.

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
        super().__init_subclass__(**kwargs)
        _with_standard_modes(cls, "init", "select", "update", "stopped", "recommend")

    def init(self, problem: Problem) -> PyTree:
        """The state before the first pull. Raise here if `problem` is outside the assumptions."""
        raise NotImplementedError(f"{type(self).__name__} must define init(problem).")

    def select(self, key: jax.Array, state: PyTree, context: PyTree) -> tuple[jax.Array, PyTree]:
        """The arm to play, and the new state. `context` is None where there is none."""
        raise NotImplementedError(f"{type(self).__name__} must define select(key, state, context).")

    def update(self, state: PyTree, feedback: Feedback) -> PyTree:
        """The state after learning from `feedback`."""
        raise NotImplementedError(f"{type(self).__name__} must define update(state, feedback).")


class Environment(Record):
    """A source of rewards, written for one run. The simulator batches it.

    Subclass it, give it `n_arms` (a property or a static field), and define `expected_rewards` and
    `step`. Override `init` if it has a state, `observe` if it has contexts, and `problem` to tell
    policies more about it.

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
        super().__init_subclass__(**kwargs)
        _with_standard_modes(cls, "problem", "init", "observe", "expected_rewards", "step")

    def problem(self, horizon: int | None) -> Problem:
        """What policies are told. Raise here if the environment cannot last for `horizon` steps."""
        return self._problem(horizon)

    def _problem(self, horizon: int | None, **declared: Any) -> Problem:
        n_arms = getattr(self, "n_arms", None)
        if not isinstance(n_arms, int | np.integer):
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
        return Problem(int(n_arms), horizon, context=context, **declared)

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

    def step(
        self, key: jax.Array, state: PyTree, context: PyTree, arm: jax.Array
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


def as_feedback(outcome: Any, arm: jax.Array, context: PyTree) -> Feedback:
    """What an environment's `step` returned, as a `Feedback` with its context."""
    feedback = outcome if isinstance(outcome, Feedback) else Feedback(arm, outcome)
    if jnp.shape(feedback.reward) != ():
        raise ValueError(
            f"step must return one reward, but returned shape {jnp.shape(feedback.reward)}. "
            "To reveal every arm's, return Feedback(arm, reward, rewards=...)."
        )
    return feedback.replace(
        arm=jnp.asarray(feedback.arm, jnp.int32),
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
