"""Small inputs on which an SVM solver easily gives a plausible wrong answer."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

import kernax as kx
from kernax.kernels import Gaussian, Linear, Precomputed
from kernax.svm import nu_svc, one_class, svc, svr
from tests.accuracy.problems import outcome

G, L, FOUR = Gaussian(), Linear(), np.arange(4.0)


def test_a_linear_kernel_survives_a_large_offset():
    model = svc(L, 1e4 + FOUR, [0, 0, 1, 1], C=100)
    np.testing.assert_allclose(model.decision_function(1e4 + FOUR), [-3, -1, 1, 3], atol=1e-3)
    np.testing.assert_allclose([model.w[0], model.intercept], [2, -20003], rtol=1e-5)


def test_a_huge_cost_is_right_or_flagged():
    expected = [-1, -1 / 3, 1 / 3, 1]
    np.testing.assert_allclose(
        svc(L, FOUR, [0, 1, 0, 1], C=100).decision_function(FOUR), expected, atol=2e-3
    )
    with pytest.raises(kx.NumericalError, match="Lower C"):
        svc(L, FOUR, [0, 1, 0, 1], C=1e6)


def test_unscaled_features_converge_or_say_so():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 60)
    for scale in (1, 30, 1e3, 1e5):
        x = (rng.normal(size=(60, 2)) + y[:, None]).astype(np.float32) * np.float32([scale, 1])
        kind, model = outcome(lambda x=x: svc(L, x, y, max_steps=200_000))
        assert kind == "converged" or scale > 1
        if kind == "converged":  # The optimality conditions, in float64.
            beta, signs, x = np.float64(model.dual_coefficients), 2 * y - 1, x - x.mean(0, float)
            scores = signs - x @ (x.T @ beta)
            gap = scores[beta < (y == 1) - 1e-5].max() - scores[beta > (y == 1) - 1 + 1e-5].min()
            assert gap < 2e-3


def overlapping(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 2)).astype(np.float32)
    return x, (x[:, 0] + 0.7 * rng.normal(size=60) > 0).astype(int)


@pytest.mark.filterwarnings("ignore:svc ended with ILL_CONDITIONED")
@pytest.mark.parametrize("C", [10, 100])
def test_a_tolerance_below_rounding_does_not_cycle(C):
    for x, y in map(overlapping, range(10)):
        model = svc(L, x.round(), y, C=C, tol=1e-5, max_steps=10**5)
        assert model.info.steps < 10**5
        assert model.info.residual < 1e-3
        assert abs(model.dual_coefficients.sum()) < 1e-5 * C


def test_a_start_with_huge_coefficients_leaves_no_trace():
    x, y = overlapping(0)
    start = 1e6 * (2 * y - 1) * np.random.default_rng(0).uniform(size=60)
    model = svc(Gaussian(0.1), x, y, C=1e6, init=start)
    expected = SVC(C=1e6, gamma=50, tol=1e-9).fit(x, y).decision_function(x)
    np.testing.assert_allclose(model.decision_function(x), expected, atol=2e-3)


def test_one_vs_rest_never_predicts_an_absent_class():
    x, _ = overlapping(0)
    y = np.digitize(x[:, 0], [-0.5, 0.5])
    model = svc(L, x, y, C=100, classes=[0, 1, 2, 3], multiclass="one_vs_rest")
    assert set(model.predict(overlapping(1)[0]).tolist()) == {0, 1, 2}


def test_class_weights_go_by_label():
    x, y = overlapping(0)
    expected = svc(L, x, y, weights=1 + 4 * y).intercept
    assert svc(L, x, y, class_weights=pd.Series({1: 5.0, 0: 1.0})).intercept == expected
    assert svc(L, x, y / 10, class_weights={np.float64(0.1): 5}).intercept == expected


def test_no_tracer_leaks(no_leaks):
    jax.eval_shape(lambda C: svc(G, [0, 1, 2], [0, 1, 1], C=C), 1.0)


def test_equal_points_with_opposite_labels():
    model = svc(G, [0.0, 0.0], [0, 1])
    assert (model.decision_function([0.0])[0], model.objective) == (0, -2)


def test_one_class_with_a_tiny_nu():
    assert one_class(G, [0, 1, 2], nu=1e-4).predict([0.5, 1, 1.5, 3]).tolist() == [1, 1, 1, -1]


def test_nu_at_and_beyond_its_limit():
    with pytest.raises(ValueError, match=r"nu must be at most 0\.5"):
        nu_svc(G, FOUR, [0, 0, 0, 1], nu=0.51)
    assert nu_svc(G, FOUR, [0, 0, 0, 1], nu=0.5).predict([0.0, 4.0])[0] == 0


def test_nu_too_small_for_a_margin_is_refused():
    with pytest.raises(kx.NumericalError, match="Raise nu"):
        nu_svc(G, [0.0, 0.0, 1.0, 1.0], [0, 1, 0, 1], nu=0.2)


def test_no_support_vectors():
    model = svr(G, [0, 1, 2], [1, 1.1, 1.5], epsilon=1)
    assert not model.support.any()
    np.testing.assert_allclose(
        [model.predict([0.5]), model.compact().predict([7])], 1.25, rtol=1e-6
    )


def test_a_large_offset_in_the_targets_moves_the_intercept_alone():
    near, far = (svr(G, [0, 1, 2], np.array([0, 1, 4]) + level, C=10) for level in (0, 1e6))
    np.testing.assert_allclose(far.dual_coefficients, near.dual_coefficients, atol=5e-3)


def test_removed_rows_keep_the_indices_of_a_precomputed_kernel():
    x, rows = np.array([9, 0, 1, 3, 7]), np.arange(5)
    model = svc(Precomputed(np.outer(x, x)), rows, [0, 0, 0, 1, 1], C=10, weights=[0, 1, 1, 1, 1])
    np.testing.assert_allclose(model.decision_function(rows), [7, -2, -1, 1, 5], atol=1e-3)
    assert np.flatnonzero(model.support).tolist() == [2, 3]


@pytest.mark.slow
def test_summed_margins_break_a_tie_of_votes():
    model = svc(L, [[4, 3], [1, 4], [3, 4], [0, 2]], [0, 1, 2, 2], C=100)
    votes = model.decision_function([[1, 0]])[0]
    assert np.round(votes).tolist() == [1, 1, 1]
    assert model.predict([[1, 0]])[0] == votes.argmax() == 2


@pytest.mark.parametrize(
    "labels", [[2**24, 2**24 + 1], [False, True], [-0.5, 2.0], np.uint8([255, 0])]
)
def test_labels_keep_their_values(labels):
    predicted = svc(G, [0.0, 1.0], labels).predict([0.0, 1.0])
    assert predicted.tolist() == list(labels)
    assert predicted.dtype.kind == np.asarray(labels).dtype.kind


def test_a_bad_cost_spoils_its_own_member_at_once():
    models = jax.vmap(lambda C: svc(G, [0.0, 1.0], [0, 1], C=C))(np.array([1, np.nan, -1]))
    assert models.info.status.tolist() == [kx.Status.CONVERGED] + 2 * [kx.Status.INVALID_INPUT]
    assert models.info.steps[1:].tolist() == [0, 0]
    assert jax.vmap(lambda m: m.predict([0.0, 1.0]))(models).tolist() == [
        [0, 1],
        [-1, -1],
        [-1, -1],
    ]
    with pytest.raises(ValueError, match="batch of models"):
        models.predict([0.0])


def test_a_class_that_a_fold_lacks_is_never_predicted():
    x, y = np.arange(6.0), np.array([0, 0, 1, 1, 2, 2])
    predict = jax.jit(lambda y, w: svc(G, x, y, weights=w, classes=[2, 0, 1]).predict(x))
    assert predict(y, y != 1).tolist() == [0, 0, 0, 2, 2, 2]
    assert predict(y, y == 1).tolist() == [-1] * 6
    assert predict(y + 1, y >= 0).tolist() == [-1] * 6


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        ([1, 1], {}, "two classes"),
        ([0, 1], {"weights": [0, 1]}, "two classes"),
        ([0, 1], {"weights": [0, 1], "classes": [0, 1]}, "two classes"),
        (np.array([0, 2**32]), {}, "do not keep their values"),
        (np.array([2.0**24, 2.0**24 + 1]), {}, "do not keep their values"),
        ([0, 3], {"classes": [0, 1]}, r"y\[1\] is 3"),
        ([0, 1, 1], {}, "one entry for each point"),
        ([0, 1], {"C": -1}, "C must be positive"),
        ([0, 1], {"C": [1, 2]}, "C must be one number"),
        ([0, 1], {"class_weights": {2: 1.0}}, "names 2"),
        ([0, 1], {"multiclass": "ovr"}, "multiclass must be one of"),
        ([0, 1], {"init": np.zeros(3)}, "init must be"),
    ],
)
def test_refusals(y, options, cause):
    with pytest.raises(ValueError, match=cause):
        svc(G, [0.0, 1.0], y, **options)


def test_other_refusals():
    with pytest.raises(TypeError, match="classes must be given"):
        jax.jit(lambda y: svc(G, [0, 1], y))(np.arange(2))
    with pytest.raises(ValueError, match=r"y\[2\] is nan"):
        svc(G, [0, 1, 2], [0, 1, np.nan])
    with pytest.raises(ValueError, match="y must be finite, but row 1"):
        svr(G, [0, 1], [0, np.nan])
    with pytest.raises(ValueError, match="nu must be at most 1"):
        one_class(G, [0, 1], nu=1.5)
    with pytest.raises(ValueError, match="x must be finite"):
        svc(G, [0.0, 1.0], [0, 1]).predict([np.nan])
