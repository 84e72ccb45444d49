"""Divides the runs of an experiment among blocks that fit the cache, and among the cores."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.cpu.bandits.inline import try_as_routine
from kernax._backend.sizes import sizes
from kernax._core.inputs.arrays import PyTree, float_dtype, is_traced
from kernax._core.transforms.blocks import n_blocks
from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.interrupt import costly_zero
from kernax._core.transforms.programs import bounded_jit

if TYPE_CHECKING:
    from kernax._backend.bandits.runs import Block

# Measured with UCB1: blocks wider than 512 runs gain nothing, and LLVM unrolls a loop over 32 runs
# instead of vectorising it, so that 48 take half the time.
_WIDEST, _VECTOR, _UNROLLED = 512, 16, 32
_WIDEST_ROUTINE = 128  # Beyond this the dispatch of kernels costs little.
_THREAD_BYTES = 2**21  # Of states, summed over the steps: about the work that repays a thread.


def on_one_device(
    block: "Block", options: Any, size: int, steps: int, shared: PyTree, runs: PyTree
) -> PyTree:
    """A concrete call gives each core runs of its own.

    XLA spreads a loop over cores only by splitting each kernel, and a step's kernels take less time
    than waking a thread.
    """
    n_runs = len(jax.tree.leaves(runs)[0])
    widest = min(max(1, sizes().rollouts.block_bytes // size), _WIDEST)
    if shared.switch is None or is_traced(shared.switch):  # Only a plain call has one of its own.
        # In the caller's program only XLA's threads are left, and they need large kernels.
        return _in_blocks(block, options, _width(n_runs, 8 * widest), shared, runs)
    share = n_blocks(n_runs, _cores())  # Whatever `steps` is, so that one program serves for all.
    call = block, options, _width(share, widest), shared
    if share == n_runs:
        return _on_one_core(*call, runs)[0]

    rows = np.minimum(np.arange(n_blocks(n_runs, share) * share), n_runs - 1).reshape(-1, share)
    shares = [jax.tree.map(lambda leaf, i=i: _host(leaf)[i], runs) for i in rows]
    n_threads = min(len(shares), n_runs * size * steps // _THREAD_BYTES)
    if n_threads > 1:
        # Compiled here, since the caller's JAX settings belong to this thread.
        results = _in_threads(
            _on_one_core.lower(*call, shares[0]).compile(), n_threads, shared, shares
        )
    else:
        results = jax.block_until_ready([_on_one_core(*call, own)[0] for own in shares])
    return jax.tree.map(lambda *parts: _join(parts, n_runs), *results)


def _in_threads(program: Any, n_threads: int, shared: PyTree, shares: list[PyTree]) -> list[PyTree]:
    shared, shares = jax.device_put((shared, shares), may_alias=True)
    pool = ThreadPoolExecutor(n_threads)
    try:
        work = partial(_run_to_end, program, float_dtype() == np.float64, shared)
        return list(pool.map(work, shares))
    finally:
        pool.shutdown(wait=False)  # After Ctrl-C they run until the caller clears their switch.


def _width(n_runs: int, widest: int) -> int:
    """The width of equal blocks that cover `n_runs`, in whole vectors."""
    width = n_blocks(n_runs, n_blocks(n_runs, widest))
    if width <= _VECTOR:
        return width
    width = n_blocks(width, _VECTOR) * _VECTOR
    return width + _VECTOR if width == _UNROLLED and widest >= _WIDEST else width


@exact_products
def _blocks(
    block: "Block", options: Any, width: int, shared: PyTree, runs: PyTree, *, routine: bool = False
) -> PyTree:
    n_runs = len(jax.tree.leaves(runs)[0])
    count = n_blocks(n_runs, width)
    rows = np.minimum(np.arange(count * width), n_runs - 1).reshape(count, width)
    places = np.stack([np.arange(count), np.full(count, count)], axis=1)

    def one(item: tuple[jax.Array, jax.Array]) -> PyTree:
        play = partial(block, options)
        inputs = shared, jax.tree.map(lambda leaf: leaf[item[0]], runs), item[1]
        return try_as_routine(play, *inputs) if routine else play(*inputs)

    results = jax.lax.map(one, (rows, places))
    return jax.tree.map(lambda a: a.reshape(count * width, *a.shape[2:])[:n_runs], results)


_in_blocks = bounded_jit(_blocks, static_argnums=(0, 1, 2))


@partial(
    bounded_jit,
    static_argnums=(0, 1, 2),
    compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
)
def _on_one_core(block: "Block", options: Any, width: int, shared: PyTree, runs: PyTree) -> PyTree:
    results = _blocks(block, options, width, shared, runs, routine=width <= _WIDEST_ROUTINE)
    return results, costly_zero(shared.switch)


def _run_to_end(program: Any, x64: bool, shared: PyTree, runs: PyTree) -> PyTree:
    with jax.enable_x64(x64):
        return jax.block_until_ready(program(shared, runs)[0])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _host(leaf: Any) -> Any:
    """A NumPy view, on which slicing and joining compile nothing. Keys have none."""
    return leaf if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else np.asarray(leaf)


def _join(parts: tuple[Any, ...], n_runs: int) -> Any:
    views = [_host(part) for part in parts]
    module = np if isinstance(views[0], np.ndarray) else jnp
    return module.concatenate(views)[:n_runs]
