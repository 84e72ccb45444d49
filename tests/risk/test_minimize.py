"""`minimize` against independent solvers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression, QuantileRegressor

import kernax as kx
from kernax import risk
from kernax.kernels import Gaussian, Linear
from tests.core.transforms import test_padding as padding

N = 40
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 2)).astype(np.float32)
Y = (np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.4 * rng.normal(size=N)).astype(np.float32)
LABELS = np.where(Y > 0, 7, 3)
LBFGS = optax.lbfgs()


def gram(x=X):
    return np.exp(-cdist(x, x, "sqeuclidean") / 2)


def fit(loss, y, regularization=0.01, x=X, **options):
    return risk.minimize(Gaussian(), x, y, loss=loss, regularization=regularization, **options)


def logistic_peer(x, labels, regularization):
    """The probabilities of linear logistic regression on a square root of the Gram matrix."""
    values, vectors = np.linalg.eigh(gram(x))
    features = vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])
    C = 1 / (2 * len(x) * regularization)
    peer = LogisticRegression(C=C, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    return peer.fit(features, labels).predict_proba(features)


def assert_close(actual, expected, tol=1e-3):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


def test_squared_loss_gives_kernel_ridge_in_each_output():
    y = np.stack([1e-6 * Y, 1e6 * Y**2, 0 * Y, Y + 1000], axis=1)
    for regularization in (1e3, 1e-4):
        expected = gram() @ np.linalg.solve(gram() + N * regularization * np.eye(N), y)
        actual = fit("squared", y, regularization).predict(X)
        for column in range(4):
            assert_close(actual[:, column], expected[:, column], 1e-4)
    with pytest.raises(kx.NumericalError, match="raise regularization"):
        fit("squared", y, 1e-10)


def test_hinge_loss_gives_the_svm_without_intercept():
    for C in (0.001, 1, 30):
        svm = kx.svm.svc(Gaussian(), X, LABELS, C=C, intercept=False, tol=1e-5)
        model = fit("hinge", LABELS, 1 / (2 * C * N))
        assert_close(model.decision_function(X), svm.decision_function(X))
        np.testing.assert_array_equal(model.function.coefficients != 0, svm.support)
        assert_close(model.objective, -svm.objective / (C * N), 1e-4)
    with pytest.raises(TypeError, match="Probabilities need"):
        model.predict_proba(X)


def test_equal_points_with_opposite_labels_decide_nothing():
    model = fit("hinge", np.arange(N) % 2, x=X[: N // 2].repeat(2, axis=0))
    np.testing.assert_allclose(model.decision_function(X), 0, atol=1e-5)


def test_an_unfinished_fit_warns_and_resumes():
    best = fit("hinge", LABELS, 1e-3)
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS after 3"):
        early = fit("hinge", LABELS, 1e-3, max_steps=3)
    assert 0 < early.objective - best.objective <= early.duality_gap
    assert_close(fit("hinge", LABELS, 1e-3, init=early).objective, best.objective, 1e-4)
    assert fit("hinge", LABELS, 1e-3, init=best).info.steps == 0


def test_a_fit_of_weights_starts_a_fit_on_the_rows():
    first = risk.minimize(Linear(), X, Y, loss="squared", regularization=0.2)
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        second = risk.minimize(
            Linear(), X, Y, loss=Tilted(0.8), regularization=0.1, init=first, max_steps=0
        )
    expected = X @ np.linalg.solve(X.T @ X + 0.2 * N * np.eye(2), X.T @ Y)
    np.testing.assert_allclose(second.predict(X), expected, atol=1e-3)


def test_softmax_gives_multinomial_regression_on_many_sorted_rows():
    x = np.random.default_rng(1).normal(size=(520, 2)).astype(np.float32)
    noisy = x[:, 0] + np.random.default_rng(2).normal(size=520) / 2
    x, labels = x[noisy.argsort()], np.digitize(np.sort(noisy), [-0.5, 0.5])
    model = fit("logistic", 10 * labels, 1e-4, x=x)
    expected = logistic_peer(x, labels, 1e-4)
    assert_close(model.predict_proba(x), expected)
    np.testing.assert_array_equal(model.predict(x), 10 * expected.argmax(axis=1))
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        early = fit("logistic", 10 * labels, 1e-4, x=x, max_steps=2)
    assert model.duality_gap < 1e-4 < early.objective - model.objective <= early.duality_gap


def test_an_optimizer_gives_logistic_regression():
    model = fit("logistic", LABELS, optimizer=LBFGS)
    assert_close(model.predict_proba(X), logistic_peer(X, LABELS, 0.01))


def test_an_optimizer_certifies_a_loss_with_kinks():
    model, best = fit("hinge", LABELS, optimizer=optax.adam(0.01)), fit("hinge", LABELS)
    assert -1e-6 <= model.objective - best.objective <= model.duality_gap + 1e-6 < 1e-3
    assert_close(model.decision_function(X), best.decision_function(X), 0.01)


class Tilted(risk.Loss):
    """A user's pinball loss, which stops being convex if it is given a `cap`."""

    level: float
    cap: float = np.inf

    def __call__(self, y, f):
        return jnp.minimum((y - f) * (self.level - (y < f)), self.cap)


