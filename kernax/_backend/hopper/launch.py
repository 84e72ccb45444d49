"""How a kernel is called, and what its body needs on a card and in the interpreter alike."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import mosaic_gpu as plgpu

from kernax._core.inputs.arrays import PyTree

# The interpreter keeps its memory in a global.
_INTERPRETER = threading.Lock()


def launch(body: Callable[..., None], inputs: PyTree, outputs: PyTree, **options: Any) -> Any:
    """Run `body(inputs, outputs, *scratch)` on references. Under `vmap` the grid gains an axis.

    `outputs` gives shapes and types, and `options` go to `plgpu.kernel`.
    """
    (arrays, given), (shapes, wanted) = map(jax.tree.flatten, (inputs, outputs))
    shapes = [jax.ShapeDtypeStruct(shape.shape, shape.dtype) for shape in shapes]
    n_in, n_out, rank = len(arrays), len(shapes), arrays[0].ndim

    def on_leaves(*refs: Any) -> None:
        results, scratch = refs[n_in : n_in + n_out], refs[n_in + n_out :]
        body(jax.tree.unflatten(given, refs[:n_in]), jax.tree.unflatten(wanted, results), *scratch)

    def kernel(interpret: Any = None) -> Any:
        options["kernel_name"] = body.__name__
        return plgpu.kernel(on_leaves, out_type=shapes, interpret=interpret, **options)

    interpreted = [jax.jit(kernel(plgpu.InterpretGPUParams(detect_races=True)))]

    def interpret(*arrays: Any) -> Any:
        with _INTERPRETER, jax.enable_x64(False):
            while len(interpreted) <= arrays[0].ndim - rank:
                interpreted.append(jax.jit(jax.vmap(interpreted[-1])))
            return jax.device_get(interpreted[arrays[0].ndim - rank](*arrays))

    def on_host(*arrays: jax.Array) -> Any:
        # The interpreter has effects, which JAX refuses within a batched loop or a checkpoint.
        return jax.pure_callback(interpret, shapes, *arrays, vmap_method="broadcast_all")

    results = jax.lax.platform_dependent(*arrays, cpu=on_host, cuda=kernel())
    return jax.tree.unflatten(wanted, results)


def load(ref: Any, layout: Any) -> jax.Array:
    """A vector from device memory, spread over the threads' registers as `layout` says."""
    return plgpu.load(ref, layout=layout, optimized=False)


def padded(array: Any, multiple: int, value: Any = 0, axis: int = 0) -> jax.Array:
    """`array`, with `value` added along `axis` up to a `multiple`. None repeats the last entry."""
    widths = np.zeros((array.ndim, 2), int)
    widths[axis, 1] = -array.shape[axis] % multiple
    if value is None:
        return jnp.pad(array, widths, mode="edge")
    return jnp.pad(array, widths, constant_values=value)
