"""Kernels on the vertices of a graph, whose weights are those of a Gaussian kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist

import kernax as kx
from tests.accuracy.problems import SEEDS, hold_to_outcomes

CALLS = {
    "diffusion": kx.kernels.diffusion,
    "regularized_laplacian": kx.kernels.regularized_laplacian,
    "laplacian_transform": lambda graph, t: kx.kernels.laplacian_transform(
        graph, lambda values: jnp.reciprocal(1 + t * values) ** 2
    ),
}


def graph(problem):
    roots = np.sqrt(problem.weights)
    near = np.exp(-cdist(problem.x, problem.x, "sqeuclidean") / 2 / problem.lengthscale**2)
    weights = np.float32(near * np.outer(roots, roots))
    return np.where(weights > 1e-30, weights, 0), np.float32(0.1 / problem.ridge)


def by_hand(name, problem):
    weights, t = (np.float64(part) for part in graph(problem))
    np.fill_diagonal(weights, 0)
    scaled = t * (np.diag(weights.sum(axis=1)) - weights)
    if scaled.max() > 1e10:
        return None  # float64 is no reference here.
    if name == "diffusion":
        return linalg.expm(-scaled)
    inverse = np.linalg.inv(np.eye(len(scaled)) + scaled)
    return inverse if name == "regularized_laplacian" else inverse @ inverse


def error_in_norm(found, expected):
    return np.linalg.norm(found - expected, 2) / np.linalg.norm(expected, 2)


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_on_vertices_is_right_or_refused(name, traced, seeds):
    call = jax.jit(CALLS[name]) if traced else CALLS[name]

    def answer(problem):
        matrix = np.asarray(call(*graph(problem)).matrix)
        if traced and np.isnan(matrix).all():
            raise kx.NumericalError("refused")
        return matrix

    documented = 1e-2 if traced else 2e-4
    hold_to_outcomes(answer, lambda p: by_hand(name, p), seeds, documented, error_in_norm)
