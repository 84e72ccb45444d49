"""The search for the lowest eigenpairs of a graph's normalised Laplacian, and their derivatives."""

from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.passes import maxima
from kernax._core.limits import Limits
from kernax._core.status import TOLERABLE_ERROR, Info
from kernax._core.transforms.compile import may_be_differentiated
from kernax._core.transforms.implicit import is_differentiated, with_derivative_of
from kernax.cluster._spectral.components import null_vectors
from kernax.cluster._spectral.eigengap import (
    FAINT,
    leverage,
    refined_pairs,
    span_error,
    value_noise,
)
from kernax.cluster._spectral.graph import Graph
from kernax.cluster._spectral.kernel_graphs import LandmarkGraph
from kernax.linalg._internal import (
    DENSE_SIZE,
    Goal,
    Operator,
    Subspace,
    differentiable_subspace,
    eigen_info,
    inner,
    largest_entry_signs,
    leading_subspace,
    lowest_subspace,
    rounding_level,
    small_eigenpairs,
    solve_eigenpairs,
    weight_roots,
)

_MAX_SWEEPS = 300


class Mode(NamedTuple):
    """The static options of a search."""

    to_cluster: bool
    """Whether the eigenvectors are to be clustered, for which more graphs are refused."""
    thorough: bool = True
    """If not, it leaves out the searches for components and for edges that underflowed."""


class Vertices(NamedTuple):
    present: jax.Array  # whether the weight is positive
    linked: jax.Array  # whether it has an edge to a present vertex
    strengths: jax.Array  # S @ w, or 1 if not linked
    degrees: jax.Array
    mean_degree: jax.Array
    n_present: jax.Array

    def factors(self, roots: jax.Array) -> jax.Array:
        """D^(-½) W D^(-½) is S with its rows and columns scaled by these, if `roots` is √w."""
        return roots * jnp.where(self.linked, jax.lax.rsqrt(self.strengths), 0)


class _HalfLaplacian(NamedTuple):
    """Its spectrum is in [0, 1]. An isolated vertex is at 0, and one not included at 1."""

    diagonal: jax.Array  # (n, 1)
    factors: jax.Array  # (n, 1)

    @classmethod
    def of(cls, vertices: Vertices, roots: jax.Array, included: jax.Array) -> Self:
        diagonal = jnp.where(included, vertices.linked / 2, 1).astype(roots.dtype)
        return cls(diagonal[:, None], vertices.factors(roots)[:, None])

    def image(self, v: jax.Array, sums: jax.Array) -> jax.Array:
        """Its product with v, where `sums` is S @ (`factors` * v)."""
        return self.diagonal * v - self.factors / 2 * sums

    def operator(self, times: Operator) -> Operator:
        return lambda v: self.image(v, times(self.factors * v))


def lowest_pairs(
    graph: Graph, times: Operator, vertices: Vertices, k: int, limits: Limits, mode: Mode
) -> tuple[jax.Array, jax.Array, Info]:
    """The `(k,)` eigenvalues, `(n, k)` embedding and outcome. `times` is S with no derivative."""
    constant, multiply = jax.lax.stop_gradient, jax.jit(graph._multiply)
    roots = jnp.sqrt(constant(graph.weights))
    half = _HalfLaplacian.of(constant(vertices), roots, vertices.present)
    vectors, steps, error = _search(graph, vertices, half.operator(times), k, limits, mode)
    # A Newton step towards orthonormality, since the eigenvalues take on any error in that.
    vectors = 1.5 * vectors - 0.5 * vectors @ inner(vectors, vectors)
    rounding = rounding_level(np.ones((), vectors.dtype), 0)
    if may_be_differentiated():
        half, vectors, added = _with_weightless(graph, times, vertices, half, vectors)
        operator = half.operator(multiply)
        vectors = differentiable_subspace(lambda v: v - operator(v), vectors, rounding, added)

    # The pairs come from the Laplacian itself, which keeps the digits of a tiny eigenvalue.
    scaled = half.factors * vectors
    sums = with_derivative_of(partial(multiply, scaled), times(scaled))
    images = half.image(vectors, sums)
    rotation, matrix = small_eigenpairs(-inner(vectors, images), 64 * rounding)
    signs = largest_entry_signs(vectors @ rotation)[None]
    rotation, matrix = rotation * signs, -2 * signs.T * matrix * signs
    values, vectors, sums = jnp.diag(matrix), vectors @ rotation, sums @ rotation
    residual = jnp.linalg.norm(constant(images @ rotation - vectors * values[None] / 2), axis=0)

    # The degree itself may underflow.
    isolated = jax.lax.rsqrt(vertices.mean_degree)
    own = jax.lax.rsqrt(jnp.where(vertices.present, graph.weights, 1))
    own = jnp.where(vertices.linked, own * jax.lax.rsqrt(vertices.strengths), isolated)
    own = jnp.where(vertices.present[:, None], own[:, None] * vectors, 0)
    # A tiny degree can make a row of the eigenvectors tiny, and it then has few correct digits.
    faint = vertices.linked & (jnp.sum(vectors**2, axis=1) * vertices.n_present < FAINT)
    faint, gain = faint[:, None], gains(matrix)
    embedding = jnp.where(faint, (sums / vertices.strengths[:, None]) @ gain, own)
    refined, row_error = _refine_faint(
        times, *constant((vertices, graph.weights, embedding, faint, jnp.diag(gain)))
    )
    embedding = refined + (embedding - constant(embedding))

    limits = limits.replace(tol=jnp.maximum(limits.tol, rounding))
    error = constant(error + row_error)
    return values, embedding, eigen_info(residual.max(), error, steps, limits)


