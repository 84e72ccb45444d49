"""Every fit keeps the conventions of docs/conventions.md."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree

import kernax as kx
from accelerators.lowering import is_accurate, products
from tests.conformance.fits import FITS

N = 30
_rng = np.random.default_rng(0)
Y = np.arange(N) % 3
X = (np.array([[0, 0], [2.5, 0], [1, 2.5]])[Y] + 0.7 * _rng.normal(size=(N, 2))).astype(np.float32)
NEW = _rng.uniform(0, 2.5, size=(5, 2)).astype(np.float32)
WEIGHTS = _rng.integers(1, 4, N).astype(np.float32)
VALUE = np.float32(1.5)

every_fit = pytest.mark.parametrize("name", FITS)


def answer(name, value=VALUE, x=X, y=Y, weights=WEIGHTS):
    model = FITS[name].fit(value, x, y, weights)
    return ravel_pytree(FITS[name].answer(model, NEW))[0], model.info


@functools.cache
def batched(name):
    """One compiled batch of fits, and a list that grows whenever it is traced."""
    traces = []

    def member(value, x, weights):
        traces.append(name)
        return answer(name, value, x, Y, weights)

    return jax.jit(jax.vmap(member)), traces


def batch(*changes):
    """Four members: the usual arguments, each but the first with its own change."""
    members = [{"value": VALUE, "x": X, "weights": WEIGHTS} | c for c in ({}, *changes)]
    return [np.stack([m[key] for m in members]).astype(np.float32) for key in members[0]]


def with_entry(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def assert_same(actual, expected, tol=2e-4):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


@every_fit
def test_eager_equals_jit_and_vmap_with_one_trace(name):
    run, traces = batched(name)
    changes = {"value": 2.0}, {"x": X * 1.1}, {"weights": WEIGHTS[::-1]}
    run(*batch({}, {}, {}))
    answers, infos = kx.check(run(*batch(*changes)))
    assert len(traces) == 1
    assert infos.converged.shape == (4,)
    for actual, change in zip(answers, ({}, *changes), strict=True):
        assert_same(actual, answer(name, **change)[0])
    assert not np.allclose(answers[0], answers[1], rtol=1e-3)


@every_fit
def test_new_values_do_not_compile(name):
    answer(name)
    with jax.no_tracing():
        FITS[name].fit(np.float32(2.5), X + 1, Y, WEIGHTS[::-1])


def indexed(array):
    index = np.random.default_rng(0).permutation(N)
    return (pd.Series if array.ndim == 1 else pd.DataFrame)(array, index)


CONTAINERS = {
    "lists": {"x": X.tolist(), "y": Y.tolist(), "weights": WEIGHTS.astype(int).tolist()},
    "pandas": {"x": indexed(X), "y": indexed(Y), "weights": indexed(WEIGHTS)},
    "column": {"y": Y[:, None]},
}
# To these a column is one output of many, which is another program.
SEVERAL_OUTPUTS = {
    "gaussian_process",
    "sparse_gaussian_process",
    "iterative_gaussian_process",
    "least_squares",
    "kernel_ridge",
    "kernel_ridge_iterative",
    "nystrom_ridge",
    "ridge_path",
    "nadaraya_watson",
    "local_linear",
}


@every_fit
def test_lists_pandas_and_a_column_y_give_the_same_answer_from_the_same_program(name):
    expected, _ = answer(name)
    for container, change in CONTAINERS.items():
        if container == "column" and name in SEVERAL_OUTPUTS:
            continue
        own = {"y": Y} if name == "kernel_cca" else {}  # Its line makes a second view from y.
        with jax.no_tracing():
            actual, _ = answer(name, np.asarray(VALUE), **change | own)
        assert_same(actual, expected, tol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(SEVERAL_OUTPUTS))
def test_a_column_y_is_one_output(name):
    assert_same(answer(name, y=Y[:, None])[0], answer(name)[0])


@pytest.mark.parametrize("name", [name for name, fit in FITS.items() if fit.counts])
def test_weight_two_is_a_repeated_row_and_weight_zero_a_removed_one(name):
    counts = np.ones(N, int)
    counts[[0, 4, 8]], counts[[1, 2, 3]] = 2, 0  # As many rows as before, to share the program.
    expected, _ = answer(name, x=X.repeat(counts, 0), y=Y.repeat(counts), weights=np.ones(N))
    assert_same(answer(name, weights=counts)[0], expected)


@every_fit
@pytest.mark.slow(unless=[name for name, fit in FITS.items() if not fit.counts])
def test_a_mask_equals_fewer_rows(name):
    expected, _ = answer(name, x=X[2:], y=Y[2:], weights=None)
    assert_same(answer(name, weights=np.arange(N) >= 2)[0], expected)


# A graph keeps such a vertex, since it is labelled as a new point is.
@pytest.mark.parametrize("name", [name for name in FITS if "spectral" not in name])
def test_a_model_does_not_hold_a_row_of_weight_zero(name):
    model = FITS[name].fit(VALUE, X, Y, with_entry(WEIGHTS, [0, 7], 0))
    assert not any(np.isin(X[[0, 7]], leaf).any() for leaf in jax.tree.leaves(model))


@every_fit
def test_a_row_of_weight_zero_may_hold_anything(name):
    mask, spoilt = np.arange(N) >= 2, with_entry(X, slice(2), [[np.nan, 0], [np.inf, 1]])
    expected, _ = answer(name, weights=mask)
    assert_same(answer(name, x=spoilt, weights=mask)[0], expected)
    far = {"x": with_entry(X, slice(2), 1e6), "weights": mask}
    answers, _ = batched(name)[0](*batch({"weights": mask}, {"x": spoilt, "weights": mask}, far))
    for actual in answers[1:]:
        assert_same(actual, expected)


@every_fit
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": with_entry(X, 3, np.nan)}, "row 3"),
        ({"weights": with_entry(WEIGHTS, 3, -1)}, r"weights\[3\] is -1"),
        ({"weights": np.zeros(N)}, "weights must have a positive"),
        ({"weights": WEIGHTS[1:]}, "weights must have one entry a row"),
    ],
)
def test_concrete_bad_input_raises(name, change, cause):
    with pytest.raises(ValueError, match=cause):
        answer(name, **change)


@every_fit
def test_traced_bad_input_spoils_its_own_member_alone(name):
    changes = (
        {"x": with_entry(X, 3, np.nan)},
        {"weights": with_entry(WEIGHTS, 3, -1)},
        {"value": np.nan},
    )
    answers, infos = batched(name)[0](*batch(*changes))
    assert_same(answers[0], answer(name)[0])
    assert np.isnan(answers[1:]).all()
    assert infos.status.tolist() == [kx.Status.CONVERGED] + 3 * [kx.Status.INVALID_INPUT]
    with pytest.raises(ValueError, match="3 of 4 members, at 1, 2, 3"):
        kx.check(infos)


@every_fit
def test_float64_agrees_with_float32(name):
    single, _ = answer(name)
    with jax.enable_x64():
        double, info = answer(name)
    assert (single.dtype, double.dtype) == (np.float32, np.float64)
    assert info.converged
    assert_same(single, np.asarray(double))


@every_fit
def test_every_product_names_its_precision(name):
    with jax.default_matmul_precision(None):  # On a card, the tests' default is the highest.
        program = jax.jit(lambda v, x: (answer(name, v, x), x[:7] @ x.T)).lower(VALUE, X).as_text()
    # The one rough product is the test's own, which shows that the search finds them.
    (rough,) = [line for line in products(program) if not is_accurate(line)]
    assert f"tensor<7x{N}xf32>" in rough


differentiable = pytest.mark.parametrize("name", [n for n, f in FITS.items() if f.differentiable])


def loss(name, value, x, weights):
    return jnp.sum(jnp.sin(answer(name, value, x, Y, weights)[0]))


def directions(arguments):
    """A random change of each argument alone."""
    for i, argument in enumerate(arguments):
        step = np.random.default_rng(i).normal(size=np.shape(argument)).astype(argument.dtype)
        yield [step if j == i else np.zeros_like(other) for j, other in enumerate(arguments)]


def central_difference(name, arguments, steps, size=3e-5):
    with jax.enable_x64():
        up, down = (
            loss(
                name,
                *(np.float64(a) + h * np.float64(s) for a, s in zip(arguments, steps, strict=True)),
            )
            for h in (size, -size)
        )
        return float((up - down) / (2 * size))


@differentiable
@pytest.mark.slow(unless=set(FITS) - {"nu_svr", "svr", "kmeans", "nystrom_pca", "kernel_ica"})
def test_gradient_of_a_batch_equals_central_differences(name, x64):
    def total(value, x, weights):
        return jax.vmap(lambda w: loss(name, value, x, w))(
            jnp.stack([weights, weights[::-1]])
        ).sum()

    arguments = [np.float64(a) for a in (VALUE, X, WEIGHTS)]
    gradients = jax.jit(jax.grad(total, argnums=(0, 1, 2)))(*arguments)
    for steps in directions(arguments):
        slope = sum(np.vdot(*pair) for pair in zip(gradients, steps, strict=True))
        mirrored = ([*parts[:2], parts[2][::-1]] for parts in (arguments, steps))
        expected = central_difference(name, arguments, steps) + central_difference(name, *mirrored)
        np.testing.assert_allclose(slope, expected, rtol=1e-4, atol=1e-6)


@differentiable
@pytest.mark.slow(
    unless=["svc", "kernel_ridge_iterative", "gaussian_process", "minimize", "kernel_pca", "lloyd"]
)
def test_forward_derivative_in_float32_with_duplicate_points(name):
    twins = np.r_[: N - 6, :6]
    arguments = [VALUE, X[twins], WEIGHTS]
    for steps in directions(arguments):
        steps[1] = steps[1][twins]  # A fit need not be smooth where twins part.
        _, slope = jax.jvp(functools.partial(loss, name), arguments, steps)
        expected = central_difference(name, arguments, steps)
        np.testing.assert_allclose(slope, expected, rtol=0.02, atol=1e-4)
