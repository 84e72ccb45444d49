"""Work on rows that are divided among the devices of a mesh.

A public function with a `mesh` argument is decorated with `takes_mesh`, and hands the mesh to its
core as a static value. There the compiler shards elementwise work and sums by itself, but it would
gather all rows for a loop over blocks. Such loops go through `map_shards` or `sum_over_shards`.
Without a mesh both simply call their function.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from kernax._core.inputs.arrays import PyTree, is_traced, is_tracing
from kernax._core.inputs.checks import require_type
from kernax._core.inputs.points import Points, count, rows_at, where_rows
from kernax._core.transforms.blocks import sum_blocks

F = TypeVar("F", bound=Callable[..., Any])

Axes = tuple[str, ...]

_WHOLE = PartitionSpec()


def takes_mesh(function: F) -> F:
    """Check the keyword `mesh`, and run `function` with automatic axes, whichever kind it has."""
    without_mesh = takes_any_axes(function)

    @functools.wraps(function)
    def on_mesh(*args: Any, mesh: Mesh | None = None, **kwargs: Any) -> Any:
        if mesh is None:
            return without_mesh(*args, **kwargs)
        require_type("mesh", mesh, Mesh, 'jax.make_mesh((jax.device_count(),), ("rows",))')
        on_automatic = functools.partial(function, mesh=_automatic(mesh))
        return _call_on_automatic_axes(on_automatic, args, kwargs, mesh.abstract_mesh)

    return cast(F, on_mesh)


def takes_any_axes(function: F) -> F:
    """Let `function` take arrays that are divided along explicit axes, which cannot be indexed."""

    @functools.wraps(function)
    def on_any_axes(*args: Any, **kwargs: Any) -> Any:
        for leaf in filter(_has_explicit_axes, jax.tree.leaves((args, kwargs), _is_list)):
            if any((sharding := jax.typeof(leaf).sharding).spec):
                return _call_on_automatic_axes(function, args, kwargs, sharding.mesh)
        return function(*args, **kwargs)

    return cast(F, on_any_axes)


def _call_on_automatic_axes(
    function: Callable[..., Any], args: Any, kwargs: Any, mesh: AbstractMesh
) -> Any:
    leaves, structure = jax.tree.flatten((args, kwargs), _is_list)
    typed = {i for i, leaf in enumerate(leaves) if _has_explicit_axes(leaf)}
    traced = {i: leaf for i, leaf in enumerate(leaves) if is_traced(leaf)}
    ambient = jax.sharding.get_abstract_mesh()

    def call(traced: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(
            structure, [traced.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        return function(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ValueError):  # Refused within `jit`, `vmap` and `grad`.
            stack.enter_context(jax.set_mesh(None))
        with jax.ensure_compile_time_eval():  # Labels that a `jit` closes over stay concrete.
            for i in typed - traced.keys():
                leaves[i] = _relabelled(leaves[i], _automatic(mesh).axis_types)
        in_program = typed & traced.keys() or (typed and is_tracing())
        if in_program or jax.sharding.get_abstract_mesh().explicit_axes:
            # The caller's program names every sharding in its types, so the results must too.
            stack.enter_context(jax.sharding.use_abstract_mesh(mesh))
            return jax.sharding.auto_axes(call, out_sharding=_WHOLE)(jax.tree.map(_placed, traced))
        results = call({})
        if not ambient.explicit_axes:
            return results
        # Under `jax.set_mesh`, no operation takes an array on other axes than its own.
        return jax.tree.map(lambda leaf: _relabelled(leaf, ambient.axis_types), results)


def axes_of(mesh: Mesh | None) -> Axes:
    """The axes for `lax.psum` within `map_shards`. Over none, it changes nothing."""
    return () if mesh is None else tuple(mesh.axis_names)


def map_shards(
    mesh: Mesh | None,
    function: Callable[..., tuple[PyTree, PyTree]],
    rows: Points,
    weights: PyTree = None,
    *shared: PyTree,
) -> tuple[PyTree, PyTree]:
    """`function(rows, weights, *shared)` on each device's share of `rows` and `weights`.

    It returns a pair: results with one entry a row, and results that are the same on every device,
    such as a `lax.psum`. To make the shares equal, `rows` is padded with its last row and `weights`
    with zeros. Pass every other array in `shared`: JAX cannot index one that was closed over.
    """
    if mesh is None:
        return function(rows, weights, *shared)
    n, share = count(rows), PartitionSpec(axes_of(mesh))
    specs = share, share, *(_WHOLE for _ in shared)
    run = jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=(share, _WHOLE), check_vma=False
    )
    each, common = run(_padded(mesh, rows), _padded(mesh, weights, zeros=True), *shared)
    return jax.tree.map(lambda leaf: leaf[:n], each), common


def on_every_device(mesh: Mesh | None, function: Callable[..., PyTree], *shared: PyTree) -> PyTree:
    """`function(*shared)`, repeated by each device, for small work that is worth no traffic."""
    if mesh is None:
        return function(*shared)
    run = jax.shard_map(function, mesh=mesh, in_specs=_WHOLE, out_specs=_WHOLE, check_vma=False)
    return run(*shared)


def sum_over_shards(
    mesh: Mesh | None,
    function: Callable[..., PyTree],
    rows: Points,
    cols: Points,
    v: PyTree,
    *shared: PyTree,
) -> PyTree:
    """`function(rows, cols, v, *shared)`: for each row, a sum over `cols` that skips zeros of `v`.

    A side no longer than a share of the other is copied to every device. Otherwise the devices
    take turns to show their columns to all, so none holds more than two shares of them.
    """
    if mesh is None:
        return function(rows, cols, v, *shared)
    axes, m, n = axes_of(mesh), count(rows), count(cols)

    def own_rows(rows: Points, _: None, *rest: PyTree) -> tuple[PyTree, None]:
        return function(rows, *rest), None

    def own_cols(cols: Points, v: PyTree, rows: Points, *shared: PyTree) -> tuple[None, PyTree]:
        return None, _total(function(rows, cols, v, *shared), axes)

    def in_turns(rows: Points, own: tuple[Points, PyTree], *shared: PyTree) -> tuple[PyTree, None]:
        def term(device: jax.Array) -> PyTree:
            return function(rows, *from_device(axes, device, own), *shared)

        return sum_blocks(term, jnp.arange(mesh.size)), None

    if n * mesh.size <= m:
        return map_shards(mesh, own_rows, rows, None, cols, v, *shared)[0]
    if m * mesh.size <= n:
        return map_shards(mesh, own_cols, cols, v, rows, *shared)[1]
    return map_shards(mesh, in_turns, rows, (_padded(mesh, cols), v), *shared)[0]


def gather_rows(mesh: Mesh | None, points: Points, indices: Any) -> Points:
    """`rows_at`, without any device's holding all of the points."""
    if mesh is None:
        return rows_at(points, indices)

    def own_rows(wanted: jax.Array, part: Points, numbers: jax.Array) -> Points:
        places = wanted - numbers[0]
        here = rows_at(numbers, places) == wanted
        return where_rows(here, rows_at(part, places), jax.tree.map(_zero, part))

    n = count(points)  # Rows are numbered from 1, since padding gets 0.
    wanted = jnp.clip(indices, 0, n - 1) + 1
    return sum_over_shards(mesh, own_rows, wanted, points, jnp.arange(1, n + 1))


