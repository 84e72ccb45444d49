"""Cheap random numbers from a key, and random choices of an arm.

A step of a simulation takes about as long as one call of Threefry, so the built-in policies and
environments hash the key's two words with a counter instead. `index` tells the arms apart and
`salt` the different draws of one step.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend.bandits.arms import argmax_by_rank, computed_once
from kernax._core.inputs.arrays import ArrayLike, PyTree, as_array, as_key, float_dtype, is_traced
from kernax._core.numerics.hashing import GOLDEN, mix
from kernax._core.transforms.compile import standard_modes
from kernax._core.transforms.programs import bounded_jit

_TIE_SALT = 255


def _hash(words: ArrayLike, index: ArrayLike, salt: ArrayLike) -> ArrayLike:
    """In NumPy if `words` is a NumPy array, which spares the set-up a compilation."""
    xp = np if isinstance(words, np.ndarray) and not is_traced(index) else jnp
    index, salt = (xp.asarray(counter).astype(np.uint32) for counter in (index, salt))
    with np.errstate(over="ignore"):
        inner = mix(words[1] + index * GOLDEN)
        return mix(inner + words[0] + salt * np.uint32(0x7F4A7C15))


def checksum(words: ArrayLike) -> ArrayLike:
    """One word that changes with any of `words`, `(n,)`, and with their order."""
    return _hash(words[None].repeat(2, axis=0), np.arange(len(words)), 0).sum(dtype=np.uint32)


def key_words(key: jax.Array) -> jax.Array:
    """Two words that stand for `key`, whatever its generator."""
    key = as_key(key)
    words = jax.random.key_data(key)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), np.uint32)


def as_threefry(words: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def derive(words: ArrayLike, index: ArrayLike, salt: int = 0) -> ArrayLike:
    """The words of a new key, on a last axis. No two values of `index` give the same."""
    salts = np.array([2 * salt, 2 * salt + 1]) + 1024
    if np.ndim(index) == 0:
        return _hash(words, index, salts)
    return _hash(words, index[:, None], salts[None])


def fold_in(key: jax.Array, index: ArrayLike) -> jax.Array:
    return as_threefry(derive(key_words(key), index))


def bits(key: jax.Array, index: ArrayLike = 0, salt: int = 0) -> jax.Array:
    """32 random bits for each element of `index`."""
    return _hash(key_words(key), index, salt)


def uniform(key: jax.Array, index: ArrayLike = 0, salt: int = 0) -> jax.Array:
    """Uniform on (0, 1), with a resolution of 2⁻³¹ near 0."""
    dtype = float_dtype()
    steps = (bits(key, index, salt) >> 1).astype(np.int32).astype(dtype)
    return jnp.minimum((steps + 0.5) * 2.0**-31, 1 - np.finfo(dtype).epsneg)


def normal(key: jax.Array, index: ArrayLike = 0, salt: int = 0) -> jax.Array:
    """Standard normal, by inversion of 24 bits. It lies within ±5.42."""
    odd = (bits(key, index, salt).astype(np.int32) >> 7) | 1
    return 2**0.5 * lax.erf_inv(odd.astype(float_dtype()) * 2.0**-24)


@standard_modes
def random_argmax(key: jax.Array, values: ArrayLike) -> jax.Array:
    """The index of the largest of `values`, `(n,)`, with ties broken uniformly at random.

    It is -1 if any value is NaN, and `simulate` reports that arm as invalid.

    >>> keys = jax.random.split(jax.random.key(0), 100)
    >>> chosen = jax.vmap(lambda key: kx.bandits.random_argmax(key, [1.0, 0.0, 1.0]))(keys)
    >>> np.unique(chosen).tolist()
    [0, 2]
    """
    values = jnp.asarray(as_array("values", values))
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"values must have shape (n,) with n > 0, but has shape {values.shape}.")
    values = values.astype(np.int32) if values.dtype == bool else values
    labels = np.arange(len(values), dtype=np.int32)
    values, word = computed_once((values, bits(key, salt=_TIE_SALT) | 1))
    # The multiples of one random word by fixed, unrelated odd numbers are as good as a hash each.
    ranks = (word * (mix(labels.astype(np.uint32) + GOLDEN) | 1)).astype(np.int32)
    if jnp.issubdtype(values.dtype, jnp.floating):
        ranks = ranks & -2 | 2  # As in release 0.1, whose paused runs must break ties alike.
    largest, label = argmax_by_rank(values, ranks, jnp.asarray(labels))
    return jnp.where(jnp.isnan(largest), -1, label)


def among_best(values: jax.Array) -> jax.Array:
    """The distribution of `random_argmax`."""
    values = lax.optimization_barrier(lax.stop_gradient(values))  # So both uses round alike.
    best = computed_once(values) == values.max()
    return best / best.sum(dtype=float)


def certainly(arm: jax.Array, n_arms: int) -> jax.Array:
    """The distribution that has only this arm."""
    return (jnp.arange(n_arms) == arm).astype(float)


def random_top(key: jax.Array, values: jax.Array, size: int) -> jax.Array:
    """The indices of the `size` largest `values`, with ties broken as by `random_argmax`."""

    def take(left: jax.Array, turn: jax.Array) -> tuple[jax.Array, jax.Array]:
        index = random_argmax(fold_in(key, turn), left)
        return jnp.where(jnp.arange(len(left)) == index, -jnp.inf, left), index

    values = jnp.maximum(values, jnp.finfo(values.dtype).min)
    return lax.scan(take, values, jnp.arange(size, dtype=np.int32), unroll=4)[1]


def redraw(coin: jax.Array) -> jax.Array:
    """A uniform number that is as good as independent of this one. NaN stays NaN."""
    fresh = (mix((coin * 2.0**30).astype(np.int32).astype(np.uint32) + GOLDEN) >> 9).astype(
        np.int32
    )
    return jnp.where(jnp.isnan(coin), jnp.nan, (fresh.astype(coin.dtype) + 0.5) * 2.0**-23)


@bounded_jit  # By hand, its loop would be compiled at every call.
def invert_weights(weights: jax.Array, level: jax.Array) -> jax.Array:
    """The last index of positive weight whose predecessors weigh at most `level` together.

    For a uniform level this draws from the distribution `weights`. An index whose weight is 0,
    or too small to move the sum, is never drawn, even if rounding leaves the total below the level.
    It is -1 if a weight is NaN.
    """

    def visit(carry: PyTree, entry: PyTree) -> tuple[PyTree, None]:
        (before, chosen), (index, weight) = carry, entry
        after = before + weight
        return (after, jnp.where((after > before) & (before <= level), index, chosen)), None

    start = jnp.zeros((), weights.dtype), jnp.int32(-1)
    indices = np.arange(len(weights), dtype=np.int32)
    (total, chosen), _ = lax.scan(visit, start, (indices, weights), unroll=16)
    return jnp.where(total > 0, chosen, -1)


def draw(key: jax.Array, probabilities: jax.Array) -> jax.Array:
    """An index drawn from the distribution `probabilities`."""
    return invert_weights(probabilities, uniform(key))