def _with_weightless(
    graph: Graph, times: Operator, vertices: Vertices, half: _HalfLaplacian, vectors: jax.Array
) -> tuple[_HalfLaplacian, jax.Array, jax.Array]:
    """For a derivative, vertices of weight 0 join the graph with a tiny weight.

    Each brings an eigenvalue 1, so the answer moves smoothly only if all the wanted ones are below
    that. This gives the operator and its eigenvectors with those vertices, and a mask of them.
    """
    sums = times(half.factors * vectors)
    cosines = jnp.sum(half.factors * vectors * sums, axis=0)  # 1 - λ, but 0 if isolated.
    cosines += jnp.sum(jnp.where(vertices.linked[:, None], 0, vectors**2), axis=0)
    smooth = is_differentiated(vertices.degrees) & (cosines.min() > 1e-3)
    added = smooth & vertices.linked & ~vertices.present
    roots = jnp.sqrt(jnp.where(smooth, 1, graph.weights))
    roots = jnp.where(smooth, weight_roots(graph.weights), roots)
    half = _HalfLaplacian.of(vertices, roots, vertices.present | added)
    vectors = jnp.where(added[:, None], half.factors * sums / cosines[None], vectors)
    return half, jax.lax.stop_gradient(vectors), added


def _refine_faint(
    times: Operator, vertices: Vertices, weights: Any, embedding: Any, faint: Any, gain: Any
) -> tuple[jax.Array, jax.Array]:
    """`embedding`, with its `faint` rows right even if their neighbours are faint, and its error.

    Jacobi's iteration for those rows, which most graphs lack, with the others held still.
    """
    (wanted,) = maxima(faint[:, 0] & vertices.present)

    def sweep(state: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, jax.Array]:
        old, _, sweeps = state
        means = times(weights[:, None] * old) / vertices.strengths[:, None]
        new = jnp.where(faint, means * gain[None], old)
        sizes, changes = maxima(jnp.abs(new).T, jnp.abs(new - old).T)
        (change,) = maxima(changes / jnp.where(sizes > 0, sizes, 1))
        return new, change * (sweeps + 1), sweeps + 1  # The error is about that, if it is slow.

    start = jnp.where(faint & wanted, 0, embedding), wanted.astype(gain.dtype), jnp.int32(0)
    rows, error, _ = jax.lax.while_loop(
        lambda s: (s[1] > 1e-3) & (s[2] < _MAX_SWEEPS), sweep, start
    )
    # Near an eigenvalue of 1 the gain magnifies that eigenvalue's rounding, and at 1 there is none.
    magnified = jnp.where(gain == 0, 1, 32 * jnp.finfo(gain.dtype).eps * jnp.abs(gain)).max()
    return rows, error + wanted * magnified


def _search(
    graph: Graph,
    vertices: Vertices,
    half_laplacian: Operator,
    k: int,
    limits: Limits,
    mode: Mode,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`(n, k)` orthonormal vectors that span the lowest eigenvectors, the steps and the error."""
    n, tol = len(graph.weights), jax.lax.stop_gradient(limits.tol)
    max_steps, eps = jnp.where(limits.valid, limits.max_steps, 0), jnp.finfo(tol.dtype).eps
    if not graph._rounded:  # Components are cheap to find here, and may spare the search.
        exact, enough = null_vectors(graph, vertices.degrees, k)
        max_steps = jnp.where(enough, 0, max_steps)
    if graph._sparse and n > DENSE_SIZE:
        vectors, values, steps, error = lowest_subspace(
            half_laplacian, n, k, tol=tol, max_steps=max_steps
        )
        noise = value_noise(vectors, k, values[-1])
    else:
        found = leading_subspace(lambda v: v - half_laplacian(v), n, Goal(k, tol, max_steps, 0))
        (vectors, values, noise), steps = refined_pairs(found, k), found.progress.steps
        error = found.progress.error + eps / jnp.maximum(values[-1] - values[k - 1], eps)
    lever = leverage(vectors, values, k)
    error = span_error(graph, values, k, error, noise, mode.to_cluster, lever)
    if graph._rounded and not mode.thorough:
        return vectors[:, :k], steps, error
    if graph._rounded:
        exact, enough = null_vectors(graph, vertices.degrees, k, error > TOLERABLE_ERROR)
    return jnp.where(enough, exact, vectors[:, :k]), steps, jnp.where(enough, 0, error)


def through_landmarks(
    graph: LandmarkGraph, vertices: Vertices, k: int, limits: Limits, to_cluster: bool
) -> tuple[jax.Array, jax.Array, Info]:
    """`lowest_pairs`, from an m × m matrix with the same eigenvalues."""
    small = graph._small_matrix(vertices.factors(weight_roots(graph.weights)))

    def doubt(found: Subspace) -> Any:
        values, noise = 1 - found.values, 4 * jnp.finfo(small.dtype).eps
        lever = leverage(found.vectors, values, k)  # A point's row is a mixture of landmarks' rows.
        return span_error(graph, values, k, found.progress.error, noise, to_cluster, lever)

    pairs = solve_eigenpairs(lambda v: small @ v, len(small), k, limits, doubt=doubt)
    inverses = jnp.where(vertices.linked, 1 / vertices.strengths, 0)
    return 1 - pairs.eigenvalues, graph._from_landmarks(inverses, pairs.scaled(-0.5)), pairs.info


def gains(matrix: jax.Array) -> jax.Array:
    """(I - Λ)⁻¹, or 0 where a vertex's neighbours say nothing about it.

    Λ is diagonal, but between equal eigenvalues its derivative is not.
    """
    values = jnp.diag(matrix)
    silent = jnp.abs(1 - values) < 1e-4
    each = jnp.where(silent, 0, 1 / jnp.where(silent, 1, 1 - values))
    return jnp.diag(each) + each[:, None] * (matrix - jnp.diag(values)) * each[None]
