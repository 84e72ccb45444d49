"""The encoders, on the containers in which users hold texts, sets and labels."""

import time
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import kernax as kx
from kernax import kernels as k
from kernax.kernels import encode_graphs, encode_sets, encode_strings

TABLE = pd.DataFrame({"text": ["ab", "cd", "e"]}, index=[2, 0, 1])
TEXTS, TRIANGLE = TABLE["text"].tolist(), 1 - np.eye(3)
ENCODERS = pytest.mark.parametrize(
    "encode",
    [
        encode_strings,
        lambda texts: encode_strings([texts]),
        lambda texts: encode_graphs([TRIANGLE], [texts]),
        lambda texts: encode_sets([texts]),
    ],
)


@ENCODERS
def test_a_series_is_read_by_position(encode):
    jax.tree.map(np.testing.assert_array_equal, encode(TABLE["text"]), encode(TEXTS))


@ENCODERS
def test_a_table_is_not_read_as_the_names_of_its_columns(encode):
    with pytest.raises(TypeError, match=r"a table|must hold real numbers"):
        encode(TABLE)


def test_vertex_labels_need_an_order():
    with pytest.raises(ValueError, match="in order"):
        encode_graphs([TRIANGLE], [set(TEXTS)])


@pytest.mark.parametrize(
    "texts",
    [
        np.array([["GATTACA"], ["GATTTACA"]]),
        pd.DataFrame({"text": ["GATTACA", "GATTTACA"]}).to_numpy(),
        np.array(["GATTACA", "GATTTACA"], bytes),
        [b"GATTACA", "GATTTACA"],
        [[bytes([letter]) for letter in b"GATTACA"], "GATTTACA"],
    ],
)
def test_columns_and_bytes_are_texts(texts):
    plain = encode_strings(["GATTACA", "GATTTACA"])
    assert kx.gram(k.Spectrum(2), encode_strings(texts), plain).tolist() == [[6, 7], [7, 9]]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([["GATTACA"], ["GATTTACA"]], "Pass the strings themselves"),
        ([b"\xff\xfe"], "not UTF-8"),
        ([[0.31, 0.27]], "real number"),
        ([[("a", np.nan)]], "NaN"),
    ],
)
def test_texts_that_would_match_nothing_are_refused(texts, cause):
    with pytest.raises(ValueError, match=cause):
        encode_strings(texts)


@pytest.mark.parametrize(
    "kernel",
    [k.Spectrum(10**9), k.Mismatch(10**9, alphabet_size=4), k.Subsequence(10**9, decay=1.0)],
)
def test_no_substring_is_longer_than_its_string(kernel):
    assert kernel("ACGTACGT", "ACGTACGT") == 0


def _edgeless(n):
    return sparse.coo_array((n, n))


@pytest.mark.parametrize(
    "call",
    [
        lambda: encode_strings(["A" * 10**7] + ["A"] * 10**5),
        lambda: encode_strings([range(10**12)]),
        lambda: encode_strings(np.broadcast_to("A", 10**12)),
        lambda: encode_sets([np.zeros((10**5, 30))] + [np.zeros((1, 30))] * 10**5),
        lambda: encode_graphs([_edgeless(10**9)] * 100),
        lambda: encode_graphs([np.ones((1000, 1000))] * 10**5),
        lambda: k.diffusion(_edgeless(10**9), 1.0),
        lambda: k.diffusion(np.broadcast_to(1.0, (10**6, 10**6)), 1.0),
        lambda: k.Mismatch(900, 400, alphabet_size=4)("A" * 1000, "A"),
        lambda: kx.gram(k.WeisfeilerLehman(10**9), encode_graphs([TRIANGLE])),
        lambda: kx.gram(
            k.RandomWalk(0.1), encode_graphs([_edgeless(10**6)], [np.ones(10**6, int)])
        ),
        lambda: kx.gram(k.Convolution(k.Gaussian()), encode_sets([np.zeros(10**6)])),
    ],
)
def test_a_size_that_cannot_fit_is_refused_before_it_is_built(call):
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(ValueError, match=r"GB of memory|overflows"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 5  # Tracking the allocations makes it slow.


@pytest.mark.parametrize("kind", [float, int])
def test_sets_of_timestamps_keep_their_differences(kind):
    seconds = [np.array(some, kind) for some in ([0, 60, 70], [30], [])]
    expected = [[np.exp(-((a[:, None] - b) ** 2) / 7200).sum() for b in seconds] for a in seconds]
    times, kernel = [some + 1_700_000_001 for some in seconds], k.Convolution(k.Gaussian(60.0))
    sets, apart = encode_sets(times), [encode_sets(times[:1]), encode_sets(times[1:])]
    np.testing.assert_allclose(kx.gram(kernel, sets), expected, rtol=1e-5)
    found = jax.jit(kx.gram)(kernel, kx.concatenate(apart), sets[1:])
    np.testing.assert_allclose(found, np.array(expected)[:, 1:], rtol=1e-5)
    near_zero = encode_sets(seconds)
    assert not kx.gram(kernel, sets, near_zero).any()
    joined = kx.gram(kernel, kx.concatenate([near_zero, sets[:0]]))
    np.testing.assert_allclose(joined, expected, rtol=1e-5)


def test_sets_that_no_origin_can_keep_apart_are_refused():
    sets = encode_sets([1.7e9 + np.array([0, 0.3]), 1.8e9 + np.array([1.1, 1.4])])
    with pytest.raises(kx.NumericalError, match="parts"):
        kx.gram(k.Convolution(k.Gaussian(1.0)), sets)
