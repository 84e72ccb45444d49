"""Support vector machines."""

from kernax.svm._calibration import CalibratedClassifier, calibrate
from kernax.svm._classification import nu_svc, svc
from kernax.svm._models import Classifier, Model, OneClass, Regressor
from kernax.svm._one_class import one_class
from kernax.svm._regression import nu_svr, svr
from kernax.svm._structured.fit import structured
from kernax.svm._structured.graphical import Chain, Multiclass, Tree
from kernax.svm._structured.model import StructuredModel
from kernax.svm._structured.structure import Structure

__all__ = [
    "CalibratedClassifier",
    "Chain",
    "Classifier",
    "Model",
    "Multiclass",
    "OneClass",
    "Regressor",
    "Structure",
    "StructuredModel",
    "Tree",
    "calibrate",
    "nu_svc",
    "nu_svr",
    "one_class",
    "structured",
    "svc",
    "svr",
]
