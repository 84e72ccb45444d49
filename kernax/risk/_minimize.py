"""Regularised risk minimisation: the public function and its checks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_real, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, point_size
from kernax._core.limits import check_limits
from kernax._core.status import report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import GRAIN, Padding, padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, as_affine, check_sample, takes_points
from kernax.risk._fit import NEWTON_STEPS, LossChecks, fit, primal_form
from kernax.risk._losses import LossLike, Softmax, ZeroOne, as_loss, is_named
from kernax.risk._models import Classifier, Model, Regressor
from kernax.risk._optimizer import Optimizer, as_optimizer
from kernax.risk._system import rank_for
from kernax.risk._targets import TOO_MANY_CLASSES, Targets, as_targets, is_joint


@takes_points()
def minimize(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    loss: LossLike,
    regularization: ArrayLike,
    optimizer: Any = None,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    init: Classifier | Regressor | ArrayLike | None = None,
) -> Any:
    """Minimise Σ wᵢ loss(yᵢ, f(xᵢ)) / Σ wᵢ + regularization · ‖f‖² over the kernel's space.

    By the representer theorem f = Σ αᵢ k(·, xᵢ). The default solver is Newton's method, within an
    augmented Lagrangian if the loss may have kinks. Each step takes some products with the Gram
    matrix, in O(n²) time, and a preconditioner of rank O(√n). See Schölkopf, Herbrich and Smola,
    COLT (2001), and Li, Sun and Toh, SIAM J. Optim. 28 (2018).

    With a linear kernel on d < n features and a smooth named loss, it finds the features' weights
    instead, at O(nd²) a step. They need no scaling, and `function` has a point on each axis.

    Args:
        kernel: any kernel.
        x: the n points.
        y: `(n,)` labels under a loss for classes, and otherwise `(n,)` or `(n, k)` targets.
        loss: a name such as "hinge", a `Loss`, or a function `loss(y, f)` of one example. It must
            be finite at f = 0, and convex in f unless there is an `optimizer`.
        regularization: the positive factor on ‖f‖².
        optimizer: an optax optimiser to use in place of Newton's method.
        weights: `(n,)` counts wᵢ. A mask selects a fold.
        classes: the labels that can occur, which traced labels need. With them a plain function
            is a loss for classes, and gets y as ±1.
        tol: the largest violation of the optimality conditions to accept, relative to how much
            f varies. With an `optimizer`, the largest relative duality gap.
        max_steps: the most steps: by default 500 of Newton's, or 10,000 of an optimiser's.
        init: an earlier model of the same rows, or its coefficients, to start from.

    Returns:
        A `Classifier` under a loss for classes, and otherwise a `Regressor`.

    >>> kernel = kx.kernels.Linear()
    >>> model = kx.risk.minimize(kernel, [-1, 1], [5, 7], loss="logistic", regularization=0.1)
    >>> model.predict([2]), model.predict_proba([0])
    (Array([7], dtype=int32), Array([[0.5, 0.5]], dtype=float32))
    """
    checks = Checks()
    sample, loss = check_sample(checks, kernel, x, weights), as_loss(checks, loss)
    if isinstance(loss, ZeroOne):
        raise ValueError(
            "The zero-one loss cannot be minimised: it is not convex and has no slope. Minimise "
            '"hinge" or "logistic", and measure the result with empirical_risk("zero_one", ...).'
        )
    targets, kept = as_targets("minimize", checks, loss, y, sample.weights, classes)
    _require_size(targets)
    sample = sample._replace(kept=sample.kept & kept)
    regularization = checks.scalar("regularization", regularization)
    optimizer = as_optimizer(optimizer)
    start = _as_start(checks, init, kernel, sample, targets, optimizer)
    # Only rounding keeps Newton's method from a named loss's minimum for all of its default steps.
    keep_iterate = np.bool_(max_steps is not None or optimizer is not None or not is_named(loss))
    if max_steps is None:
        max_steps = NEWTON_STEPS if optimizer is None else 10_000
    limits = check_limits(checks, tol, max_steps, keep_iterate=keep_iterate)
    on_axes = primal_form(kernel, sample.x, targets, optimizer) is not None
    pad = _padding(kernel, sample, targets, regularization, optimizer, start, limits)
    rows = sample.padded(pad), targets._replace(y=pad.copies(targets.y))
    start = pad.zeros(start) if len(start) == pad.n else start
    model, loss_checks = fit(
        kernel, *rows, regularization, optimizer, start, limits, weights is not None
    )
    model = model if on_axes else pad.trim(model)
    _require(loss_checks)
    rounding = _ROUNDING if optimizer is None else _STALLED
    report("minimize", model, rounding, lambda: _KINKS if is_joint(targets) else _LIMIT)
    return model


def _padding(kernel: Kernel, sample: Sample, targets: Targets, *others: Any) -> Padding:
    # Each step factorises a matrix for each output.
    work = GRAIN * max(point_size(sample.x), 3 * GRAIN * int(np.prod(targets.shape[1:])))
    pad = padding_for(sample.x, kernel, sample, targets, others, work=work)
    form = as_affine(kernel, sample.x)
    # More rows than features would change the form of the model.
    return Padding(pad.n, pad.n) if form and pad.n <= form.n_features < pad.size else pad


def _require_size(targets: Targets) -> None:
    n, k = len(targets.y), int(np.prod(targets.shape[1:]))
    what = f"A fit of {k:,} outputs on {n:,} rows"
    if isinstance(targets.loss, Softmax):  # Each row has a k × k block.
        require_room(what, n * k * (6 * k + 32), TOO_MANY_CLASSES)
    elif k > 1 and is_joint(targets):
        require_room(what, n * k * (6 * k + 32), "Let loss return an entry for each output.")
    else:  # Each output has its own preconditioner.
        instead = "Fit fewer outputs at a time." if targets.classes is None else TOO_MANY_CLASSES
        require_room(what, n * k * (32 + (n if n <= 512 else rank_for(n, 1))), instead)


def _as_start(
    checks: Checks,
    init: Any,
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    optimizer: Optimizer | None,
) -> Any:
    """Coefficients on the model's own points, or on the rows."""
    form, primal = as_affine(kernel, sample.x), primal_form(kernel, sample.x, targets, optimizer)
    on_axes = form and (form.n_features, *targets.shape[1:])
    shape: Any = on_axes if primal else targets.shape
    if init is None:
        return np.zeros(shape, float_dtype())
    start = as_real("init", init.function.coefficients if isinstance(init, Model) else init)
    if start.shape not in (on_axes, targets.shape):
        raise ValueError(
            f"init must be a model fitted to the same rows, or its coefficients of shape {shape}, "
            f"but has shape {start.shape}."
        )
    checks.finite("init", start)
    return start if primal or start.shape == shape else _on_rows(kernel, sample, start)


