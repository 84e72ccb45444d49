"""Kernel principal component analysis."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.arrays import ArrayLike
from kernax._core.checks import Checks
from kernax._core.compile import compiled
from kernax._core.mesh import takes_mesh
from kernax._core.points import Points, count
from kernax._core.status import report
from kernax.decomposition._components import KernelPCA
from kernax.decomposition._sketch import centered_sketch, choose_columns
from kernax.kernels._gram.operator import Gram
from kernax.kernels._gram.points import recentered, usable_points
from kernax.kernels._gram.repeated import is_costly
from kernax.kernels._inputs import Sample, check_sample
from kernax.kernels._kernel import Kernel
from kernax.linalg._block_iteration import inner
from kernax.linalg._cg import Operator
from kernax.linalg._eigen_derivative import weight_roots
from kernax.linalg._eigenpairs import as_eigen_tol, as_n_components, as_start, solve_eigenpairs
from kernax.rkhs._function import Function


@takes_mesh
def kernel_pca(
    kernel: Kernel,
    x: Points,
    n_components: int,
    *,
    weights: ArrayLike | None = None,
    tol: ArrayLike | None = None,
    max_steps: int = 200,
    init: ArrayLike | None = None,
    mesh: Mesh | None = None,
) -> KernelPCA:
    """The directions of largest variance in a kernel's feature space.

    It finds the leading eigenpairs (λ, v) of the centred Gram matrix, and embeds the points as
    v√λ. A step costs O(n²) kernel values, and memory is O(n · n_components) beside a cache of
    at most 256 MB. Components beyond the data's rank, or lost in the first one's rounding, are 0.
    See Schölkopf, Smola and Müller, Neural Computation 10 (1998).

    Args:
        kernel: any kernel.
        x: the n points.
        n_components: how many components to find.
        weights: `(n,)` counts. A row of weight 0 is embedded as a new point is, or at 0 if it is
            not finite.
        tol: as in `kx.linalg.leading_eigenpairs`.
        max_steps: the most products with the Gram matrix to take.
        init: an `(n, n_components)` embedding to start from.
        mesh: devices to divide the rows among.

    >>> model = kx.decomposition.kernel_pca(kx.kernels.Linear(), [[0, 0], [3, 4], [9, 12]], 1)
    >>> print(model.transform([[1, 4 / 3]]).round(3))
    [[-5.]]
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    k = as_n_components(n_components, count(sample.x))
    tol, max_steps = as_eigen_tol(checks, tol), checks.step_limit("max_steps", max_steps)
    init = as_start(checks, init, (count(sample.x), k))
    model = _fit(kernel, sample, k, tol, max_steps, init, checks.valid, weights is not None, mesh)
    report("kernel_pca", model)
    return model


@compiled("k", "weighted", "mesh")
def _fit(
    kernel: Kernel,
    sample: Sample,
    k: int,
    tol: Any,
    max_steps: Any,
    init: Any,
    valid: Any,
    weighted: bool,
    mesh: Mesh | None,
) -> KernelPCA:
    x, usable = usable_points(kernel, sample.x, sample.weights, mesh)
    valid &= jnp.all(usable | (sample.weights == 0))
    weights = sample.weights * (usable & sample.kept)  # A stand-in has no derivative.
    gram = Gram.square(recentered(kernel, x, weights), x, mesh)
    shares = weights / weights.sum()
    roots = weight_roots(weights)[:, None]

    def as_coefficients(v: jax.Array) -> jax.Array:
        """The coefficients of Σ √wᵢ vᵢ (φᵢ - mean)."""
        return roots * v - shares[:, None] * jnp.sum(roots * v, axis=0, keepdims=True)

    def centered(times: Operator) -> Operator:
        def operator(v: jax.Array) -> jax.Array:
            values = times(as_coefficients(v))
            return roots * (values - inner(shares[:, None], values))

        return operator

    # The first column serves also for the level that all entries share, and for the offset.
    chosen = choose_columns(weights, k, is_costly(gram))
    columns = gram.take(cols=chosen).matrix()
    level = jnp.maximum(columns[:, 0].min(where=weights > 0, initial=jnp.inf), 0)
    diagonal = weights * gram.diagonal
    pairs = solve_eigenpairs(
        centered(gram.times),
        count(x),
        k,
        tol=tol,
        max_steps=max_steps,
        valid=valid,
        init=None if init is None else roots * init,
        scale=jnp.sqrt(count(x)) * diagonal.mean() / 8,
        faint_rows=weights < 1e-6 * weights.max() if weighted else None,
        faster=centered(gram.multiplier(level=level, few=True)),
        sketch=centered_sketch(columns, chosen, weights, k),
    )
    coefficients = as_coefficients(pairs.scaled(-0.5))
    if weighted:  # Dividing by a tiny root would ruin d/dweight, so project as for new points.
        values = gram.times(coefficients)
        offset = inner(shares[:, None], values)[0]
        embedding = (values - offset[None]) * (usable & sample.kept)[:, None]
    else:  # The axes' values at point 0, less its coordinates, are their values at the mean.
        embedding = pairs.scaled(0.5)
        offset = inner(columns[:, :1], coefficients)[0] - embedding[0]
    eigenvalues, axes = pairs._resolved_eigenvalues(), Function(kernel, x, coefficients)
    return KernelPCA(eigenvalues, embedding, axes, pairs.info, gram.kernel, shares, offset)
