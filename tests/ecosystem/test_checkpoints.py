"""Kernels and models in orbax's checkpoints."""

import pickle

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import kernax as kx
from kernax.kernels import Centered, Gaussian, Matern, encode_graphs, encode_strings
from tests.conformance.fits import FITS
from tests.ecosystem.models import (
    CASES,
    FRAME,
    SHUFFLED,
    WORDS,
    X,
    Y,
    answers,
    assert_identical,
    fitted,
)


def abstract(tree):
    """A target that holds no numbers, and has been through a file."""
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)
    return pickle.loads(pickle.dumps(shapes))


@pytest.fixture
def restored(tmp_path):
    def round_trip(tree, target):
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / "checkpoint", tree)
            checkpointer.wait_until_finished()
            return checkpointer.restore(tmp_path / "checkpoint", target)

    return round_trip


@pytest.mark.parametrize("name", CASES)
def test_a_model_comes_back_with_its_bits_names_and_origins(name, restored):
    model = fitted(name)
    found = restored(model, abstract(model))
    assert_identical(found, model)
    # orbax places the arrays on a device. Those are not padded, and so may round differently.
    expected = answers(name, jax.device_put(model, jax.devices()[0]))
    np.testing.assert_array_equal(answers(name, found), expected, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_every_fit_comes_back(name, restored):
    model = FITS[name].fit(np.float32(1.5), X, Y, np.ones(len(X), np.float32))
    assert_identical(restored(model, abstract(model)), model)


def svc(x, y=WORDS):
    return kx.svm.svc(Gaussian(60.0), x, y)


NEAR = FRAME - FRAME.mean()
# What is saved, and a target with the same shapes that was made from other data.
MISMATCHES = {
    "origin": lambda: (svc(FRAME), svc(NEAR)),
    "columns": lambda: (svc(NEAR), svc(NEAR[list(SHUFFLED)])),
    "classes": lambda: (svc(NEAR), svc(NEAR, np.char.upper(WORDS))),
    "centred_columns": lambda: (Centered(Gaussian(), x) for x in (NEAR, NEAR[list(SHUFFLED)])),
    "alphabet": lambda: (encode_strings([text]) for text in ("abcdefghijkl", "aaaaaabbbbbb")),
    "edge_weights": lambda: (encode_graphs([[[0, w], [w, 0]]]) for w in (2, 1)),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_a_target_from_other_data_is_refused(name, restored):
    saved, other = MISMATCHES[name]()
    with pytest.raises(ValueError, match=r"[a-z]_[0-9a-f]{8}\b"):  # orbax names the key.
        restored(saved, abstract(other))


def test_a_target_from_like_data_is_accepted(restored):
    other = svc(FRAME + 1e6, WORDS[::-1])
    assert_identical(restored(fitted("strings"), abstract(other)), fitted("strings"))


def test_the_state_of_a_flax_module_comes_back(restored):
    kernel = 2 * Gaussian([0.1, 3]) + Matern(0.3, nu=2.5)

    class Module(nnx.Module):
        def __init__(self):
            self.kernel = nnx.data(jax.tree.map(nnx.Param, kernel))
            self.model = nnx.data(fitted("strings"))

    module = Module()
    graph, state = nnx.split(module)
    found = nnx.merge(graph, restored(state, abstract(state)))
    assert_identical(nnx.as_pure(found.kernel), kernel)
    assert_identical(found.model, module.model)


@pytest.mark.parametrize("on_host", [False, True])
def test_a_float64_model_is_whole_or_refused(on_host, restored):
    with jax.enable_x64():
        model = kx.rkhs.Function(Gaussian(), X, jax.numpy.asarray(Y / 3))
        model = jax.device_get(model) if on_host else model
    if on_host:
        assert_identical(restored(model, abstract(model)), model)
    else:
        with pytest.raises(ValueError, match="fitted in float64"):
            restored(model, abstract(model))(X)
