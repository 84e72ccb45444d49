"""Every fit lowers for GPUs and TPUs, with the tile sizes and loops that it would use there."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster as peer_cluster
from sklearn import svm as peer_svm

import kernax as kx
from kernax import bandits, cluster, decomposition, regression, stats, svm
from tests.devices.helpers import X, Y
from tests.emulation import using

N = 8300  # More than one tile.
KEY, KERNEL = jax.random.key(0), kx.kernels.Gaussian(2.0)
LABELS = np.arange(N) % 3
TARGETS = np.cos(np.arange(N), dtype=np.float32)


def _graph(x):
    return cluster.similarity_graph(KERNEL, x)


def _arms(x):
    return bandits.Bernoulli(x[0])


def _calibrated(x):
    model = svm.svc(KERNEL, x, LABELS)
    return svm.calibrate(model, x, LABELS).predict_proba(x)


def _chain(x):
    words = x.reshape(-1, 4, x.shape[1]), LABELS.reshape(-1, 4)
    return svm.structured(KEY, KERNEL, *words, svm.Chain(3), regularization=0.1)


PROGRAMS = {
    "gram gram_matvec": lambda x: kx.gram_matvec(KERNEL, x, x, kx.gram(KERNEL, x, x[:2])),
    "svc calibrate": _calibrated,
    "nu_svc": lambda x: svm.nu_svc(KERNEL, x, LABELS > 0),
    "svr": lambda x: jax.grad(lambda x: svm.svr(KERNEL, x, TARGETS).predict(x).sum())(x),
    "nu_svr": lambda x: svm.nu_svr(KERNEL, x, TARGETS),
    "one_class": lambda x: svm.one_class(KERNEL, x),
    "structured": _chain,
    "least_squares": lambda x: regression.least_squares(x, TARGETS),
    "kernel_ridge": lambda x: [
        regression.kernel_ridge(KERNEL, x, TARGETS, ridge=1, solver=solver)
        for solver in ("direct", "iterative")
    ],
    "nystrom_ridge": lambda x: regression.nystrom_ridge(KEY, KERNEL, x, TARGETS, 99, ridge=1),
    "ridge_path": lambda x: regression.ridge_path(KERNEL, x, TARGETS, [1, 2]),
    "gaussian_process": lambda x: regression.gaussian_process(KERNEL, x, TARGETS, noise=1).variance(
        x
    ),
    "gaussian_process_classifier": lambda x: regression.gaussian_process_classifier(
        KERNEL, x, LABELS
    ),
    "nadaraya_watson": lambda x: regression.nadaraya_watson(KERNEL, x, TARGETS).predict(x),
    "local_linear": lambda x: regression.local_linear(KERNEL, x, TARGETS).predict(x),
    "minimize": lambda x: kx.risk.minimize(KERNEL, x, LABELS > 0, loss="hinge", regularization=1),
    "kernel_pca": lambda x: decomposition.kernel_pca(KERNEL, x, 3).denoise(x),
    "nystrom_pca": lambda x: decomposition.nystrom_pca(KEY, KERNEL, x, 3, 99),
    "kernel_cca": lambda x: decomposition.kernel_cca(KERNEL, KERNEL, x, x**2, 2, ridge=1),
    "kernel_ica": lambda x: decomposition.kernel_ica(KEY, x),
    "mmd_test": lambda x: stats.mmd_test(KEY, KERNEL, x, x**2),
    "hsic_test": lambda x: stats.hsic_test(KEY, KERNEL, KERNEL, x, x**2),
    "kde": lambda x: stats.kde(x).log_density(x),
    "conjugate_gradients": lambda x: kx.linalg.conjugate_gradients(kx.gram(KERNEL, x), TARGETS),
    "kmeans update": lambda x: cluster.update(cluster.kmeans(KEY, x, 3), x),
    "lloyd": lambda x: cluster.lloyd(x, x[:3]),
    "macqueen": lambda x: cluster.macqueen(x, x[:3]),
    "minibatch_kmeans": lambda x: cluster.minibatch_kmeans(KEY, x, 3),
    "kernel_kmeans": lambda x: cluster.kernel_kmeans(KEY, KERNEL, x, 3),
    "kmedoids": lambda x: cluster.kmedoids(KEY, x, 3),
    "pam": lambda x: cluster.pam(x, 3),
    "clara": lambda x: cluster.clara(KEY, x, 3),
    "clarans": lambda x: cluster.clarans(KEY, x, 3),
    "spectral": lambda x: cluster.spectral(KEY, cluster.neighbor_graph(x, 5), 3),
    "spectral_embedding": lambda x: cluster.spectral_embedding(_graph(x), 3),
    "recursive_spectral": lambda x: cluster.recursive_spectral(_graph(x), 3),
    "mercer": lambda x: kx.rkhs.mercer(KERNEL, x, 3),
    "nystrom_features": lambda x: kx.rkhs.nystrom_features(KEY, KERNEL, x, 100),
    "leading_eigenpairs": lambda x: kx.linalg.leading_eigenpairs(kx.gram(KERNEL, x), 3),
    "pivoted_cholesky": lambda x: kx.linalg.pivoted_cholesky(KEY, kx.gram(KERNEL, x), 3),
    "simulate": lambda x: bandits.simulate(KEY, bandits.Thompson(), _arms(x), horizon=9, n_runs=83),
    "identify": lambda x: bandits.identify(KEY, bandits.TrackAndStop(0.1), _arms(x), n_runs=83),
}


@pytest.fixture(autouse=True)
def _as_on_a_gpu():
    with using("gpu"):
        yield


@pytest.mark.parametrize("name", PROGRAMS)
def test_lowers_without_callbacks_or_unnamed_precision(name):
    program = jax.jit(lambda x: jax.tree.leaves(PROGRAMS[name](x)))
    exported = jax.export.export(program, platforms=["cuda", "tpu"])
    lines = exported(jax.ShapeDtypeStruct((N, 6), np.float32)).mlir_module().splitlines()
    assert [line for line in lines if "custom_call" in line and "callback" in line] == []
    products = [line for line in lines if "dot_general" in line and "stablehlo." in line]
    assert [line for line in products if "HIGHEST" not in line] == []


def test_every_function_that_returns_an_outcome_is_lowered():
    packages = [getattr(kx, name) for name in kx.__all__ if inspect.ismodule(getattr(kx, name))]
    fits = {
        name
        for package in packages
        for name, function in inspect.getmembers(package, inspect.isfunction)
        if "info"
        in getattr(inspect.signature(function).return_annotation, "__dataclass_fields__", ())
    }
    assert len(fits) > 20
    assert fits - set(" ".join(PROGRAMS).split()) == set()


def test_the_accelerators_loops_give_the_right_answers():
    x, y = np.tile(X, (2, 1))[:2100] + TARGETS[:2100, None], np.tile(Y > 0, 2)[:2100]

    def decisions(C):
        return svm.svc(KERNEL, x, y, C=C).decision_function(x)

    for C, actual in zip([0.1, 1], jax.vmap(decisions)(jnp.array([0.1, 1])), strict=True):
        expected = peer_svm.SVC(C=C, gamma=1 / 8).fit(x, y).decision_function(x)
        assert_allclose(actual, expected, atol=1e-2)
    peer = peer_cluster.KMeans(3, init=x[:3], tol=0).fit(x)
    assert_allclose(cluster.lloyd(x, x[:3], tol=0).centers, peer.cluster_centers_, atol=1e-4)
