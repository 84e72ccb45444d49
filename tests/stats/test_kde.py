import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import gaussian_kde
from sklearn.neighbors import KernelDensity

import kernax as kx
from kernax.stats import kde
from tests.stats import dense

_rng = np.random.default_rng(0)
_mixing = _rng.normal(size=(5, 5)) * [1, 10, 0.1, 1, 3]
X, NEW = (np.float32(_rng.normal(size=(n, 5)) @ _mixing + 50).astype(float) for n in (700, 800))
COUNTS = _rng.integers(0, 3, 700)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_rules_equal_scipy_on_repeated_rows(rule, x64):
    model, peer = kde(X, bandwidth=rule, weights=COUNTS), gaussian_kde(X.repeat(COUNTS, 0).T, rule)
    assert_allclose(model.covariance, peer.covariance, rtol=1e-10)
    assert_allclose(model.log_density(NEW), peer.logpdf(NEW.T), rtol=0, atol=1e-8)


def test_rescaled_weights_equal_scipy_weights(x64):
    w = COUNTS + 0.3
    actual = kde(X, weights=w * w.sum() / (w**2).sum()).log_density(NEW)
    assert_allclose(actual, gaussian_kde(X.T, weights=w).logpdf(NEW.T), rtol=0, atol=1e-8)


def test_a_number_equals_scikit_learn_and_a_matrix_scipy(x64):
    weights = COUNTS + 0.3
    peer = KernelDensity(bandwidth=4.0, leaf_size=700).fit(X, sample_weight=weights)
    actual = kde(X, bandwidth=4.0, weights=weights).log_density(NEW)
    assert_allclose(actual, peer.score_samples(NEW), rtol=0, atol=1e-8)
    peer = gaussian_kde(X.T, 0.3, weights=weights)
    actual = kde(X, bandwidth=np.linalg.cholesky(peer.covariance), weights=weights).log_density(NEW)
    assert_allclose(actual, peer.logpdf(NEW.T), rtol=0, atol=1e-8)


def test_float32_copes_with_nearly_collinear_data_and_refuses_the_rest():
    x = np.float32(_rng.normal(size=(30, 2)) @ [[1, 1], [0, 1e-3]])
    peer = gaussian_kde(np.float64(x.T))
    assert_allclose(kde(x).log_density(x[:5]), peer.logpdf(x[:5].T), rtol=0, atol=1e-3)
    for second in 0.3 * x[:, 0] + 2, np.full(30, 0.1):
        with pytest.raises(ValueError, match="covariance is singular"):
            kde(np.column_stack([x[:, 0], second]))


def test_the_rule_follows_the_scale_of_the_data():
    x = np.array([0.0, 1.0, 3.0])
    for scale in 1, 1000, 1e-25, 1e25:
        actual = kde(scale * x).log_density([scale * 1.0])
        assert_allclose(actual, gaussian_kde(x).logpdf(1.0) - np.log(scale), atol=1e-5)


def test_tails_do_not_underflow_and_narrow_bandwidths_keep_their_digits():
    x, half_log_tau = np.array([0.0, 20.0, 1e6]), np.log(2 * np.pi) / 2
    assert_allclose(kde(x, bandwidth=1, weights=[1, 0, 0]).log_density([20.0]), -200.9189, 1e-6)
    actual = kde(x, bandwidth=1e-3).log_density([2e-3])
    assert_allclose(actual, -2 - half_log_tau - np.log(3e-3), rtol=1e-5)


def test_the_gradient_in_a_tail_is_the_score():
    model = kde([0.0, 1.0], bandwidth=1.0)
    scores = jax.grad(lambda x: model.log_density(x).sum())(np.float32([0.5, 40.0]))
    assert_allclose(scores, [0, -39], atol=1e-5)


def best_factor(x, weights):
    covariance = np.cov(x.T, fweights=weights).reshape(x.shape[1], -1)
    squared = cdist(x, x, "mahalanobis", VI=np.linalg.inv(covariance)) ** 2
    others = weights[None, :] * (1 - np.eye(len(x)))

    def loss(t):
        return -weights @ (logsumexp(-squared / 2 / np.exp(2 * t), 1, others) - x.shape[1] * t)

    start = min(np.linspace(-9, 2, 200), key=loss)
    best = minimize_scalar(loss, (start - 0.06, start, start + 0.06), tol=1e-12).x
    return np.exp(best) * np.linalg.cholesky(covariance)


def test_leave_one_out_finds_the_best_bandwidth():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        clusters = rng.standard_t(3, size=(1 + 3 * seed, 2))
        x = np.float32(rng.choice(clusters, 40) + 0.5**seed * rng.normal(size=(40, 2)))
        weights = rng.integers(0, 3, 40)
        model = kde(x, bandwidth="leave_one_out", weights=weights)
        assert_allclose(model.bandwidth, best_factor(np.float64(x), weights), rtol=1e-3)
    with pytest.raises(ValueError, match="every row of x has a duplicate"):
        kde(np.tile(x[:20], (2, 1)), bandwidth="leave_one_out")
    with pytest.warns(kx.ConvergenceWarning, match="MAX_STEPS"):
        kde(x, bandwidth="leave_one_out", max_steps=0)


def test_leave_one_out_gradients(x64):
    def value(x, weights):
        return kde(x, bandwidth="leave_one_out", weights=weights, tol=1e-8).bandwidth[0, 0]

    dense.assert_gradients(value, X[[*range(19), 0], 0], COUNTS[:20] + 0.5)


def test_samples_have_the_mixture_moments_and_the_shape_of_the_points():
    x, root = {"a": [0.0, 4.0, np.nan], "b": [[1], [1], [9]]}, np.array([[1.0, 0.0], [2.0, 0.5]])
    drawn = kde(x, bandwidth=root, weights=[3, 1, 0]).sample(jax.random.key(0), 20_000)
    assert (drawn["a"].shape, drawn["b"].shape) == ((20_000,), (20_000, 1))
    drawn = np.column_stack([drawn["a"], drawn["b"]])
    assert_allclose(drawn.mean(axis=0), [1, 1], atol=0.05)
    assert_allclose(np.cov(drawn.T), root @ root.T + np.diag([3, 0]), rtol=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bandwidth": "auto"}, "must be one of"),
        ({"bandwidth": [1, 0]}, r"bandwidth\[1\] is 0"),
        ({"bandwidth": [1, 1, 1]}, "must be one number or have shape"),
        ({"bandwidth": [[2, 1], [1, 2]]}, "lower triangular"),
        ({"weights": np.full(10, 0.1)}, "do not normalise"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        kde(X[:10, :2], **options)


def test_bandwidths_of_named_features_are_matched_by_name():
    x = {"width": np.zeros(1), "height": np.zeros(1)}
    model = kde(x, bandwidth={"width": 2.0, "height": 0.5})
    found = model.log_density({"width": np.ones(1), "height": np.zeros(1)})
    assert_allclose(found, -1 / 8 - np.log(2 * np.pi), rtol=1e-6)
    with pytest.raises(ValueError, match="dict with the same keys"):
        kde(x, bandwidth=[2.0, 0.5])


def test_too_many_samples_are_refused_and_none_has_a_derivative_in_the_weights():
    key = jax.random.key(0)
    with pytest.raises(ValueError, match="Lower n_samples"):
        kde([0.0], bandwidth=1.0).sample(key, 10**12)
    slopes = jax.grad(lambda w: kde([0.0, 5.0], bandwidth=1.0, weights=w).sample(key, 3).sum())
    assert np.isnan(slopes(np.ones(2))).all()
