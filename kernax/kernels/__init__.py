"""Kernels on vectors, strings, sets, graphs and models, and their algebra."""

from kernax.kernels._algebra import DirectSum, Exp, Power, Product, Scaled, Sum, TensorProduct
from kernax.kernels._columns import OnColumns
from kernax.kernels._convolution import Convolution, Sets, encode_sets
from kernax.kernels._dot_product import Constant, Linear, NeuralTangent, Polynomial, Tanimoto
from kernax.kernels._fisher import Fisher, fisher_information, fisher_score
from kernax.kernels._graphs.encoding import Graphs, encode_graphs
from kernax.kernels._graphs.laplacian import diffusion, laplacian_transform, regularized_laplacian
from kernax.kernels._graphs.random_walk import RandomWalk
from kernax.kernels._graphs.shortest_path import ShortestPath
from kernax.kernels._graphs.weisfeiler_lehman import WeisfeilerLehman
from kernax.kernels._kernel import Kernel
from kernax.kernels._lengthscale import median_lengthscale
from kernax.kernels._matern import Matern
from kernax.kernels._precomputed import Categorical, Precomputed
from kernax.kernels._separable import ANOVA, BSpline, Circle, Spline
from kernax.kernels._stationary import Gaussian, Laplacian, Periodic, RationalQuadratic
from kernax.kernels._strings.encoding import Strings, encode_strings
from kernax.kernels._strings.spectrum import Mismatch, Spectrum
from kernax.kernels._strings.subsequence import Subsequence
from kernax.kernels._transforms import Centered, Mapped, Normalized

__all__ = [
    "ANOVA",
    "BSpline",
    "Categorical",
    "Centered",
    "Circle",
    "Constant",
    "Convolution",
    "DirectSum",
    "Exp",
    "Fisher",
    "Gaussian",
    "Graphs",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mapped",
    "Matern",
    "Mismatch",
    "NeuralTangent",
    "Normalized",
    "OnColumns",
    "Periodic",
    "Polynomial",
    "Power",
    "Precomputed",
    "Product",
    "RandomWalk",
    "RationalQuadratic",
    "Scaled",
    "Sets",
    "ShortestPath",
    "Spectrum",
    "Spline",
    "Strings",
    "Subsequence",
    "Sum",
    "Tanimoto",
    "TensorProduct",
    "WeisfeilerLehman",
    "diffusion",
    "encode_graphs",
    "encode_sets",
    "encode_strings",
    "fisher_information",
    "fisher_score",
    "laplacian_transform",
    "median_lengthscale",
    "regularized_laplacian",
]
