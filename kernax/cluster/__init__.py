"""k-means, k-medoids and spectral clustering."""

from kernax.cluster._centers import KMeans, assign
from kernax.cluster._cuts import RecursiveSpectral, laplacian, normalized_cut, recursive_spectral
from kernax.cluster._embedding import SpectralEmbedding, spectral_embedding
from kernax.cluster._graph import Graph
from kernax.cluster._kernel_graphs import landmark_graph, similarity_graph
from kernax.cluster._kernel_kmeans import KernelKMeans, kernel_kmeans
from kernax.cluster._kmeans import kmeans, lloyd
from kernax.cluster._kmedoids import clara, clarans, kmedoids, pam
from kernax.cluster._medoids import KMedoids
from kernax.cluster._neighbors import neighbor_graph
from kernax.cluster._online import macqueen, minibatch_kmeans, update
from kernax.cluster._scores import adjusted_rand_index, normalized_mutual_information, silhouette
from kernax.cluster._seeding import (
    seed_density,
    seed_first,
    seed_forgy,
    seed_furthest_first,
    seed_intelligent,
    seed_kmeans_plus_plus,
    seed_random_partition,
    seed_subset_furthest_first,
)
from kernax.cluster._spectral import Spectral, spectral, suggest_n_clusters

__all__ = [
    "Graph",
    "KMeans",
    "KMedoids",
    "KernelKMeans",
    "RecursiveSpectral",
    "Spectral",
    "SpectralEmbedding",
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
