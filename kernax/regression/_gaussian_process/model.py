"""What the three Gaussian process regressions say of new points."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.arithmetic import safe_sqrt
from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_points, as_rows, count
from kernax._core.numerics.sampling import normal
from kernax._core.status import Info, has_answer, nan_unless, require_single
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.mesh import takes_mesh
from kernax.kernels._internal import diagonal_of
from kernax.linalg._internal import spectrum_of, with_spectrum
from kernax.regression._gaussian_process.draws import Draws, draw_functions
from kernax.regression._gaussian_process.posterior import (
    Answer,
    checked_covariance,
    on_points,
)
from kernax.rkhs import Function
from kernax.rkhs._internal import evaluate


class Process(Fitted):
    """The posterior of the noise-free function f."""

    function: Function
    """The posterior mean."""
    noise: jax.Array
    """As it was given."""
    log_marginal_likelihood: jax.Array
    """log p(y | x), summed over the outputs."""
    info: Info

    @takes_mesh
    def predict(self, x: Points, *, mesh: Mesh | None = None) -> jax.Array:
        """The posterior mean, `(m,)` or `(m, k)`, shared out over any `mesh`."""
        return on_points(_mean, _Mean(self.function, self.info), x, mesh)

    def variance(self, x: Points) -> jax.Array:
        """The posterior variance of f, shaped as `predict`.

        Add `noise` for that of a new observation. A value that rounding may have moved by 1% of
        that sum is refused.
        """
        return on_points(_variance, self, x)

    def covariance(self, x: Points) -> jax.Array:
        """The dense `(m, m)` posterior covariance of f, which all outputs share."""
        self._require_room(x, 4)
        return on_points(_covariance, self, x, jointly=True)

    def sample(self, key: jax.Array, x: Points, n_samples: int = 1) -> jax.Array:
        """Joint draws of f: `(n_samples, m)` or `(n_samples, m, k)`. It is dense, and O(m³).

        The covariance may be singular, since its root comes from its eigenvalues with no jitter.
        """
        m, n_samples = self._require_room(x, 6), as_size("n_samples", n_samples)
        entries = 4 * n_samples * m * math.prod(self.function.coefficients.shape[1:])
        require_room(f"Drawing {n_samples:,} samples at {m:,} points", entries, "Lower n_samples.")
        return on_points(_draw, self, x, as_key(key), n_samples, jointly=True)

    def sample_function(
        self, key: jax.Array, n_samples: int = 1, *, n_features: int = 1024
    ) -> Draws:
        """Draws of f that can be called at any points, in linear time, and differentiated.

        Their mean and covariance are the posterior's, and they grow more nearly Gaussian with
        `n_features`. The kernel must be one that `fourier_features` takes.
        """
        require_single(self.info)
        n_samples, n_features = as_size("n_samples", n_samples), as_size("n_features", n_features)
        f = self.function
        d = jax.eval_shape(as_rows, f.points).shape[1]
        entries = n_samples * (6 * f.coefficients.size + n_features * d * f.coefficients[0].size)
        require_room(f"Drawing {n_samples:,} functions", entries, "Lower n_samples or n_features.")
        return draw_functions(self, as_key(key), n_samples, n_features)

    def _require_room(self, x: Points, matrices: int) -> int:
        m = count(as_points("x", x, allow_empty=True))
        entries = m * (matrices * m + 2 * count(self.function.points))
        require_room(f"The covariance of {m:,} points", entries, "variance works in blocks.")
        return m

    def _posterior(self) -> Any:
        """An object with the methods of `Posterior`."""
        raise NotImplementedError


class _Mean(Fitted):
    """All that a prediction needs, so that no factor is padded in vain."""

    function: Function
    info: Info

    _per_row: ClassVar = {}


@compiled("mesh")
def _mean(model: _Mean, x: Points, finite: ArrayLike, mesh: Mesh | None = None) -> Answer:
    values, sound = evaluate(model.function, x, finite & has_answer(model.info), False, mesh)
    return Answer(values, sound | ~has_answer(model.info))


@compiled()
def _variance(model: Process, x: Points, finite: ArrayLike) -> Answer:
    m, outputs = count(x), model.function.coefficients.shape[1:]
    if not m:
        return Answer(jnp.zeros((0, *outputs)), True)
    values, accurate = model._posterior().variance(x)
    answer = _checked(model, values, finite & accurate, accurate)
    if outputs:
        return answer._replace(values=jnp.broadcast_to(answer.values[:, None], (m, *outputs)))
    return answer


@compiled()
def _covariance(model: Process, x: Points, finite: ArrayLike) -> Answer:
    if not count(x):
        return Answer(jnp.zeros((0, 0)), True)
    values, accurate = checked_covariance(model._posterior(), x)
    finite = jnp.broadcast_to(finite, count(x))
    return _checked(model, values, finite[:, None] & finite[None, :] & accurate, accurate)


def _checked(model: Process, values: jax.Array, known: Any, accurate: Any) -> Answer:
    failed = ~has_answer(model.info)
    values = nan_unless(known & ~failed, values)
    return Answer(values, jnp.isfinite(values).all() | failed, jnp.all(accurate) | failed)


@compiled("n_samples")
def _draw(model: Process, x: Points, finite: Any, key: jax.Array, n_samples: int) -> Answer:
    mean = _mean(_Mean(model.function, model.info), x, finite).values
    normals = normal(key, (n_samples, *mean.shape))
    if not count(x):
        return Answer(normals, True)
    # Unchecked, since its rounding moves a draw about as much as the mean's may.
    sound = jnp.broadcast_to(finite & has_answer(model.info), (count(x),))
    covariance = nan_unless(sound[:, None] & sound[None, :], model._posterior().covariance(x))
    root = _root(covariance, diagonal_of(model.function.kernel, x))
    draws = mean[None] + jnp.einsum("ij,sj...->si...", root, normals)
    return Answer(draws, jnp.isfinite(draws).all() | ~has_answer(model.info))


def _root(covariance: jax.Array, prior: jax.Array) -> jax.Array:
    """An R with RRᵀ the covariance. A point whose variance is NaN spoils its own row alone."""
    known = jnp.isfinite(jnp.diag(covariance))
    covariance = jnp.where(known[:, None] & known[None, :], covariance, 0)
    # Scaled so that a small variance is not lost beside a large one, nor its rounding magnified.
    rounding = jnp.finfo(prior.dtype).eps * jnp.where(known, prior, 0)
    variances = jnp.diag(covariance) + 1e4 * rounding
    scales = jnp.sqrt(jnp.where(variances > 0, variances, 1))
    values, vectors, coupling = spectrum_of(covariance / scales[:, None] / scales[None, :])

    # Far below 0, an eigenvalue is no rounding: the kernel is not semidefinite.
    sound = known & (values[-1] >= -0.05 * jnp.maximum(values[0], 1))
    root = scales[:, None] * with_spectrum(safe_sqrt, values, vectors, coupling)
    return nan_unless(sound[:, None], root)
