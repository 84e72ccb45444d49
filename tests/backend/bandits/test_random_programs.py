"""Seeded random programs over all types give the same in the simulator as under `jax.vmap`.

The finite numbers are small and whole, or else powers of two, so no order of a sum rounds them.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import kernax as kx
from kernax import bandits as b
from kernax._backend.bandits.layout import from_lanes, to_lanes
from kernax._backend.cpu.bandits.lanes import over_runs

pytestmark = pytest.mark.cpu

RUNS = 24
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
TYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float32", "float64"]


def scatter(how, mode):
    return lambda x, y, i: getattr(x.at[i], "set" if x.dtype == bool else how)(y[0], mode=mode)


def spread(reduce):
    return lambda x, y, i: jnp.where(jnp.arange(len(x)) % 2 == 0, reduce(x, y, i), y)


def unsigned_zero(extreme):
    """XLA does not say which of 0 and -0 is the larger."""
    return jnp.where(extreme == 0, jnp.zeros_like(extreme), extreme)


# Each takes two vectors of one type and an index, and gives another such vector.
INLINE = [
    spread(lambda x, y, i: x[i]),
    spread(lambda x, y, i: x[i - 1]),
    spread(lambda x, y, i: x.at[i].get(mode="clip")),
    spread(lambda x, y, i: x.at[i].get(mode="clip", wrap_negative_indices=False)),
    spread(lambda x, y, i: lax.dynamic_index_in_dim(x, i, 0, False, allow_negative_indices=False)),
    spread(lambda x, y, i: x[x.argmax()]),
    spread(lambda x, y, i: x.argmin().astype(x.dtype)),
    spread(lambda x, y, i: x.sum(dtype=x.dtype)),
    spread(lambda x, y, i: unsigned_zero(x.max())),
    spread(lambda x, y, i: unsigned_zero(x.min())),
    lambda x, y, i: jnp.where(x > y, x, x * y),
    lambda x, y, i: jnp.maximum(x, y)[i] * x,
    *(scatter(how, mode) for how in ("set", "add", "min", "max") for mode in ("drop", "clip")),
]
OPERATIONS = [
    *INLINE,
    spread(lambda x, y, i: x.at[i].get(mode="fill")),
    spread(lambda x, y, i: x @ y),
    lambda x, y, i: jnp.stack([x, y])[i],
    lambda x, y, i: scatter("add", None)(jnp.stack([x, y]), y[None], i)[1],
    lambda x, y, i: jnp.stack([x, y], axis=1) @ y[:2],
    lambda x, y, i: lax.dynamic_update_slice(x, y[:2], (i,)),
    lambda x, y, i: lax.cond(i > 1, lambda: x, lambda: y),
    lambda x, y, i: jnp.sort(x),
    scatter("multiply", "drop"),
]


def numbers(rng, dtype, shape):
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        rare = np.array([limits.min, limits.max, limits.max // 2 + 2, limits.max - 1], dtype)
    else:
        rare = np.array([np.nan, np.inf, -np.inf, -0.0, -0.0, -0.0]).astype(jnp.dtype(dtype))
    values = rng.integers(-3, 6, shape).astype(rare.dtype)
    if dtype == "float16":  # Products overflow, unless they are summed in a wider type.
        values *= rng.choice(np.float16([1, 128]), (shape[0], 1))
    share = rng.choice([0, 0.2, 1], shape[:1] + (1,) * (len(shape) - 1))
    return np.where(rng.random(shape) < share, rng.choice(rare, shape), values)


def draw(seed, count, operations=OPERATIONS):
    """A function of one run's inputs that runs `count` programs, and all runs' inputs."""
    rng = np.random.default_rng(seed)
    kept = {name for name in TYPES if jax.dtypes.canonicalize_dtype(name) == jnp.dtype(name)}
    programs, inputs = [], []
    for _ in range(count):
        dtype = rng.choice([name for name in TYPES if name in kept])
        index = rng.choice([name for name in [*INTEGERS, "int32", "int32"] if name in kept])
        shape = RUNS, rng.choice([3, 5, 21])
        programs.append(rng.choice(len(operations), 2))
        inputs.append([numbers(rng, dtype, shape) for _ in "xy"] + [numbers(rng, index, (RUNS,))])

    def function(inputs):
        results = []
        for program, (x, y, i) in zip(programs, inputs, strict=True):
            first = operations[program[0]](x, y, i)
            results.append((first, operations[program[1]](y, first, i)))
        return results

    return function, inputs


def assert_same(found, expected):
    for (path, a), e in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        assert a.dtype == e.dtype
        if jnp.issubdtype(a.dtype, jnp.floating):
            a, e = np.asarray(a, float), np.asarray(e, float)
            np.testing.assert_array_equal(np.signbit(a[e == 0]), np.signbit(e[e == 0]), str(path))
        np.testing.assert_array_equal(a, e, str(path))


def in_lanes(function, inputs, width):
    @jax.jit
    def block(inputs, time):
        results = over_runs(lambda _, own: function(own), width, time, to_lanes(inputs))
        return from_lanes(results, width)

    starts = range(0, RUNS, width)
    parts = [block(jax.tree.map(lambda a, i=i: a[i : i + width], inputs), 0) for i in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *parts)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow(unless=["0", "1"])
def test_lanes_give_what_vmap_gives(seed):
    with jax.enable_x64(seed % 2 == 1):
        function, inputs = draw(seed, 24)
        expected = jax.jit(jax.vmap(function))(inputs)
        assert_same(in_lanes(function, inputs, 1 if seed % 3 == 2 else RUNS), expected)


class Program(b.Policy):
    """Plays what one of its programs says, on one of the inputs."""

    function: object
    inputs: list = kx.data()

    def init(self, problem):
        return jnp.int32(0)

    def select(self, key, state, context):
        row = jax.random.randint(key, (), 0, RUNS)
        return self.arm(jax.tree.map(lambda leaf: leaf[row], self.inputs)) * RUNS + row, state

    def arm(self, own):
        return sum(result.argmax() for result in jax.tree.leaves(self.function(own))) % 7

    def update(self, state, feedback):
        return state


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow(unless=["0"])
def test_the_simulator_plays_the_arms_that_vmap_gives(seed):
    policy = Program(*draw(seed, 6, OPERATIONS if seed % 2 else INLINE))
    arms = b.Bernoulli(np.zeros(7 * RUNS))
    runs = b.simulate(jax.random.key(0), policy, arms, horizon=20, n_runs=8, record=True)
    played, rows = np.divmod(runs.history.arms, RUNS)
    np.testing.assert_array_equal(played, jax.jit(jax.vmap(policy.arm))(policy.inputs)[rows])


@pytest.mark.parametrize(
    ("state", "choose", "arm"),
    [
        (np.uint32(0), lambda i: jnp.arange(3)[i - 1], 2),
        (
            (np.float16([[300, -300], [1, 1]]), np.float16([300, 300])),
            lambda s: jnp.dot(*s).argmax(),
            1,
        ),
        ((np.float32([1, -0.0]), 1), lambda s: jnp.int32(1 / s[0][s[1]] < 0), 1),
        (7, lambda weak: jnp.uint8(250) + weak, 1),
    ],
    ids=["unsigned index", "half product", "negative zero", "weak type"],
)
def test_a_policy_plays_as_by_hand(state, choose, arm):
    class Fixed(b.Policy):
        def init(self, problem):
            return state

        def select(self, key, state, context):
            return choose(state), state

        def update(self, state, feedback):
            return state

    runs = b.simulate(jax.random.key(0), Fixed(), b.Bernoulli([0, 0, 1]), horizon=2, n_runs=4)
    np.testing.assert_array_equal(runs.pulls, [2 * np.eye(3)[arm]] * 4)
