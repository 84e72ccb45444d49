"""A symbolic number of rows, as `jax.export` has it.

The code within a method chooses tiles and formulas by its shapes, so it must know them. It gets
blocks of one size, and only the loop around it has a symbolic length.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import is_traced
from kernax._core.inputs.points import Points, rows_at
from kernax._core.record import Record
from kernax._core.transforms.blocks import n_blocks

F = TypeVar("F", bound=Callable[..., Any])

BLOCK = 256
"""Enough rows to repay preparing the model's own points, and few to waste on a call with one."""


def any_rows(*names: str) -> Callable[[F], F]:
    """Let the arguments `names` have a symbolic number of rows, each with a result of its own."""

    def decorate(function: F) -> F:
        parameters = list(inspect.signature(function).parameters)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = dict(zip(parameters, args, strict=False)) | kwargs
            rows = {name: given[name] for name in names if name in given}
            if (n := _symbolic_count(rows)) is None:
                return function(*args, **kwargs)
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            return _map_rows(lambda some: function(**given | some), rows, n)

        return cast(F, call)

    return decorate


def _symbolic_count(rows: Points) -> Any:
    """The number of rows if all arrays have the same symbolic one, and otherwise None."""
    # The arrays within another pytree, such as a BCOO, need not have an entry for each row.
    leaves = jax.tree.leaves(rows, lambda node: not isinstance(node, tuple | dict | Record | None))
    n, *others = {leaf.shape[0] if is_traced(leaf) and leaf.ndim else 0 for leaf in leaves} or {0}
    return n if not others and jax.export.is_symbolic_dim(n) else None


def _map_rows(function: Callable[[Points], Any], rows: Points, n: Any) -> Any:
    """The last block is filled with copies of the last row, on which the function is defined."""
    places = jnp.arange(n_blocks(n, BLOCK) * BLOCK).reshape(-1, BLOCK)
    results = jax.lax.map(jax.checkpoint(function, prevent_cse=False), rows_at(rows, places))
    joined = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), results)
    return rows_at(joined, jnp.arange(n))
