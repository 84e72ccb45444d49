import numpy as np
import pytest

from kernax.cluster import neighbor_graph, similarity_graph, spectral
from kernax.kernels import Gaussian
from tests.cluster.helpers import (
    KEY,
    blobs,
    gaussian_affinities,
    largest_array,
    neighbor_affinities,
)


@pytest.mark.parametrize("d", [2, 9])
@pytest.mark.parametrize("offset", [0, 3000])
def test_neighbors_equal_brute_force(d, offset):
    x, _ = blobs(1500, d, 4)
    x += np.float32(offset) * (-1) ** np.arange(1500)[:, None]
    np.testing.assert_array_equal(neighbor_graph(x, 5).to_dense(), neighbor_affinities(x, 5))


def test_a_twin_is_a_neighbor_but_the_point_itself_is_not():
    matrix = np.asarray(neighbor_graph([0, 0, 0, 5], 1).to_dense())
    assert not matrix.diagonal().any()
    assert matrix.sum() == 4


def test_a_row_of_weight_zero_is_nobodys_neighbor():
    x, _ = blobs(1500, 9, 4)
    kept = np.arange(1500) % 3 > 0
    x[0], x[3] = np.nan, 1e9
    matrix = np.asarray(neighbor_graph(x, 5, weights=kept).to_dense())
    np.testing.assert_array_equal(matrix[kept][:, kept], neighbor_affinities(x[kept], 5))
    assert not matrix[~kept].any()


def test_too_many_neighbors():
    with pytest.raises(ValueError, match="n_neighbors must be less"):
        neighbor_graph([0, 1, 2], 2, weights=[1, 1, 0])


def test_threshold():
    x, _ = blobs(700, 2, 4)
    expected = gaussian_affinities(x, 1.0)
    graph = similarity_graph(Gaussian(), x, threshold=0.3)
    np.testing.assert_allclose(graph.to_dense(), expected * (expected > 0.3), atol=1e-6)


@pytest.mark.parametrize(
    "graph", [lambda x: similarity_graph(Gaussian(), x), lambda x: neighbor_graph(x, 10)]
)
@pytest.mark.cpu  # An accelerator's tile alone is larger.
def test_memory_is_linear(graph):
    n = 100_000
    assert n < largest_array(lambda x: spectral(KEY, graph(x), 3).labels, n, 3) < 100 * n
