"""The plain loops over time, which accelerators run, against a CPU's."""

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernax import Status
from kernax import bandits as b
from kernax._backend import sizes
from kernax._backend.bandits.rollouts import _stretches
from tests.emulation import noisy, using
from tests.files.write_release_0_1 import SWEEPS, sweep

KEY = jax.random.key(0)
# Too far apart for rounding to tip a choice.
ARMS = b.Gaussian([0.3, 0.6, 0.5], 0.005)


def run(backend, **options):
    options = {"horizon": 1303, "n_runs": 37, "record": True, "discount": 0.99} | options
    with using(backend):
        return jax.device_get(b.simulate(KEY, b.EpsilonGreedy(0.2), ARMS, **options))


@pytest.mark.parametrize("chunk", [sizes.Chunk(1024, 16), sizes.Chunk(16, 16), sizes.Chunk(1024)])
def test_the_stretches_cover_the_steps_and_unrolled_ones_are_aligned(chunk):
    for start, stop in np.sort(np.random.default_rng(0).integers(0, [[3], [40], [5000]], (3, 2))):
        time = start
        for trips, length, unroll in _stretches(np.int32(start), np.int32(stop), chunk):
            assert trips == 0 or (trips > 0 and time % unroll == length % unroll == 0)
            time += trips * length
        assert time == stop


@pytest.mark.parametrize("backend", ["gpu", "tpu"])
def test_each_run_is_the_one_on_a_cpu(backend):
    times = [1, 16, 17, 17, 256, 257, 1024, 1300]
    expected, actual = (run(name, checkpoints=times) for name in ("cpu", backend))
    chex.assert_trees_all_close(actual, expected, rtol=2e-6, atol=1e-6)


def test_a_sweep_paused_on_one_back_end_resumes_on_another():
    first = run("gpu", until=5)
    assert np.isnan(first.regret).all(axis=0).tolist() == (first.times > 5).tolist()
    second = run("gpu", until=1100, init=first)
    expected = run("cpu", until=1303)
    for backend in ("gpu", "cpu"):
        actual = run(backend, until=1303, init=second)
        for name in ("regret", "discounted_reward", "pulls", "history"):
            chex.assert_trees_all_close(getattr(actual, name), getattr(expected, name), rtol=2e-6)


def test_a_sweep_shorter_than_an_unrolled_trip_resumes():
    resumed = run("gpu", horizon=3, init=run("cpu", horizon=3, until=1))
    assert_array_equal(resumed.history.arms, run("cpu", horizon=3, until=3).history.arms)


def test_no_step_is_taken_beyond_the_horizon_or_for_invalid_input():
    steps = []

    class Counted(b.RoundRobin):
        def select(self, key, state, context):
            jax.debug.callback(lambda: steps.append(1))
            return super().select(key, state, context)

    def status(means, **until):
        return b.simulate(KEY, Counted(), b.Bernoulli(means), horizon=8, **until).info.status

    with using("tpu"):
        assert jax.jit(status)(np.array([0.2, 1.8])) == Status.INVALID_INPUT
        jax.effects_barrier()
        assert not steps
        statuses = jax.vmap(lambda until: status([0.2, 0.8], until=until))(np.array([5, 1000]))
        assert statuses.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]
    jax.effects_barrier()
    assert len(steps) <= 2 * 8


def test_runs_too_large_for_one_block_report_their_progress(monkeypatch, capsys):
    small = sizes._GPU._replace(rollouts=sizes._GPU.rollouts._replace(block_bytes=2000))
    monkeypatch.setattr(sizes, "_GPU", small)
    actual = run("gpu", horizon=70, n_runs=101, progress=True)
    jax.effects_barrier()
    assert "70/70" in capsys.readouterr().err
    chex.assert_trees_all_close(actual, run("cpu", horizon=70, n_runs=101), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.slow(unless=["UCB1", "Thompson"])
def test_every_policy_plays_as_on_a_cpu(name):
    with using("cpu"):
        expected = sweep(name)
    with using("gpu"):
        actual = sweep(name)
    same = np.all(actual.history.arms == expected.history.arms, axis=1)
    assert same.sum() >= 3  # Of 4: rounding may tip a close choice.
    assert_allclose(actual.regret[same], expected.regret[same], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("method", [b.LUCB(0.1, 0.05), b.MedianElimination(0.1, 0.05)], ids=repr)
def test_a_search_stops_where_it_does_on_a_cpu(method):
    found = {}
    for backend in ("cpu", "gpu"):
        with using(backend):
            found[backend] = b.identify(KEY, method, b.Bernoulli([0.2, 0.8, 0.3]), n_runs=50)
    assert_array_equal(found["gpu"].arm, found["cpu"].arm)
    assert np.mean(found["gpu"].pulls == found["cpu"].pulls) >= 0.9


@pytest.mark.cpu
@pytest.mark.parametrize(
    "policy", [b.IMED(), b.KLUCB(), b.UCBV(), b.BayesUCB(), b.Thompson()], ids=repr
)
@pytest.mark.slow(unless=[repr(b.IMED())])
def test_an_arm_that_always_pays_survives_inexact_division(policy):
    """Its mean n / n may then exceed 1."""

    def regret():
        return b.simulate(KEY, policy, b.Bernoulli([0.5, 1.0]), horizon=600, n_runs=16).regret

    with using("tpu"), noisy():
        actual = regret()
    assert_allclose(actual[:, -1].mean(), regret()[:, -1].mean(), atol=0.5)  # One wrong pull.
