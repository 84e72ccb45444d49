"""Least squares, kernel ridge regression, smoothers and Gaussian processes."""

from kernax.regression._gaussian_process import GaussianProcess, gaussian_process
from kernax.regression._kernel_ridge import kernel_ridge
from kernax.regression._laplace import GaussianProcessClassifier, gaussian_process_classifier
from kernax.regression._least_squares import LeastSquares, least_squares
from kernax.regression._nystrom_ridge import nystrom_ridge
from kernax.regression._ridge_model import KernelRidge
from kernax.regression._ridge_path import RidgePath, ridge_path
from kernax.regression._smoothing import Smoother, local_linear, nadaraya_watson

__all__ = [
    "GaussianProcess",
    "GaussianProcessClassifier",
    "KernelRidge",
    "LeastSquares",
    "RidgePath",
    "Smoother",
    "gaussian_process",
    "gaussian_process_classifier",
    "kernel_ridge",
    "least_squares",
    "local_linear",
    "nadaraya_watson",
    "nystrom_ridge",
    "ridge_path",
]
