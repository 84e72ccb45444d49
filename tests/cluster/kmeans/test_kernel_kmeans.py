import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernax as kx
from kernax.cluster import kernel_kmeans
from kernax.kernels import Gaussian, Linear, Polynomial

KEY, GROUPS = jax.random.key(0), np.arange(150) // 50
NOISE = np.random.default_rng(0).normal(size=(150, 3))


@pytest.mark.parametrize(
    ("kernel", "scale", "gap"),
    [(Gaussian(), 2e-5, 8), (Gaussian(), 2e-5, 1e5), (Linear(), 1, 1e4)],
    ids=["a wide kernel", "tight clusters", "tight linear clusters"],
)
def test_distances_far_below_the_kernels_values(kernel, scale, gap):
    x = (scale * (NOISE + gap * GROUPS[:, None])).astype(np.float32)
    # At distances this small, both feature spaces are the points' own.
    inertia = 50 * x.reshape(3, 50, 3).var(axis=1, dtype=float).sum()
    model = kx.check(jax.jit(kernel_kmeans, static_argnums=3)(KEY, kernel, x, 3))
    assert model.counts.tolist() == [50, 50, 50]
    assert_allclose(model.inertia, inertia, rtol=1e-4)
    np.testing.assert_array_equal(model.predict(x), model.labels)


def test_a_kernel_that_cannot_resolve_the_points_is_refused():
    with pytest.raises(kx.NumericalError, match="standardise") as caught:
        kernel_kmeans(KEY, Polynomial(2), NOISE + 1e5, 3)
    assert (caught.value.result.labels == -1).all()
    assert kernel_kmeans(KEY, Polynomial(2), NOISE[GROUPS], 3).inertia == 0


def test_too_many_clusters_are_refused_at_once():
    with pytest.raises(ValueError, match="Lower n_clusters"):
        kernel_kmeans(KEY, Gaussian(), np.zeros(10**6, np.float32), 10**6)
