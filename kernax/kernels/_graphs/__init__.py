"""Kernels between graphs, and between the vertices of one graph."""
