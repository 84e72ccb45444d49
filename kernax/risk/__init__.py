"""Losses, risks and their minimisation."""

from kernax.risk._losses import (
    Absolute,
    EpsilonInsensitive,
    Exponential,
    Hinge,
    Huber,
    Logistic,
    Loss,
    MarginLoss,
    Pinball,
    Softmax,
    Squared,
    ZeroOne,
)
from kernax.risk._minimize import minimize
from kernax.risk._models import Classifier, Regressor
from kernax.risk._risks import bayes_risk, bayes_rule, empirical_risk
from kernax.risk._tune import Tuned, tune

__all__ = [
    "Absolute",
    "Classifier",
    "EpsilonInsensitive",
    "Exponential",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "MarginLoss",
    "Pinball",
    "Regressor",
    "Softmax",
    "Squared",
    "Tuned",
    "ZeroOne",
    "bayes_risk",
    "bayes_rule",
    "empirical_risk",
    "minimize",
    "tune",
]
