"""Solvers that bound the risk from below by planes, each from one pass over the examples.

The cutting-plane method minimises the regulariser plus that bound (Joachims, Finley and Yu,
Machine Learning 77, 2009). The proximal bundle method adds (u/2)‖w - centre‖² about the best
point so far, which damps the swings (Kiwiel, Mathematical Programming 46, 1990). A plane is a dual
point, and so is a mixture of planes: merging two keeps the memory fixed and the bound valid.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax.svm._structured.problem import Certificate, Dual, Problem, inner, plus, row, with_row

_PLANES = 64
_MASTER_STEPS = 1000


class Bundle(NamedTuple):
    planes: Dual
    products: jax.Array
    """The inner products of the planes' w."""
    mixture: jax.Array
    idle: jax.Array
    """For how many steps each plane has had no part in the mixture."""
    rate: jax.Array
    """λ / (λ + u): how far a trial point goes from the centre towards the mixture."""


def start(problem: Problem) -> tuple[Bundle, Dual]:
    zero = problem.origin()
    planes = jax.tree.map(lambda part: jnp.zeros((_PLANES, *part.shape), part.dtype), zero)
    products = jnp.zeros((_PLANES, _PLANES), zero.loss.dtype)
    mixture, idle = products[0].at[0].set(1), jnp.zeros(_PLANES, np.int32)
    return Bundle(planes, products, mixture, idle, jnp.full_like(zero.loss, 0.1)), zero


def cutting_plane(
    _seed: jax.Array, problem: Problem, bundle: Bundle, last: Certificate, best: Certificate
) -> tuple[Bundle, Dual, None]:
    bundle = _add(problem, bundle, last.cut)
    hessian = problem.regularization * bundle.products
    bundle, point = _solve_master(bundle, hessian, bundle.planes.loss, best.primal - last.dual)
    return bundle, point, None


def proximal_bundle(
    _seed: jax.Array, problem: Problem, bundle: Bundle, last: Certificate, best: Certificate
) -> tuple[Bundle, Dual, Dual]:
    bundle, centre = _add(problem, bundle, last.cut), best.point
    rate = jnp.clip(bundle.rate * jnp.where(last.primal <= best.primal, 1.2, 0.9), 0.02, 1)
    overlaps = jax.vmap(inner, (0, None, None))(bundle.planes, best.fitted, centre.shared)
    linear = bundle.planes.loss - problem.regularization * (1 - rate) * overlaps
    hessian = problem.regularization * bundle.products
    bound = bundle.mixture @ (bundle.planes.loss - hessian @ bundle.mixture / 2)
    gap = rate * (best.primal - bound)
    bundle, point = _solve_master(bundle._replace(rate=rate), rate * hessian, linear, gap)
    return bundle, plus(centre, rate, plus(point, -1, centre)), point


def _add(problem: Problem, bundle: Bundle, cut: Dual) -> Bundle:
    """Put `cut` in the place of the least useful plane, whose weight merges into another's."""
    planes, products, mixture, idle, rate = bundle
    usefulness = mixture - idle
    least = jnp.argmin(usefulness)
    second = jnp.argmin(usefulness.at[least].set(jnp.inf))
    both = mixture[least] + mixture[second]
    share = jnp.where(both > 0, mixture[least] / both, 0)
    merged = plus(row(planes, second), share, plus(row(planes, least), -1, row(planes, second)))
    merge = jnp.eye(_PLANES, dtype=share.dtype).at[second, second].set(1 - share)
    merge = merge.at[second, least].set(share)
    planes = with_row(with_row(planes, second, merged), least, cut)
    fitted = problem.gram.times(cut.coefficients)
    new = jax.vmap(inner, (0, None, None))(planes, fitted, cut.shared)
    products = (merge @ products @ merge.T).at[least].set(new).at[:, least].set(new)
    mixture = mixture.at[second].set(both).at[least].set(0)
    return Bundle(planes, products, mixture, idle.at[least].set(0), rate)


def _solve_master(
    bundle: Bundle, hessian: jax.Array, linear: jax.Array, gap: jax.Array
) -> tuple[Bundle, Dual]:
    """Maximise linear·m - ½ m·hessian·m over mixtures m by steps in pairs, to well below `gap`."""
    diagonal = jnp.diagonal(hessian)

    def unfinished(state: Any) -> jax.Array:
        mixture, slopes, steps = state
        return (steps < _MASTER_STEPS) & (mixture @ (slopes.max() - slopes) > gap / 100)

    def exchange(state: Any) -> Any:
        mixture, slopes, steps = state
        up = jnp.argmax(slopes)
        rises = slopes[up] - slopes
        curvatures = jnp.maximum(diagonal[up] + diagonal - 2 * hessian[up], 0)
        sizes = jnp.where(rises > 0, jnp.minimum(rises / curvatures, mixture), 0)
        down = jnp.argmax(sizes * (rises - sizes * curvatures / 2))
        size = sizes[down]
        mixture = mixture.at[up].add(size).at[down].add(-size)
        return mixture, slopes - size * (hessian[up] - hessian[down]), steps + 1

    first = bundle.mixture, linear - hessian @ bundle.mixture, 0
    mixture = jax.lax.while_loop(unfinished, exchange, first)[0]
    mixture /= mixture.sum()
    point = jax.tree.map(lambda part: jnp.tensordot(mixture, part, 1), bundle.planes)
    return bundle._replace(mixture=mixture, idle=jnp.where(mixture > 0, 0, bundle.idle + 1)), point
