"""The regressions, against NumPy in float64."""

import functools

import jax
import numpy as np
import pytest
from scipy import linalg, special
from scipy.spatial.distance import cdist

import kernax as kx
from kernax import regression
from tests.accuracy.problems import N_NEW, SEEDS, N, hold_to_outcomes

KEY = jax.random.key(0)
EPS = np.finfo(float).eps
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
KERNELS = ["gaussian", slow("linear"), slow("polynomial")]
pytestmark = pytest.mark.parametrize("seeds", SEEDS)


def kernel_of(name, problem):
    if name == "gaussian":
        return kx.kernels.Gaussian(problem.lengthscale)
    if name == "linear":
        return kx.kernels.Linear()
    return kx.kernels.Polynomial(2, scale=scale_of(problem))


def scale_of(problem):
    return float(np.float32(0.25 / np.mean(problem.x**2)))


def gram(name, problem, a, b):
    if name == "gaussian":
        return np.exp(-cdist(a, b, "sqeuclidean") / 2 / problem.lengthscale**2)
    return a @ b.T if name == "linear" else (scale_of(problem) * a @ b.T + 1) ** 2


def places(problem):
    return np.r_[problem.new, problem.x[problem.weights > 0][:60]]


def level(problem, intercept):
    return np.average(problem.y, weights=problem.weights) if intercept else 0


def inverse_of(matrix, weights, ridge):
    """(K + ridge·W⁻¹)⁻¹ and the log determinant of its symmetric form, if float64 can tell."""
    roots = np.sqrt(weights)
    scaled = roots[:, None] * matrix * roots + ridge * np.eye(len(roots))
    lower, failed = linalg.lapack.dpotrf(scaled, lower=True)
    if failed or EPS * np.max(np.diag(scaled) / np.diag(lower) ** 2) > 1e-7:
        return None
    inverse = roots[:, None] * linalg.cho_solve((lower, True), np.diag(roots))
    return inverse, 2 * np.log(np.diag(lower))[weights > 0].sum()


def by_features(features, new, problem, intercept):
    """Predictions of a linear ridge regression."""
    roots, mean = np.sqrt(problem.weights), intercept * np.average(features, 0, problem.weights)
    d, shift = features.shape[1], level(problem, intercept)
    a = np.r_[roots[:, None] * (features - mean), problem.ridge**0.5 * np.eye(d)]
    sizes = np.linalg.norm(a, axis=0)
    beta = np.linalg.lstsq(a / sizes, np.r_[roots * (problem.y - shift), np.zeros(d)])[0] / sizes
    return (new - mean) @ beta + shift


def exact_ridge(name, intercept, problem):
    if name == "linear":
        return with_scale(problem, by_features(problem.x, places(problem), problem, intercept))
    if not (found := inverse_of(gram(name, problem, *[problem.x] * 2), *terms(problem))):
        return None
    inverse, y = found[0], problem.y - level(problem, intercept)
    b = inverse.sum(0) @ y / inverse.sum() if intercept else 0
    values = gram(name, problem, places(problem), problem.x) @ (inverse @ (y - b))
    return with_scale(problem, values + b + level(problem, intercept))


def terms(problem):
    return problem.weights, problem.ridge


def with_scale(problem, values):
    """Values, and the scale of their errors: max |y|, unless they are larger."""
    return values, max(np.abs(values).max(), np.abs(problem.y[problem.weights > 0]).max())


def scaled_error(found, expected):
    return np.max(np.abs(np.asarray(found, float) - expected[0]) / expected[1])


def worst_error(found, expected):
    return np.max(list(map(scaled_error, found, expected)))


@pytest.mark.parametrize("intercept", [True, slow(False)])
def test_least_squares(intercept, seeds):
    def answer(p):
        options = {"ridge": p.ridge, "intercept": intercept, "weights": p.weights}
        return regression.least_squares(p.x, p.y, **options).predict(places(p))

    reference = functools.partial(exact_ridge, "linear", intercept)
    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("solver", "intercept"),
    [
        ("auto", True),
        slow("auto", False),
        slow("direct", True),
        ("iterative", False),
        slow("iterative", True),
    ],
)
def test_kernel_ridge(name, solver, intercept, seeds):
    def answer(p):
        options = {"ridge": p.ridge, "intercept": intercept, "weights": p.weights, "solver": solver}
        return regression.kernel_ridge(kernel_of(name, p), p.x, p.y, **options).predict(places(p))

    reference = functools.partial(exact_ridge, name, intercept)
    hold_to_outcomes(answer, reference, seeds, 2e-3, scaled_error)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("m", "intercept"), [(N, False), slow(25, True)])
