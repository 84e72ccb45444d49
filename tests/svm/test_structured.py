"""The structured SVM, against a quadratic program over every labelling."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from scipy.spatial.distance import cdist

import kernax as kx
from kernax.kernels import Gaussian, Linear, Polynomial
from kernax.svm import Chain, Multiclass, Structure, Tree

SOLVERS = ["frank_wolfe", "exponentiated_gradient", "mirror_descent", "cutting_plane", "bundle"]
KEY, TOL = jax.random.key(0), 1e-3
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(6, 4, 2)).astype("f"), rng.integers(3, size=(6, 4))
LENGTHS, WEIGHTS = np.array([4, 2, 3, 1, 4, 3]), np.array([1, 2, 1, 0.5, 1, 3])
COST = np.array([[0, 1, 2], [0.5, 0, 1], [3, 1, 0]])
CHAIN, PARENTS = Chain(3, cost=COST), (-1, 0, 0, 2)


def fit(x=X, y=Y, structure=CHAIN, lengthscale=1.0, **options):
    options = {"regularization": 0.2, "weights": WEIGHTS, "lengths": LENGTHS} | options
    return kx.svm.structured(KEY, Gaussian(lengthscale), x, y, structure, **options)


def labellings(length):
    return np.array(list(itertools.product(range(3), repeat=length)))


@functools.cache
def optimum(parents, regularization=0.2, weights=tuple(WEIGHTS)):
    """The primal in explicit features, with one constraint for each labelling of each example."""
    n, t = len(X), len(parents)
    sites = X[:, :t].reshape(-1, 2).astype(float)
    values, vectors = np.linalg.eigh(np.exp(-(cdist(sites, sites) ** 2) / 2))
    phi = (vectors * np.sqrt(np.maximum(values, 0))).reshape(n, t, -1)

    def joint(i, y):
        edges = np.zeros((3, 3))
        for child, parent in enumerate(parents[: len(y)]):
            edges[y[parent], y[child]] += parent >= 0
        return np.append(phi[i, : len(y)].T @ np.eye(3)[y], edges)

    rows, losses = [], []
    for i, length in enumerate(np.minimum(LENGTHS, t)):
        for y in labellings(length):
            rows.append(np.append(joint(i, Y[i, :length]) - joint(i, y), np.eye(n)[i]))
            losses.append(COST[Y[i, :length], y].sum())
    rows, shares = np.array(rows), np.array(weights) / sum(weights)
    result = optimize.minimize(
        lambda v: regularization / 2 * v[:-n] @ v[:-n] + shares @ v[-n:],
        np.append(np.zeros(rows.shape[1] - n), np.full(n, max(losses))),
        jac=lambda v: np.append(regularization * v[:-n], shares),
        constraints=optimize.LinearConstraint(rows, lb=losses),
        method="SLSQP",
        options={"ftol": 1e-11, "maxiter": 500},
    )
    assert result.success
    return result.fun


def assert_brackets(model, expected):
    assert model.objective - model.info.residual - 1e-5 <= expected <= model.objective + 1e-5


def assert_optimal(model, expected):
    assert model.info.converged
    assert model.info.residual <= TOL
    assert_brackets(model, expected)


@pytest.mark.parametrize("solver", SOLVERS)
def test_chain_reaches_the_optimum_and_its_gap_is_true_on_the_way(solver):
    assert_optimal(fit(solver=solver), optimum((-1, 0, 1, 2)))
    for steps in (0, 1, 3):
        with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
            early = fit(solver=solver, max_steps=steps)
        assert early.info.steps == steps
        assert_brackets(early, optimum((-1, 0, 1, 2)))


@pytest.mark.parametrize("solver", ["frank_wolfe", "mirror_descent"])  # One for each oracle.
def test_tree_reaches_the_optimum(solver):
    assert_optimal(fit(structure=Tree(3, PARENTS, cost=COST), solver=solver), optimum(PARENTS))


@pytest.mark.parametrize("solver", ["frank_wolfe", "mirror_descent"])
def test_multiclass_reaches_the_optimum_without_storing_the_gram_matrix(solver, monkeypatch):
    # No other test traces these shapes.
    monkeypatch.setattr("kernax.kernels._gram.operator.CACHE_BYTES", 0)
    model = fit(X[:, 0], Y[:, 0], Multiclass(3, cost=COST), lengths=None, solver=solver)
    assert_optimal(model, optimum((-1,)))


def test_predictions_are_the_best_labellings():
    model, new = fit(), np.random.default_rng(1).normal(size=X.shape).astype("f")
    unary, pairwise = model.function(new.reshape(-1, 2)).reshape(6, 4, 3), model.shared_scores
    new[np.arange(4) >= LENGTHS[:, None]] = np.nan
    for scores, length, found in zip(
        unary, LENGTHS, model.predict(new, lengths=LENGTHS), strict=True
    ):
        ys = labellings(length)
        totals = np.asarray(scores)[np.arange(length), ys].sum(1)
        totals += np.asarray(pairwise)[ys[:, :-1], ys[:, 1:]].sum(1)
        assert found.tolist() == [*ys[totals.argmax()], *[-1] * (4 - length)]
    every = np.asarray(model.predict(new, lengths=LENGTHS))
    with jax.no_tracing():  # Fewer rows are padded to the same program.
        assert np.array_equal(model.predict(new[:5], lengths=LENGTHS[:5]), every[:5])
    with pytest.raises(ValueError, match="x must be finite, but row 1"):
        model.predict(new)


class Sign(Structure):
    """The binary SVM without an intercept. With `careless`, the argmax is wrong."""

    careless: bool = kx.data(False)

    def features(self, y):
        return y[None] / 2

    def loss(self, truth, y):
        return truth != y

    def argmax(self, scores, truth):
        lead = scores[0] - (0 if truth is None else truth)
        return jnp.where((lead > 0) != (self.careless & (scores[0] != 0)), 1, -1)


def fit_signs(structure, **options):
    x, y = X.reshape(-1, 2), np.where(X.sum(2).ravel() + Y.ravel() > 1, 1, -1)
    return x, y, kx.svm.structured(KEY, Linear(), x, y, structure, regularization=0.1, **options)


def test_a_users_structure_gives_the_binary_svm():
    x, y, model = fit_signs(Sign())
    z = y[:, None] * x.astype(float)
    dual = optimize.minimize(
        lambda a: (np.sum((a @ z) ** 2) / 0.2 - a.sum(), z @ (a @ z) / 0.1 - 1),
        np.zeros(len(y)),
        jac=True,
        bounds=[(0, 1 / len(y))] * len(y),
        tol=1e-13,
    )
    assert_optimal(model, -dual.fun)
    np.testing.assert_array_equal(model.predict(x), np.sign(model.function(x)[:, 0]))
    with pytest.raises(ValueError, match="argmax must maximise"):
        fit_signs(Sign(careless=True))


@pytest.mark.parametrize("solver", ["exponentiated_gradient", "mirror_descent"])
def test_a_solver_refuses_a_structure_without_marginals(solver):
    with pytest.raises(TypeError, match="Sign defines no log_partition"):
        fit_signs(Sign(), solver=solver)


def test_weights_are_counts_and_padding_is_ignored():
    rows = [0, 1, 1, 2, 4, 4]
    expected = optimum((-1, 0, 1, 2), weights=(1, 2, 1, 0, 2, 0))
    assert_optimal(fit(X[rows], Y[rows], lengths=LENGTHS[rows], weights=None), expected)
    x, y, lengths = X.copy(), Y.astype(float), LENGTHS.astype(float)
    x[3] = y[3] = lengths[3] = x[1, 2:] = y[1, 2:] = np.nan
    y[5] = 7
    assert_optimal(fit(x, y, lengths=lengths, weights=[1, 2, 1, 0, 2, 0]), expected)


def test_a_traced_bad_value_spoils_its_own_member_alone():
    def run(regularization, y, lengths):
        model = fit(y=y, regularization=regularization, lengths=lengths)
        return model, model.predict(X, lengths=lengths)

    models, labels = jax.jit(jax.vmap(run))(
        np.array([0.2, -1, 0.2, 0.2]),
        np.stack([Y, Y, Y + 1, Y]),
        np.stack([LENGTHS, LENGTHS, LENGTHS, LENGTHS + 1]),
    )
    assert_optimal(jax.tree.map(lambda leaf: leaf[0], models), optimum((-1, 0, 1, 2)))
    np.testing.assert_array_equal(labels[0], fit().predict(X, lengths=LENGTHS))
    assert (models.info.status[1:] == kx.Status.INVALID_INPUT).all()
    assert (models.info.steps[1:] == 0).all()
    assert np.isnan(models.objective[1:]).all()
    assert (labels[1:] == -1).all()


def test_a_tolerance_below_rounding_is_not_called_converged():
    with pytest.warns(kx.ConvergenceWarning, match="ILL_CONDITIONED"):
        fit(tol=1e-9)


def test_the_objective_has_its_envelope_derivative(x64):
    @jax.jit
    @jax.value_and_grad
    def objective(v):
        weights = jnp.asarray(WEIGHTS, float).at[0].set(v[2])
        options = {"regularization": v[1], "weights": weights, "tol": 1e-11, "solver": "bundle"}
        return fit(lengthscale=v[0], **options).objective

    at = np.array([1, 0.2, 1])
    value, gradient = objective(at)
    expected = [(objective(at + h)[0] - objective(at - h)[0]) / 2e-4 for h in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(value, optimum((-1, 0, 1, 2)), rtol=1e-8)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: fit(regularization=v).function(X[0]).sum(),
        lambda v: fit(regularization=v).shared_scores.sum(),
        lambda v: fit(structure=Chain(3, cost=v * COST)).objective,
        jax.grad(lambda v: fit(regularization=v).objective),
    ],
)
def test_other_derivatives_are_refused(function):
    with pytest.raises(NotImplementedError, match="only the objective"):
        jax.eval_shape(jax.grad(function), 1.0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"regularization": 0}, ValueError, "regularization must be positive"),
        ({"solver": "newton"}, ValueError, "solver must be one of"),
        ({"structure": Chain}, TypeError, "must be a Structure"),
        ({"y": Y + 1}, ValueError, "y must be a whole number from 0 to 2"),
        ({"y": Y / 2}, ValueError, "y must be a whole number"),
        ({"y": Y[:5]}, ValueError, "y must have a row for each"),
        ({"y": Y[:, 0], "lengths": None}, ValueError, r"y must have shape \(n, T\)"),
        ({"y": Y[:, :3], "lengths": None}, ValueError, "x has 4 sites"),
        ({"x": np.where(X[2, 1, 0] == X, np.nan, X)}, ValueError, "x must be finite, but row 2"),
        ({"lengths": LENGTHS + 1}, ValueError, "lengths must be a whole number from 0 to 4"),
        ({"structure": Multiclass(3)}, TypeError, "lengths is for Chain and Tree"),
        ({"structure": Chain(3, cost=COST + 1)}, ValueError, "diagonal"),
        ({"structure": Chain(3, cost=-COST)}, ValueError, "at least 0"),
        ({"structure": Chain(2, cost=COST)}, ValueError, r"cost must have shape \(2, 2\)"),
        ({"structure": Tree(3, [-1, 0])}, ValueError, "The tree has 2 nodes"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        fit(**arguments)


def test_bad_structures_are_refused():
    with pytest.raises(ValueError, match=r"parents\[1\] is 2"):
        Tree(2, [-1, 2, 0])
    with pytest.raises(TypeError, match="must subclass kx"):
        type("Mine", (Chain,), {})


@pytest.mark.slow
def test_on_handwriting_a_chain_beats_letters_and_a_cubic_kernel_beats_a_linear_one(dataset):
    from benchmarks.cases.structured_svm import accuracy, read_words, words

    train, test = words(dataset("ocr_words"))
    train, test = [part[::4] for part in train], [part[::20] for part in test]
    # Both kernels in one form, so that the chain is compiled once.
    linear, cubic = (a * Linear() + (1 - a) * Polynomial(3, scale=1 / 16) for a in (1, 0))
    letters, chain, cubic_chain = (
        accuracy(read_words(kernel, chain, train, test, 0.1, tol=0.3), test)
        for kernel, chain in [(Linear(), False), (linear, True), (cubic, True)]
    )
    assert 0.55 < letters < chain - 0.02 < cubic_chain - 0.04


def test_classes_may_be_a_column_and_progress_shows_the_gap(capsys):
    options = {"structure": Multiclass(3), "lengths": None, "progress": True}
    column, flat = (fit(X[:, 0], y, **options) for y in (Y[:, :1], Y[:, 0]))
    assert column.objective == flat.objective
    jax.effects_barrier()
    assert f"structured: {flat.info.steps}step" in capsys.readouterr().err
