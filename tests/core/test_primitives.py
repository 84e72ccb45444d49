import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kernax._backend.cpu.exponential import fast_exp2
from kernax._backend.distances import prepare_vectors, squared_distances
from kernax._backend.loops import solve_apart
from kernax._core.numerics import sampling
from kernax._core.numerics.select import marked_first
from kernax._core.transforms.batching import batch_max
from kernax._core.transforms.blocks import map_blocks, split_blocks, sum_blocks
from kernax._core.transforms.implicit import is_differentiated


@pytest.mark.parametrize(("n", "size"), [(1, 4), (8, 4), (9, 4), (65, 64), (200, 64)])
def test_no_answer_depends_on_the_block_size(n, size):
    x = jnp.arange(1.0, n + 1)

    @jax.jit
    def run(x):
        blocks = split_blocks(x, size), split_blocks(jnp.ones(n), size, zeros=True)
        slopes = jax.grad(lambda x: map_blocks(jnp.square, x, size).sum())(x)
        return map_blocks(jnp.square, x, size), slopes, sum_blocks(lambda b: b[0] @ b[1], blocks)

    squares, slopes, total = run(x)
    np.testing.assert_array_equal(squares, x**2)
    np.testing.assert_array_equal(slopes, 2 * x)  # The overlap of the last block counts once.
    assert total == n * (n + 1) / 2


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize("offsets", [[0, 0], [5000, 5000], [-8000, 8000], [0, 1e6]])
def test_distances_survive_offsets(d, offsets):
    x = np.random.default_rng(0).normal(size=(40, d)) + np.repeat(offsets, 20)[:, None]
    x = x.astype(np.float32)
    distances = jax.jit(lambda x: squared_distances(*prepare_vectors(x, x)))(x)
    np.testing.assert_allclose(distances, cdist(x, x, "sqeuclidean"), rtol=1e-5)


def test_selection_agrees_with_numpy():
    values = np.random.default_rng(0).normal(size=(20, 37)).astype(np.float32) - 2
    order, number = jax.vmap(marked_first)(values > -2)
    np.testing.assert_array_equal(order, np.argsort(values <= -2, kind="stable"))
    np.testing.assert_array_equal(number, np.sum(values > -2, axis=1))


def test_batch_max_spans_nested_batches():
    assert jax.vmap(jax.vmap(batch_max))(np.array([[1, 7], [3, 2]])).tolist() == [[7, 7], [7, 7]]


def test_solve_apart_batches_and_cuts_derivatives_through_closures():
    def halve(x):
        return x * solve_apart(lambda: jax.lax.while_loop(lambda v: v > 1, lambda v: v / 2, x))

    slopes = jax.vmap(jax.vmap(jax.grad(halve)))(np.array([[3.0, 5.0], [0.5, 14.0]]))
    np.testing.assert_array_equal(slopes, [[0.75, 0.625], [0.5, 0.875]])


def test_is_differentiated_only_under_a_derivative():
    scale = jax.jit(lambda x: x * jnp.where(is_differentiated(x), 2, 1))
    assert (scale(1.0), jax.grad(scale)(1.0), jax.jacfwd(scale)(1.0)) == (1, 2, 2)


def test_fast_exp2_is_right_to_the_last_place():
    t = np.linspace(-126, 2, 100_003, dtype=np.float32)
    exact = 2.0 ** t.astype(float)
    np.testing.assert_allclose(jax.jit(fast_exp2)(t), exact, rtol=np.finfo(np.float32).eps)
    ends = fast_exp2(jnp.array([0, -127, -1e30, -np.inf, np.nan]))
    np.testing.assert_array_equal(ends, [1, 0, 0, 0, np.nan])
    np.testing.assert_allclose(jax.grad(jax.grad(fast_exp2))(-1.0), np.log(2) ** 2 / 2, 1e-6)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", ["uniform", "normal", "cauchy"])
def test_draws_without_bit_casts_are_jaxs_own(name, x64):
    with jax.enable_x64(x64):
        ours, theirs = (getattr(m, name)(jax.random.key(0), (999,)) for m in (sampling, jax.random))
    assert ours.dtype == theirs.dtype
    # The arctangent, since a Cauchy draw magnifies its rounding near the poles.
    np.testing.assert_allclose(np.arctan(ours), np.arctan(theirs), atol=1e-15 if x64 else 1e-6)
