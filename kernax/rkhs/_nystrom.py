"""Features from a kernel's values at a few of the points."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import matmul
from kernax._backend.loops import solve_apart
from kernax._backend.sizes import tile_shape
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.checks import Checks, require_choice
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_points, count, is_encoded, rows_at
from kernax._core.numerics.sampling import draw_distinct
from kernax._core.record import data
from kernax._core.status import Info, has_answer, make_info, nan_unless, report
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram, Sample, check_sample, takes_points, usable_sample
from kernax.linalg._internal import inverse_root, search_pivots
from kernax.rkhs._function import Function

# A feature that is rebuilt no better than this share of its range is lost.
_LOST = 0.03


class NystromFeatures(Fitted):
    """The result of `nystrom_features`. Call it on m points for `(m, n_centers)` features."""

    function: Function
    """The features, as functions on the centres."""
    centers: jax.Array = data()
    """Their row numbers. If the rows or the rank ran out, the last are -1 and give zeros."""
    info: Info
    """`info.residual` is the share of the weighted Gram matrix's trace that is left out."""

    def __call__(self, x: Points) -> jax.Array:
        n, m = count(as_points("x", x, allow_empty=True)), self.centers.shape[-1]
        require_room_for_features(n, m)
        return self.function(x)


def require_room_for_features(n: int, m: int) -> None:
    require_room(f"{m:,} features for each of {n:,} points", n * m, "Pass fewer points at a time.")


@takes_points()
def nystrom_features(
    key: jax.Array,
    kernel: Kernel,
    x: Points,
    n_centers: int,
    *,
    weights: ArrayLike | None = None,
    method: str = "pivoted",
) -> NystromFeatures:
    """A map z with z(a)·z(b) = k(a, C) K(C, C)⁺ k(C, b), for centres C chosen among the points.

    It works for every kernel, and is exact at the centres. For m centres it takes O(nm) kernel
    values and O(nm²) time. Derivatives hold the choice of centres fixed. A kernel such as `Linear`
    is refused if rounding hides one feature of the points behind far larger ones.
    See Williams and Seeger, Using the Nyström Method to Speed Up Kernel Machines (2001).

    Args:
        key: a random key.
        kernel: any kernel.
        x: the n points.
        n_centers: the number of centres, and so of features.
        weights: `(n,)` counts. A row of weight 0 is never a centre.
        method: "pivoted" draws each centre where the earlier ones leave most unexplained, by
            `kx.linalg.pivoted_cholesky`, in O(nm) memory. "uniform" draws distinct rows in
            proportion to their weights, in O(n + m²) memory, and may miss small clusters.

    >>> kernel, x = kx.kernels.Gaussian(), np.array([0.0, 0.0, 0.0, 9.0])
    >>> z = kx.rkhs.nystrom_features(jax.random.key(0), kernel, x, 2)(x)
    >>> bool(jnp.allclose(z @ z.T, kx.gram(kernel, x), atol=1e-6))
    True
    """
    checks = Checks()
    require_choice("method", method, ("pivoted", "uniform"))
    sample = check_sample(checks, kernel, x, weights)
    n, m = count(sample.x), as_size("n_centers", n_centers)
    if m > n:
        raise ValueError(f"n_centers must be at most the {n} rows, but is {m}.")
    require_room(f"A fit on {m:,} centres", 6 * m * m, "Lower n_centers.")
    if method == "pivoted":
        require_room(f"A {n:,} × {m:,} factor", 2 * n * m, 'method="uniform" does not store one.')
    features = _fit(as_key(key), kernel, sample, m, method, checks.valid)
    cause = (
        "Either rounding hides a feature behind far larger ones or an offset, so standardise the "
        "points or enable jax_enable_x64, or the kernel is not positive semidefinite."
    )
    report("nystrom_features", features, cause)
    return features


@compiled("m", "method")
def _fit(
    key: jax.Array, kernel: Kernel, sample: Sample, m: int, method: str, valid: ArrayLike
) -> NystromFeatures:
    (x, _, _), valid = usable_sample(kernel, sample, valid)
    shares = jax.lax.stop_gradient(sample.weights / sample.weights.sum())
    gram = Gram.square(kernel, x)
    diagonal, steps, indefinite = shares * gram.diagonal, jnp.int32(0), jnp.array(False)

    if method == "uniform":
        centers = draw_distinct(key, shares, m)
        centers = jnp.where(shares[centers] > 0, centers, -1).astype(np.int32)
    else:

        def columns(indices: jax.Array) -> jax.Array:
            scales = jnp.sqrt(shares)[:, None] * jnp.sqrt(shares[indices])[None, :]
            return scales * gram.take(cols=indices).matrix()

        _, centers, search = solve_apart(lambda: search_pivots(key, columns, diagonal, m, 0, valid))
        steps, indefinite = search.steps, search.refused

    used = centers >= 0
    indices = jnp.where(used, centers, jnp.argmax(shares))
    chosen = gram.take(cols=indices)
    matrix = chosen.take(rows=indices).matrix() * (used[:, None] & used[None, :])
    root, sound = inverse_root(matrix)

    def explained(band: Gram) -> jax.Array:
        return jnp.sum(matmul(band.matrix(), root) ** 2, axis=1)

    trace = diagonal.sum()
    left = jnp.abs(trace - shares @ chosen.map_rows(explained, height=tile_shape()[1]))
    valid &= jnp.isfinite(left)
    factors = gram.factors()
    # Check only vectors for a lost feature. Those of strings and graphs may rightly be tiny.
    if factors and not any(map(is_encoded, jax.tree.leaves(x, is_encoded))):
        spanned = (method == "pivoted") & ~used.all()  # The search found nothing more to explain.
        exact = jnp.full(count(x), spanned).at[indices].set(True) & (shares > 0)
        sound &= _keeps_features(*factors, indices, root, shares > 0, exact)
    info = make_info(
        valid=valid,
        converged=True,
        refused=~sound | indefinite,
        steps=steps,
        residual=left / jnp.where(trace > 0, trace, 1),
    )
    function = Function(kernel, rows_at(x, indices), nan_unless(has_answer(info), root))
    return NystromFeatures(function, jnp.where(has_answer(info), centers, -1), info)


def _keeps_features(
    left: jax.Array, right: jax.Array, centers: jax.Array, root: jax.Array, live: Any, exact: Any
) -> jax.Array:
    """For K = left rightᵀ, whether z gives back each column of `left` on the rows `exact`."""
    there, back = right[centers].T @ root, root.T @ left[centers]
    errors = map_blocks(lambda some: some @ there @ back - some, left, tile_shape()[1])
    first = left[centers[0]]
    ranges = jnp.abs(left - first[None]).max(axis=0, where=live[:, None], initial=0)
    constant = ranges <= 4 * jnp.finfo(left.dtype).eps * jnp.abs(first)
    allowed = _LOST * jnp.where(constant, jnp.abs(first), ranges)
    return jnp.all(jnp.abs(errors) <= allowed[None], where=exact[:, None])
