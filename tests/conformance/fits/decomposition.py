import jax
import jax.numpy as jnp

import kernax as kx
from kernax.kernels import Gaussian, Linear, Polynomial
from tests.conformance.fits.fit import Fit


def _projections(model, x):
    return model.eigenvalues, model.transform(x) ** 2


def _nystrom_pca(value, x, y, weights):
    # The centres span this kernel's whole space, so the answer does not depend on the draw.
    kernel, key = Polynomial(2, offset=value), jax.random.key(0)
    return kx.decomposition.nystrom_pca(key, kernel, x, 2, 6, weights=weights)


def _kernel_cca(value, x, y, weights):
    other = jnp.column_stack([y, y**2])
    return kx.decomposition.kernel_cca(
        Gaussian(value), Linear(), x, other, 2, ridge=value, weights=weights
    )


FITS = {
    "kernel_pca": Fit(
        lambda v, x, y, w: kx.decomposition.kernel_pca(Gaussian(v), x, 2, weights=w), _projections
    ),
    "nystrom_pca": Fit(_nystrom_pca, lambda m, x: (m.eigenvalues**0.5, m.transform(x))),
    "kernel_cca": Fit(_kernel_cca, lambda model, x: (model.correlations, model.transform(x) ** 2)),
    "kernel_ica": Fit(
        lambda v, x, y, w: kx.decomposition.kernel_ica(
            jax.random.key(0), x, weights=w, lengthscale=v, ridge=0.02
        ),
        lambda model, x: model.transform(x),
    ),
}
