"""The centres of Nyström ridge regression."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.points import Points, where_rows
from kernax._core.transforms.mesh import gather_rows
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram
from kernax.linalg._internal import search_pivots
from kernax.regression._ridge.falkon import Features, RowSample
from kernax.regression._ridge.problem import Problem


class Basis(NamedTuple):
    centers: Points
    gram: jax.Array
    """Theirs, with the identity's rows for those that are not used."""
    features: Features


def basis_of(
    kernel: Kernel, problem: Problem, indices: jax.Array, intercept: bool, mesh: Mesh | None
) -> Basis:
    """The rows at `indices` as centres. One of weight 0, or at -1, is not used."""
    centers, counts = gather_rows(mesh, (problem.x, problem.weights), indices)
    used = (counts > 0) & (indices >= 0)
    centers = where_rows(used, centers, jax.tree.map(lambda leaf: leaf[0], centers))
    gram = Gram.between(kernel, centers, centers).matrix()
    used &= jnp.diag(gram) != 0
    gram = jnp.where(used[:, None] & used[None, :], gram, jnp.eye(len(used), dtype=gram.dtype))
    between = Gram.between(kernel, problem.x, centers, mesh)
    return Basis(centers, gram, Features(between, problem.weights, jnp.append(used, intercept)))


def spread_centers(
    kernel: Kernel, x: Points, probes: RowSample, m: int, wanted: ArrayLike, mesh: Mesh | None
) -> jax.Array:
    """Up to m of the probes if `wanted`, each where the earlier explain least, and then -1.

    Crowded centres reach outlying rows only through coefficients that cancel. These sit on them.
    """
    pool = probes.indices[: max(4 * m, 3200)]
    gram = Gram.square(kernel, gather_rows(mesh, x, pool))
    live = probes.counts[: len(pool)] > 0

    def columns(indices: jax.Array) -> jax.Array:
        return jnp.where(live[:, None], gram.take(cols=indices).matrix(), 0)

    def search() -> jax.Array:
        pivots = search_pivots(None, columns, jnp.where(live, gram.diagonal, 0), m, 0, True)[1]
        return jnp.where(pivots >= 0, pool[pivots], -1)

    return jax.lax.cond(wanted, search, lambda: jnp.full(m, -1, pool.dtype))
