"""Other back ends, and the accelerators' arithmetic, within one process on a CPU."""

import contextlib
import os
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import mlir

from kernax._backend.choice import backend

# Both are part of the key of JAX's caches, so no program is taken for that of another setting.
_backend_name = jax.make_user_context("")
_is_noisy = jax.make_user_context(False)

# A TPU's worst errors in float32, in units in the last place, from JAX's table of accuracy.
_ULPS = {lax.exp_p: 116, lax.expm1_p: 1772, lax.log_p: 4030, lax.log1p_p: 4034}
_BEST = lax.AccuracyMode.HIGHEST
_UNTOUCHED = lax.Tolerance(ulps=1)  # Marks the operation that the noise is added to.


@contextlib.contextmanager
def using(name):
    """Run as if the process had begun with `KERNAX_BACKEND=name`."""
    try:
        with mock.patch.dict(os.environ, KERNAX_BACKEND=name), _backend_name(name):
            backend.cache_clear()
            yield
    finally:
        backend.cache_clear()


def noisy():
    """Make float32 `exp` and `log` as rough as a TPU's, where only `exp` can be asked for better.

    Division becomes a product with a reciprocal that is rounded up, as it may be on a GPU.
    """
    return _is_noisy(True)


def _rough(primitive):
    def function(x, **_):
        bits = lax.bitcast_convert_type(x, np.uint32) * np.uint32(0x9E3779B9)
        bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
        error = bits.view(np.int32).astype(np.float32) * np.float32(_ULPS[primitive] * 2.0**-55)
        return primitive.bind(x, accuracy=_UNTOUCHED) * (1 + error)

    return function


def _by_reciprocal(a, b):
    inverse = lax.integer_pow(b, -1)  # It is lowered without `div_p`.
    up = (inverse.view(np.int32) + 1).view(np.float32)
    is_exact = (b.view(np.int32) & (2**23 - 1) == 0) | ~lax.is_finite(inverse) | (inverse == 0)
    return a * jnp.where(is_exact, inverse, up)


def _lower_on_a_cpu(primitive, rough):
    usual = mlir._lowerings[primitive].rule

    def rule(ctx, *operands, **parameters):
        accuracy = parameters.get("accuracy")
        if accuracy is _UNTOUCHED:
            return usual(ctx, *operands, accuracy=None)
        exact = accuracy == _BEST and primitive in (lax.exp_p, lax.expm1_p)
        is_rough = _is_noisy.value and ctx.avals_out[0].dtype == np.float32 and not exact
        return (mlir.lower_fun(rough, False) if is_rough else usual)(ctx, *operands, **parameters)

    mlir.register_lowering(primitive, rule, platform="cpu")


_lower_on_a_cpu(lax.div_p, _by_reciprocal)
for _primitive in _ULPS:
    _lower_on_a_cpu(_primitive, _rough(_primitive))
