"""Records pickle whole, by their public names."""

import copy
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import kernax as kx
from tests.files.test_files import assert_identical
from tests.files.test_version1 import fixture
from tests.files.write_version1 import KINDS

WORKERS = """
import joblib, kernax as kx

class Cauchy(kx.kernels.Kernel):
    width: float = kx.positive(1.0)
    power: int = kx.static(1)
    def __call__(self, a, b):
        return (1 + (a - b) ** 2 / self.width**2) ** -self.power

def value(kernel):
    return float(kx.gram(kernel.replace(), [0.0], [1.0])[0, 0]), kernel

kernels = [Cauchy(0.1), Cauchy(10.0), Cauchy(1.0, 2)]
for found, kernel in joblib.Parallel(2)(map(joblib.delayed(value), kernels)):
    print(f"{found:.4f} {kernel.width}", type(kernel) is Cauchy)
"""


def test_a_class_from_a_script_keeps_its_fields_in_joblibs_workers():
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", WORKERS], cwd=root, text=True)
    assert printed.splitlines() == ["0.0099 0.1 True", "0.9901 10.0 True", "0.2500 1.0 True"]


@pytest.mark.parametrize("name", sorted(set(KINDS) - {"plain_values"}))
def test_every_record_pickles_without_a_private_module(name):
    pickled = pickle.dumps(fixture(name))
    words = [word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)]
    assert [word for word in words if word.startswith("kernax.")] == []
    for found in pickle.loads(pickled), copy.deepcopy(fixture(name)):
        assert_identical(*map(without_keys, (found, fixture(name))))


def without_keys(tree):
    def bits(leaf):
        is_key = jax.dtypes.issubdtype(jax.numpy.result_type(leaf), jax.dtypes.prng_key)
        return jax.random.key_data(leaf) if is_key else leaf

    return jax.tree.map(bits, tree)


def test_an_attribute_that_is_no_field_is_refused():
    class Cached(kx.Record):
        width: float

        def __post_init__(self):
            object.__setattr__(self, "gamma", 1 / self.width)

    with pytest.raises(TypeError, match="sets gamma, which is no field"):
        Cached(2.0)
