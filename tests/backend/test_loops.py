import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernax._backend.loops import repeat_until
from kernax._backend.sizes import Chunk


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@pytest.mark.parametrize("chunk", [Chunk(), Chunk(5, 2), Chunk(64, 8)])
def test_the_result_does_not_depend_on_the_chunk(chunk):
    def steps_from(n):
        def step(state):
            return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

        return repeat_until(lambda state: state[0] == 1, step, (n, 0), chunk)[1]

    assert steps_from(27) == 111
    starts = np.arange(1, 30)
    assert jax.vmap(steps_from)(starts).tolist() == list(map(collatz, starts))


def test_long_steps_get_short_chunks():
    assert Chunk(64, 8).for_work(1000) == (64, 8)
    assert Chunk(64, 8).for_work(2**30) == (4, 4)
    assert Chunk(64, 8).for_work(10**15) == (1, 1)
