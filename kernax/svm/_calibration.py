"""Probabilities from a classifier's decisions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from kernax._backend.arithmetic import sigmoid
from kernax._backend.loops import solve_apart
from kernax._backend.sizes import tile_shape
from kernax._core.fitted import Fitted, on_model
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.labels import class_totals, encode_labels, labels_at
from kernax._core.inputs.points import Points
from kernax._core.status import (
    TOLERABLE_ERROR,
    Info,
    has_answer,
    make_info,
    nan_unless,
    report,
    require_single,
)
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.implicit import implicit_solution
from kernax.kernels._internal import check_sample
from kernax.svm._models import Classifier
from kernax.svm._one_vs_one import as_square, pairs

_MAX_STEPS = 100
_FLAT = (
    "The model's decisions differ by little more than their rounding. Fit it with a larger C or a "
    "narrower kernel, even out any weights, or enable jax_enable_x64."
)
_SEPARATE = "The sigmoid is all but a step. Use more rows, or smaller and more even weights."


class CalibratedClassifier(Fitted):
    """The result of `calibrate`. A decision d gives the probability σ(slope d + intercept)."""

    model: Classifier
    slope: jax.Array
    intercept: jax.Array
    info: Info

    @property
    def classes(self) -> Any:
        """The labels, in sorted order."""
        return self.model.classes

    def predict_proba(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """`(m, n_classes)` probabilities, in the order of `classes`."""
        return _probabilities(self, self.model.machine_decisions(x, mesh=mesh))

    def predict(self, x: Points, *, mesh: Mesh | None = None) -> Any:
        """The most probable labels, which near a boundary may differ from the model's own."""
        return labels_at(self.classes, _likeliest(self.predict_proba(x, mesh=mesh)))

    def decision_function(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The model's own decisions."""
        return self.model.decision_function(x, mesh=mesh)


@on_model
def calibrate(
    model: Classifier, x: Points, y: ArrayLike, *, weights: ArrayLike | None = None
) -> CalibratedClassifier:
    """Add `predict_proba` to a classifier, by Platt's scaling on rows that it was not fitted to.

    Each binary machine gets a sigmoid, fitted to Platt's smoothed targets. One-vs-one
    probabilities are then coupled by the second method of Wu, Lin and Weng, JMLR 5 (2004), as in
    LIBSVM, and one-vs-rest ones are normalised. Every class must occur in `y`.

    >>> model = kx.svm.svc(kx.kernels.Linear(), [0, 1, 2, 3], [0, 0, 1, 1])
    >>> calibrated = kx.svm.calibrate(model, [0.5, 2.5], [0, 1])
    >>> print(np.round(calibrated.predict_proba([1.5, 2.5]).tolist(), 2))
    [[0.5  0.5 ]
     [0.33 0.67]]
    """
    require_type("model", model, Classifier, "kx.svm.svc(kernel, x, y)")
    require_single(model.info)
    checks = Checks()
    checks.require(has_answer(model.info), "model must have an answer, but its fit failed.")
    x, weights, kept = check_sample(checks, model._expansion.kernel, x, weights)
    classes, labels = encode_labels(checks, y, weights, model.classes, strings=True)
    checks.require(
        class_totals(labels, weights, len(classes)) > 0,
        "y must hold every class of the model with positive weight, but lacks one.",
    )
    decisions = model.machine_decisions(x)
    return calibrate_decisions(model, decisions, labels, weights, kept, checks.valid)


def calibrate_decisions(
    model: Classifier,
    decisions: Any,
    labels: Any,
    weights: Any,
    kept: Any = np.True_,
    valid: Any = np.True_,
) -> CalibratedClassifier:
    """`calibrate`, given the machines' decisions and each row's place among the classes."""
    calibrated = _calibrate(model, decisions, labels, weights, kept, valid)
    report("calibrate", calibrated, _FLAT, _SEPARATE)
    return calibrated


@compiled()
def _calibrate(
    model: Classifier,
    decisions: jax.Array,
    labels: jax.Array,
    weights: jax.Array,
    kept: Any,
    valid: Any,
) -> CalibratedClassifier:
    k = len(model.classes)
    weights = jnp.where(kept & (labels < k), weights, 0)  # A stand-in has no derivative.
    if model._labels is not None:
        negative, positive = pairs(k)
    else:  # -1 stands for all of the other classes.
        positive = np.arange(k) if k > 2 else np.array([1])
        negative = np.full_like(positive, -1)

    def machine(arguments: Any) -> tuple[jax.Array, ...]:
        values, a, b = arguments
        counts = weights * ((labels == b) | (labels == a) | (a < 0))
        return _fit_sigmoid(values, labels == b, counts)

    columns = decisions.reshape(len(labels), -1).T
    fitted, steps, residual, errors = jax.lax.map(machine, (columns, negative, positive))
    valid = valid & jnp.isfinite(columns).all(where=weights[None] > 0)
    converged = residual.max() <= _tolerance(residual)
    error = errors.max()
    info = make_info(
        valid=valid,
        converged=converged,
        steps=steps.sum(),
        residual=residual.max(),
        ill_conditioned=error > TOLERABLE_ERROR / 10,
        refused=~(error <= TOLERABLE_ERROR),
    )
    slope, intercept = nan_unless(has_answer(info), fitted.T.reshape(2, *decisions.shape[1:]))
    return CalibratedClassifier(model, slope, intercept, info)


class _Newton(NamedTuple):
    point: jax.Array  # the slope and the intercept
    decrement: jax.Array  # the size of the last step, in the Hessian's norm
    steps: jax.Array


def _fit_sigmoid(
    values: jax.Array, positive: jax.Array, weights: jax.Array
) -> tuple[jax.Array, ...]:
    """The slope and intercept of least cross-entropy, the steps, the residual and the rounding."""
    n_positive, n_negative = weights @ positive, weights @ ~positive
    targets = jnp.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    shares = weights / weights.sum()
    # Standardised decisions keep the 2 × 2 Hessian well conditioned.
    mean = jax.lax.stop_gradient(shares @ values)
    spread = jax.lax.stop_gradient(jnp.sqrt(shares @ (values - mean) ** 2))
    varies = jnp.any(values != values[weights.argmax()], where=weights > 0)
    spread = jnp.where(varies, spread, jnp.inf)
    design = jnp.stack([(values - mean) / spread, jnp.ones_like(values)])

    def gradient(point: jax.Array) -> jax.Array:
        return design @ (shares * (sigmoid(point @ design) - targets))

    def solve(hessian_times: Any, b: jax.Array) -> jax.Array:
        hessian = jax.vmap(hessian_times)(jnp.eye(2))
        return jnp.linalg.solve(hessian + 1e-12 * jnp.eye(2), b)

    def step(state: _Newton) -> _Newton:
        slope, hessian_times = jax.linearize(gradient, state.point)
        direction = -solve(hessian_times, slope)
        # The longest halved step at whose end the loss still falls, or has only just turned.
        lengths = 0.5 ** jnp.arange(20)
        ends = jax.vmap(lambda t: gradient(state.point + t * direction) @ direction)(lengths)
        length = lengths[jnp.argmax(ends <= -0.25 * slope @ direction)]
        decrement = jnp.sqrt(jnp.abs(slope @ direction))
        return _Newton(state.point + length * direction, decrement, state.steps + 1)

    def unfinished(state: _Newton) -> jax.Array:
        return (state.decrement > _tolerance(values)) & (state.steps < _MAX_STEPS)

    prior = jnp.array([0, jnp.log((n_positive + 1) / (n_negative + 1))])
    start = _Newton(prior, jnp.ones_like(n_positive), jnp.int32(0))
    end = solve_apart(lambda: jax.lax.while_loop(unfinished, step, start))
    slope, intercept = implicit_solution(gradient, end.point, solve)
    # The intercept cancels what the decisions share, and their rounding is left in the log-odds.
    error = jnp.finfo(values.dtype).eps * jnp.abs(mean) / spread * jnp.maximum(jnp.abs(slope), 1)
    fitted = jnp.stack([slope / spread, intercept - slope * mean / spread])
    return fitted, end.steps, end.decrement, error


def _tolerance(like: jax.Array) -> Any:
    return jnp.finfo(like.dtype).eps ** 0.6


@compiled()
def _probabilities(calibrated: CalibratedClassifier, decisions: jax.Array) -> jax.Array:
    logits = decisions * calibrated.slope[None] + calibrated.intercept[None]
    return probabilities(logits, len(calibrated.classes), calibrated.model._labels is not None)


@compiled("k", "paired")
def probabilities(logits: jax.Array, k: int, paired: bool) -> jax.Array:
    """Those of k classes, from each machine's log-odds."""
    if logits.ndim == 1:
        return jax.nn.sigmoid(jnp.stack([-logits, logits], axis=1))
    if not paired:
        return jax.nn.softmax(jax.nn.log_sigmoid(logits), axis=1)
    height = max(16, 512 * tile_shape()[1] // k**2)
    return map_blocks(lambda block: _couple(block, k), logits, height)


@compiled()
def _likeliest(chances: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(chances).all(axis=1), chances.argmax(axis=1), -1)


def _couple(logits: jax.Array, k: int) -> jax.Array:
    """The p that sum to 1 and minimise Σ (rⱼᵢ pᵢ - rᵢⱼ pⱼ)², where rᵢⱼ is P(i | i or j)."""
    identity = jnp.eye(k)[None]
    wins = jnp.clip(jax.nn.sigmoid(as_square(logits, k, jnp.negative)), 1e-7, 1 - 1e-7)
    wins = wins * (1 - identity)
    matrix = identity * jnp.sum(wins**2, axis=1, keepdims=True) - wins * wins.mT
    # On the simplex adding 11ᵀ changes nothing, and it makes the matrix definite.
    p = jnp.linalg.solve(matrix + 1, jnp.ones((len(logits), k, 1)))[..., 0]
    p = jnp.maximum(p, 0)
    return p / p.sum(axis=1, keepdims=True)
