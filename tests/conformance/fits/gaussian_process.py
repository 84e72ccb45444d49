import jax

import kernax as kx
from kernax.kernels import Gaussian
from tests.conformance.fits.fit import Fit

# Divided so that the likelihood does not set the scale for the other answers' tolerance.
FITS = {
    "gaussian_process": Fit(
        lambda v, x, y, w: kx.regression.gaussian_process(Gaussian(v), x, y, noise=0.2, weights=w),
        lambda model, x: (model.predict(x), model.variance(x), model.log_marginal_likelihood / 30),
    ),
    "sparse_gaussian_process": Fit(
        lambda v, x, y, w: kx.regression.sparse_gaussian_process(
            Gaussian(v), x, y, [[0, 0], [2, 0], [1, 2], [1, 1]], noise=0.2, weights=w
        ),
        lambda model, x: (model.predict(x), model.variance(x), model.log_marginal_likelihood / 30),
    ),
    # Its likelihood's gradient is left to chance, and has tests of its own.
    "iterative_gaussian_process": Fit(
        lambda v, x, y, w: kx.regression.iterative_gaussian_process(
            jax.random.key(0), Gaussian(v), x, y, noise=0.2, weights=w
        ),
        lambda model, x: (model.predict(x), model.variance(x)),
    ),
    "gaussian_process_classifier": Fit(
        lambda v, x, y, w: kx.regression.gaussian_process_classifier(
            3 * Gaussian(v), x, y, weights=w
        ),
        lambda model, x: (model.predict_proba(x), model.log_marginal_likelihood / 30),
    ),
}
