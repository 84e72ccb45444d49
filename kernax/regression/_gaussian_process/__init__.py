"""Gaussian processes, for regression and for classification."""
