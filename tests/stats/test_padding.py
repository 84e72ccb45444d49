"""Gram matrices, statistics and densities at a new size are no new program."""

import pytest

import kernax as kx
from tests.core.transforms.test_padding import KERNEL, NEW, X, Y, hold_to_padding


def matrices(x, v, new):
    products = kx.gram_matvec(KERNEL, x, x, v), kx.gram_matvec(KERNEL, new[3:], x, v)
    return kx.gram(KERNEL, x), kx.gram(KERNEL, new[3:], x), kx.gram_diagonal(KERNEL, x), products


def statistics(x, y, new):
    return kx.stats.mmd(KERNEL, x, new[3:] + 1), kx.stats.hsic(KERNEL, KERNEL, x, y, unbiased=True)


def densities(x, _, new):
    models = kx.stats.kde(x), kx.stats.kde(x, bandwidth=0.05)
    return models, [model.log_density(new) for model in models]


@pytest.mark.parametrize("job", [matrices, statistics, densities])
def test_a_new_size_is_no_new_program(job):
    hold_to_padding(job, X, Y, NEW, atol=1e-5)
