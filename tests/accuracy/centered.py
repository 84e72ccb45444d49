"""Gram matrices in float64 for the methods that centre them, with no digits lost on the way."""

import numpy as np
from scipy.spatial.distance import cdist

from kernax.kernels import Gaussian, Linear

KINDS = ["Gaussian", "Linear"]


def kernel_of(kind, lengthscale):
    return Gaussian(lengthscale) if kind == "Gaussian" else Linear()


def values(kind, lengthscale, a, x, weights):
    """k(a, x), but for f(a) + f(x)."""
    a, x = a.reshape(len(a), -1), x.reshape(len(x), -1)
    if kind == "Linear":
        origin = x[weights.argmax()]
        return (a - origin) @ (x - origin).T
    exponents = -cdist(a, x, "sqeuclidean") / (2 * lengthscale**2)
    wide = np.median(cdist(x, x)) < lengthscale
    return np.expm1(exponents) if wide else np.exp(exponents)


def centered(kind, lengthscale, a, x, weights):
    """k(a, x) about the weighted mean of x."""
    shares, anchor = weights / weights.sum(), weights.argmax()
    own, matrix = (values(kind, lengthscale, rows, x, weights) for rows in (x, a))
    own, matrix = own - own[:, [anchor]], matrix - matrix[:, [anchor]]
    own, matrix = own - own[anchor], matrix - own[anchor]
    matrix = matrix - shares @ own
    return matrix - (matrix @ shares)[:, None]


def feature_variance(kind, lengthscale, x, weights):
    return np.average(np.diag(centered(kind, lengthscale, x, x, weights)), weights=weights)


def scaled_error(found, expected):
    """For a reference that is a value and the scale of its error."""
    return np.max(np.abs(np.asarray(found, float) - expected[0]) / np.maximum(expected[1], 1e-300))
