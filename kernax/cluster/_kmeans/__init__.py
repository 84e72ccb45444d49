"""k-means: by Lloyd's iteration, from a stream, and in a kernel's feature space."""
