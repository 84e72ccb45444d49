"""The support vector estimators on problems that are too slow, or have very many classes."""

import tracemalloc

import numpy as np
import pytest
from sklearn import svm

import kernax as kx
from kernax.sklearn import SVC


@pytest.mark.slow
@pytest.mark.parametrize("features", [1, 2])
def test_a_hopeless_search_ends_early_with_advice(features):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (200, features))
    y = np.sin(x[:, 0]) + rng.normal(size=200) / 2 > 0
    with pytest.raises(kx.NumericalError, match="Rescale the features") as refusal:
        SVC(kernel="poly", degree=4, gamma=1, C=100).fit(x, y)
    assert refusal.value.result.info.steps < 10**6


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", lambda a, b: a @ b.T])
def test_many_classes_predict_in_little_memory(kernel):
    rng, y = np.random.default_rng(0), np.arange(600) // 3
    x = 3 * rng.normal(size=(200, 8))[y] + rng.normal(size=(600, 8)) / 10
    model, theirs = SVC(kernel=kernel).fit(x, y), svm.SVC(kernel="linear").fit(x, y)
    model.predict(x[:5])
    tracemalloc.start()
    predicted, (_, peak) = model.predict(x[::120]), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert predicted.tolist() == y[::120].tolist()
    assert peak < 2e7
    np.testing.assert_allclose(model.intercept_, theirs.intercept_, atol=0.02)
    np.testing.assert_allclose(
        model.decision_function(x[::120]).max(axis=1),
        theirs.decision_function(x[::120]).max(axis=1),
        atol=1e-3,
    )
