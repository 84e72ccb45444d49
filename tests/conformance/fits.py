"""The fits that the conformance suite holds to the conventions. A new fit adds one line."""

from collections.abc import Callable
from typing import NamedTuple

import jax

import kernax as kx
from kernax.kernels import Gaussian


class Fit(NamedTuple):
    fit: Callable
    """`fit(value, x, y, weights)`, with a positive `value` that changes the answer.

    x is `(n, 2)` in three blobs, and y says which blob, from 0 to 2.
    """
    answer: Callable
    """`answer(model, x_new)`: floats that do not depend on the number or order of the rows."""
    counts: bool = True
    """Whether weight 2 is a repeated row. It is not in a graph, or in a fit left to chance."""
    differentiable: bool = True


def _projections(model, x):
    return model.eigenvalues, model.transform(x) ** 2


def _distances(model, x):
    return model.inertia / 100, kx.cluster.assign(x, model.centers)[1]


def _spectral(value, x, y, weights):
    graph = kx.cluster.similarity_graph(Gaussian(value), x, weights=weights)
    return kx.cluster.spectral(jax.random.key(0), graph, 3, n_init=1)


def _decisions(model, x):
    return model.decision_function(x), model.objective


def _svm(fit, value, *data, **options):
    """Tight enough to compare, in either precision."""
    tol = 1e-9 if jax.config.jax_enable_x64 else 1e-5
    return fit(Gaussian(value), *data, tol=tol, **options)


def _medoid_loss(model, x):
    return model.loss / 100, model.counts[model.predict(x)] / 100


FITS = {
    "svc": Fit(lambda v, x, y, w: _svm(kx.svm.svc, v, x, y, weights=w), _decisions),
    "nu_svc": Fit(lambda v, x, y, w: _svm(kx.svm.nu_svc, v, x, y > 0, weights=w), _decisions),
    "svr": Fit(lambda v, x, y, w: _svm(kx.svm.svr, v, x, y, weights=w), _decisions),
    "nu_svr": Fit(lambda v, x, y, w: _svm(kx.svm.nu_svr, v, x, y, weights=w), _decisions),
    "one_class": Fit(
        lambda v, x, y, w: _svm(kx.svm.one_class, v, x, nu=0.21, weights=w), _decisions
    ),
    "kernel_pca": Fit(
        lambda v, x, y, w: kx.decomposition.kernel_pca(Gaussian(v), x, 2, weights=w), _projections
    ),
    "lloyd": Fit(
        lambda v, x, y, w: kx.cluster.lloyd(v * x, [[0, 0], [4, 0], [2, 4]], weights=w), _distances
    ),
    "kmeans": Fit(
        lambda v, x, y, w: kx.cluster.kmeans(jax.random.key(0), v * x, 3, weights=w, n_init=8),
        _distances,
    ),
    "pam": Fit(lambda v, x, y, w: kx.cluster.pam(v * x, 3, weights=w), _medoid_loss),
    "spectral": Fit(_spectral, _projections, counts=False),
}
