"""Spectral clustering, and the graphs that it cuts."""
