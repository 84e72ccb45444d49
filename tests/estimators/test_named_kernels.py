"""Kernels by scikit-learn's names, and input that its checks would let through."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import kernel_ridge

from kernax.sklearn import KernelRidge

X = np.random.default_rng(0).poisson(1.5, size=(40, 4)).astype(float)
Y = np.sin(X[:, 0])


def test_the_chi_squared_kernel():
    ours, theirs = (
        estimator(kernel="chi2", gamma=0.3).fit(X[:30], Y[:30])
        for estimator in (KernelRidge, kernel_ridge.KernelRidge)
    )
    assert_allclose(ours.predict(X[30:]), theirs.predict(X[30:]), atol=1e-10)
    with pytest.raises(ValueError, match='at least 0 for the kernel "chi2"'):
        ours.predict(-X)


def test_masked_entries_are_no_data():
    with pytest.raises(ValueError, match="y has masked entries"):
        KernelRidge().fit(X, np.ma.masked_less(Y, 0.5))
