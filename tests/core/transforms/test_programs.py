"""The library bounds the compiled programs that it keeps."""

import collections
import gc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kernax._core.transforms import programs
from kernax._core.transforms.compile import compiled

pytestmark = pytest.mark.cpu


@pytest.fixture(autouse=True)
def _no_other_programs(monkeypatch):
    monkeypatch.setattr(programs, "_traces", collections.Counter())
    monkeypatch.setattr(programs, "_ALWAYS_KEPT", 8)
    monkeypatch.setattr(programs, "MAX_MAPS", np.inf)
    gc.freeze()  # Each collection would otherwise search all that earlier tests left.
    yield
    gc.unfreeze()


def _executables():
    return jax.devices("cpu")[0].client.live_executables()


def _alive(name, older):
    """Reading a name is slow, so the `older` ones are passed over."""
    known = set(map(id, older))
    return sum(name in e.hlo_modules()[0].name for e in _executables() if id(e) not in known)


@pytest.mark.parametrize("bound", ["MAX_TRACES", "MAX_MAPS"])
def test_many_shapes_leave_few_programs_and_spare_the_others(bound, monkeypatch):
    if bound == "MAX_MAPS" and not programs.memory_maps():
        pytest.skip("this system does not list its memory maps")
    monkeypatch.setattr(programs, bound, 12)

    @compiled()
    def of_many_shapes(x):
        return (x * x).sum()

    hot, users = compiled()(lambda x: x + 1), jax.jit(lambda x: of_many_shapes(x) + 1)
    one, older = np.ones(1, np.float32), _executables()
    hot(one), users(one)
    for n in range(2, 40):
        x = np.ones(n, np.float32)
        assert_allclose(of_many_shapes(x) if n % 4 else jax.vmap(of_many_shapes)(x[None]), n)
    assert 0 < _alive("of_many_shapes", older) <= 12
    with jax.no_tracing():
        assert hot(one).item() == users(one).item() == 2
