"""Gram matrices of graphs and strings, from plain arrays and texts, so encoding is included."""

from itertools import pairwise
from unittest import mock

import jax
import numpy as np

import kernax as kx
from benchmarks.cases.growth import TIME_ALLOWANCE, warm_seconds
from benchmarks.data import load
from benchmarks.harness import Entry, benchmark, check
from benchmarks.report import seconds
from kernax.kernels._counting import dictionary, ragged

# The peer's process works this out, once its time and memory have been measured.
_QUALITY = "largest relative gap to our matrix"


def _graphs(name, step):
    """The dense adjacency matrices and the vertex labels of every `step`-th graph."""
    data = load(name)
    owners, edges = data["graph_of_node"].astype(int), data["edges"].astype(int)
    adjacencies, labels = [], []
    for start, end in pairwise(np.searchsorted(owners, np.arange(len(data["y"]) + 1))):
        own = edges[(edges[:, 0] >= start) & (edges[:, 0] < end)] - start
        adjacencies.append(np.zeros((end - start, end - start)))
        adjacencies[-1][own[:, 0], own[:, 1]] = 1
        labels.append(data["node_labels"][start:end].astype(int))
    return adjacencies[::step], labels[::step]


def _calls(data, kernel, peer, quick, *, labelled=True):
    """Our call, GraKeL's with its defaults, and their input."""
    adjacencies, labels = _graphs(data, 10 if quick else 1)
    listed = [[a, dict(enumerate(v.tolist()))] for a, v in zip(adjacencies, labels, strict=True)]

    def ours():
        return kx.gram(kernel, kx.kernels.encode_graphs(adjacencies, labels if labelled else None))

    def theirs():
        import grakel

        return getattr(grakel, peer)().fit_transform(listed)

    return ours, theirs, adjacencies, labels


def _against_grakel(title, data, kernel, peer, *, speedup, labelled=True):
    @benchmark(title, quality=_QUALITY, speedup=speedup)
    def build(quick):
        ours, theirs, *_ = _calls(data, kernel, peer, quick, labelled=labelled)
        return {
            "kernax": Entry(ours, lambda _: 0.0),
            "GraKeL": Entry(theirs, lambda matrix: _gap(ours(), matrix)),
        }


def _gap(a, b):
    return float(np.max(np.abs(np.asarray(a, float) - b) / np.where(b == 0, 1, np.abs(b))))


# These are GraKeL's defaults.
_WL, _SP = kx.kernels.WeisfeilerLehman(5), kx.kernels.ShortestPath()
_WALK = kx.kernels.RandomWalk(0.1)

_against_grakel("Weisfeiler-Lehman, MUTAG", "mutag", _WL, "WeisfeilerLehman", speedup=2)
_against_grakel("Weisfeiler-Lehman, ENZYMES", "enzymes", _WL, "WeisfeilerLehman", speedup=2)
_against_grakel("shortest path, MUTAG", "mutag", _SP, "ShortestPath", speedup=5)
_against_grakel("shortest path, ENZYMES", "enzymes", _SP, "ShortestPath", speedup=5)
_against_grakel("random walk, MUTAG", "mutag", _WALK, "RandomWalk", speedup=50, labelled=False)


@benchmark(
    "random walk with labels, MUTAG", quality="largest relative error of 100 values", speedup=10
)
def labelled_walks(quick):
    ours, theirs, adjacencies, labels = _calls("mutag", _WALK, "RandomWalkLabeled", quick)

    def error(matrix, *, counts_unmatched):
        """Against a direct solve on the product graph."""
        gaps = []
        for i, j in np.random.default_rng(0).integers(len(labels), size=(100, 2)):
            u, v = np.nonzero(labels[i][:, None] == labels[j][None, :])
            product = adjacencies[i][np.ix_(u, u)] * adjacencies[j][np.ix_(v, v)]
            exact = np.linalg.solve(np.eye(len(u)) - _WALK.decay * product, np.ones(len(u))).sum()
            # GraKeL counts a walk of length 0 for a pair of vertices even if their labels differ.
            extra = counts_unmatched * (len(labels[i]) * len(labels[j]) - len(u))
            gaps.append(_gap(matrix[i, j] - extra, exact))
        return max(gaps)

    return {
        "kernax": Entry(ours, lambda matrix: error(np.asarray(matrix), counts_unmatched=False)),
        "GraKeL": Entry(theirs, lambda matrix: error(matrix, counts_unmatched=True)),
    }


@benchmark("spectrum of orders 1 to 3, 400 DNA strings", quality=_QUALITY, speedup=50)
def spectrum(quick):
    texts = load("splice")["sequences"]
    texts = texts[[set(text) <= set("ACGT") for text in texts]][:: 60 if quick else 7][:400]
    # This is what strkernels computes by default.
    kernel = kx.kernels.Normalized(sum(map(kx.kernels.Spectrum, (1, 2, 3))))

    def ours():
        return kx.gram(kernel, kx.kernels.encode_strings(texts))

    def theirs():
        from strkernels import SpectrumStringKernel

        return SpectrumStringKernel()(texts, texts)

    return {
        "kernax": Entry(ours, lambda _: 0.0),
        "strkernels": Entry(theirs, lambda matrix: _gap(ours(), matrix)),
    }


@check("Growth: Spectrum(8), four DNA strings, 100,000 to 1,000,000 letters", target="O(n)")
def spectrum_growth(quick):
    """Time also follows the caches, so the entries that the loops visit are counted too."""
    rng, kernel, locate = np.random.default_rng(0), kx.kernels.Spectrum(8), ragged.locate
    lengths = (20_000, 200_000) if quick else (100_000, 1_000_000)
    samples = [kx.kernels.encode_strings(list(rng.integers(4, size=(4, n)))) for n in lengths]

    def work(x):
        visited = []

        def counted(ends, start, size):
            jax.debug.callback(lambda _: visited.append(size), start)
            return locate(ends, start, size)

        jax.clear_caches()
        with mock.patch.object(ragged, "locate", counted):
            kx.gram(kernel, x).block_until_ready()
        jax.effects_barrier()
        jax.clear_caches()
        return dictionary.PIECE * sum(visited)

    jax.block_until_ready([kx.gram(kernel, x) for x in samples])
    short, long = (warm_seconds(kx.gram, (kernel, x)) for x in samples)
    few, many = map(work, samples)
    met = long <= TIME_ALLOWANCE * 10 * short and many <= 11 * few
    return f"{seconds(short)} to {seconds(long)}; {few:,} to {many:,} entries visited", met
