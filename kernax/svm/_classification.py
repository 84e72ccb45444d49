"""C-SVC and ν-SVC: the public functions and their checks."""

from typing import Any

import numpy as np
from jax.sharding import Mesh

from kernax._core.inputs.arrays import ArrayLike, namespace
from kernax._core.inputs.checks import Checks, as_flag, require_choice
from kernax._core.inputs.labels import class_totals, encode_labels, weigh_classes
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.transforms.mesh import takes_mesh
from kernax.kernels import Kernel
from kernax.kernels._internal import Sample, check_sample, takes_points
from kernax.svm._fitting import as_nu, fit_model
from kernax.svm._models import Classifier
from kernax.svm._multiclass import SVC, pair_size

# Beyond this many classes, one-vs-one would fit more than two million machines.
_MOST_PAIRED = 2048


@takes_points()
@takes_mesh
def svc(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    C: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    class_weights: Any = None,
    multiclass: str = "one_vs_one",
    intercept: bool = True,
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    init: Classifier | ArrayLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Classifier:
    """A support vector classifier: minimise ½‖f‖² + C Σ wᵢ max(0, 1 - yᵢ (f(xᵢ) + b)).

    The dual is solved by SMO, in O(n) memory beyond a cache of at most 256 MB. It typically
    computes O(n · support) kernel values. See Cortes and Vapnik, Machine Learning 20 (1995).

    Args:
        kernel: any kernel.
        x: the n points.
        y: `(n,)` labels, which are any numbers, booleans or strings.
        C: the cost of a margin error, as in LIBSVM.
        weights: `(n,)` counts wᵢ. A mask selects a fold.
        classes: the labels that can occur, which a traced `y` needs.
        class_weights: factors on the weights: an array in the classes' sorted order, a dict from
            labels, or "balanced", which gives each class the same total.
        multiclass: "one_vs_one" or "one_vs_rest", for more than two classes.
        intercept: whether to fit b.
        tol: the largest violation of the optimality conditions to accept, as in LIBSVM.
        max_steps: the most pair updates for each binary machine. By default 10⁷ or 100n, and a
            search that would clearly need far more is refused early.
        init: an earlier model of the same rows, or its dual coefficients, to start from.
        mesh: devices to divide the points among.
        progress: whether to show a progress bar.

    >>> model = kx.svm.svc(kx.kernels.Linear(), [0, 1, 2, 3], [5, 5, 7, 7], C=100)
    >>> model.predict([0.5, 1.75]), model.support
    (Array([5, 7], dtype=int32), Array([False,  True,  True, False], dtype=bool))
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    sample, labelled, _ = _check_labels(checks, sample, y, classes, class_weights, multiclass)
    form = SVC(as_flag("intercept", intercept), checks.scalar("C", C), None, *labelled)
    return fit_model("svc", checks, kernel, sample, form, init, tol, max_steps, mesh, progress)


@takes_points(centered=True)
@takes_mesh
def nu_svc(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    nu: ArrayLike = 0.5,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    class_weights: Any = None,
    multiclass: str = "one_vs_one",
    tol: ArrayLike = 1e-3,
    max_steps: int | None = None,
    init: Classifier | ArrayLike | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Classifier:
    """A classifier with at most a share ν of margin errors, and at least ν of support vectors.

    ν can be at most twice the smaller class's share of the weight, in each binary machine. If it
    is too small for classes that overlap there is no margin, and the fit is refused.
    The other arguments are those of `svc`. See Schölkopf, Smola, Williamson and Bartlett, Neural
    Computation 12 (2000).

    >>> kx.svm.nu_svc(kx.kernels.Linear(), [0, 1, 2, 3], [0, 0, 1, 1], nu=0.25).w
    Array([2.], dtype=float32)
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    sample, labelled, totals = _check_labels(checks, sample, y, classes, class_weights, multiclass)
    nu = as_nu(checks, nu)
    form = SVC(True, None, nu, *labelled)
    smallest = namespace(totals).where(totals > 0, totals, np.inf).min()
    most = 2 * smallest / (smallest + totals.max() if form.pair_size else totals.sum())
    checks.require(
        nu <= most * (1 + 4 * np.finfo(nu.dtype).eps),
        lambda: (
            f"nu must be at most {most}, twice the share of the smallest class in its binary "
            f"problem, but is {nu}. Lower it, or balance the classes with class_weights."
        ),
    )
    return fit_model("nu_svc", checks, kernel, sample, form, init, tol, max_steps, mesh, progress)


def _check_labels(
    checks: Checks, sample: Sample, y: ArrayLike, classes: Any, class_weights: Any, multiclass: str
) -> tuple[Sample, tuple[Any, Any, int], Any]:
    """The sample with its class weights, the last fields of `SVC`, and each class's weight."""
    require_choice("multiclass", multiclass, ("one_vs_one", "one_vs_rest"))
    classes, labels = encode_labels(checks, y, sample.weights, classes, strings=True)
    _require_size(len(labels), len(classes), multiclass)
    weights = weigh_classes(checks, class_weights, classes, labels, sample.weights)
    totals = class_totals(labels, weights, len(classes))
    checks.require(
        (totals > 0).sum() >= 2,
        "y must hold at least two classes of positive weight, but holds only one.",
    )
    size = pair_size(labels, len(classes)) if len(classes) > 2 and multiclass == "one_vs_one" else 0
    return sample._replace(weights=weights), (classes, labels, size), totals


def _require_size(n: int, k: int, multiclass: str) -> None:
    paired = multiclass == "one_vs_one"
    machines, what = k * (k - 1) // 2 if paired else k, f"A classifier of {k:,} classes"
    instead = "If y holds quantities, use kx.svm.svr. Otherwise merge the rare classes"
    if k > max(_MOST_PAIRED / 2, n / 2):
        raise ValueError(f"{what} needs {machines:,} machines, for only {n:,} rows. {instead}.")
    if paired and k > _MOST_PAIRED:
        raise ValueError(
            f'{what} needs {machines:,} machines. {instead}, or pass multiclass="one_vs_rest".'
        )
    require_room(f"{what} on {n:,} rows", 6 * n * k + 16 * machines, f"{instead}.")
