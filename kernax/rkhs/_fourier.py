"""Random Fourier features."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, as_key, as_size, finite_rows, is_traced, on_host
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import may_lose_digits
from kernax._core.inputs.points import (
    Points,
    as_matrix,
    as_points,
    count,
    read_points,
    rows_at,
    split_parts,
)
from kernax._core.numerics.sampling import uniform
from kernax._core.record import data
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax.kernels import Gaussian, Kernel, Linear
from kernax.kernels._internal import (
    check_domain,
    check_kernel,
    check_points,
    survives_rounding,
    takes_points,
)
from kernax.rkhs._frequencies import draw_frequencies
from kernax.rkhs._nystrom import require_room_for_features


class FourierFeatures(Fitted):
    """The result of `fourier_features`. Call it on m points for their `(m, n_features)` features.

    They are `amplitudes * cos((x - origin) @ frequencies.T + phases)`.
    """

    frequencies: jax.Array
    """`(n_features, d)`, angular. Each comes twice, for a cosine and a sine."""
    phases: jax.Array
    amplitudes: jax.Array
    origin: Points = data()
    """A set of one point from the data, so that a large offset costs the phases no accuracy."""

    _located = ("origin",)

    def __call__(self, x: Points) -> jax.Array:
        given = read_points("x", x)
        x, finite = check_points(Linear(), "x", given, like=self.origin)
        if any(map(may_lose_digits, split_parts(given)[0])) and not is_traced(self.frequencies):
            some = np.abs(on_host(self.frequencies)[:64])  # They tell the kernel's length.
            like = Gaussian(1 / (some.mean(axis=0).max() + 1e-30))
            finite &= survives_rounding(like, "x", given, x)
        require_room_for_features(count(x), self.phases.shape[-1])
        return _evaluate(self, x, finite)


@takes_points(sparse=False)
def fourier_features(
    key: jax.Array, kernel: Kernel, x: Points, n_features: int, *, orthogonal: bool = False
) -> FourierFeatures:
    """A random map z for which z(a)·z(b) has the mean k(a, b), with an error like 1/√n_features.

    It costs O(d · n_features) a point. Derivatives reach the kernel's parameters.
    See Rahimi and Recht, Random Features for Large-Scale Kernel Machines (2007).

    Args:
        key: a random key.
        kernel: a built-in stationary kernel, or multiples, sums, products and powers of them.
        x: one or more points. They give only the shape of a point and an origin.
        n_features: how many features to draw.
        orthogonal: draw each d frequencies at right angles, which lowers the variance. It needs a
            kernel of Euclidean distance. See Yu and others, Orthogonal Random Features (2016).

    >>> kernel, x = kx.kernels.Gaussian(), np.array([0.0, 1.0])
    >>> z = kx.rkhs.fourier_features(jax.random.key(0), kernel, x, 10_000)(x)
    >>> bool(jnp.allclose(z @ z.T, kx.gram(kernel, x), atol=0.03))
    True
    """
    checks, x = Checks(), as_points("x", x)
    check_kernel(checks, kernel)
    check_domain(checks, kernel, "x", x, ignored=np.True_)  # For its parameters' names.
    m = as_size("n_features", n_features)
    d = sum(leaf.size for leaf in jax.tree.leaves(x)) // count(x)
    require_room(
        f"Drawing {m:,} frequencies of {d:,} features", m * (4 * d + 12), "Lower n_features."
    )
    features, finite = _draw(
        as_key(key), kernel, x, m, as_flag("orthogonal", orthogonal), checks.valid
    )
    require_finite_result("fourier_features", finite)
    return features


@compiled("m", "orthogonal")
def _draw(
    key: jax.Array, kernel: Kernel, x: Points, m: int, orthogonal: bool, valid: ArrayLike
) -> tuple[FourierFeatures, jax.Array]:
    origin = jax.lax.stop_gradient(rows_at(x, jnp.argmax(jnp.asarray(finite_rows(x)))[None]))
    for_frequencies, for_phase = jax.random.split(key)
    d = as_matrix(origin).shape[1]
    frequencies, masses = draw_frequencies(for_frequencies, kernel, (m + 1) // 2, d, orthogonal)
    phases = jnp.asarray(np.arange(m) % 2 * -math.pi / 2, masses.dtype)
    if m % 2:  # A cosine without its sine is unbiased at a random phase.
        phases = phases.at[-1].set(math.pi * uniform(for_phase))
    amplitudes = nan_unless(valid, jnp.sqrt(2 / m * masses)).repeat(2)[:m]
    features = FourierFeatures(frequencies.repeat(2, axis=0)[:m], phases, amplitudes, origin)
    return features, jnp.isfinite(amplitudes.sum() + as_matrix(origin).sum())


@compiled()
def _evaluate(features: FourierFeatures, x: Points, sound: ArrayLike) -> jax.Array:
    angles = (as_matrix(x) - as_matrix(features.origin)) @ features.frequencies.T
    values = features.amplitudes[None] * jnp.cos(angles + features.phases[None])
    return nan_unless(jnp.reshape(sound, (-1, 1)), values)
