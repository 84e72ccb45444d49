"""The Stein kernel of a distribution, whose mean is 0 under that distribution."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.arithmetic import matmul
from kernax._backend.distances import prepare_vectors, squared_distances
from kernax._core.inputs.arrays import PyTree
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_matrix
from kernax._core.record import records_in
from kernax.kernels._algebra import require_kernel
from kernax.kernels._dot_product import NeuralTangent
from kernax.kernels._kernel import Kernel, once_if_same, pair_function
from kernax.kernels._matern import Matern
from kernax.kernels._precomputed import Categorical, Precomputed
from kernax.kernels._separable import BSpline
from kernax.kernels._stationary import Laplacian


class Stein(Kernel):
    """(s(a) + ∇a)·(s(b) + ∇b) k(a, b), on pairs of a point a and its score s(a) = ∇ log p(a)."""

    kernel: Kernel

    def __call__(self, a: Any, b: Any) -> jax.Array:
        (a, of_a), (b, of_b) = a, b
        k = pair_function(self.kernel, a[None])

        def applied_to_b(a: jax.Array) -> jax.Array:
            value, slope = jax.value_and_grad(k, 1)(a, b)
            return jnp.ravel(of_b * value + slope)

        jacobian = jax.jacfwd(applied_to_b)(a).reshape(a.size, a.size)
        return of_a.ravel() @ applied_to_b(a) + jnp.trace(jacobian)

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(name, self.kernel)
        kinds: Any = Laplacian, Matern, BSpline, Categorical, NeuralTangent, Precomputed
        for part in records_in(self.kernel, kinds):
            if not (getattr(part, "nu", 0) > 1 or getattr(part, "degree", 0) > 2):
                raise ValueError(
                    f"{name} must be twice differentiable, but {part} is not. The usual choice "
                    "is RationalQuadratic(alpha=0.5)."
                )

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        self.kernel._check_points(checks, name, x[0], ignored)


class RadialStein(Stein):
    """The same for k = f(‖a - b‖²), from matrix products."""

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        points = once_if_same(lambda part: as_matrix(part[0]), x, y)
        origin, unit = jax.lax.stop_gradient(jnp.median(points[1], 0, keepdims=True)), self._unit()
        sides = zip(prepare_vectors(*points, 1 / unit), points, (x, y), strict=True)
        rows, cols = ((v, (raw - origin) / unit, unit * as_matrix(z[1])) for v, raw, z in sides)
        return rows, cols

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        (left, a, of_a), (right, b, of_b), unit = rows, cols, self._unit()
        squared = squared_distances(left, right, 1 / unit)
        # (a - b)·(s(b) - s(a))
        drift = matmul(jnp.hstack([a, of_a]), jnp.hstack([of_b, b]).T)
        drift -= jnp.sum(a * of_a, axis=1)[:, None] + jnp.sum(b * of_b, axis=1)[None]
        return self._formula(squared, matmul(of_a, of_b.T), drift - a.shape[1])

    def _diagonal(self, x: Points) -> jax.Array:
        scores = self._unit() * as_matrix(x[1])
        norms = jnp.sum(scores**2, axis=1)
        return self._formula(jnp.zeros_like(norms), norms, -scores.shape[1])

    def _formula(self, squared: jax.Array, scores: jax.Array, drift: Any) -> jax.Array:
        unit, ones = self._unit(), jnp.ones_like(squared)

        def with_slope(t: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jax.jvp(lambda t: self.kernel._of_distances(t, unit), (t,), (ones,))

        (value, slope), (_, curvature) = jax.jvp(with_slope, (squared,), (ones,))
        return (value * scores + 2 * slope * drift - 4 * curvature * squared) / unit**2

    def _unit(self) -> jax.Array:
        """The least lengthscale, in which lengths are measured. No value depends on it."""
        lengths = [jnp.min(vars(part)["lengthscale"]) for part in self.kernel._radial_parts() or ()]
        return jax.lax.stop_gradient(jnp.stack(lengths).min())


def stein_kernel(kernel: Kernel) -> Stein:
    is_radial = isinstance(kernel, Kernel) and kernel._radial_parts()
    return (RadialStein if is_radial else Stein)(kernel)
