"""Two processes joined by `jax.distributed` on loopback, each of which holds half of the rows."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernax as kx
from tests.devices.helpers import X, Y

ROWS = 96


def answers(x, y, mesh=None):
    key, kernel = jax.random.key(0), kx.kernels.Gaussian(2.0)
    arms = kx.bandits.Bernoulli([0.2, 0.5])
    runs = kx.bandits.simulate(key, kx.bandits.UCB1(), arms, horizon=50, n_runs=4, mesh=mesh)
    return {
        "product": kx.gram_matvec(kernel, x, x, y, mesh=mesh),
        "svc": kx.svm.svc(kernel, x, y, tol=1e-5, mesh=mesh).decision_function(x, mesh=mesh),
        "kmeans": kx.cluster.kmeans(key, x, 3, mesh=mesh).predict(x, mesh=mesh),
        "regret": runs.regret,
    }


def host(port, rank, folder):
    from jax.experimental.multihost_utils import process_allgather

    jax.config.update("jax_disable_most_optimizations", True)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    rows = jax.NamedSharding(mesh, jax.P("rows"))
    x, y = (
        jax.make_array_from_process_local_data(rows, np.split(data[:ROWS], 2)[rank])
        for data in (X, Y > 0)
    )
    found = answers(x, y, mesh)
    assert not any(array.is_fully_addressable for array in found.values())
    np.savez(Path(folder) / f"{rank}.npz", **process_allgather(found, tiled=True))


@pytest.mark.cpu
def test_two_hosts_equal_one(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    code = "from tests.devices.test_hosts import host; host({}, {}, {!r})"
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", code.format(port, rank, str(tmp_path))],
            cwd=Path(__file__).parents[2],
        )
        for rank in range(2)
    ]
    try:
        expected = answers(X[:ROWS], Y[:ROWS] > 0)
        assert [process.wait(300) for process in hosts] == [0, 0]
    finally:
        for process in hosts:
            process.kill()
    for rank in range(2):
        for name, actual in np.load(tmp_path / f"{rank}.npz").items():
            assert_allclose(actual, expected[name], atol=1e-4, err_msg=name)
