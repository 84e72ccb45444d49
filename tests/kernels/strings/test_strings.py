"""String kernels against enumeration."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernax as kx
from kernax import kernels as k
from kernax.kernels import encode_strings
from kernax.kernels._counting import ragged
from kernax.kernels._counting.hashes import extend, split
from tests.kernels import references as by_hand


def random_texts(seed, alphabet, lengths):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(alphabet), n)) for n in lengths]


def cross(features, first, second):
    left, right = ([features(text) for text in texts] for texts in (first, second))
    return np.array([[by_hand.dot(a, b) for b in right] for a in left])


def test_short_strings_have_no_features():
    x = encode_strings(["", "ab", "abab"])
    assert_array_equal(kx.gram(k.Spectrum(3), x), np.diag([0, 0, 2]))
    assert_allclose(kx.gram(k.Normalized(k.Spectrum(3)), x), np.diag([0, 0, 1]), rtol=1e-6)
    assert kx.gram(k.Spectrum(20), x).sum() == 0
    assert kx.gram(k.Spectrum(3), encode_strings([]), x).shape == (0, 3)


@pytest.mark.parametrize(
    ("a", "b", "matches"),
    [
        ("é", "è", 0),
        ("ab", "bc", 1),
        ("\0\ud800", "\0\0\ud800", 3),
        ("ab", ["b", "ab"], 1),
        ("a1", [97, 1], 0),
        (np.uint8([1, 200]), [1.0, np.int64(200), -56], 2),
        (np.int8([-1]), [-1, 255], 1),
        ([("a", 1), 2**70, 0.5], [("a", 1.0), (1, "a"), 2**70, np.float32(0.5)], 3),
    ],
)
def test_symbols_encoded_apart_match_if_they_are_equal(a, b, matches):
    assert k.Spectrum(1)(a, b) == matches


def test_hashes_do_not_depend_on_the_process():
    code = "import kernax; print(kernax.kernels.encode_strings([['word']])._symbols.low[0, 0])"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert int(printed) == encode_strings([["word"]])._symbols.low[0, 0]


def test_a_million_pairs_of_symbols_do_not_collide():
    symbols = split(np.arange(1024, dtype=np.uint64))
    pairs = extend(symbols.map(lambda half: half[:, None]), symbols.map(lambda half: half[None]))
    assert len(np.unique(pairs.high.astype(np.uint64) << 32 | pairs.low)) == 2**20
    for half in pairs:  # Random 32-bit numbers would collide 128 ± 11 times.
        assert 80 < 2**20 - len(np.unique(half)) < 180


@pytest.mark.parametrize("common", ["abc", "abcdefghijklmnopqrstuvwxyz"], ids=["dense", "sparse"])
def test_spectrum_with_few_or_many_features(common):
    # The rare symbols keep either set from knowing in advance that it has few features.
    rare = "".join(map(chr, range(200, 240)))
    first = [*random_texts(0, common + "é", range(70)), rare]
    # The long text alone takes several passes.
    second = [rare, *random_texts(1, common, [*range(40), 70_000, *range(30)])]
    x, y = encode_strings(first), encode_strings(second)
    expected = cross(lambda text: by_hand.substrings(text, 3), first, second)
    assert_array_equal(kx.gram(k.Spectrum(3), x, y), expected)
    own = [by_hand.spectrum(text, text, 3) for text in second]
    assert_allclose(kx.gram_diagonal(k.Spectrum(3), y), own, rtol=1e-6)


@pytest.mark.parametrize(("length", "mismatches", "alphabet"), [(4, 2, "ACGT"), (6, 1, "ACGT")])
def test_mismatch_counts_exactly(length, mismatches, alphabet):
    texts = random_texts(0, alphabet, range(4, 16))
    kernel, x = k.Mismatch(length, mismatches, alphabet_size=len(alphabet)), encode_strings(texts)
    expected = np.array(
        [[by_hand.mismatch(a, b, length, mismatches, alphabet) for b in texts] for a in texts]
    )
    assert_array_equal(kx.gram(kernel, x), expected)
    assert_array_equal(kx.gram_matvec(kernel, x, x, np.arange(12)), expected @ np.arange(12))


@pytest.mark.parametrize("alphabet", ["a", "ab", "abcde"])
@pytest.mark.parametrize("mismatches", range(4))
def test_shared_neighborhoods_of_any_alphabet(mismatches, alphabet):
    kernel = k.Mismatch(3, mismatches, alphabet_size=len(alphabet))
    for d in range(4 if len(alphabet) > 1 else 1):
        other = "b" * d + "a" * (3 - d)
        assert kernel._common_neighbors(d) == by_hand.mismatch(
            "aaa", other, 3, mismatches, alphabet
        )


def test_subsequences_across_tiles():
    texts = random_texts(0, "abcdefghijklmnopqrstuvwxyz", np.arange(150) * 7 % 13)
    expected = cross(lambda text: by_hand.subsequences(text, 3, 0.7), texts[:60], texts)
    matrix = kx.gram(k.Subsequence(3, decay=0.7), encode_strings(texts[:60]), encode_strings(texts))
    assert_allclose(matrix, expected, rtol=1e-5)


def test_the_second_derivative_of_a_subsequence():
    # "cat" with itself has 2 decay⁴ + decay⁶.
    curvature = jax.grad(jax.grad(lambda decay: k.Subsequence(2, decay=decay)("cat", "cat")))(0.5)
    assert_allclose(curvature, 24 * 0.5**2 + 30 * 0.5**4, rtol=1e-6)


def test_a_decay_that_would_underflow_is_refused():
    with pytest.raises(ValueError, match=r"decay must be at least 0\.0189 for length 10"):
        k.Subsequence(10, decay=0.01)("abcdefghij", "abcdefghij")


def test_encoded_strings_index_like_an_array():
    x, kernel = encode_strings(["a", "aa", "aaa"]), k.Spectrum(1)
    assert (len(x), repr(x[1:])) == (3, "Strings[2]")
    assert kernel(x[-1], x[1]) == 6
    assert kx.gram_diagonal(kernel, x[np.array([True, False, True])]).tolist() == [1, 9]
    outside = jax.jit(lambda i: kx.gram_diagonal(kernel, kx.take(x, i)))(np.array([1, 3]))
    assert_array_equal(outside, [4, np.nan])


def test_strings_concatenate_under_jit():
    def joined(x, y):
        return kx.gram_diagonal(k.Mismatch(1, 1, alphabet_size=2), kx.concatenate([x, y]))

    assert jax.jit(joined)(encode_strings(["ab"]), encode_strings(["b" * 9])).tolist() == [8, 162]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: encode_strings("text"), TypeError, "single text in a list"),
        (lambda: encode_strings(["a", None]), TypeError, r"texts\[1\]"),
        (lambda: encode_strings([[[0, 1]]]), TypeError, "must hold symbols"),
        (lambda: encode_strings([[np.nan]]), ValueError, "NaN"),
        (lambda: kx.gram(k.Spectrum(2), np.ones((2, 3))), TypeError, "encode_strings"),
        (lambda: kx.gram(k.Gaussian(), encode_strings(["a"])), TypeError, "must be vectors"),
        (lambda: k.Spectrum(0)("a", "a"), ValueError, "at least 1"),
        (lambda: k.Subsequence(2, decay=1.5)("a", "a"), ValueError, "at most 1"),
        (lambda: k.Mismatch(2, 3, alphabet_size=4)("A", "A"), ValueError, "at most the length"),
        (lambda: k.Mismatch(2, alphabet_size=4)("ACGTN", "A"), ValueError, "uses 5"),
    ],
)
def test_bad_input_is_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.optimized
def test_long_strings_are_counted_exactly_in_a_few_passes(monkeypatch):
    rng, visited, locate = np.random.default_rng(0), [], ragged.locate
    texts = [rng.integers(4, size=n) for n in (300_000, 70_000, 9, 290_000, 200_000, 100_000)]
    codes = [np.lib.stride_tricks.sliding_window_view(t, 8) @ 4 ** np.arange(8) for t in texts]
    counts = np.stack([np.bincount(c, minlength=4**8) for c in codes])

    def counted(ends, start, size):
        jax.debug.callback(lambda _: visited.append(size), start)
        return locate(ends, start, size)

    monkeypatch.setattr(ragged, "locate", counted)
    assert_array_equal(kx.gram(k.Spectrum(8), encode_strings(texts)), counts @ counts.T)
    assert 1 < 8 * sum(visited) / counts.sum() < 4  # One pass numbers the features.
