"""Gram matrices and their products."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.preprocessing import KernelCenterer

import kernax as kx
from kernax import kernels as k
from kernax.kernels import _stationary
from tests.emulation import using
from tests.kernels.cases import Cauchy

M, N = 1100, 2300  # Several tiles each way, and no multiple of one.


def sample(d, layout="plain"):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(M + N, d)) / np.sqrt(d)
    points += {"plain": 0, "offset": 1e4, "clusters": 3e3 * rng.choice([-1, 1], (M + N, 1))}[layout]
    points = points.astype(np.float32)
    return points[:M], points[M:], rng.uniform(size=(N, 3)).astype(np.float32)


@pytest.mark.parametrize("layout", ["plain", "offset", "clusters"])
@pytest.mark.parametrize(
    ("kernel", "profile", "d"),
    [
        (k.Gaussian(), lambda r: np.exp(-(r**2) / 2), 2),
        (k.Gaussian(), lambda r: np.exp(-(r**2) / 2), 12),
        (k.Laplacian(), lambda r: np.exp(-r), 3),
        (k.Laplacian(), lambda r: np.exp(-r), 12),
        (Cauchy(), lambda r: 1 / (1 + r**2), 12),
    ],
)
def test_many_tiles_far_from_the_origin(kernel, profile, d, layout):
    x, y, v = sample(d, layout)
    matrix = profile(cdist(x, y))
    assert np.abs(kx.gram(kernel, x, y) - matrix).max() < 2e-6
    assert_allclose(kx.gram_matvec(kernel, x, y, v), matrix @ v, rtol=1e-5)
    assert_allclose(kx.gram_matvec(kernel, x, y, v[:, 0]), matrix @ v[:, 0], rtol=1e-5)


@pytest.mark.parametrize(("d", "n"), [(3, N), (12, N), (12, 100)])
def test_gradients_of_the_product(d, n):
    x, y, v = (part[:n] for part in sample(d))
    squared = cdist(x, y, "sqeuclidean")
    matrix = np.exp(-squared / 2)
    total = jax.grad(lambda kernel, x, v: kx.gram_matvec(kernel, x, y, v).sum(), (0, 1, 2))
    by_kernel, by_x, by_v = total(k.Gaussian(), x, v[:, 0])
    weighted = matrix * v[:, 0]
    assert_allclose(by_kernel.lengthscale, np.sum(weighted * squared), rtol=1e-4)
    assert_allclose(by_x, weighted @ y - weighted.sum(1)[:, None] * x, rtol=1e-4, atol=1e-3)
    assert_allclose(by_v, matrix.sum(0), rtol=1e-5)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("kernel", [k.Gaussian() * k.Linear(), Cauchy()])
@pytest.mark.cpu
def test_compiled_memory_is_linear(kernel, backwards):
    def total(kernel, x, v):
        return jnp.sum(kx.gram_matvec(kernel, x, x, v) ** 2)

    n = 100_000
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((n, 8), (n,))]
    function = jax.grad(total, (0, 1, 2)) if backwards else total
    memory = jax.jit(function).lower(kernel, *shapes).compile().memory_analysis()
    # Even one band of 512 rows for each column would be 2,048 bytes a point.
    assert memory.temp_size_in_bytes < 1500 * n


def test_a_set_with_itself_multiplies_by_half_of_its_tiles():
    rng = np.random.default_rng(0)
    x, v = rng.standard_normal((11_600, 32), np.float32), rng.random((11_600, 2), np.float32)
    expected = np.exp(-cdist(x[::500], x, "sqeuclidean") / 50) @ v
    assert_allclose(kx.gram_matvec(k.Gaussian(5.0), x, x, v)[::500], expected, rtol=1e-5)


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="gram_matvec"):
        kx.gram(k.Gaussian(), np.zeros(3_000_000, np.float32))


def test_products_keep_full_precision():
    x = np.float32(1 + 2**-12) * np.eye(64, dtype=np.float32)
    assert_allclose(np.diag(kx.gram(k.Linear(), x)), 1.000488, rtol=1e-6)
    for precision, named in (("highest", True), ("default", False)):
        lowered = jax.jit(lambda x, p=precision: kx.gram(k.Linear(), x, precision=p)).lower(x)
        assert ("HIGHEST" in lowered.as_text()) == named


def test_float64_is_accurate_to_its_own_rounding(x64):
    x = np.random.default_rng(0).normal(size=(20, 8)) + 1e6
    matrix = kx.gram(k.Gaussian(3.0), x)
    assert_allclose(matrix, np.exp(-cdist(x, x, "sqeuclidean") / 18), rtol=1e-13)


def test_empty_sets():
    none, some = np.zeros((0, 2)), np.ones((3, 2))
    assert kx.gram(k.Gaussian(), none, some).shape == (0, 3)
    assert kx.gram_diagonal(k.Gaussian(), none).shape == (0,)
    assert kx.gram_matvec(k.Gaussian(), some, none, np.zeros(0)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: kx.gram(k.Linear(), [0.0, np.nan]), "row 1"),
        (lambda: kx.gram(k.Linear(), np.ones((2, 2)), np.ones((2, 3))), "has shape"),
        (lambda: kx.gram(k.Linear(), [1.0], precision="low"), "precision must be"),
        (lambda: kx.gram(k.Exp(k.Linear()), [100.0]), "not finite"),
        (lambda: kx.gram(k.Gaussian(1e-39), [0.0, 1.0]), "not finite|lengthscale"),
        (lambda: kx.gram_diagonal(k.Linear(), [np.inf]), "row 0"),
        (lambda: kx.gram_matvec(k.Linear(), [1.0], [1.0], [1.0, 2.0]), "v must have shape"),
        (lambda: kx.gram_matvec(k.Linear(), [1.0], [1.0], [np.nan]), "v must be finite"),
        (lambda: kx.center_gram(np.ones((2, 3))), "square"),
        (lambda: kx.is_psd([[np.nan]]), "finite"),
    ],
)
def test_concrete_bad_input_raises(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_traced_bad_point_spoils_its_own_results_alone(bad):
    x, y, v = sample(12)
    x, y, v = x[:3], y[:4], v[:4, 0]
    matrix = np.exp(-cdist(x, y, "sqeuclidean") / 2)
    x[1, 0], matrix[1] = bad, np.nan
    assert_allclose(jax.jit(kx.gram)(k.Gaussian(), x, y), matrix, rtol=1e-5)
    assert_allclose(jax.jit(kx.gram)(k.Gaussian(), y, x), matrix.T, rtol=1e-5)
    assert_allclose(jax.jit(kx.gram_matvec)(k.Gaussian(), x, y, v), matrix @ v, rtol=1e-5)
    assert_allclose(jax.jit(kx.gram_diagonal)(k.Gaussian(), x), [1, np.nan, 1])


def test_a_traced_bad_parameter_spoils_its_own_member_alone():
    def both(lengthscale):
        kernel = k.Gaussian(lengthscale)
        return kx.gram(kernel, [0.0], [1.0])[0], kx.gram_matvec(kernel, [0.0], [1.0], [1.0])

    for values in jax.vmap(both)(np.float32([1, -1])):
        assert_allclose(values[:, 0], [np.exp(-0.5), np.nan], rtol=1e-6)


def test_center_gram():
    x = np.random.default_rng(0).normal(size=(5, 2))
    matrix, weights = x @ x.T, np.array([2, 1, 0, 3, 1])
    assert_allclose(kx.center_gram(matrix), KernelCenterer().fit_transform(matrix), atol=1e-6)
    moved = x - np.average(x, axis=0, weights=weights)
    assert_allclose(kx.center_gram(matrix, weights=weights), moved @ moved.T, atol=1e-6)


def test_is_psd():
    matrices = np.float32([[[1, 1], [1, 1]], [[1, 1.001], [1.001, 1]], [[1, 0.5], [0, 1]]])
    assert jax.vmap(kx.is_psd)(matrices).tolist() == [True, False, False]
    assert kx.is_psd(matrices[1], tol=1e-3)
    assert kx.is_psd(np.zeros((2, 2)))
    assert not jax.jit(kx.is_psd)(np.full((2, 2), np.nan, np.float32))


def round_asymmetrically(monkeypatch):
    """Make a distance depend on which of its points is the row, as a product's rounding may."""
    exact = _stationary.squared_distances

    def rounded(a, b, scale):
        return exact(a, b, scale) * (1 + 1e-6 * (a.norms[:, None] > b.norms[None]))

    monkeypatch.setattr(_stationary, "squared_distances", rounded)


