"""Grouped and nested folds."""

import jax
import numpy as np
import pandas as pd
import pytest

import kernax as kx

KEY = jax.random.key(0)


@pytest.mark.parametrize("seed", range(5))
def test_a_group_is_held_out_whole_and_classes_are_balanced(seed):
    rng = np.random.default_rng(seed)
    groups = rng.geometric(0.05, 200)
    y = groups % 3
    held = ~np.asarray(kx.folds(jax.random.key(seed), y, 4, groups=groups.astype(str)))
    assert np.all(held.sum(axis=0) == 1)
    assert np.all(pd.Series(held.argmax(axis=0)).groupby(groups).nunique() == 1)
    for c in range(3):
        assert np.ptp(held[:, y == c].sum(axis=1)) <= np.bincount(groups[y == c]).max()
    assert not np.array_equal(~held, kx.folds(jax.random.key(9), y, 4, groups=groups))


@pytest.mark.parametrize("groups", [None, np.arange(60) // 2])
def test_folds_nest(groups):
    y = np.arange(60) // 30
    outer = kx.folds(KEY, y, 3, groups=groups)
    inner = jax.vmap(lambda rows: kx.folds(KEY, y, 5, groups=groups, weights=rows))(outer)
    assert not np.any(inner & ~outer[:, None])
    held = np.asarray(outer[:, None] & ~inner)
    assert np.array_equal(held.sum(axis=1), outer)
    assert np.all(held @ y == 4)
    assert np.all(held @ (1 - y) == 4)


def test_an_empty_fold_is_refused():
    groups = np.arange(12) % 3
    with pytest.raises(ValueError, match="only 2 groups"):
        kx.folds(KEY, 12, 3, groups=groups, weights=groups > 0)
    assert not jax.jit(lambda groups: kx.folds(KEY, 12, 4, groups=groups))(groups).any()
    with pytest.raises(ValueError, match="missing"):
        kx.folds(KEY, 3, 2, groups=[0, 1, np.nan])
    with pytest.raises(ValueError, match="one label a row"):
        kx.folds(KEY, 13, 3, groups=groups)
