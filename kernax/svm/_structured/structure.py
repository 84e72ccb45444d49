"""What the structured SVM must know about a set of outputs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.inputs.weights import clean_rows
from kernax._core.record import Record, static


class Structure(Record):
    """A set of outputs. Subclass it and define `features`, `loss` and `argmax` for one example.

    The joint features of an input x and an output y are φ(x) ⊗ `features(y)`, where φ is the
    kernel's feature map. So the model gives x a score for each feature, and the score of y is
    ⟨scores, features(y)⟩. See Tsochantaridis, Joachims, Hofmann and Altun, JMLR 6 (2005).

    >>> class Tags(kx.svm.Structure):
    ...     def features(self, y):
    ...         return y
    ...     def loss(self, truth, y):
    ...         return jnp.sum(truth != y)
    ...     def argmax(self, scores, truth):
    ...         bonus = 0 if truth is None else 1 - 2 * truth
    ...         return (scores + bonus > 0).astype(int)
    >>> Tags().argmax(jnp.array([0.5, -2.0]), jnp.array([1, 0]))
    Array([0, 0], dtype=int32)
    """

    def features(self, y: Any) -> Any:
        """The features of one output.

        Shape `(k,)` if an input is one point, or `(T, k)` if it is T points, its sites, for which
        the joint features are Σₜ φ(xₜ) ⊗ features[t]. A pair `(features, shared)` adds an array of
        features that do not involve the input, such as the counts of transitions.
        """
        raise NotImplementedError(f"{type(self).__name__} must define features(self, y).")

    def loss(self, truth: Any, y: Any) -> jax.Array:
        """The cost of answering `y`: at least 0, and 0 for `truth` itself."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(self, truth, y).")

    def argmax(self, scores: Any, truth: Any) -> Any:
        """The y with the largest ⟨scores, features(y)⟩ + loss(truth, y). It must be exact.

        `scores` has the form of the features. For a prediction `truth` is None: omit the loss.
        """
        raise NotImplementedError(f"{type(self).__name__} must define argmax(self, scores, truth).")

    def log_partition(self, scores: Any, truth: Any, loss_weight: jax.Array) -> jax.Array:
        """log Σ_y exp(⟨scores, features(y)⟩ + loss_weight · loss(truth, y)).

        Optional: exponentiated gradient and mirror descent take marginals from its gradient.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no log_partition.")

    def _outputs(self, checks: Checks, y: Points, weights: Any, present: Any) -> PyTree:
        """Check the training outputs. `present` marks the sites within `lengths`, or is None."""
        return clean_rows(checks, "y", y, weights)[0]

    def _predict(self, scores: Any, present: jax.Array) -> Any:
        return self.argmax(scores, None)

    def _no_answer(self, dtype: np.dtype) -> Any:
        """What a failed model predicts."""
        if jnp.issubdtype(dtype, jnp.integer):
            return dtype.type(np.iinfo(dtype).min or np.iinfo(dtype).max)
        return False if dtype == np.bool_ else np.nan


class Form(Record):
    """The shape of a structure's features. The solvers always see `(T, k)` and a flat vector."""

    has_sites: bool = static()
    shared_shape: tuple[int, ...] | None = static()

    def flatten(self, features: Any) -> tuple[jax.Array, jax.Array]:
        unary, shared = (features, ()) if self.shared_shape is None else features
        unary, shared = (jnp.asarray(part, float_dtype()) for part in (unary, shared))
        return unary if self.has_sites else unary[None], shared.ravel()

    def restore(self, unary: jax.Array, shared: jax.Array) -> Any:
        unary = unary if self.has_sites else unary[0]
        return unary if self.shared_shape is None else (unary, shared.reshape(self.shared_shape))


def find_form(structure: Structure, y: PyTree) -> tuple[Form, int, int]:
    """The form of the features of the outputs `y`, the number of sites, and that of features."""
    name = type(structure).__name__
    features = jax.eval_shape(lambda s, y: jax.vmap(s.features)(y), structure, y)
    paired = isinstance(features, tuple) and len(features) == 2
    unary, shared = features if paired else (features, None)
    if getattr(unary, "ndim", None) not in (2, 3) or (paired and not hasattr(shared, "shape")):
        found = jax.tree.map(lambda leaf: leaf.shape[1:], features)
        raise ValueError(
            f"{name}.features must return an array of shape (k,) or (T, k), or a pair of such an "
            f"array and any other, but returns shape {found}."
        )
    form = Form(unary.ndim == 3, None if shared is None else shared.shape[1:])
    return form, unary.shape[1] if form.has_sites else 1, unary.shape[-1]
