"""The primitives of k-means: the nearest centre, sums by label, and trials of seeds."""
