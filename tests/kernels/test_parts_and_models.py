"""Convolution and Fisher kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import rbf_kernel

import kernax as kx
from kernax import kernels as k
from tests.kernels import references as by_hand


def test_sets_across_tiles():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 20, 80)
    items = rng.normal(size=(sizes.sum(), 6))
    owners = np.eye(80).repeat(sizes, axis=1)
    expected = owners @ rbf_kernel(items, gamma=0.5) @ owners.T
    kernel, x = k.Convolution(k.Gaussian()), k.encode_sets(np.split(items, sizes.cumsum()[:-1]))
    assert_allclose(kx.gram(kernel, x), expected, rtol=1e-5)
    assert_allclose(kx.gram_diagonal(kernel, x), np.diag(expected), rtol=1e-5)


def test_sets_of_unlike_items_are_refused():
    flat, solid = (k.encode_sets([np.ones((2, d))]) for d in (2, 3))
    with pytest.raises(ValueError, match=r"has shape \(2,\), but .* has \(3,\)"):
        kx.gram(k.Convolution(k.Gaussian()), flat, solid)


def test_sets_of_words_and_of_indices():
    sentences = [["the", "cat"], [], {"that", "hat"}]
    expected = [
        [sum(by_hand.spectrum(u, v, 2) for u in a for v in b) for b in sentences] for a in sentences
    ]
    x = kx.concatenate([k.encode_sets(sentences[:1]), k.encode_sets(sentences[1:])])
    assert_array_equal(kx.gram(k.Convolution(k.Spectrum(2)), x), expected)
    shared = k.Convolution(k.Precomputed(np.eye(4)))
    assert kx.gram(shared, k.encode_sets([{1, 2, 3}, [], [3, 0]]))[0].tolist() == [3, 0, 1]
    with pytest.raises(ValueError, match="indices from 0 to 3"):
        kx.gram(shared, k.encode_sets([[1], [4]]))


def test_a_decomposition_into_tuples():
    def neighbors(a):
        return a[:-1], a[1:]

    kernel = k.Convolution(k.TensorProduct(*[k.Precomputed(np.eye(3))] * 2), parts=neighbors)
    x = np.array([[0, 1, 0, 1, 2], [1, 0, 1, 1, 1]])
    assert_array_equal(kx.gram(kernel, x), [[by_hand.spectrum(a, b, 2) for b in x] for a in x])


def test_a_part_of_weight_zero_may_be_undefined():
    kernel = k.Convolution(k.Linear(), parts=jnp.sqrt, part_weights=lambda a: a > 0)
    assert kx.gram(kernel, [[4.0, -1.0], [9.0, 1.0]]).tolist() == [[4, 8], [8, 16]]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: k.encode_sets([np.ones((2, 2)), np.ones((2, 3))]), ValueError, "shape"),
        (lambda: k.encode_sets([[], []]), ValueError, "at least one item"),
        (lambda: kx.gram(k.Convolution(k.Linear()), [1.0]), TypeError, "encode_sets"),
        (
            lambda: kx.gram(k.Convolution(k.Linear()), k.encode_sets([[], [1.0], [np.nan]])),
            ValueError,
            "row 2",
        ),
    ],
)
def test_bad_sets_are_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def categorical(logits, a):
    return jax.nn.log_softmax(logits)[a]


CHANCES = np.array([0.2, 0.3, 0.5])


def test_an_exponential_familys_score_is_its_centered_statistic():
    scores = k.fisher_score(categorical, np.log(CHANCES), [2, 0])
    assert_allclose(scores, np.eye(3)[[2, 0]] - CHANCES, atol=1e-6)


def test_the_information_removes_the_parametrisation():
    def by_chances(params, a):
        first = params["first"] / 1e5  # In other units than the second.
        return jnp.log(jnp.stack([first, params["second"], 1 - first - params["second"]])[a])

    outcomes = np.arange(3)
    # The logits have one direction too many, so their information is singular.
    for model in ((categorical, np.log(CHANCES)), (by_chances, {"first": 2e4, "second": 0.3})):
        information = k.fisher_information(*model, outcomes, weights=CHANCES)
        matrix = kx.gram(k.Fisher(*model, information=information), outcomes)
        assert_allclose(matrix, np.diag(1 / CHANCES) - 1, rtol=1e-5)


def test_the_information_of_many_rows_skips_those_of_weight_zero():
    def exponential(rate, a):
        return jnp.where(a >= 0, jnp.log(rate) - rate * a, -jnp.inf)

    x = np.append(np.random.default_rng(0).exponential(0.5, 2500), -1)
    information = k.fisher_information(exponential, 2.0, x, weights=x >= 0)
    assert_allclose(information, [[np.mean((0.5 - x[:-1]) ** 2)]], rtol=1e-5)
    diagonal = k.Fisher(exponential, 2.0, information=[0.25])
    assert_allclose(diagonal(1.0, 2.0), 3, rtol=1e-6)
    with pytest.raises(ValueError, match="not finite"):
        k.fisher_score(exponential, 2.0, [-1.0])


@pytest.mark.parametrize(
    ("information", "cause"),
    [
        (np.eye(2), r"shape \(3, 3\)"),
        (np.triu(np.ones((3, 3))), "symmetric"),
        ([1, -1, 1], "at least 0"),
        (2 - np.eye(3), "not finite"),
    ],
)
def test_bad_information_is_refused(information, cause):
    with pytest.raises(ValueError, match=cause):
        kx.gram(k.Fisher(categorical, np.zeros(3), information=information), [0])
