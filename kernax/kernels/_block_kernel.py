"""The base class of the built-in kernels, which compute whole blocks of a Gram matrix."""

import functools
from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import any_traced, as_array
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points, as_points, read_points, require_alike
from kernax._core.inputs.schema import conform, describe
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled
from kernax.kernels._inputs.invariance import invariances
from kernax.kernels._inputs.rounded_points import survives_rounding
from kernax.kernels._kernel import Kernel


class BlockKernel(Kernel):
    """A kernel defined by its block computation, of which one pair is the smallest case."""

    def __call__(self, a: Any, b: Any) -> jax.Array:
        checks = Checks()
        checks.record("kernel", self)
        x, y = _as_pair(checks, self, self._as_set("a", a), self._as_set("b", b))
        self._check_points(checks, "a", x, np.False_)
        self._check_points(checks, "b", y, np.False_)
        return _pair_value(self, x, y, checks.valid)

    def _as_set(self, name: str, point: Any) -> Points:
        """One point as a set of one."""
        rows = jax.tree.map(
            lambda leaf: as_array(name, leaf)[None],
            point,
            is_leaf=lambda part: isinstance(part, list),
        )
        return read_points(name, rows)

    def _pair(self, x: Points, y: Points) -> jax.Array:
        """The value between two sets of one point."""
        # A subclass with a formula of its own gets here by `super()`, and its blocks call it.
        kernels = (cls for cls in type(self).__mro__ if issubclass(cls, Kernel))
        cls = next(cls for cls in kernels if cls._block is not Kernel._block)
        return cls._block(self, *cls._prepare(self, x, y))[0, 0]


@compiled()
def _pair_value(kernel: BlockKernel, x: Points, y: Points, valid: Any) -> jax.Array:
    return nan_unless(valid, kernel._pair(x, y))


def _as_pair(checks: Checks, kernel: Kernel, a: Points, b: Points) -> tuple[Points, Points]:
    """Two sets of one point, checked and measured from one origin."""
    if not any_traced((a, b)):
        schema, a = describe("a", a, functools.partial(invariances, kernel))
        b = conform(schema, "b", b) if schema else b
    x, y = as_points("a", a), as_points("b", b)
    require_alike("a", x, "b", y)
    if not any_traced((a, b)):
        checks.valid &= survives_rounding(kernel, "a", a, x, like=y)
        checks.valid &= survives_rounding(kernel, "b", b, y, like=x)
    return x, y
