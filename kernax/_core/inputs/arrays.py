"""Conversion of user input to arrays.

Concrete input stays in NumPy until it enters a jitted core. Inside a user's `jit`, `jnp.asarray`
would turn a constant into a tracer, and a wrong value could no longer raise.
"""

import functools
import operator
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.containers import to_numbers

ArrayLike: TypeAlias = Any
"""An array, a number, a nested list, a pandas or polars object, or a sparse matrix."""

PyTree: TypeAlias = Any


def float_dtype() -> np.dtype:
    """The type of all arithmetic: float32, or float64 under `jax_enable_x64`."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def any_traced(tree: PyTree) -> bool:
    return any(map(is_traced, jax.tree.leaves(tree)))


def is_tracing() -> bool:
    """Whether the caller is within `jit` or a loop's body, where even a new constant is traced."""
    return is_traced(_new_constant())


@jax.jit
def _new_constant() -> jax.Array:
    return jnp.zeros((), bool)


def stays_on_device(value: Any) -> bool:
    """Whether `value` is traced, or is spread over devices and must not be gathered."""
    return is_traced(value) or (isinstance(value, jax.Array) and not value.is_fully_replicated)


def namespace(*values: Any) -> ModuleType:
    """NumPy if every value is concrete, so that the result is too; otherwise `jax.numpy`."""
    return jnp if any(map(stays_on_device, values)) else np


def on_host(value: Any) -> Any:
    """A NumPy view of a concrete array. A tracer is returned as it is."""
    if is_traced(value):
        return value
    if stays_on_device(value) and not value.is_fully_addressable:  # Other hosts hold parts of it.
        value = jax.device_put(value, value.sharding.update(spec=jax.sharding.PartitionSpec()))
    return np.asarray(value)


def all_finite(tree: PyTree) -> Any:
    """Whether no float in `tree` is NaN or infinite: one boolean, traced only if a float is."""
    return functools.reduce(operator.and_, (mask.all() for mask in _finite_masks(tree)), np.True_)


def finite_rows(tree: PyTree) -> Any:
    """Which rows of `tree` are finite: a mask, or `np.True_` if they are concrete and all are."""
    finite: Any = np.True_
    for mask in _finite_masks(tree):
        if is_traced(mask) or not mask.all():
            finite = on_host(mask.all(axis=tuple(range(1, mask.ndim)))) & finite
    return finite


def _finite_masks(tree: PyTree) -> Iterator[Any]:
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            yield jnp.isfinite(leaf) if stays_on_device(leaf) else np.isfinite(np.asarray(leaf))


def as_array(name: str, value: ArrayLike) -> Any:
    """A NumPy or JAX array of real numbers or booleans, with its values unchanged."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub" and value.dtype.isnative:
        return value
    if isinstance(value, list | tuple) and any_traced(value):
        value = jnp.asarray(value)
    elif not isinstance(value, jax.Array):
        value = to_numbers(name, value)
    real = any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, bool))
    if not real:
        raise TypeError(f"{name} must hold real numbers, but has type {value.dtype}.")
    return value


def as_real(name: str, value: ArrayLike) -> Any:
    """An array in the working float type."""
    array, dtype = as_array(name, value), float_dtype()
    if stays_on_device(array):
        return array if array.dtype == dtype and not is_traced(array) else array.astype(dtype)
    if array.dtype == dtype and not getattr(array, "weak_type", False):
        return array
    with np.errstate(over="ignore"):  # The finiteness checks report an overflow.
        return np.asarray(array).astype(dtype)


def as_size(name: str, value: Any, *, minimum: int = 1) -> int:
    """A Python integer that shapes the computation."""
    if is_traced(value):
        raise TypeError(
            f"{name} shapes the computation, so it cannot be traced. "
            "Pass a Python integer, or list it in jit's static_argnames."
        )
    if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} must be an integer, but is {value!r:.80}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, but is {value}.")
    return operator.index(value)


def as_key(key: Any) -> jax.Array:
    """One typed random key, from a typed or a raw one."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if key.shape == ():
            return key
    elif dtype == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    found = repr(key) if dtype is None else f"an array of type {dtype} and shape {key.shape}"
    raise TypeError(
        f"key must be one random key, but is {found:.80}. "
        "Make one with jax.random.key(seed), and use jax.vmap for several."
    )


def holds_exactly(dtype: Any, integers: Any) -> bool:
    """Whether an integer type holds every one of these values."""
    if np.can_cast(integers.dtype, dtype) or is_traced(integers):
        return np.can_cast(integers.dtype, dtype)
    values, limits = on_host(integers), np.iinfo(dtype)
    return limits.min <= int(values.min(initial=0)) and int(values.max(initial=0)) <= limits.max
