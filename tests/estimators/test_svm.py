import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax import sklearn as ks
from tests.estimators.samples import BINARY, NAMES, NEW, TARGET, WEIGHTS, X


def both(name, y, weights=None, x=X, **options):
    return [
        getattr(library, name)(tol=1e-7, **options).fit(x, y, sample_weight=weights)
        for library in (ks, svm)
    ]


def assert_same(ours, theirs, new=NEW):
    for name in ("support_", "n_support_", "support_vectors_", "shape_fit_", "fit_status_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), err_msg=name, strict=True)
    # LIBSVM keeps its kernel values in float32.
    for name in ("dual_coef_", "intercept_", "offset_", "class_weight_", "coef_"):
        if np.size(getattr(theirs, name, [])):
            expected = getattr(theirs, name)
            assert_allclose(getattr(ours, name), expected, atol=2e-4, err_msg=name, strict=True)
    for name in ("decision_function", "score_samples", "predict"):
        if hasattr(theirs, name):
            found, expected = getattr(ours, name)(new), getattr(theirs, name)(new)
            if expected.dtype.kind == "f":
                assert_allclose(found, expected, atol=1e-4, err_msg=name, strict=True)
            else:
                assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        ("SVC", BINARY, {}),
        ("SVC", BINARY, {"C": 3, "gamma": "auto", "class_weight": "balanced"}),
        ("SVC", NAMES, {"gamma": 0.3, "class_weight": {"rose": 4}}),
        ("SVC", NAMES, {"decision_function_shape": "ovo"}),
        ("SVC", NAMES, {"kernel": "linear"}),
        ("NuSVC", BINARY, {"nu": 0.6}),
        ("SVR", TARGET, {"C": 2, "epsilon": 0.3}),
        ("NuSVR", TARGET, {"C": 2, "nu": 0.3}),
        ("OneClassSVM", None, {"nu": 0.25}),
    ],
)
def test_agrees_with_libsvm(name, y, options, weights):
    assert_same(*both(name, y, weights, **options))


def test_a_matrix_and_a_function_agree_with_libsvm():
    matrix, new = rbf_kernel(X), rbf_kernel(NEW, X)
    assert_same(*both("SVC", NAMES, WEIGHTS, matrix, kernel="precomputed"), new)
    assert_same(*both("SVC", NAMES, kernel=rbf_kernel))


def test_a_kernax_kernel_sees_no_padded_features():
    scales = np.arange(1, 6)
    ours = ks.SVR(kernel=kx.kernels.Gaussian(scales), tol=1e-7).fit(X, TARGET)
    theirs = svm.SVR(gamma=0.5, tol=1e-7).fit(X / scales, TARGET)
    assert_allclose(ours.predict(NEW), theirs.predict(NEW / scales), atol=1e-4)
    assert not hasattr(ours, "coef_")


def test_ties_go_to_the_first_class_unless_broken():
    new = 2 * np.random.default_rng(1).normal(size=(3000, 5))
    found = []
    for break_ties in (False, True):
        ours, theirs = both("SVC", NAMES, kernel="linear", break_ties=break_ties)
        found.append(ours.predict(new))
        assert_array_equal(found[-1], theirs.predict(new))
    assert (found[0] != found[1]).any()


def test_weights_are_counts():
    counts = np.arange(len(X)) % 3
    model = ks.SVC(gamma=0.2, tol=1e-9)
    weighted = model.fit(X, BINARY, sample_weight=counts).decision_function(NEW)
    assert counts[model.support_].all()
    model.fit(X.repeat(counts, axis=0), BINARY.repeat(counts))
    assert_allclose(weighted, model.decision_function(NEW), atol=1e-7)


def test_a_class_without_weight_is_never_predicted():
    kept = NAMES != "iris"
    model = ks.SVC(gamma=0.2, tol=1e-7).fit(X, NAMES, sample_weight=kept)
    expected = svm.SVC(gamma=0.2, tol=1e-7).fit(X[kept], NAMES[kept]).predict(NEW)
    assert_array_equal(model.predict(NEW), expected)
    assert model.classes_[model.n_support_ == 0] == ["iris"]


def test_nu_svc_honours_class_weight():
    ours = ks.NuSVC(class_weight={"yes": 1.5}, nu=0.6, tol=1e-7).fit(X, BINARY)
    theirs = svm.NuSVC(nu=0.6, tol=1e-7).fit(X, BINARY, np.where(BINARY == "yes", 1.5, 1))
    assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-4)


def test_a_regressor_without_support_predicts_its_intercept():
    model = ks.SVR(epsilon=1).fit([[0], [1], [2]], [1, 1.1, 1.5])
    assert model.dual_coef_.shape == (1, 0)
    assert_allclose(model.predict([[7]]), 1.25)


def test_max_iter_stops_the_solver_with_a_warning():
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        model = ks.SVR(max_iter=3).fit(X, TARGET)
    assert (model.n_iter_, model.fit_status_) == (3, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "not positive semidefinite"),
        ({"kernel": "poly", "coef0": -1}, "coef0 must be"),
        ({"kernel": "poly", "degree": 1.5}, "whole number"),
        ({"kernel": "precomputed"}, "square matrix"),
        ({"kernel": lambda a, b: a}, "a column for each"),
        ({"gamma": "median"}, "gamma must be"),
        ({"gamma": -1}, "gamma must be positive"),
        ({"C": 0}, "C must be positive"),
        ({"max_iter": -2}, "max_iter must be"),
        ({"class_weight": {"rose": -1}}, "class_weight must be"),
        ({"decision_function_shape": "all"}, "decision_function_shape must be"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ks.SVC(**options).fit(X, NAMES)
