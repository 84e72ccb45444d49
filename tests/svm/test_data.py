"""Labels, targets and points keep their meaning, and a model keeps no more than it needs."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import kernax as kx
from kernax.kernels import Gaussian, Linear, Polynomial
from kernax.svm import nu_svr, one_class, svc, svr

G, L, FOUR = Gaussian(), Linear(), np.arange(4.0)
WORDS = ["dog", "dog", "cat", "cat"]


@pytest.mark.parametrize("dtype", [">i4", ">u2", ">i8", ">f4", ">f8"])
def test_labels_of_the_other_byte_order(dtype):
    svc(G, FOUR, np.array([0, 0, 1, 1], np.dtype(dtype).newbyteorder("=")))
    y = np.array([0, 0, 1, 1], dtype)
    assert svc(G, FOUR, y).predict(FOUR).tolist() == [0, 0, 1, 1]
    assert svc(G, FOUR, y, classes=y[1:3]).predict(FOUR).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "y",
    [
        WORDS,
        np.array(WORDS),
        np.array(WORDS, object)[:, None],
        np.array(WORDS, "S"),
        pd.Series(WORDS),
        pd.Categorical(WORDS, ["eel", "dog", "cat"]),
    ],
)
def test_names_are_predicted_as_names(y):
    model = svc(G, FOUR, y)
    assert model.predict(FOUR).tolist() == WORDS
    assert model.classes.tolist() == ["cat", "dog"]
    expected = svc(G, FOUR, [1, 1, 0, 0]).decision_function(FOUR)
    np.testing.assert_array_equal(model.decision_function(FOUR), expected)


def test_names_pass_through_options_files_and_other_fits(tmp_path):
    model = svc(G, FOUR, WORDS, classes=["dog", "cat"], class_weights={"dog": 0.5})
    assert model.intercept == svc(G, FOUR, WORDS, weights=[0.5, 0.5, 1, 1]).intercept
    kx.save(tmp_path / "model", model)
    for same in kx.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert same.predict(FOUR).tolist() == model.predict(FOUR).tolist()
    assert kx.svm.calibrate(svc(G, FOUR, WORDS), FOUR, WORDS).predict(FOUR).tolist() == WORDS
    predicted = kx.risk.minimize(G, FOUR, WORDS, loss="logistic", regularization=0.1).predict(FOUR)
    assert kx.risk.empirical_risk("zero_one", ["dog", "eel", "cat", "cat"], predicted) == 0.25
    assert kx.risk.bayes_rule("zero_one", ["dog", "cat"], [[0.9, 0.1]]).tolist() == ["dog"]


def test_a_name_that_is_missing_or_unknown():
    with pytest.raises(ValueError, match=r"y\[1\] is missing"):
        svc(G, FOUR, ["dog", np.nan, "cat", "cat"])
    with pytest.raises(ValueError, match=r"y\[0\] is 'dog'"):
        svc(G, FOUR, WORDS, classes=["cat", "eel"])
    with pytest.raises(TypeError, match="holds both"):
        svc(G, FOUR, ["dog", 1, "cat", "cat"])
    model = svc(G, FOUR, ["dog", None, "cat", "secret"], weights=[1, 0, 1, 0])
    assert model.classes.tolist() == ["cat", "dog"]


@pytest.mark.parametrize("y", [np.array(WORDS), FOUR > 1])
def test_a_failed_fit_predicts_neither_a_name_nor_a_boolean(y):
    def fit(C):
        model = svc(G, FOUR, y, C=C)
        return model, model.predict(FOUR), jnp.mean(model.predict(FOUR) == y)

    models, predicted, accuracy = jax.vmap(fit)(np.float32([1, -1]))
    assert accuracy.tolist() == [1, 0]
    assert predicted[0].tolist() == y.tolist()
    assert np.isnan(predicted[1]).all() if y.dtype == bool else (predicted.places[1] == -1).all()
    sound, failed = (jax.tree.map(lambda leaf, i=i: leaf[i], models) for i in (0, 1))
    assert sound.predict(FOUR).dtype == y.dtype
    with pytest.raises(ValueError, match="fit failed"):
        failed.predict(FOUR)


@pytest.mark.parametrize("fit", [svr, nu_svr])
@pytest.mark.parametrize("offset", [1.7e9 + 0.5, 1_700_000_000, 17 * 10**11 + 1])
def test_targets_keep_their_differences(fit, offset, tmp_path):
    small = 3 * np.arange(4)
    options = {"epsilon": 0} if fit is svr else {}
    model = fit(L, FOUR, offset + small, C=100, **options)
    np.testing.assert_allclose(model.predict(FOUR) - offset, small, atol=3e-3)
    np.testing.assert_allclose([model.w[0], model.intercept - offset], [3, 0], atol=3e-3)
    kx.save(tmp_path / "model", model)
    np.testing.assert_array_equal(kx.load(tmp_path / "model").predict(FOUR), model.predict(FOUR))
    assert np.isnan(jax.jit(model.predict)(FOUR)).all()


def test_targets_that_no_intercept_absorbs_are_refused():
    y = 1.7e9 + 3 * FOUR
    with pytest.raises(kx.NumericalError, match="Subtract its mean"):
        svr(G, FOUR, y, intercept=False)
    with pytest.raises(kx.NumericalError, match="Subtract its mean"):
        kx.risk.minimize(G, FOUR, y.astype(int), loss="squared", regularization=0.1)
    with pytest.raises(kx.NumericalError, match="no float tells them apart"):
        svr(G, FOUR, 17 * 10**14 + 3 * np.arange(4))  # float64 rounds these to 0.25.
    assert kx.risk.empirical_risk("squared", y, y + 2) == 4
    assert kx.risk.Absolute()(y, y + 2).tolist() == [2] * 4


def test_targets_of_any_scale_and_with_an_outlier():
    x = np.linspace(0, 3, 40)
    y = np.sin(2 * x)
    expected = svr(G, x, y).predict(x)
    small = svr(G, x, 1e-6 * y, C=1e-6, epsilon=1e-7).predict(x)
    np.testing.assert_allclose(1e6 * small, expected, atol=5e-3)
    near, far = (svr(G, x, np.where(np.arange(40) == 7, top, y)).predict(x) for top in (9, 1e10))
    np.testing.assert_allclose(far, near, atol=5e-3)


@pytest.mark.parametrize("case", ["linear", "sum", "three classes"])
@pytest.mark.slow(unless=["linear"])
def test_function_and_intercept_give_the_decision_far_from_the_origin(case):
    rng = np.random.default_rng(0)
    x = (1e4 + rng.normal(size=(40, 2))).astype(np.float32)
    y = np.digitize(x[:, 0] - 1e4 + rng.normal(size=40), [0, 1] if "three" in case else [0])
    kernel = 2 * L + G if case == "sum" else L
    model, near = svc(kernel, x, y), svc(kernel, x - 1e4, y)
    expected = near.machine_decisions(x - 1e4)
    np.testing.assert_allclose(model.function(x) + model.intercept[None], expected, atol=0.01)
    np.testing.assert_allclose((-model.function)(x) - model.intercept[None], -expected, atol=0.01)
    np.testing.assert_allclose(near.function(x - 1e4) + near.intercept[None], expected, atol=1e-4)
    np.testing.assert_array_equal(model.function.points, x)


KEEPERS = {
    "svc": lambda x, y, w: svc(G, x, y, weights=w),
    "svr": lambda x, y, w: svr(L, x, y, weights=w),
    "one_class": lambda x, y, w: one_class(G, x, weights=w),
    "minimize": lambda x, y, w: kx.risk.minimize(
        G, x, y, loss="squared", regularization=0.1, weights=w
    ),
    "structured": lambda x, y, w: kx.svm.structured(
        jax.random.key(0), G, x, y, kx.svm.Multiclass(3), regularization=0.1, weights=w
    ),
}


@pytest.mark.parametrize("name", KEEPERS)
@pytest.mark.slow(unless=["svc"])
def test_a_model_holds_nothing_of_a_removed_row(name):
    x, y, weights = np.arange(6.0), np.arange(6) // 2, np.arange(6) != 3
    fit = jax.jit(lambda x, w: KEEPERS[name](x, y, w))
    leaves = jax.tree.leaves(fit(np.where(weights, x, 3.125), weights))
    assert not any(np.any(leaf == 3.125) for leaf in leaves)
    if name == "svc":
        assert fit(x, weights)._labels[3] != y[3]


def slope_from_above(f, at, step=1e-6):
    return float(f(at + step) - f(at)) / step


@pytest.mark.slow
def test_the_derivative_in_a_weight_of_zero_sees_its_row(x64):
    def decision(w):
        weights = jnp.array([1, 1, w, 1])
        return svr(G, FOUR, [0, 1, 5, 0], C=3, weights=weights, tol=1e-12).predict([2.2])[0]

    np.testing.assert_allclose(jax.grad(decision)(0.0), slope_from_above(decision, 0.0), rtol=1e-4)


@pytest.mark.slow
def test_the_derivative_without_a_free_variable_is_that_from_above(x64):
    def value(nu):
        return one_class(Gaussian(5.0), [0, 1, 2, 3.5], nu=nu, tol=1e-12).function([1.0])[0]

    np.testing.assert_allclose(jax.grad(value)(0.5), slope_from_above(value, 0.5), rtol=1e-4)


def test_a_fit_that_was_cut_short_has_no_derivative():
    def decision(C):
        return svc(G, FOUR, [0, 1, 0, 1], C=C, max_steps=1).decision_function(FOUR)[0]

    value, slope = jax.jit(lambda C: jax.jvp(decision, (C,), (1.0,)))(100.0)
    assert np.isfinite(value)
    assert np.isnan(slope)


def test_unscaled_features_under_a_polynomial_are_refused():
    x, y = load_wine(return_X_y=True)
    with pytest.raises(kx.NumericalError, match="Rescale the features") as refusal:
        svc(Polynomial(3), x, y)
    assert refusal.value.result.info.refused
    assert (refusal.value.result.predict(x) == -1).all()
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    assert (svc(Polynomial(3), x, y).predict(x) == y).all()


def test_decisions_that_are_only_rounding_are_refused():
    with pytest.raises(kx.NumericalError, match="narrower kernel"):
        svc(Gaussian(1e5), FOUR, [0, 0, 1, 1])
    with pytest.raises(kx.NumericalError, match="narrower kernel"):
        one_class(Gaussian(1e5), FOUR)
    assert svc(L, FOUR, [0, 1, 1, 0]).info.converged  # These are 0 by symmetry.


@pytest.mark.parametrize("multiclass", ["one_vs_one", "one_vs_rest"])
def test_a_class_for_each_row_is_refused_before_any_work(multiclass):
    with jax.no_tracing(), pytest.raises(ValueError, match=r"5,000 classes.*svr"):
        svc(G, np.arange(5000.0), np.arange(5000), multiclass=multiclass)


def test_other_sizes_are_refused_before_any_work():
    x = np.arange(50_000.0)
    with jax.no_tracing(), pytest.raises(ValueError, match="GB of memory"):
        kx.risk.minimize(G, x, x, loss="logistic", regularization=1)
    with pytest.raises(ValueError, match="GB of memory"):
        kx.svm.structured(jax.random.key(0), G, x, x, kx.svm.Multiclass(10**8), regularization=1)


@pytest.mark.slow
def test_a_structured_fit_with_nothing_to_show_is_refused():
    def fit(x, **options):
        structure = kx.svm.Multiclass(2)
        return kx.svm.structured(jax.random.key(0), L, x, [0, 1, 0, 1], structure, **options)

    with pytest.raises(kx.NumericalError, match="Standardise x"):
        fit(1e5 + FOUR, regularization=1)
    with pytest.raises(kx.NumericalError, match="lower regularization"):
        fit(1e-6 * (FOUR - 1.5), regularization=1)
    # With all four hinges active, the two scores differ by 2 mean(±x) x / λ.
    scores = fit(FOUR - 1.5, regularization=1e3).function([1.0])[0]
    np.testing.assert_allclose(scores[1] - scores[0], 1e-3, rtol=1e-3)


MODES = {
    "disable_jit": jax.disable_jit,
    "debug_nans": lambda: jax.debug_nans(True),
    "strict": lambda: jax.numpy_dtype_promotion("strict"),
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_jaxs_modes_with_traced_labels_and_weights(mode):
    x, y = np.arange(6.0), np.arange(6) // 2

    @jax.jit
    def run(y, weights):
        options = {"classes": [0.0, 1.0, 2.0], "weights": weights}
        model = kx.svm.nu_svc(L, x, y, class_weights="balanced", **options)
        calibrated = kx.svm.calibrate(model, x, y, weights=weights)
        other = kx.risk.minimize(G, x, y, loss="hinge", regularization=0.01, **options)
        return (
            model.compact(size=6).predict(x),
            calibrated.predict(x),
            model.function(x) + model.intercept[None] - model.machine_decisions(x),
            kx.risk.empirical_risk("zero_one", y, other.predict(x), weights=weights),
            kx.risk.empirical_risk("hinge", y, other.decision_function(x), **options),
            kx.risk.bayes_rule("zero_one", y[::2], jnp.eye(3)),
        )

    with MODES[mode]():
        labels, likeliest, difference, errors, hinge, rule = run(jnp.asarray(y), jnp.ones(6, bool))
    assert labels.tolist() == y.tolist()
    assert likeliest[::5].tolist() == [0, 2]
    assert rule.tolist() == [0, 1, 2]
    np.testing.assert_allclose([np.abs(difference).max(), errors, hinge], 0, atol=1e-3)
