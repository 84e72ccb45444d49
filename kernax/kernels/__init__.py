"""Kernels and their algebra."""

from kernax.kernels._algebra import DirectSum, Exp, Power, Product, Scaled, Sum, TensorProduct
from kernax.kernels._dot_product import Constant, Linear, Polynomial
from kernax.kernels._kernel import Kernel
from kernax.kernels._lengthscale import median_lengthscale
from kernax.kernels._matern import Matern
from kernax.kernels._precomputed import Precomputed
from kernax.kernels._separable import ANOVA, BSpline, Circle, Spline
from kernax.kernels._stationary import Gaussian, Laplacian, Periodic, RationalQuadratic
from kernax.kernels._transforms import Centered, Mapped, Normalized

__all__ = [
    "ANOVA",
    "BSpline",
    "Centered",
    "Circle",
    "Constant",
    "DirectSum",
    "Exp",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mapped",
    "Matern",
    "Normalized",
    "Periodic",
    "Polynomial",
    "Power",
    "Precomputed",
    "Product",
    "RationalQuadratic",
    "Scaled",
    "Spline",
    "Sum",
    "TensorProduct",
    "median_lengthscale",
]
