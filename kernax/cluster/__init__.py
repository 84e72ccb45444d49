"""k-means, k-medoids and spectral clustering."""

from kernax.cluster._kmeans.fit import kmeans, lloyd
from kernax.cluster._kmeans.kernel_kmeans import KernelKMeans, kernel_kmeans
from kernax.cluster._kmeans.model import KMeans, SphericalKMeans, assign
from kernax.cluster._kmeans.online import macqueen, minibatch_kmeans, update
from kernax.cluster._kmeans.seeding import (
    seed_density,
    seed_first,
    seed_forgy,
    seed_furthest_first,
    seed_intelligent,
    seed_kmeans_plus_plus,
    seed_random_partition,
    seed_subset_furthest_first,
)
from kernax.cluster._medoids.fit import clara, clarans, kmedoids, pam
from kernax.cluster._medoids.model import KMedoids
from kernax.cluster._nearest import Neighbors, nearest
from kernax.cluster._scores import adjusted_rand_index, normalized_mutual_information, silhouette
from kernax.cluster._spectral.cuts import (
    RecursiveSpectral,
    laplacian,
    normalized_cut,
    recursive_spectral,
)
from kernax.cluster._spectral.embedding import SpectralEmbedding, spectral_embedding
from kernax.cluster._spectral.fit import Spectral, spectral, suggest_n_clusters
from kernax.cluster._spectral.graph import Graph
from kernax.cluster._spectral.kernel_graphs import landmark_graph, similarity_graph
from kernax.cluster._spectral.neighbors import neighbor_graph

__all__ = [
    "Graph",
    "KMeans",
    "KMedoids",
    "KernelKMeans",
    "Neighbors",
    "RecursiveSpectral",
    "Spectral",
    "SpectralEmbedding",
    "SphericalKMeans",
    "adjusted_rand_index",
    "assign",
    "clara",
    "clarans",
    "kernel_kmeans",
    "kmeans",
    "kmedoids",
    "landmark_graph",
    "laplacian",
    "lloyd",
    "macqueen",
    "minibatch_kmeans",
    "nearest",
    "neighbor_graph",
    "normalized_cut",
    "normalized_mutual_information",
    "pam",
    "recursive_spectral",
    "seed_density",
    "seed_first",
    "seed_forgy",
    "seed_furthest_first",
    "seed_intelligent",
    "seed_kmeans_plus_plus",
    "seed_random_partition",
    "seed_subset_furthest_first",
    "silhouette",
    "similarity_graph",
    "spectral",
    "spectral_embedding",
    "suggest_n_clusters",
    "update",
]
