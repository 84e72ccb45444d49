"""Data and slow, plain float64 answers for the clustering tests."""

import math
import re

import jax
import numpy as np
from scipy.spatial.distance import cdist

KEY = jax.random.key(0)


def blobs(n, d, k, *, spread=3.0, seed=0):
    """float32 points of unit variance about k centres, and which centre each has."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % k
    return (spread * rng.normal(size=(k, d))[y] + rng.normal(size=(n, d))).astype(np.float32), y


def rings(n, *, noise=0.05):
    rng = np.random.default_rng(0)
    y, angles = np.arange(n) % 3, rng.permutation(n) / n * 2 * np.pi
    x = (1 + y)[:, None] * np.c_[np.cos(angles), np.sin(angles)] + noise * rng.normal(size=(n, 2))
    return x.astype(np.float32), y


def same_partition(a, b):
    a, b = np.asarray(a).tolist(), np.asarray(b).tolist()
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def largest_array(function, *shape):
    """The most entries in any array of the program for points of this shape."""
    program = jax.jit(function).lower(jax.ShapeDtypeStruct(shape, np.float32)).as_text()
    shapes = set(re.findall(r"tensor<((?:\d+x)+)", program))
    return max(math.prod(map(int, shape[:-1].split("x"))) for shape in shapes)


def plain_lloyd(x, centers, weights, max_steps=1000):
    """Centres, labels, inertia and steps, for data on which no cluster empties."""
    x, centers, old, steps = x.astype(float), centers.astype(float), None, 0
    labels = cdist(x, centers).argmin(1)
    while steps < max_steps and not np.array_equal(labels, old):
        members = (labels == np.arange(len(centers))[:, None]) * weights.astype(float)
        centers = members @ x / members.sum(1, keepdims=True)
        old, labels, steps = labels, cdist(x, centers).argmin(1), steps + 1
    return centers, labels, weights @ ((x - centers[labels]) ** 2).sum(1), steps


def closest_call(x, centers):
    """The least relative gap between a point's two nearest centres at any step of `plain_lloyd`.

    If it is well above the rounding, every processor must take the very same steps.
    """
    ones, gaps = np.ones(len(x)), []
    for _ in range(plain_lloyd(x, centers, ones)[3] + 1):
        first, second = np.sort(cdist(x, centers, "sqeuclidean"), axis=1).T[:2]
        gaps.append(np.min(1 - first / second))
        centers = plain_lloyd(x, centers, ones, max_steps=1)[0]
    return min(gaps)


def assert_nearest(x, centers, labels):
    """Each label is the nearest centre's, up to the ties that the manual allows."""
    squared = cdist(x, centers, "sqeuclidean")
    assert np.min(labels) >= 0
    np.testing.assert_allclose(
        squared[np.arange(len(x)), labels], squared.min(1), rtol=2.5e-4 if x.shape[1] > 4 else 1e-6
    )


def gaussian_affinities(x, lengthscale):
    return np.exp(-cdist(x, x, "sqeuclidean") / 2 / lengthscale**2) - np.eye(len(x))


def neighbor_affinities(x, m):
    distances = cdist(x, x) + np.diag(np.full(len(x), np.inf))
    chosen = np.zeros_like(distances)
    np.put_along_axis(chosen, np.argsort(distances, axis=1)[:, :m], 0.5, axis=1)
    return chosen + chosen.T


def laplacian_eigenvalues(affinities):
    roots = np.sqrt(affinities.sum(1))
    return np.linalg.eigvalsh(np.eye(len(roots)) - affinities / np.outer(roots, roots))
