"""The programs that must compile for a GPU and lower for a TPU. A new fit adds one line."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

import kernax as kx
from kernax import bandits, cluster, decomposition, kernels, regression, stats, svm


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: Any
    """A tuple of arrays or of their shapes, or of pytrees of them."""
    x64: bool = False


N = 8300  # More than one tile.
KERNEL = kernels.Gaussian(2.0)
LABELS = np.arange(N) % 3
TARGETS = np.cos(np.arange(N), dtype=np.float32)
_OBJECTS = 300


def key():
    return jax.random.key(0)


def _graph(x):
    return cluster.similarity_graph(KERNEL, x)


def _arms(x):
    return bandits.Bernoulli(x[0])


def _calibrated(x):
    model = svm.svc(KERNEL, x, LABELS)
    return svm.calibrate(model, x, LABELS).predict_proba(x)


def _posterior(x):
    model = regression.gaussian_process(KERNEL, x, TARGETS, noise=1)
    return model.variance(x), model.sample(key(), x[:_OBJECTS])


def _density(x):
    model = stats.kde(x)
    return model.log_density(x), model.sample(key())


def _fourier_features(x):
    kernel = kernels.Matern() * kernels.Periodic() + kernels.Laplacian() * kernels.BSpline()
    return kx.rkhs.fourier_features(key(), kernel, x, 99)(x)


def _chain(x):
    words = x.reshape(-1, 4, x.shape[1]), LABELS.reshape(-1, 4)
    return svm.structured(key(), KERNEL, *words, svm.Chain(3), regularization=0.1)


def _sparse_rows():
    return kx.sparse(scipy.sparse.eye_array(_OBJECTS, 10**5))


def _strings():
    letters = np.random.default_rng(0).choice(list("ACGT"), (_OBJECTS, 40))
    return kernels.encode_strings(["".join(row) for row in letters])


def _rings():
    sizes = 5 + np.arange(_OBJECTS) % 9
    one_way = [np.roll(np.eye(size), 1, axis=0) for size in sizes]
    return kernels.encode_graphs([a + a.T for a in one_way], [LABELS[:size] for size in sizes])


def _products(kernel, encode):
    def program(x):
        points = encode()
        return kx.gram(kernel, points), kx.gram_matvec(kernel, points, points, x[:_OBJECTS, 0])

    return program


# Each is a function of `(N, 6)` points, named after the public functions and kernels in it.
FITS = {
    "gram gram_matvec": lambda x: kx.gram_matvec(KERNEL, x, x, kx.gram(KERNEL, x, x[:2])),
    "gram_matvec of many columns": lambda x: kx.gram_matvec(KERNEL, x, x, x[:, np.arange(64) % 6]),
    "median_lengthscale": kernels.median_lengthscale,
    "Spectrum": _products(kernels.Spectrum(3), _strings),
    "Mismatch": _products(kernels.Mismatch(4, 1, alphabet_size=4), _strings),
    "Subsequence": _products(kernels.Subsequence(3, decay=0.5), _strings),
    "WeisfeilerLehman": _products(kernels.WeisfeilerLehman(2), _rings),
    "ShortestPath": _products(kernels.ShortestPath(), _rings),
    "RandomWalk": _products(kernels.RandomWalk(0.01), _rings),
    "diffusion": lambda x: kernels.diffusion(kx.gram(KERNEL, x[:_OBJECTS]), 1.0),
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
    "nystrom_ridge": lambda x: regression.nystrom_ridge(key(), KERNEL, x, TARGETS, 99, ridge=1),
    "ridge_path": lambda x: regression.ridge_path(KERNEL, x, TARGETS, [1, 2]),
    "gaussian_process": _posterior,
    "sparse_gaussian_process": lambda x: regression.sparse_gaussian_process(
        KERNEL, x, TARGETS, x[:_OBJECTS], noise=1
    ).sample_function(key(), 2)(x),
    "iterative_gaussian_process": lambda x: regression.iterative_gaussian_process(
        key(), KERNEL, x, TARGETS, noise=1
    ).variance(x[:_OBJECTS]),
    "tune": lambda x: kx.tune(lambda kernel: -stats.hsic(kernel, KERNEL, x, x), KERNEL),
    "nearest": lambda x: cluster.nearest(x, x, 3),
    "sparse": lambda x: kx.gram(KERNEL + kernels.Tanimoto(), x[:_OBJECTS, :1] * _sparse_rows()),
    "ksd_test cka": lambda x: (
        stats.ksd_test(key(), KERNEL, x, -x),
        stats.cka(KERNEL, KERNEL, x, x),
    ),
    "gaussian_process_classifier": lambda x: regression.gaussian_process_classifier(
        KERNEL, x, LABELS
    ),
    "nadaraya_watson": lambda x: regression.nadaraya_watson(KERNEL, x, TARGETS).predict(x),
    "local_linear": lambda x: regression.local_linear(KERNEL, x, TARGETS).predict(x),
    "minimize": lambda x: kx.risk.minimize(KERNEL, x, LABELS > 0, loss="hinge", regularization=1),
    "kernel_pca": lambda x: decomposition.kernel_pca(KERNEL, x, 3).denoise(x),
    "nystrom_pca": lambda x: decomposition.nystrom_pca(key(), KERNEL, x, 3, 99),
    "kernel_cca": lambda x: decomposition.kernel_cca(KERNEL, KERNEL, x, x**2, 2, ridge=1),
    "kernel_ica": lambda x: decomposition.kernel_ica(key(), x),
    "mmd_test": lambda x: stats.mmd_test(key(), KERNEL, x, x**2),
    "mmd_fuse_test": lambda x: stats.mmd_fuse_test(key(), x, x**2, n_permutations=99),
    "hsic_test": lambda x: stats.hsic_test(key(), KERNEL, KERNEL, x, x**2),
    "kde": _density,
    "conjugate_gradients": lambda x: kx.linalg.conjugate_gradients(kx.gram(KERNEL, x), TARGETS),
    "kmeans update": lambda x: cluster.update(cluster.kmeans(key(), x, 3), x),
    "lloyd": lambda x: cluster.lloyd(x, x[:3]),
    "macqueen": lambda x: cluster.macqueen(x, x[:3]),
    "minibatch_kmeans": lambda x: cluster.minibatch_kmeans(key(), x, 3),
    "kernel_kmeans": lambda x: cluster.kernel_kmeans(key(), KERNEL, x, 3),
    "kmedoids": lambda x: cluster.kmedoids(key(), x, 3),
    "pam": lambda x: cluster.pam(x, 3),
    "clara": lambda x: cluster.clara(key(), x, 3),
    "clarans": lambda x: cluster.clarans(key(), x, 3),
    "spectral": lambda x: cluster.spectral(key(), cluster.neighbor_graph(x, 5), 3),
    "spectral_embedding": lambda x: cluster.spectral_embedding(_graph(x), 3),
    "recursive_spectral": lambda x: cluster.recursive_spectral(_graph(x), 3),
    "mercer": lambda x: kx.rkhs.mercer(KERNEL, x, 3),
    "nystrom_features": lambda x: kx.rkhs.nystrom_features(key(), KERNEL, x, 100),
    "fourier_features": _fourier_features,
    "leading_eigenpairs": lambda x: kx.linalg.leading_eigenpairs(kx.gram(KERNEL, x), 3),
    "pivoted_cholesky": lambda x: kx.linalg.pivoted_cholesky(key(), kx.gram(KERNEL, x), 3),
    "simulate": lambda x: bandits.simulate(
        key(), bandits.Thompson(), _arms(x), horizon=9, n_runs=83
    ),
    "identify": lambda x: bandits.identify(key(), bandits.TrackAndStop(0.1), _arms(x), n_runs=83),
}

PROGRAMS = {
    f"{name}, {dtype}": Program(fit, (jax.ShapeDtypeStruct((N, 6), dtype),), dtype == "float64")
    for dtype in ("float32", "float64")
    for name, fit in FITS.items()
}
