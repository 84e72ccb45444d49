"""Folds, standardisation and free parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

import kernax as kx
from kernax.kernels import Centered, Constant, Gaussian, Mapped, Polynomial, TensorProduct

KEY = jax.random.key(0)
N = 23


@pytest.mark.parametrize("seed", range(8))
def test_folds_are_balanced_overall_and_within_each_class(seed):
    y = np.random.default_rng(seed).choice([-3, 0, 7, 9], N, p=[0.6, 0.2, 0.1, 0.1])
    held_out = ~np.asarray(kx.folds(jax.random.key(seed), y, 4))
    assert held_out.shape == (4, N)
    assert np.all(held_out.sum(axis=0) == 1)
    for rows in [np.ones(N, bool), *(y == label for label in np.unique(y))]:
        assert np.ptp(held_out[:, rows].sum(axis=1)) <= 1


def test_folds_depend_on_the_classes_and_not_on_their_spelling():
    y = np.arange(N) % 3
    expected = kx.folds(KEY, y, 4)
    spellings = y * 2**32, y[:, None], pd.Series(list("cab"))[y], np.where(y, y / 7, np.nan)
    for labels in spellings:
        np.testing.assert_array_equal(kx.folds(jax.random.PRNGKey(0), labels, 4), expected)
    traced = jax.jit(kx.folds, static_argnums=2)(KEY, spellings[-1], 4)
    np.testing.assert_array_equal(traced, expected)


@pytest.mark.parametrize("y_or_n", [N, np.linspace(0, 1, N)], ids=["n", "distinct labels"])
def test_any_two_rows_share_a_fold_equally_often(y_or_n):
    held_out = ~np.stack([kx.folds(key, y_or_n, 4) for key in jax.random.split(KEY, 400)])
    together = np.einsum("kfi,kfj->ij", held_out, held_out, dtype=float) / 400
    chance = (3 * 6 * 5 + 5 * 4) / (N * (N - 1))
    np.testing.assert_allclose(together[~np.eye(N, dtype=bool)], chance, atol=0.09)


@pytest.mark.parametrize(
    ("y_or_n", "n_folds", "message"),
    [(3, 4, "at most"), (5, 1, "at least 2"), (5.0, 2, "integer"), (np.eye(4), 2, "one label")],
)
def test_impossible_folds_are_refused(y_or_n, n_folds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kx.folds(KEY, y_or_n, n_folds)


def test_standardize_agrees_with_scikit_learn_on_repeated_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(N, 5)) * [1, 1e25, 1e-25, 1, 0] + [0, 0, 0, 100, 0.1]
    weights = rng.integers(0, 4, N)
    expected = StandardScaler().fit(np.repeat(x, weights, axis=0)).transform(x)
    dirty = x.copy()
    dirty[np.flatnonzero(weights == 0)[:2]] = [[np.nan], [3e38]]
    for fit in (kx.standardize, jax.jit(kx.standardize)):
        scaler = fit(dirty, weights=weights)
        np.testing.assert_allclose(scaler(x), expected, atol=2e-5)
        assert scaler.scale[4] == 1
        np.testing.assert_allclose(scaler.inverse(scaler(x)), x, rtol=1e-4)


def test_standardize_keeps_timestamps_apart_and_takes_any_points():
    x = {"time": 1.7e9 + np.array([0, 1]), "rest": ([1, 3], pd.DataFrame({"a": [True, False]}))}
    result = kx.standardize(x)(x)
    np.testing.assert_array_equal(result["time"], [-1, 1])
    np.testing.assert_array_equal(result["rest"][0], [-1, 1])
    np.testing.assert_array_equal(result["rest"][1], [[1], [-1]])
    np.testing.assert_array_equal(kx.standardize([[2, 3]])([[3, 3]]), [[1, 0]])
    np.testing.assert_allclose(kx.standardize([0.1 + 0.2, 0.3]).scale, 1)


def test_standardize_refuses_bad_input():
    with pytest.raises(ValueError, match="finite"):
        kx.standardize([1, np.nan])
    with pytest.raises(ValueError, match="shape"):
        kx.standardize(np.eye(3))(np.ones(3))
    with pytest.raises(TypeError, match="encoded"):
        kx.standardize(kx.kernels.encode_strings(["a", "b"]))
    fit = jax.vmap(lambda weights: kx.standardize(np.arange(2), weights=weights))
    scalers = jax.jit(fit)(np.array([[1.0, 1.0], [1.0, -1.0]]))
    np.testing.assert_array_equal(scalers.scale, [0.5, np.nan])


def test_standardize_has_the_gradient_of_its_formula():
    x = np.array([[0, 5], [1, 5], [4, 5], [9, 5]], np.float32)
    weights = np.array([1, 2, 1, 0], np.float32)

    def formula(x, weights):
        mean = jnp.average(x[:, 0], weights=weights)
        spread = jnp.sqrt(jnp.average((x[:, 0] - mean) ** 2, weights=weights))
        return (x[0, 0] - mean) / spread + x[0, 1] - jnp.average(x[:, 1], weights=weights)

    def ours(x, weights):
        return kx.standardize(x, weights=weights)(x)[0].sum()

    found, expected = (jax.jit(jax.grad(f, (0, 1)))(x, weights) for f in (ours, formula))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def nested():
    deep = Mapped(Gaussian([0.5, 2.0]), jnp.multiply, params=-3.0)
    centred = Centered(Polynomial(2, offset=0), [1, 2], weights=[1, 3])
    return {"kernels": (TensorProduct(2 * deep + 1, centred),), "shift": -1, "rows": np.arange(3)}


def test_constrain_undoes_unconstrain():
    tree = nested()
    raw = kx.unconstrain(tree)
    assert sum(leaf.size for leaf in jax.tree.leaves(raw)) == 8
    assert all(
        leaf.dtype == np.float32 and np.isfinite(leaf).all() for leaf in jax.tree.leaves(raw)
    )
    back = jax.jit(lambda raw: kx.constrain(raw, like=tree))(kx.unconstrain(raw))
    assert jax.tree.structure(back) == jax.tree.structure(tree)
    for a, b in zip(jax.tree.leaves(back), jax.tree.leaves(tree), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)


def test_an_optimiser_cannot_leave_the_valid_kernels():
    def total(raw):
        return sum(leaf.sum() for leaf in jax.tree.leaves(kx.constrain(raw)))

    raw = kx.unconstrain(2 * Gaussian([1, 3]) + Constant(1) * Polynomial(2))
    step = jax.jit(lambda raw: optax.apply_updates(raw, optax.tree.scale(-5, jax.grad(total)(raw))))
    assert all(np.all((v > 0) & (v < 0.01)) for v in jax.tree.leaves(kx.constrain(step(raw))))


def test_free_parameters_cannot_be_misused():
    with pytest.raises(ValueError, match="like="):
        kx.constrain(kx.unconstrain(nested()))
    with pytest.raises(TypeError, match=r"kx\.constrain"):
        kx.gram(kx.unconstrain(Gaussian(10)), [0, 1])
    with pytest.raises(ValueError, match=r"record\.kernel\.lengthscale must be positive"):
        kx.unconstrain(2 * Gaussian(-1))


@pytest.mark.cpu
def test_batch_size_bounds_the_memory_of_a_grid():
    x = np.linspace(0, 1, 200)

    def score(cell):
        model = kx.regression.gaussian_process(Gaussian(cell[0]), x, x, noise=1, weights=cell[1])
        return model.log_marginal_likelihood

    cells = np.ones(400), np.ones((400, len(x)), bool)
    grid = jax.jit(lambda cells: jax.lax.map(score, cells, batch_size=4))
    memory = grid.lower(cells).compile().memory_analysis().temp_size_in_bytes
    # Each cell needs a few matrices. A plain `vmap` would hold them for all 400 at once.
    assert 4 <= memory / (4 * len(x) ** 2) <= 4 * 4
