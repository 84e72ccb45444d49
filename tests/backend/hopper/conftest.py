"""These tests need a newer jax than most. `make hopper` runs them where there is one."""

import jax
import numpy as np
import pytest

from tests.emulation import using


@pytest.fixture(autouse=True)
def plgpu():
    pytest.importorskip("jax", minversion="0.11.2")
    return pytest.importorskip("jax.experimental.pallas.mosaic_gpu")


@pytest.fixture
def no_race(plgpu, capfd, monkeypatch):
    """The interpreter does not record what the tensor cores read, so it is shown ordinary reads."""

    def wgmma(total, a, b, usual=plgpu.wgmma):
        usual(total, a, b)
        a[...], b[...]
        plgpu.commit_smem()

    if jax.default_backend() == "cpu":
        monkeypatch.setattr(plgpu, "wgmma", wgmma)
    yield
    assert "RACE DETECTED" not in capfd.readouterr().out


@pytest.fixture
def both(no_race):
    """A function's results with the fused kernels and without. It must reach these `kernels`."""

    def results(function, *arguments, kernels):
        for name in ("hopper", "gpu"):
            with using(name), jax.default_matmul_precision("highest"):
                traced = jax.jit(function).trace(*arguments)
                text = str(traced.jaxpr)
                reached = {k for k in ("smo", "product", "nearest") if f"fused_{k}" in text}
                assert reached == set(kernels.split() if name == "hopper" else ())
                result = jax.block_until_ready(traced.lower().compile()(*arguments))
            yield jax.tree.map(np.asarray, result)

    return results
