"""Ctrl-C ends a concrete call, and the switch that does so changes no result."""

import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from kernax._core.transforms import interrupt
from kernax._core.transforms.compile import compiled

pytestmark = pytest.mark.cpu

KEY, KERNEL = jax.random.key(0), kx.kernels.Gaussian(3.0)
X = np.random.default_rng(0).normal(size=(300_000, 10)).astype(np.float32)
NOISE = np.random.default_rng(1).integers(0, 2, len(X))

# Each would run for far longer than the test waits.
LONG = {
    "gram_matvec": lambda: kx.gram_matvec(KERNEL, X, X, X[:, 0]),
    "svc": lambda: kx.svm.svc(KERNEL, X[:20_000], NOISE[:20_000], C=1e4),
    "small_svc": lambda: kx.svm.svc(KERNEL, X[:2000, :4], NOISE[:2000], C=1e5, max_steps=2 * 10**9),
    "kmeans": lambda: kx.cluster.kmeans(KEY, X, 2000),
    "clarans": lambda: kx.cluster.clarans(KEY, X, 50),
    "kernel_ridge": lambda: kx.regression.kernel_ridge(KERNEL, X, X[:, 0], ridge=1),
    "kernel_pca": lambda: kx.decomposition.kernel_pca(KERNEL, X[:100_000], 5),
    "minimize": lambda: kx.risk.minimize(
        KERNEL, X[:60_000], NOISE[:60_000] > 0, loss="hinge", regularization=1e-3
    ),
    "mmd_test": lambda: kx.stats.mmd_test(KEY, KERNEL, X[:50_000], X[50_000:100_000]),
}


@pytest.mark.skipif(os.name != "posix", reason="it sends itself a signal")
@pytest.mark.slow(unless=["gram_matvec", "small_svc"])
@pytest.mark.parametrize("name", LONG)
def test_ctrl_c_ends_a_long_call_and_the_next_one_runs(name, monkeypatch):
    def next_call():
        return np.asarray(kx.gram_matvec(KERNEL, X[:50], X[:50], X[:50, 0]))

    def press():
        pressed.extend([time.monotonic(), time.process_time()])
        os.kill(os.getpid(), signal.SIGINT)

    def run(program, *args, **kwargs):
        def start(*args, **kwargs):
            results, end = program(*args, **kwargs)
            if end is not None:
                running.append(end)
                timers.append(threading.Timer(0.5, press))
                timers[-1].start()
            return results, end

        try:
            return interrupt.run_until_interrupted(start, *args, **kwargs)
        finally:
            for timer in timers:
                timer.cancel()

    expected, pressed, running, timers = next_call(), [], [], []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A worker may ignore it.
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr("kernax._core.transforms.compile.run_until_interrupted", run)
            LONG[name]()
    finally:
        signal.signal(signal.SIGINT, before)
    running[-1].block_until_ready()
    assert_array_equal(next_call(), expected)
    # On a busy machine, the time that this process had on the cores is the fairer measure.
    assert min(time.monotonic() - pressed[0], time.process_time() - pressed[1]) < 2


def _loops(x):
    """Every kind of loop, and everything that may hold one."""

    def halve(v):
        return jax.lax.while_loop(
            lambda s: jnp.abs(s[0]) > 1, lambda s: (s[0] / 2, s[1] + 1), (v, 0)
        )

    def add(total, row):
        return total + row * x[0], (total.sum(), halve(row[0]))

    solved = jax.lax.custom_linear_solve(lambda v: 2 * v, x[0, 0], lambda _, b: halve(b)[0])
    return (
        jax.vmap(halve)(x[0]),
        jax.lax.scan(add, x[1], x),
        jax.lax.scan(add, x[1], x, reverse=True),
        jax.lax.scan(add, x[1], x, unroll=2),
        jax.lax.map(lambda key: jax.random.split(key)[0], jax.random.split(KEY, 3))[2] == KEY,
        jax.lax.cond(x[0, 0] > 0, jax.checkpoint(halve), lambda v: halve(-3 * v), x[2, 2]),
        jax.lax.fori_loop(0, halve(x[0, 1])[1], lambda i, v: v + i, 0),
        solved,
    )


@pytest.mark.parametrize("long", [0, 2**26])
def test_the_switch_changes_no_result(long, monkeypatch):
    monkeypatch.setattr(interrupt, "_LONG", long)
    monkeypatch.setattr(interrupt, "_HEAVY", long)
    x = np.round(40 * X[:5, :4])
    found, expected = compiled()(_loops)(x), jax.jit(_loops)(x)
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), found, expected)


def test_a_traced_call_has_no_switch_and_keeps_its_derivative(monkeypatch):
    monkeypatch.setattr(interrupt, "_LONG", 0)
    power = compiled()(lambda x: jax.lax.scan(lambda p, _: (p * x, None), 1.0, length=4)[0])
    assert power(2.0) == 16
    assert_allclose(jax.grad(power)(2.0), 32)
    program = str(jax.make_jaxpr(lambda: power(2.0))())
    assert "scan" in program
    assert "while" not in program
