"""Kernels between the vertices of one graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp
from kernax._core.inputs.arrays import ArrayLike, float_dtype, is_traced, on_host
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.memory import require_room
from kernax._core.status import TOLERABLE_ERROR, nan_unless, require_accuracy
from kernax._core.transforms.compile import compiled, exact_products
from kernax.kernels._graphs.adjacency import count_vertices, in_vertex_order, read_edges
from kernax.kernels._graphs.vertices import OnVertices, as_integer_names, is_networkx
from kernax.kernels._precomputed import Precomputed
from kernax.linalg._internal import as_symmetric, spectrum_of, with_spectrum

# A concrete graph is decomposed again in float64 if this share of the kernel's norm is in doubt.
_TOLERANCE = 1e-4


class _Spectrum(NamedTuple):
    """The results of `spectrum_of` for a Laplacian, and how far each eigenvalue may be off."""

    values: jax.Array
    vectors: jax.Array
    coupling: jax.Array
    rounding: Any


def diffusion(adjacency: Any, time: ArrayLike, *, normalized: bool = False) -> Precomputed:
    """The heat kernel exp(-time · L) on a graph's vertices. See `laplacian_transform`.

    See Kondor and Lafferty, Diffusion Kernels on Graphs and Other Discrete Structures (2002).

    >>> kernel = kx.kernels.diffusion([[0, 1], [1, 0]], np.log(2) / 2)
    >>> print(kx.gram(kernel, [0], [0, 1]).round(4))
    [[0.75 0.25]]
    """
    return _built_in("diffusion", _heat, adjacency, "time", time, normalized)


def regularized_laplacian(
    adjacency: Any, strength: ArrayLike, *, normalized: bool = False
) -> Precomputed:
    """The kernel (I + strength · L)⁻¹ on a graph's vertices. See `laplacian_transform`.

    >>> kernel = kx.kernels.regularized_laplacian([[0, 1], [1, 0]], 0.5)
    >>> print(kx.gram(kernel, [0], [0, 1]).round(4))
    [[0.75 0.25]]
    """
    return _built_in(
        "regularized_laplacian", _resolvent, adjacency, "strength", strength, normalized
    )


@exact_products
def laplacian_transform(
    adjacency: Any, fn: Callable[[jax.Array], jax.Array], *, normalized: bool = False
) -> Precomputed:
    """The kernel Σᵢ fn(λᵢ) vᵢvᵢᵀ over the eigenpairs of a graph's Laplacian L = D - A.

    Its points are the integers that name the vertices, or else their places in `list(graph)`. It
    is dense, and takes O(n³) time. First derivatives reach the edge weights, repeated eigenvalues
    or not, and whatever `fn` closes over. A kernel that an eigenvalue's rounding may change by 1%
    is refused. A concrete `adjacency` is decomposed in float64 wherever that helps.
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

    def function(values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(fn(values), values.shape).astype(values.dtype)

    def transform(spectrum: _Spectrum, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        checks.non_negative("fn(eigenvalues)", function(spectrum.values))
        return _transform(function, spectrum, weights, checks.valid)

    return _kernel("laplacian_transform", checks, transform, adjacency, normalized)


def _built_in(
    caller: str, function: Any, adjacency: Any, name: str, parameter: ArrayLike, normalized: bool
) -> Precomputed:
    """`laplacian_transform` of `function(parameter, λ)`, which is compiled."""
    checks = Checks()
    parameter = checks.scalar(name, parameter, allow_zero=True)

    def transform(spectrum: _Spectrum, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _transform_with(function, parameter, spectrum, weights, checks.valid)

    return _kernel(caller, checks, transform, adjacency, normalized)


def _kernel(name: str, checks: Checks, transform: Any, graph: Any, normalized: bool) -> Precomputed:
    normalized = as_flag("normalized", normalized)
    weights, vertices = _as_weights(checks, graph), as_integer_names("adjacency", graph)
    matrix, error = transform(_spectrum(weights, normalized), weights)
    can_refine = not is_traced(weights) and float_dtype() != np.float64
    if can_refine and (is_traced(error) or not float(error) <= _TOLERANCE):
        matrix, error = transform(_spectrum_in_float64(on_host(weights), normalized), weights)
    kernel = Precomputed(matrix) if vertices is None else OnVertices(matrix, vertices)
    require_accuracy(
        name,
        on_host(error) <= TOLERABLE_ERROR,
        "The kernel depends on eigenvalues of the Laplacian that rounding hides, as a very weak "
        "edge or a very long path gives, or it jumps at one. Remove such edges from adjacency"
        + ("." if can_refine or float_dtype() == np.float64 else ", or enable jax_enable_x64."),
        kernel,
    )
    return kernel


def _heat(time: jax.Array, values: jax.Array) -> jax.Array:
    return exp(-time * values)


def _resolvent(strength: jax.Array, values: jax.Array) -> jax.Array:
    return 1 / (1 + strength * values)


@compiled("function")
def _transform_with(function: Any, parameter: jax.Array, *rest: Any) -> tuple[jax.Array, jax.Array]:
    return _transform(partial(function, parameter), *rest)


def _transform(
    function: Callable[[jax.Array], jax.Array], spectrum: _Spectrum, weights: jax.Array, valid: Any
) -> tuple[jax.Array, jax.Array]:
    """The kernel's matrix, and its likely error relative to its norm."""
    images = [function(values) for values in _nearby(spectrum.values, spectrum.rounding)]
    error = _likely_error(*jax.lax.stop_gradient((images, spectrum, weights)))
    matrix = with_spectrum(function, *spectrum[:3])
    return nan_unless(valid & (error <= TOLERABLE_ERROR), matrix), error


def _laplacian(xp: Any, weights: Any, normalized: bool) -> Any:
    weights = (weights + weights.T) / 2  # Or the rows would not add up to 0.
    between = weights - xp.diag(xp.diag(weights))  # A loop cancels, and must take no digits along.
    laplacian = xp.diag(between.sum(axis=1)) - between
    if not normalized:
        return laplacian
    degrees = weights.sum(axis=1)
    scales = 1 / xp.sqrt(xp.where(degrees > 0, degrees, 1))
    return laplacian * scales[:, None] * scales[None, :]


@compiled("normalized")
def _spectrum(weights: jax.Array, normalized: bool) -> _Spectrum:
    values, vectors, coupling = spectrum_of(_laplacian(jnp, weights, normalized))
    return _Spectrum(values, vectors, coupling, 4 * jnp.finfo(values.dtype).eps * values[0])


def _spectrum_in_float64(weights: np.ndarray, normalized: bool) -> _Spectrum:
    """Rounded to the working type, each eigenvalue keeps its own digits, however small it is."""
    values, vectors = np.linalg.eigh(_laplacian(np, weights.astype(np.float64), normalized))
    rounding = 4 * np.finfo(np.float64).eps * values[-1]
    values = np.where(values <= 4 * rounding, 0, values)
    parts = values[::-1], vectors[:, ::-1], np.zeros_like(weights), rounding
    return _Spectrum(*(jnp.asarray(part, weights.dtype) for part in parts))


@compiled()
def _nearby(values: jax.Array, rounding: jax.Array) -> list[jax.Array]:
    """The eigenvalues, and the most and the least that they may be. A 0 may hide a little more."""
    error = jnp.where(values == 0, 4, 1) * rounding + 2 * jnp.finfo(values.dtype).eps * values
    return [values, values + error, jnp.maximum(values - error, 0)]


@compiled()
def _likely_error(images: list[jax.Array], spectrum: _Spectrum, weights: jax.Array) -> jax.Array:
    """From the function at the `_nearby` eigenvalues."""
    values, (exact, *others) = spectrum.values, images
    shifts = jnp.maximum(*(jnp.abs(other - exact) for other in others))
    shifts = jnp.where((values == 0) & _zeros_are_exact(spectrum, weights), 0, shifts)
    # Two eigenvectors mix by the rounding over their gap.
    gaps = jnp.maximum(-jnp.diff(values), spectrum.rounding)
    mixing = jnp.abs(jnp.diff(exact)) * jnp.where(gaps > 0, spectrum.rounding / gaps, 0)
    error = jnp.maximum(shifts.max(), mixing.max(initial=0))
    return jnp.where(error == 0, 0, error / exact.max())


def _zeros_are_exact(spectrum: _Spectrum, weights: jax.Array) -> jax.Array:
    """Whether the graph has a connected component for each eigenvalue that was taken for 0.

    Then the rows of those eigenvectors are parallel within a component, and orthogonal between two.
    """
    is_zero = spectrum.values == 0

    def show_components() -> jax.Array:
        rows = spectrum.vectors * is_zero[None]
        rows /= jnp.linalg.norm(rows, axis=1, keepdims=True)
        cosines = rows @ rows.T
        return jnp.all((cosines > 0.9) | ((jnp.abs(cosines) < 0.1) & (weights == 0)))

    return jax.lax.cond(is_zero.sum() > 1, show_components, lambda: jnp.array(True))


def _as_weights(checks: Checks, graph: Any) -> Any:
    n = count_vertices(graph)
    require_room(f"A kernel on {n:,} vertices", 8 * n * n, "Use a smaller graph.")
    if is_networkx(graph) or hasattr(graph, "tocoo"):
        n, sources, targets, values = read_edges("adjacency", graph)
        graph = np.zeros((n, n), float_dtype())
        graph[sources, targets] = values
    weights = as_symmetric(checks, "adjacency", in_vertex_order(graph))
    checks.non_negative("adjacency", weights)
    return weights
