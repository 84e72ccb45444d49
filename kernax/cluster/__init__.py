"""k-means, k-medoids and spectral clustering."""

from kernax.cluster._centers import KMeans, assign
from kernax.cluster._embedding import SpectralEmbedding, spectral_embedding
from kernax.cluster._graph import Graph
from kernax.cluster._kernel_graphs import landmark_graph, similarity_graph
from kernax.cluster._kmeans import kmeans, lloyd
from kernax.cluster._neighbors import neighbor_graph
from kernax.cluster._spectral import Spectral, spectral, suggest_n_clusters

__all__ = [
    "Graph",
    "KMeans",
    "Spectral",
    "SpectralEmbedding",
    "assign",
    "kmeans",
    "landmark_graph",
    "lloyd",
    "neighbor_graph",
    "similarity_graph",
    "spectral",
    "spectral_embedding",
    "suggest_n_clusters",
]
