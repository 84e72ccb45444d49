"""Every public function works under `jax_disable_jit`, `jax_debug_nans` and strict promotion."""

import copy
import doctest
import importlib
import pkgutil
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import kernax as kx
from accelerators import programs

MODES = {
    "disable_jit": jax.disable_jit,
    "debug_nans": partial(jax.debug_nans, True),
    "strict": partial(jax.numpy_dtype_promotion, "strict"),
}


def _examples():
    """Each public name has an example in its docstring."""
    for module in pkgutil.walk_packages(kx.__path__, "kernax."):
        for test in doctest.DocTestFinder().find(importlib.import_module(module.name)):
            if test.examples:
                yield module.name.split(".")[1] + test.name.removeprefix(module.name), test


EXAMPLES = dict(_examples())
MIX_TYPES = {"_core.folds", "svm.Structure"}
QUICK = ["svm.svc", "cluster.lloyd", "regression.kernel_ridge", "kernels.Spectrum"]


@pytest.mark.slow(unless=QUICK)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_prints_the_same(name, mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if mode == "strict" and name in MIX_TYPES:
        pytest.skip("the example's own arithmetic mixes types")
    example, complaints = copy.copy(EXAMPLES[name]), []
    example.globs = example.globs | {"jax": jax, "jnp": jnp, "np": np, "kx": kx}
    with MODES[mode]():
        doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
            example, out=complaints.append
        )
    pyplot.close("all")
    assert not complaints, "".join(complaints)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:nu_svc ended with ILL")  # These labels leave it no margin.
@pytest.mark.parametrize("name", programs.FITS)
def test_a_fit_is_the_same_with_strict_promotion_and_checks_for_nan(name, monkeypatch):
    n = 120
    monkeypatch.setattr(programs, "LABELS", programs.LABELS[:n])
    monkeypatch.setattr(programs, "TARGETS", programs.TARGETS[:n])
    monkeypatch.setattr(programs, "_OBJECTS", 12)
    x = np.random.default_rng(0).uniform(size=(n, 6)).astype(np.float32)
    x *= 10 if name == "conjugate_gradients" else 1  # It has no ridge.
    with MODES["debug_nans"](), MODES["strict"]():
        found = programs.FITS[name](x)
    for ours, expected in zip(*map(jax.tree.leaves, (found, programs.FITS[name](x))), strict=True):
        if not jnp.issubdtype(jnp.result_type(ours), jax.dtypes.prng_key):
            assert_allclose(ours, expected, rtol=1e-6)


@pytest.mark.parametrize("first", [False, True])
def test_a_kernel_that_a_jit_closed_over_serves_the_other_precision(first):
    kernel, x = kx.kernels.Gaussian(0.1), np.float32([0, 0.125])
    inside = jax.jit(lambda x: kx.gram(kernel, x))
    with jax.enable_x64(first):
        inside(x)
    with jax.enable_x64(not first):
        for matrix in kx.gram(kernel, x), inside(x):
            error = abs(float(matrix[0, 1]) - np.exp(-(1.25**2) / 2))
            assert error < (1e-6 if first else 1e-14)
