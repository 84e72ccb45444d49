"""Concrete calls pad their rows, so a new size compiles nothing and changes no answer."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import kernax as kx
from kernax._core.transforms.padding import Padding, padded_size

KERNEL = kx.kernels.Gaussian(1.5)
X, NEW = np.random.default_rng(0).normal(size=(2, 60, 3)).astype(np.float32)
Y = np.sin(X[:, 0])


def gaussian_process(x, y, new):
    model = kx.regression.gaussian_process(KERNEL, x, y, noise=0.1)
    return model, model.predict(new), model.variance(new), model.function(new)


def classifier(x, y, new):
    model = kx.regression.gaussian_process_classifier(KERNEL, x, y > 0, classes=[False, True])
    return model, model.predict_proba(new)


def kernel_ridge(x, y, new):
    model = kx.regression.kernel_ridge(KERNEL, x, y, ridge=0.1, intercept=True)
    return model, model.predict(new)


def linear_ridge(x, y, new):
    model = kx.regression.kernel_ridge(kx.kernels.Linear(), x, y, ridge=0.1)
    return model, model.predict(new)


def ridge_path(x, y, new):
    path = kx.regression.ridge_path(KERNEL, x, y, [0.1, 1.0])
    return path, path.best_index, path.predict(new)


def smoother(x, y, new):
    model = kx.regression.nadaraya_watson(KERNEL, x, y)
    return model, model.predict(new)


def least_squares(x, y, new):
    model = kx.regression.least_squares(x, y, intercept=True)
    return model, model.predict(new)


JOBS = [
    gaussian_process,
    classifier,
    kernel_ridge,
    linear_ridge,
    ridge_path,
    smoother,
    least_squares,
]


def hold_to_padding(job, *arrays, atol=1e-4):
    """`job` on the first rows of `arrays` compiles once, and agrees with a call that cannot pad."""

    def on_first(n, job=job):
        return job(*(array[:n] for array in arrays))

    found, expected = on_first(41), on_first(41, jax.jit(job))
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert isinstance(ours, jax.Array)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, rtol=atol, atol=atol)
    on_first(41)  # Compiling the other call may have made the library drop these programs.
    with jax.no_tracing():
        on_first(23), on_first(60)
    jax.tree.map(assert_array_equal, on_first(41), found)


@pytest.mark.parametrize("job", JOBS)
def test_a_new_size_is_no_new_program(job):
    hold_to_padding(job, X, Y, NEW)


def test_sizes_are_few_and_waste_little():
    sizes = np.arange(1, 20_000)
    padded = np.array([padded_size(int(n)) for n in sizes])
    assert np.all(padded >= sizes)
    assert np.all(padded <= np.maximum(sizes + 127, sizes * 17 / 16))
    assert len(set(padded)) < 70
    assert [padded_size(n, work=2**30) for n in (1, 3, 100)] == [1, 4, 128]


@pytest.mark.parametrize("n", [3, 9, 20])
def test_padding_does_not_hide_that_a_kernel_is_wide(n):
    x, y, length = X[:n].astype(float), NEW[:n].astype(float) + 1, 1000.0

    def mean(a, b):
        return np.expm1(-cdist(a, b, "sqeuclidean") / (2 * length**2)).mean()

    found = kx.stats.mmd(kx.kernels.Gaussian(length), X[:n], NEW[:n] + 1, unbiased=False)
    assert_allclose(found, mean(x, x) + mean(y, y) - 2 * mean(x, y), rtol=1e-4)


def test_a_users_kernel_meets_no_added_row():
    class Counted(kx.kernels.Kernel):
        def __call__(self, a, b):
            return KERNEL(a, b)

    kx.regression.gaussian_process(Counted(), X[:5], Y[:5], noise=0.1)
    with jax.no_tracing(), pytest.raises(RuntimeError, match="re-tracing"):
        kx.regression.gaussian_process(Counted(), X[:6], Y[:6], noise=0.1)


def test_results_stay_on_the_device_of_their_points():
    device = jax.devices("cpu")[1]
    x = jax.device_put(X[:9], device)
    assert kx.rkhs.Function(KERNEL, X[:9], Y[:9])(x).devices() == {device}


@pytest.mark.parametrize(
    "job",
    [
        lambda x, y: kx.gram_matvec(KERNEL, x[:3], x, y),
        lambda x, y: kx.rkhs.Function(KERNEL, x, y)(x[:3]),
        lambda x, y: kx.regression.least_squares(x, y, ridge=1.0).predict(x[:3]),
    ],
)
def test_a_few_rows_of_many_outputs_are_not_padded_to_many(job, monkeypatch):
    sizes, extend = [], Padding.extend
    monkeypatch.setattr(Padding, "extend", lambda p, *a: sizes.append(p.size) or extend(p, *a))
    assert job(X[:5], np.ones((5, 300_000), np.float32)).shape == (3, 300_000)
    assert max(sizes) == 8
