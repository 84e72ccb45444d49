"""Folds for cross-validation, as masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_key, as_size, is_traced, on_host
from kernax._core.inputs.memory import require_room
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_any_axes


@takes_any_axes
def folds(key: jax.Array, y_or_n: ArrayLike, n_folds: int) -> jax.Array:
    """Training masks, `(n_folds, n)`, that hold each row out exactly once.

    Pass a mask to a fit as `weights=`, and score the fit where the mask is false. The folds' sizes
    differ by at most 1. Given `(n,)` labels in place of n, the same holds within every class.
    It takes O(n log n) time, and the key and the labels may be traced.

    >>> y = np.array([0, 0, 0, 0, 1, 1])
    >>> held_out = ~kx.folds(jax.random.key(0), y, 2)
    >>> held_out.sum(axis=1).tolist(), (held_out @ y).tolist()
    ([3, 3], [1, 1])
    """
    key, n_folds = as_key(key), as_size("n_folds", n_folds, minimum=2)
    labels = _as_labels(y_or_n)
    if n_folds > len(labels):
        raise ValueError(f"n_folds must be at most the {len(labels)} rows, but is {n_folds}.")
    what = f"{n_folds:,} masks of {len(labels):,} rows"
    require_room(what, len(labels) * (8 + n_folds // 4), "Use fewer folds.")
    return _stratified_masks(key, labels, n_folds)


def _as_labels(y_or_n: ArrayLike) -> Any:
    """One number a row, which is equal where the labels are.

    >>> _as_labels(["cat", None])
    Traceback (most recent call last):
    TypeError: y_or_n has labels of several types. Fill in any missing ones.
    """
    if np.ma.is_masked(y_or_n):
        raise ValueError("y_or_n has masked labels. Fill them in, or drop their rows.")
    y = on_host(y_or_n)
    if y.ndim == 0:
        n = as_size("The number of rows", y if is_traced(y) else y.item())
        return np.broadcast_to(np.int32(0), n)
    if y.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"y_or_n must be the number of rows or one label a row, but has shape {y.shape}."
        )
    y = y.reshape(len(y))
    try:  # Numbering them keeps apart the labels that 32 bits would merge.
        return y if is_traced(y) else np.unique(y, return_inverse=True)[1].astype(np.int32)
    except TypeError:
        raise TypeError("y_or_n has labels of several types. Fill in any missing ones.") from None


@compiled("n_folds")
def _stratified_masks(key: jax.Array, labels: jax.Array, n_folds: int) -> jax.Array:
    """Shuffle the rows, group them by class, and give them to the folds in turn."""
    n = len(labels)
    shuffle = jax.random.permutation(key, n)
    labels = labels[shuffle]
    by_label = jnp.argsort(labels, stable=True)
    # Classes come in order of first appearance. In sorted order, labels that are all distinct
    # would give the same folds for every key.
    first = by_label[jnp.searchsorted(labels[by_label], labels)]
    order = shuffle[jnp.argsort(first, stable=True)]
    fold = jnp.zeros(n, int).at[order].set(jnp.arange(n) % n_folds)
    return fold[None, :] != jnp.arange(n_folds)[:, None]
