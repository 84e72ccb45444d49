"""Functions in a kernel's Hilbert space."""

from kernax.rkhs._function import Function, inner, norm

__all__ = ["Function", "inner", "norm"]
