"""Linear algebra on operators."""

from kernax.linalg._eigenpairs import Eigenpairs, leading_eigenpairs
from kernax.linalg._linear_systems import Solution, conjugate_gradients
from kernax.linalg._pivoted_cholesky import PivotedCholesky, pivoted_cholesky

__all__ = [
    "Eigenpairs",
    "PivotedCholesky",
    "Solution",
    "conjugate_gradients",
    "leading_eigenpairs",
    "pivoted_cholesky",
]
