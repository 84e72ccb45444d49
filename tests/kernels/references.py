"""Kernels on strings and graphs by enumeration and dense solves, straight from the definitions."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph

import kernax as kx


def dot(a, b):
    return sum(value * b[key] for key, value in a.items() if key in b)


def substrings(text, length):
    return Counter(tuple(text[i : i + length]) for i in range(len(text) - length + 1))


def spectrum(a, b, length):
    return dot(substrings(a, length), substrings(b, length))


def mismatch(a, b, length, mismatches, alphabet):
    words = np.array(list(itertools.product(alphabet, repeat=length)))

    def features(text):
        near = (
            (words != [u]).sum(axis=1) <= mismatches for u in substrings(text, length).elements()
        )
        return sum(near, np.zeros(len(words), int))

    return features(a) @ features(b)


def subsequences(text, length, decay):
    features = Counter()
    for places in itertools.combinations(range(len(text)), length):
        features[tuple(text[i] for i in places)] += decay ** (places[-1] - places[0] + 1)
    return features


def subsequence(a, b, length, decay):
    return dot(subsequences(a, length, decay), subsequences(b, length, decay))


class Graph(NamedTuple):
    adjacency: np.ndarray
    labels: Any = None
    edge_labels: Any = None


def random_graph(rng, n, *, n_labels=2, degree=2.5):
    def symmetric(matrix):
        return np.triu(matrix, 1) + np.triu(matrix, 1).T

    edges = rng.uniform(size=(n, n)) < degree / max(n, 1)
    adjacency = symmetric(edges * rng.uniform(0.5, 1.2, (n, n)))
    return Graph(adjacency, rng.integers(n_labels, size=n), symmetric(rng.integers(2, size=(n, n))))


def keeping(graph, *parts):
    return Graph(
        graph.adjacency if "weights" in parts else np.sign(graph.adjacency),
        *(getattr(graph, part) if part in parts else None for part in ("labels", "edge_labels")),
    )


def encode(graphs):
    adjacencies, *labels = (None if x[0] is None else x for x in zip(*graphs, strict=True))
    return kx.kernels.encode_graphs(adjacencies, labels[0], edge_labels=labels[1])


def _filled(graph):
    n = len(graph.adjacency)
    labels = np.zeros(n, int) if graph.labels is None else graph.labels
    edge_labels = np.zeros((n, n), int) if graph.edge_labels is None else graph.edge_labels
    return graph.adjacency, labels, edge_labels


def subtrees(graph, depth):
    adjacency, colors, edge_labels = _filled(graph)
    colors, features = [(int(color),) for color in colors], Counter()
    for level in range(depth + 1):
        features.update((level, color) for color in colors)
        colors = [
            (colors[u], *sorted((edge_labels[u, v], colors[v]) for v in np.flatnonzero(row)))
            for u, row in enumerate(adjacency)
        ]
    return features


def weisfeiler_lehman(a, b, depth):
    return dot(subtrees(a, depth), subtrees(b, depth))


def paths(graph):
    adjacency, labels, _ = _filled(graph)
    lengths = csgraph.shortest_path(adjacency, unweighted=True) if len(labels) else adjacency
    u, v = np.nonzero((lengths > 0) & (lengths < np.inf))
    return Counter(zip(labels[u].tolist(), labels[v].tolist(), lengths[u, v].tolist(), strict=True))


def shortest_path(a, b):
    return dot(paths(a), paths(b))


def product_graph(a, b):
    (first, labels, edge_labels), (second, others, other_edges) = _filled(a), _filled(b)
    u, v = np.nonzero(labels[:, None] == others[None, :])
    ours, theirs = np.ix_(u, u), np.ix_(v, v)
    return first[ours] * second[theirs] * (edge_labels[ours] == other_edges[theirs])


def random_walk(a, b, decay):
    product = product_graph(a, b)
    return np.linalg.solve(np.eye(len(product)) - decay * product, np.ones(len(product))).sum()


def read_graphs(data):
    """The graphs of a data set, with their vertex labels."""
    owners, edges = data["graph_of_node"].astype(int), data["edges"].astype(int)
    starts = np.searchsorted(owners, np.arange(len(data["y"]) + 1))
    graphs = []
    for start, end in itertools.pairwise(starts):
        adjacency = np.zeros((end - start,) * 2)
        adjacency[*(edges[(edges[:, 0] >= start) & (edges[:, 0] < end)] - start).T] = 1
        graphs.append(Graph(adjacency, data["node_labels"][start:end]))
    return graphs
