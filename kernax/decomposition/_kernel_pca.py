"""Kernel principal component analysis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.passes import sums
from kernax._core.inputs.arrays import ArrayLike, is_traced
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, count
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits
from kernax._core.status import has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax._core.transforms.padding import Padding, padding_for
from kernax.decomposition._components import KernelPCA, linear_pca, trimmed
from kernax.decomposition._rounding import (
    first_error,
    is_indefinite,
    light_rows_error,
    loses_a_feature,
)
from kernax.decomposition._sketch import centered_sketch, choose_columns
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    ACCURATE,
    BLURRED,
    SMALL,
    Gram,
    Sample,
    check_sample,
    constant_part,
    for_differences,
    is_costly,
    is_tolerable,
    noise_of,
    recentered,
    resolution,
    share_of,
    stored_if_small,
    takes_points,
    usable_sample,
    with_error,
)
from kernax.linalg._internal import (
    Operator,
    as_limits,
    as_n_components,
    as_start,
    inner,
    solve_eigenpairs,
    weight_roots,
)
from kernax.rkhs import Function
from kernax.rkhs._internal import affine_form, has_few_features, is_tall

# The multiply-adds of a padded row. A dense eigendecomposition makes it costly.
_ROW_WORK = 2**22

_INDEFINITE = (
    "The kernel must be positive semidefinite, but its centred matrix has negative eigenvalues "
    "and fewer than n_components positive ones. Lower n_components, or check it with kx.is_psd."
)
_HIDDEN = (
    "Rounding hides a component behind far larger ones. Standardise the points, even out any "
    "weights, lower n_components, or enable jax_enable_x64."
)


class _Findings(NamedTuple):
    indefinite: ArrayLike = False
    blurred: ArrayLike = False
    function_error: ArrayLike = 0.0
    """Of the axes' values, if they are computed with the kernel as it was given."""


@takes_points(centered=True)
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
    at most 256 MB. Components beyond the data's rank are 0. So are those below 32 ε of the first,
    except for a linear kernel, which is solved from its features and needs no iteration. See
    Schölkopf, Smola and Müller, Neural Computation 10 (1998).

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
    n = count(sample.x)
    k = as_n_components(n_components, n)
    init = as_start(checks, init, (n, k))
    limits, pad = as_limits(checks, tol, max_steps), Padding(n, n)
    if n <= SMALL:  # Beyond that, added rows would cost time at every call.
        pad = padding_for(sample.x, kernel, sample, limits.tol, init, mesh, work=_ROW_WORK)
    form = weights is not None, is_tall(sample.x), mesh
    model, found = _fit(kernel, sample.padded(pad), k, limits, pad.zeros(init), *form)
    model = trimmed(model, pad)
    if not is_traced(found.function_error) and float(found.function_error) > ACCURATE:
        function = model.function.replace(kernel=model._recentered, coefficients=model._axes)
        model = model.replace(function=function)
    report(
        "kernel_pca",
        model,
        lambda: _INDEFINITE if found.indefinite else BLURRED if found.blurred else _HIDDEN,
    )
    return model


