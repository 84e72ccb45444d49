"""A radial kernel's formula, in the operations that Mosaic GPU has."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

_CALLS = "jit", "custom_jvp_call"


def traced(profile: Callable[[jax.Array], jax.Array]) -> Any:
    """Its program for one squared distance, whose constants are the kernel's parameters."""
    return jax.make_jaxpr(profile)(jax.ShapeDtypeStruct((), np.float32))


def is_elementwise(program: Any) -> bool:
    """Whether it holds numbers alone, unlike the quadrature of a general Matérn kernel."""
    numbers = all(not v.aval.shape for eqn in program.eqns for v in (*eqn.invars, *eqn.outvars))
    inner = (p for eqn in program.eqns for p in jaxprs_in_params(eqn.params))
    return numbers and all(map(is_elementwise, inner))


def evaluate(program: Any, constants: Any, *arguments: Any) -> list[Any]:
    """An elementwise program, applied to tiles."""
    values = dict(zip([*program.constvars, *program.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return jnp.asarray(atom.val) if isinstance(atom, Literal) else values[atom]

    for eqn in program.eqns:
        name, operands = eqn.primitive.name, jnp.broadcast_arrays(*map(read, eqn.invars))
        if name in _CALLS:
            results = evaluate(*jaxprs_in_params(eqn.params), (), *map(read, eqn.invars))
        elif name in _REPLACED:
            results = [_REPLACED[name](*operands)]
        else:
            results = [eqn.primitive.bind(*operands, **eqn.params)]
        values.update(zip(eqn.outvars, results, strict=True))
    return [*map(read, program.outvars)]


def _expm1(t: jax.Array) -> jax.Array:
    series = 1 + t * (1 / 8)
    for order in range(7, 1, -1):
        series = 1 + series * (t * (1 / order))
    return jnp.where(abs(t) < 0.5, t * series, jnp.exp(t) - 1)


def _log1p(x: jax.Array) -> jax.Array:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x
    logarithm = jnp.log(rounded) * jnp.where(x < 1, x / (rounded - 1), 1)
    return jnp.where(rounded == 1, x, logarithm)


# A card's own `exp` and `log` are accurate, and cannot be asked to be.
_REPLACED: dict[str, Callable[..., jax.Array]] = {
    "exp": jnp.exp,
    "log": jnp.log,
    "expm1": _expm1,
    "log1p": _log1p,
    "is_finite": lambda x: abs(x) < jnp.inf,
    "stop_gradient": lambda x: x,
}
