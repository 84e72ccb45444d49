"""What every kernel must do."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kernax as kx
from kernax.kernels._internal import invariances
from tests.kernels.cases import CASES, N

VALUES = np.float32([0.9, 1.2, np.nan])
ROWS, COLS = np.array([5, 0, 0, 3]), np.array([2, 5, 6])
WEIGHTS = np.random.default_rng(1).uniform(0.5, 1, (N, N))

every_kernel = pytest.mark.parametrize("name", CASES)


@functools.cache
def points(name):
    case = CASES[name]
    return case.encode(case.points) if case.encode else case.points


def widened(x):
    if isinstance(x, tuple):
        return tuple(map(widened, x))
    return x.astype(float) if getattr(x, "dtype", None) == np.float32 else x


@functools.cache
def expected(name, value):
    return CASES[name].expected(float(value), widened(CASES[name].points))


def assert_close(actual, reference, tol=1e-5):
    assert np.abs(reference).max() > 0
    np.testing.assert_allclose(actual, reference, rtol=tol, atol=tol * np.abs(reference).max() / 10)


@every_kernel
def test_gram_is_right_symmetric_and_psd(name):
    matrix = kx.gram(CASES[name].kernel(VALUES[0]), points(name))
    assert matrix.dtype == np.float32
    assert_close(matrix, expected(name, VALUES[0]))
    assert_close(np.asarray(matrix).T, np.asarray(matrix), 1e-6)
    assert kx.is_psd(matrix)
    with jax.no_tracing():
        again = kx.gram(CASES[name].kernel(VALUES[1]), points(name))
    assert_close(again, expected(name, VALUES[1]))


@every_kernel
def test_pairs_equal_the_block(name):
    kernel, x = CASES[name].kernel(VALUES[0]), points(name)
    values = jax.vmap(kernel)(*(jax.tree.map(operator.itemgetter(i), x) for i in (ROWS[:3], COLS)))
    assert_close(values, expected(name, VALUES[0])[ROWS[:3], COLS])


@every_kernel
def test_diagonal_and_gathered_rows_under_jit_and_vmap(name):
    def evaluate(value, x, rows):
        kernel = CASES[name].kernel(value)
        left, right = kernel._prepare(x, x)
        left, right = (
            jax.tree.map(lambda leaf, i=i: leaf[i], side)
            for side, i in ((left, rows), (right, COLS))
        )
        block, factors = kernel._block(left, right), kernel._factors(left, right)
        product = factors[0] @ factors[1].T if factors else block
        return kx.gram_diagonal(kernel, x), block, product

    rows = np.stack([ROWS, ROWS[::-1], ROWS])
    results = jax.jit(jax.vmap(evaluate, (0, None, 0)))(VALUES, points(name), rows)
    for member in range(2):
        diagonal, block, product = (np.asarray(result)[member] for result in results)
        matrix = expected(name, VALUES[member])
        assert_close(diagonal, np.diag(matrix))
        assert_close(block, matrix[np.ix_(rows[member], COLS)])
        assert_close(product, block)
    if jax.tree.leaves(CASES[name].kernel(1.0)):
        assert np.isnan(np.asarray(results[0])[2]).all()


@every_kernel
def test_gradients_are_right_and_finite_at_distance_zero(name):
    leaves, structure = jax.tree.flatten(points(name))
    real = {i: leaf for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"}

    def loss(value, real):
        x = jax.tree.unflatten(structure, [real.get(i, leaf) for i, leaf in enumerate(leaves)])
        return jnp.sum(kx.gram(CASES[name].kernel(value), x) * WEIGHTS)

    # Encoded points are opaque, so only the parameter moves.
    argnums = (0,) if CASES[name].encode else (0, 1)
    gradients = jax.jit(jax.grad(loss, argnums))(VALUES[0], real)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    up, down = (np.sum(expected(name, float(VALUES[0]) + h) * WEIGHTS) for h in (1e-5, -1e-5))
    np.testing.assert_allclose(gradients[0], (up - down) / 2e-5, rtol=2e-4, atol=1e-6)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.encode])
def test_sets_encoded_apart_and_padded_differently_agree(name):
    case, matrix = CASES[name], expected(name, VALUES[0])
    first, second = case.encode(case.points[:3]), case.encode(case.points[3:])
    assert any(
        a.shape[1:] != b.shape[1:]
        for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    )
    kernel = case.kernel(VALUES[0])
    assert_close(kx.gram(kernel, second, first), matrix[3:, :3])
    assert_close(kx.gram(kernel, kx.concatenate([first, second])), matrix)


def test_a_kernel_that_allows_an_origin_does_not_notice_one():
    moved = set()
    for name, case in CASES.items():
        if getattr(case.points, "dtype", None) != np.float32:
            continue
        if invariances(case.kernel(1.0), case.points)[0].movable:
            shifted = case.expected(float(VALUES[0]), widened(case.points) + 0.37)
            assert_close(shifted, expected(name, VALUES[0]))
            moved.add(type(case.kernel(1.0)).__name__)
    assert moved >= {"Gaussian", "Matern", "Periodic", "BSpline", "Circle"}


def test_every_public_kernel_is_in_the_suite():
    def classes(node):
        if isinstance(node, tuple):
            return set().union(*map(classes, node))
        if not isinstance(node, kx.kernels.Kernel):
            return set()
        return {type(node)} | classes(tuple(vars(node).values()))

    public = [getattr(kx.kernels, name) for name in kx.kernels.__all__]
    kernels = {c for c in public if isinstance(c, type) and issubclass(c, kx.kernels.Kernel)}
    covered = classes(tuple(case.kernel(1.0) for case in CASES.values()))
    assert kernels - covered == {kx.kernels.Kernel}
