"""The risk of given predictions on a sample, and the least risk under a known distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend import arithmetic
from kernax._core.fitted import pairs_rows
from kernax._core.inputs.arrays import ArrayLike, as_array, as_real, is_traced, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.labels import as_column, encode_labels, labels_at
from kernax._core.inputs.origins import require_resolved, target_origin
from kernax._core.inputs.string_labels import StringLabels, as_string_labels
from kernax._core.inputs.weights import as_weights, clean_rows
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import implicit_solution
from kernax.risk._losses import Loss, LossLike, Softmax, ZeroOne, as_loss, is_named, is_of_residual
from kernax.risk._rows import Rows, bisect
from kernax.risk._targets import Targets, as_targets, entries, for_classes, takes_classes


@pairs_rows
def empirical_risk(
    loss: LossLike,
    y: ArrayLike,
    predictions: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
) -> jax.Array:
    """The mean loss Σ wᵢ loss(yᵢ, fᵢ) / Σ wᵢ, summed over the outputs.

    Args:
        loss: a name, a `Loss`, or a function `loss(y, f)` of one example.
        y: the n labels or targets, as in `minimize`.
        predictions: what a model's `predict` gives, for real targets and for the zero-one loss.
            For the other losses on classes, what its `decision_function` gives.
        weights: `(n,)` counts wᵢ. A mask selects a fold.
        classes: the labels that can occur, if y is traced or lacks some.

    >>> kx.risk.empirical_risk("hinge", [0, 1], [-2.0, 0.5])
    Array(0.25, dtype=float32)
    """
    checks = Checks()
    loss = as_loss(checks, loss)
    if (
        type(loss) is ZeroOne
        and (words := as_string_labels("predictions", predictions)) is not None
    ):
        weights = as_weights(checks, weights, len(words))
        errors = _misnamed(checks, y, words, weights, classes)
        return _weighted_mean(errors, weights, checks.valid)
    predictions = on_host(as_array("predictions", predictions))
    if predictions.ndim == 0 or not len(predictions):
        raise ValueError(f"predictions must have rows, but has shape {predictions.shape}.")
    weights = as_weights(checks, weights, len(predictions))
    if type(loss) is ZeroOne:
        errors = _errors(checks, y, predictions, weights, classes)
        return _weighted_mean(errors, weights, checks.valid)
    if is_of_residual(loss):
        y, predictions = _about_level(on_host(as_array("y", y)), predictions, weights)
    targets, known = as_targets("empirical_risk", checks, loss, y, weights, classes)
    f, kept = clean_rows(checks, "predictions", as_real("predictions", predictions), weights)
    n, shape = len(f), targets.shape
    if isinstance(targets.loss, Softmax) and shape == (n, 2) and f.shape == (n,):
        f = namespace(f).stack([0 * f, f], axis=1)
    if f.shape != shape and {f.shape, shape} != {(n,), (n, 1)}:
        advice = "" if targets.classes is None else " Pass decisions, and classes if y lacks some."
        raise ValueError(f"predictions must have shape {shape}, but has shape {f.shape}.{advice}")
    weights = weights * (known & kept).astype(weights.dtype)  # A stand-in has no derivative.
    return _risk(targets, f.reshape(shape), weights, checks.valid)


def bayes_rule(loss: LossLike, outcomes: ArrayLike, probabilities: ArrayLike) -> jax.Array:
    """For each of m inputs, the f that minimises Σⱼ probabilities[i, j] loss(outcomes[j], f).

    It has the form that `empirical_risk` takes: a label under the zero-one loss, log-probabilities
    under softmax, and otherwise a number, which is found by bisection. Of equally good numbers it
    is the nearest to 0. A score that should be infinite is one at which the loss has underflowed.

    Args:
        loss: a name, a `Loss`, or a function `loss(y, f)` that is convex in f.
        outcomes: the c values that y can take. Real ones may be `(m, c)`, to differ among the
            inputs, as the samples or quadrature nodes of a continuous distribution do.
        probabilities: `(m, c)`, the distribution of y at each input, or `(c,)` for one input.

    >>> kx.risk.bayes_rule("zero_one", [5, 7], [[0.9, 0.1], [0.3, 0.7]])
    Array([5, 7], dtype=int32)
    """
    checks = Checks()
    targets, table = _as_distribution("bayes_rule", checks, loss, outcomes, probabilities, None)[:2]
    rule, _, convex = _bayes(targets, table, checks.valid)
    _require_convex(convex)
    rule = labels_at(targets.classes, rule) if type(targets.loss) is ZeroOne else rule
    return rule if as_array("probabilities", probabilities).ndim == 2 else rule[0]


def bayes_risk(
    loss: LossLike,
    outcomes: ArrayLike,
    probabilities: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The risk of `bayes_rule`, which no function of the inputs can beat.

    `weights` is the `(m,)` distribution of the inputs up to a factor, and by default uniform.

    >>> kx.risk.bayes_risk("zero_one", [5, 7], [[1.0, 0.0], [0.25, 0.75]])
    Array(0.125, dtype=float32)
    """
    checks = Checks()
    targets, table, weights = _as_distribution(
        "bayes_risk", checks, loss, outcomes, probabilities, weights
    )
    _, risks, convex = _bayes(targets, table, checks.valid)
    _require_convex(convex)
    return _weighted_mean(risks, weights, checks.valid)


