"""Sparse points give what the same points give as a dense array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

import kernax as kx
import kernax.sklearn as ours
from kernax import kernels as k
from tests import emulation

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
Y = np.arange(90) % 3
DENSE = scipy.sparse.random(90, 700, 0.02, rng=0).toarray().astype(np.float32)
DENSE[np.arange(90), Y] = 2
DENSE[5], DENSE[6], DENSE[7, :200] = 0, DENSE[0], 0.1  # An empty row, a twin and a long row.
X, G = scipy.sparse.csr_array(DENSE), k.Gaussian(3.0)


def widened(columns):
    """The same products and distances, in rows too wide ever to be made dense."""
    return scipy.sparse.csr_array((X.data, X.indices * (columns // 700), X.indptr), (90, columns))


WIDE = widened(2**30)
KERNELS = {
    "linear": 2 * k.Linear(),
    "polynomial": k.Polynomial(2) + k.Normalized(k.Linear()),
    "radial": G * k.Matern(2.0) + k.Laplacian(),
    "narrow": k.Gaussian(0.01),
    "tanimoto": k.Tanimoto(),
    "tangent": k.NeuralTangent(2),
}


@pytest.mark.parametrize("name", KERNELS)
def test_values_and_products(name):
    kernel, v = KERNELS[name], RNG.normal(size=(90, 2))
    expected = np.asarray(kx.gram(kernel, DENSE))
    found = kx.gram(kernel, WIDE)
    assert_allclose(found, expected, atol=1e-5 * expected.max())
    assert_allclose(kx.gram_matvec(kernel, X, X, v), expected @ v, atol=1e-4 * expected.max())


@pytest.mark.optimized
def test_a_gram_matrix_is_exactly_symmetric():
    found = kx.gram(KERNELS["radial"], X)
    assert_array_equal(found, found.T)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("columns", [700, 2**16])
def test_close_rows_keep_their_distance(backend, columns):
    x = widened(columns).copy()
    x.data[x.indices == 0] += 1e4
    with emulation.using(backend):
        found = kx.gram(k.Laplacian(), x)
    assert_allclose(found, np.exp(-cdist(x.toarray(), x.toarray())), atol=1e-5)


def test_gradients_in_a_lengthscale_for_each_feature_and_in_the_entries():
    def loss(lengths, x):
        return jnp.sum(jnp.sin(kx.gram(k.Gaussian(lengths), x)))

    lengths, gradient = RNG.uniform(2, 4, 700), jax.jit(jax.grad(loss, (0, 1), allow_int=True))
    found, expected = gradient(lengths, kx.sparse(X)), gradient(lengths, DENSE)
    assert_allclose(found[0], expected[0], atol=1e-4 * abs(expected[0]).max())
    entries = kx.sparse(X).replace(values=found[1].values).todense()
    assert_allclose(entries, expected[1] * (DENSE != 0), atol=1e-4 * abs(expected[1]).max())


METHODS = {
    "svc": lambda c, x: kx.svm.svc(c, x, Y, tol=1e-4).machine_decisions(x),
    "svr": lambda c, x: kx.svm.svr(c, x, Y, tol=1e-4).compact().predict(x),
    "one_class": lambda c, x: kx.svm.one_class(c + 1, x, tol=1e-5).decision_function(x),
    "ridge": lambda c, x: kx.regression.kernel_ridge(c, x, Y, ridge=1, intercept=True).predict(x),
    "iterative": lambda c, x: kx.regression.kernel_ridge(
        c, x, Y, ridge=1, solver="iterative"
    ).predict(x),
    "path": lambda c, x: kx.regression.ridge_path(c, x, Y, [1.0]).loo_errors,
    "nystrom": lambda c, x: kx.regression.nystrom_ridge(KEY, c, x, Y, 9, ridge=1).predict(x),
    "process": lambda c, x: kx.regression.gaussian_process(c, x, Y, noise=1).variance(x),
    "inducing": lambda c, x: kx.regression.sparse_gaussian_process(
        c, x, Y, x[:9], noise=1
    ).variance(x),
    "laplace": lambda c, x: kx.regression.gaussian_process_classifier(c, x, Y).predict_proba(x),
    "smoother": lambda c, x: kx.regression.nadaraya_watson(c + 1, x, Y).predict(x),
    "minimize": lambda c, x: kx.risk.minimize(
        c, x, Y > 0, loss="logistic", regularization=1
    ).function(x),
    "pca": lambda c, x: kx.decomposition.kernel_pca(c, x, 2).transform(x) ** 2,
    "nystrom_pca": lambda c, x: kx.decomposition.nystrom_pca(KEY, c, x, 2, 90).eigenvalues,
    "cca": lambda c, x: kx.decomposition.kernel_cca(c, G, x, Y, 1, ridge=1).correlations,
    "kmeans": lambda c, x: kx.cluster.kernel_kmeans(KEY, c, x, 3).inertia,
    "medoids": lambda c, x: kx.cluster.pam(x, 3, metric=c).loss,
    "graph": lambda c, x: kx.cluster.similarity_graph(c, x).to_dense(),
    "mmd": lambda c, x: kx.stats.mmd(c, x[:8], x[8:]),
    "witness": lambda c, x: kx.stats.mmd_witness(c, x[:8], x[8:])(x),
    "hsic": lambda c, x: kx.stats.hsic_test(KEY, c, G, x, Y, n_permutations=9).statistic,
    "features": lambda c, x: (kx.rkhs.nystrom_features(KEY, c, x, 9)(x) ** 2).sum(axis=1),
    "embedding": lambda c, x: kx.rkhs.mean_embedding(c, x)(x),
    "mercer": lambda c, x: kx.rkhs.mercer(c, x, 2).eigenvalues,
    "median": lambda c, x: k.median_lengthscale(x),
}


@pytest.mark.slow(unless=["svc", "mmd"])
@pytest.mark.parametrize("kernel", [G, k.Linear()], ids=["gaussian", "linear"])
@pytest.mark.parametrize("name", METHODS)
def test_every_method_without_a_dense_array(name, kernel):
    expected = METHODS[name](kernel, DENSE)
    assert_allclose(
        METHODS[name](kernel, widened(2**22)), expected, atol=2e-3 * abs(expected).max()
    )


@pytest.mark.slow
def test_a_linear_svm_in_parts_against_scikit_learn():
    x = scipy.sparse.random(4200, 5000, 0.002, "csr", rng=0, dtype=np.float32)
    y = x @ RNG.normal(size=5000) > 0
    model, peer = kx.svm.svc(k.Linear(), x, y), sklearn.svm.SVC(kernel="linear").fit(x, y)
    assert isinstance(model.function.points, kx.Sparse)
    assert_allclose(model.decision_function(x), peer.decision_function(x), atol=1e-2)
    assert_allclose(model.w, peer.coef_.toarray()[0], atol=1e-2)


@pytest.mark.slow
def test_every_form_meets_every_other():
    model = kx.regression.kernel_ridge(G, X, Y, ridge=1)
    expected = kx.regression.kernel_ridge(G, DENSE, Y, ridge=1).predict(DENSE)
    halves = scipy.sparse.coo_array(X / 2)
    twice = scipy.sparse.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), X.shape)
    for x in (DENSE, twice, BCOO.fromdense(DENSE, nse=X.nnz + 5), kx.concatenate([X[:3], X[3:]])):
        assert_allclose(model.predict(x), expected, atol=1e-5)
    assert_allclose(jax.jit(model.predict)(kx.take(kx.sparse(X), [7, 0])), expected[[7, 0],], 1e-4)
    with pytest.raises(ValueError, match=r"has shape \(699,\)"):
        model.predict(X[:, 1:])


def test_beside_dense_columns_and_with_kernels_that_need_them_all():
    for kernel in (G, k.TensorProduct(k.Tanimoto(), G)):
        assert_allclose(kx.gram(kernel, (WIDE, Y)), kx.gram(kernel, (DENSE, Y)), atol=1e-5)
    manhattan = k.Laplacian(9.0, metric="manhattan")
    assert_array_equal(kx.gram(manhattan, kx.sparse(X)), kx.gram(manhattan, DENSE))
    timed = scipy.sparse.hstack([X, 1.7e9 + Y[:, None]], "csr")
    assert_allclose(kx.gram(G, timed), kx.gram(G, np.c_[DENSE, Y]), atol=1e-5)
    with pytest.raises(ValueError, match="as a dense array"):
        kx.gram(manhattan, WIDE)


@pytest.mark.slow(unless=["SVC"])
@pytest.mark.parametrize(
    "estimator",
    [ours.SVC(), ours.NuSVR(kernel="linear"), ours.KernelRidge(), ours.KernelPCA(2, kernel="rbf")],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimators(estimator):
    def outputs(x):
        fitted = clone(estimator).fit(x, Y)
        methods = ("decision_function", "predict", "transform")
        return next(getattr(fitted, name)(x) for name in methods if hasattr(fitted, name))

    assert_allclose(outputs(X), outputs(DENSE), atol=5e-3)


def test_large_entries_keep_their_digits_without_a_kernel_too():
    x = scipy.sparse.csr_array(np.c_[1e7 + 0.1 * np.arange(40), np.zeros((40, 399))])
    assert_allclose(kx.cluster.nearest(x[20:21], x, 3).distances, [[0, 0.1, 0.1]], atol=1e-6)
    assert_allclose(k.median_lengthscale(x), 1.2, 1e-5)
    with pytest.raises(kx.NumericalError, match="blurs"):
        kx.gram(k.Gaussian(0.1), x.astype(np.float32), x)


def test_sparse_points_read_as_their_matrix():
    x = kx.sparse(X)
    assert_array_equal(np.asarray(x), DENSE)
    assert_array_equal(x[:, 1], DENSE[:, 1])
    assert_allclose(Y @ x, Y @ DENSE)
