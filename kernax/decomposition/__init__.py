"""Decompositions in a kernel's feature space."""

from kernax.decomposition._kernel_pca import KernelPCA, kernel_pca

__all__ = ["KernelPCA", "kernel_pca"]
