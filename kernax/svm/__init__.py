"""Support vector machines."""

from kernax.svm._calibration import CalibratedClassifier, calibrate
from kernax.svm._classification import nu_svc, svc
from kernax.svm._models import Classifier, Model, OneClass, Regressor
from kernax.svm._one_class import one_class
from kernax.svm._regression import nu_svr, svr

__all__ = [
    "CalibratedClassifier",
    "Classifier",
    "Model",
    "OneClass",
    "Regressor",
    "calibrate",
    "nu_svc",
    "nu_svr",
    "one_class",
    "svc",
    "svr",
]
