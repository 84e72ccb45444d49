"""The one seam for hardware.

Algorithms are written against the primitives here. Each has a plain form in documented JAX, which
is what a GPU or a TPU runs. Platforms differ in `sizes`, and in the replacements under `cpu/`
and `hopper/`.
"""
