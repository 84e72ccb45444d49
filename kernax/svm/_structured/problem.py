"""The problem that all five solvers share, and the certificate of a point's quality.

With shares pᵢ that sum to 1, and ψᵢ(y) = Φ(xᵢ, yᵢ) - Φ(xᵢ, y), the primal is

    P(w) = (λ/2)‖w‖² + Σ pᵢ max_y [loss(yᵢ, y) - ⟨w, ψᵢ(y)⟩].

A dual point is a distribution over each example's outputs. Only its expectations matter:

    w = (1/λ) Σ pᵢ E[ψᵢ],    D = Σ pᵢ E[lossᵢ] - (λ/2)‖w‖² ≤ min P.
"""

from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.inputs.points import rows_at
from kernax._core.numerics.select import at
from kernax._core.record import Record, data
from kernax._core.transforms.blocks import map_blocks
from kernax.kernels._internal import Gram
from kernax.svm._structured.structure import Form, Structure

T = TypeVar("T")

_EXAMPLES_AT_ONCE = 1024


class Parts(NamedTuple):
    """Numbers by parts, for one example or along a first axis for all.

    They are the expectations of ψ and the loss, or else the scores that multiply those.
    """

    unary: jax.Array
    shared: jax.Array
    loss: jax.Array


class Dual(NamedTuple):
    """A dual point, summed over the examples: the w it stands for, and its expected loss."""

    coefficients: jax.Array
    shared: jax.Array
    loss: jax.Array


class Certificate(NamedTuple):
    """Both objectives at a dual point, computed from scratch."""

    point: Dual
    fitted: jax.Array
    """K @ coefficients."""
    primal: jax.Array
    dual: jax.Array
    hinges: jax.Array
    cut: Dual
    """The dual point that puts all mass on each example's most violating output."""
    rounding: jax.Array
    """An estimate of the error in the objectives."""


class Problem(Record):
    gram: Gram = data()
    structure: Structure
    form: Form
    y: PyTree = data()
    slots: jax.Array = data()
    """`(n, T)`: where each site is among the packed points. Padding has no features."""
    shares: jax.Array = data()
    regularization: jax.Array = data()

    def truth(self, i: jax.Array) -> PyTree:
        return row(self.y, i)

    def parts(self, truth: PyTree, y: PyTree) -> Parts:
        """ψ and the loss of one output."""
        loss = jnp.asarray(self.structure.loss(truth, y), float_dtype())
        if loss.shape:
            name = type(self.structure).__name__
            raise ValueError(f"{name}.loss must return one number, but returns shape {loss.shape}.")
        return self._relative(truth, self.structure.features(y), loss)

    def most_violating(self, scores: Parts, truth: PyTree) -> PyTree:
        return self.structure.argmax(self.form.restore(scores.unary, scores.shared), truth)

    def expected_parts(self, potentials: Parts, truth: PyTree) -> Parts:
        """The expectations of ψ and the loss under the Gibbs distribution of `potentials`."""
        scores = self.form.restore(potentials.unary, potentials.shared)
        moments = jax.grad(self.structure.log_partition, (0, 2))(scores, truth, potentials.loss)
        return self._relative(truth, *moments)

    def at_truth(self) -> Parts:
        """The dual point w = 0, which puts all mass on the true outputs."""
        shapes = jax.eval_shape(jax.vmap(self.parts), self.y, self.y)
        return jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), shapes)

    def origin(self) -> Dual:
        """`total(at_truth())`."""
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self.total, self.at_truth()))

    def total(self, parts: Parts) -> Dual:
        """The dual point with these expectations for each example."""
        scales = self.shares / self.regularization
        zeros = jnp.zeros((len(self.gram.diagonal), parts.unary.shape[-1]), float_dtype())
        coefficients = zeros.at[self.slots].add(
            scales[:, None, None] * parts.unary, wrap_negative_indices=False
        )
        return Dual(coefficients, scales @ parts.shared, self.shares @ parts.loss)

    def scores(self, certificate: Certificate) -> Parts:
        """The scores of all examples."""
        return self._scores(certificate.fitted, certificate.point.shared)

    def dual_objective(self, point: Dual, fitted: jax.Array) -> jax.Array:
        return point.loss - self.regularization / 2 * inner(point, fitted, point.shared)

    def certify(self, point: Dual) -> Certificate:
        fitted = self.gram.times(point.coefficients)
        scores = self._scores(fitted, point.shared)

        def violate(example: tuple[Parts, PyTree]) -> Parts:
            return self.parts(example[1], self.most_violating(*example))

        worst = map_blocks(jax.vmap(violate), (scores, self.y), _EXAMPLES_AT_ONCE)
        hinges = jax.vmap(violation)(worst, scores)
        dual = self.dual_objective(point, fitted)
        primal = point.loss - dual + self.shares @ hinges
        # A score's terms may cancel, so its error follows their size and not its own.
        sizes = jnp.abs(self.gram.diagonal)
        spread = jnp.sqrt(sizes * jnp.max(sizes @ point.coefficients**2))
        errors = rows_at(spread, self.slots)[..., None] + jnp.abs(scores.unary)
        errors = jnp.sum(errors * jnp.abs(worst.unary), axis=(1, 2))
        rounding = jnp.finfo(primal.dtype).eps * (self.shares @ errors + 4 * jnp.abs(primal))
        return Certificate(point, fitted, primal, dual, hinges, self.total(worst), rounding)

    def _scores(self, fitted: jax.Array, shared: jax.Array) -> Parts:
        n = len(self.shares)
        return Parts(
            rows_at(fitted, self.slots), jnp.tile(shared[None], (n, 1)), jnp.ones_like(self.shares)
        )

    def _relative(self, truth: PyTree, features: Any, loss: jax.Array) -> Parts:
        ours, theirs = map(self.form.flatten, (self.structure.features(truth), features))
        return Parts(ours[0] - theirs[0], ours[1] - theirs[1], loss)


def violation(parts: Parts, scores: Parts) -> jax.Array:
    """loss - ⟨w, ψ⟩ for one example: the dual's slope in the direction `parts`."""
    return parts.loss - jnp.sum(parts.unary * scores.unary) - jnp.sum(parts.shared * scores.shared)


def inner(point: Dual, fitted: jax.Array, shared: jax.Array) -> jax.Array:
    """The inner product of `point`'s w with the w that has the values `fitted` and `shared`."""
    return jnp.sum(point.coefficients * fitted) + jnp.sum(point.shared * shared)


def plus(tree: T, factor: Any, other: T) -> T:
    return jax.tree.map(lambda a, b: a + factor * b, tree, other)


def select(flag: jax.Array, tree: T, other: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), tree, other)


def row(tree: T, i: Any) -> T:
    return jax.tree.map(lambda leaf: at(leaf, i), tree)


def with_row(tree: T, i: jax.Array, values: T) -> T:
    write = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda leaf, value: write(leaf, value, i, 0), tree, values)
