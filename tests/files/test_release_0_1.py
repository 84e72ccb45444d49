"""The estimators that release 0.1.0 pickled still answer, and its paused runs still resume."""

import inspect
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from tests.files.write_release_0_1 import ESTIMATORS, FOLDER, PAUSE, SWEEPS, answers, sweep


def test_every_estimator_and_policy_of_the_release_has_its_file():
    assert {path.stem for path in FOLDER.glob("*.pickle")} == set(ESTIMATORS)
    assert {path.stem for path in FOLDER.glob("*.npz")} == set(SWEEPS)
    released = {path.stem for path in (FOLDER.parent / "version1").iterdir()}
    classes = inspect.getmembers(kx.bandits, inspect.isclass)
    policies = {name for name, cls in classes if issubclass(cls, kx.bandits.Policy)}
    assert {name for name in policies if f"bandits.{name}" in released} == set(SWEEPS)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_gives_the_answers_that_it_gave(name):
    estimator, expected = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    actual = answers(estimator, ESTIMATORS[name][3])
    for what, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            assert_allclose(actual[what], value, atol=1e-5 if "float32" in name else 1e-10)
        else:
            assert_array_equal(actual[what], value)


@pytest.mark.parametrize("name", SWEEPS)
def test_a_paused_sweep_has_the_state_that_its_policy_expects(name):
    stored = kx.load(FOLDER / f"{name}.npz")
    resumed = jax.eval_shape(lambda: sweep(name, init=stored["paused"]))
    assert resumed.history.arms.shape == stored["arms"].shape


@pytest.mark.slow(unless=["UCB1", "Thompson", "EpsilonGreedy"])
@pytest.mark.parametrize("name", SWEEPS)
def test_a_paused_sweep_ends_as_it_did_in_the_release(name):
    stored = kx.load(FOLDER / f"{name}.npz")
    resumed = sweep(name, init=stored["paused"])
    assert_array_equal(resumed.history.arms[:, :PAUSE], stored["arms"][:, :PAUSE])
    assert_array_equal(resumed.regret[:, 0], stored["paused"].regret[:, 0])
    # On another processor, rounding may tip a close choice and send a run another way.
    assert np.all(resumed.history.arms == stored["arms"], axis=1).sum() >= 3
