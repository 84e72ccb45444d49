"""Decompositions and kernel k-means against NumPy in float64."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.decomposition import kernel_cca, kernel_ica, kernel_pca, nystrom_pca
from kernax.decomposition._independence import Contrast
from tests.accuracy.centered import KINDS, centered, kernel_of, scaled_error
from tests.accuracy.problems import SEEDS, hold_to_outcomes, in_float64, relative_error

KEY = jax.random.key(0)

pytestmark = pytest.mark.parametrize("seeds", SEEDS)
each_kind = pytest.mark.parametrize("kind", KINDS)


def components(kind, problem):
    """All eigenvalues, and the coordinates of the points and then of the new ones."""
    x, weights, roots = problem.x, problem.weights, np.sqrt(problem.weights)[:, None]
    both = np.vstack([x, problem.new])
    if kind == "Linear":
        gaps = both - x[weights.argmax()]
        gaps -= np.average(gaps[: len(x)], axis=0, weights=weights)
        _, singular, axes = np.linalg.svd(roots * gaps[: len(x)], full_matrices=False)
        return np.r_[singular**2, 0], gaps @ axes.T
    matrix = centered(kind, problem.lengthscale, both, x, weights)
    eigenvalues, vectors = np.linalg.eigh(-roots * matrix[: len(x)] * roots.T)
    eigenvalues = np.maximum(-eigenvalues, 1e-300)
    return eigenvalues, matrix @ (roots * vectors[:, :3]) / np.sqrt(eigenvalues[:3])


def pca_error(found, expected):
    """Of the eigenvalues, and of the coordinates along those components that stand apart."""
    (eigenvalues, coordinates), (exact, truth, each) = found, expected
    error = scaled_error(eigenvalues, (exact[:3], exact[:3] if each else exact[0]))
    gaps = np.abs(np.diff(np.r_[np.inf, exact[:4]])) > 0.05 * exact[:4] + 1e-12 * exact[0]
    apart, truth = (
        gaps[:3] & gaps[1:],
        truth * np.sign(np.sum(truth * coordinates, axis=0) + 1e-300),
    )
    off = np.sqrt(np.mean((coordinates - truth) ** 2, axis=0)) / np.sqrt(np.mean(truth**2, 0)).max()
    return max(error, off[apart].max(initial=0) / 10)  # They are documented to 1%.


def coordinates_of(model, problem):
    return model.eigenvalues, np.vstack([model.embedding, model.transform(problem.new)])


@each_kind
def test_kernel_pca(kind, seeds):
    def answer(p):
        return coordinates_of(
            kernel_pca(kernel_of(kind, p.lengthscale), p.x, 3, weights=p.weights), p
        )

    def reference(p):
        return *components(kind, p), kind == "Linear"

    hold_to_outcomes(answer, reference, seeds, 1e-3, pca_error)


@pytest.mark.slow
@each_kind
def test_nystrom_pca_with_all_rows_as_centres(kind, seeds):
    def answer(p):
        kernel = kernel_of(kind, p.lengthscale)
        return nystrom_pca(KEY, kernel, p.x, 3, len(p.x), weights=p.weights).eigenvalues

    hold_to_outcomes(answer, lambda p: components(kind, p)[0][:3], seeds, 1e-3)


@pytest.mark.slow
@each_kind
def test_reconstruction_errors_and_preimages(kind, seeds):
    def answer(p):
        model = kernel_pca(kernel_of(kind, p.lengthscale), p.x, 2, weights=p.weights)
        return model.reconstruction_error(p.new), model.denoise(p.new), model.transform(p.new)

    def error(found, expected):
        (errors, points, _), (p, exact, best, size) = found, expected
        if kind == "Linear":
            moved = np.maximum(np.abs(points - best) - 2e-7 * np.abs(best), 0) ** 2
            moved = moved.sum(axis=1)
        elif p.lengthscale < 0.1 * p.x.std(axis=0).min():  # Many rows are equally near.
            moved = 0.0
        else:  # So may a few be, and a search that fails gives NaN.
            steps = np.maximum(np.abs(points - best) - 2e-7 * np.abs(best), 0) / p.lengthscale
            moved = -2 * np.expm1(-np.sum(steps**2, axis=1) / 2)
        moved = np.median(np.nan_to_num(moved))
        return max(scaled_error(errors, (exact, size.max())), np.sqrt(moved / size.max()))

    def reference(p):
        eigenvalues = components(kind, p)[0]
        if (result := in_float64(answer)(p)) is None or eigenvalues[2] > 0.95 * eigenvalues[1]:
            return None
        return p, result[0], result[1], result[0] + np.sum(result[2] ** 2, axis=1)

    hold_to_outcomes(answer, reference, seeds, 1e-2, error)


@pytest.mark.slow
@each_kind
def test_kernel_cca(kind, seeds):
    def answer(p):
        kernels = kernel_of(kind, p.lengthscale), kernel_of(kind, p.y.std())
        return kernel_cca(*kernels, p.x, p.y, 1, ridge=p.ridge, weights=p.weights).correlations

    def smoother_root(x, lengthscale, p):
        roots = np.sqrt(p.weights)[:, None]
        if kind == "Linear":
            gaps = x.reshape(len(x), -1) - x[p.weights.argmax()]
            gaps = roots * (gaps - np.average(gaps, axis=0, weights=p.weights))
            vectors, singular, _ = np.linalg.svd(gaps, full_matrices=False)
            spectrum = singular**2
        else:
            matrix = centered(kind, lengthscale, x, x, p.weights)
            spectrum, vectors = np.linalg.eigh(roots * matrix * roots.T)
            spectrum = np.maximum(spectrum, 0)
        return vectors * np.sqrt(spectrum / (spectrum + p.ridge))

    def reference(p):
        cross = smoother_root(p.x, p.lengthscale, p).T @ smoother_root(p.y, p.y.std(), p)
        return np.linalg.svd(cross, compute_uv=False)[:1]

    hold_to_outcomes(answer, reference, seeds, 1e-3)


@pytest.mark.slow
def test_kernel_ica(seeds):
    """The sources are white, and their contrast is what float64 finds it to be."""

    def answer(p):
        model = kernel_ica(KEY, p.x, weights=p.weights)
        return np.float64(model.transform(p.x)), float(model.contrast)

    def error(found, p):
        (sources, contrast), shares = found, p.weights / p.weights.sum()
        with jax.enable_x64():  # The minimum is local, so a fit in float64 may reach another.
            exact = float(contrast_of(sources, shares))
        covariance = sources.T @ (sources * shares[:, None])
        return max(relative_error(covariance, np.eye(3)), abs(contrast - exact))

    contrast_of = jax.jit(lambda *sample: Contrast(1.0, 2e-3)(*sample))
    hold_to_outcomes(answer, lambda p: p, seeds, 1e-3, error)


@each_kind
def test_mercer(kind, seeds):
    def answer(p):
        return kx.rkhs.mercer(kernel_of(kind, p.lengthscale), p.x, 3, weights=p.weights).eigenvalues

    def reference(p):
        roots = np.sqrt(p.weights / p.weights.sum())[:, None]
        if kind == "Linear":
            return np.linalg.svd(roots * p.x, compute_uv=False) ** 2
        matrix = np.exp(-cdist(p.x, p.x, "sqeuclidean") / (2 * p.lengthscale**2))
        return np.linalg.eigvalsh(roots * matrix * roots.T)[:-4:-1]

    hold_to_outcomes(answer, reference, seeds, 1e-3)


@each_kind
def test_kernel_kmeans(kind, seeds):
    """The inertia is that of the labels, and no other step would lower it."""

    def answer(p):
        kernel = kernel_of(kind, p.lengthscale)
        return kx.cluster.kernel_kmeans(KEY, kernel, p.x, 3, weights=p.weights)

    def error(model, p):
        members = np.eye(3)[model.labels] * p.weights[:, None]
        shares = members / members.sum(axis=0)
        squared = cdist(p.x, p.x, "sqeuclidean")
        if kind == "Gaussian":
            squared = -2 * np.expm1(-squared / (2 * p.lengthscale**2))
        distances = squared @ shares - np.sum(shares * (squared @ shares), axis=0) / 2
        inertia, least = np.sum(members * distances), p.weights @ distances.min(axis=1)
        return max(abs(model.inertia - inertia), inertia - least) / max(inertia, 1e-300)

    hold_to_outcomes(answer, lambda p: p, seeds, 1e-3, error)
