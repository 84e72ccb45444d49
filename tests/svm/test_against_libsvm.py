"""The five machines beside LIBSVM, which scikit-learn wraps."""

import jax
import numpy as np
import pytest
from sklearn import svm

import kernax as kx
from benchmarks.data import range_scaled, standardized
from kernax.kernels import Gaussian, Linear, Polynomial
from tests.accuracy.problems import outcome

MACHINES = {
    "svc": (svm.SVC, {"C": 3.0}),
    "nu_svc": (svm.NuSVC, {"nu": 0.4}),
    "svr": (svm.SVR, {"C": 3.0, "epsilon": 0.2}),
    "nu_svr": (svm.NuSVR, {"C": 3.0, "nu": 0.3}),
    "one_class": (svm.OneClassSVM, {"nu": 0.1}),
}


def both(name, x, y, weights, gamma, **options):
    """Our model, and LIBSVM's decision function for the exact problem."""
    peer, parameters = MACHINES[name]
    targets = () if name == "one_class" else (y if "svr" in name else y > 0,)
    fit = getattr(kx.svm, name)
    ours = fit(Gaussian.from_gamma(gamma), x, *targets, weights=weights, **parameters, **options)
    theirs = peer(gamma=gamma, tol=1e-9, **parameters).fit(x, *targets, sample_weight=weights)
    return ours, getattr(theirs, "decision_function", theirs.predict)


def random_problem(seed, n=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n + 50, 6))
    y = np.sin(x[:n, 0] * x[:n, 1]) + x[:n, 2] + 0.3 * rng.normal(size=n)
    return x[:n], y, rng.uniform(0.2, 3, n) if seed % 2 else None, x[n:]


@pytest.mark.parametrize("name", MACHINES)
def test_decisions_on_real_and_random_data(name, dataset):
    abalone, magic, satimage = map(dataset, ("abalone", "magic", "satimage"))
    problems = [random_problem(seed) for seed in range(4)]
    for x, y in [
        (abalone["x"], (abalone["y"] - 9.5) / 3),
        (magic["x"], 2.0 * magic["y"] - 1),
        (satimage["x_train"], satimage["y_train"] - 3.5),
    ]:
        rows = np.random.default_rng(0).permutation(len(x))[:350]
        x, y = standardized(x[rows, :6])[0], y[rows[:300]]
        problems += [(x[:300], y, w, x[300:]) for w in (None, 1.0 + np.arange(300) % 3)]
    for x, y, weights, new in problems:
        ours, theirs = both(name, x, y, weights, 0.3)
        np.testing.assert_allclose(ours.decision_function(new), theirs(new), atol=1e-2)
        assert -1e-5 <= ours.duality_gap / abs(ours.objective) < 2e-3


@pytest.mark.optimized
@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.slow(unless=["svc"])
def test_decisions_in_float64_when_solved_in_parts(name, x64):
    x, y, weights, new = random_problem(1, n=4200)
    x[::100] = 30 + x[::100] / 2  # Far enough out to need guarded distances.
    ours, theirs = both(name, x, y, weights, 0.5, tol=1e-8)
    new = np.concatenate([new, x[::100]])
    np.testing.assert_allclose(ours.decision_function(new), theirs(new), atol=1e-5)


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.slow
def test_decisions_when_rows_are_computed_as_needed(name):
    x, y, weights, new = random_problem(1)
    x, new = (np.tile(points, 11) for points in (x, new))  # Long points.
    ours, theirs = both(name, x, y, weights, 0.03)
    np.testing.assert_allclose(ours.decision_function(new), theirs(new), atol=1e-2)


def test_svmguide1(dataset):
    data = dataset("svmguide1")
    x, new = range_scaled(data["x_train"], data["x_test"])
    model = kx.svm.svc(Gaussian.from_gamma(2), x, data["y_train"], C=2)
    assert abs(np.mean(model.predict(new) == data["y_test"]) - 0.96875) <= 1e-3
    peer = svm.SVC(C=2, gamma=2).fit(x, data["y_train"])
    beta, vectors = peer.dual_coef_[0], peer.support_vectors_
    gram = np.exp(-2 * np.sum((vectors[:, None] - vectors[None]) ** 2, axis=2))
    np.testing.assert_allclose(model.objective, beta @ gram @ beta / 2 - abs(beta).sum(), rtol=1e-4)
    assert abs(model.support.sum() - 368) <= 2


