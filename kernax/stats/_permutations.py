"""Random rearrangements of the rows, and the p-values that they give.

Rows of weight 0 neither move nor use up random numbers, so a key gives the same test with them as
without them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points
from kernax._core.record import Record
from kernax._core.status import TOLERABLE_ERROR, Info, Status, has_answer, make_info, nan_unless
from kernax._core.transforms.blocks import map_blocks, n_blocks
from kernax.kernels._internal import BLURRED, differs_from, with_error

# Rearrangements are held this many entries at a time, but enough of them to repay a kernel's tile.
_ENTRIES, _FEWEST = 2**23, 128
# Statistics that differ by less than this many roundings are tied.
_ROUNDINGS = 32
# Statistics that all lie within this many tolerances are tied by rounding, and not by symmetry,
_TOLERANCES = 100
# unless there are so few that they may agree by chance.
_FEW = 20

UNRESOLVED = (
    f"{BLURRED} If instead the kernel is so narrow that all its values are 0, use a wider one, "
    "such as that of kx.kernels.median_lengthscale."
)


class PermutationTest(Record):
    """The outcome of a permutation test. Its numbers are NaN if a traced one failed."""

    statistic: jax.Array
    p_value: jax.Array
    """(1 + b) / (1 + n_permutations), where b permutations reach the statistic or tie with it."""
    null_distribution: jax.Array
    """`(n_permutations,)`, the statistic of each permutation."""
    info: Info
    """`info.residual` is about the relative error that rounding leaves in the statistics."""

    @classmethod
    def _from_version1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        failed = np.isnan(np.asarray(fields["p_value"]))
        status: Any = np.where(failed, Status.INVALID_INPUT, Status.CONVERGED).astype(np.int32)
        residual: ArrayLike = np.where(failed, np.nan, 0).astype(np.float32)
        return fields | {"info": Info(status, 0 * status, residual)}


def as_n_permutations(n_permutations: int, n_kernels: int = 1, name: str = "n_permutations") -> int:
    count = as_size(name, n_permutations)
    require_room(f"{count:,} permutations", (8 + 3 * n_kernels) * count, f"Lower {name}.")
    if count >= 2**31 - 1:
        raise ValueError(f"{name} must be below 2³¹ - 1, but is {count:,}.")
    return count


def over_permutations(
    statistics: Callable[[jax.Array], jax.Array], n_permutations: int, n: int
) -> jax.Array:
    """`statistics` of blocks of the numbers from 0 to `n_permutations`, where 0 is the identity.

    The observed statistic thus meets the same arithmetic as those that it is ranked among.
    """
    numbers = jnp.arange(n_permutations + 1, dtype=np.int32)
    return map_blocks(statistics, numbers, max(_FEWEST, _ENTRIES // n))


def relabelings(key: jax.Array, numbers: jax.Array, first: jax.Array, live: jax.Array) -> jax.Array:
    """`(n, p)` shuffles of the mask `first` among the `live` rows.

    Knuth's selection sampling takes one pass over the rows, where a shuffle would sort them.
    """
    bits = jax.vmap(lambda i: _bits(key, i, live.shape), out_axes=1)(numbers)
    before = jnp.cumsum(live, dtype=np.int32) - live
    left = jnp.maximum(live.sum(dtype=np.int32) - before, 1).astype(np.uint32)
    draws = (bits[before] % left[:, None]).astype(np.int32)

    def choose(wanted: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        draw, is_live = row
        chosen = is_live & (draw < wanted)
        return wanted - chosen, chosen

    wanted = jnp.full(len(numbers), jnp.sum(first & live), np.int32)
    _, chosen = jax.lax.scan(choose, wanted, (draws, live))
    return jnp.where(live[:, None] & (numbers > 0)[None, :], chosen, first[:, None])


def shuffled_first(key: jax.Array, number: ArrayLike, live: jax.Array) -> jax.Array:
    """The numbers of the `live` rows in random order, and then those of the others."""
    order = _live_first(live)
    bits = _bits(key, number, (len(live), 2))  # 32 bits would tie among 10⁵ rows.
    bits = jnp.where(live[order][:, None], bits, np.uint32(2**32 - 1))
    return jax.lax.sort((bits[:, 0], bits[:, 1], order), num_keys=2)[2]


def permutations(key: jax.Array, numbers: jax.Array, live: jax.Array) -> jax.Array:
    """`(n, p)` permutations that move only the `live` rows."""
    shuffles = jax.vmap(lambda i: shuffled_first(key, i, live), out_axes=1)(numbers)
    moved = jnp.zeros_like(shuffles).at[_live_first(live)].set(shuffles, unique_indices=True)
    return jnp.where((numbers > 0)[None, :], moved, jnp.arange(len(live), dtype=np.int32)[:, None])


def random_signs(key: jax.Array, numbers: jax.Array, live: jax.Array) -> jax.Array:
    """`(n, p)` of 1 and -1, for a wild bootstrap."""
    bits = jax.vmap(lambda i: _bits(key, i, (n_blocks(len(live), 32),)), out_axes=1)(numbers)
    places = (jnp.cumsum(live) - live).astype(np.uint32)
    flips = (bits[places // 32] >> (places % 32)[:, None]) & 1
    return jnp.where((flips == 1) & (numbers > 0)[None], -1.0, 1.0)


def tie_tolerance(statistics: jax.Array, size: ArrayLike) -> jax.Array:
    """How far apart equal statistics may be computed, if they are differences of this `size`."""
    largest = jnp.abs(statistics).max()
    return _ROUNDINGS * jnp.finfo(statistics.dtype).eps * (size + largest)


def is_varied(x: Points, weights: jax.Array, rows: int = 3) -> jax.Array:
    """Whether 2 or 3 `rows` differ. With fewer than 3, all permutations may well tie exactly."""
    others = (weights > 0) & differs_from(x, weights.argmax()[None])
    return jnp.any(others if rows == 2 else others & differs_from(x, others.argmax()[None]))


def rank_test(
    statistics: jax.Array, tolerance: jax.Array, valid: Any, error: jax.Array, varied: jax.Array
) -> PermutationTest:
    """The test whose observed statistic comes first. Ties count against it.

    `error` is the statistics' relative error, and `varied` says that they should not all be tied.
    """
    reached, n = jnp.sum(statistics >= statistics[0] - tolerance), len(statistics)
    # From a table, since a device's division may round 50 / 1000 to more than 0.05.
    p_value = jnp.take((np.arange(n + 1) / n).astype(statistics.dtype), reached)
    gaps = jnp.abs(statistics[1:] - statistics[0])
    tied = jnp.mean(gaps <= tolerance, dtype=error.dtype)
    crowded = varied & (n >= _FEW) & (gaps.max() <= _TOLERANCES * tolerance)
    error = jnp.maximum(error, jnp.where(crowded & (tied > TOLERABLE_ERROR), tied, 0))
    valid &= jnp.isfinite(statistics + tolerance).all()
    info = with_error(make_info(valid=valid, converged=True, steps=0, residual=error), error)
    return PermutationTest(
        *nan_unless(has_answer(info), (statistics[0], p_value, statistics[1:])), info
    )


def _live_first(live: jax.Array) -> jax.Array:
    # A sort compiles to one routine, where `marked_first` takes ten.
    return jnp.argsort(~live, stable=True).astype(np.int32)


def _bits(key: jax.Array, number: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    """Each entry depends on its place alone. `jax.random.bits` promises that only under a flag."""
    if str(jax.random.key_impl(key)) != "threefry2x32":
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl="threefry2x32")
    places = jnp.arange(np.prod(shape), dtype=np.uint32)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, number), places)
    words = jax.random.key_data(keys)
    return (words[:, 0] ^ words[:, 1]).reshape(shape)
