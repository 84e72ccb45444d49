"""Kernel ridge regression."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import Checks, as_flag, require_choice
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.limits import Limits
from kernax._core.status import report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import padding_for
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, Sample, as_affine, recentered, takes_points
from kernax.linalg._internal import as_cg_limits, as_start
from kernax.regression._ridge.iterative import default_rank, iterate
from kernax.regression._ridge.linear_kernel import fit_on_axes
from kernax.regression._ridge.model import KernelRidge, make_model
from kernax.regression._ridge.problem import (
    Targets,
    check_regression,
    dense_matrices,
    precision_of,
    rounding_advice,
    set_up,
    steps_advice,
)
from kernax.regression._system.dense import factorize
from kernax.regression._system.rounding import direct_info

# Beyond this many rows the iteration is several times faster, and the factors pass 400 MB.
_MOST_TO_FACTORIZE = 5000
_MATRIX_FREE = 'solver="iterative" is matrix-free.'


@takes_points()
@takes_mesh
def kernel_ridge(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    *,
    ridge: ArrayLike,
    intercept: bool = False,
    weights: ArrayLike | None = None,
    solver: str = "auto",
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: KernelRidge | ArrayLike | None = None,
    preconditioner_rank: int | None = None,
    progress: bool = False,
    mesh: Mesh | None = None,
) -> KernelRidge:
    """Minimise Σ wᵢ (yᵢ - f(xᵢ) - b)² + ridge·‖f‖². Without b, (K + ridge·W⁻¹)α = y.

    Every solver solves this very problem. If rounding is likely to move the predictions by 1e-3
    of max |y|, the status is `ILL_CONDITIONED`, and at 1e-2 the fit is refused. See Saunders,
    Gammerman and Vovk, Ridge Regression Learning Algorithm in Dual Variables (1998).

    Args:
        kernel: any kernel.
        x: the n points.
        y: `(n,)` targets, or `(n, k)` for k outputs.
        ridge: the number added to the diagonal, 0 or more: scikit-learn's `alpha`.
        intercept: whether to fit b, which is not penalised.
        weights: `(n,)` counts.
        solver: "direct" is dense, and takes O(n³) time and O(n²) memory. Its `info.residual` is
            the estimate of that error. "iterative" takes preconditioned conjugate gradients, at
            O(n²) time a step and O(n) memory, and reports their relative residual. "auto" is
            direct up to 5,000 rows, unless there is a mesh, and solves a linear kernel on few
            features as `least_squares` does. The other options are for iterating.
        tol: the largest relative residual to accept. By default it aims at 1e-4, or 1e-10 in
            float64, and accepts no more than that accuracy of the predictions allows.
        max_steps: the most steps to take: by default 1,000, after which a fit that is still far
            off is refused.
        init: a model fitted to the same rows, or its coefficients, to start from.
        preconditioner_rank: more saves steps, for n numbers each. By default 8√n, within 256 MB.
        progress: whether to show a progress bar.
        mesh: devices to divide the rows among.

    >>> kernel = kx.kernels.Gaussian()
    >>> model = kx.regression.kernel_ridge(kernel, [0, 1, 2], [0, 1, 4], ridge=0.1)
    >>> print(f"{model.predict([1.5])[0]:.3f}")
    2.557
    """
    options = solver, tol, max_steps, init, preconditioner_rank, progress, mesh
    model = solve_ridge(kernel, x, y, ridge, intercept, weights, *options)
    limit = "Raise max_steps, preconditioner_rank or ridge."
    report(
        "kernel_ridge",
        model,
        lambda: rounding_advice("ridge", weights) + steps_advice(model.info),
        limit,
    )
    return model


def solve_ridge(
    kernel: Kernel,
    x: Points,
    y: ArrayLike,
    ridge: ArrayLike,
    intercept: bool,
    weights: ArrayLike | None,
    solver: str = "auto",
    tol: ArrayLike | None = None,
    max_steps: int | None = None,
    init: KernelRidge | ArrayLike | None = None,
    preconditioner_rank: int | None = None,
    progress: bool = False,
    mesh: Mesh | None = None,
) -> KernelRidge:
    """`kernel_ridge`, for a caller that reports the outcome in its own words."""
    checks = Checks()
    require_choice("solver", solver, ("auto", "direct", "iterative"))
    intercept = as_flag("intercept", intercept)
    sample, targets = check_regression(checks, kernel, x, y, weights, intercept)
    y = targets.values
    n, ridge = len(y), checks.scalar("ridge", ridge, allow_zero=True)
    start = as_start(checks, init.coefficients if isinstance(init, KernelRidge) else init, y.shape)
    rank = None
    if preconditioner_rank is not None:
        rank = min(n, as_size("preconditioner_rank", preconditioner_rank))
    limits = as_cg_limits(checks, "kernel_ridge", tol, max_steps, progress)

    if solver == "direct" and mesh is not None:
        raise ValueError('mesh needs solver="iterative" or "auto": a factor cannot be divided.')
    form = as_affine(kernel, sample.x) if solver == "auto" else None
    on_axes = form and (d := form.n_features) <= min(n, max(64, n // 8))  # Else rows are faster.
    dense = not on_axes and (
        solver == "direct" or (solver == "auto" and mesh is None and n <= _MOST_TO_FACTORIZE)
    )
    pad = padding_for(sample.x, kernel, sample, targets, ridge, start, mesh, dense=dense)
    problem = kernel, sample.padded(pad), targets.padded(pad), ridge
    if on_axes:
        require_room(f"Factorising {n:,} × {d:,} features", 4 * n * d, _MATRIX_FREE)
        return pad.trim(fit_on_axes(*problem, checks.valid, d, intercept, True, mesh))
    if dense:
        require_room(f"Factorising {n:,} rows", 4 * n * n, _MATRIX_FREE)
        return pad.trim(_fit_directly(*problem, checks.valid, intercept))
    rank = rank or default_rank(pad.size, 1 if mesh is None else mesh.size)
    require_room(f"A preconditioner of rank {rank:,}", 2 * n * rank, "Lower preconditioner_rank.")
    options: dict[str, Any] = {"intercept": intercept, "rank": rank, "choose_tol": tol is None}
    return pad.trim(_fit_iteratively(*problem, pad.zeros(start), limits, mesh, **options))


@compiled("intercept")
def _fit_directly(
    kernel: Kernel, sample: Sample, targets: Targets, ridge: jax.Array, valid: Any, intercept: bool
) -> KernelRidge:
    problem = set_up(kernel, sample, targets, valid, intercept)
    working, gram, matrix = dense_matrices(kernel, problem, intercept)
    system = factorize(matrix, problem.weights, ridge)
    alpha = system.solve(problem.y)
    precision = precision_of(working, problem.x, gram, problem.weights)
    error = system.error(system.backward_error(problem.y, alpha, precision, uncentered=gram))
    info = direct_info(problem.valid & jnp.isfinite(matrix).all(), error)
    return make_model(kernel, working, problem, alpha, info, gram.__matmul__ if intercept else None)


@compiled("mesh", "intercept", "rank", "choose_tol")
def _fit_iteratively(
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    ridge: jax.Array,
    start: jax.Array | None,
    limits: Limits,
    mesh: Mesh | None,
    **options: Any,
) -> KernelRidge:
    intercept = options["intercept"]
    problem = set_up(kernel, sample, targets, limits.valid, intercept, mesh)
    working = recentered(kernel, problem.x, problem.weights) if intercept else kernel
    gram = Gram.square(working, problem.x, mesh)
    alpha, times, info = iterate(gram, problem, ridge, start, limits, **options)
    return make_model(kernel, working, problem, alpha, info, times if intercept else None, mesh)