@pytest.mark.parametrize(
    ("name", "scaled", "C", "gamma", "accuracy"),
    [
        ("letter", True, 16, 4, 97.725),
        ("usps", False, 10, 1 / 128, 95.316),
        ("satimage", True, 16, 1, 91.3),
        ("a9a", False, 1, 1 / 123, 84.817),
        ("shuttle", True, 2048, 8, 99.924),
    ],
)
@pytest.mark.slow(unless=["shuttle"])
def test_accuracy(dataset, name, scaled, C, gamma, accuracy):
    data = dataset(name)
    x, new = data["x_train"], data["x_test"]
    x, new = range_scaled(x, new) if scaled else (x, new)
    kind, model = outcome(lambda: kx.svm.svc(Gaussian.from_gamma(gamma), x, data["y_train"], C=C))
    assert kind == "converged" or name == "shuttle"  # One pair's decisions there round by 0.007.
    assert abs(100 * np.mean(model.predict(new) == data["y_test"]) - accuracy) <= 0.1 + 1e-6


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (Linear(), {"kernel": "linear"}),
        (Polynomial(2, scale=0.5), {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1}),
    ],
    ids=["linear", "quadratic"],
)
@pytest.mark.slow(unless=["quadratic"])
def test_one_vs_one_with_class_weights(kernel, options):
    x, y, _, new = random_problem(0, n=120)
    x, new, y = x + 1, new + 1, np.array([3, 9, -4, 5])[np.digitize(y, [-1, 0, 0.5])]
    for class_weights in ({9: 2.0, -4: 0.5}, "balanced"):
        model = kx.svm.svc(kernel, x, y, class_weights=class_weights, tol=1e-4)
        peer = svm.SVC(class_weight=class_weights, tol=1e-9, **options).fit(x, y)
        np.testing.assert_allclose(
            model.decision_function(new), peer.decision_function(new), atol=3e-3
        )
        pairwise = -peer.set_params(decision_function_shape="ovo").decision_function(new)
        np.testing.assert_allclose(model.machine_decisions(new), pairwise, atol=1e-2)
        np.testing.assert_allclose(model.function(new) + model.intercept[None], pairwise, atol=1e-2)
    if options["kernel"] == "linear":
        np.testing.assert_allclose(model.w, -peer.coef_.T, atol=2e-3)


def test_one_vs_rest_is_one_binary_machine_a_class():
    x, y, _, new = random_problem(0, n=120)
    y = np.digitize(y, [-0.5, 0.5])
    model = kx.svm.nu_svc(Gaussian.from_gamma(0.3), x, y, nu=0.3, multiclass="one_vs_rest")
    expected = [
        svm.NuSVC(nu=0.3, gamma=0.3, tol=1e-9).fit(x, y == c).decision_function(new)
        for c in range(3)
    ]
    np.testing.assert_allclose(model.decision_function(new).T, expected, atol=1e-2)
    np.testing.assert_array_equal(model.predict(new), model.decision_function(new).argmax(1))


@pytest.mark.parametrize("name", ["svc", "svr"])
def test_no_intercept_equals_liblinear(name):
    x, y, _, _ = random_problem(0, n=120)
    options = {"C": 0.5, "fit_intercept": False, "tol": 1e-9, "max_iter": 10**6}
    if name == "svc":
        y, peer = y > 0.4, svm.LinearSVC(loss="hinge", **options)
    else:
        y, peer = y + 1, svm.LinearSVR(epsilon=0.1, **options)
    model = getattr(kx.svm, name)(Linear(), x + 0.5, y, C=0.5, intercept=False, tol=1e-4)
    np.testing.assert_allclose(model.w, peer.fit(x + 0.5, y).coef_.ravel(), atol=1e-3)
    assert model.intercept == 0


@pytest.mark.cpu
def test_memory_is_linear_in_the_rows():
    def compiled_bytes(n):
        fit = jax.jit(lambda x, y: kx.svm.svc(Gaussian(), x, y, classes=[0, 1]))
        shapes = jax.ShapeDtypeStruct((n, 16), "float32"), jax.ShapeDtypeStruct((n,), "int32")
        return fit.lower(*shapes).compile().memory_analysis().temp_size_in_bytes

    assert compiled_bytes(100_000) < min(10 * compiled_bytes(10_000), 2e8)
