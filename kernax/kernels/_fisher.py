"""Kernels from a probability model."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from kernax._backend.sizes import tile_shape
from kernax._core.inputs.arrays import ArrayLike, PyTree, all_finite, as_real, float_dtype
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, count
from kernax._core.inputs.weights import replace_rows
from kernax._core.record import data
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.blocks import map_blocks, split_blocks, sum_blocks
from kernax._core.transforms.compile import compiled
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._inputs.checks import check_points, check_sample
from kernax.kernels._kernel import once_if_same, with_float_points
from kernax.kernels._precomputed import as_quantities
from kernax.linalg._internal import as_symmetric, inverse_root

LogDensity = Callable[[PyTree, Any], jax.Array]


class Fisher(BlockKernel):
    """k(a, b) = s(a)·s(b), or s(a)ᵀ I⁻¹ s(b), where s = ∇ log p is the score at `params`.

    `log_density(params, point)` is any JAX function, and `params` any pytree with p numbers.
    `information` is I: the `(p, p)` result of `fisher_information`, or a `(p,)` diagonal. With the
    whole matrix, the kernel does not depend on how the model is parametrised, and directions that
    do not change the model are ignored. A point costs one gradient, and a value O(p).
    See Jaakkola and Haussler, Exploiting Generative Models in Discriminative Classifiers (1998).

    >>> normal = lambda mean, a: -((a - mean) ** 2) / 2
    >>> kx.kernels.Fisher(normal, 1.0)(3.0, 4.0)
    Array(6., dtype=float32)
    """

    log_density: LogDensity
    params: PyTree
    information: Any = data(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.information is not None:
            vars(self)["information"] = as_quantities("Fisher.information", self.information)

    def _check(self, checks: Checks, name: str) -> None:
        if not callable(self.log_density):
            raise TypeError(
                f"log_density must be a function of (params, point), but is {self.log_density!r}."
            )
        p = _size(self.params)
        if p == 0:
            raise ValueError("params must hold at least one number, but is empty.")
        if self.information is None:
            return
        label, information = f"{name}.information", as_real("information", self.information)
        if information.shape not in ((p,), (p, p)):
            raise ValueError(
                f"{label} must have shape ({p}, {p}) or ({p},) for the {p} numbers in params, "
                f"but has shape {information.shape}."
            )
        if information.ndim == 2:
            information = as_symmetric(checks, label, information).diagonal()
        checks.non_negative(f"The diagonal of {label}", information)

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return once_if_same(self._features, x, y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return rows @ cols.T

    def _factors(self, rows: jax.Array, cols: jax.Array) -> tuple[jax.Array, jax.Array]:
        return rows, cols

    def _diagonal(self, x: Points) -> jax.Array:
        return jnp.sum(self._features(x) ** 2, axis=1)

    def _features(self, x: Points) -> jax.Array:
        scores = self._scores(x)
        if self.information is None:
            return scores
        information = jnp.asarray(self.information, float_dtype())
        if information.ndim == 1:
            known = information > 0
            return scores * (known * jax.lax.rsqrt(jnp.where(known, information, 1)))[None]
        root, semidefinite = inverse_root(information)
        return nan_unless(semidefinite, scores @ root)

    def _scores(self, x: Points) -> jax.Array:
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, float_dtype()), self.params)
        flat, unflatten = ravel_pytree(params)

        def log_density(flat: jax.Array, point: Any) -> jax.Array:
            value = jnp.asarray(self.log_density(unflatten(flat), point))
            if value.size != 1:
                raise ValueError(
                    f"log_density must give one number for a point, but gives shape {value.shape}."
                )
            return value.reshape(())

        def score(point: Any) -> jax.Array:
            value, gradient = jax.value_and_grad(log_density)(flat, point)
            return nan_unless(jnp.isfinite(value), gradient)  # Outside the support it is often 0.

        return map_blocks(jax.vmap(with_float_points(score, x)), x, tile_shape()[0])


def fisher_score(log_density: LogDensity, params: PyTree, x: Points) -> jax.Array:
    """The `(n, p)` gradients of `log_density(params, point)` with respect to `params`.

    Its columns are in the order of `jax.flatten_util.ravel_pytree(params)`.

    >>> normal = lambda mean, a: -((a - mean) ** 2) / 2
    >>> kx.kernels.fisher_score(normal, 1.0, [3.0, 4.0]).ravel()
    Array([2., 3.], dtype=float32)
    """
    checks, kernel = Checks(), Fisher(log_density, params)
    checks.record("model", kernel)
    x, finite = check_points(kernel, "x", x)
    n, p = count(x), _size(kernel.params)
    require_room(f"A {n:,} × {p:,} matrix of scores", n * p, "Pass fewer points at a time.")
    scores, finite = _score(kernel, x, checks.valid & finite)
    require_finite_result("fisher_score", finite)
    return scores


def fisher_information(
    log_density: LogDensity, params: PyTree, x: Points, *, weights: ArrayLike | None = None
) -> jax.Array:
    """The `(p, p)` weighted mean of s sᵀ over the points' scores s, in O(np²) time.

    That is Fisher's information if `x` is a sample from the model, or is all of its outcomes with
    their probabilities as `weights`. On data it is the empirical information.

    >>> coin = lambda p, a: jnp.log(jnp.where(a == 1, p, 1 - p))
    >>> kx.kernels.fisher_information(coin, 0.5, [0, 1])
    Array([[4.]], dtype=float32)
    """
    checks, kernel = Checks(), Fisher(log_density, params)
    sample = check_sample(checks, kernel, x, weights)
    p = _size(kernel.params)
    instead = "Fisher also takes its diagonal, the mean square of fisher_score."
    require_room(f"The information of {p:,} parameters", 3 * p * p, instead)
    information, finite = _information(kernel, sample.x, sample.weights, checks.valid)
    require_finite_result("fisher_information", finite)
    return information


def _size(params: PyTree) -> int:
    return sum(np.size(leaf) for leaf in jax.tree.leaves(params))


@compiled()
def _score(kernel: Fisher, x: Points, sound: Any) -> tuple[jax.Array, jax.Array]:
    scores = nan_unless(jnp.reshape(sound, (-1, 1)), kernel._scores(x))
    return scores, all_finite(scores)


@compiled()
def _information(kernel: Fisher, x: Points, weights: jax.Array, valid: Any) -> tuple[Any, Any]:
    def term(block: tuple[Points, jax.Array]) -> jax.Array:
        scores = kernel._scores(block[0])
        return scores.T @ (block[1][:, None] * scores)

    size = tile_shape()[1]
    usable = map_blocks(lambda some: jnp.isfinite(kernel._scores(some)).all(axis=1), x, size)
    x = replace_rows(usable | (weights > 0), x, weights)
    split = functools.partial(split_blocks, size=size)
    information = sum_blocks(term, (split(x), split(weights / weights.sum(), zeros=True)))
    information = nan_unless(valid, (information + information.T) / 2)
    return information, all_finite(information)
