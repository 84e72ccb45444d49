"""What a policy would have earned, estimated from the pulls of another."""

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, PyTree, as_array, as_real, namespace, on_host
from kernax._core.inputs.checks import Checks, require_choice, require_type
from kernax._core.record import Record, data
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled, standard_modes
from kernax.bandits._checks import require_distributions

_METHODS = ("ips", "snips", "direct", "doubly_robust")


class Log(Record):
    """Logged pulls, one a row.

    Attributes:
        arms: The arm played, `(n,)`.
        rewards: What it paid, `(n,)`.
        propensities: The probability with which it was chosen, `(n,)`, above 0 and at most 1.
        contexts: What the chooser saw, with n rows. It is kept for you to compute a target from.

    >>> kx.bandits.Log([0, 1], [1.0, 0.0], [0.5, 0.5]).arms.tolist()
    [0, 1]
    """

    arms: ArrayLike = data()
    rewards: ArrayLike = data()
    propensities: ArrayLike = data()
    contexts: PyTree = data(default=None, kw_only=True)
    _usable: ArrayLike = data(default=None, kw_only=True)  # Rows in which every arm was possible.

    def __post_init__(self) -> None:
        for name in ("arms", "rewards", "propensities"):
            vars(self)[name] = as_array(name, getattr(self, name))
        shapes = [np.shape(column) for column in (self.arms, self.rewards, self.propensities)]
        if len(set(shapes)) > 1 or not shapes[0] or 0 in shapes[0]:
            raise ValueError(
                "arms, rewards and propensities must each have shape (n,) with n > 0, but have "
                f"shapes {shapes[0]}, {shapes[1]} and {shapes[2]}."
            )
        self._check(Checks(), "log")

    def _check(self, checks: Checks, name: str) -> None:
        checks.each(f"{name}.arms", self.arms, lambda a: (a >= 0) & (a % 1 == 0), "numbered from 0")
        checks.finite(f"{name}.rewards", self.rewards)
        wanted = "above 0 and at most 1"
        checks.each(f"{name}.propensities", self.propensities, lambda p: (p > 0) & (p <= 1), wanted)


class Evaluation(Record):
    """The outcome of `evaluate`.

    Attributes:
        value: The estimate of the target's mean reward in one step.
        standard_error: Its sampling error. It leaves out the bias of the "direct" method.
        effective_size: (Σ w)² / Σ w². If it is below a hundred or so, the error is itself unsure.
    """

    value: jax.Array = data()
    standard_error: jax.Array = data()
    effective_size: jax.Array = data()


@standard_modes
def evaluate(
    target: ArrayLike, log: Log, *, method: str = "ips", predictions: ArrayLike | None = None
) -> Evaluation:
    """The mean reward of a policy that plays the arms of each row with the probabilities `target`.

    Let w be the target's probability of the logged arm over its propensity, and r its reward.

    | `method` | the mean over the rows of |
    |---|---|
    | "ips" | w r |
    | "snips" | w r, over that of w |
    | "direct" | d = Σₐ target[a] · predictions[a] |
    | "doubly_robust" | d + w (r - predictions[arm]) |

    "ips" and "doubly_robust" are unbiased if the logger could have played every arm that the target
    plays, and if neither `target` nor `predictions` was fitted to this log. Propensities of 1 that
    disprove the first are refused. It is differentiable in both arrays.

    Dudík, Langford and Li (2011), Doubly robust policy evaluation and learning.

    Args:
        target: `(n, n_arms)`, or `(n_arms,)` for all rows alike.
        log: A `Log` of n pulls.
        method: One of the four above.
        predictions: A model's mean reward of each arm, in the shape of `target`.

    >>> log = kx.bandits.Log([0, 1, 1, 0], [0.0, 1.0, 0.5, 0.0], [0.5, 0.5, 0.5, 0.5])
    >>> kx.bandits.evaluate([0.0, 1.0], log).value.item()
    0.75
    """
    checks = Checks()
    require_type("log", log, Log, "kx.bandits.Log(arms, rewards, propensities)")
    require_choice("method", method, _METHODS)
    if np.ndim(log.arms) != 1:
        raise ValueError("This is a batch of logs. Evaluate it within jax.vmap.")
    log._check(checks, "log")
    target = _as_rows("target", target, len(log.arms))
    require_distributions(checks, "target", target)
    n_arms = target.shape[1]
    checks.each("log.arms", log.arms, lambda a: a < n_arms, f"below the target's {n_arms} arms")
    if (predictions is None) != (method in ("ips", "snips")):
        needs = "needs" if predictions is None else "takes no"
        raise ValueError(f"method={method!r} {needs} predictions.")
    if predictions is not None:
        predictions = _as_rows("predictions", predictions, len(log.arms), n_arms)
        checks.finite("predictions", predictions)
    arms, rewards = on_host(log.arms).astype(np.int32), as_real("log.rewards", log.rewards)
    propensities = as_real("log.propensities", log.propensities)
    checks.positive("log.propensities, once rounded,", propensities)
    used = np.ones(len(arms), bool) if log._usable is None or method == "direct" else log._usable
    if method != "direct":
        _require_overlap(
            checks, _at_arms(on_host(target), arms), on_host(propensities), on_host(used)
        )
    return _estimate(method, target, predictions, arms, rewards, propensities, used, checks.valid)


