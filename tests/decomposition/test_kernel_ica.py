import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import FastICA

import kernax as kx
from kernax.decomposition import kernel_ica

KEY, SHAPE = jax.random.key(0), (2100, 3)
SOURCES = {
    "sub-Gaussian": lambda rng: rng.uniform(size=SHAPE),
    "super-Gaussian": lambda rng: rng.laplace(size=SHAPE),
    "skewed": lambda rng: rng.exponential(size=SHAPE),
    "many modes": lambda rng: rng.integers(4, size=SHAPE) + 0.15 * rng.normal(size=SHAPE),
}

pytestmark = pytest.mark.optimized


def mixed(kind, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(3, 3))
    return SOURCES[kind](rng) @ mixing.T, mixing


def amari(unmixing, mixing):
    p = np.abs(np.asarray(unmixing) @ mixing)
    return (np.mean(p.sum(0) / p.max(0)) + np.mean(p.sum(1) / p.max(1)) - 2) / (2 * len(p) - 2)


@pytest.mark.parametrize("kind", SOURCES)
def test_amari_error_is_no_worse_than_fastica(kind):
    errors = []
    for seed in range(10):
        x, mixing = mixed(kind, seed)
        ours, peer = kernel_ica(jax.random.key(seed), x), FastICA(random_state=seed).fit(x)
        errors.append([amari(ours.unmixing, mixing), amari(peer.components_, mixing)])
    ours, peers = np.mean(errors, axis=0)
    assert ours <= peers


def test_sources_are_white_and_ignore_units_and_keys():
    x, _ = mixed("skewed")
    model = kernel_ica(KEY, x)
    sources = np.float64(model.transform(x))
    assert_allclose(sources.T @ sources / len(x), np.eye(3), atol=1e-4)
    assert_allclose(sources @ model.mixing.T + model.mean[None], x, atol=1e-4)
    x = x * [1e6, 1, 1e-6] + [0, 100, 0]
    others = np.float64(kernel_ica(jax.random.key(1), x).transform(x))
    assert_allclose(np.abs(sources.T @ others / len(x)).max(0), 1, atol=1e-4)


@pytest.mark.parametrize("slopes", [(0, 0), (1, -2)])
def test_more_sources_than_the_rank_are_refused(slopes):
    x, _ = mixed("skewed")
    x[:, 2] = x[:, :2] @ slopes + 0.1
    with pytest.raises(kx.NumericalError, match="fewer than 3 directions") as caught:
        kernel_ica(KEY, x)
    assert np.isnan(caught.value.result.unmixing).all()


@pytest.mark.slow
def test_fewer_sources_than_features():
    mixing = np.random.default_rng(0).normal(size=(4, 2))
    x = np.random.default_rng(1).exponential(size=(500, 2)) @ mixing.T
    assert amari(kernel_ica(KEY, x, 2).unmixing, mixing) < 0.05
    with pytest.raises(ValueError, match="at most the 4 features"):
        kernel_ica(KEY, x, 5)