def test_a_users_loss_gives_quantile_regression_despite_a_wild_target():
    y = np.where(np.arange(N) == 0, 1e8, Y)
    model = risk.minimize(Linear(), X, y, loss=Tilted(0.8), regularization=1e-4)
    peer = QuantileRegressor(quantile=0.8, alpha=0, fit_intercept=False).fit(X, y.clip(max=100))
    assert_close(model.predict(X), peer.predict(X))
    assert not risk.minimize(Linear(), X, 0 * Y, loss=Tilted(0.8), regularization=1).objective
    with pytest.raises(ValueError, match="must be convex"):
        risk.minimize(Linear(), X, Y, loss=Tilted(0.8, cap=0.5), regularization=1e-4)


def test_float32_tangents_at_kinks_equal_differences():
    """Rows sit at kinks that move with y and with the loss, and two of them are one point."""
    x, y = X.copy(), Y.copy()
    x[1], y[1] = x[0], y[0]
    direction = np.sin(3 * x[:, 0])

    def answer(t):
        loss = risk.EpsilonInsensitive(0.2 + t)
        model = fit(loss, y + t * direction, 0.003 * (1 + t), x=x)
        return jnp.append(model.predict(X), model.objective)

    run = jax.jit(lambda t: jax.jvp(answer, (t,), (np.float32(1),)))
    (up, _), (down, _), (_, tangent) = map(run, np.float32([1e-3, -1e-3, 0]))
    assert_close(tangent, (up - down) / 2e-3, 0.02)


def test_a_loss_that_mixes_its_entries_is_refused():
    def mixed(y, f):
        return -y * jax.nn.log_softmax(f)

    with pytest.raises(ValueError, match="Return their sum"):
        fit(mixed, np.stack([Y > 0, Y <= 0], axis=1))


def test_softmax_has_the_derivative_of_a_row_of_weight_zero(x64):
    labels = np.digitize(Y, [-0.5, 0.5])

    def answer(weight):
        model = fit("softmax", labels, weights=jnp.ones(N).at[0].set(weight), tol=1e-10)
        return model.predict_log_proba(X)[0, labels[0]] + model.objective

    run = jax.jit(jax.value_and_grad(answer))
    (value, slope), (nearby, _) = run(0.0), run(1e-6)
    np.testing.assert_allclose(slope, (nearby - value) / 1e-6, rtol=1e-4, equal_nan=False)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"loss": "zero_one"}, ValueError, "zero-one loss cannot be minimised"),
        ({"loss": risk.Hinge}, TypeError, "loss must be a name"),
        ({"loss": lambda y, f: jnp.ones(3) * f}, ValueError, "one number or one for each"),
        ({"regularization": 0}, ValueError, "regularization must be positive"),
        ({"optimizer": optax.adam}, TypeError, "optimizer must be None or an optax"),
        ({"y": Y[1:]}, ValueError, "y must have a row for each point"),
        ({"y": Y * np.nan}, ValueError, "y must be finite"),
        ({"init": Y[1:]}, ValueError, "init must be a model"),
    ],
)
def test_bad_input_raises(change, error, message):
    with pytest.raises(error, match=message):
        fit(**{"loss": "squared", "y": Y} | change)