@compiled("k", "weighted", "tall", "mesh", quick=True)
def _fit(
    kernel: Kernel,
    sample: Sample,
    k: int,
    limits: Limits,
    init: jax.Array | None,
    weighted: bool,
    tall: bool,
    mesh: Mesh | None,
) -> tuple[KernelPCA, _Findings]:
    (x, weights, kept), valid = usable_sample(kernel, sample, limits.valid, mesh)
    affine = affine_form(kernel, x)
    if affine is not None and has_few_features(affine, tall, k):
        return linear_pca(kernel, affine, x, weights, kept, k, valid), _Findings()

    gram = stored_if_small(Gram.square(for_differences(kernel, x, weights), x, mesh))
    shares, roots = weights / weights.sum(), weight_roots(weights)[:, None]
    # A row that outweighs the others nearly equals the mean, so all is taken relative to it.
    anchor = (jnp.arange(count(x)) == weights.argmax())[:, None]

    def as_coefficients(v: jax.Array) -> jax.Array:
        """The coefficients of Σ √wᵢ vᵢ (φᵢ - mean)."""
        c = roots * v - shares[:, None] * jnp.sum(roots * v, axis=0, keepdims=True)
        return jnp.where(anchor, -c.sum(axis=0, keepdims=True, where=~anchor), c) if weighted else c

    def centered(times: Operator) -> Operator:
        def operator(v: jax.Array) -> jax.Array:
            values = times(as_coefficients(v))
            if weighted:
                values -= values.sum(axis=0, keepdims=True, where=anchor)
            return roots * (values - inner(shares[:, None], values))

        return operator

    # Column 0 also gives the constant part of the matrix, and the offset of the projections.
    chosen = choose_columns(weights, k, is_costly(gram), weighted)
    columns = gram.take(cols=chosen).matrix()
    level = jnp.maximum(columns[:, 0].min(where=weights > 0, initial=jnp.inf), 0)
    sizes = jnp.maximum(jnp.abs(gram.diagonal), jnp.abs(columns[:, 0]))
    constant = constant_part(recentered(kernel, x, weights), x, weights)
    others = jnp.where(anchor[:, 0], 0, weights)
    pairs = solve_eigenpairs(
        centered(gram.times),
        count(x),
        k,
        limits.replace(valid=valid),
        init=None if init is None else roots * init,
        scale=others @ sizes / jnp.sqrt(count(x)) / 8,
        light_rows=weights < 1e-6 * weights.max() if weighted else None,
        faster=centered(gram.multiplier(level=level, few=True)),
        sketch=centered_sketch(columns + constant, chosen, weights, k),
    )
    coefficients = as_coefficients(pairs.scaled(-0.5))
    lost = 1.0 * loses_a_feature(gram, weights, pairs, coefficients) if affine else 0.0
    if weighted:  # Dividing by a tiny root would ruin d/dweight, so project as for new points.
        values = gram.times(jnp.column_stack([coefficients, shares]))
        means = inner(shares[:, None], values)[0]
        offset, embedding = means[:k], (values[:, :k] - means[None, :k]) * kept[:, None]
        unexplained = gram.diagonal - 2 * values[:, k] + means[k] - jnp.sum(embedding**2, axis=1)
        lost += light_rows_error(pairs, weights, embedding, unexplained)
        unexplained = jnp.where(weights > 0, unexplained, 0)
    else:  # The axes' values at point 0, less its coordinates, are their values at the mean.
        embedding, unexplained = pairs.scaled(0.5), jnp.zeros_like(weights)
        offset = inner(columns[:, :1], coefficients)[0] - embedding[0]
        if count(x) <= SMALL:  # The eigenvalues 0 of added rows would hide negative ones.
            unexplained = gram.diagonal - gram.times(shares) - jnp.sum(embedding**2, axis=1)

    rows = resolution(gram, x, weights, columns[:, 0])
    terms = [weights * v for v in (rows.distances, noise_of(sizes), unexplained)]
    terms += [others * rows.noise, others, (rows.noise > 0).astype(others.dtype)]
    spread, all_noise, missing, noise, others_weight, n_noisy = sums(*jax.lax.stop_gradient(terms))
    blur = jnp.where(n_noisy > 0, jnp.maximum(share_of(noise, spread), first_error(pairs)), 0)
    indefinite = is_indefinite(pairs, missing, all_noise)
    info = with_error(pairs.info, jnp.maximum(blur, lost + indefinite))
    eigenvalues, embedding, coefficients, offset = nan_unless(
        has_answer(info), (pairs._resolved_eigenvalues(), embedding, coefficients, offset)
    )
    # The constant part of a wide kernel would drown the values of `function`.
    error = jnp.where(n_noisy > 0, share_of(others_weight * noise_of(constant), spread), 0)
    x = without_removed(x, weights) if weighted else x
    function = Function(kernel, x, nan_unless(is_tolerable(error), coefficients))
    model = KernelPCA(
        eigenvalues, embedding, function, info, gram.kernel, shares, offset, coefficients
    )
    return model, _Findings(indefinite, blur > ACCURATE, error)
