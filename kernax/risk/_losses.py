"""Losses: the cost of predicting f when the truth is y."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp, logsumexp, softplus
from kernax._core.inputs.arrays import ArrayLike, as_array, as_real, on_host
from kernax._core.inputs.checks import Checks, require_choice, require_scalar
from kernax._core.record import Record, positive


class Loss(Record):
    """A loss for real targets. Subclass it, declare the fields and define `__call__(y, f)`.

    It is written for one example, and `f` has the shape of `y`. For several outputs it returns
    either one loss for each output, or one number that is smooth in `f`.

    >>> class Expectile(kx.risk.Loss):
    ...     level: float = kx.positive(0.5)
    ...     def __call__(self, y, f):
    ...         return jnp.where(y > f, self.level, 1 - self.level) * (y - f) ** 2
    >>> kx.risk.empirical_risk(Expectile(0.75), [2, 0], [0, 2])
    Array(2., dtype=float32)
    """

    def __call__(self, y: Any, f: Any) -> jax.Array:
        """The loss of the prediction `f` for the truth `y`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, y, f).")


class MarginLoss(Loss):
    """A loss for classes. Its `y` is 1 for the larger of two labels and -1 for the smaller.

    Subclass it as you would `Loss`. With more classes, each is scored against the rest.
    """


class ZeroOne(Loss):
    """1 where the predicted label `f` is not `y`, and 0 where it is. It cannot be minimised.

    >>> kx.risk.ZeroOne()([3, 5], [3, 3])
    Array([0., 1.], dtype=float32)
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return jnp.asarray(as_real("The errors", on_host(y) != on_host(f)))


class Squared(Loss):
    """(y - f)², whose Bayes rule is the conditional mean.

    >>> kx.risk.Squared()([4, 0], [1, 2])
    Array([9., 4.], dtype=float32)
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return _residual(y, f) ** 2


class Absolute(Loss):
    """|y - f|, whose Bayes rule is the conditional median.

    >>> kx.risk.Absolute()([4, 0], [1, 2])
    Array([3., 2.], dtype=float32)
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return jnp.abs(_residual(y, f))


class EpsilonInsensitive(Loss):
    """max(0, |y - f| - ε), the loss of support vector regression.

    >>> kx.risk.EpsilonInsensitive(2.5)([4, 0], [1, 2])
    Array([0.5, 0. ], dtype=float32)
    """

    epsilon: Any = 0.1

    def _check(self, checks: Checks, name: str) -> None:
        checks.scalar(f"{name}.epsilon", self.epsilon, allow_zero=True)

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return jnp.maximum(jnp.abs(_residual(y, f)) - self.epsilon, 0)


class Huber(Loss):
    """r²/2 for r = |y - f| up to δ, and δ(r - δ/2) beyond. See Huber, Ann. Math. Stat. (1964).

    >>> kx.risk.Huber(2.0)([4, 0], [1, 1])
    Array([4. , 0.5], dtype=float32)
    """

    delta: Any = positive(1.0)

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.delta", self.delta)

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        r = _residual(y, f)
        linear = self.delta * (jnp.abs(r) - self.delta / 2)
        return jnp.where(jnp.abs(r) <= self.delta, r**2 / 2, linear)


class Pinball(Loss):
    """max(τr, (τ - 1)r) for r = y - f, whose Bayes rule is the conditional quantile τ.

    See Koenker and Bassett, Econometrica 46 (1978).

    >>> kx.risk.Pinball(0.75)([4, 0], [0, 4])
    Array([3., 1.], dtype=float32)
    """

    quantile: Any = positive(0.5)

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.quantile", self.quantile)
        checks.each(f"{name}.quantile", self.quantile, lambda value: value < 1, "below 1")

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        r = _residual(y, f)
        return jnp.maximum(self.quantile * r, (self.quantile - 1) * r)


class Hinge(MarginLoss):
    """max(0, 1 - yf), the loss of the support vector classifier.

    >>> kx.risk.Hinge()([1, -1], [2, 2])
    Array([0., 3.], dtype=float32)
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return jnp.maximum(1 - _margin(y, f), 0)


