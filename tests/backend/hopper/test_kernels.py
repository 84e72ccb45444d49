"""Each fused kernel against its plain form, at ragged sizes. A CPU interprets them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from kernax._backend.distances import without_guards
from kernax._backend.kmeans.nearest import two_nearest
from kernax._backend.smo.cache import RowCache
from kernax._backend.smo.descend import descend
from kernax._backend.smo.problem import Problem
from kernax._backend.smo.steps import Iterate, Stop
from kernax.kernels import Gaussian, Laplacian, Matern, RationalQuadratic
from tests.emulation import using


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def close(actual, expected):
    assert_allclose(actual, expected, atol=1e-5 * abs(expected).max(), equal_nan=False)


def solve(kind, matrix, y, C, steps):
    zero, positive = jnp.float32(0), y > 0
    lower, upper, beta = jnp.where(positive, 0, -C), jnp.where(positive, C, 0), 0 * y
    if kind == "two sums":
        beta = jnp.sign(y) * C / 3
        problem = Problem(0 * y, lower, upper, (zero, zero), first=positive)
    elif "kink" in kind:
        totals = (zero,) if kind == "a kink" else ()
        problem = Problem(y, 0 * y - C, 0 * y + C, totals, epsilon=jnp.float32(0.1))
    else:
        problem = Problem(jnp.sign(y), lower, upper, (zero,))
    start, stop = Iterate(beta, problem.targets - matrix @ beta, jnp.int32(3)), Stop(1e-3, steps)
    return descend(None, jnp.diag(matrix), RowCache(matrix), problem, start, stop)[1]


def uneven_gram(n):
    x = normal(0, n, 40) * np.linspace(0.1, 0.3, n, dtype=np.float32)[:, None]
    return x @ x.T


@pytest.mark.parametrize(
    ("kind", "n"), [("one sum", 1025), ("two sums", 1024), ("a kink", 301), ("a kink, no sum", 7)]
)
def test_smo_takes_the_plain_steps(both, kind, n):
    arguments = uneven_gram(n), normal(1, n), 2.0, 43
    fused, plain = both(lambda *a: solve(kind, *a), *arguments, kernels="smo")
    assert fused.steps == plain.steps > 10
    close(fused.beta, plain.beta)
    close(fused.scores, plain.scores)


def test_each_member_of_a_batch_stops_by_itself(both):
    def members(matrix, y, C, steps):
        over_C = jax.vmap(lambda *a: solve("one sum", matrix, y, *a), (0, None))
        return jax.vmap(over_C, (None, 0))(C, steps)

    arguments = uneven_gram(21), normal(1, 21), np.float32([0.01, 1]), np.int32([3, 999])
    fused, plain = both(members, *arguments, kernels="smo")
    assert_array_equal(fused.steps, plain.steps)
    assert 3 == fused.steps[0, 0] < fused.steps[1, 0] < fused.steps[1, 1] < 999
    close(fused.beta, plain.beta)


def test_smo_ends_on_nan(both):
    arguments = uneven_gram(7) * np.nan, normal(1, 7), 2.0, 999
    fused, _ = both(lambda *a: solve("one sum", *a), *arguments, kernels="smo")
    assert fused.steps < 6


def product(kernel, x, y, v, level=None, guards=True):
    sides = kernel._prepare(x, x if y is None else y)
    return kernel._block_times(*(sides if guards else without_guards(sides)), v, level)


@pytest.mark.parametrize(
    ("kernel", "m", "n", "d", "columns", "level"),
    [
        (Gaussian(8.0), 129, 191, 64, (), None),
        (Gaussian(np.linspace(3, 9, 17)), 128, 1100, 17, (3,), 0.0),
        (Gaussian(5000.0), 130, 64, 130, (1,), 1.0),
        (Matern(14.0, nu=2.5), 131, 130, 201, (), 1.0),
        (RationalQuadratic(900.0, alpha=0.5), 150, 65, 33, (), 1.0),
        (RationalQuadratic(0.2, alpha=2e-38), 128, 64, 20, (), None),
        (RationalQuadratic(2.0, alpha=3.0), 150, 65, 33, (16,), None),
    ],
)
def test_a_product(both, kernel, m, n, d, columns, level):
    arguments = kernel, normal(0, m, d), normal(1, n, d), normal(2, n, *columns), level
    close(*both(lambda *a: product(*a, guards=False), *arguments, kernels="product"))


def test_only_distances_that_cancel_go_to_the_plain_form(both, monkeypatch):
    x, v = normal(0, 140, 20), normal(1, 140)
    twins = np.concatenate([x[:70], x[:70] + 1e-4])

    def laplacian(x):
        return product(Laplacian(4.0), x, None, v)

    close(*both(laplacian, twins, kernels="product"))
    plain = list(both(laplacian, x, kernels="product"))[1]
    monkeypatch.setattr("kernax._backend.hopper.radial.batch_any", lambda _: False)
    with using("hopper"):
        unaided = jax.jit(lambda x: laplacian(x))
        close(unaided(x), plain)
        assert np.isnan(unaided(twins)).all()


def test_a_products_derivatives_and_batches(both):
    def loss(kernel, x, v):
        return jnp.sum(product(kernel, x, None, v) ** 2)

    def job(kernel, x, v):
        widths = jax.vmap(lambda width: loss(kernel.replace(lengthscale=width), x, v))
        return widths(jnp.array([3.0, 9.0])), jax.grad(loss, (0, 1, 2))(kernel, x, v)

    arguments = RationalQuadratic(4.0), normal(0, 130, 20), normal(1, 130)
    jax.tree.map(close, *both(job, *arguments, kernels="product"))


@pytest.mark.parametrize(
    ("kernel", "d", "columns", "double"),
    [
        (Matern(nu=2.0), 20, 1, False),
        (Laplacian(metric="manhattan"), 20, 1, False),
        (Gaussian(), 3, 1, False),
        (Gaussian(), 20, 17, False),
        (Gaussian(), 20, 1, True),
    ],
)
def test_other_products_are_left_to_the_plain_form(kernel, d, columns, double):
    x, v = np.ones((600, d)), np.ones((600, columns))
    with using("hopper"), jax.enable_x64(double):
        assert "fused_" not in str(jax.make_jaxpr(kx.gram_matvec)(kernel, x, x, v))


@pytest.mark.parametrize(("n", "k", "d"), [(130, 129, 128), (257, 1, 5), (128, 200, 193)])
def test_the_two_nearest_centres(both, n, k, d):
    x, centers = normal(0, n, d), normal(1, k, d)
    centers[-1], x[0] = centers[0], centers[0]  # The first of a tie wins, across tiles.
    centers[1:2] = np.nan
    fused, plain = both(two_nearest, x, centers, (centers**2).sum(1), kernels="nearest")
    assert_array_equal(fused.place, plain.place)
    assert fused.place[0] == 0
    close(fused.first, plain.first)
    assert_allclose(fused.second, plain.second, atol=1e-5 * d)


def test_inner_products_keep_all_of_float32s_digits(both):
    x, y = normal(0, 256, 64), normal(1, 1, 64)
    fused, _ = both(two_nearest, x, y, np.float32([0]), kernels="nearest")
    exact = -2 * np.float64(x) @ y[0]
    assert_allclose(fused.first, exact, atol=5e-7 * abs(exact).max(), rtol=0)


@pytest.mark.parametrize(
    ("members", "n", "fused"), [(65_535, 128, True), (65_536, 128, False), (9, 127, False)]
)
def test_huge_batches_and_short_members_are_left_to_the_plain_form(members, n, fused):
    def jobs(x):
        return two_nearest(x, x[:4], x[0, :4]), product(Gaussian(), x, None, x[:, 0])

    with using("hopper"):
        batch = jax.ShapeDtypeStruct((members, n, 20), np.float32)
        text = str(jax.make_jaxpr(jax.vmap(jobs))(batch))
    assert ("fused_nearest" in text) == ("fused_product" in text) == fused


@pytest.mark.cpu
def test_a_copy_that_is_awaited_too_late_is_a_race(both, plgpu, monkeypatch, capfd):
    from kernax._backend.hopper import tiles

    wait, late = plgpu.barrier_wait, []

    def multiply(*refs, usual=tiles._multiply):
        found = usual(*refs)
        wait(late.pop())
        return found

    monkeypatch.setattr(plgpu, "barrier_wait", late.append)
    monkeypatch.setattr(tiles, "_multiply", multiply)
    monkeypatch.setattr(tiles, "_KEPT", 0)
    try:
        next(both(lambda x: two_nearest(x, x[:9], x[0]), normal(0, 128, 9), kernels="nearest"))
    except jax.errors.JaxRuntimeError as error:  # Before jax 0.12 the interpreter only prints it.
        print(error)
    assert "RACE DETECTED" in capfd.readouterr().out
