"""The faults that a lowered program is searched for are found."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from accelerators import estimators
from accelerators.lowering import faults, lower, products
from accelerators.programs import Program
from kernax._backend import arithmetic
from tests.emulation import using

PRESETS = jax.lax.DotAlgorithmPreset


def lowered(function, dtype="float32"):
    program = Program(function, (jax.ShapeDtypeStruct((512, 512), dtype),), dtype == "float64")
    return lower(program, ["tpu"])


@pytest.mark.parametrize(
    ("function", "dtype", "fault"),
    [
        (lambda x: x @ x, "float32", "a rough product"),
        (lambda x: jnp.dot(x, x, precision=("highest", "default")), "float32", "a rough product"),
        (lambda x: jnp.dot(x, x, precision=PRESETS.BF16_BF16_F32_X3), "float32", "a rough product"),
        (lambda x: jnp.convolve(x[0], x[1]), "float32", "a rough product"),
        (lambda x: x.view(np.int64), "float64", "a bit cast from f64 to i64"),
        (lambda x: x.view(np.uint32), "float64", "a bit cast from f64 to ui32"),
        (
            lambda x: jax.random.normal(jax.random.key(0), dtype=x.dtype),
            "float64",
            "a bit cast from ui64 to f64",
        ),
    ],
)
def test_a_fault_is_named_with_its_line(function, dtype, fault):
    jax.config.update("jax_traceback_in_locations_limit", 10)  # The other tests keep no lines.
    try:
        found = faults(lowered(function, dtype))
    finally:
        jax.config.update("jax_traceback_in_locations_limit", 0)
    assert len(found) == 1
    assert re.fullmatch(rf"{fault} at accelerators/test_lowering.py:\d+", found[0])


@pytest.mark.cpu
def test_a_host_callback_is_a_fault():
    def chatty(x):
        jax.debug.print("{}", x)
        return x

    assert faults(jax.jit(chatty).lower(1.0).as_text()) == ["a host callback at an unknown place"]
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|lowering platform"):
        lowered(chatty)


def test_accurate_products_and_narrow_bit_casts_pass():
    def function(x):
        with jax.default_matmul_precision("highest"):
            return x @ x, arithmetic.matmul(x, x), x.view(np.int32)

    with using("gpu"):
        text = lowered(function)
    assert ["algorithm" in line for line in products(text)] == [False, True]
    assert faults(text) == []


@pytest.mark.slow
def test_an_estimators_calls_become_programs_in_float64():
    programs = estimators.programs_of("KMeans")
    assert set(programs) == {"kmeans", "assign"}
    text = lower(programs["kmeans"], ["cuda"])
    assert "xf64" in text
    assert "xf32" not in text
