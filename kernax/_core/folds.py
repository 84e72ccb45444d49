"""Folds for cross-validation, as masks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import require_paired_rows
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size, is_traced, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.weights import as_weights
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_any_axes


@takes_any_axes
def folds(
    key: jax.Array,
    y_or_n: ArrayLike,
    n_folds: int,
    *,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Training masks, `(n_folds, n)`, that hold each row out exactly once.

    Pass a mask to a fit as `weights=`, and score the fit where the mask is false. The folds' sizes
    differ by at most 1. Given `(n,)` labels in place of n, the same holds within every class.
    It takes O(n log n) time. Traced arguments that leave a fold empty give masks with no rows,
    which every fit refuses.

    Args:
        key: a random key.
        y_or_n: `(n,)` labels, or n.
        n_folds: how many folds.
        groups: `(n,)` labels of groups that are held out whole. Each counts as of its commonest
            class, and within a class the folds then differ by at most its largest group.
        weights: `(n,)`. A row of weight 0 is in no fold, and is false in every mask. So an outer
            mask gives the inner folds of a nested search, which hold out `outer & ~inner`.

    >>> y = np.array([0, 0, 0, 0, 1, 1])
    >>> held_out = ~kx.folds(jax.random.key(0), y, 2)
    >>> held_out.sum(axis=1).tolist(), (held_out @ y).tolist()
    ([3, 3], [1, 1])
    """
    require_paired_rows({"y_or_n": y_or_n, "groups": groups, "weights": weights}, "y_or_n")
    key, n_folds = as_key(key), as_size("n_folds", n_folds, minimum=2)
    labels, checks = _as_labels(y_or_n), Checks()
    if n_folds > (n := len(labels)):
        raise ValueError(f"n_folds must be at most the {n} rows, but is {n_folds}.")
    require_room(f"{n_folds:,} masks of {n:,} rows", n * (8 + n_folds // 4), "Use fewer folds.")
    used = as_weights(checks, weights, n) > 0
    if groups is not None:
        groups = _as_groups(checks, groups, used)
    masks, n_units = _masks(key, labels, groups, used, checks.valid, n_folds)
    Checks().require(
        n_units >= n_folds,
        lambda: (
            f"{n_folds} folds would leave one empty, since there are only {n_units} "
            f"{'rows' if groups is None else 'groups'} of positive weight. Lower n_folds."
        ),
    )
    return masks


def _as_groups(checks: Checks, groups: ArrayLike, used: Any) -> Any:
    if np.shape(groups) not in (used.shape, (*used.shape, 1)):
        raise ValueError(
            f"groups must have one label a row, shape {used.shape}, but has {np.shape(groups)}."
        )
    codes, given = _as_labels(groups, "groups"), on_host(groups).reshape(used.shape)
    checks.require((given == given) | ~used, "groups has missing labels. Fill them in.")
    return codes


def _as_labels(y_or_n: ArrayLike, name: str = "y_or_n") -> Any:
    """One number a row, which is equal where the labels are.

    >>> _as_labels(["cat", None])
    Traceback (most recent call last):
    TypeError: y_or_n has labels of several types. Fill in any missing ones.
    """
    if np.ma.is_masked(y_or_n):
        raise ValueError(f"{name} has masked labels. Fill them in, or drop their rows.")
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
        raise TypeError(f"{name} has labels of several types. Fill in any missing ones.") from None


@compiled("n_folds")
def _masks(
    key: jax.Array, labels: jax.Array, groups: Any, used: jax.Array, valid: Any, n_folds: int
) -> tuple[jax.Array, jax.Array]:
    """The masks, and the number of rows or groups that were dealt out."""
    if groups is None:
        fold, n_units = _deal_rows(key, labels, used, n_folds), used.sum()
    else:
        fold, n_units = _deal_groups(key, labels, groups, used, n_folds)
    used &= valid & (n_units >= n_folds)
    return (fold[None, :] != jnp.arange(n_folds)[:, None]) & used[None, :], n_units


def _deal_rows(key: jax.Array, labels: jax.Array, used: jax.Array, n_folds: int) -> jax.Array:
    """Shuffle the rows, group them by class, and give them to the folds in turn."""
    n = len(labels)
    shuffle = jax.random.permutation(key, n)
    # Classes come in order of first appearance. In sorted order, labels that are all distinct
    # would give the same folds for every key.
    first = jnp.where(used[shuffle], _first_equal(labels[shuffle]), n)
    order = shuffle[jnp.argsort(first, stable=True)]
    return jnp.zeros(n, int).at[order].set(jnp.arange(n) % n_folds)


def _deal_groups(
    key: jax.Array, labels: jax.Array, groups: jax.Array, used: jax.Array, n_folds: int
) -> tuple[jax.Array, jax.Array]:
    """Class by class, give each group to the fold with least of that class, large first."""
    n = len(labels)
    labels, groups = _first_equal(labels), _first_equal(groups)
    sizes = jnp.zeros(n, int).at[groups].add(used.astype(int))
    order = jnp.lexsort((labels, groups))
    starts = (jnp.diff(groups[order], prepend=-1) != 0) | (jnp.diff(labels[order], prepend=-1) != 0)
    cells = jnp.zeros(n, int).at[order].set(jnp.cumsum(starts) - 1)  # A group's rows of one class.
    votes = jnp.zeros(n, int).at[cells].add(used.astype(int))[cells]
    wins = votes == jnp.zeros(n, int).at[groups].max(votes)[groups]
    classes = jnp.zeros(n, int).at[groups].max(jnp.where(wins, labels, 0))
    # Sizes are blurred, so that another key gives other folds.
    order = jnp.lexsort((-sizes * jax.random.uniform(key, (n,), minval=0.25), classes))

    def give(loads: Any, group: Any) -> tuple[Any, jax.Array]:
        (of_class, total), (size, is_first) = loads, group
        of_class = jnp.where(is_first, 0, of_class)
        fold = jnp.where(of_class == of_class.min(), total, n + 1).argmin()
        added = size * (jnp.arange(n_folds) == fold)
        return (of_class + added, total + added), fold

    queue = sizes[order], jnp.diff(classes[order], prepend=-1) != 0
    folds = jax.lax.scan(give, (jnp.zeros(n_folds, int),) * 2, queue)[1]
    return jnp.zeros(n, int).at[order].set(folds)[groups], jnp.sum(sizes > 0)


def _first_equal(labels: jax.Array) -> jax.Array:
    """For each row, the first that has its label."""
    order = jnp.argsort(labels, stable=True)
    return order[jnp.searchsorted(labels[order], labels)]
