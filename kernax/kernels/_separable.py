"""Kernels built from one kernel on numbers, applied feature by feature."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import exp
from kernax._core.inputs.arrays import PyTree, as_size, float_dtype, namespace, on_host
from kernax._core.inputs.checks import Checks, require_choice, require_scalar
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.inputs.schema import Invariance
from kernax._core.record import positive, static
from kernax.kernels._algebra import require_kernel
from kernax.kernels._block_kernel import BlockKernel
from kernax.kernels._inputs.invariance import concrete, invariances, stationary
from kernax.kernels._inputs.per_feature import keep_names, per_feature, require_matching
from kernax.kernels._kernel import Kernel


class Separable(BlockKernel):
    """The product over the features of `_factor`."""

    def _factor(self, a: jax.Array, b: jax.Array, scale: jax.Array) -> jax.Array:
        """The kernel between numbers, which broadcast, with that feature's entry of `_scale`."""
        raise NotImplementedError

    def _scale(self, n_features: int) -> jax.Array:
        return jnp.ones(n_features, float_dtype())

    def _prepare(self, x: Points, y: Points) -> tuple[jax.Array, jax.Array]:
        return as_matrix(x), as_matrix(y)

    def _block(self, rows: jax.Array, cols: jax.Array) -> jax.Array:
        return self._product(rows.T[:, :, None], cols.T[:, None, :])

    def _diagonal(self, x: Points) -> jax.Array:
        return self._product(as_matrix(x).T, as_matrix(x).T)

    def _product(self, a: jax.Array, b: jax.Array) -> jax.Array:
        ones = jnp.ones(jnp.broadcast_shapes(a.shape, b.shape)[1:], a.dtype)
        return _fold(lambda total, f: total * self._factor(*f), ones, (a, b, self._scale(len(a))))


class Spline(Separable):
    """The linear spline with a knot at every t ≥ 0, on features that are at least 0.

    k(a, b) = Πᵢ (1 + aᵢbᵢ + ∫ (aᵢ - t)₊ (bᵢ - t)₊ dt). Regression with it in one dimension gives
    a cubic smoothing spline. See Vapnik, Statistical Learning Theory (1998).

    >>> print(f"{kx.kernels.Spline()(1.0, 2.0):.4f}")
    3.8333
    """

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        for leaf in map(on_host, jax.tree.leaves(x)):
            skipped = ignored.reshape(ignored.shape + (1,) * (leaf.ndim - ignored.ndim))
            values = namespace(leaf, skipped).where(skipped, 0, leaf)
            checks.each(name, values, lambda v: v >= 0, "at least 0 for Spline (shift it first)")

    def _factor(self, a: jax.Array, b: jax.Array, scale: jax.Array) -> jax.Array:
        low, high = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
        return jnp.where(low >= 0, 1 + a * b + low**2 * (3 * high - low) / 6, jnp.nan)


class BSpline(Separable):
    """k(a, b) = Πᵢ B((aᵢ - bᵢ) / ℓ), where B is the centred B-spline of an odd degree.

    B is the indicator of [-1/2, 1/2] convolved with itself `degree` times, so k is 0 once a
    feature differs by (degree + 1) ℓ / 2. An even degree is not positive semidefinite.

    >>> print((6 * kx.gram(kx.kernels.BSpline(), [0.0], [0.0, 1.0, 2.0])).round(4))
    [[4. 1. 0.]]
    """

    lengthscale: Any = positive(1.0)
    degree: int = static(3, kw_only=True)

    def __post_init__(self) -> None:
        keep_names(self)

    def _check(self, checks: Checks, name: str) -> None:
        if as_size(f"{name}.degree", self.degree) % 2 == 0:
            raise ValueError(f"{name}.degree must be odd, but is {self.degree}.")

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        require_matching("lengthscale", self.lengthscale, x)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return stationary(concrete(self.lengthscale), x)

    def _scale(self, n_features: int) -> jax.Array:
        peak, limits = sum(_bspline_pieces(self.degree)[0]), np.finfo(float_dtype())
        if peak**n_features < float(limits.tiny / limits.eps):
            raise ValueError(
                f"BSpline underflows in {limits.dtype} on {n_features} features, where k(a, a) is "
                f"{peak:.3g}^{n_features}. Use fewer, degree=1, or jax_enable_x64."
            )
        return 1 / per_feature("lengthscale", self.lengthscale, n_features)

    def _factor(self, a: jax.Array, b: jax.Array, scale: jax.Array) -> jax.Array:
        gap = (a - b) * scale
        # The kink of degree 1 gets the slope 0. The others need |gap| to keep its curvature.
        distance = gap * (jnp.sign(gap) if self.degree == 1 else jnp.where(gap < 0, -1, 1))
        # Each piece is a polynomial with small coefficients, where the usual formula cancels.
        value = distance * 0
        for piece, coefficients in enumerate(_bspline_pieces(self.degree)):
            inside = (distance >= piece) & (distance < piece + 1)
            to_end, polynomial = jnp.where(inside, piece + 1 - distance, 0), jnp.zeros_like(gap)
            for coefficient in coefficients:
                polynomial = polynomial * to_end + coefficient
            value = jnp.where(inside, polynomial, value)
        return value


