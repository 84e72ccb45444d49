"""Public calls give the same answers with the fused kernels as without."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from accelerators.gpu_check import measure, report
from accelerators.gpu_check.job import FUSED
from kernax._backend import sizes
from kernax._backend.choice import backend
from kernax.kernels import Gaussian, Linear
from tests.emulation import using

X = np.random.default_rng(0).standard_normal((601, 20), np.float32)
Y = X[:, 0] + X[:, 1] / 2
KERNEL = Gaussian(4.0)


@pytest.fixture
def small(monkeypatch):
    """Sizes at which small data takes the ways of large data."""
    for name in ("_GPU", "_HOPPER"):
        table = getattr(sizes, name)
        svm, kmeans = table.svm._replace(whole=64, part=64), table.kmeans._replace(distances=2**14)
        monkeypatch.setattr(sizes, name, table._replace(tile=(128, 256), svm=svm, kmeans=kmeans))
    monkeypatch.setattr("kernax.kernels._gram.products._FEW_ENTRIES", 0)
    monkeypatch.setattr("kernax.kernels._gram.repeated.CACHE_BYTES", 0)
    yield
    jax.clear_caches()


MACHINES = {
    "svc": lambda x, y: kx.svm.svc(Linear(), x, y > 0, classes=[False, True], tol=1e-4),
    "nu_svc": lambda x, y: kx.svm.nu_svc(KERNEL, x, y > 0, classes=[False, True], tol=1e-4),
    "svr": lambda x, y: kx.svm.svr(KERNEL, x, y, tol=1e-4),
    "nu_svr": lambda x, y: kx.svm.nu_svr(KERNEL, x, y, tol=1e-4),
    "one_class": lambda x, _: kx.svm.one_class(KERNEL, x, tol=1e-4),
}


def decisions(model, x):
    return getattr(model, "decision_function", model.predict)(x), model.info.converged


@pytest.mark.slow(unless=["nu_svr"])
@pytest.mark.parametrize("name", MACHINES)
def test_a_machine(both, name):
    def fit(x, y):
        return decisions(MACHINES[name](x, y), x)

    fused, plain = both(fit, X[:41], Y[:41], kernels="smo")
    assert fused[1]
    assert_allclose(fused[0], plain[0], atol=5e-4)


def test_a_batch_of_svms_in_parts(both, small):
    def fit(C):
        model = kx.svm.svc(KERNEL, X[:131], Y[:131] > 0, C=C, classes=[False, True])
        return decisions(model, X[:131])

    fused, plain = both(jax.vmap(fit), np.float32([0.1, 1]), kernels="smo product")
    assert fused[1].all()
    assert_allclose(fused[0], plain[0], atol=3e-3)


@pytest.mark.slow
def test_the_gradient_through_an_svm(both, small):
    def loss(width):
        return kx.svm.svr(Gaussian(width), X[:130], Y[:130]).predict(X[130:150]).var()

    assert_allclose(*both(jax.grad(loss), 4.0, kernels="smo product"), rtol=1e-3)


@pytest.mark.slow
def test_an_svm_on_a_mesh(both, mesh):
    def fit(x, y):
        return kx.svm.svr(KERNEL, x, y, mesh=mesh).predict(x[:9])

    assert_allclose(*both(fit, X[:70], Y[:70], kernels="smo"), atol=3e-3)


@pytest.mark.slow
def test_lloyd(both, small):
    fused, plain = both(lambda x: kx.cluster.lloyd(x, x[:9], max_steps=3), X, kernels="nearest")
    assert_array_equal(fused.labels, plain.labels)


@pytest.mark.slow
def test_the_check_for_cards_reaches_the_kernels(no_race):
    with using("gpu"):
        *_, result = measure.solve("K @ v", FUSED, "gpu", small=True)
        assert backend().fused
    assert report.is_right("K @ v", result)


@pytest.mark.slow
def test_ridge_by_conjugate_gradients(both, small):
    def fit(x, y):
        model = kx.regression.kernel_ridge(KERNEL, x, y, ridge=30.0, solver="iterative")
        return model.predict(x[:9])

    assert_allclose(*both(fit, X, Y, kernels="product"), atol=1e-4)


def test_a_product_outside_jit(small, no_race):
    exact = 3 * np.exp(-((np.float64(X[:200, None]) - X[None]) ** 2).sum(2) / 32) @ Y
    with using("hopper"):
        fused = kx.gram_matvec(3 * KERNEL, X[:200] + 100, X + 100, Y)
    assert_allclose(fused, exact, atol=1e-5 * abs(exact).max())


def test_assignment_where_distances_cancel(both, small):
    x = X + np.float32(1000) * (np.arange(601) % 2)[:, None].astype(np.float32)
    fused, plain = both(kx.cluster.assign, x, x[-70:], kernels="nearest")
    jax.tree.map(assert_array_equal, fused, plain)
    exact = ((np.float64(x[:, None]) - x[None, -70:]) ** 2).sum(2).argmin(1)
    assert_array_equal(jax.tree.leaves(fused)[0], exact)
