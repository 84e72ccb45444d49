"""The explicit features of a polynomial kernel."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import Points, as_matrix, count
from kernax._core.status import nan_unless, require_finite_result
from kernax._core.transforms.compile import compiled
from kernax.kernels import Polynomial
from kernax.kernels._internal import check_kernel, check_points


def polynomial_features(kernel: Polynomial, x: Points) -> jax.Array:
    """The `(n, C(d + degree, degree))` features whose dot products are exactly the kernel.

    They are the monomials, lowest degree first, each times the root of its coefficient in
    (scale a·b + offset)^degree. In one dimension and degree 2, that is (1, √2 a, a²).

    >>> z = kx.rkhs.polynomial_features(kx.kernels.Polynomial(2, offset=2), [3.0])
    >>> print(z.round(4))
    [[2. 6. 9.]]
    """
    checks = Checks()
    require_type("kernel", kernel, Polynomial, "kx.kernels.Polynomial(2)")
    if type(kernel).__call__ is not Polynomial.__call__:
        raise TypeError(f"kernel must be a Polynomial, but {kernel!r:.80} has its own formula.")
    check_kernel(checks, kernel)
    x, finite = check_points(kernel, "x", x)
    d = jax.eval_shape(as_matrix, x).shape[1]
    # Beyond 32 terms it is already too large, and the exact number would take long to find.
    width = min(math.comb(d + kernel.degree, min(d, kernel.degree, 32)), 10**18)
    require_room(
        f"Degree {kernel.degree:,} in {d:,} features, for {count(x):,} points,",
        width * (count(x) + 16 * kernel.degree),  # With the list of monomials.
        "The kernel itself needs none, and kx.rkhs.nystrom_features gives fewer.",
    )
    features, finite = _features(kernel, x, checks.valid & finite)
    require_finite_result("polynomial_features", finite)
    return features


@compiled()
def _features(kernel: Polynomial, x: Points, sound: ArrayLike) -> tuple[jax.Array, jax.Array]:
    x = jnp.sqrt(kernel.scale) * as_matrix(x)
    x = jnp.column_stack([jnp.full(len(x), jnp.sqrt(kernel.offset), x.dtype), x])
    choices = itertools.combinations_with_replacement(range(x.shape[1]), kernel.degree)
    monomials = np.array(list(choices), np.int32)
    features, repeats = jnp.ones((len(x), len(monomials)), x.dtype), np.zeros(len(monomials))
    for i, variables in enumerate(monomials.T):
        # The multinomial coefficient, one factor at a time.
        repeats = 1 + repeats * (variables == monomials[:, i - 1])
        features *= x[:, variables] * np.sqrt((i + 1) / repeats).astype(x.dtype)[None]
    features = nan_unless(jnp.reshape(sound, (-1, 1)), features)
    return features, jnp.isfinite(features).all()
