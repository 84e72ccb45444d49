"""Gaussian process classification by Laplace's approximation."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.labels import encode_labels, labels_at
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits
from kernax._core.record import data
from kernax._core.status import TOLERABLE_ERROR, Info, has_answer, make_info, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import Fill, padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, check_sample, takes_points
from kernax.linalg._internal import ACCURACY, as_limits, as_start
from kernax.regression._gaussian_process.laplace import Problem, find_mode
from kernax.regression._gaussian_process.posterior import (
    Answer,
    Posterior,
    evidence_error,
    gram_of,
    log_determinant,
    on_points,
)
from kernax.regression._ridge.problem import Targets, precision_of, set_up
from kernax.regression._system.dense import Factorization
from kernax.rkhs import Function
from kernax.rkhs._internal import evaluate

# Only rounding keeps Newton's method from the mode for this long.
_MOST_STEPS = 100


class GaussianProcessClassifier(Fitted):
    """The result of `gaussian_process_classifier`."""

    function: Function
    """The latent mean: one output for two classes, and otherwise one for each class."""
    classes: jax.Array = data()
    log_marginal_likelihood: jax.Array
    """Laplace's approximation of log p(y | x). With more than two classes, the mean over them."""
    info: Info
    """`residual` is the most that one more Newton step would move f, relative to 1 + |f|."""
    _curvatures: jax.Array = data()
    """`(n_latent, n)`."""
    _lower: jax.Array = data()
    """`(n_latent, n, n)`."""

    _per_row: ClassVar = {"_curvatures": Fill.ZERO_COLUMNS, "_lower": Fill.IDENTITY}

    def predict(self, x: Points) -> jax.Array:
        """The `(m,)` most probable labels."""
        return labels_at(self.classes, on_points(_answer, self, x, "labels"))

    def predict_proba(self, x: Points) -> jax.Array:
        """`(m, n_classes)` probabilities: σ(f) averaged over the posterior, in O(mn²) time."""
        return on_points(_answer, self, x, "probabilities")

    def decision_function(self, x: Points) -> jax.Array:
        """For two classes the `(m,)` latent mean, which is positive for the larger label.

        Otherwise the `(m, n_classes)` log probabilities, whose argmax is the prediction.
        """
        return on_points(_answer, self, x, "decisions")

    def variance(self, x: Points) -> jax.Array:
        """The posterior variance of the latent function, shaped as `function(x)`."""
        return on_points(_answer, self, x, "variance")