class Logistic(MarginLoss):
    """log(1 + exp(-yf)), whose Bayes rule is the log-odds. With more classes it is `Softmax`.

    >>> print(f"{kx.risk.Logistic()(1, 0):.3f}")
    0.693
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return softplus(-_margin(y, f))


class Exponential(MarginLoss):
    """exp(-yf), the loss of AdaBoost, whose Bayes rule is half the log-odds.

    >>> kx.risk.Exponential()([1, -1], [0, 0])
    Array([1., 1.], dtype=float32)
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        return exp(-_margin(y, f))


class Softmax(Loss):
    """log Σ_c exp(f_c) - f_y, for a score of each class and the true class's place y among them.

    >>> kx.risk.Softmax()(2, [0, 0, 0, 0]) / np.log(4)
    Array(1., dtype=float32)
    """

    def __call__(self, y: ArrayLike, f: ArrayLike) -> jax.Array:
        f = jnp.asarray(as_real("f", f))
        true = as_real("y", y)[..., None] == jax.lax.broadcasted_iota(f.dtype, f.shape, f.ndim - 1)
        own = jnp.sum(jnp.where(true, f, 0), axis=-1, keepdims=True)
        # With its own score held at 0, a confident row's slope does not cancel as p - 1 would.
        value = logsumexp(jnp.where(true, 0, f - own), axis=-1)
        return jnp.where(true.any(axis=-1), value, jnp.nan)


class Custom(Loss):
    """A plain function as a loss."""

    function: Callable[[Any, Any], jax.Array]

    def __call__(self, y: Any, f: Any) -> jax.Array:
        return self.function(y, f)


LossLike: TypeAlias = str | Loss | Callable[[Any, Any], Any]

_BY_NAME: dict[str, type[Loss]] = {
    "zero_one": ZeroOne,
    "squared": Squared,
    "absolute": Absolute,
    "epsilon_insensitive": EpsilonInsensitive,
    "huber": Huber,
    "pinball": Pinball,
    "hinge": Hinge,
    "logistic": Logistic,
    "exponential": Exponential,
    "softmax": Softmax,
}


def as_loss(checks: Checks, loss: LossLike) -> Loss:
    if isinstance(loss, str):
        require_choice("loss", loss, tuple(_BY_NAME))
        return _BY_NAME[loss]()
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            'loss must be a name such as "hinge", a record such as kx.risk.Huber(), or a function '
            f"of (y, f), but is {loss!r:.80}."
        )
    loss = loss if isinstance(loss, Loss) else Custom(loss)
    checks.record("loss", loss)
    return loss


def is_named(loss: Loss) -> bool:
    """Whether the formula is the library's own. A subclass may have changed it."""
    return type(loss) in _BY_NAME.values()


def is_of_residual(loss: Loss) -> bool:
    """Whether the loss depends on y - f alone."""
    return type(loss) in (Squared, Absolute, EpsilonInsensitive, Huber, Pinball)


def is_smooth(loss: Loss) -> bool:
    """Whether Newton's method can take the loss as it is. Huber's may be as sharp as a kink."""
    return type(loss) in (Squared, Logistic, Exponential, Softmax)


def _residual(y: ArrayLike, f: ArrayLike) -> jax.Array:
    y, f = as_array("y", y), as_array("f", f)
    if isinstance(y, np.ndarray) and isinstance(f, np.ndarray):  # Before they are rounded.
        return jnp.asarray(as_real("y - f", np.subtract(y, f, dtype=np.float64)))
    return jnp.subtract(as_real("y", y), as_real("f", f))


def _margin(y: ArrayLike, f: ArrayLike) -> jax.Array:
    return jnp.where(as_real("y", y) > 0, 1.0, -1.0) * as_real("f", f)  # So 0 may stand for -1.
