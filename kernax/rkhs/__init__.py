"""Functions in a kernel's Hilbert space, and explicit feature maps."""

from kernax.rkhs._fourier import FourierFeatures, fourier_features
from kernax.rkhs._function import Function
from kernax.rkhs._geometry import distance, inner, mean_embedding, norm, value_bound
from kernax.rkhs._mercer import Mercer, mercer
from kernax.rkhs._nystrom import NystromFeatures, nystrom_features
from kernax.rkhs._polynomial import polynomial_features
from kernax.rkhs._spectral_density import spectral_density

__all__ = [
    "FourierFeatures",
    "Function",
    "Mercer",
    "NystromFeatures",
    "distance",
    "fourier_features",
    "inner",
    "mean_embedding",
    "mercer",
    "norm",
    "nystrom_features",
    "polynomial_features",
    "spectral_density",
    "value_bound",
]