@takes_points()
def gaussian_process_classifier(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 100,
    init: GaussianProcessClassifier | ArrayLike | None = None,
) -> GaussianProcessClassifier:
    """The posterior of f ~ GP(0, kernel) under p(larger label | f) = σ(f), as a Gaussian.

    That Gaussian has the posterior's mode and its curvature there. With more than two classes,
    each gets a function against the rest, and their probabilities are normalised. `classes` is
    required if y is traced. `tol` bounds `info.residual`, by default 1e-3, or 1e-6 in float64.
    `init` is a model on the same rows, or its function's coefficients. It is dense: each Newton
    step takes O(n³) time, and each function O(n²) memory. See Rasmussen and Williams, Gaussian
    Processes for Machine Learning (2006), section 3.4.

    >>> model = kx.regression.gaussian_process_classifier(kx.kernels.Gaussian(), [0, 2], [3, 7])
    >>> print(f"{model.predict_proba([2])[0, 1]:.3f}")
    0.575
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    classes, labels = encode_labels(checks, y, sample.weights, classes, strings=True)
    n, n_latent = len(labels), 1 if len(classes) == 2 else len(classes)
    require_room(
        f"A Gaussian process classifier on {n:,} points",
        (n_latent + 6) * n**2,
        "kx.risk.minimize with the logistic loss, and kx.svm.svc, do not store the matrix.",
    )
    init = init.function.coefficients if isinstance(init, GaussianProcessClassifier) else init
    start = as_start(checks, init, (n,) if n_latent == 1 else (n, n_latent))
    limits = as_limits(checks, tol, max_steps, defaults=(1e-3, 1e-6))
    pad = padding_for(sample.x, kernel, sample, labels, start, dense=True)
    rows = sample.padded(pad), pad.copies(labels)
    model = pad.trim(_fit(kernel, *rows, classes, pad.zeros(start), limits))
    cause = (
        "Most likely the kernel's values or the weights are too large for the precision. Lower "
        "them, standardise the points, or enable jax_enable_x64. The kernel must be positive "
        "semidefinite, and tol within the precision."
    )
    report("gaussian_process_classifier", model, cause)
    return model


@compiled()
def _fit(
    kernel: Kernel,
    sample: Sample,
    labels: jax.Array,
    classes: jax.Array,
    start: jax.Array | None,
    limits: Limits,
) -> GaussianProcessClassifier:
    sample = sample._replace(kept=sample.kept & (labels < len(classes)))
    x, _, weights, _, valid = set_up(kernel, sample, Targets(labels, 0), limits.valid, False)
    gram = gram_of(kernel, x)
    valid &= jnp.isfinite(gram).all()
    precision = precision_of(kernel, x, gram, weights)

    def against_the_rest(label: jax.Array, start: ArrayLike) -> tuple[jax.Array, ...]:
        problem = Problem(gram, jnp.where(labels == label, 1, -1).astype(gram.dtype), weights)
        alpha, system, steps, residual = find_mode(problem, start, limits.replace(valid=valid))
        evidence = problem.objective(alpha) - log_determinant(system) / 2
        rounding = _rounding(system, alpha, weights, evidence, precision)
        return alpha, system.weights, system.lower, evidence, steps, residual, rounding

    positives = jnp.arange(int(len(classes) == 2), len(classes), dtype=np.int32)
    starts = None if start is None else start.reshape(len(labels), -1).T
    # Not `lax.map`: within a scan, JAX forgets a custom rule after one reverse derivative.
    results = jax.vmap(against_the_rest)(positives, starts)
    alpha, curvatures, lower, evidence, steps, residuals, rounding = results
    converged = residuals <= limits.tol
    stalled = ~converged & (steps < limits.max_steps)
    futile = stalled | (steps >= _MOST_STEPS)
    info = make_info(
        valid=valid,
        converged=converged.all(),
        ill_conditioned=jnp.any(~(rounding <= ACCURACY) | stalled),
        refused=jnp.any(~(rounding + jnp.where(futile, residuals, 0) <= TOLERABLE_ERROR)),
        steps=steps.max(),
        residual=residuals.max(),
    )
    alpha = alpha[0] if len(alpha) == 1 else alpha.T
    alpha, evidence = nan_unless(has_answer(info), (alpha, evidence.mean()))
    function = Function(kernel, without_removed(x, weights), alpha)
    return GaussianProcessClassifier(function, classes, evidence, info, curvatures, lower)


def _rounding(
    system: Factorization, alpha: jax.Array, weights: jax.Array, evidence: Any, precision: Any
) -> jax.Array:
    """How far the rounding of K moves f, relative to 1 + |f|, or the evidence."""
    system, alpha = jax.lax.stop_gradient((system, alpha))
    noise = precision * jnp.linalg.norm(system.gram * alpha[None], axis=1)
    noise = jnp.where(weights > 0, noise, 0)
    delta_y = (2 * noise / (1 + jnp.abs(system.gram @ alpha)))[:, None]
    in_evidence = evidence_error(system, evidence, precision, jnp.linalg.norm(noise * alpha))
    return jnp.maximum(system.error(delta_y), in_evidence)


@compiled("what")
def _answer(model: GaussianProcessClassifier, x: Points, finite: ArrayLike, what: str) -> Answer:
    f, binary = model.function, len(model.classes) == 2
    mean, _ = evaluate(f, x, finite & has_answer(model.info), False)

    def variance() -> tuple[jax.Array, jax.Array]:
        def of_one(curvatures: jax.Array, lower: jax.Array) -> tuple[jax.Array, jax.Array]:
            noise = jnp.ones((), mean.dtype)
            return Posterior(f.kernel, f.points, curvatures, noise, lower).variance(x, checked)

        if not count(x):
            return mean, jnp.array(True)
        results = jax.vmap(of_one)(model._curvatures, model._lower)
        values, accurate = (part.T.reshape(mean.shape) for part in results)
        return nan_unless(jnp.isfinite(mean) & accurate, values), accurate.all()

    def probabilities() -> jax.Array:
        if binary:
            return _expected_sigmoid(jnp.stack([-mean, mean], axis=1), variance()[0][:, None])
        chances = _expected_sigmoid(mean, variance()[0])
        return chances / chances.sum(axis=1, keepdims=True)

    accurate: ArrayLike = True
    if checked := what == "variance":
        values, accurate = variance()
    elif what == "probabilities":
        values = probabilities()
    else:
        values = (
            mean if binary else jnp.log(jnp.maximum(probabilities(), np.finfo(mean.dtype).tiny))
        )
    sound = jnp.isfinite(values).all(axis=range(1, values.ndim))
    if what == "labels":
        places = 1 * (values > 0) if binary else values.argmax(axis=1)
        values = jnp.where(sound, places, -1)
    failed = ~has_answer(model.info)
    return Answer(values, sound.all() | failed, accurate | failed)


def _expected_sigmoid(mean: jax.Array, variance: jax.Array) -> jax.Array:
    """E σ(f) for a normal f, to rounding whatever its variance.

    σ(f) = E Φ(f/2R) where R has Kolmogorov's distribution (Stefanski, 1991), and a normal f
    averages each Φ exactly. Gauss-Hermite nodes would miss the sigmoid's step in a wide normal.
    """
    squares, shares = (np.asarray(v, mean.dtype) for v in _scale_mixture())
    widths = jnp.sqrt(2 * (variance[..., None] + squares[None, None]))
    return jax.lax.erfc(-mean[..., None] / widths) @ (shares / 2)


@functools.cache
def _scale_mixture() -> tuple[np.ndarray, np.ndarray]:
    """Values of (2R)² and their probabilities, by the trapezoidal rule in log R."""
    r, j = np.exp(np.arange(-27, 35) / 16), np.arange(1, 41)[:, None]
    masses = r**2 * np.sum((-1) ** (j - 1) * j**2 * np.exp(-2 * (j * r) ** 2), axis=0)
    return 4 * r**2, masses / masses.sum()