def _about_level(y: Any, f: Any, weights: Any) -> tuple[Any, Any]:
    """Both less the level of each output that needs one, if the predictions are as precise."""
    precise = not is_traced(f) and f.dtype.itemsize == 8
    if is_traced(y) or not precise or y.size != f.size or y.shape[:1] != f.shape[:1]:
        return y, f
    pairs = []
    for pair in zip(y.reshape(len(f), -1).T, f.reshape(len(f), -1).T, strict=True):
        level = target_origin(pair[0], weights)
        pairs.append(pair if level is None else tuple(map(level.taken_from, pair)))
    ys, fs = (np.column_stack(columns) for columns in zip(*pairs, strict=True))
    return ys.reshape(y.shape), fs.reshape(f.shape)


def _misnamed(checks: Checks, y: ArrayLike, words: StringLabels, weights: Any, classes: Any) -> Any:
    """Where predicted strings are wrong."""
    if (truth := as_string_labels("y", y)) is None:
        raise TypeError("y must hold strings, as predictions does, but holds numbers.")
    if classes is not None:
        encode_labels(checks, truth, weights, classes, strings=True)
    y, f = (v.replace(places=as_column("y", v.places, len(weights))) for v in (truth, words))
    checks.require(
        ((y.places >= 0) & (f.places >= 0)) | (weights == 0),
        "y and predictions must hold a label in every row of positive weight, but one is missing.",
    )
    return as_real("The errors", y != f)


def _errors(checks: Checks, y: ArrayLike, labels: Any, weights: Any, classes: Any) -> Any:
    """Where predicted labels are wrong. They are compared as given, so that none are merged."""
    y, labels = as_column("y", y, len(weights)), as_column("predictions", labels, len(weights))
    if classes is not None:
        encode_labels(checks, y, weights, classes)
    if y.dtype.kind == labels.dtype.kind == "f" and y.dtype != labels.dtype:
        y, labels = y.astype(np.float32), labels.astype(np.float32)  # As a model stores them.
    for name, values in (("y", y), ("predictions", labels)):
        clean_rows(checks, name, values, weights)
    xp = namespace(y, labels, classes)
    if xp is jnp and y.dtype != labels.dtype and "f" in (y.dtype.kind, labels.dtype.kind):
        y, labels = as_real("y", y), as_real("predictions", labels)
    if labels.dtype.kind == "f":
        known = xp.sort(xp.asarray(y if classes is None else classes).astype(labels.dtype))
        nearest = xp.take(known, xp.searchsorted(known, labels), mode="clip")
        plausible = (labels == xp.round(labels)) | (labels == nearest)
        if is_traced(plausible) or not plausible.all():
            wanted = "labels under the zero-one loss, as from predict"
            checks.each("predictions", labels, lambda _: plausible | (weights == 0), wanted)
    return as_real("The errors", y != labels)


@compiled()
def _weighted_mean(values: jax.Array, weights: jax.Array, valid: Any) -> jax.Array:
    values = jnp.where((weights > 0) | jnp.isfinite(values), values, 0)
    return nan_unless(valid, jnp.sum(weights * values) / weights.sum())


@compiled()
def _risk(targets: Targets, f: jax.Array, weights: jax.Array, valid: Any) -> jax.Array:
    def losses(f: jax.Array) -> jax.Array:
        return entries(targets.loss, targets.y, f).sum(axis=1)

    finite = (weights > 0) | jnp.isfinite(losses(f))  # An overflow would spoil the gradient.
    f = jnp.where(finite.reshape(-1, *(1,) * (f.ndim - 1)), f, 0)
    return _weighted_mean(losses(f), weights, valid)