def test_nystrom_ridge(name, m, intercept, seeds):
    centers = []

    def answer(p):
        options = {"ridge": p.ridge, "intercept": intercept, "weights": p.weights}
        model = regression.nystrom_ridge(KEY, kernel_of(name, p), p.x, p.y, m, **options)
        centers[:] = np.unique(np.asarray(model.function.points, float), axis=0)
        return model.predict(places(p))

    def reference(p):
        if m == N or name == "linear":
            return exact_ridge(name, intercept, p)
        c = np.array(centers)
        scales = np.diag(gram(name, p, c, c)) ** -0.5
        values, vectors = np.linalg.eigh(scales[:, None] * gram(name, p, c, c) * scales)
        root = scales[:, None] * vectors[:, values > 1e-13] / values[values > 1e-13] ** 0.5
        features = (gram(name, p, points, c) @ root for points in (p.x, places(p)))
        return with_scale(p, by_features(*features, p, intercept))

    def error(found, expected):
        """Twice as much is documented for new points as for the fitted rows."""
        return scaled_error(
            found, (expected[0], expected[1] * (1 + (np.arange(len(found)) < N_NEW)))
        )

    hold_to_outcomes(answer, reference, seeds, 1e-2, error)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("intercept", [True, slow(False)])
def test_ridge_path(name, intercept, seeds):
    def answer(p):
        options = {"intercept": intercept, "weights": p.weights}
        path = regression.ridge_path(kernel_of(name, p), p.x, p.y, [p.ridge], **options)
        return path.predict(places(p)), path.loo_errors

    def reference(p):
        used, mean = p.weights > 0, intercept * (name == "linear") * np.average(p.x, 0, p.weights)
        x, weights, y = p.x[used] - mean, p.weights[used], p.y[used] - level(p, intercept)
        if not (found := inverse_of(gram(name, p, x, x), weights, p.ridge)):
            return None
        inverse, sums = found[0], found[0].sum(0)
        inverse -= intercept * np.outer(sums, sums) / sums.sum()
        loo_error = np.average((inverse @ y / np.diag(inverse)) ** 2, weights=weights)
        return exact_ridge(name, intercept, p), (loo_error, 5 * loo_error)  # So, to 1%.

    hold_to_outcomes(answer, reference, seeds, 2e-3, worst_error)


def exact_variance(name, p, inverse):
    cross, prior = gram(name, p, places(p), p.x), np.diag(gram(name, p, places(p), places(p)))
    h = cross @ inverse
    return prior - np.sum(h * cross, axis=1)


@pytest.mark.parametrize("name", KERNELS)
def test_gaussian_process(name, seeds):
    def fit(p):
        kernel = kernel_of(name, p)
        return regression.gaussian_process(kernel, p.x, p.y, noise=p.ridge, weights=p.weights)

    def answer(p):
        model = fit(p)
        return model.predict(places(p)), model.log_marginal_likelihood

    def reference(p):
        if not (found := inverse_of(gram(name, p, p.x, p.x), *terms(p))):
            return None
        (inverse, volume), rows = found, np.sum(p.weights > 0)
        volume += (p.weights.sum() - rows) * np.log(p.ridge) + p.weights.sum() * np.log(2 * np.pi)
        evidence = -(p.y @ inverse @ p.y + volume) / 2
        return exact_ridge(name, False, p), (evidence, max(abs(evidence), rows))

    def variance(p):
        if not (found := inverse_of(gram(name, p, p.x, p.x), *terms(p))):
            return None
        values = exact_variance(name, p, found[0])
        return values, values + p.ridge / p.weights.max()

    hold_to_outcomes(answer, reference, seeds, 2e-3, worst_error)
    hold_to_outcomes(lambda p: fit(p).variance(places(p)), variance, seeds, 1e-2, scaled_error)


