import os
import subprocess
import sys

import jax
import pytest

from kernax._backend.choice import primitive
from kernax._backend.sizes import tile_shape
from tests.emulation import using


@primitive(cpu=lambda: "replaced")
def form():
    return "plain"


@pytest.mark.parametrize(
    ("name", "device", "expected", "sizes_of"),
    [
        ("", "cpu", "replaced", "cpu"),
        ("", "gpu", "plain", "gpu"),
        ("", "tpu", "plain", "tpu"),
        ("", "METAL", "plain", "gpu"),
        ("plain", "cpu", "plain", "cpu"),
        ("plain", "gpu", "plain", "gpu"),
        ("gpu", "cpu", "plain", "gpu"),
        ("tpu", "cpu", "plain", "tpu"),
        ("cpu", "cpu", "replaced", "cpu"),
    ],
)
def test_the_variable_and_the_default_device_choose_forms_and_sizes(
    name, device, expected, sizes_of, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: device)
    with using(name):
        assert form() == expected
        assert (tile_shape() == (512, 1024)) == (sizes_of == "cpu")


def test_an_unknown_name_is_refused_with_the_choices():
    program = [sys.executable, "-c", "import kernax; kernax.kernels.Gaussian()"]
    variables = os.environ | {"KERNAX_BACKEND": "cuda"}
    error = subprocess.run(program, env=variables, capture_output=True, text=True).stderr
    assert "KERNAX_BACKEND must be one of cpu, gpu, tpu, plain, but is 'cuda'" in error


def test_the_variable_is_read_once(monkeypatch):
    with using("plain"):
        assert form() == "plain"
        monkeypatch.setenv("KERNAX_BACKEND", "cpu")
        assert form() == "plain"
        monkeypatch.undo()
