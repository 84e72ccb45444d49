"""A CPU's forms of the primitives of k-means."""
