"""Graph kernels against enumeration and solves on the product graph."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.feature_extraction import DictVectorizer

import kernax as kx
from kernax import kernels as k
from kernax.kernels import encode_graphs
from tests.kernels import references as by_hand
from tests.kernels.references import Graph

COMPLETE = 1 - np.eye(6)
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


def renumbered(graph, rng):
    order = rng.permutation(len(graph.adjacency))
    return Graph(graph.adjacency[np.ix_(order, order)], graph.labels[order])


def sparse_gram(bags):
    features = DictVectorizer(sort=False).fit_transform(bags)
    return (features @ features.T).toarray()


@pytest.fixture(scope="module")
def molecules(dataset):
    """MUTAG, PTC_MR and ENZYMES as one list, so that they share a compiled program."""
    graphs = [g for n in ("mutag", "ptc_mr", "enzymes") for g in by_hand.read_graphs(dataset(n))]
    rng = np.random.default_rng(0)
    return graphs, [renumbered(graph, rng) for graph in graphs]


def test_weisfeiler_lehman_gives_the_known_sums(molecules):
    matrix, again = (kx.gram(k.WeisfeilerLehman(3), by_hand.encode(g)) for g in molecules)
    parts = [np.asarray(matrix, int)[a:b, a:b] for a, b in ((0, 188), (188, 532), (532, None))]
    assert [part.sum() for part in parts] == [9_991_994, 15_066_732, 196_811_232]
    assert_array_equal(parts[0], sparse_gram([by_hand.subtrees(g, 3) for g in molecules[0][:188]]))
    assert_array_equal(again, matrix)


def test_shortest_paths_in_molecules(molecules):
    expected = sparse_gram([by_hand.paths(graph) for graph in molecules[0]])
    for graphs in molecules:
        assert_allclose(kx.gram(k.ShortestPath(), by_hand.encode(graphs)), expected, rtol=1e-7)


@pytest.mark.parametrize("parts", [(), ("labels",)])
@pytest.mark.slow(unless=["parts0"])
def test_random_walks_in_molecules(molecules, parts):
    graphs, others = ([by_hand.keeping(g, *parts) for g in some[::15]] for some in molecules)
    kernel, x = k.RandomWalk(0.03), by_hand.encode(graphs)
    # Equal sets compute half of the matrix and mirror it.
    matrix, again = kx.gram(kernel, x, x), kx.gram(kernel, by_hand.encode(others), x)
    assert_allclose(again, matrix, rtol=1e-5)
    for i, j in np.random.default_rng(0).integers(len(graphs), size=(25, 2)):
        assert_allclose(matrix[i, j], by_hand.random_walk(graphs[i], graphs[j], 0.03), rtol=1e-5)


def test_a_large_graph_beside_small_ones():
    rng = np.random.default_rng(0)
    graphs = [by_hand.random_graph(rng, n, n_labels=3) for n in (150, 4, 9)]
    graphs = [by_hand.keeping(graph, "labels") for graph in graphs]
    graphs += [
        Graph(nx.to_numpy_array(nx.path_graph(140)), np.zeros(140, int)),
        Graph(nx.to_numpy_array(nx.star_graph(40)), np.arange(41) % 3),
        Graph(nx.to_numpy_array(nx.cycle_graph(12)), np.arange(12)),  # More kinds than paths.
    ]
    expected = sparse_gram([by_hand.paths(graph) for graph in graphs])
    matrix = kx.gram(k.ShortestPath(), by_hand.encode(graphs))
    assert_array_equal(matrix, expected)


@pytest.mark.parametrize(
    ("kernel", "value"),
    [(k.RandomWalk(0.1), 6), (k.WeisfeilerLehman(2), 18), (k.ShortestPath(), 0)],
)
def test_edgeless_graphs(kernel, value):
    x = encode_graphs([np.zeros((2, 2)), np.zeros((3, 3))])
    assert kernel(x[0], x[1]) == value


@pytest.mark.parametrize("labels", [None, [[0] * 6, [0] * 3]])
def test_a_divergent_walk_is_refused(labels):
    x = encode_graphs([COMPLETE, PATH], labels)
    for decay in (0.1, 0.04):
        with pytest.raises(ValueError, match=r"diverges on x\[0\].*0.0396 is safe"):
            jax.jit(lambda d=decay: kx.gram(k.RandomWalk(d), x))()
    decays = np.float32([0.02, 0.04, 0.1, np.nan])
    matrices = jax.vmap(lambda decay: kx.gram(k.RandomWalk(decay), x))(decays)
    assert_allclose(matrices[:, 0, 0], [72, np.nan, np.nan, np.nan], rtol=1e-6)
    alone = [by_hand.random_walk(Graph(PATH), Graph(PATH), decay) for decay in decays[:3]]
    assert_allclose(matrices[:3, 1, 1], alone, rtol=1e-6)


@pytest.mark.parametrize(("double", "tol"), [(False, 1e-4), (True, 1e-11)])
@pytest.mark.parametrize("labelled", [False, True])
def test_a_walk_close_to_diverging(labelled, double, tol):
    shapes = nx.path_graph(20), nx.star_graph(4), nx.cycle_graph(5), nx.path_graph(2)
    graphs = [
        Graph(nx.to_numpy_array(g), np.zeros(len(g), int) if labelled else None) for g in shapes
    ]
    decay = float(np.float32(0.995 / 4))
    with jax.enable_x64(double):
        matrix = kx.gram(k.RandomWalk(decay), by_hand.encode(graphs))
    expected = [[by_hand.random_walk(a, b, decay) for b in graphs] for a in graphs]
    assert_allclose(matrix, expected, rtol=tol)


def test_all_forms_of_a_graph_encode_alike():
    graph = nx.Graph()
    graph.add_nodes_from([("b", {"atom": "C"}), ("a", {"atom": "Cl"}), ("c", {"atom": "C"})])
    graph.add_edge("c", "a", bond=2, weight=0.5)
    graph.add_edge("b", "a", bond=1)
    weights, bonds = PATH * [[1, 1, 0], [1, 0, 0.5], [0, 0.5, 0]], PATH * [[1], [1], [2]]
    bonds[1, 2] = 2
    # With a stored zero, and an entry in two parts.
    entries = sparse.coo_array(
        ([0.5, 0.5, 0, 1, 0.25, 0.75], ([2, 1, 0, 0, 1, 1], [1, 2, 2, 1, 0, 0]))
    )
    expected = encode_graphs(weights[None], [["C", "Cl", "C"]], edge_labels=bonds[None])
    for actual in (
        encode_graphs([graph], "atom", edge_labels="bond"),
        encode_graphs([graph], [{"a": "Cl", "b": "C", "c": "C"}], edge_labels=[bonds.tolist()]),
        encode_graphs(
            [entries], [np.array(["C", "Cl", "C"])], edge_labels=[sparse.csr_matrix(bonds)]
        ),
        encode_graphs([weights.tolist()], [("C", "Cl", "C")], edge_labels=[{(0, 1): 1, (2, 1): 2}]),
    ):
        jax.tree.map(assert_array_equal, actual, expected)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: encode_graphs([PATH, np.triu(PATH)]), ValueError, r"\[1\] must be symmetric"),
        (lambda: encode_graphs([[[0, 1], [2, 0]]]), ValueError, "must be symmetric"),
        (lambda: encode_graphs([nx.DiGraph([(0, 1), (1, 2), (2, 0)])]), ValueError, "symmetric"),
        (lambda: encode_graphs([-PATH]), ValueError, "at least 0"),
        (lambda: encode_graphs([PATH * np.nan]), ValueError, "finite"),
        (lambda: encode_graphs(PATH), ValueError, "single graph in a list"),
        (lambda: encode_graphs(nx.path_graph(2)), TypeError, "single graph in a list"),
        (lambda: encode_graphs([PATH], [[0, 1]]), ValueError, "each of its graph's 3 vertices"),
        (lambda: encode_graphs([PATH], [np.eye(3)]), TypeError, "one-hot"),
        (lambda: encode_graphs([PATH, PATH], ["abc"]), ValueError, "each of the 2 graphs"),
        (lambda: encode_graphs([nx.path_graph(2)], "atom"), ValueError, "lacks it"),
        (lambda: encode_graphs([PATH], edge_labels=[np.triu(PATH)]), ValueError, "symmetric"),
        (lambda: encode_graphs([PATH], edge_labels=[{(0, 1): 1}]), ValueError, "every edge"),
        (lambda: kx.gram(k.ShortestPath(), encode_graphs([2 * PATH])), ValueError, "weights"),
        (lambda: kx.gram(k.ShortestPath(), PATH), TypeError, "encode_graphs"),
        (
            lambda: kx.gram(
                k.ShortestPath(), encode_graphs([PATH]), encode_graphs([PATH], ["abc"])
            ),
            ValueError,
            "encoded alike",
        ),
        (lambda: k.diffusion(np.triu(PATH), 1.0), ValueError, "symmetric"),
        (lambda: k.diffusion(-PATH, 1.0), ValueError, "at least 0"),
        (lambda: k.regularized_laplacian(PATH, -1.0), ValueError, "strength"),
        (lambda: k.laplacian_transform(PATH, lambda v: 1 - v), ValueError, "at least 0"),
    ],
)
def test_bad_input_is_refused(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_kernels_on_one_graph():
    graph = nx.karate_club_graph()
    graph.add_node("alone")
    laplacian, scaled = nx.laplacian_matrix(graph), nx.normalized_laplacian_matrix(graph)
    inverse = np.linalg.inv(np.eye(35) + 0.3 * laplacian.toarray())
    assert_allclose(k.regularized_laplacian(graph, 0.3).matrix, inverse, atol=2e-6)
    heat = k.diffusion(nx.adjacency_matrix(graph), 2.0, normalized=True)
    assert_allclose(heat.matrix, linalg.expm(-2 * scaled.toarray()), atol=2e-6)
    commute = k.laplacian_transform(graph, pseudo_inverse)
    assert_allclose(commute.matrix, np.linalg.pinv(laplacian.toarray(), 1e-10), atol=2e-5)
    # In the end, heat spreads evenly over each component.
    late = linalg.block_diag(np.full((34, 34), 1 / 34), 1)
    assert_allclose(k.diffusion(graph, 1e9, normalized=False).matrix, late, atol=2e-6)


def pseudo_inverse(values):
    return jnp.where(values > 0, 1 / values, 0)


def chain(weights):
    return np.diag(weights, 1) + np.diag(weights, -1)


@pytest.mark.slow(unless=["600"])
@pytest.mark.parametrize("n", [600, 2000])
def test_the_pseudo_inverse_of_a_long_path(n):
    def corner(path):
        return k.laplacian_transform(path, pseudo_inverse).matrix[0, 0]

    path = chain(np.ones(n - 1))
    assert_allclose(corner(path), (n - 1) * (2 * n - 1) / (6 * n), rtol=1e-5)
    assert np.isnan(jax.jit(corner)(path))


def test_an_eigenvalue_that_float32_hides_is_found_or_refused():
    weak = chain([1, 1e-7, 1])
    traced = jax.jit(lambda weights, time: k.diffusion(weights, time).matrix)
    of_time = jax.jit(lambda time: k.diffusion(weak, time).matrix)
    for time in (1.0, 1e7):
        expected = linalg.expm(time * (weak - np.diag(weak.sum(1))))
        assert_allclose(k.diffusion(weak, time).matrix, expected, atol=3e-6)
        assert_allclose(of_time(time), expected, atol=3e-6)
        assert_allclose(traced(weak, time), expected if time == 1 else np.nan, atol=3e-6)
    # Without that edge the same eigenvalue is exactly 0.
    assert_allclose(
        traced(chain([1, 0, 1]), 1e7), np.kron(np.eye(2), np.full((2, 2), 0.5)), 0, 1e-6
    )
    with pytest.raises(kx.NumericalError, match="weak edge"):
        k.laplacian_transform(chain([1, 1e-20, 1]), pseudo_inverse)
    with pytest.raises(kx.NumericalError, match="jax_enable_x64"):
        jax.grad(lambda weights: k.diffusion(weights, 1e7).matrix[0, 3])(weak)


@pytest.mark.parametrize("names", [[0, 1, 2, 3], [1, 2, 3, 4], [-5, 7, 20_000_000, 20_000_001]])
def test_integer_vertices_are_known_by_name(names, tmp_path):
    a, b, c, d = names
    graph, path = nx.Graph([(d, c), (a, b), (b, c)]), chain(np.ones(3))
    expected, points = linalg.expm(path - np.diag(path.sum(1))), np.array(names)
    table = nx.to_pandas_adjacency(graph).iloc[:, ::-1]
    for kernel in (k.diffusion(graph, 1.0), k.diffusion(table, 1.0)):
        assert_allclose(kx.gram(kernel, points), expected, atol=1e-6)
        assert_allclose(kx.gram_diagonal(kernel, points), np.diag(expected), atol=1e-6)
    kx.save(tmp_path / "kernel", kernel)
    assert_allclose(jax.jit(kx.gram)(kx.load(tmp_path / "kernel"), points), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"x\[0\] is 5"):
        kx.gram(kernel, [5])
    assert np.isnan(jax.jit(kx.gram)(kernel, np.array([5]))).all()


def test_labels_follow_their_vertices():
    graph, path = nx.Graph([(3, 2), (0, 1), (1, 2)]), chain(np.ones(3))
    bonds, degrees = chain([1, 2, 3]), [1, 2, 2, 1]
    expected = encode_graphs([path], ["abcd"], edge_labels=[bonds])
    series = pd.Series(list("dcab"), index=list(graph))
    for labels in (list("abcd"), series, list(series.items())):
        actual = encode_graphs([graph], [labels], edge_labels=[bonds])
        jax.tree.map(assert_array_equal, actual, expected)
    for some in (graph, path):
        actual = encode_graphs([some], [graph.degree])
        jax.tree.map(assert_array_equal, actual, encode_graphs([path], [degrees]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: encode_graphs([nx.Graph([(3, 1), (1, 2)])], ["abc"]), "Pass a dict"),
        (lambda: encode_graphs([nx.Graph([(1, 0)])], [{1: "a", 0: "b"}.values()]), "Pass a dict"),
        (lambda: encode_graphs([PATH], [[0.1, 0.2, 0.3]]), "real number"),
        (lambda: k.diffusion(nx.Graph([("a", 0)]), 1.0), "Number them from 0"),
        (lambda: k.diffusion(nx.Graph([(0, 2**40)]), 1.0), "Number them from 0"),
    ],
)
def test_what_has_no_clear_meaning_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_gradient_in_an_edge_weight_at_repeated_eigenvalues():
    edge = np.zeros((6, 6))
    edge[0, 1] = edge[1, 0] = 1

    def laplacian(adjacency):
        return np.diag(adjacency.sum(1)) - adjacency

    slope = jax.jacrev(lambda w: k.diffusion(COMPLETE + w * edge, 0.3).matrix)(0.0)
    _, expected = linalg.expm_frechet(-0.3 * laplacian(COMPLETE), -0.3 * laplacian(edge))
    assert_allclose(slope, expected, atol=1e-6)


def test_the_mixed_derivative_in_a_weight_and_the_time_at_repeated_eigenvalues():
    edge = np.pad([[0.0, 1], [1, 0]], (0, 4))
    laplacian, change = (np.diag(a.sum(1)) - a for a in (COMPLETE, edge))

    def in_weight(time):
        return jax.jacfwd(lambda w: k.diffusion(COMPLETE + w * edge, time).matrix)(0.0)

    # The two Laplacians commute.
    expected = (0.3 * laplacian - np.eye(6)) @ change @ linalg.expm(-0.3 * laplacian)
    assert_allclose(jax.jit(jax.jacfwd(in_weight))(0.3), expected, atol=2e-6)
