"""The search for the lowest eigenpairs of a graph's normalised Laplacian, and their derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from kernax._core.implicit import is_differentiated
from kernax._core.status import Info, Status, nan_unless
from kernax.cluster._components import null_vectors
from kernax.cluster._graph import Graph
from kernax.cluster._kernel_graphs import LandmarkGraph
from kernax.linalg._block_iteration import DENSE_SIZE, inner, leading_subspace, rounding_level
from kernax.linalg._cg import Operator
from kernax.linalg._chebyshev import lowest_subspace
from kernax.linalg._eigen_derivative import differentiable_subspace, small_eigenpairs, weight_roots
from kernax.linalg._eigenpairs import eigen_info, largest_entry_signs, solve_eigenpairs

# The eigenvectors cannot resolve a vertex whose degree is below this share of the mean.
_FAINT = 1e-4


class Limits(NamedTuple):
    tol: Any
    max_steps: Any
    valid: Any


class Vertices(NamedTuple):
    present: jax.Array  # whether the weight is positive
    linked: jax.Array  # whether it has an edge to a present vertex
    strengths: jax.Array  # S @ w, or 1 if not linked
    degrees: jax.Array
    mean_degree: jax.Array

    def factors(self, roots: jax.Array) -> jax.Array:
        """D^(-½) W D^(-½) is S with its rows and columns scaled by these, if `roots` is √w."""
        return roots * jnp.where(self.linked, jax.lax.rsqrt(self.strengths), 0)


def lowest_pairs(
    graph: Graph, vertices: Vertices, k: int, limits: Limits
) -> tuple[jax.Array, jax.Array, Info]:
    """The `(k,)` eigenvalues, the `(n, k)` embedding and the outcome."""
    times, constant = jax.jit(graph._multiply), jax.lax.stop_gradient  # One trace for each width.

    def half_laplacian(roots: jax.Array, included: jax.Array) -> tuple[jax.Array, Any]:
        """Its spectrum is in [0, 1]. An isolated vertex is at 0, and one not `included` at 1."""
        diagonal = jnp.where(included, vertices.linked / 2, 1).astype(roots.dtype)[:, None]
        factors = vertices.factors(roots)[:, None]

        def operator(v: jax.Array, sums: jax.Array | None = None) -> jax.Array:
            return diagonal * v - factors / 2 * (times(factors * v) if sums is None else sums)

        return factors, operator

    factors, operator = half_laplacian(jnp.sqrt(constant(graph.weights)), vertices.present)
    vectors, steps = _search(graph, vertices, lambda v: constant(operator(v)), k, limits)

    # For a derivative, vertices of weight 0 join as ghosts with a trace of weight. Each brings an
    # eigenvalue 1, so the answer moves smoothly only if all the wanted ones are below that.
    sums = constant(times(factors * vectors))
    cosines = constant(jnp.sum(factors * vectors * sums, axis=0))  # 1 - λ, but 0 if isolated.
    cosines += jnp.sum(jnp.where(vertices.linked[:, None], 0, vectors**2), axis=0)
    smooth = is_differentiated(vertices.degrees) & (cosines.min() > 1e-3)
    ghosts = smooth & vertices.linked & ~vertices.present
    roots = jnp.sqrt(jnp.where(smooth, 1, graph.weights))
    roots = jnp.where(smooth, weight_roots(graph.weights), roots)
    factors, operator = half_laplacian(roots, vertices.present | ghosts)
    vectors = constant(jnp.where(ghosts[:, None], factors * sums / cosines[None], vectors))
    rounding = rounding_level(jnp.ones((), vectors.dtype), 0)
    vectors = differentiable_subspace(lambda v: v - operator(v), vectors, rounding, ghosts)

    # The pairs come from the Laplacian itself, which keeps the digits of a tiny eigenvalue.
    sums = times(factors * vectors)
    images = operator(vectors, sums)
    rotation, matrix = small_eigenpairs(-inner(vectors, images), 64 * rounding)
    signs = largest_entry_signs(vectors @ rotation)[None]
    rotation, matrix = rotation * signs, -2 * signs.T * matrix * signs
    values, vectors, sums = jnp.diag(matrix), vectors @ rotation, sums @ rotation
    residual = jnp.linalg.norm(constant(images @ rotation - vectors * values[None] / 2), axis=0)
    limits = limits._replace(tol=jnp.maximum(limits.tol, rounding))
    info = eigen_info(residual.max(), steps, **limits._asdict())

    degrees, mean_degree = vertices.degrees[:, None], vertices.mean_degree
    own = vectors * jax.lax.rsqrt(jnp.where(degrees > 0, degrees, mean_degree))
    # Where the degree is tiny, so is the eigenvector's entry, and it has few correct digits.
    faint = vertices.linked[:, None] & (degrees < _FAINT * mean_degree)
    from_neighbors = (sums / vertices.strengths[:, None]) @ gains(matrix)
    embedding = jnp.where(faint, from_neighbors, jnp.where(vertices.present[:, None], own, 0))
    return *nan_unless(info.status != Status.INVALID_INPUT, (values, embedding)), info


def _search(
    graph: Graph, vertices: Vertices, half_laplacian: Operator, k: int, limits: Limits
) -> tuple[jax.Array, jax.Array]:
    """`(n, k)` orthonormal vectors that span the lowest eigenvectors, and the steps taken."""
    n, tol = len(graph.weights), jax.lax.stop_gradient(limits.tol)
    max_steps = jnp.where(limits.valid, limits.max_steps, 0)
    if not graph._sparse or n <= DENSE_SIZE:
        found = leading_subspace(
            lambda v: v - half_laplacian(v), n, k, tol=tol, max_steps=max_steps
        )
        return found.vectors, found.steps
    exact, enough = null_vectors(*jax.lax.stop_gradient((graph, vertices.degrees)), k)
    max_steps = jnp.where(enough, 0, max_steps)
    vectors, steps = lowest_subspace(half_laplacian, n, k, tol=tol, max_steps=max_steps)
    return jnp.where(enough, exact, vectors), steps


def through_landmarks(
    graph: LandmarkGraph, vertices: Vertices, k: int, limits: Limits
) -> tuple[jax.Array, jax.Array, Info]:
    """`lowest_pairs`, from an m × m matrix with the same eigenvalues."""
    small = graph._small_matrix(vertices.factors(weight_roots(graph.weights)))
    pairs = solve_eigenpairs(lambda v: small @ v, len(small), k, **limits._asdict())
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
