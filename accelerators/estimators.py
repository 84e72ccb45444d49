"""The programs that the estimators of `kernax.sklearn` run on float64 input.

An estimator works in NumPy between its calls of the library, so it cannot be traced. It is fitted
on the CPU instead, and each call that it makes is kept as a program.
"""

import contextlib
import inspect
from unittest import mock

import jax
import numpy as np

import kernax.sklearn
from accelerators.programs import Program
from kernax import cluster, decomposition, regression, svm

NAMES = kernax.sklearn.__all__

_Y = np.arange(90) % 3
_X = 2 * np.eye(4)[_Y] + np.random.default_rng(0).normal(size=(90, 4))
_PREDICTIONS = "machine_decisions", "decision_function", "predict", "transform"


def programs_of(name):
    """The program of each public function that this estimator calls, by that function's name."""
    found, estimator = {}, getattr(kernax.sklearn, name)()

    def recorded(function):
        def call(*args, **kwargs):
            found.setdefault(function.__name__, _replay(function, args, kwargs))
            return function(*args, **kwargs)

        return call

    with contextlib.ExitStack() as patches:
        for package in (cluster, decomposition, regression, svm):
            for label, function in inspect.getmembers(package, inspect.isfunction):
                patches.enter_context(mock.patch.object(package, label, recorded(function)))
        estimator.fit(_X, _Y)
        if hasattr(estimator, "predict"):
            estimator.predict(_X)
    if not found:
        raise LookupError(f"{name} called none of the functions that are watched.")
    return found


def _replay(function, args, kwargs):
    """The call with its float arrays as arguments, and then what its model says of the points."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    floats = {i: a for i, a in enumerate(leaves) if getattr(a, "dtype", None) == np.float64}

    def call(floats):
        args, kwargs = tree.unflatten(floats.get(i, leaf) for i, leaf in enumerate(leaves))
        model = function(*args, **kwargs)
        methods = [getattr(model, name) for name in _PREDICTIONS if hasattr(model, name)]
        points = [a for a in args if getattr(a, "ndim", 0) == 2]
        return model, [method(x) for method in methods for x in points[:1]]

    return Program(call, (floats,), jax.config.jax_enable_x64)
