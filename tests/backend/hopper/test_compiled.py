"""What XLA's CUDA compiler makes of the fused kernels for an H100."""

import math
import re

import jax
import numpy as np
import pytest

import kernax as kx
from accelerators import h100, hlo
from accelerators.hot import HOT
from accelerators.programs import Program
from kernax.kernels import Laplacian, Matern, RationalQuadratic
from tests.emulation import using


def array(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


@pytest.fixture
def compiled(monkeypatch, capfd):
    """A program's text, and the bytes that each of its kernels spills from the registers."""
    pytest.importorskip("jax_cuda13_plugin")
    monkeypatch.setenv("MOSAIC_GPU_DUMP_PTXAS", "1")
    jax.config.update("jax_disable_most_optimizations", False)

    def results(program):
        with using("hopper"):
            text = h100.compiled(program).as_text()
        report = "".join(capfd.readouterr())
        assert "serialized" not in report  # As the tensor cores' instructions can be.
        return text, [int(size) for size in re.findall(r"(\d+) bytes spill stores", report)]

    return results


def launches(kernel, text):
    return len(re.findall(f' custom-call.*op_name="[^"]*/{kernel}/', text))


def largest_beside(kernel, text):
    """The most numbers in any array, for each computation that launches this kernel."""
    bodies = [body for body in text.split("\n}\n") if launches(kernel, body)]
    shapes = (re.findall(r"(?:f32|bf16|s32|pred)\[([\d,]+)\]", body) for body in bodies)
    return [max(math.prod(map(int, shape.split(","))) for shape in found) for found in shapes]


def test_a_working_set_is_one_launch(compiled):
    text, spills = compiled(HOT["SVC, 50,000 × 64"].program)
    assert launches("fused_smo", text) == 1
    assert "smo_step" not in re.sub("backend_config=.*", "", text.split("\n\n%", 1)[1])
    assert set(spills) == {0}


def test_a_product_stores_no_tile(compiled):
    text, spills = compiled(HOT["K @ v, 200,000 × 64"].program)
    assert max(largest_beside("fused_product", text)) < 3.01 * 200_000 * 64  # The points' parts.
    assert hlo.read(text).cost(min).launches < 30
    assert set(spills) == {0}


def test_an_assignment_stores_no_tile(compiled):
    text, spills = compiled(Program(kx.cluster.assign, (array(10**6, 128), array(1024, 128))))
    assert max(largest_beside("fused_nearest", text)) == 10**6 * 128  # The points themselves.
    assert spills == [0]


@pytest.mark.slow(unless=["784"])
@pytest.mark.parametrize(
    ("kernel", "d"), [(Laplacian(), 9), (Matern(), 192), (RationalQuadratic(), 784)]
)
def test_other_kernels_compile_in_a_batch(compiled, kernel, d):
    def product(x, v, level):
        return kernel._block_times(*kernel._prepare(x, x), v, level)

    batch = jax.vmap(jax.vmap(product, (0, None, None)), (None, 0, None))
    assert compiled(Program(batch, (array(2, 3000, d), array(3, 3000, 2), array())))[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["svr", "nu_svr", "one_class"])
def test_the_largest_working_sets_fit_the_registers(compiled, name):
    def fit(x, y):
        return getattr(kx.svm, name)(Matern(), x, *[y] * (name != "one_class"))

    assert set(compiled(Program(fit, (array(2048, 3), array(2048))))[1]) == {0}