@pytest.mark.parametrize("name", KERNELS)
def test_gaussian_process_classifier(name, seeds):
    """With the kernel over the ridge, as C scales an SVM's."""
    start = []

    def amplitude(p):
        return float(np.float32(1 / p.ridge))

    def answer(p):
        kernel, y = amplitude(p) * kernel_of(name, p), p.labels == 0
        model = regression.gaussian_process_classifier(kernel, p.x, y, weights=p.weights)
        start[:] = np.asarray(model.function.coefficients, float)
        return model.decision_function(places(p)), model.log_marginal_likelihood

    def reference(p):
        matrix, signs = amplitude(p) * gram(name, p, p.x, p.x), np.where(p.labels == 0, 1, -1)
        alpha = np.array(start)  # The mode is unique, so Newton's method may start anywhere.
        for _ in range(30):
            f = matrix @ alpha
            curvatures = p.weights * special.expit(f) * special.expit(-f)
            if not (found := inverse_of(matrix, curvatures, 1)):
                return None
            slopes = p.weights * signs * special.expit(-signs * f) - alpha
            step = slopes - found[0] @ (matrix @ slopes)
            alpha += step / max(1, np.max(np.abs(matrix @ step) / (1 + np.abs(f))))
            if np.all(np.abs(matrix @ step) < 1e-6 * (1 + np.abs(f))):
                evidence = p.weights @ special.log_expit(signs * f) - (alpha @ f + found[1]) / 2
                f = amplitude(p) * gram(name, p, places(p), p.x) @ alpha
                return (f, 1 + np.abs(f).max()), (evidence, max(abs(evidence), N))
        return None

    hold_to_outcomes(answer, reference, seeds, 2e-3, worst_error)


@pytest.mark.parametrize("name", ["gaussian", slow("polynomial")])
@pytest.mark.parametrize("fit", [regression.nadaraya_watson, regression.local_linear])
def test_smoothers(fit, name, seeds):
    def answer(p):
        return fit(kernel_of(name, p), p.x, p.y, weights=p.weights).predict(p.new)

    def reference(p):
        if name == "gaussian":
            logs = -cdist(p.new, p.x, "sqeuclidean") / 2 / p.lengthscale**2
        else:
            logs = np.log(gram(name, p, p.new, p.x))
        logs = logs[:, p.weights > 0] + np.log(p.weights[p.weights > 0])
        x, y, values = p.x[p.weights > 0], p.y[p.weights > 0], []
        for shares, point in zip(special.softmax(logs, axis=1), p.new, strict=True):
            if fit is regression.nadaraya_watson:
                values.append(shares @ y)
                continue
            order = np.argsort(-shares)  # QR respects faint rows if they come last.
            gaps = (x - x[order[0]])[order]
            q, r = np.linalg.qr(np.sqrt(shares[order, None]) * np.c_[np.ones(len(x)), gaps])
            if not np.diag(r).all():
                return None
            plane = linalg.solve_triangular(r, q.T @ (np.sqrt(shares) * (y - y[order[0]]))[order])
            values.append(y[order[0]] + plane @ np.r_[1, point - x[order[0]]])
        return with_scale(p, np.array(values))

    hold_to_outcomes(answer, reference, seeds, 1e-2, scaled_error)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("method", ["pivoted", slow("uniform")])
def test_nystrom_features_are_exact_at_their_centres(name, method, seeds):
    rows = []

    def answer(p):
        options = {"weights": p.weights, "method": method}
        features = kx.rkhs.nystrom_features(KEY, kernel_of(name, p), p.x, 20, **options)
        rows[:] = [row for row in features.centers.tolist() if row >= 0]
        z = np.asarray(features(p.x), float)
        return z[rows] @ z.T

    def reference(p):
        matrix = gram(name, p, p.x, p.x)
        return matrix[rows], np.sqrt(np.outer(np.diag(matrix)[rows], np.diag(matrix)))

    hold_to_outcomes(answer, reference, seeds, 1e-2, scaled_error)


def symmetric_system(name, p):
    """√W K √W as float32 holds it."""
    matrix = np.sqrt(np.outer(p.weights, p.weights)) * gram(name, p, p.x, p.x)
    return np.float32(matrix if matrix.max() < 1e30 else matrix / matrix.max())


@pytest.mark.parametrize("name", KERNELS)
def test_conjugate_gradients(name, seeds):
    def system(p):
        return symmetric_system(name, p) + np.float32(p.ridge * np.eye(N)), p.y

    def reference(p):
        matrix, b = system(p)
        x = np.linalg.solve(matrix.astype(float), b)
        return x, np.abs(x).max()

    def answer(p):
        return kx.linalg.conjugate_gradients(*system(p), max_steps=10**5).value

    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)


@pytest.mark.parametrize("name", KERNELS)
def test_pivoted_cholesky_of_full_rank(name, seeds):
    def answer(p):
        factor = np.float64(kx.linalg.pivoted_cholesky(KEY, symmetric_system(name, p), N).factor)
        return factor @ factor.T

    def reference(p):
        matrix = symmetric_system(name, p)
        return matrix, matrix.max()

    hold_to_outcomes(answer, reference, seeds, 1e-3, scaled_error)