def _as_distribution(
    name: str,
    checks: Checks,
    loss: LossLike,
    outcomes: ArrayLike,
    probabilities: ArrayLike,
    weights: Any,
) -> tuple[Targets, Any, Any]:
    """The outcomes as targets, their `(m, c)` probabilities, and the inputs' weights."""
    loss, table = as_loss(checks, loss), on_host(as_real("probabilities", probabilities))
    if isinstance(loss, Softmax) and not is_named(loss):
        raise TypeError(f"The Bayes rule is known for Softmax, but not for its subclass {loss}.")
    labelled = takes_classes(loss) or type(loss) is ZeroOne
    words = as_string_labels("outcomes", outcomes) if labelled else None
    outcomes = on_host(as_array("outcomes", outcomes)) if words is None else words
    allowed = [table.shape[-1:]] + ([] if labelled else [table.shape])
    if table.ndim not in (1, 2) or not table.size or outcomes.shape not in allowed:
        raise ValueError(
            "probabilities must have shape (m, c) or (c,), with a column for each outcome, but has "
            f"shape {table.shape} for outcomes of shape {outcomes.shape}."
        )
    table = table.reshape(-1, table.shape[-1])
    weights = as_weights(checks, weights, len(table))
    table, _ = clean_rows(checks, "probabilities", table, weights)
    checks.non_negative("probabilities", table)
    sums = table.sum(axis=1)
    checks.each("The sums of probabilities", sums, lambda total: abs(total - 1) <= 1e-3, "1")
    if not labelled:
        require_resolved(name, "outcomes", outcomes.ravel(), np.ones(outcomes.size))
        y = as_real("outcomes", outcomes)
        y = namespace(y).broadcast_to(y.reshape(-1, table.shape[1]), table.shape)
        return Targets(loss, clean_rows(checks, "outcomes", y, weights)[0], None), table, weights
    classes, places = encode_labels(
        checks, outcomes, np.ones(len(outcomes)), outcomes, strings=True
    )
    table = namespace(table, places).take(table, places.argsort(), axis=1)
    return for_classes(loss, np.arange(len(classes)), classes), table, weights


@compiled()
def _bayes(targets: Targets, table: jax.Array, valid: Any) -> tuple[jax.Array, jax.Array, Any]:
    """The rule, each input's risk under it, and whether the loss seems convex."""
    (loss, y, classes), table = targets, table / table.sum(axis=1, keepdims=True)
    if type(loss) is ZeroOne:
        best = table.argmax(axis=1)
        risks = jnp.sum(jnp.where(jax.nn.one_hot(best, len(classes), dtype=bool), 0, table), axis=1)
        return jnp.where(valid, best, -1), risks, True
    if isinstance(loss, Softmax):
        logs = arithmetic.log(jnp.where(table > 0, table, 1))
        rule = jnp.where(table > 0, logs, jnp.log(jnp.finfo(table.dtype).tiny))
        rule = rule[:, 1] - rule[:, 0] if len(classes) == 2 else rule
        return nan_unless(valid, rule), -jnp.sum(table * logs, axis=1), True
    shape = table.shape[:1] if classes is None or len(classes) == 2 else table.shape
    if classes is not None:  # Each class against the rest is a problem of its own.
        chances = table[:, 1] if len(classes) == 2 else table.ravel()
        table = jnp.stack([table[:, 0] if len(classes) == 2 else 1 - chances, chances], axis=1)
        y = jnp.broadcast_to(jnp.array([[-1, 1]], table.dtype), table.shape)
    rule, risks, convex = _least_expected(loss, y, table)
    rule, risks = nan_unless(valid & convex, (rule.reshape(shape), risks.reshape(shape[0], -1)))
    return rule, risks.sum(axis=1), convex


def _least_expected(loss: Loss, y: jax.Array, table: jax.Array) -> tuple[Any, Any, Any]:
    def expected(f: jax.Array) -> jax.Array:
        f = jnp.broadcast_to(f, y.shape).ravel()
        # An impossible outcome's loss may overflow, and 0 times that would spoil the slope.
        finite = (table.ravel() > 0) | jnp.isfinite(entries(loss, y.ravel(), f)[:, 0])
        values = entries(loss, y.ravel(), jnp.where(finite, f, 0))
        return jnp.sum(table * values.reshape(y.shape), axis=1)

    constant = jax.lax.stop_gradient
    rows = Rows(jax.jit(expected), jnp.ones((len(y), 1), bool), smooth=False)
    found = constant(bisect(lambda f: constant(rows.slopes(f)), constant(table[:, :1])))
    found = jnp.where(jnp.abs(found) <= jnp.finfo(found.dtype).tiny, 0, found)
    sides = constant(rows.sides(found))
    curvature = jnp.where(sides.kink, 1, sides.curvature)
    rule = implicit_solution(
        lambda f: rows.conditions(f, sides),
        found,
        lambda _, b: jnp.where(curvature > 0, b / jnp.where(curvature > 0, curvature, 1), 0),
    )
    convex: Any = True
    if not is_named(loss):
        span = 2 * (jnp.abs(y).max(axis=1, keepdims=True) + jnp.abs(found))
        convex = rows.above_tangents(found, jnp.zeros_like(found), span)
    return rule, expected(rule), convex


def _require_convex(convex: Any) -> None:
    Checks().require(convex, "loss must be convex in f, but falls below its own tangent.")
