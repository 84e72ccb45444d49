"""The CPU's replacements of the primitives for kernels and SMO, against their plain forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernax._backend import distances, numbers, radial
from kernax._backend.passes import maxima, maxima_and_sums, sums
from kernax._backend.radial import exp_less
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.choose import choose
from kernax._backend.smo.descend import descend, sum_of_rows
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from tests.emulation import using

RNG = np.random.default_rng


def both(function, *arguments):
    """Its results with the CPU's forms, and with the plain ones."""
    for name in ("cpu", "plain"):
        with using(name), jax.default_device(jax.devices("cpu")[0]):
            result = jax.jit(function)(*arguments)
        yield jax.tree.map(np.asarray, result)


@pytest.mark.parametrize("d", [3, 9])
@pytest.mark.parametrize("shape", [(301,), (301, 2)])
def test_a_radial_tile_times_v(d, shape):
    def products(x, v):
        rows, cols = distances.without_guards(distances.prepare_vectors(x, x, 0.5, smooth=True))
        cauchy = radial.radial_times(lambda squared: 1 / (1 + squared), rows, cols, 0.5, v)
        return jnp.stack([cauchy, radial.gaussian_times(rows, cols, 0.5, v)])

    x, v = np.float32(RNG(0).normal(size=(301, d))), np.float32(RNG(1).normal(size=shape))
    assert_allclose(*both(products, x, v), atol=3e-5)


@pytest.mark.parametrize("bits", [32, 64])
def test_the_nth_float_has_the_bits_of_n(bits):
    limits = np.finfo(f"float{bits}")
    normal = RNG(0).uniform(1, 2, 99) * 2.0 ** RNG(1).integers(limits.minexp, limits.maxexp, 99)
    values = np.r_[0, limits.tiny, 1, limits.max, np.inf, normal].astype(limits.dtype)
    with jax.enable_x64(bits == 64):
        assert_array_equal(jax.jit(numbers.nth_float)(values.view(f"int{bits}")), values)
        powers = jax.jit(numbers.power_of_two)(np.array([-100, 0, 7], limits.dtype))
        assert_array_equal(powers, [2.0**-100, 1, 128])


def test_running_sums():
    for actual in both(numbers.running_sum, np.array([True, False, True])):
        assert_array_equal(actual, np.int32([1, 1, 2]), strict=True)


@pytest.mark.parametrize("n", [37, 70_001])
def test_reductions_taken_together(n):
    values = np.float32(RNG(0).uniform(size=(n, 2)))

    def reduced(v):
        slopes = jax.grad(lambda v: maxima(-v)[0].sum() + sums(v)[0].sum())(v)
        return maxima_and_sums([-v, v > 2], [v]), sums(v[:, 0]), slopes

    for ((largest, any_above), (total,)), (alone,), slopes in both(reduced, values):
        assert_array_equal(largest, -values.min(0))
        assert_array_equal(any_above, [False, False], strict=True)
        assert_allclose([*total, alone], np.float64(values).sum(0)[[0, 1, 0]], rtol=1e-6)
        assert_array_equal(slopes, values != values.min(0))


def test_the_choice_of_a_variable():
    gains = np.float32(RNG(0).normal(size=(20, 37))) - 2
    gains[:, 5], gains[0] = -np.inf, -np.inf

    def chosen(gains):
        return choose(lambda a, b: (a, a + b, jnp.exp(a)), gains, jnp.ones(()))

    for place, value, steepest in both(jax.vmap(chosen), gains):
        assert 0 <= place[0] < 37
        assert_array_equal(place[1:], gains[1:].argmax(1))
        assert_array_equal(value, gains.max(1) + 1)
        assert_allclose(steepest, np.exp(gains.max(1)), rtol=1e-6)


def test_a_working_set_reaches_one_optimum():
    x, y = RNG(0).normal(size=(320, 2)), np.float32(RNG(1).choice([-1, 1], 320))
    matrix = np.float32(np.exp(-((x[:, None] - x[None]) ** 2).sum(2)))

    def solve(matrix):
        problem = Problem(y, np.minimum(y, 0), np.maximum(y, 0), (np.float32(0),))
        start, stop = Iterate(0 * y, y, jnp.int32(0)), Stop(np.float32(1e-4), np.int32(10**5))
        empty = RowCache.empty(320, np.float32)
        cache, end = descend(lambda i: matrix[i], jnp.ones(320), empty, problem, start, stop)
        return end.beta, sum_of_rows(cache.matrix, end.beta)

    (fast, fast_sums), (plain, plain_sums) = both(solve, matrix)
    assert_allclose(fast_sums, np.float64(matrix) @ fast, atol=1e-5)
    assert_allclose(plain_sums, np.float64(matrix) @ plain, atol=1e-5)
    assert_allclose(fast_sums, plain_sums, atol=1e-3)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_an_exponential_less_a_level_keeps_its_relative_accuracy(level, double):
    with jax.enable_x64(double):
        t = -np.geomspace(1e-20, 30, 200).astype(float if double else np.float32)
        expected = (np.expm1 if level else np.exp)(np.float64(t))
        for form in exp_less, exp_less.__wrapped__:
            found = jax.jit(form)(t, level)
            np.testing.assert_allclose(found, expected, rtol=1e-13 if double else 3e-6)
