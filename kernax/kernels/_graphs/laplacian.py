"""Kernels between the vertices of one graph."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.arrays import ArrayLike, float_dtype
from kernax._core.blocks import require_room
from kernax._core.checks import Checks
from kernax._core.compile import compiled, exact_products
from kernax._core.status import nan_unless
from kernax.kernels._graphs.adjacency import is_networkx, read_edges
from kernax.kernels._matrix_function import spectrum_of, with_spectrum
from kernax.kernels._precomputed import Precomputed
from kernax.linalg._eigenpairs import as_symmetric


def diffusion(adjacency: Any, time: ArrayLike, *, normalized: bool = False) -> Precomputed:
    """The heat kernel exp(-time · L) on a graph's vertices. See `laplacian_transform`.

    See Kondor and Lafferty, Diffusion Kernels on Graphs and Other Discrete Structures (2002).

    >>> kernel = kx.kernels.diffusion([[0, 1], [1, 0]], np.log(2) / 2)
    >>> print(kx.gram(kernel, [0], [0, 1]).round(4))
    [[0.75 0.25]]
    """
    checks = Checks()
    time = checks.scalar("time", time, allow_zero=True)
    matrix = _as_adjacency(checks, adjacency)
    return Precomputed(_transform(_heat, normalized, matrix, time, checks.valid))


def regularized_laplacian(
    adjacency: Any, strength: ArrayLike, *, normalized: bool = False
) -> Precomputed:
    """The kernel (I + strength · L)⁻¹ on a graph's vertices. See `laplacian_transform`.

    >>> kernel = kx.kernels.regularized_laplacian([[0, 1], [1, 0]], 0.5)
    >>> print(kx.gram(kernel, [0], [0, 1]).round(4))
    [[0.75 0.25]]
    """
    checks = Checks()
    strength = checks.scalar("strength", strength, allow_zero=True)
    matrix = _as_adjacency(checks, adjacency)
    return Precomputed(_transform(_resolvent, normalized, matrix, strength, checks.valid))


@exact_products
def laplacian_transform(
    adjacency: Any, fn: Callable[[jax.Array], jax.Array], *, normalized: bool = False
) -> Precomputed:
    """The kernel Σᵢ fn(λᵢ) vᵢvᵢᵀ over the eigenpairs of a graph's Laplacian L = D - A.

    Its points are the numbers of the vertices. It is dense, and takes O(n³) time. First
    derivatives reach the edge weights, repeated eigenvalues or not, and whatever `fn` closes over.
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
    values, vectors, coupling = _spectrum(_as_adjacency(checks, adjacency), normalized)

    def function(values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(fn(values), values.shape).astype(values.dtype)

    checks.non_negative("fn(eigenvalues)", function(values))
    return Precomputed(nan_unless(checks.valid, with_spectrum(function, values, vectors, coupling)))


def _heat(time: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.exp(-time * values)


def _resolvent(strength: jax.Array, values: jax.Array) -> jax.Array:
    return 1 / (1 + strength * values)


@compiled("function", "normalized")
def _transform(
    function: Any, normalized: bool, adjacency: jax.Array, parameter: jax.Array, valid: Any
) -> jax.Array:
    matrix = with_spectrum(lambda v: function(parameter, v), *_spectrum(adjacency, normalized))
    return nan_unless(valid, matrix)


@compiled("normalized")
def _spectrum(adjacency: jax.Array, normalized: bool) -> tuple[jax.Array, jax.Array, jax.Array]:
    degrees = adjacency.sum(axis=1)
    laplacian = jnp.diag(degrees) - adjacency
    if normalized:
        scales = jax.lax.rsqrt(jnp.where(degrees > 0, degrees, 1))
        laplacian *= scales[:, None] * scales[None, :]
    return spectrum_of(laplacian)


def _as_adjacency(checks: Checks, adjacency: Any) -> Any:
    if is_networkx(adjacency) or hasattr(adjacency, "tocoo"):
        n, sources, targets, weights = read_edges("adjacency", adjacency)
        require_room(f"A kernel on {n:,} vertices", 4 * n * n, "Use a smaller graph.")
        adjacency = np.zeros((n, n), float_dtype())
        adjacency[sources, targets] = weights
    adjacency = as_symmetric(checks, "adjacency", adjacency)
    checks.non_negative("adjacency", adjacency)
    return adjacency
