import jax

import kernax as kx
from kernax.kernels import Gaussian
from tests.conformance.fits.fit import Fit


def _distances(model, x):
    return model.inertia / 100, kx.cluster.assign(x, model.centers)[1]


def _medoid_loss(model, x):
    return model.loss / 100, model.counts[model.predict(x)] / 100


def _spectral(value, x, y, weights):
    graph = kx.cluster.similarity_graph(Gaussian(value), x, weights=weights)
    return kx.cluster.spectral(jax.random.key(0), graph, 3, n_init=1)


def _embedding(model, x):
    return model.eigenvalues, model.transform(x) ** 2


FITS = {
    "lloyd": Fit(
        lambda v, x, y, w: kx.cluster.lloyd(v * x, [[0, 0], [4, 0], [2, 4]], weights=w), _distances
    ),
    "kmeans": Fit(
        lambda v, x, y, w: kx.cluster.kmeans(jax.random.key(0), v * x, 3, weights=w, n_init=8),
        _distances,
    ),
    "spherical_kmeans": Fit(
        lambda v, x, y, w: kx.cluster.kmeans(
            jax.random.key(0), v + x, 2, weights=w, init=[[1, 0], [0, 1]], metric="cosine"
        ),
        lambda model, x: (model.inertia / 10, model.centers),
    ),
    "pam": Fit(lambda v, x, y, w: kx.cluster.pam(v * x, 3, weights=w), _medoid_loss),
    "spectral": Fit(_spectral, _embedding, counts=False),
}
