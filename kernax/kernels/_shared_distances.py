"""One set of distances for all the radial parts of a sum or a product of kernels."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._backend.distances import Vectors, prepare_vectors, squared_distances
from kernax._core.inputs.points import Points, as_row_pair
from kernax.kernels._kernel import Kernel
from kernax.kernels._stationary import Lowered


def shares_distances(kernel: Kernel) -> bool:
    return len(kernel._radial_parts() or ()) > 1


def prepare_shared(kernel: Kernel, x: Points, y: Points) -> tuple[Vectors, Vectors]:
    """The narrowest part needs the most accurate distances, and the widest the best origin."""
    parts, scales = kernel._radial_parts() or (), _scales(kernel)
    origin = None
    if all(isinstance(part, Lowered) for part in parts):
        origin = jnp.stack([vars(part)["origin"] for part in parts])[scales.argmin()]
    smooth = all(_radial(part)._is_smooth() for part in parts)
    x, y = as_row_pair(x, y)
    return prepare_vectors(x, y, scales.max(), smooth=smooth, origin=origin)


def shared_block(kernel: Kernel, rows: Vectors, cols: Vectors) -> jax.Array:
    scales = _scales(kernel)
    # In a unit midway between the lengthscales, neither the first nor the last overflows.
    shrink = jnp.sqrt(scales.min()) / jnp.sqrt(scales.max())
    squared = squared_distances(rows, cols, scales.max(), shrink)
    return kernel._of_distances(squared, 1 / (scales.max() * shrink))


def _radial(part: Kernel) -> Any:
    return part.kernel if isinstance(part, Lowered) else part


def _scales(kernel: Kernel) -> jax.Array:
    """The inverse lengthscales. They only choose units, on which no value depends."""
    scales = [_radial(part)._scale(1) for part in kernel._radial_parts() or ()]
    return jax.lax.stop_gradient(jnp.concatenate(scales))
