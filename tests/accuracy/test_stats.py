"""Statistics, tests and densities against NumPy in float64."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

import kernax as kx
from kernax import stats
from tests.accuracy.centered import (
    KINDS,
    centered,
    feature_variance,
    kernel_of,
    scaled_error,
    values,
)
from tests.accuracy.problems import SEEDS, hold_to_outcomes, in_float64

KEY = jax.random.key(0)

pytestmark = pytest.mark.parametrize("seeds", SEEDS)
each_kind = pytest.mark.parametrize("kind", KINDS)


def samples(p, weights):
    return {"weights_x": weights * (p.labels == 0), "weights_y": weights * (p.labels > 0)}


def signed_shares(p):
    first, second = (w / w.sum() for w in samples(p, p.weights).values())
    return first - second


def variance_of_both(kind, p):
    return feature_variance(kind, p.lengthscale, p.x, np.abs(signed_shares(p)))


@each_kind
def test_mmd(kind, seeds):
    def answer(p):
        kernel = kernel_of(kind, p.lengthscale)
        return stats.mmd(kernel, p.x, p.x, unbiased=False, **samples(p, p.weights))

    def reference(p):
        c = signed_shares(p)
        value = c @ values(kind, p.lengthscale, p.x, p.x, p.weights) @ c
        return value, value + variance_of_both(kind, p) / len(c)

    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)


@pytest.mark.slow
@each_kind
def test_linear_time_mmd(kind, seeds):
    def answer(p):
        # With unequal weights the estimate's noise depends on the origin of a linear kernel.
        weights = np.maximum(p.weights, 1) if kind == "Gaussian" else 3 * (p.weights > 0)
        kernel = kernel_of(kind, p.lengthscale)
        return stats.linear_time_mmd(KEY, kernel, p.x, p.x, **samples(p, weights))

    def reference(p):
        value = in_float64(answer)(p)
        return None if value is None else (value, abs(value) + variance_of_both(kind, p) / 10)

    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)


@pytest.mark.slow
@each_kind
def test_mmd_witness(kind, seeds):
    def answer(p):
        witness = stats.mmd_witness(
            kernel_of(kind, p.lengthscale), p.x, p.x, **samples(p, p.weights)
        )
        return witness(p.x), kx.rkhs.norm(witness)

    def reference(p):
        c, matrix = signed_shares(p), values(kind, p.lengthscale, p.x, p.x, p.weights)
        expected = p.x @ (c @ (p.x - p.x[0])) if kind == "Linear" else matrix @ c
        return expected, np.sqrt(c @ matrix @ c)

    def error(found, expected):
        return max(
            scaled_error(a, (b, np.abs(b).max())) for a, b in zip(found, expected, strict=True)
        )

    hold_to_outcomes(answer, reference, seeds, 1e-2, error)


@each_kind
def test_hsic(kind, seeds):
    def answer(p):
        kernels = kernel_of(kind, p.lengthscale), kernel_of(kind, 1.0)
        return stats.hsic(*kernels, p.x, p.y / p.y.std(), weights=p.weights)

    def reference(p):
        y, shares = np.float64(np.float32(p.y / p.y.std())), p.weights / p.weights.sum()
        views = [(p.lengthscale, p.x), (1.0, y)]
        of_x, of_y = (centered(kind, width, a, a, p.weights) for width, a in views)
        value = shares @ (of_x * of_y) @ shares
        return value, value + (shares @ np.diag(of_x)) * (shares @ np.diag(of_y)) / len(y)

    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)


def ranking_error(found, expected):
    """Of the statistics, beside the largest, and a tenth of that of the p-value apart from ties."""
    if expected.p_value == 1 and np.ptp(expected.null_distribution) == 0:
        return 1 - found.p_value
    found_all, exact = (np.r_[t.statistic, t.null_distribution] for t in (found, expected))
    size = max(np.ptp(exact), np.abs(exact).max())
    ties = np.mean(np.abs(exact - exact[0]) < 1e-5 * size)
    off = max(abs(found.p_value - expected.p_value) - ties, 0)
    return max(scaled_error(found_all, (exact, size)), off / 10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "fused"])
def test_two_sample_tests(kind, seeds):
    def answer(p):
        options = {"n_permutations": 99} | samples(p, p.weights > 0)
        if kind == "fused":
            return stats.mmd_fuse_test(KEY, p.x, p.x, **options)
        return stats.mmd_test(KEY, kernel_of(kind, p.lengthscale), p.x, p.x, **options)

    hold_to_outcomes(answer, in_float64(answer), seeds, 1e-3, ranking_error)


@pytest.mark.slow
@each_kind
def test_hsic_test(kind, seeds):
    def answer(p):
        kernels, y = (kernel_of(kind, p.lengthscale), kernel_of(kind, 1.0)), np.float32(p.labels)
        return stats.hsic_test(KEY, *kernels, p.x, y, n_permutations=99, weights=p.weights > 0)

    hold_to_outcomes(answer, in_float64(answer), seeds, 1e-3, ranking_error)


@pytest.mark.parametrize("rule", [True, False], ids=["scott", "number"])
def test_kde(rule, seeds):
    def weights_of(p):
        return p.weights if p.weights.sum() > 2 else np.ones(len(p.x))  # A rule needs counts.

    def answer(p):
        bandwidth = "scott" if rule else p.lengthscale
        return stats.kde(p.x, bandwidth=bandwidth, weights=weights_of(p)).log_density(p.new)

    def reference(p):
        weights, root = weights_of(p), p.lengthscale * np.eye(3)
        x, new = p.x - p.x[weights.argmax()], p.new - p.x[weights.argmax()]
        if rule:
            gaps = (x - np.average(x, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
            root = (
                np.linalg.qr(gaps, "r").T / np.sqrt(weights.sum() - 1) * weights.sum() ** (-1 / 7)
            )
        squared = cdist(*(np.linalg.solve(root, a.T).T for a in (new, x)), "sqeuclidean")
        sums = logsumexp(-squared / 2, b=weights / weights.sum(), axis=1)
        logs = sums - np.log(np.abs(np.diag(root)) * np.sqrt(2 * np.pi)).sum()
        return logs, 1 + np.abs(sums)

    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)
