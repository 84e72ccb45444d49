"""What a fitted machine offers beyond its decisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import kernax as kx
from kernax.kernels import Gaussian, Mapped

_rng = np.random.default_rng(0)
X, NEW = _rng.normal(size=(2, 300, 6)).astype(np.float32)
VALUES, NEW_VALUES = (x[:, 0] + x[:, 1] ** 2 - 1 + 0.5 * _rng.normal(size=300) for x in (X, NEW))
Y, THREE = VALUES > 0, np.digitize(VALUES, [-0.7, 0.7])
G = Gaussian(2.0)


def test_primal_quantities_follow_their_definitions():
    model = kx.svm.svc(G, X, Y, C=2.0)
    slacks = np.maximum(0, 1 - np.where(Y, 1, -1) * model.decision_function(X))
    norm = kx.rkhs.norm(model.function)
    np.testing.assert_allclose(model.slacks, slacks, atol=1e-4)
    np.testing.assert_allclose(model.margin, 1 / norm, rtol=1e-4)
    np.testing.assert_allclose(model.primal_objective, norm**2 / 2 + 2 * slacks.sum(), rtol=1e-4)
    with pytest.raises(AttributeError, match="Linear"):
        _ = model.w


@pytest.mark.parametrize("nu", [0.2, 0.5, 0.8])
def test_nu_lies_between_margin_errors_and_support_vectors(nu):
    regressor = kx.svm.nu_svr(G, X, VALUES, nu=nu)
    for model in (kx.svm.nu_svc(G, X, Y, nu=nu), kx.svm.one_class(G, X, nu=nu), regressor):
        assert nu - 0.3 < np.mean(model.slacks > 2e-3) <= nu <= model.support.mean()
    same = kx.svm.svr(G, X, VALUES, epsilon=regressor.epsilon)
    np.testing.assert_allclose(regressor.predict(NEW), same.predict(NEW), atol=1e-2)


@pytest.mark.parametrize(
    ("fit", "y", "option"), [("svc", THREE, "C"), ("nu_svc", Y, "nu"), ("nu_svr", VALUES, "C")]
)
def test_a_warm_start_saves_steps_and_changes_no_answer(fit, y, option):
    def run(value, **options):
        return getattr(kx.svm, fit)(G, X, y, **{option: value}, **options)

    cold = run(0.5)
    assert run(0.5, init=cold).info.steps < cold.info.steps / 10
    warm = run(0.5, init=run(0.7))  # Not feasible as it stands.
    np.testing.assert_allclose(warm.objective, cold.objective, rtol=1e-4)


def test_the_step_limit_warns():
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS after 5 steps"):
        kx.svm.svc(G, X, Y, max_steps=5)


@pytest.mark.parametrize("y", [Y, THREE], ids=["binary", "one_vs_one"])
def test_compact_keeps_the_decisions(y):
    model = kx.svm.svc(G, X, y)
    size, expected = int(model.support.sum()), model.decision_function(NEW)
    assert len(model.compact().function.points) == size < 300
    np.testing.assert_allclose(model.compact().decision_function(NEW), expected, atol=1e-5)
    traced = jax.jit(lambda m, size: m.compact(size=size).decision_function(NEW), static_argnums=1)
    np.testing.assert_allclose(traced(model, 400), expected, atol=1e-5)
    assert np.isnan(traced(model, size - 1)).all()
    with pytest.raises(ValueError, match=f"at least the {size} support vectors"):
        model.compact(size=size - 1)
    with pytest.raises(TypeError, match="needs size"):
        jax.jit(lambda m: m.compact())(model)


@pytest.mark.slow
def test_float32_gradient_at_the_default_tol_through_a_closure():
    def loss(scale, **options):
        model = kx.svm.svc(Mapped(G, lambda a: scale * a), X, Y, C=3.0, **options)
        return jnp.mean(
            jax.nn.softplus(np.where(NEW_VALUES > 0, -1, 1) * model.decision_function(NEW))
        )

    reverse = jax.jit(jax.grad(loss))(1.0)
    with jax.enable_x64():
        exact = jax.jit(lambda scale: loss(scale, tol=1e-10))
        expected = (exact(1 + 1e-5) - exact(1 - 1e-5)) / 2e-5
    np.testing.assert_allclose(reverse, float(expected), rtol=0.02, equal_nan=False)


def test_forward_derivatives_in_the_cost_and_at_weight_zero(x64):
    @jax.jit
    def decisions(parameters):
        weights = jnp.ones(40).at[0].set(parameters[1])
        labels = np.r_[~Y[:1], Y[1:40]]
        model = kx.svm.svc(G, X[:40], labels, C=parameters[0], weights=weights, tol=1e-11)
        return model.decision_function(NEW[:3])

    point = np.array([2.0, 0.0])
    expected = np.stack(
        [(decisions(point + 1e-6 * e) - decisions(point)) / 1e-6 for e in np.eye(2)], 1
    )
    assert np.abs(expected).min() > 1e-4
    np.testing.assert_allclose(jax.jacfwd(decisions)(point), expected, atol=1e-4)


def test_progress(capsys):
    kx.svm.svc(G, X[:4], [0, 1, 0, 1], progress=True)
    jax.effects_barrier()
    assert "svc" in capsys.readouterr().err


def platt(decisions, positive):
    ups, downs = positive.sum(), (~positive).sum()
    targets, decisions = (
        np.where(positive, (ups + 1) / (ups + 2), 1 / (downs + 2)),
        np.float64(decisions),
    )

    def loss(p):
        logits = p[0] * decisions + p[1]
        return np.sum(np.logaddexp(0, logits) - targets * logits)

    return minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-9).x


def test_binary_calibration_is_platts():
    model, y = kx.svm.svc(G, X, Y), NEW_VALUES > 0
    calibrated = kx.svm.calibrate(model, NEW, y)
    slope, bias = platt(model.decision_function(NEW), y)
    expected = expit(slope * model.decision_function(X) + bias)
    np.testing.assert_allclose(calibrated.predict_proba(X)[:, 1], expected, atol=1e-4)
    np.testing.assert_array_equal(calibrated.predict(X), expected > 0.5)

    def fitted_slope(weights):
        return kx.svm.calibrate(model, NEW, y, weights=weights).slope

    weights, step = np.ones(300), 0.05 * (np.arange(300) % 2)
    change = (fitted_slope(weights + step) - fitted_slope(weights - step)) / 2
    np.testing.assert_allclose(jax.grad(fitted_slope)(weights) @ step, change, rtol=0.01)


def test_pairwise_coupling_minimises_its_objective():
    model, y = kx.svm.svc(G, X, THREE), np.digitize(NEW_VALUES, [-0.7, 0.7])
    calibrated, pairs = kx.svm.calibrate(model, NEW, y), [(0, 1), (0, 2), (1, 2)]
    decisions = np.asarray(model.machine_decisions(NEW))
    rows = [np.isin(y, pair) for pair in pairs]
    slope, bias = np.transpose(
        [platt(decisions[r, i], y[r] == pairs[i][1]) for i, r in enumerate(rows)]
    )
    probabilities = calibrated.predict_proba(NEW)
    for wins, actual in zip(expit(slope * decisions[:5] + bias), probabilities[:5], strict=True):
        terms = np.zeros((3, 3))
        for row, (a, b), r in zip(terms, pairs, wins, strict=True):
            row[a], row[b] = r, r - 1
        expected = np.linalg.solve(terms.T @ terms, np.ones(3))
        np.testing.assert_allclose(actual, expected / expected.sum(), atol=1e-3)
    np.testing.assert_array_equal(calibrated.predict(NEW), probabilities.argmax(1))
    with pytest.raises(ValueError, match="every class"):
        kx.svm.calibrate(model, NEW, y, weights=y > 0)


def test_one_vs_rest_calibration_of_separable_and_constant_decisions():
    x, y = np.array([0.0, 0.1, 5, 5.1, 10, 10.1]), [0, 0, 1, 1, 2, 2]
    model = kx.svm.svc(G, x, y, multiclass="one_vs_rest")
    assert kx.svm.calibrate(model, x, y).predict(x).tolist() == y
    np.testing.assert_allclose(kx.svm.calibrate(model, 0 * x, y).predict_proba(x), 1 / 3, atol=1e-5)
