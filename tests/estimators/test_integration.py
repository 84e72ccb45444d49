"""Searches, precision, pickles and the import."""

import inspect
import pickle
import runpy
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, decomposition, kernel_ridge, svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernax as kx
from kernax import sklearn as ks
from kernax.sklearn._layout import layout_of
from tests.estimators.samples import BINARY, NAMES, NEW, TARGET, X


@pytest.fixture
def compilations():
    """The programs compiled so far in the test."""
    seen = []

    def listen(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda: 1)()
    assert seen
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("estimator", "y", "grid"),
    [
        (ks.SVC(), NAMES, {"C": [1, 2.5], "gamma": ["scale", 1], "class_weight": ["balanced"]}),
        (ks.NuSVC(), BINARY, {"nu": [0.4, 0.6], "max_iter": [10_000]}),
        (ks.SVR(), TARGET, {"epsilon": [0, 0.2], "tol": [0.01]}),
        (
            ks.SVR(kernel=kx.kernels.Gaussian(np.ones(5))),
            TARGET,
            {"kernel": [kx.kernels.Gaussian([1, 2, 3, 4, 5])]},
        ),
        (ks.NuSVR(), TARGET, {"nu": [0.2, 1]}),
        (ks.OneClassSVM(), None, {"nu": [0.1, 0.3]}),
        (ks.KernelRidge(kernel="rbf"), TARGET, {"alpha": [0.1, 2], "gamma": [0.1, 1]}),
        (ks.KMeans(3), None, {"n_init": [1, 3], "tol": [0, 0.1], "random_state": [0, 1]}),
        (ks.KMedoids(3), None, {"max_iter": [100], "random_state": [0, 1]}),
        (ks.SpectralClustering(3), None, {"gamma": [0.1, 0.2], "n_init": [2]}),
        (ks.KernelPCA(2, kernel="rbf"), None, {"n_components": [1, 7], "gamma": [0.1, 1]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_search_compiles_nothing_after_one_fit(estimator, y, grid, compilations):
    def score(model, x, _y=None):
        for method in {"predict", "transform"} & set(dir(model)):
            getattr(model, method)(x)
        return 0

    score(clone(estimator).fit(X, y), X)
    compilations.clear()
    GridSearchCV(estimator, grid, scoring=score, cv=4, error_score="raise").fit(X, y)
    assert compilations == []


def test_a_pipeline_scores_as_scikit_learns_does(compilations):
    ks.SVC().fit(X, NAMES).predict(X)
    compilations.clear()
    frame = pd.DataFrame(X, columns=list("abcde"))
    grid = {"selectkbest__k": [2, 5], "svc__C": [0.1, 10]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), SelectKBest(), svc(tol=1e-6)), grid, cv=4)
        .fit(frame, pd.Series(NAMES))
        .cv_results_["mean_test_score"]
        for svc in (ks.SVC, svm.SVC)
    )
    assert_allclose(ours, theirs)
    assert compilations == []


@pytest.mark.parametrize("m", [1, 256, 257, 4096, 5000])
def test_blocks_keep_the_rows_in_order(m):
    x, shapes = np.arange(3.0 * m).reshape(m, 3), set()

    def sums(block):
        shapes.add(block.shape)
        return block.sum(axis=1)

    assert_array_equal(layout_of(x).map(sums, x), x.sum(axis=1))
    assert len(shapes) == 1


def test_float64_data_is_fitted_and_pickled_in_float64():
    timestamps = 1.7e9 + X
    model = ks.SVR(gamma=0.2, tol=1e-7).fit(timestamps, TARGET)
    assert not jax.config.jax_enable_x64
    expected = svm.SVR(gamma=0.2, tol=1e-7).fit(X, TARGET).predict(NEW)
    assert_allclose(model.predict(1.7e9 + NEW), expected, atol=1e-4)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict(1.7e9 + NEW), model.predict(1.7e9 + NEW))


def test_float32_data_is_fitted_in_the_working_type():
    x = X.astype(np.float32)
    single = ks.KernelRidge().fit(x, TARGET)
    with jax.enable_x64():
        double = ks.KernelRidge().fit(x, TARGET)
        assert single.predict(NEW).dtype == np.float32
    assert double.predict(NEW).dtype == np.float64
    assert_allclose(single.predict(NEW), double.predict(NEW), atol=1e-3)


def test_a_failed_refit_leaves_no_model_behind():
    model = ks.SVR().fit(X, TARGET)
    with pytest.raises(ValueError, match="C must be"):
        model.set_params(C=-1).fit(X[:, :2], TARGET)
    with pytest.raises(NotFittedError):
        model.predict(X[:, :2])


@pytest.mark.parametrize("name", sorted(set(ks.__all__) - {"KMedoids"}))
def test_parameters_have_scikit_learns_names_and_defaults(name):
    home = next(m for m in (svm, cluster, decomposition, kernel_ridge) if hasattr(m, name))
    theirs = inspect.signature(getattr(home, name)).parameters
    assert inspect.signature(getattr(ks, name)).parameters.keys() == theirs.keys()
    for key, ours in inspect.signature(getattr(ks, name)).parameters.items():
        assert (ours.default, ours.kind) == (theirs[key].default, theirs[key].kind)


def test_without_scikit_learn_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match=r"kernax\[sklearn\]"):
        runpy.run_path(ks.__file__)
