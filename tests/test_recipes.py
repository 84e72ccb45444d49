"""Each recipe in docs/recipes.md runs by itself, and has the outcome that the page states."""

import re

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from tests.test_manual import ROOT, examples

PAGE = ROOT / "docs" / "recipes.md"
IMPORTS, *RECIPES = examples(PAGE)
HEADINGS = re.findall(r"^## (.*)", PAGE.read_text("utf-8"), re.MULTILINE)


def few_shot(features, labels, start, layers, train, svm_head, **_):
    """scikit-learn's heads judge the features."""
    tasks = jax.jit(jax.vmap(features, (None, 0)))

    def by_ridge(z):
        ridge = Ridge(1.0, fit_intercept=False).fit(z[:12], np.eye(4)[labels[:12]])
        return ridge.predict(z[12:]).argmax(axis=1)

    def by_svm(z):
        svm = OneVsRestClassifier(SVC(kernel="linear", C=0.1))
        return svm.fit(z[:12], labels[:12]).predict(z[12:])

    def accuracy(head, layers):
        z = np.asarray(tasks(layers, jax.random.split(jax.random.key(2), 200)))
        return np.mean([head(each) == labels[12:] for each in z])

    pairs = (by_ridge, start), (by_ridge, layers), (by_svm, start), (by_svm, train(svm_head, start))
    assert [accuracy(*pair) for pair in pairs] == pytest.approx([0.42, 0.92, 0.40, 0.92], abs=0.02)


def nested(kx, key, x, y, outer, lengthscales, chosen, error, **_):
    def mistakes(scale, train, test):
        model = SVC(C=10.0, gamma=0.5 / float(scale) ** 2).fit(x[train], y[train])
        return np.sum(model.predict(x[test]) != y[test])

    total = 0
    for train, found in zip(np.asarray(outer), chosen, strict=True):
        inner = np.asarray(kx.folds(key, y, 3, weights=train))
        assert not inner[:, ~train].any()
        counts = [sum(mistakes(s, t, train & ~t) for t in inner) for s in lengthscales]
        assert found == lengthscales[np.argmin(counts)]
        total += mistakes(found, train, ~train)
    assert error == pytest.approx(total / len(y))
    assert error == pytest.approx(0.29, abs=0.005)


def mmd_loss(data, mean, scale, **_):
    np.testing.assert_allclose([mean, scale], [data.mean(axis=0), data.std(axis=0)], atol=0.02)


def quantisation(base, queries, books, codes, distances, shortlists, **_):
    decoded = np.hstack(
        [book[code] for book, code in zip(*map(np.asarray, (books.centers, codes)), strict=True)]
    )
    np.testing.assert_allclose(distances(queries[0]), cdist(queries[:1], decoded)[0] ** 2, 1e-5)
    assert (codes.nbytes, base.nbytes) == (8 * len(base), 128 * len(base))
    assert np.sum(shortlists == cdist(queries, base).argmin(axis=1)[:, None]) >= 95


def herding(x, rows, discrepancy, **_):
    matrix, rows = np.exp(-cdist(x, x, "sqeuclidean") / (2 * 1.5**2)), np.asarray(rows)
    target = matrix.mean(axis=1)
    for n, row in enumerate(rows):
        gains = target - matrix[:, rows[:n]].sum(axis=1) / (n + 1)
        assert gains[row] > gains.max() - 1e-6
    exact = matrix[np.ix_(rows, rows)].mean() - 2 * target[rows].mean() + matrix.mean()
    assert discrepancy == pytest.approx(exact, rel=1e-3)
    assert exact == pytest.approx(0.0005, abs=5e-5)
    assert (1 - matrix.mean()) / 50 == pytest.approx(0.0165, abs=5e-5)  # That of independent draws.


def intervals(conformal, coverage, x, y, model, radius, **_):
    """Over data sets, the coverage has the law Beta(91, 10). The noise's own law gives each."""
    assert coverage == pytest.approx(0.92, abs=0.005)
    assert np.sum(np.abs(y[100:200] - model.predict(x[100:200])) <= radius + 1e-6) == 91
    assert conformal(x[:16], y[:16])[1] == np.inf

    rng, grid = np.random.default_rng(1), np.linspace(-3, 3, 200)
    x = rng.uniform(-3, 3, size=(300, 200))
    y = np.sin(2 * x) + 0.3 * rng.standard_t(3, size=x.shape)

    def trial(data):
        model, radius = conformal(*data)
        return model.predict(grid) - np.sin(2 * grid), radius[None]

    errors, radii = map(np.asarray, jax.lax.map(trial, (x, y)))
    below, above = stats.t(3, scale=0.3).cdf([errors - radii, errors + radii])
    covered, law = np.mean(above - below, axis=1), stats.beta(91, 10)
    assert covered.mean() == pytest.approx(law.mean(), abs=3 * law.std() / np.sqrt(300))
    assert covered.std() == pytest.approx(0.03, abs=0.005)


CHECKS = {
    "A few-shot head on a network": few_shot,
    "Nested cross-validation": nested,
    "MMD as a loss": mmd_loss,
    "Product quantisation": quantisation,
    "Kernel herding": herding,
    "Conformal intervals": intervals,
}


@pytest.mark.parametrize(
    ("heading", "code"), list(zip(HEADINGS, RECIPES, strict=True)), ids=HEADINGS
)
def test_recipe(heading, code):
    namespace = {}
    exec(compile(IMPORTS + code, f"{PAGE.name}, {heading}", "exec"), namespace)
    CHECKS[heading](**namespace)
