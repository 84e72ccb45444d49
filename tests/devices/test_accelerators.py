"""Every fit lowers for GPUs and TPUs, with the tile sizes and loops that it would use there."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster as peer_cluster
from sklearn import svm as peer_svm
from sklearn.preprocessing import scale

import kernax as kx
from accelerators.lowering import faults, lower
from accelerators.programs import FITS, KERNEL, PROGRAMS, TARGETS, Program
from kernax import cluster, svm
from tests.devices.helpers import X, Y
from tests.emulation import using
from tests.files.write_release_0_1 import SWEEPS, sweep


@pytest.fixture
def _as_on_a_gpu():
    with using("gpu"):
        yield


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow(unless=[name for name in FITS if name.islower()])  # Without the discrete kernels.
def test_lowers_for_a_tpu_without_callbacks_rough_products_or_wide_bit_casts(name):
    with using("tpu"):
        assert faults(lower(PROGRAMS[f"{name}, float64"], ["tpu"])) == []


@pytest.mark.usefixtures("_as_on_a_gpu")
@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow(unless=["gram_matvec of many columns", "lloyd", "simulate"])
def test_lowers_for_a_gpu_without_callbacks_or_rough_products(name):
    assert faults(lower(PROGRAMS[f"{name}, float32"], ["cuda"])) == []


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.slow(unless=["GaussianThompson", "IMED", "UCBV"])
def test_every_policy_lowers_for_a_tpu_in_float64(name):
    with using("tpu"):
        assert faults(lower(Program(lambda: sweep(name), (), x64=True), ["tpu"])) == []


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
    assert fits - set(" ".join(FITS).split()) == set()


@pytest.mark.usefixtures("_as_on_a_gpu")
def test_the_accelerators_loops_give_the_right_answers():
    x, y = np.tile(X, (2, 1))[:2100] + TARGETS[:2100, None], np.tile(Y > 0, 2)[:2100]

    def decisions(C):
        return svm.svc(KERNEL, x, y, C=C).decision_function(x)

    for C, actual in zip([0.1, 1], jax.vmap(decisions)(jnp.array([0.1, 1])), strict=True):
        expected = peer_svm.SVC(C=C, gamma=1 / 8).fit(x, y).decision_function(x)
        assert_allclose(actual, expected, atol=1e-2)
    peer = peer_cluster.KMeans(3, init=x[:3], tol=0).fit(x)
    assert_allclose(cluster.lloyd(x, x[:3], tol=0).centers, peer.cluster_centers_, atol=1e-4)


@pytest.mark.noisy
@pytest.mark.filterwarnings("ignore:svc ended with ILL_CONDITIONED")  # It is off by about 4 tol.
def test_an_svm_with_a_large_cost_survives_a_tpus_arithmetic():
    """With the usual `exp` there, this fit is far from LIBSVM's and yet seems converged."""
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(600, 2)))
    y = x[:, 0] * x[:, 1] + rng.normal(size=600) / 2 > 0
    expected = peer_svm.SVC(C=300, gamma=1 / 8, tol=1e-6).fit(x, y).decision_function(x)
    with using("tpu"):
        assert_allclose(svm.svc(KERNEL, x, y, C=300).decision_function(x), expected, 1e-2, 2e-2)


def test_lloyds_inertia_on_real_data(dataset):
    """`make backends` runs this with each back end."""
    x = scale(np.float64(dataset("magic")["x"]))
    start = x[:: len(x) // 50]
    peer = peer_cluster.KMeans(len(start), init=start, max_iter=30, tol=0).fit(x)
    with pytest.warns(kx.ConvergenceWarning, match="after 30 steps"):
        model = cluster.lloyd(np.float32(x), np.float32(start), max_steps=30, tol=0)
    assert_allclose(model.inertia, peer.inertia_, rtol=1e-4)
