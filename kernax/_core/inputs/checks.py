"""Checks of values that raise when the value is concrete and give a flag when it is traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.files.record_names import is_ours
from kernax._core.inputs.arrays import (
    ArrayLike,
    as_real,
    as_size,
    holds_exactly,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.record import Record, marks


class Checks:
    """The requirements of one call.

    A public function states them here, then hands `valid` to its jitted core, which must finish
    at once and return NaN where it is false.
    """

    def __init__(self) -> None:
        self.valid: Any = np.True_

    def require(self, holds: Any, message: str | Callable[[], str]) -> None:
        """Require that all of `holds` is true. Compute it in NumPy from concrete values."""
        if is_traced(holds):
            self.valid = self.valid & jnp.all(holds)
        elif not on_host(holds).all():
            raise ValueError(message if isinstance(message, str) else message())

    def each(self, name: str, values: Any, test: Callable[[Any], Any], wanted: str) -> None:
        """Require `test` of every element. `wanted` completes "<name> must be ..."."""
        values = on_host(values)
        holds = test(values)

        def describe() -> str:
            index = tuple(int(i) for i in np.argwhere(~np.asarray(holds))[0])
            place = f"{name}[{', '.join(map(str, index))}] " if index else ""
            # Under `grad` a comparison is concrete while the value is still wrapped.
            found = np.asarray(jax.lax.stop_gradient(values) if is_traced(values) else values)
            return f"{name} must be {wanted}, but {place}is {found[index]}."

        self.require(holds, describe)

    def finite(self, name: str, values: Any) -> None:
        self.each(name, values, namespace(values).isfinite, "finite")

    def positive(self, name: str, values: Any) -> None:
        self.each(name, values, lambda v: (v > 0) & (v < np.inf), "positive and finite")

    def non_negative(self, name: str, values: Any) -> None:
        self.each(name, values, lambda v: (v >= 0) & (v < np.inf), "finite and at least 0")

    def scalar(self, name: str, value: ArrayLike, *, allow_zero: bool = False) -> Any:
        """One positive number, as an array in the working type."""
        number = as_real(name, value)
        require_scalar(name, number)
        (self.non_negative if allow_zero else self.positive)(name, number)
        return number

    def step_limit(self, name: str, value: Any) -> Any:
        """A bound on a loop, as an int32 array, so that a new one does not recompile."""
        if not is_traced(value):
            return np.int32(min(as_size(name, value, minimum=0), np.iinfo(np.int32).max))
        require_scalar(name, value)
        self.non_negative(name, value)
        return value.astype(np.int32)

    def record(self, name: str, record: Record) -> None:
        """Check the marks of a record and of the records within it, then its own requirements."""
        ours = is_ours(type(record))  # The library's own records convert their integers.
        for field, mark in marks(type(record)).items():
            if mark == "static":
                continue
            label, value = f"{name}.{field}", vars(record)[field]
            for leaf in jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Record)):
                if isinstance(leaf, Record):
                    self.record(label, leaf)
                elif mark == "positive":
                    self.positive(label, as_real(label, leaf))
                elif mark == "non_negative":
                    self.non_negative(label, as_real(label, leaf))
                elif mark == "parameter" and jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
                    self.each(label, leaf, lambda v: v == v, "a number")
                elif not ours and getattr(leaf, "dtype", None) in (np.int64, np.uint64):
                    require_exact_integers(label, leaf)
        record._check(self, name)


def require_exact_integers(name: str, array: Any) -> None:
    """JAX would silently wrap 64-bit integers around."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if not holds_exactly(dtype, array):
        raise ValueError(
            f"{name} holds integers too large for {dtype}. Number them from 0 if they are ids, "
            "convert them to floats if they are quantities, or enable jax_enable_x64."
        )


def require_scalar(name: str, value: Any) -> None:
    if np.ndim(value) != 0:
        raise ValueError(
            f"{name} must be one number, but has shape {np.shape(value)}. "
            "Use jax.vmap to try several."
        )


def require_type(name: str, value: Any, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        found = f"the class {value.__name__}" if isinstance(value, type) else f"{value!r:.80}"
        raise TypeError(f"{name} must be a {kind.__name__}, such as {example}, but is {found}.")


def as_flag(name: str, value: Any) -> bool:
    if is_traced(value) or np.ndim(value) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, but is {value!r:.80}.")
    return bool(value)


def require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but is {value!r:.80}.")
