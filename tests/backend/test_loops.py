import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernax import cluster
from kernax._backend.loops import repeat_speculatively, repeat_until, solve_apart
from kernax._backend.sizes import Chunk
from kernax._core.transforms.batching import batch_max
from tests.emulation import using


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


@pytest.mark.parametrize(("backend", "width"), [("cpu", 1), ("gpu", 6)])
def test_members_of_nested_batches_run_as_many_at_once_as_the_back_end_likes(backend, width):
    def member(a, b):
        return solve_apart(lambda: (batch_max(a), a * b))

    grid = jax.vmap(jax.vmap(member, (0, None)), (None, 0))
    with using(backend):
        largest, products = jax.jit(grid)(jnp.arange(3), jnp.array([10, 20]))
    assert products.tolist() == [[0, 10, 20], [0, 20, 40]]
    assert largest.tolist() == 2 * [[0, 1, 2] if width == 1 else [2, 2, 2]]


def test_a_batch_of_large_problems_is_solved_in_groups_of_bounded_memory():
    def member(a, b):
        return solve_apart(lambda: jnp.linalg.norm(jnp.sort(a * b * jnp.ones(2**26)), ord=1))

    grid = jax.vmap(jax.vmap(member, (0, None)), (None, 0))
    with using("gpu"):
        program = jax.jit(grid).lower(np.ones(5, np.float32), np.ones(40, np.float32)).as_text()
    batches = re.findall(r"tensor<([\dx]*)67108864xf32>", program)
    assert max(np.prod(np.array(b.split("x")[:-1], int)) for b in batches) == 5  # Of 8 that fit.


def test_groups_that_do_not_divide_a_batch_cover_it(monkeypatch):
    monkeypatch.setattr("kernax._backend.loops.at_once", lambda size, _: min(size, 3))
    with using("gpu"):
        squares = jax.vmap(lambda a: solve_apart(lambda: a * a))(jnp.arange(7))
    assert squares.tolist() == [0, 1, 4, 9, 16, 25, 36]


@pytest.mark.parametrize(("name", "chunk"), [("gpu", Chunk()), ("gpu", Chunk(4)), ("tpu", Chunk())])
def test_a_step_that_meets_rare_work_is_taken_again_with_care(name, chunk):
    def run(n):
        def step(state, careful):
            n, steps, with_care = state
            odd = n % 2 == 1  # Without care an odd number is halved too, which is wrong.
            return (
                jnp.where(odd & careful, 3 * n + 1, n // 2),
                steps + 1,
                with_care + careful,
            ), odd

        return repeat_speculatively(lambda state: state[0] == 1, step, (n, 0, 0), chunk, "step")

    starts = np.arange(1, 30)
    with using(name):
        assert jax.vmap(run)(starts)[1].tolist() == list(map(collatz, starts))
        # 40, 20, 10, 5, 16, 8, 4, 2: care is needed at 5, and given up after 16.
        assert run(40)[1:] == (8, 2 if name == "gpu" else 8)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_an_empty_batch_of_fits(backend):
    x = np.float32(np.random.default_rng(0).normal(size=(20, 6)))
    with using(backend):
        fit = jax.vmap(lambda centers: cluster.lloyd(x, centers).inertia)
        assert jax.eval_shape(fit, jnp.ones((0, 3, 6))).shape == (0,)
