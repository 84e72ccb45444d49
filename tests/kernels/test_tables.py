"""The kernels for mixed tables and fingerprints, and the neural tangent kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.kernels import Categorical, Gaussian, Linear, NeuralTangent, Tanimoto
from kernax.sklearn import KernelRidge

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"time": 1.7e9 + RNG.uniform(0, 9, 12), "shop": np.arange(12) % 3, "size": RNG.normal(size=12)}
)


def gaussian(x, length=1.0):
    return np.exp(-cdist(x, x, "sqeuclidean") / (2 * length**2))


def test_a_mixed_table_by_name_by_number_and_as_a_dict():
    same = TABLE.shop.to_numpy()[:, None] == TABLE.shop.to_numpy()[None]
    expected = gaussian(TABLE[["size", "time"]] / [2, 3]) * same + 2 * gaussian(TABLE[["size"]])

    def kernel(time, shop, size, lengths):
        return Gaussian(lengths).on([size, time]) * Categorical().on(shop) + 2 * Gaussian().on(size)

    named = kernel("time", "shop", "size", {"time": 3, "size": 2})
    assert_allclose(kx.gram(named, TABLE), expected, atol=1e-5)
    assert_allclose(kx.gram(named, TABLE.to_dict("list")), expected, atol=1e-5)
    assert_allclose(kx.gram(kernel(0, 1, -1, [2, 3]), TABLE.to_numpy()), expected, atol=1e-5)
    model = kx.regression.kernel_ridge(named, TABLE, TABLE["size"], ridge=0.1)
    fitted = expected @ np.linalg.solve(expected + 0.1 * np.eye(12), TABLE["size"])
    assert_allclose(model.predict(TABLE[["size", "time", "shop"]]), fitted, atol=1e-4)


def test_timestamps_have_an_origin_beside_columns_that_cannot():
    similarity, shops = 0.5 + np.eye(3), TABLE.shop.to_numpy()
    by_name = pd.Series({"size": True, "shop": False, "time": False})
    kernel = Gaussian(3).on("time") * Categorical(similarity).on("shop") + Linear().on(by_name)
    expected = gaussian(TABLE[["time"]], 3) * similarity[np.ix_(shops, shops)]
    expected += np.outer(TABLE["size"], TABLE["size"])
    assert_allclose(kx.gram(kernel, TABLE), expected, atol=1e-5)
    found = KernelRidge(kernel=kernel).fit(TABLE, shops).dual_coef_
    assert_allclose(found, np.linalg.solve(expected + np.eye(12), shops), atol=1e-6)
    with pytest.raises(kx.NumericalError):  # No one origin is near both groups.
        kx.gram(kernel, TABLE.assign(time=TABLE.time + 1e9 * (np.arange(12) % 2)))


@pytest.mark.parametrize(
    ("columns", "x", "cause"),
    [
        ("age", TABLE, "does not have"),
        ("time", np.ones((2, 2)), "no names"),
        (2, np.ones((2, 2)), "2 features"),
        ([0, "a"], TABLE, "distinct numbers"),
        ([False, False], TABLE, "at least one"),
        ([True, False], TABLE, "of 2, but the points have 3"),
        ([2, -1], TABLE, "distinct columns"),
        (slice(-2, 3), TABLE, "without negative"),
    ],
)
def test_wrong_columns_are_refused(columns, x, cause):
    with pytest.raises(ValueError, match=cause):
        kx.gram(Linear().on(columns), x)


@pytest.mark.parametrize(
    "ids", [np.array([2**30, 2**30 + 1, 5, 2**30]), 1e12 + np.array([0, 1, 5, 0]), [0.0, 1, 5, 0]]
)
def test_ids_are_compared_exactly(ids):
    assert_array_equal(kx.gram(Categorical(), ids)[0], [1, 0, 0, 1])


def test_ids_that_cannot_be_compared_are_refused():
    for ids in ([0.5, 1.0], np.array([0, 2**60, 2**60 + 1])):
        with pytest.raises(ValueError, match=r"whole ids|Rounding"):
            kx.gram(Categorical(), ids)
    with pytest.raises(ValueError, match="whole ids"):
        kx.gram(Categorical().on("shop"), TABLE.assign(shop=2**60 + np.arange(12)))
    model = kx.regression.kernel_ridge(Categorical(np.eye(2)), [0, 1], [2, 4], ridge=1)
    with pytest.raises(ValueError, match=r"known categories, from 0 to 1, but x\[1\] is 2"):
        model.predict([0, 2])
    assert_allclose(jax.jit(model.predict)(jnp.array([1, 2, -1])), [2, np.nan, np.nan], 1e-6)
    for matrix, cause in ([[1, 2], [2, 1]], "semidefinite"), ([[1, 0], [1, 1]], "symmetric"):
        with pytest.raises(ValueError, match=cause):
            kx.gram(Categorical(matrix), [0])


def test_tuning_keeps_a_similarity_semidefinite():
    target = np.array([[1.0, 2], [2, 1]])  # Its nearest semidefinite matrix is 1.5 throughout.
    found = kx.tune(lambda k: jnp.sum((kx.gram(k, [0, 1]) - target) ** 2), Categorical(np.eye(2)))
    assert_allclose(found.params.similarity, 1.5, atol=5e-3)


def test_tanimoto_is_jaccards_index():
    bits = RNG.random((20, 30)) < 0.2
    bits[:2] = False
    assert_allclose(kx.gram(Tanimoto(), bits), 1 - cdist(bits, bits, "jaccard"), atol=1e-6)


@pytest.mark.parametrize("depth", [1, 3])
def test_neural_tangent_is_that_of_a_wide_network(depth):
    x, width, n_networks = RNG.normal(size=(5, 3)), 512, 40

    def empirical(rng):
        layers = [rng.normal(size=(w, width)) for w in [3] + [width] * (depth - 1)]
        inputs, signs = [x], []
        for layer in layers:
            signs.append((inputs[-1] @ layer > 0) * (2 / width) ** 0.5)
            inputs.append(inputs[-1] @ layer * signs[-1])
        total, back = inputs[-1] @ inputs[-1].T, rng.normal(size=width)
        for layer, given, sign in zip(layers[::-1], inputs[-2::-1], signs[::-1], strict=True):
            back = back * sign
            total += (back @ back.T) * (given @ given.T)
            back = back @ layer.T
        return total

    found = np.array([empirical(np.random.default_rng(seed)) for seed in range(n_networks)])
    errors = found.std(axis=0) / n_networks**0.5
    assert np.all(abs(kx.gram(NeuralTangent(depth), x) - found.mean(axis=0)) < 4 * errors)


def test_neural_tangent_has_finite_gradients_at_equal_opposite_and_zero_points():
    x = jnp.array([[1.0, 2], [1, 2], [-1, -2], [0, 0]])
    assert np.isfinite(jax.grad(lambda x: kx.gram(NeuralTangent(2), x).sum())(x)).all()
    assert_allclose(jax.grad(lambda a: NeuralTangent(2)(a, a))(x[0]), 6 * x[0], 1e-6)
