"""What other packages may import from this one, beside its public names."""

from kernax.regression._ridge.fit import solve_ridge
from kernax.regression._ridge.problem import rounding_advice
