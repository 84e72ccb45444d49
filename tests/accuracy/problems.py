"""Seeded problems on which every fit is held to the three outcomes of docs/conventions.md.

All have one shape, so a fit compiles once in float32 and once in float64 for all of them.
"""

import dataclasses
import warnings

import jax
import numpy as np
import pytest

import kernax as kx
from kernax._core.status import TOLERABLE_ERROR

N, D, N_NEW = 150, 3, 40

# Use as a parameter `seeds`. The first runs always, and the second with --slow.
SEEDS = [
    pytest.param(range(24), id="quick"),
    pytest.param(range(24, 200), id="all", marks=pytest.mark.slow),
]


@dataclasses.dataclass(frozen=True)
class Problem:
    x: np.ndarray  # (N, D)
    new: np.ndarray  # (N_NEW, D), among the points
    y: np.ndarray  # (N,) real targets
    labels: np.ndarray  # (N,) three classes, which overlap
    weights: np.ndarray
    lengthscale: float
    ridge: float  # also a noise, or 1 / C


def ordinary(seed):
    """Standardised data and everyday parameters."""
    rng = np.random.default_rng([0, seed])
    x, new, y, labels = _draw(rng, rng.normal)
    mean, scale = x.mean(axis=0), x.std(axis=0)
    weights = rng.integers(0, 4, N) if seed % 3 == 0 else np.ones(N)
    width, ridge = _log_uniform(rng, 0.5, 4), _log_uniform(rng, 1e-2, 10)
    return _rounded((x - mean) / scale, (new - mean) / scale, y, labels, weights, width, ridge)


def hard(seed):
    """Each of these, half of the time or less: heavy tails, duplicates, sorted rows, a scale for
    all features or for each, an offset, an extreme width, and weights from 1e-7 to 1e7."""
    rng = np.random.default_rng([1, seed])

    def sometimes(chance):
        return rng.random() < chance

    x, new, y, labels = _draw(rng, rng.standard_cauchy if sometimes(0.15) else rng.normal)
    if sometimes(0.3):
        x[N // 2 :] = x[rng.integers(0, rng.choice([3, N // 2]), N - N // 2)]
    if sometimes(0.3):
        order = np.lexsort((y, labels))
        x, y, labels = x[order], y[order], labels[order]
    scale = _log_uniform(rng, 1e-7, 1e7) if sometimes(0.5) else 1.0
    scales = scale * (_log_uniform(rng, 1e-3, 1e3, D) if sometimes(0.2) else 1.0)
    offset = scales * _log_uniform(rng, 1, 1e7) if sometimes(0.3) else 0.0
    width = scale * (_log_uniform(rng, 1e-7, 1e7) if sometimes(0.4) else _log_uniform(rng, 0.3, 30))
    y = y * (_log_uniform(rng, 1e-7, 1e7) if sometimes(0.3) else 1.0)
    y = y + (y.std() * _log_uniform(rng, 1, 1e4) if sometimes(0.2) else 0.0)
    weights = np.ones(N) * (_log_uniform(rng, 1e-7, 1e7) if sometimes(0.2) else 1.0)
    if sometimes(0.4):
        rows = rng.choice(N, rng.choice([1, 10, N]), replace=False)
        weights[rows] = _log_uniform(rng, 1e-7, 1e7, len(rows))
    ridge = _log_uniform(rng, 1e-7, 1e3) if sometimes(0.4) else _log_uniform(rng, 1e-2, 10)
    return _rounded(x * scales + offset, new * scales + offset, y, labels, weights, width, ridge)


def outcome(call):
    """("converged", "warned" or "refused", and what `call()` returned or None)."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            result = call()
        except kx.NumericalError:
            return "refused", None
    warned = any(issubclass(w.category, kx.ConvergenceWarning) for w in heard)
    return "warned" if warned else "converged", result


def relative_error(found, expected):
    """The largest difference, as a share of the largest expected value."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-300)


def in_float64(answer):
    """A reference for `hold_to_outcomes`, where there is no independent one."""

    def reference(problem):
        with jax.enable_x64():
            kind, result = outcome(lambda: jax.device_get(answer(problem)))
        return result if kind == "converged" else None

    return reference


def hold_to_outcomes(answer, reference, seeds, documented, error=relative_error):
    """On hard problems, `answer(problem)` is within the `documented` error of the reference, or
    within twice `TOLERABLE_ERROR` with a warning, or is refused. On ordinary ones it is never
    refused, and at most 2% are warned of. A reference of None skips the comparison."""
    faults, warned, compared = [], 0, 0
    for draw in ordinary, hard:
        for seed in seeds:
            problem = draw(seed)
            kind, found = outcome(lambda problem=problem: answer(problem))
            warned += draw is ordinary and kind == "warned"
            if draw is ordinary and kind == "refused":
                faults.append(f"ordinary({seed}) was refused")
            if kind == "refused" or (expected := reference(problem)) is None:
                continue
            compared += draw is hard
            off = error(found, expected)
            if not off <= (documented if kind == "converged" else 2 * TOLERABLE_ERROR):
                faults.append(f"{draw.__name__}({seed}) {kind}, and is off by {off:.2g}")
    assert not faults, "\n".join(faults)
    few_warned, enough_compared = warned <= 0.02 * len(seeds), compared >= len(seeds) / 3
    if len(seeds) < 50 and not (few_warned and enough_compared):  # Too few to judge a share by.
        return hold_to_outcomes(answer, reference, range(200), documented, error)
    assert few_warned, f"{warned} ordinary problems were warned of."
    assert enough_compared, "Too few hard problems were answered."


def _draw(rng, sample):
    labels = rng.permutation(np.arange(N + N_NEW) % 3)
    x = sample(size=(N + N_NEW, D)) + 2.5 * np.eye(3, D)[labels]
    y = np.sin(2 * x[:, 0]) + 0.5 * np.tanh(x[:, 1]) + 0.1 * rng.normal(size=len(x))
    return x[:N], x[N:], y[:N], labels[:N]


def _log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _rounded(x, new, y, labels, weights, lengthscale, ridge):
    """float64 that float32 holds exactly, so that both precisions meet the same problem."""
    x, new, y, weights = (np.float32(a).astype(float) for a in (x, new, y, weights))
    return Problem(
        x, new, y, labels, weights, float(np.float32(lengthscale)), float(np.float32(ridge))
    )
