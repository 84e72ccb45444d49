"""Parameters that are one number, or one for each feature."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import float_dtype
from kernax._core.inputs.points import Points


def per_feature(name: str, value: Any, n_features: int) -> jax.Array:
    """The parameter as `(n_features,)`. A dict is laid out as `as_matrix` lays out its points."""
    if isinstance(value, dict):
        value = jnp.concatenate([jnp.ravel(part) for part in jax.tree.leaves(value)])
    if jnp.shape(value) not in ((), (1,), (n_features,)):
        raise ValueError(
            f"{name} must be one number or one a feature, but has shape {jnp.shape(value)} for "
            f"points with {n_features} features. Use jax.vmap to try several kernels."
        )
    return jnp.broadcast_to(jnp.asarray(value, float_dtype()), (n_features,))


def keep_names(kernel: Any) -> None:
    """Hold each pandas Series that names its features as a dict. An array would lose the names."""
    for field, value in vars(kernel).items():
        if hasattr(value, "iloc") and value.ndim == 1 and value.index.inferred_type == "string":
            if not value.index.is_unique:
                raise ValueError(f"{field} must name each feature once, but has {[*value.index]}.")
            vars(kernel)[field] = dict(value.items())


def require_matching(name: str, value: Any, x: Points) -> None:
    """Require that named features meet their parameters by name, and no others do."""
    if not isinstance(value, dict):
        dicts = jax.tree.leaves(x, is_leaf=lambda part: isinstance(part, dict))
        named = [part for part in dicts if isinstance(part, dict) and len(part) > 1]
        if named and np.size(value) > 1:
            raise ValueError(
                f"The points have the named parts {[*named[0]]}, whose order is not kept, so "
                f"{name} must be one number or a dict with the same keys, but is a vector."
            )
        return
    wanted = jax.tree.map(lambda part: math.prod(part.shape[1:]), x)
    found = jax.tree.map(np.size, value)
    # An OrderedDict equals a dict, but has its leaves in another order.
    if found != wanted or _names(found) != _names(wanted):
        raise ValueError(
            f"{name} is a dict or a Series, so the points must be a frame or a dict with the same "
            f"keys, and as many features under each. It has {found} numbers, but the points have "
            f"{wanted}. To go by position, make {name} an array."
        )


def _names(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
