import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernax._core.numerics.sampling import draw, pick, uniform
from kernax.cluster import assign
from tests.cluster.helpers import KEY, blobs


@pytest.mark.parametrize(("n", "d", "k"), [(9000, 3, 37), (3000, 20, 1030)])
@pytest.mark.parametrize("offset", [0, 3000])
def test_equals_brute_force(n, d, k, offset):
    x, _ = blobs(n, d, 5)
    x += np.float32(offset) * (-1) ** np.arange(n)[:, None]  # Centring is no cure for this.
    centers = x[:k] + np.float32(0.25)
    labels, distances = assign(x, centers)
    expected = cdist(x, centers, "sqeuclidean")
    np.testing.assert_allclose(distances, expected.min(1), rtol=1e-5)
    np.testing.assert_allclose(expected[np.arange(n), labels], expected.min(1), rtol=1e-5)


def test_a_large_offset_does_not_cancel():
    x = np.array([[5000, 5000], [5001, 5000], [5000, 5002]])
    assert assign(x, x[:1])[1].tolist() == [0, 1, 4]


def test_bytes_do_not_wrap():
    assert assign(np.uint8([0]), np.uint8([200]))[1].tolist() == [40000]


@pytest.mark.parametrize("centers", [1.0 + np.arange(1025), np.ones(1025)])
@pytest.mark.parametrize("padding", [0, 7])
def test_neither_padding_nor_a_later_tie_wins(centers, padding):
    labels, distances = assign(
        np.zeros((1, 1 + padding)), np.pad(centers[:, None], [(0, 0), (0, padding)])
    )
    assert (labels.tolist(), distances.tolist()) == ([0], [1])


def test_gradient():
    gradients = jax.grad(lambda *a: assign(*a)[1].sum(), (0, 1))(np.r_[0.0, 4, 9], np.r_[1.0, 10])
    assert [g.tolist() for g in gradients] == [[-2, 6, -2], [-4, 2]]


def test_bad_points():
    labels, distances = jax.jit(assign)(np.r_[np.nan, 9], np.r_[1.0, 10])
    np.testing.assert_array_equal([labels, distances], [[-1, 1], [np.nan, 1]])
    assert assign(np.zeros((0, 2)), np.ones((3, 2)))[0].shape == (0,)
    with pytest.raises(ValueError, match="row 0"):
        assign([np.nan, 9], [1, 10])
    with pytest.raises(ValueError, match="not finite"):
        assign([1e30, 9], [1, 10])
    with pytest.raises(ValueError, match="features"):
        assign([1, 2], [[1, 2]])


@pytest.mark.parametrize("n", [19, 190])
def test_extreme_uniforms_never_draw_a_row_of_weight_zero(n):
    masses = np.float32([0] + [1 / n] * n + [0])
    uniforms = np.float32([[0, 0], [1 - 2**-23] * 2])
    assert jax.jit(pick)(uniforms, masses).tolist() == [1, n]


def test_uniform_numbers_in_float64_are_jaxs(x64):
    np.testing.assert_array_equal(
        uniform(KEY, (5, 40)), jax.random.uniform(KEY, (5, 40)), strict=True
    )


def test_draws_follow_the_weights():
    masses = np.zeros(5000, np.float32)
    masses[[0, 70, 4100, 4999]] = 1, 2, 3, 4
    rows = jax.jit(draw, static_argnums=2)(KEY, masses, 20_000)
    np.testing.assert_allclose(np.bincount(rows) / 20_000, masses / 10, atol=0.012)
    assert masses[rows].all()
