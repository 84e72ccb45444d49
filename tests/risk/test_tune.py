"""`kx.tune`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import kernax as kx
from kernax.kernels import Gaussian

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2)).astype(np.float32)
Y = (np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.2 * RNG.normal(size=60)).astype(np.float32)


class Prior(kx.Record):
    kernel: kx.kernels.Kernel
    noise: float = kx.positive()


def test_a_gaussian_process_finds_scikit_learns_optimum():
    def loss(p):
        return -kx.regression.gaussian_process(
            p.kernel, X, Y, noise=p.noise
        ).log_marginal_likelihood

    found = kx.tune(loss, Prior(1.0 * Gaussian([1, 1]), 1.0))
    prior = 1.0 * kernels.RBF([1, 1]) + kernels.WhiteKernel()
    peer = GaussianProcessRegressor(prior).fit(X.astype(float), Y)
    assert_allclose(-found.objective, peer.log_marginal_likelihood_value_, atol=2e-3)
    kernel, noise = found.params.kernel, found.params.noise
    ours = np.r_[kernel.factor, kernel.kernel.lengthscale, noise]
    assert_allclose(ours, np.exp(peer.kernel_.theta), 0.03)


@pytest.mark.slow
def test_an_svm_learns_to_ignore_a_kernel_on_noise():
    train = np.arange(60) % 2 == 0

    def loss(kernel):
        decisions = kx.svm.svc(kernel, X, X[:, 0] > 0, weights=train).decision_function(X[~train])
        return jnp.mean(jax.nn.softplus(-np.sign(X[~train, 0]) * decisions))

    start = 1.0 * Gaussian().on(0) + 1.0 * Gaussian(0.1).on(1)
    found = kx.tune(loss, start)
    assert found.objective < 0.7 * loss(start)
    assert found.params.left.factor > 3 * found.params.right.factor


@pytest.mark.parametrize(("size", "offset"), [(1e-12, 0), (1, 100), (1e12, 0)])
def test_the_objectives_scale_and_offset_do_not_matter(size, offset):
    def rosenbrock(z):
        return size * (10 * (z[1] - z[0] ** 2) ** 2 + (1 - z[0]) ** 2) + offset

    assert_allclose(kx.tune(rosenbrock, jnp.array([-1.2, 1])).params, 1, atol=0.02)


def test_under_vmap_and_grad_the_minimum_moves_with_the_data():
    def fit(a):  # The minimum of ℓ + a/ℓ is 2√a, at ℓ = √a.
        found = kx.tune(lambda k: k.lengthscale + a / k.lengthscale, Gaussian(), tol=1e-5)
        return jnp.stack([found.params.lengthscale, found.objective])

    a = jnp.array([4.0, 9.0, np.nan])
    values, slopes = jax.jit(jax.vmap(lambda a: (fit(a), jax.jacrev(fit)(a))))(a)
    assert_allclose(values, np.outer(a**0.5, [1, 2]), 1e-3)
    assert_allclose(slopes, np.outer(a**-0.5, [0.5, 1]), 2e-3)


def test_steps_into_nan_are_shortened_and_other_optimisers_work():
    assert_allclose(kx.tune(lambda z: 100 * z - jnp.log(z), 0.5).params, 0.01, 0.02)
    found = kx.tune(lambda z: (z - 3) ** 2 + 1, 0.0, optimizer=optax.sgd(0.1))
    assert_allclose(found.params, 3, 1e-3)


def test_failures_name_their_cause():
    with pytest.raises(ValueError, match="finite at init, but it is nan"):
        kx.tune(jnp.log, -1.0)
    with pytest.raises(ValueError, match="its gradient is not"):
        kx.tune(jnp.sqrt, 0.0)
    with pytest.raises(ValueError, match="must be one number"):
        kx.tune(jnp.square, jnp.ones(2))
    with pytest.warns(kx.ConvergenceWarning, match="NaN just beyond"):
        kx.tune(lambda z: jnp.where(z > 1, z, jnp.nan), 2.0)


def test_a_second_call_sees_new_data_and_an_integer_is_tuned():
    data = {}

    def loss(z):
        return (z - data["target"]) ** 2

    for data["target"] in (2.5, 5.5):
        assert_allclose(kx.tune(loss, 1).params, data["target"], 1e-3)
