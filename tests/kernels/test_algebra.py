"""The closure rules, tables and users' own kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import kv

import kernax as kx
from kernax import kernels as k
from tests.kernels.cases import Cauchy


class Dot(k.Kernel):
    def __call__(self, a, b):
        return jnp.sum(a * b)


class Lookup(k.Kernel):
    table: jax.Array

    def __call__(self, a, b):
        return self.table[a] @ self.table[b]


def test_numbers_of_any_kind_scale_a_kernel():
    for factor in (2, np.float32(2), np.array(2.0), jnp.array(2.0)):
        assert (factor * k.Linear())(3.0, 1.0) == (k.Linear() * factor)(3.0, 1.0) == 6
    assert sum([k.Linear(), k.Linear(), 1])(3.0, 1.0) == 7


def test_a_power_must_be_whole():
    with pytest.raises(TypeError, match="must be an integer"):
        k.Linear() ** 0.5
    with pytest.raises(ValueError, match="at least 0"):
        k.Linear() ** -1


def test_tuple_kernels_need_tuples():
    with pytest.raises(TypeError, match="one part for each of its 2"):
        kx.gram(k.TensorProduct(k.Linear(), k.Linear()), np.ones((3, 2)))


def test_the_kernels_of_a_tuple_kernel_can_be_replaced():
    kernel = k.TensorProduct(k.Linear(), k.Linear())
    assert repr(kernel.replace()) == repr(kernel)
    assert repr(kernel.replace(kernels=[k.Constant(2)])) == repr(k.TensorProduct(k.Constant(2)))


def test_normalized_is_zero_at_the_origin_with_a_finite_gradient():
    x, kernel = np.float32([[0, 0], [3, 4]]), k.Normalized(k.Linear())
    assert_allclose(kx.gram(kernel, x), [[0, 0], [0, 1]], rtol=1e-6)
    assert np.isfinite(jax.grad(lambda x: kx.gram(kernel, x).sum())(x)).all()


def test_centered_survives_an_offset_and_ignores_rows_of_weight_zero():
    kernel = k.Centered(k.Linear(), [1e4, 1e4 + 2, np.nan], weights=[1, 1, 0])
    assert_allclose(kx.gram(kernel, [1e4, 1e4 + 4]), [[1, -3], [-3, 9]])


def test_centered_survives_an_offset_within_a_map_and_a_direct_sum():
    x, gaps = np.float32([10_000, 10_001, 10_005]), np.array([-2, -1, 3])
    kernel = k.Centered(k.DirectSum(k.Mapped(k.Linear(), jnp.negative), k.Linear()), (x, x))
    assert_allclose(kx.gram(kernel, (x, x)), 2 * np.outer(gaps, gaps), atol=1e-5)


def test_centered_is_refused_if_only_rounding_is_left():
    x = np.float32([10_000, 10_001, 10_005])
    with pytest.raises(kx.NumericalError, match="narrower kernel"):
        kx.gram(k.Centered(k.Polynomial(2), x), x)
    assert np.isnan(jax.jit(lambda x: kx.gram(k.Centered(k.Polynomial(2), x), x))(x)).all()


@pytest.mark.parametrize(
    ("kernel", "log_profile"),
    [
        (k.Gaussian(), lambda r: -(r**2) / 2),
        (k.Laplacian(), lambda r: -r),
        (k.Laplacian(metric="manhattan"), lambda r: -r),
        (k.RationalQuadratic(alpha=2.0), lambda r: -2 * np.log1p(r**2 / 4)),
        (k.Matern(nu=1.5), lambda r: np.log1p(3**0.5 * r) - 3**0.5 * r),
        (k.Matern(nu=2.5), lambda r: np.log1p(5**0.5 * r + 5 * r**2 / 3) - 5**0.5 * r),
        (k.Matern(nu=2), lambda r: np.log(2 * r**2 * kv(2, 2 * r))),
        (k.Periodic(), lambda r: -2 * np.sin(np.pi * r) ** 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_centered_keeps_the_digits_of_a_wide_kernel(kernel, log_profile):
    for scale in 1e-4, 0.05, 1.0:
        x = np.float32([0, 1.1, 2.3, 5.4]) * np.float32(scale)
        distances = np.abs(np.subtract.outer(*[np.float64(x)] * 2))
        matrix = np.expm1(log_profile(distances + np.eye(4))) * (1 - np.eye(4))
        expected = (np.eye(4) - 0.25) @ matrix @ (np.eye(4) - 0.25)
        found = kx.gram(k.Centered(kernel, x), x)
        assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


def test_a_table_keeps_large_integers():
    table = [[5 * 10**9, 1], [1, 3 * 10**9]]
    assert_allclose(kx.gram(k.Precomputed(table), [0, 1]), table, rtol=1e-7)


def test_a_traced_table_that_is_not_symmetric_gives_nan():
    def fit(matrix):
        return kx.decomposition.kernel_pca(k.Precomputed(matrix), np.arange(4), 1)

    matrix = np.eye(4) + 0.5
    models = jax.vmap(fit)(np.stack([matrix, np.triu(matrix)]))
    assert_allclose(models.eigenvalues, [[1], [np.nan]], rtol=1e-5)
    assert models.info.status.tolist() == [kx.Status.CONVERGED, kx.Status.INVALID_INPUT]


def test_centered_refuses_a_sample_on_which_the_kernel_is_undefined():
    logarithmic = k.Mapped(k.Linear(), jnp.log)
    with pytest.raises(ValueError, match="not finite"):
        kx.gram(k.Centered(logarithmic, [1.0, -1.0], weights=[2, 1]), [2.0])
    matrix = kx.gram(k.Centered(logarithmic, [1.0, -1.0], weights=[2, 0]), [2.0])
    assert_allclose(matrix, [[np.log(2) ** 2]], rtol=1e-6)


@pytest.mark.parametrize("index", [3, -1])
def test_an_index_outside_a_table_is_refused(index):
    kernel = k.Precomputed(np.eye(3))
    for call in (
        lambda: kx.gram(kernel, [2], [index]),
        lambda: kernel(2, index),
        lambda: kx.rkhs.Function(kernel, [index], [1.0])([2]),
    ):
        with pytest.raises(ValueError, match="indices from 0 to 2"):
            call()
    traced = jax.jit(lambda i: kx.gram(kernel, [2], i))(np.array([2, index]))
    assert_allclose(traced, [[1, np.nan]])


def test_a_table_may_have_new_points_as_extra_rows():
    kernel = k.Precomputed([[2, 1], [1, 2], [5, 7]])
    assert kx.gram(kernel, [0, 1], [2]).tolist() == [[5], [7]]
    with pytest.raises(ValueError, match="not finite"):
        kx.gram(kernel, [2])


@pytest.mark.parametrize(
    ("matrix", "x", "error", "cause"),
    [
        ([[1, 0], [1, 1]], [0], ValueError, "symmetric"),
        (np.ones((2, 3)), [0], ValueError, "must be square"),
        (np.eye(2), np.eye(2), TypeError, "integer indices"),
    ],
)
def test_bad_tables_are_refused(matrix, x, error, cause):
    with pytest.raises(error, match=cause):
        kx.gram(k.Precomputed(matrix), x)


def test_a_users_kernel_gets_integer_features_as_floats():
    assert kx.gram(Dot(), np.int32([100_000])) == 1e10
    assert_allclose((2 * Cauchy())(np.uint8(0), np.uint8(200)), 2 / 40_001)


def test_a_users_kernel_gets_indices_as_integers():
    table = np.arange(6.0).reshape(3, 2)
    assert_allclose(kx.gram(Lookup(table), [2, 0]), table[[2, 0]] @ table[[2, 0]].T)


def test_a_map_keeps_indices_for_a_table_and_promotes_features():
    parity = k.Mapped(k.Precomputed(np.eye(2)), lambda a: a % 2)
    assert kx.gram(parity, [3], [4, 5]).tolist() == [[0, 1]]
    assert_allclose(k.Mapped(k.Linear(), jnp.square)(100_000, 1), 1e10)


def test_a_users_kernel_takes_dicts_and_built_in_parts():
    class Fields(k.Kernel):
        part: k.Kernel

        def __call__(self, a, b):
            return self.part(a["x"], b["x"]) * (a["group"] == b["group"])

    x = {"x": [1.0, 2.0, 3.0], "group": [0, 0, 1]}
    assert kx.gram(Fields(k.Linear()), x).tolist() == [[1, 2, 0], [2, 4, 0], [0, 0, 9]]


@pytest.mark.parametrize(("parent", "value"), [(k.Linear, 2), (k.Gaussian, np.exp(-0.5))])
def test_a_subclass_may_extend_a_built_in_formula(parent, value):
    class Doubled(parent):
        def __call__(self, a, b):
            return 2 * super().__call__(a, b)

    assert_allclose(kx.gram_matvec(Doubled(), [1.0], [2.0], [1.0]), [2 * value], rtol=1e-6)


def test_a_users_mistakes_are_named():
    class Unsummed(k.Kernel):
        def __call__(self, a, b):
            return a * b

    with pytest.raises(ValueError, match="must be one number"):
        kx.gram(Unsummed(), np.ones((2, 2)))
    with pytest.raises(TypeError, match="is the class Gaussian"):
        kx.gram(k.Gaussian, [0.0])
    with pytest.raises(ValueError, match="width must be positive"):
        kx.gram(k.Exp(Cauchy(-1)), [0.0])


@pytest.mark.parametrize("narrow", [0.5, 1e-22])
def test_radial_parts_share_one_product(narrow):
    x = np.random.default_rng(0).normal(size=(30, 20)).astype(np.float32)
    squared = np.sum((np.float64(x[:, None]) - x) ** 2, axis=2)
    kernel = kx.kernels.Gaussian(narrow) + 2 * kx.kernels.Laplacian(5.0) * kx.kernels.Gaussian(9.0)
    expected = np.exp(-squared / 2 / narrow**2) + 2 * np.exp(-(squared**0.5) / 5 - squared / 162)
    np.testing.assert_allclose(kx.gram(kernel + 1, x), expected + 1, rtol=1e-6)
    assert str(jax.make_jaxpr(kx.gram)(kernel + 1, x, x[:9])).count("dot_general") == 1
