"""Kernels between the vertices of one graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp
from kernax._core.arrays import ArrayLike, float_dtype, is_traced
from kernax._core.blocks import require_room
from kernax._core.checks import Checks, as_flag
from kernax._core.compile import compiled, exact_products
from kernax._core.status import nan_unless
from kernax._core.warn import PrecisionWarning, warn
from kernax.kernels._graphs.adjacency import is_networkx, read_edges
from kernax.kernels._matrix_function import spectrum_of, with_spectrum
from kernax.kernels._precomputed import Precomputed
from kernax.linalg._eigenpairs import as_symmetric

# The rounding of an eigenvalue may change a kernel by this share of its norm without a warning.
_TOLERANCE = 0.01


def diffusion(adjacency: Any, time: ArrayLike, *, normalized: bool = False) -> Precomputed:
    """The heat kernel exp(-time · L) on a graph's vertices. See `laplacian_transform`.

    See Kondor and Lafferty, Diffusion Kernels on Graphs and Other Discrete Structures (2002).

    >>> kernel = kx.kernels.diffusion([[0, 1], [1, 0]], np.log(2) / 2)
    >>> print(kx.gram(kernel, [0], [0, 1]).round(4))
    [[0.75 0.25]]
    """
    return _built_in(_heat, adjacency, "time", time, normalized)


def regularized_laplacian(
    adjacency: Any, strength: ArrayLike, *, normalized: bool = False
) -> Precomputed:
    """The kernel (I + strength · L)⁻¹ on a graph's vertices. See `laplacian_transform`.

    >>> kernel = kx.kernels.regularized_laplacian([[0, 1], [1, 0]], 0.5)
    >>> print(kx.gram(kernel, [0], [0, 1]).round(4))
    [[0.75 0.25]]
    """
    return _built_in(_resolvent, adjacency, "strength", strength, normalized)


@exact_products
def laplacian_transform(
    adjacency: Any, fn: Callable[[jax.Array], jax.Array], *, normalized: bool = False
) -> Precomputed:
    """The kernel Σᵢ fn(λᵢ) vᵢvᵢᵀ over the eigenpairs of a graph's Laplacian L = D - A.

    Its points are the numbers of the vertices. It is dense, and takes O(n³) time. First
    derivatives reach the edge weights, repeated eigenvalues or not, and whatever `fn` closes over.
    A concrete call warns with `kx.PrecisionWarning` if it depends on an eigenvalue's rounding.
    See Smola and Kondor, Kernels and Regularization on Graphs (2003).

    Args:
        adjacency: a symmetric dense or SciPy sparse matrix of weights, or a NetworkX graph.
        fn: a JAX function, applied entry by entry, that is at least 0 on the eigenvalues. Those
            that are 0 up to rounding are given to it as exactly 0.
        normalized: use D^(-1/2) L D^(-1/2), which is 0 at a vertex with no edge.

    >>> inverse = lambda value: jnp.where(value > 0, 1 / value, 0)
    >>> print(kx.kernels.laplacian_transform([[0, 1], [1, 0]], inverse).matrix.round(4))
    [[ 0.25 -0.25]
     [-0.25  0.25]]
    """
    checks = Checks()
    if not callable(fn):
        raise TypeError(f"fn must be a function of the eigenvalues, but is {fn!r:.80}.")
    adjacency = _as_adjacency(checks, adjacency)
    values, vectors, coupling = _spectrum(adjacency, as_flag("normalized", normalized))

    def function(values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(fn(values), values.shape).astype(values.dtype)

    checks.non_negative("fn(eigenvalues)", function(values))
    _warn_if_unsure(_unsure(function, values), adjacency)
    return Precomputed(nan_unless(checks.valid, with_spectrum(function, values, vectors, coupling)))


def _built_in(
    function: Any, adjacency: Any, name: str, parameter: ArrayLike, normalized: bool
) -> Precomputed:
    """`laplacian_transform` of `function(parameter, λ)`, as one compiled program."""
    checks, normalized = Checks(), as_flag("normalized", normalized)
    parameter = checks.scalar(name, parameter, allow_zero=True)
    adjacency = _as_adjacency(checks, adjacency)
    matrix, unsure = _transform(function, normalized, adjacency, parameter, checks.valid)
    _warn_if_unsure(unsure, adjacency)
    return Precomputed(matrix)


def _heat(time: jax.Array, values: jax.Array) -> jax.Array:
    return exp(-time * values)


def _resolvent(strength: jax.Array, values: jax.Array) -> jax.Array:
    return 1 / (1 + strength * values)


@compiled("function", "normalized")
def _transform(
    function: Any, normalized: bool, adjacency: jax.Array, parameter: jax.Array, valid: Any
) -> tuple[jax.Array, jax.Array]:
    function, spectrum = partial(function, parameter), _spectrum(adjacency, normalized)
    return nan_unless(valid, with_spectrum(function, *spectrum)), _unsure(function, spectrum[0])


@compiled("normalized")
def _spectrum(adjacency: jax.Array, normalized: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
    degrees = adjacency.sum(axis=1)
    laplacian = jnp.diag(degrees) - adjacency
    if normalized:
        scales = jax.lax.rsqrt(jnp.where(degrees > 0, degrees, 1))
        laplacian *= scales[:, None] * scales[None, :]
    return spectrum_of(laplacian)


def _unsure(function: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
    """Which of the descending eigenvalues are too coarsely known for `function`."""
    # One that was taken for 0 may be several roundings above it.
    error = jnp.where(values == 0, 8, 1) * jnp.finfo(values.dtype).eps * values[0]
    images = function(values)
    return jnp.abs(function(values + error) - images) > _TOLERANCE * images.max()


def _warn_if_unsure(unsure: jax.Array, adjacency: Any) -> None:
    """Each connected component has an eigenvalue of exactly 0, which is sure after all."""
    if is_traced(unsure) or not unsure.any() or is_traced(edges := adjacency != 0):
        return
    from scipy.sparse.csgraph import connected_components

    n_components = connected_components(np.asarray(edges), return_labels=False)
    if np.asarray(unsure)[:-n_components].any():
        warn(
            "This kernel depends on eigenvalues of the Laplacian that rounding hides, as a very "
            "weak edge or a very long path gives. Remove such edges, or enable jax_enable_x64.",
            PrecisionWarning,
        )


def _as_adjacency(checks: Checks, adjacency: Any) -> Any:
    if is_networkx(adjacency) or hasattr(adjacency, "tocoo"):
        n, sources, targets, weights = read_edges("adjacency", adjacency)
        require_room(f"A kernel on {n:,} vertices", 4 * n * n, "Use a smaller graph.")
        adjacency = np.zeros((n, n), float_dtype())
        adjacency[sources, targets] = weights
    adjacency = as_symmetric(checks, "adjacency", adjacency)
    checks.non_negative("adjacency", adjacency)
    return adjacency
