"""Spectral clustering."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax
import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kernax import cluster
from kernax._core.inputs.arrays import ArrayLike, as_size
from kernax._core.inputs.checks import require_choice
from kernax._core.warn import warn
from kernax.cluster._internal import embed_to_cluster
from kernax.kernels._internal import gram
from kernax.sklearn._base import Estimator, as_count, require_square
from kernax.sklearn._kernels import Design, KernelLike, as_rows, design_of, input_types, on_pairs
from kernax.sklearn._kmeans import KMeans
from kernax.sklearn._layout import Layout, layout_of
from kernax.sklearn._parameters import check_n_jobs, is_verbose
from kernax.sklearn._warnings import ConvergenceWarning

_TOLERANCES: dict[type, float] = {np.float32: 1e-5, np.float64: 1e-9}
_MAX_ROTATIONS = 100
_MATRICES = ("precomputed", "precomputed_nearest_neighbors")


@dataclass(repr=False, eq=False)
class SpectralClustering(ClusterMixin, Estimator):
    """`kx.cluster.spectral_embedding` with the interface of `sklearn.cluster.SpectralClustering`.

    `affinity` may also be a kernax kernel. As in scikit-learn, and unlike `kx.cluster.spectral`,
    k-means runs on rows of the embedding that are not normalised. `eigen_solver` and `n_jobs` have
    no effect.

    >>> labels = SpectralClustering(2, random_state=0).fit_predict([[0], [1], [2], [5], [6]])
    >>> labels == labels[0]
    array([ True,  True,  True, False, False])
    """

    n_clusters: int = 8
    _: KW_ONLY
    eigen_solver: str | None = None
    n_components: int | None = None
    random_state: Any = None
    n_init: int = 10
    gamma: float = 1.0
    affinity: KernelLike = "rbf"
    n_neighbors: int = 10
    eigen_tol: str | float = "auto"
    assign_labels: str = "kmeans"
    degree: int = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    n_jobs: int | None = None
    verbose: bool = False

    @property
    def affinity_matrix_(self) -> Any:
        """The `(n, n)` affinities. A kernel's are computed when asked for: the fit needs none."""
        check_is_fitted(self)
        if not isinstance(design := self._fitted, Design):
            return self._fitted
        with design.layout.precision():
            return np.array(gram(design.kernel, design.points))[: design.n, : design.n]

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Embed the graph of `X`, and cluster the embedding."""
        X = self._training_data(X, ensure_min_samples=2)
        require_choice("assign_labels", self.assign_labels, ("kmeans", "discretize", "cluster_qr"))
        n = X.shape[0]
        k = as_count("n_clusters", self.n_clusters, n)
        width = k if self.n_components is None else as_count("n_components", self.n_components, n)
        if self.assign_labels != "kmeans" and width != k:
            raise ValueError(
                f"{self.assign_labels} makes a cluster of each component, so n_components must "
                f"equal n_clusters={k}, but is {width}."
            )
        X = X if self.affinity in _MATRICES else as_rows(X, self.affinity)
        layout = layout_of(X)
        self._say(f"embedding {n:,} points in {width} dimensions")
        with layout.precision():
            graph, weights, affinities = self._graph(X, layout)
            tol = _TOLERANCES[layout.dtype] if self.eigen_tol in ("auto", 0) else self.eigen_tol
            result = jax.device_get(embed_to_cluster(graph, weights, width, tol, self._advice()))
        if 1 < width < n and result.eigenvalues[-1] <= tol and not isinstance(affinities, Design):
            _warn_if_in_more_parts(affinities, width)
        embedding = result.embedding[:n].astype(np.float64)
        self._say(f"assigning labels by {self.assign_labels}")
        self.labels_ = self._labels(embedding / np.abs(embedding).max(), k)
        self._fitted = affinities
        return self

    def _check_unused(self) -> None:
        if self.eigen_solver is not None:
            require_choice("eigen_solver", self.eigen_solver, ("arpack", "lobpcg", "amg"))
        check_n_jobs(self.n_jobs)

    def _say(self, stage: str) -> None:
        if is_verbose(self.verbose):
            print(f"SpectralClustering: {stage}", flush=True)

    def _graph(self, X: Any, layout: Layout) -> tuple[Any, np.ndarray | None, Any]:
        """The graph without self-loops, its weights if it is a matrix, and the affinities."""
        n, affinity = X.shape[0], on_pairs(self.affinity, self.kernel_params)
        weights = layout.weights(np.ones(n))
        if affinity in _MATRICES:
            require_square(X)
            if affinity == "precomputed_nearest_neighbors":
                X = _among_nearest(X, as_count("n_neighbors", self.n_neighbors, n))
            edges = (X + X.T) / 2  # As scikit-learn does, for the likes of `kneighbors_graph`.
            if sparse.issparse(X):  # Its edges shape the program, so padding would save nothing.
                return sparse.triu(edges, 1) + sparse.tril(edges, -1), None, X
            matrix = layout.square(edges)
            np.fill_diagonal(matrix, 0)
            return matrix, weights, X
        if affinity == "nearest_neighbors":
            # scikit-learn counts a point among its own neighbours.
            others = as_size("n_neighbors", self.n_neighbors, minimum=2) - 1
            as_count("n_neighbors", self.n_neighbors, n)
            graph: Any = cluster.neighbor_graph(layout.points(X), others, weights=weights)
            return graph, None, _connectivity(np.asarray(graph.neighbors)[:, :n])
        design = design_of(self, X, affinity, self.gamma)
        return cluster.similarity_graph(design.kernel, design.points, weights=weights), None, design

    def _advice(self) -> str:
        remedy = "Standardise the features, or change gamma or the kernel's width"
        if self.affinity in ("nearest_neighbors", "precomputed_nearest_neighbors"):
            remedy = "Raise n_neighbors"
        elif self.affinity == "precomputed":
            remedy = "Compute the affinities with a kernel of another width"
        return (
            "The graph falls into more parts than there are clusters, or nearly so, or its edges "
            f"are all alike. {remedy}, or change n_clusters."
        )

    def _labels(self, embedding: np.ndarray, k: int) -> np.ndarray:
        if self.assign_labels == "kmeans":
            random_state = check_random_state(self.random_state)
            means = KMeans(k, n_init=self.n_init, verbose=self.verbose, random_state=random_state)
            return means.fit(embedding).labels_
        if self.assign_labels == "cluster_qr":
            return np.abs(embedding @ _pivoted_rotation(embedding)).argmax(axis=1)
        return _discretize(embedding)

    def _input_types(self) -> Any:
        return input_types(self.affinity)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.affinity in _MATRICES
        return tags


def _warn_if_in_more_parts(affinities: Any, width: int) -> None:
    """Any grouping of the parts cuts no edge, so the answer is right, but one of many."""
    if connected_components(affinities > 0, return_labels=False) > width:
        warn(
            f"The graph falls into more than {width} parts, so which of them share a cluster is "
            "arbitrary. Raise n_clusters, or give the graph more edges.",
            ConvergenceWarning,
        )


def _among_nearest(distances: Any, n_neighbors: int) -> Any:
    """`_connectivity` from distances, of which a sparse matrix holds only the candidates."""
    search = NearestNeighbors(n_neighbors=n_neighbors, metric="precomputed").fit(distances)
    chosen = search.kneighbors_graph(distances)
    return (chosen + chosen.T) / 2


def _connectivity(neighbors: np.ndarray) -> Any:
    """1 between points that choose each other, themselves included, and ½ if only one does."""
    n = neighbors.shape[1]
    chosen = np.vstack([np.arange(n), neighbors]).ravel()
    halves = sparse.csr_matrix((np.full(len(chosen), 0.5), (np.arange(len(chosen)) % n, chosen)))
    return halves + halves.T


def _pivoted_rotation(embedding: np.ndarray) -> np.ndarray:
    """The rotation that best aligns the axes with the k most independent rows.

    See Damle, Minden and Ying, Information and Inference 8 (2019).
    """
    pivots = scipy.linalg.qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return scipy.linalg.polar(embedding[pivots].T)[0]


def _discretize(embedding: np.ndarray) -> np.ndarray:
    """The partition nearest to a rotation of the rows' directions. See Yu and Shi, ICCV 2003."""
    for axis in (0, 1):
        lengths = np.linalg.norm(embedding, axis=axis, keepdims=True)
        embedding = embedding / np.where(lengths > 0, lengths, 1)
    labels = (embedding @ _pivoted_rotation(embedding)).argmax(axis=1)
    for _ in range(_MAX_ROTATIONS):
        sums = embedding.T @ np.eye(embedding.shape[1])[labels]
        old, labels = labels, (embedding @ scipy.linalg.polar(sums)[0]).argmax(axis=1)
        if (labels == old).all():
            break
    return labels