def _as_rows(name: str, value: ArrayLike, n: int, n_arms: int | None = None) -> ArrayLike:
    rows = as_real(name, value)
    if rows.shape[:-1] not in ((), (n,)) or rows.ndim == 0 or n_arms not in (None, rows.shape[-1]):
        raise ValueError(
            f"{name} must have shape ({n}, {n_arms or 'n_arms'}), a row for each logged pull, but "
            f"has shape {rows.shape}."
        )
    return rows.reshape(-1, rows.shape[-1])


def _at_arms(rows: ArrayLike, arms: ArrayLike) -> ArrayLike:
    xp = namespace(rows, arms)
    return xp.take_along_axis(rows, arms[:, None], axis=1)[:, 0]


def _require_overlap(
    checks: Checks, chances: ArrayLike, propensities: ArrayLike, used: ArrayLike
) -> None:
    """Where the logger was certain, whatever else the target plays is missing from the estimate."""
    checks.require(
        used.mean() >= 0.5,
        "At most steps of this run some arm could not have been played. Log with a policy that "
        'keeps exploring, such as EpsilonGreedy, or use method="direct".',
    )
    missing = (used * (propensities == 1) * (1 - chances)).mean()
    checks.require(
        missing <= max(0.01, len(chances) ** -0.5),
        "The target plays arms that the logger could not have played, since their rows have a "
        'propensity of 1 for another. Log with a policy that explores, or use method="direct".',
    )
    checks.require(
        (used * chances).max() > 0, "The target plays none of the logged arms in their rows."
    )


@compiled("method")
def _estimate(
    method: str,
    target: jax.Array,
    predictions: jax.Array | None,
    arms: jax.Array,
    rewards: jax.Array,
    propensities: jax.Array,
    used: ArrayLike,
    valid: ArrayLike,
) -> Evaluation:
    weights = used * _at_arms(target, arms) / propensities
    if predictions is None:
        terms = weights * rewards
    else:
        terms = jnp.broadcast_to(jnp.sum(target * predictions, axis=1), rewards.shape)
        if method == "doubly_robust":
            terms += weights * (rewards - _at_arms(predictions, arms))
    value, mean_weight = terms.mean(where=used), weights.mean(where=used)
    if method == "snips":  # Its error is that of its linearisation.
        value /= mean_weight
        terms = weights * (rewards - value) / mean_weight
    error = terms.std(ddof=1, where=used) / jnp.sqrt(used.sum())
    shares = weights / weights.max()
    return nan_unless(valid, Evaluation(value, error, shares.sum() ** 2 / jnp.sum(shares**2)))