@pytest.mark.parametrize("n", [41, 2071])  # No other test traces these, of one tile and of several.
def test_a_gram_matrix_is_symmetric_however_its_products_round(n, monkeypatch):
    round_asymmetrically(monkeypatch)
    x = np.random.default_rng(0).normal(size=(n, 20)).astype(np.float32)
    with using("plain"):
        matrix = np.asarray(kx.gram(k.Gaussian(3.0), x))
        apart = kx.gram(k.Gaussian(3.0), x, x.copy())
    assert np.any(apart != apart.T)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert_allclose(matrix, np.exp(-cdist(x, x, "sqeuclidean") / 18), atol=2e-6)


# With AVX-512, the last two columns of the first product are summed in an order of their own.
@pytest.mark.parametrize(("n", "d"), [(1794, 35), (1500, 12), (1001, 20), (1100, 300), (301, 11)])
def test_a_gram_matrix_is_symmetric_on_this_processor(n, d):
    x = np.random.default_rng(0).normal(size=(n, d)).astype(np.float32)
    x /= np.float32(max(1, d / 65))  # Long points round more, unless they are small.
    matrix = np.asarray(kx.gram(k.Gaussian(4.0), x))
    np.testing.assert_array_equal(matrix, matrix.T)
    assert_allclose(matrix, np.exp(-cdist(x, x, "sqeuclidean") / 32), atol=3e-6)


@pytest.mark.parametrize("backend", ["cpu", "plain"])
def test_the_gradient_of_a_mirrored_matrix(backend):
    x = np.random.default_rng(0).normal(size=(1100, 6)).astype(np.float32)
    weights, squared = np.float32(np.random.default_rng(1).random((1100, 1100))), cdist(x, x) ** 2
    with using(backend):
        slope = jax.grad(lambda s: (weights * kx.gram(k.Gaussian(s), x)).sum())(2.0)
    assert_allclose(slope, np.sum(weights * np.exp(-squared / 8) * squared / 8), rtol=1e-4)


def test_a_users_asymmetric_formula_is_not_hidden():
    class Skewed(k.Kernel):
        def __call__(self, a, b):
            return a * b + a

    assert kx.gram(2 * Skewed(), [1.0, 2.0]).tolist() == [[4, 6], [8, 12]]


def test_centring_keeps_the_digits_of_a_float64_matrix():
    assert_allclose(kx.center_gram(1 + 1e-9 * np.eye(2)), 1e-9 * (np.eye(2) - 0.5), rtol=1e-6)
