import os
import subprocess
import sys
from types import SimpleNamespace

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
    assert "KERNAX_BACKEND must be one of cpu, gpu, tpu, plain, hopper, but is 'cuda'" in error


@pytest.mark.parametrize(
    ("version", "platform", "capability", "message"),
    [
        ((0, 10, 2), "gpu", "9.0", r"needs jax 0\.11\.2 or later"),
        ((0, 12, 0), "gpu", "8.0", "the default device is another card"),
        ((0, 12, 0), "gpu", "10.0", "the default device is another card"),
        ((0, 12, 0), "tpu", "", "the default device is another card"),
    ],
)
def test_hopper_needs_its_card_and_a_new_jax(version, platform, capability, message, monkeypatch):
    card = {"platform": platform, "compute_capability": capability, "device_kind": "another card"}
    monkeypatch.setattr(jax, "__version_info__", version)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(**card)])
    with using("hopper"), pytest.raises(ValueError, match=message):
        form()


def test_the_variable_is_read_once(monkeypatch):
    with using("plain"):
        assert form() == "plain"
        monkeypatch.setenv("KERNAX_BACKEND", "cpu")
        assert form() == "plain"
        monkeypatch.undo()
