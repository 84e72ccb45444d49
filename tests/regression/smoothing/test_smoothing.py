import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.kernels import Gaussian, Laplacian
from kernax.regression import local_linear, nadaraya_watson

_rng = np.random.default_rng(0)
X, NEW = _rng.normal(size=(30, 2)).astype("f"), _rng.uniform(-1, 1, size=(5, 2)).astype("f")
Y = (np.sin(X[:, 0]) + X[:, 1] ** 2).astype("f")


def by_least_squares(closeness, x, y, new):
    """The intercept of a weighted fit around each new point."""

    def at(weights, point):
        root = np.sqrt(weights / weights.max())
        design = np.column_stack([np.ones(len(x)), np.float64(x) - point])
        return np.linalg.lstsq((design.T * root).T, (y.T * root).T)[0][0]

    return np.array([at(*pair) for pair in zip(closeness, new, strict=True)])


def gaussian(new, x, lengthscale=1.0):
    return np.exp(-cdist(new, x, "sqeuclidean") / 2 / lengthscale**2)


def test_several_outputs_across_blocks_with_an_offset():
    x, new = (_rng.normal(size=(n, 2)).astype("f") + 1000 for n in (2000, 300))
    y, weights = np.float32(np.cos(x) + np.array([0, 100])), _rng.integers(0, 3, 2000)
    closeness, given = gaussian(new, x, 0.5) * weights, np.where(weights[:, None] > 0, y, np.nan)
    actual = nadaraya_watson(Gaussian(0.5), x, given, weights=weights).predict(new)
    assert_allclose(actual, closeness @ y / closeness.sum(1, keepdims=True), rtol=0, atol=2e-5)
    actual = local_linear(Gaussian(0.5), x, given, weights=weights).predict(new)
    assert_allclose(actual, by_least_squares(closeness, x, y, new), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "metric"),
    [(3 * Laplacian(), "euclidean"), (Laplacian(metric="manhattan"), "cityblock")],
)
def test_exponential_kernels_work_where_their_values_underflow(kernel, metric):
    closeness = np.exp(-cdist(NEW + 200, X, metric))
    actual = nadaraya_watson(kernel, X, Y).predict(NEW + 200)
    assert_allclose(actual, closeness @ Y / closeness.sum(axis=1), rtol=1e-3)


def test_a_huge_target_does_not_blur_small_ones_far_from_it():
    model = nadaraya_watson(Gaussian(), [0.0, 50.0, 51.0], [1e9, 1.0, 2.0])
    assert_allclose(model.predict([0.0, 50.5, 30.0, 90.0]), [1e9, 1.5, 1, 2], rtol=1e-6)


def refused(model, new, message):
    """The values that come with the refusal, which are those under `jit`."""
    with pytest.raises(kx.NumericalError, match=message) as refusal:
        model.predict(new)
    return refusal.value.result


def test_far_from_the_data_the_answer_is_right_or_refused():
    x, y, new = [0.0, 1.0, 2.0], [0.0, 1.0, 4.0], [-20.0, 30.0, 1e4, 1e9]
    actual = refused(nadaraya_watson(Gaussian(), x, y), new, "At 1 of 4")
    assert_allclose(actual, [0, 4, 4, np.nan], atol=1e-6)
    actual = refused(local_linear(Gaussian(), x, y), new, "At 2 of 4")
    assert_allclose(actual, [-20, 88, np.nan, np.nan], rtol=1e-5)  # Through the nearest two.


def test_other_kernels_refuse_where_they_vanish_or_are_negative():
    table = np.array([[2, 1], [1, 2], [3e-20, 1e-20], [3e-38, 1e-38], [0, 0], [2, -1]])
    model = nadaraya_watson(kx.kernels.Precomputed(table), [0, 1], [0.0, 12.0])
    actual = refused(model, np.arange(6), "At 3 of 6")
    assert_allclose(actual, [4, 8, 3, np.nan, np.nan, np.nan], rtol=1e-6)


def test_targets_at_a_large_offset_keep_their_slope():
    model = local_linear(Gaussian(3.0), np.arange(20), 1.7e9 + 3 * np.arange(20))
    assert_allclose(jax.grad(lambda a: model.predict(a[None])[0])(7.0), 3, rtol=1e-4)


def test_a_plane_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="nadaraya_watson fits none"):
        local_linear(Gaussian(), np.zeros((2, 10**6), "f"), [0, 1])


def test_a_constant_feature_is_ignored():
    x = np.column_stack([X[:, 0], np.full(30, 0.1)]).astype("f")
    expected = by_least_squares(gaussian(NEW[:, :1], X[:, :1]), X[:, :1], Y, NEW[:, :1])
    assert_allclose(local_linear(Gaussian(), x, Y).predict(NEW), expected, atol=1e-5)
    assert_allclose(local_linear(Gaussian(), X, Y, weights=np.arange(30) == 3).predict(NEW), Y[3])


def test_collinear_rows_determine_the_value_on_their_line_only():
    line = np.array([[0.6, 0.8]])
    x, new = np.float32(X[:, :1] @ line + 2), np.float32(NEW[:, :1] @ line + 2)
    new[-1, 0] += 0.01
    expected = by_least_squares(gaussian(NEW[:, :1], X[:, :1]), X[:, :1], Y, NEW[:, :1])
    actual = refused(local_linear(Gaussian(), x, Y), new, "At 1 of 5")
    assert_allclose(actual, [*expected[:4], np.nan], atol=1e-4)


def test_a_plane_is_reproduced_at_any_lengthscale_or_not_at_all():
    scales, plane, answered = np.array([1e-3, 1e4], "f"), np.array([2.0, -1.0]), []
    predict = jax.jit(lambda model: model.predict(2 * NEW * scales))
    for lengthscale in np.geomspace(0.01, 100, 40):
        model = local_linear(Gaussian(lengthscale * scales), X * scales, X @ plane + 3)
        errors = np.asarray(predict(model)) - (2 * NEW @ plane + 3)
        assert not np.any(np.abs(errors) > 1e-3)
        answered.append(np.isfinite(errors).all())
    assert all(answered[16:])


def test_nadaraya_watson_gradients_in_a_batch_with_an_invalid_member(x64):
    def value(lengthscale, weights):
        return nadaraya_watson(Gaussian(lengthscale), X, Y, weights=weights).predict(X[:1])[0]

    weights = np.arange(30.0) % 3
    run = jax.jit(jax.vmap(jax.value_and_grad(value, (0, 1)), (0, None)))
    values, (by_scale, by_weight) = jax.tree.map(np.asarray, run(np.array([1.0, -1.0]), weights))
    squared = cdist(X[:1], X, "sqeuclidean")[0]
    influence = np.exp(-squared / 2) * (Y - values[0]) / (np.exp(-squared / 2) @ weights)
    assert_allclose(by_weight[0], influence, rtol=1e-8)
    assert_allclose(by_scale[0], influence @ (weights * squared), rtol=1e-8)
    assert np.isnan(values[1])


def test_strings_have_a_local_mean_but_no_local_plane():
    kernel, texts = kx.kernels.Spectrum(1), kx.kernels.encode_strings(["a", "bb"])
    mean = nadaraya_watson(kernel, texts, [0, 3]).predict(kx.kernels.encode_strings(["ab"]))
    assert_allclose(mean, 2, rtol=3e-7)  # A GPU's quotient is not exact.
    with pytest.raises(TypeError, match="must be vectors"):
        local_linear(kernel, texts, [0, 3])
    with pytest.raises(TypeError, match="needs coordinates"):
        local_linear(kx.kernels.Precomputed(np.eye(2)), [0, 1], [0, 3])
