"""What SVMs share: a program between sizes, and kernel values between the members of a batch."""

import itertools
import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

import kernax as kx
from kernax._backend.loops import solve_sharing
from kernax.kernels import Gaussian
from kernax.svm import _multiclass
from kernax.svm._dual import machine
from tests.core.transforms.test_padding import hold_to_padding
from tests.emulation import using

X, NEW = np.random.default_rng(0).normal(size=(2, 60, 3)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + X[:, 2]
GRID = np.float32([0.2, 1.0]), np.float32([0.5, 2, 8]), np.arange(60) % 4 != np.arange(4)[:, None]


def nested(function, order):
    """Over all combinations of its arguments, whose axes come in this order."""
    for place in reversed(order):
        function = jax.vmap(function, [0 if i == place else None for i in range(len(order))])
    return function


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_memory_passes_among_the_members_with_one_basis(order):
    def member(a, b, c):
        return solve_sharing(a, lambda: jnp.zeros(()), lambda seen: (seen + 1, (seen, a + b + c)))

    axes = np.float32([0, 100]), np.float32([0, 10, 20]), np.float32([0, 1, 2, 3])
    with using("cpu"):
        results = jax.jit(nested(member, order))(*axes)
    seen, total = (result.transpose(np.argsort(order)) for result in results)
    assert_array_equal(total, sum(np.ix_(*axes)))
    assert_array_equal(np.sort(seen.reshape(2, -1)), [np.arange(12)] * 2)


def exponentials(program):
    """How many a traced program takes in matrices of all the rows, and the most at once."""
    total = most = 0
    for equation in program.eqns:
        if equation.primitive.name == "exp" and equation.outvars[0].aval.shape[-2:] == (60, 60):
            size = math.prod(equation.outvars[0].aval.shape)
            total, most = total + size, max(most, size)
        for inner in map(exponentials, jaxprs_in_params(equation.params)):
            total, most = total + equation.params.get("length", 1) * inner[0], max(most, inner[1])
    return total, most


def test_a_grid_computes_one_matrix_for_each_kernel():
    order = 2, 1, 0  # The kernel's axis is the innermost, which is the hardest case.

    def search(x):
        def decisions(gamma, C, train):
            model = kx.svm.svc(Gaussian.from_gamma(gamma), x, Y > 0, C=C, weights=train)
            return model.decision_function(NEW[:7])

        return nested(decisions, order)(*GRID).transpose(*np.argsort(order), 3)

    with using("cpu"):
        traced = jax.jit(search).trace(X)
    assert exponentials(traced.jaxpr) == (2 * 60**2, 60**2)
    expected = [
        SVC(gamma=float(gamma), C=float(C)).fit(X[train], Y[train] > 0).decision_function(NEW[:7])
        for gamma, C, train in itertools.product(*GRID)
    ]
    assert_allclose(traced.lower().compile()(X).reshape(-1, 7), expected, atol=5e-3)


def test_members_whose_kernels_differ_in_a_closure_share_nothing():
    def objective(gamma):
        class Own(kx.kernels.Kernel):
            def __call__(self, a, b):
                return jnp.exp(-gamma * jnp.sum((a - b) ** 2))

        return kx.svm.svc(Own(), X, Y > 0).objective

    expected = []
    for gamma in GRID[0]:
        peer = SVC(gamma=float(gamma)).fit(X, Y > 0)
        beta, x = peer.dual_coef_[0], peer.support_vectors_
        matrix = np.exp(-gamma * ((x[:, None] - x[None]) ** 2).sum(axis=2))
        expected.append(beta @ matrix @ beta / 2 - np.abs(beta).sum())
    assert_allclose(jax.jit(jax.vmap(objective))(GRID[0]), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.optimized
def test_members_that_hand_on_their_rows_agree_with_libsvm():
    x = np.random.default_rng(0).normal(size=(900, 200)).astype(np.float32)
    y, costs = x[:, 0] > 0, np.float32([np.nan, 0.5, 8])
    folds = np.arange(900) % 3 != np.arange(2)[:, None]

    def decisions(C, train):
        model = kx.svm.svc(Gaussian.from_gamma(0.005), x, y, C=C, weights=train)
        return model.decision_function(x[:9])

    found = jax.jit(nested(decisions, (0, 1)))(costs, folds)
    assert np.isnan(found[0]).all()
    expected = [
        SVC(gamma=0.005, C=float(C)).fit(x[train], y[train]).decision_function(x[:9])
        for C, train in itertools.product(costs[1:], folds)
    ]
    assert_allclose(found[1:].reshape(-1, 9), expected, atol=5e-3)


def spy_on(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


def test_pairs_of_classes_that_share_a_matrix_agree_with_libsvm():
    rng = np.random.default_rng(0)
    y = rng.choice(5, 250, p=[0.35, 0.1, 0.3, 0.2, 0.05])
    x = (0.1 * rng.normal(size=(5, 600))[y] + rng.normal(size=(250, 600))).astype(np.float32)
    with using("cpu"), spy_on(_multiclass, "_cut_out") as cut_out:
        found = kx.svm.svc(Gaussian.from_gamma(1e-3), x, y, C=3.0).machine_decisions(x)
    peer = SVC(gamma=1e-3, C=3.0, decision_function_shape="ovo").fit(x, y)
    assert cut_out.called
    assert_allclose(found, -peer.decision_function(x), atol=5e-3)


def test_the_derivative_is_traced_only_when_it_is_taken():
    def objective(C):  # No other test traces this shape.
        return kx.svm.svc(Gaussian(), X[:13], Y[:13] > 0, C=C).objective

    with spy_on(machine, "differentiable") as derivative:
        jax.jit(jax.vmap(objective)).trace(GRID[1])
        assert not derivative.called
        jax.jit(jax.grad(objective)).trace(GRID[1][0])
        assert derivative.called


def test_three_classes_that_grow_by_a_row_need_two_programs_at_most():
    x = np.random.default_rng(0).normal(size=(460, 7)).astype(np.float32)
    y = np.digitize(x[:, 0], [0, 2.2])  # One pair holds nearly all rows.
    with spy_on(_multiclass, "fit_machine") as traced:
        models = [kx.svm.svc(Gaussian(2.0), x[:n], y[:n]) for n in range(400, 460)]
    assert traced.call_count in (1, 2)
    peer = SVC(gamma=1 / 8, decision_function_shape="ovo").fit(x[:400], y[:400])
    assert_allclose(models[0].machine_decisions(x), -peer.decision_function(x), atol=5e-3)


FITS = {
    "svc": lambda x, y: kx.svm.svc(Gaussian(), x, 3 * (y > 0), classes=[0, 3], tol=1e-5),
    "one_vs_rest": lambda x, y: kx.svm.nu_svc(
        Gaussian(), x, 1 * (y > 0) + (y > 0.7), classes=[0, 1, 2], nu=0.3, tol=1e-4,
        multiclass="one_vs_rest",
    ),
    "nu_svr": lambda x, y: kx.svm.nu_svr(Gaussian(), x, y, tol=1e-5),
    "svr": lambda x, y: kx.svm.svr(Gaussian(), x, y, tol=1e-5),
    "one_class": lambda x, y: kx.svm.one_class(Gaussian(), x, nu=0.21, tol=1e-5),
}  # fmt: skip


@pytest.mark.parametrize("name", FITS)
@pytest.mark.slow(unless=["svc"])
def test_a_new_size_is_no_new_program(name):
    def job(x, y, new):
        model = FITS[name](x, y)
        rows = model.function, model.slacks, model.support
        return rows, model.intercept, model.objective, model.decision_function(new)

    hold_to_padding(job, X, Y, NEW, atol=1e-3)
