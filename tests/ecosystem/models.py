"""Models with each thing that is more than a float array: names, origins, and other classes."""

import functools

import jax
import numpy as np
import pandas as pd

import kernax as kx
from kernax.kernels import Gaussian, Linear

KEY = jax.random.key(0)
Y = np.arange(30) % 3
X = (2.0 * np.eye(3, 2)[Y] + 0.7 * np.random.default_rng(0).normal(size=(30, 2))).astype(np.float32)
FRAME = pd.DataFrame({"time": 1.7e9 + 60.0 * X[:, 0].astype(float), "size": 60.0 * X[:, 1]})
SHUFFLED = FRAME[["size", "time"]]
WORDS = np.array(["ant", "bee", "é"])[Y]
DISTANCES = np.linalg.norm(X[:, None] - X[None], axis=2)

# Each has its fit, and new points.
CASES = {
    "strings": (lambda: kx.svm.svc(Gaussian(60.0), FRAME, WORDS), SHUFFLED),
    "booleans": (lambda: kx.svm.svc(Gaussian(), X, Y > 0), X),
    "far_targets": (lambda: kx.svm.svr(Gaussian(60.0), FRAME, 1.7e9 + Y), SHUFFLED),
    "least_squares": (lambda: kx.regression.least_squares(FRAME, Y, intercept=True), SHUFFLED),
    "precomputed": (lambda: kx.cluster.pam(DISTANCES, 3, metric="precomputed"), DISTANCES),
    "kernel_cca": (lambda: kx.decomposition.kernel_cca(Gaussian(), Linear(), X, Y, 1, ridge=1), X),
    "structured": (
        lambda: kx.svm.structured(KEY, Gaussian(), X, Y, kx.svm.Multiclass(3), regularization=0.1),
        X,
    ),
}


@functools.cache
def fitted(name):
    return CASES[name][0]()


def answers(name, model):
    method = model.transform if name == "kernel_cca" else model.predict
    return np.asarray(method(CASES[name][1]))


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)
