"""Kernels between strings."""