def from_device(axes: Axes, device: jax.Array, values: PyTree) -> PyTree:
    """Within `map_shards`, the `values` of the device with that number."""
    mine = jax.lax.axis_index(axes) == device
    return _total(jax.tree.map(lambda leaf: jnp.where(mine, leaf, _zero(leaf)), values), axes)


def _total(tree: PyTree, axes: Axes) -> PyTree:
    return jax.tree.map(lambda leaf: jax.lax.psum(leaf, axes).astype(leaf.dtype), tree)


def _zero(like: jax.Array) -> jax.Array:
    return jnp.zeros((), like.dtype)


def _padded(mesh: Mesh, rows: PyTree, *, zeros: bool = False) -> PyTree:
    def pad(leaf: jax.Array) -> jax.Array:
        if not (missing := -len(leaf) % mesh.size):
            return leaf
        last = jnp.zeros_like(leaf[-1:]) if zeros else leaf[-1:]
        return jnp.concatenate([leaf, jnp.broadcast_to(last, (missing, *leaf.shape[1:]))])

    return jax.tree.map(pad, rows)


def _has_explicit_axes(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and bool(jax.typeof(leaf).sharding.mesh.explicit_axes)


def _placed(tracer: jax.Array) -> jax.Array:
    """A tracer on the current mesh. Its gradient would otherwise come back on automatic axes."""
    meshless = jax.typeof(tracer).sharding.mesh.empty
    return jax.sharding.reshard(tracer, _WHOLE) if meshless else tracer


def _is_list(node: Any) -> bool:
    """A list of numbers may be long, and holds nothing that is sharded."""
    return type(node) is list


def _automatic(mesh: Any) -> Any:
    return mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def _relabelled(leaf: Any, axis_types: tuple[AxisType, ...]) -> Any:
    """`leaf` on the copy of its mesh that has these kinds of axes. Nothing moves."""
    sharding = getattr(leaf, "sharding", None)
    if not isinstance(sharding, NamedSharding) or len(sharding.mesh.axis_names) != len(axis_types):
        return leaf
    return jax.device_put(leaf, sharding.update(mesh=sharding.mesh.update(axis_types=axis_types)))
