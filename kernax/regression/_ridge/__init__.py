"""Least squares and kernel ridge regression."""
