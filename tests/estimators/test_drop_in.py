"""What a program that was written for scikit-learn relies on."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline

import kernax as kx
from kernax import sklearn as ks
from kernax.sklearn._probabilities import _folds
from tests.estimators.samples import APART, BINARY, GROUP, NAMES, NEW, TARGET, WEIGHTS, N, X
from tests.estimators.test_svm import assert_same, both
from tests.files.write_release_0_1 import ESTIMATORS, FOLDER, answers


@pytest.mark.parametrize(
    ("estimator", "name", "good", "bad"),
    [
        (ks.SVC(), "shrinking", False, "no"),
        (ks.SVC(), "cache_size", 0.5, 0),
        (ks.SVC(), "random_state", 3, "seed"),
        (ks.SVC(), "probability", False, "yes"),
        (ks.KMeans(3, random_state=0), "algorithm", "elkan", "full"),
        (ks.KMeans(3, random_state=0), "copy_x", False, None),
        (ks.KMeans(3, random_state=0), "verbose", np.False_, -1),
        (ks.SpectralClustering(3, random_state=0), "eigen_solver", "amg", "dense"),
        (ks.SpectralClustering(3, random_state=0), "n_jobs", -1, 0),
        (ks.KernelPCA(3, kernel="rbf"), "eigen_solver", "randomized", "amg"),
        (ks.KernelPCA(3, kernel="rbf"), "iterated_power", 0, -1),
        (ks.KernelPCA(3, kernel="rbf"), "random_state", 3, "seed"),
        (ks.KernelPCA(3, kernel="rbf"), "n_jobs", 2, 1.5),
    ],
)
def test_a_choice_of_implementation_is_checked_and_changes_nothing(estimator, name, good, bad):
    def answer(**changes):
        fitted = vars(clone(estimator).set_params(**changes).fit(APART, BINARY))
        return next(
            fitted[key] for key in ("dual_coef_", "labels_", "eigenvectors_") if key in fitted
        )

    assert_array_equal(answer(**{name: good}), answer())
    with pytest.raises((TypeError, ValueError), match=f"{name} must|seed"):
        answer(**{name: bad})


def test_verbose_shows_each_stage_and_start(capsys):
    model = ks.SpectralClustering(3, n_init=2).fit(APART)
    assert capsys.readouterr().out == ""
    model.set_params(verbose=True).fit(APART)
    lines = capsys.readouterr().out.splitlines()
    for line, word in zip(lines, ["embedding", "labels", "1 of 2", "2 of 2"], strict=True):
        assert word in line


@pytest.mark.parametrize(("name", "y"), [("SVC", BINARY), ("SVR", TARGET)])
def test_an_infinite_c_allows_no_errors(name, y):
    assert_same(*both(name, y, WEIGHTS, C=np.inf, gamma=1))
    twins = np.vstack([X[:-1], X[:1]])
    with pytest.raises(kx.NumericalError, match="Use a finite C"):
        getattr(ks, name)(C=np.inf).fit(twins, np.append(y[:-1], y[y != y[0]][0]))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_infinite_c_on_any_scale_needs_separable_classes(dtype):
    model, x = ks.SVC(C=np.inf, kernel="linear", tol=1e-4), APART.astype(dtype)
    expected = svm.SVC(C=np.inf, kernel="linear", tol=1e-6).fit(x, GROUP > 0).coef_
    assert_allclose(model.fit(x / 10**6, GROUP > 0).coef_ / 1e6, expected, atol=1e-3)
    with pytest.raises(kx.NumericalError, match="Use a finite C"):
        model.fit(x, BINARY)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("k", [2, 3])
def test_a_decision_of_exactly_zero(k, break_ties):
    ours, theirs = both(
        "SVC", np.arange(k), x=np.eye(k), kernel="precomputed", break_ties=break_ties
    )
    unrelated = np.zeros((1, k))
    assert_array_equal(ours.predict(unrelated), theirs.predict(unrelated))
    assert_array_equal(ours.decision_function(unrelated), theirs.decision_function(unrelated))


def test_ties_cannot_be_broken_by_the_pairs_decisions():
    model = ks.SVC(decision_function_shape="ovo", break_ties=True).fit(X, NAMES)
    assert model.decision_function(X).shape == (N, 3)
    with pytest.raises(ValueError, match="break_ties must be False"):
        model.predict(X)


def test_sparse_rows_give_sparse_attributes():
    ours, theirs = both("SVC", NAMES, x=sparse.csr_array(X * (X > 0)), kernel="linear")
    for name in ("support_vectors_", "dual_coef_", "coef_"):
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert type(found) is type(expected)
        assert_allclose(found.toarray(), expected.toarray(), atol=2e-4)
    with pytest.raises(ValueError, match="read-only"):
        ours.fit(X, NAMES).coef_[0] = 0


def shared_letters(first, second):
    return np.array([[len(set(a) & set(b)) for b in second] for a in first], float)


@pytest.mark.parametrize(("name", "y"), [("SVC", NAMES), ("SVR", TARGET), ("OneClassSVM", None)])
def test_a_function_is_given_texts_as_they_are(name, y):
    rng, letters = np.random.default_rng(0), [chr(0x4E00 + i) for i in range(300)]
    texts = ["".join(rng.choice(letters, rng.integers(20, 40))) for _ in range(N + 9)]
    assert_same(*both(name, y, x=texts[:N], kernel=shared_letters), texts[N:])


def test_a_function_is_given_sparse_rows_as_they_are():
    fits = both("SVC", NAMES, x=sparse.csr_array(X), kernel=lambda a, b: (a @ b.T).toarray())
    assert_same(*fits, sparse.csr_array(NEW))


def test_probabilities_are_platts_on_held_out_decisions():
    model = ks.SVC(gamma=0.2, tol=1e-7, probability=True, random_state=0).fit(X, BINARY)
    folds = _folds((BINARY == "yes") * 1, np.ones(N, bool), np.random.RandomState(0))
    theirs = CalibratedClassifierCV(
        svm.SVC(gamma=0.2, tol=1e-7), cv=PredefinedSplit(folds), ensemble=False
    )
    expected = theirs.fit(X, BINARY).predict_proba(NEW)
    assert_allclose(model.predict_proba(NEW), expected, atol=1e-4, strict=True)
    assert_allclose(
        np.exp(pickle.loads(pickle.dumps(model)).predict_log_proba(NEW)), expected, atol=1e-4
    )
    assert not hasattr(model.set_params(probability=False).fit(X, BINARY), "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        model.set_params(probability=True).predict_proba(NEW)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The `probability`")
@pytest.mark.parametrize(
    ("name", "kernel"), [("SVC", "rbf"), ("SVC", rbf_kernel), ("NuSVC", "rbf")]
)
def test_probabilities_of_three_classes_vary_about_libsvms(name, kernel):
    fits = [both(name, NAMES, kernel=kernel, probability=True, random_state=s) for s in range(8)]
    found = np.array([[model.predict_proba(NEW) for model in pair] for pair in fits])
    ours, theirs = found.mean(axis=0)
    assert np.abs(ours - theirs).mean() < found[:, 1].std(axis=0).mean()


@pytest.mark.parametrize("category", [ConvergenceWarning, kx.ConvergenceWarning])
@pytest.mark.parametrize("estimator", [ks.SVR(max_iter=3), ks.KMeans(3, init=X[:3], max_iter=1)])
def test_either_librarys_filter_catches_a_warning(estimator, category):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", category)
        estimator.fit(X, TARGET)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("is_sparse", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_neighbours_from_precomputed_distances(is_sparse):
    given = (
        kneighbors_graph(X, 20, mode="distance", include_self=True) if is_sparse else cdist(X, X)
    )
    options = {"affinity": "precomputed_nearest_neighbors", "assign_labels": "cluster_qr"}
    ours, theirs = (
        library.SpectralClustering(3, **options).fit(given) for library in (ks, cluster)
    )
    assert abs(ours.affinity_matrix_ - theirs.affinity_matrix_).max() == 0
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1


def test_kernel_pca_of_a_matrix_that_is_centred_on_one_side():
    matrix, new = rbf_kernel(X), rbf_kernel(NEW, X)
    matrix, new = matrix - matrix.mean(axis=0), new - matrix.mean(axis=0)
    ours, theirs = (
        lib.KernelPCA(3, kernel="precomputed").fit(matrix) for lib in (ks, decomposition)
    )
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-7)
    assert not np.shares_memory(ours.X_fit_, matrix)
    with pytest.raises(ValueError, match="must be symmetric"):
        ours.fit(np.triu(matrix))


def test_a_kernels_lengthscale_can_be_searched():
    scales, kernel = np.array([0.5, 2.0, 8.0]), kx.kernels.Gaussian()
    ours = GridSearchCV(
        make_pipeline(ks.SVR(kernel=kernel, tol=1e-7)), {"svr__kernel__lengthscale": scales}
    )
    theirs = GridSearchCV(svm.SVR(tol=1e-7), {"gamma": 0.5 / scales**2})
    scores = [search.fit(X, TARGET).cv_results_["mean_test_score"] for search in (ours, theirs)]
    assert_allclose(*scores, atol=1e-5)


def test_the_parts_of_a_kernel_have_parameters():
    gaussian, matern = kx.kernels.Gaussian(), kx.kernels.Matern()
    model = ks.SpectralClustering().set_params(
        affinity__right__nu=2.5, affinity__right=matern, affinity=gaussian + gaussian, n_init=2
    )
    assert repr(model.affinity) == repr(gaussian + kx.kernels.Matern(nu=2.5))
    assert clone(model).set_params(**model.get_params()).get_params()["affinity__right__nu"] == 2.5
    for unknown in "affinity__width", "affinity__left__nu", "gamma__x", "kernel__lengthscale":
        with pytest.raises(ValueError, match=f"no parameter {unknown}"):
            model.set_params(**{unknown: 1})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.slow(unless=["SVR", "KMeans"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_of_the_release_has_the_new_parameters(name):
    estimator, _ = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    fresh, x, y, new = ESTIMATORS[name]
    assert repr(estimator) == repr(clone(estimator)) == repr(fresh)
    fits = estimator.fit(x, y), clone(fresh).fit(x, y)
    np.testing.assert_equal(*(answers(fit, new) for fit in fits))
