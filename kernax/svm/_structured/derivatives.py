"""The objective's first derivative, and a refusal of all others."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from kernax._core.inputs.points import Points
from kernax._core.transforms.implicit import with_derivative_of
from kernax.kernels import Kernel
from kernax.kernels._internal import Gram
from kernax.svm._structured.problem import inner
from kernax.svm._structured.solve import Solution

T = TypeVar("T")


def objective(
    solution: Solution, kernel: Kernel, sites: Points, shares: jax.Array, regularization: jax.Array
) -> jax.Array:
    """The primal objective, with the derivative that the envelope theorem gives it.

    The shares and λ enter the primal at a fixed w, and the kernel the dual at a fixed point.
    """
    best, coefficients = solution.best, solution.best_dual.coefficients
    norm, fixed = inner(best.point, best.fitted, best.point.shared), jax.lax.stop_gradient

    def envelope() -> jax.Array:
        fitted = Gram.between(kernel, sites, sites).times(coefficients)
        dual = -fixed(regularization) / 2 * jnp.sum(coefficients * fitted)
        return regularization / 2 * norm + shares @ best.hinges + dual - fixed(dual)

    return _only_once(with_derivative_of(envelope, best.primal))


@jax.custom_jvp
def refuse_derivative(tree: T) -> T:
    """`tree`, or an error if it is being differentiated."""
    return tree


@refuse_derivative.defjvp
def _refuse(_primals: Any, _tangents: Any) -> Any:
    raise NotImplementedError(
        "Of a structured SVM only the objective can be differentiated, once, with respect to the "
        "kernel, x, weights and regularization. Use jax.lax.stop_gradient on the model to hold it "
        "fixed, or on the structure."
    )


@jax.custom_jvp
def _only_once(value: jax.Array) -> jax.Array:
    return value


@_only_once.defjvp
def _first_derivative(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # A second derivative would need the solution's own, and reaches the refusal.
    return primals[0], tangents[0] * (1 + 0 * refuse_derivative(primals[0]))
