"""Kernels that count the features two objects share, by 64-bit hashes of their content."""