class Circle(Separable):
    """Kernels between angles θ and φ, in radians. Several features are a torus.

    `kind="heat"` is Σ exp(-n²t) cos n(θ - φ) over all integers n: the heat kernel at `time` t,
    with mean 1 around the circle. `kind="sine"` is Σ exp(-n²t) sin nθ sin nφ over n ≥ 1, which
    spans the odd functions only. Both are summed to rounding at any time.

    >>> print(f"{kx.kernels.Circle(1.0)(0.0, 2 * np.pi):.4f}")
    1.7726
    """

    time: Any = positive(1.0)
    kind: str = static("heat", kw_only=True)

    def _check(self, checks: Checks, name: str) -> None:
        require_scalar(f"{name}.time", self.time)
        require_choice(f"{name}.kind", self.kind, ("heat", "sine"))

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        if self.kind != "heat":
            return super()._invariances(x, centered)
        return stationary(np.sqrt(np.minimum(np.abs(concrete(self.time)), 1)), x)

    def _factor(self, a: jax.Array, b: jax.Array, scale: jax.Array) -> jax.Array:
        time = jnp.asarray(self.time, a.dtype)

        def wrapped_gaussian(angle: jax.Array) -> jax.Array:
            """The same series by Poisson's summation formula, which is quick at small times."""
            angle -= 2 * math.pi * jnp.round(angle / (2 * math.pi))
            images = (exp(-((angle + 2 * math.pi * j) ** 2) / (4 * time)) for j in range(-2, 3))
            return jnp.sqrt(math.pi / time) * sum(images)

        def mode(wave: Callable[[jax.Array], jax.Array], n: int) -> jax.Array:
            return exp(-n * n * time) * wave(n * a) * wave(n * b)

        # On its own side of time 1, each form leaves out less than float64 resolves.
        sines = sum(mode(jnp.sin, n) for n in range(1, 7))
        if self.kind == "sine":
            early = (wrapped_gaussian(a - b) - wrapped_gaussian(a + b)) / 4
            return jnp.where(time < 1, early, sines)
        late = 1 + 2 * (sines + sum(mode(jnp.cos, n) for n in range(1, 7)))
        return jnp.where(time < 1, wrapped_gaussian(a - b), late)


class ANOVA(BlockKernel):
    """k(a, b) = Σ Πᵢ kernel(aᵢ, bᵢ), summed over all sets of `degree` distinct features i.

    Degree 1 is an additive model, and degree d the product over all d features. A value costs
    O(d · degree). See Haussler, Convolution Kernels on Discrete Structures (1999).

    >>> kx.kernels.ANOVA(kx.kernels.Linear(), 2)([1, 1, 1], [1, 2, 3])
    Array(11., dtype=float32)
    """

    kernel: Kernel
    degree: int = static()

    def _check(self, checks: Checks, name: str) -> None:
        require_kernel(f"{name}.kernel", self.kernel)
        as_size(f"{name}.degree", self.degree)

    def _check_points(self, checks: Checks, name: str, x: Points, ignored: Any) -> None:
        features = self._features(x)
        skipped = ignored.repeat(features.shape[1]) if ignored.ndim else ignored
        self.kernel._check_points(checks, f"{name}.flat", features.reshape(-1), skipped)

    def _invariances(self, x: Points, centered: bool) -> list[Invariance]:
        return invariances(self.kernel, x)

    def _prepare(self, x: Points, y: Points) -> tuple[PyTree, PyTree]:
        return jax.vmap(self.kernel._prepare, 1, 1)(self._features(x), self._features(y))

    def _block(self, rows: PyTree, cols: PyTree) -> jax.Array:
        features = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), (rows, cols))
        shape = count(rows), count(cols)
        return self._sum_of_products(lambda f: self.kernel._block(*f), features, shape)

    def _diagonal(self, x: Points) -> jax.Array:
        return self._sum_of_products(self.kernel._diagonal, self._features(x).T, (count(x),))

    def _sum_of_products(
        self, values: Callable[[PyTree], jax.Array], features: PyTree, shape: tuple[int, ...]
    ) -> jax.Array:
        def include(sums: list[jax.Array], feature: PyTree) -> list[jax.Array]:
            """`sums[j]` is the kernel of degree j + 1 on the features so far."""
            value = values(feature)
            return [sums[0] + value, *(s + value * lower for lower, s in itertools.pairwise(sums))]

        return _fold(include, [jnp.zeros(shape, float_dtype())] * self.degree, features)[-1]

    def _features(self, x: Points) -> Any:
        """`(n, d)`. One array keeps its type, since its entries may be indices."""
        is_array = isinstance(x, jax.Array | np.ndarray)
        features = on_host(x).reshape(len(x), math.prod(x.shape[1:])) if is_array else as_matrix(x)
        if features.shape[1] < self.degree:
            raise ValueError(
                f"ANOVA.degree must be at most the {features.shape[1]} features, "
                f"but is {self.degree}."
            )
        return features


def _fold(step: Callable[[Any, Any], Any], start: Any, features: PyTree) -> Any:
    body = jax.checkpoint(lambda total, f: (step(total, f), None), prevent_cse=False)
    return jax.lax.scan(body, start, features)[0]


def _bspline_pieces(degree: int) -> list[list[float]]:
    """The coefficients of B on each [j, j + 1] in powers of j + 1 - distance, highest first."""

    def coefficient(pieces_beyond: int, power: int) -> float:
        exact = math.comb(degree, power) * sum(
            (-1) ** i * math.comb(degree + 1, i) * (pieces_beyond - i) ** (degree - power)
            for i in range(pieces_beyond + 1)
        )
        return exact / math.factorial(degree)

    return [
        [coefficient(beyond, power) for power in range(degree, -1, -1)]
        for beyond in range(degree // 2, -1, -1)
    ]