@compiled()
def _on_rows(kernel: Kernel, sample: Sample, on_axes: jax.Array) -> jax.Array:
    """The least coefficients on the rows that give the function which has these on the axes."""
    kernel, (x, weights, _), on_axes = jax.lax.stop_gradient((kernel, sample, on_axes))
    form = as_affine(kernel, x)
    assert form is not None
    w = form.features(form.axes(x, weights, len(on_axes))).T @ on_axes
    return jnp.linalg.lstsq(jnp.where(weights[:, None] > 0, form.features(x), 0).T, w)[0]


_LIMIT = "Raise max_steps or tol."
_ROUNDING = (
    "Large terms cancel in f. Standardise x and y, raise regularization, or enable jax_enable_x64."
)
_STALLED = (
    "The optimizer diverged or stopped improving. Change its learning rate, pass optimizer=None "
    "for Newton's method, or raise regularization."
)
_KINKS = (
    "A loss that gives one number for several outputs must be smooth. If it has kinks, return a "
    "loss for each output, as abs(y - f) does, or round them off, as in "
    "sqrt(sum((y - f)**2) + 0.01). Otherwise raise max_steps or tol."
)


def _require(loss_checks: LossChecks) -> None:
    checks = Checks()  # The status already holds traced ones.
    checks.require(
        loss_checks.finite,
        "loss must be finite at f = 0, but is not. Rescale y if it overflows, or let f be the "
        "logarithm of a quantity that must be positive.",
    )
    checks.require(
        loss_checks.separate,
        "loss gives an entry for each output, but an entry depends on other outputs. "
        "Return their sum instead.",
    )
    checks.require(
        loss_checks.minimizable,
        "loss must be convex in f, but falls below its own tangent. If it has a slope to follow, "
        "pass an optimizer to find a stationary point.",
    )
