"""One large SVM, and a grid of 125 small ones."""

import jax
import jax.numpy as jnp
import numpy as np

import kernax as kx
from accelerators.gpu_check.job import (
    FUSED,
    LIBSVM,
    OURS,
    PLAIN,
    SKLEARN,
    Job,
    Work,
    exact_jit,
    exact_product,
    some_rows,
    squared_distances,
)
from benchmarks.cases.grid import CS, LENGTHSCALES, N_FOLDS, exit_in_order

LENGTHSCALE, TOL, MAX_STEPS = 8.0, 1e-3, 10**6


def _data(n, d):
    """Two classes that overlap, with a curved boundary."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, d), np.float32)
    return x, x[:, 0] + x[:, 1] * x[:, 2] / 2 + rng.standard_normal(n) / 2 > 0


def _our_fit(x, y, C=1.0, lengthscale=LENGTHSCALE, train=None):
    kernel = kx.kernels.Gaussian(lengthscale)
    return kx.svm.svc(kernel, x, y, C=C, weights=train, classes=[False, True], tol=TOL)


def _our_svc(x, y):
    model = _our_fit(x, y)
    return model.dual_coefficients, model.intercept


def _libsvm(x, y):
    from sklearn import svm

    model = svm.SVC(gamma=1 / (2 * LENGTHSCALE**2), tol=TOL, cache_size=2000).fit(x, y)
    beta = np.zeros(len(x))
    beta[model.support_] = model.dual_coef_[0]
    return beta, model.intercept_[0]


def _smo(row, y, C):
    """Signed multipliers and the intercept, by LIBSVM's rule for pairs. `row(i)` is a row of K."""
    lower, upper = jnp.where(y, 0, -C), jnp.where(y, C, 0)

    def sides(beta, scores):
        return jnp.where(beta < upper, scores, -jnp.inf), jnp.where(beta > lower, scores, jnp.inf)

    def unfinished(state):
        rising, falling = sides(*state[:2])
        return (rising.max() - falling.min() > TOL) & (state[2] < MAX_STEPS)

    def step(state):
        beta, scores, steps = state
        rising, falling = sides(beta, scores)
        i = rising.argmax()
        slopes, curvatures = jnp.maximum(rising[i] - falling, 0), jnp.maximum(2 - 2 * row(i), 1e-6)
        j = (slopes**2 / curvatures).argmax()
        room = jnp.minimum(upper[i] - beta[i], beta[j] - lower[j])
        length = jnp.minimum(slopes[j] / curvatures[j], room)
        beta = beta.at[i].add(length).at[j].add(-length)
        return beta, scores - length * (row(i) - row(j)), steps + 1

    start = jnp.zeros(len(y)), jnp.where(y, 1.0, -1.0), 0
    beta, scores, _ = jax.lax.while_loop(unfinished, step, start)
    rising, falling = sides(beta, scores)
    return beta, (rising.max() + falling.min()) / 2


def _jax_svc(x, y):
    def row(i):
        return jnp.exp(jnp.sum((x - x[i][None]) ** 2, axis=1) / (-2 * LENGTHSCALE**2))

    return _smo(row, y, 1.0)


def _violation(beta, y, C, rows, decisions):
    """How far the multipliers are from optimal, given the exact decisions of some rows."""
    signs = np.where(y, 1, -1)
    alpha, margins = beta * signs / C, decisions * signs[rows] - 1
    return np.max(
        [
            *(-alpha.min(), alpha.max() - 1, abs(beta.sum()) / C),
            np.max(-margins, where=alpha[rows] < 1 - 1e-6, initial=0),
            np.max(margins, where=alpha[rows] > 1e-6, initial=0),
        ]
    )


def _svc_error(answer, x, y):
    beta, rows = np.float64(answer[0]), some_rows(len(x), 2048)
    return _violation(beta, y, 1, rows, exact_product(x, rows, beta, LENGTHSCALE) + answer[1])


SVC = Job(
    name="SVC",
    label="{:,} × {}",
    full=(100_000, 64),
    small=(1500, 64),
    data=_data,
    solvers={OURS: _our_svc, FUSED: _our_svc, LIBSVM: _libsvm, PLAIN: exact_jit(_jax_svc)},
    error=_svc_error,
    meaning="the largest violation of the optimality conditions in 2,048 rows",
    tolerance=5 * TOL,
    work=lambda answer, x, y: Work(2 * x.size * np.count_nonzero(answer[0])),
)


def _grid_data(n, d):
    return *_data(n, d), np.arange(n)[None] % N_FOLDS != np.arange(N_FOLDS)[:, None]


def _over_the_grid(cell, folds):
    over_folds = jax.vmap(cell, (None, None, 0))
    return jax.vmap(jax.vmap(over_folds, (None, 0, None)), (0, None, None))(CS, LENGTHSCALES, folds)


def _our_grid(x, y, folds):
    def cell(C, lengthscale, train):
        model = _our_fit(x, y, C, lengthscale, train)
        held = jnp.flatnonzero(~train, size=len(y) // N_FOLDS)
        accuracy = jnp.mean(model.predict(x[held]) == y[held])
        return model.dual_coefficients, model.intercept, accuracy

    return _over_the_grid(cell, folds)


def _jax_grid(x, y, folds):
    def cell(C, lengthscale, train):
        gram = jnp.exp(squared_distances(x, x) / (-2 * lengthscale**2))
        beta, intercept = _smo(lambda i: gram[i], y, C * train)
        return beta, intercept, jnp.mean((gram @ beta + intercept > 0) == y, where=~train)

    return _over_the_grid(cell, folds)


def _search(x, y, folds):
    """It keeps no multipliers, so it has no answer to check."""
    from sklearn import model_selection, svm

    exit_in_order()
    values = {"C": CS, "gamma": 1 / (2 * LENGTHSCALES**2)}
    splits = [(np.flatnonzero(train), np.flatnonzero(~train)) for train in folds]
    model_selection.GridSearchCV(svm.SVC(), values, cv=splits, n_jobs=-1, refit=False).fit(x, y)


def _grid_error(answer, x, y, folds):
    betas, intercepts, accuracies = map(np.float64, answer)
    distances, errors = squared_distances(np.float64(x), np.float64(x)), []
    for j, lengthscale in enumerate(LENGTHSCALES):
        gram = np.exp(distances / (-2 * lengthscale**2))
        for i, fold in np.ndindex(len(CS), N_FOLDS):
            beta, train, accuracy = betas[i, j, fold], folds[fold], accuracies[i, j, fold]
            decisions = gram @ beta + intercepts[i, j, fold]
            # A held-out row on the boundary may fall either way.
            margins = np.where(y, decisions, -decisions)[~train]
            errors += [
                _violation(beta[train], y[train], CS[i], slice(None), decisions[train]),
                np.abs(beta[~train]).max(),
                np.mean(margins > TOL) - accuracy,
                accuracy - np.mean(margins > -TOL),
            ]
    return np.max(errors)


GRID = Job(
    name="SVC grid",
    label="125 fits, {:,} × {}",
    full=(2000, 10),
    small=(200, 10),
    data=_grid_data,
    solvers={
        OURS: jax.jit(_our_grid),
        FUSED: jax.jit(_our_grid),
        SKLEARN: _search,
        PLAIN: exact_jit(_jax_grid),
    },
    error=_grid_error,
    meaning="the largest violation of the optimality conditions, or error of an accuracy",
    tolerance=5 * TOL,
    work=lambda answer, x, *_: Work(bytes=4 * len(x) * np.count_nonzero(answer[0])),
)
