"""Fused kernels for NVIDIA's Hopper cards, in Pallas Mosaic GPU. A CPU interprets them.

Each replaces one primitive. It takes the plain form first, and leaves to it what it cannot do.
"""
