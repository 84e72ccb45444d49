"""Divides the independent runs of an experiment among blocks and devices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from kernax._backend.choice import primitive
from kernax._backend.cpu.bandits import runs as on_cpu
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import PyTree, float_dtype
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.points import count
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.interrupt import can_interrupt, run_until_interrupted
from kernax._core.transforms.mesh import map_shards
from kernax._core.transforms.programs import bounded_jit

Block = Callable[[Any, PyTree, PyTree, jax.Array], PyTree]
"""(static options, shared input, input with a leading axis of runs, [blocks before, all blocks])"""


@jax.tree_util.register_static
class Static:
    """A result of `jit` that is fixed by tracing, and so is cached with the trace."""

    def __init__(self, value: Any) -> None:
        self.value = value


@partial(bounded_jit, static_argnums=(0, 1))
def run_bytes(begin: Callable[..., PyTree], options: Any, shared: PyTree, runs: PyTree) -> Static:
    """The size of one run's state, which `begin(options, shared, runs)` builds for all runs."""
    shapes = jax.tree.leaves(jax.eval_shape(partial(begin, options), shared, runs))
    size = sum(leaf.size // leaf.shape[0] * leaf.dtype.itemsize for leaf in shapes)
    instead = "Give the policy and the environment smaller sizes."
    require_room("The state of one run", 2 * size // float_dtype().itemsize, instead)
    return Static(size)


def map_runs(
    block: Block,
    options: Any,
    shared: PyTree,
    runs: PyTree,
    *,
    size: int,
    steps: int,
    mesh: Mesh | None = None,
) -> PyTree:
    """Apply `block` to all of `runs`, which hold `size` bytes each for about `steps` steps.

    The results have the runs first. `shared` is a named tuple, whose field `switch` is set here.
    """

    def run(_switch: Any) -> tuple[PyTree, jax.Array | None]:
        inputs = shared._replace(switch=_switch), runs
        if mesh is None:
            results = _on_one_device(block, options, size, steps, *inputs)
        else:
            results = _on_mesh(block, options, size, mesh, *inputs)
        first = jax.tree.leaves(results)[0]
        return results, first if isinstance(first, jax.Array) else None  # NumPy's are finished.

    # Other hosts would wait for ever for one that had stopped.
    stoppable = can_interrupt() and (mesh is None or not mesh.is_multi_process)
    return run_until_interrupted(run) if stoppable else run(None)[0]


@partial(bounded_jit, static_argnums=(0, 1, 2, 3))
def _on_mesh(
    block: Block, options: Any, size: int, mesh: Mesh, shared: PyTree, runs: PyTree
) -> PyTree:
    def on_share(runs: PyTree, _: None, shared: PyTree) -> tuple[PyTree, None]:
        return _on_one_device(block, options, size, 0, shared, runs), None

    return map_shards(mesh, on_share, runs, None, shared)[0]


@primitive(cpu=on_cpu.on_one_device)
@partial(bounded_jit, static_argnums=(0, 1, 2, 3))
@exact_products
def _on_one_device(
    block: Block, options: Any, size: int, _steps: int, shared: PyTree, runs: PyTree
) -> PyTree:
    def one_block(part: tuple[jax.Array, PyTree]) -> PyTree:
        numbers, own = part
        return block(options, shared, own, jnp.stack([numbers[0], count(runs)]) / len(numbers))

    width = max(1, sizes().rollouts.block_bytes // size)
    return map_blocks(one_block, (jnp.arange(count(runs)), runs), width)
