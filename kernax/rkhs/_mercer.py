"""The eigensystem of a kernel's integral operator."""

import jax

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.inputs.weights import without_removed
from kernax._core.limits import Limits
from kernax._core.status import Info, has_answer, nan_unless, report
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    BLURRED,
    Gram,
    Sample,
    check_sample,
    resolution,
    stored_if_small,
    takes_points,
    usable_sample,
    with_error,
)
from kernax.linalg._internal import as_limits, as_n_components, solve_eigenpairs, weight_roots
from kernax.rkhs._function import Function
from kernax.rkhs._principal import (
    affine_form,
    has_few_features,
    is_tall,
    linear_function,
    principal_axes,
)

# The second eigenvalue is about this much smaller than the mean squared distance in feature space.
_AMPLIFIED = 8


class Mercer(Fitted):
    """The result of `mercer`: k(a, b) ≈ Σⱼ λⱼ φⱼ(a) φⱼ(b)."""

    eigenvalues: jax.Array
    """`(k,)`, descending."""
    eigenfunctions: Function
    """The φⱼ, orthonormal under the measure. Call it on m points for `(m, k)` values."""
    features: Function
    """The feature map √λⱼ φⱼ, orthonormal in the kernel's Hilbert space."""
    info: Info


@takes_points()
def mercer(
    kernel: Kernel,
    x: Points,
    n_components: int,
    *,
    weights: ArrayLike | None = None,
    mass: ArrayLike = 1.0,
    tol: ArrayLike | None = None,
    max_steps: int = 200,
) -> Mercer:
    """The leading solutions of ∫ k(a, b) φ(b) dμ(b) = λ φ(a), by Nyström's method.

    The measure μ puts `mass` on the points, in proportion to their weights. A step costs O(n²)
    kernel values, and memory is linear in n. Components whose eigenvalue cannot be told from 0
    are 0. See Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), chapter 4.

    Args:
        kernel: any kernel.
        x: a sample from the measure, or the nodes of a quadrature.
        n_components: how many eigenpairs to find.
        weights: `(n,)` counts, or the weights of a quadrature.
        mass: the measure's total. For a quadrature's own measure, pass `weights.sum()`.
        tol: as in `kx.linalg.leading_eigenpairs`.
        max_steps: the most products with the Gram matrix to take.

    >>> angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    >>> system = kx.rkhs.mercer(kx.kernels.Circle(np.log(2)), angles, 5)
    >>> print(system.eigenvalues.round(4))
    [1.     0.5    0.5    0.0625 0.0625]
    """
    checks = Checks()
    sample = check_sample(checks, kernel, x, weights)
    k, mass = as_n_components(n_components, count(sample.x)), checks.scalar("mass", mass)
    system = _fit(kernel, sample, k, mass, as_limits(checks, tol, max_steps))
    report("mercer", system, BLURRED)
    return system


@compiled("k")
def _fit(kernel: Kernel, sample: Sample, k: int, mass: jax.Array, limits: Limits) -> Mercer:
    (x, _, _), valid = usable_sample(kernel, sample, limits.valid)
    measure = sample.weights / sample.weights.sum() * mass
    affine = affine_form(kernel, x)
    if affine is not None and has_few_features(affine, is_tall(x), k):
        pairs = principal_axes(affine.features(as_matrix(x)), measure, k, valid)
        functions = (
            linear_function(kernel, affine, x, measure, pairs.scaled(p)) for p in (-0.5, 0)
        )
        return Mercer(pairs._resolved_eigenvalues(), next(functions), next(functions), pairs.info)

    roots = weight_roots(measure)[:, None]
    gram = stored_if_small(Gram.square(kernel, x))
    times = gram.multiplier()
    pairs = solve_eigenpairs(
        lambda v: roots * gram.times(roots * v),
        count(x),
        k,
        limits.replace(valid=valid),
        light_rows=measure < 1e-6 * measure.max(),
        faster=lambda v: roots * times(roots * v),
    )
    # After the first, a wide kernel's eigenfunctions are differences of its values.
    info = with_error(pairs.info, (k > 1) * _AMPLIFIED * resolution(gram, x, measure).blur(measure))
    values, *coefficients = nan_unless(
        has_answer(info),
        (pairs._resolved_eigenvalues(), roots * pairs.scaled(-1.0), roots * pairs.scaled(-0.5)),
    )
    x = without_removed(x, measure)
    eigenfunctions, features = (Function(kernel, x, c) for c in coefficients)
    return Mercer(values, eigenfunctions, features, info)
