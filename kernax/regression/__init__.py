"""Least squares, kernel ridge regression, smoothers and Gaussian processes."""

from kernax.regression._gaussian_process.classification import (
    GaussianProcessClassifier,
    gaussian_process_classifier,
)
from kernax.regression._gaussian_process.regression import GaussianProcess, gaussian_process
from kernax.regression._ridge.fit import kernel_ridge
from kernax.regression._ridge.least_squares import LeastSquares, least_squares
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.nystrom import nystrom_ridge
from kernax.regression._ridge.path import RidgePath, ridge_path
from kernax.regression._smoothing.fit import Smoother, local_linear, nadaraya_watson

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
