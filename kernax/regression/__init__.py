"""Least squares, kernel ridge regression, smoothers and Gaussian processes."""

from kernax.regression._gaussian_process.classification import (
    GaussianProcessClassifier,
    gaussian_process_classifier,
)
from kernax.regression._gaussian_process.draws import Draws
from kernax.regression._gaussian_process.iterative import (
    IterativeGaussianProcess,
    iterative_gaussian_process,
)
from kernax.regression._gaussian_process.model import Process
from kernax.regression._gaussian_process.regression import GaussianProcess, gaussian_process
from kernax.regression._gaussian_process.sparse import (
    SparseGaussianProcess,
    sparse_gaussian_process,
)
from kernax.regression._ridge.fit import kernel_ridge
from kernax.regression._ridge.least_squares import LeastSquares, least_squares
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.nystrom import nystrom_ridge
from kernax.regression._ridge.path import RidgePath, ridge_path
from kernax.regression._smoothing.fit import Smoother, local_linear, nadaraya_watson

__all__ = [
    "Draws",
    "GaussianProcess",
    "GaussianProcessClassifier",
    "IterativeGaussianProcess",
    "KernelRidge",
    "LeastSquares",
    "Process",
    "RidgePath",
    "Smoother",
    "SparseGaussianProcess",
    "gaussian_process",
    "gaussian_process_classifier",
    "iterative_gaussian_process",
    "kernel_ridge",
    "least_squares",
    "local_linear",
    "nadaraya_watson",
    "nystrom_ridge",
    "ridge_path",
    "sparse_gaussian_process",
]
