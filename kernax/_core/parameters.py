"""Parameters that an optimiser can move freely."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import PyTree, as_real
from kernax._core.inputs.checks import Checks
from kernax._core.record import Record, assemble, marks

# Stands for log 0. It is finite, so that weight decay gives no NaN, and its exponential is 0.
_LOG_ZERO = -1000.0


class Logarithm(Record):
    """A positive parameter, as `unconstrain` leaves it. Nothing mistakes it for the parameter."""

    value: jax.Array

    def _check(self, checks: Checks, name: str) -> None:
        raise TypeError(f"{name} is unconstrained. Pass the record through kx.constrain first.")


class Root(Record):
    """An R with RRᵀ a positive semidefinite parameter."""

    value: jax.Array

    _check = Logarithm._check


class LeftOut(Record):
    """The place of something that is no parameter."""

    _check = Logarithm._check


def unconstrain(record: PyTree) -> PyTree:
    """The parameters of a record as free real numbers, for an optimiser. `constrain` undoes it.

    Positive parameters become their logarithms. So do a kernel's factor, constant and offset,
    which stay at 0 if they start there. The matrix of `Categorical` becomes its root. Data fields
    and arrays that are not floats are left out.
    Records may be nested, or lie in tuples, lists and dicts, whose other floats stay as they are.

    >>> raw = kx.unconstrain(kx.kernels.Gaussian(1.0))
    >>> raw
    Gaussian(lengthscale=Logarithm(value=0.0))
    >>> kx.constrain(jax.tree.map(lambda value: value - 5, raw))
    Gaussian(lengthscale=0.00673795)
    """
    return _free("record", record, "parameter")


def constrain(raw: PyTree, *, like: PyTree = None) -> PyTree:
    """The record that `unconstrain` turned into `raw`, with the values that `raw` now holds.

    `like` is the original. It supplies what was left out, and is required only if something was.

    >>> kernel = 2 * kx.kernels.Precomputed([[3.0]])
    >>> kx.constrain(kx.unconstrain(kernel), like=kernel)
    Scaled(kernel=Precomputed(matrix=[[3.0]]), factor=2.0)
    """

    def restore(path: Any, node: Any, original: Any) -> Any:
        if isinstance(node, Logarithm):
            return jnp.exp(node.value)
        if isinstance(node, Root):
            return jnp.matmul(node.value, node.value.mT, precision="highest")
        if isinstance(node, LeftOut) and (original is None or isinstance(original, LeftOut)):
            raise ValueError(
                f"raw{jax.tree_util.keystr(path)} is no parameter, so unconstrain left it out. "
                "Pass the original record as like=."
            )
        return original if isinstance(node, LeftOut) else node

    return jax.tree.map_with_path(
        restore,
        raw,
        raw if like is None else like,
        is_leaf=lambda node: isinstance(node, Logarithm | Root | LeftOut),
    )


def _free(name: str, tree: PyTree, mark: str) -> PyTree:
    if mark == "static":
        return tree
    if mark == "data":
        return LeftOut() if jax.tree.leaves(tree) else tree

    def of_node(node: Any) -> Any:
        if not isinstance(node, Record):
            return _free_leaf(name, node, mark)
        cls = type(node)
        fields = {
            field: _free(f"{name}.{field}", vars(node)[field], mark)
            for field, mark in marks(cls).items()
        }
        return assemble(cls, fields)

    return jax.tree.map(of_node, tree, is_leaf=lambda node: isinstance(node, Record))


def _free_leaf(name: str, leaf: Any, mark: str) -> Any:
    is_float = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
    if not is_float and type(leaf) not in (int, float):
        return LeftOut()
    value = as_real(name, leaf)
    if mark == "parameter":
        return jnp.asarray(value)
    if mark == "semidefinite":
        # A root could never gain a rank that it lacked at the start.
        raised = value + 1e-4 * jnp.diag(jnp.where(jnp.diag(value) == 0, 1, jnp.diag(value)))
        exact = jnp.linalg.cholesky(value)
        regular = jnp.all(jnp.diag(exact) ** 2 > 1e-5 * jnp.diag(value))
        return Root(jnp.linalg.cholesky(jnp.where(regular, value, raised)))
    checks = Checks()
    (checks.positive if mark == "positive" else checks.non_negative)(name, value)
    zero = value == 0
    return Logarithm(jnp.where(zero, np.float32(_LOG_ZERO), jnp.log(jnp.where(zero, 1, value))))
