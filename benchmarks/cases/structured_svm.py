"""Structured SVMs on handwritten words, trained on one fold and tested on the other nine.

`python -m benchmarks.cases.structured_svm` prints the table in docs/structured.md.
"""

import time

import jax
import numpy as np

import kernax as kx
from benchmarks import data
from benchmarks.harness import Entry, benchmark

KERNELS = {"linear": kx.kernels.Linear(), "cubic": kx.kernels.Polynomial(3, scale=1 / 16)}
REGULARIZATION, TOL = 0.01, 0.1


def words(arrays, fold=1):
    """Padded pixels, letters and lengths, for the words of `fold` and for the others."""
    word = arrays["word_of_letter"]
    lengths = np.unique(word, return_counts=True)[1]
    present = np.arange(lengths.max()) < lengths[:, None]
    x, y = np.ones((*present.shape, 129), "f"), np.full(present.shape, -1)
    x[present, :128], y[present] = arrays["pixels"], arrays["letters"]  # 1 is left as a bias.
    train = arrays["fold_of_word"] == fold
    return [(x[rows], y[rows], lengths[rows]) for rows in (train, ~train)]


def read_words(kernel, chain, train, test, regularization=REGULARIZATION, tol=TOL):
    """The letters predicted for the test words, in one row."""
    (x, y, lengths), key = train, jax.random.key(0)
    if chain:
        options = {"regularization": regularization, "tol": tol, "lengths": lengths}
        model = kx.svm.structured(key, kernel, x, y, kx.svm.Chain(26), **options)
        return np.asarray(model.predict(test[0], lengths=test[2]))[test[1] >= 0]
    # The chain's problem without transitions: a mean over letters is smaller than one over words.
    options = {"regularization": regularization / lengths.mean(), "tol": tol / lengths.mean()}
    model = kx.svm.structured(key, kernel, x[y >= 0], y[y >= 0], kx.svm.Multiclass(26), **options)
    return np.asarray(model.predict(test[0][test[1] >= 0]))


def accuracy(letters, test):
    return float(np.mean(letters == test[1][test[1] >= 0]))


@benchmark("Structured SVM, linear chain, 704 words", quality="letters right")
def linear_chain(quick):
    train, test = words(data.load("ocr_words"))
    if quick:
        train, test = ([part[::30] for part in parts] for parts in (train, test))
    return {
        "kernax": Entry(
            lambda: read_words(KERNELS["linear"], True, train, test),
            lambda letters: accuracy(letters, test),
        )
    }


if __name__ == "__main__":
    train, test = words(data.load("ocr_words"))
    for name, kernel in KERNELS.items():
        for chain in (False, True):
            start = time.perf_counter()
            right = accuracy(read_words(kernel, chain, train, test), test)
            seconds = time.perf_counter() - start
            print(f"{name}, {'chain' if chain else 'letters'}: {right:.2%} in {seconds:.1f} s")
