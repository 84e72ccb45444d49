"""Linear algebra on operators."""

from kernax.linalg._eigenpairs import Eigenpairs, leading_eigenpairs

__all__ = ["Eigenpairs", "leading_eigenpairs"]