def test_features_beyond_the_precision_are_not_blamed_on_the_step_limit():
    x = np.random.default_rng(0).normal(size=(300, 4))
    with pytest.raises(kx.NumericalError, match="raise regularization"):
        risk.minimize(
            Linear() ** 1,  # Not known to be linear, so it is solved on the rows.
            x + 1000,
            x[:, 0] + np.sin(9 * x[:, 1]) > 0,
            loss="logistic",
            regularization=1e-4,
        )


def test_a_linear_kernel_needs_no_scaling_for_values_or_gradients():
    z = np.random.default_rng(0).normal(size=(N, 3))
    x = np.float32(z * [1e-2, 1, 1e5] + [0, 100, 0])
    labels = np.digitize(z.sum(axis=1) + Y, [-1, 1])

    def ours(constant):
        model = risk.minimize(2 * Linear() + constant, x, labels, loss="logistic", **options)
        return model.predict_log_proba(x)[0, 0], model

    def peer(constant):
        # The largest feature is as good as unpenalised at a scale that the peer can take.
        features = np.c_[2**0.5 * x.astype(float) / [1, 1, 1e3], np.full(N, constant**0.5)]
        model = LogisticRegression(C=100, fit_intercept=False, solver="newton-cholesky", tol=1e-9)
        return model.fit(features, labels).predict_log_proba(features)

    options = {"regularization": 1 / (200 * N)}
    slope, model = jax.jit(jax.grad(ours, has_aux=True))(10.0)
    assert_close(kx.check(model).predict_proba(x), np.exp(peer(10)), 1e-4)
    assert_close(slope, (peer(10.1) - peer(9.9))[0, 0] / 0.2, 0.01)


def test_a_joint_loss_with_kinks_is_told_what_to_do():
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS.*a loss for each output"):
        fit(lambda y, f: jnp.abs(y - f).sum(), X, max_steps=20)


@pytest.mark.slow
def test_the_weight_of_a_row_of_nan_has_no_derivative():
    x, y = np.vstack([[np.nan, 0], X[1:]]), np.r_[Y[:1], np.nan, Y[2:]]

    def risks(weights):
        model = fit("squared", y, x=x, weights=weights)
        return model.objective + risk.empirical_risk("squared", y, x[:, 0], weights=weights)

    slopes = jax.jit(jax.grad(risks))(np.r_[0, 0, np.ones(N - 2)])
    assert np.isfinite(slopes).all()
    np.testing.assert_array_equal(slopes != 0, np.arange(N) >= 2)


def test_optimisers_that_wrap_another_are_refused_by_name():
    with pytest.raises(TypeError, match="MultiSteps"):
        fit("squared", X[:, 0], 0.1, optimizer=optax.MultiSteps(optax.sgd(0.1), 2))
    with pytest.raises(TypeError, match="lookahead"):
        fit("squared", X[:, 0], 0.1, optimizer=optax.lookahead(optax.sgd(0.1), 2, 0.5))


@pytest.mark.parametrize("kernel", [kx.kernels.Gaussian(1.5), kx.kernels.Linear()])
def test_a_new_size_is_no_new_program(kernel):
    def job(x, y, new):
        model = kx.risk.minimize(kernel, x, y, loss="squared", regularization=0.1)
        return model.function, model.objective, model.predict(new)

    padding.hold_to_padding(job, padding.X, padding.Y, padding.NEW)


def test_padding_leaves_a_linear_model_of_few_rows_on_those_rows():
    x, y = np.random.default_rng(0).normal(size=(5, 9)), np.arange(5.0)
    model = kx.risk.minimize(kx.kernels.Linear(), x, y, loss="squared", regularization=0.2)
    expected = np.linalg.solve(x @ x.T + np.eye(5), y)
    np.testing.assert_allclose(model.function.coefficients, expected, atol=1e-4)
