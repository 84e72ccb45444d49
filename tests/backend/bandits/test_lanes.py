"""Batching with the runs last must agree with `jax.vmap`, whatever a user's policy does."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from kernax._backend.bandits.layout import from_lanes, to_lanes
from kernax._backend.cpu.bandits.inline import try_as_routine
from kernax._backend.cpu.bandits.lanes import over_runs


def indexing(x, i):
    square, ones = jnp.outer(x[:3], x[:4]), jnp.ones(len(x), int)
    modes = ("clip", "drop")
    return (
        [x[i], square[i], square[i, i], square[:, i], jnp.arange(5.0)[i], x[jnp.stack([i, 0])]],
        [x.at[i].get(mode=mode) for mode in ("clip", "fill")],
        [x.at[i].set(9, mode=mode) for mode in modes],
        [getattr(x.at[i], how)(0.5) for how in ("add", "subtract", "multiply", "min", "max")],
        [square.at[i].add(x[:4]), square.at[:, i].set(0), square.at[i, i].add(1)],
        [x.at[i].apply(jnp.sin), ones.at[i].add(1), (x > 0)[i], (x > 0).at[i].set(True)],
        [lax.dynamic_slice(x, (i,), (2,)), lax.dynamic_update_slice(x, x[:2], (i,))],
    )


def reducing(x, i):
    table, cube = jnp.stack([x, -x]), jnp.resize(x, (2, 2, 2))
    return (
        [x.argmax(), x.argmin(), (x > 0).argmax(), table.argmax(1), x.max(), x.min(), x.sum()],
        [table.sum(0), table.sum(1), table.max(1, keepdims=True), table.sum(), (x > 0).sum()],
        [jnp.cumsum(x), jnp.sort(x), table @ x, table.T.reshape(-1), jax.nn.softmax(x)],
        [jnp.einsum("abc,dac->adb", cube, cube[::-1]), x[:2] @ cube, cube @ x[:2], x @ x],
    )


def branching(x, i):
    key = jax.random.fold_in(jax.random.key(0), i)
    return (
        lax.cond(i > 0, lambda: x, lambda: -x),
        lax.cond(jnp.sum(jnp.ones(2)) > 0, lambda: (x + 1, 2.0), lambda: (x, x[0])),
        lax.while_loop(lambda k: k < i, lambda k: k + 2, 0),
        lax.scan(lambda total, y: (total + y, total), 0.0, x),
        lax.optimization_barrier((x, i > 0, 3.0)),
        [jax.random.bits(key, (2, 3)), jax.random.uniform(jax.random.split(key, 3)[1])],
        [jax.random.normal(key, (2,)), jnp.logaddexp(x, 0), jnp.ones(3), jnp.zeros(0) + x[0]],
        jnp.outer(jnp.arange(200.0), x).at[i].add(x).sum(0),  # Too large for the lanes.
    )


@pytest.mark.parametrize(
    ("function", "length", "width"),
    [(indexing, 5, 7), (indexing, 5, 1), (reducing, 5, 7), (reducing, 107, 7), (branching, 5, 7)],
)
def test_agrees_with_vmap(function, length, width):
    x = np.random.default_rng(0).integers(-2, 3, (7, length)).astype(np.float32)
    x[1, 2], x[1, 4], x[1, 0], x[2, 1], x[3] = np.nan, np.nan, np.inf, np.inf, -np.inf
    i = np.int32([0, 1, 4, 5, -1, -9, 2])

    @jax.jit
    def in_lanes(x, i, step):
        return from_lanes(
            over_runs(lambda _, *a: function(*a), width, step, *to_lanes((x, i))), width
        )

    blocks = [in_lanes(x[at : at + width], i[at : at + width], 0) for at in range(0, 7, width)]
    found = jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)
    expected = jax.jit(jax.vmap(function))(x, i)
    chex.assert_trees_all_equal_shapes_and_dtypes(found, expected)
    chex.assert_trees_all_close(found, expected, rtol=1e-5)


@pytest.mark.parametrize("sorts", [False, True])
def test_a_routine_keeps_every_bit_and_is_used_only_where_it_can_be(sorts, x64):
    def function(shared, _unused):
        return jnp.sort(shared[0]) if sorts else shared[0], shared[1:]

    shared = np.int32([-1, 2**31 - 1]), np.array([1 / 3, np.nan]), np.eye(2) > 0, np.uint32(2**31)
    program = jax.jit(partial(try_as_routine, function))
    assert ("xla_cpu_small_call" in program.lower(shared, 0.0).as_text()) != sorts
    np.testing.assert_equal(jax.device_get(program(shared, 0.0)), (shared[0], shared[1:]))


@pytest.mark.parametrize("width", [1, 3])
def test_jax_random_is_unrolled_and_keeps_its_bits_in_a_sweep(width):
    def draw(key):
        return jax.random.bits(jax.random.split(key)[1], (2,))

    def in_lanes(keys, step):
        return from_lanes(over_runs(lambda _, k: draw(k), width, step, to_lanes(keys)), width)

    keys = jax.random.split(jax.random.key(0), (2, width))
    sweep = jax.jit(jax.vmap(in_lanes, (0, None)))
    assert "stablehlo.while" not in sweep.lower(keys, 0).as_text()
    np.testing.assert_array_equal(sweep(keys, 0), jax.vmap(jax.vmap(draw))(keys))
