"""Nyström ridge regression on chunks.

A sample of the rows gives the centres, the preconditioner and a start. The usual solver then runs
on the host, step by step, with a pass over the chunks for each of its products.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import attach
from kernax._core.inputs.arrays import as_key
from kernax._core.inputs.checks import Checks, as_flag
from kernax._core.inputs.chunks import Chunks, chunks, map_chunks
from kernax._core.inputs.points import Points, as_points
from kernax._core.inputs.schema import describe
from kernax._core.inputs.streams import Stream, stream_of
from kernax._core.limits import Limits
from kernax._core.status import has_answer, nan_unless
from kernax._core.transforms.compile import compiled, exact_products
from kernax.kernels import Kernel
from kernax.kernels._internal import (
    Gram,
    Sample,
    as_affine,
    check_domain,
    check_kernel,
    check_sample,
    diagonal_of,
    in_column_order,
    invariances,
    usable_points,
)
from kernax.linalg._internal import as_cg_limits, by_row, column_sizes
from kernax.regression._ridge.centers import basis_of
from kernax.regression._ridge.falkon import Features, RowSample
from kernax.regression._ridge.model import KernelRidge
from kernax.regression._ridge.problem import NYSTROM_STEPS, Targets, as_targets, set_up
from kernax.regression._ridge.search import (
    Scales,
    as_start_of,
    check_centers,
    finish,
    report_nystrom,
    ridges_of,
    search,
)
from kernax.rkhs import Function

# The sample has this many rows for each centre, and at least the second number of them in all.
_PER_CENTER, _LEAST_ROWS = 16, 2**14


class _Streamed(NamedTuple):
    """`Features`, for all the rows."""

    stream: Stream
    kernel: Kernel
    centers: Points
    used: jax.Array

    @property
    def weights(self) -> np.ndarray:
        return self.stream.weights

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.weights), len(self.used) - 1

    def times(self, beta: jax.Array) -> jax.Array:
        with jax.disable_jit(False):
            each = self.stream.each("nystrom_ridge")
            parts = [np.asarray(_times(*self[1:], beta, *chunk)) for _, _, chunk in each]
        return jnp.asarray(np.concatenate(parts)[: len(self.weights)])

    def descent(self, beta: jax.Array, y: jax.Array) -> jax.Array:
        total = np.zeros(beta.shape)
        for _, _, chunk in self.stream.each("nystrom_ridge", np.asarray(y)):
            with jax.disable_jit(False):
                total += np.asarray(_descent(*self[1:], beta, *chunk))
        return jnp.asarray(total, beta.dtype)


def _features(kernel: Kernel, centers: Points, used: Any, rows: Any, weights: Any) -> Features:
    x, usable = usable_points(kernel, as_points("x", rows))
    weights = nan_unless(usable | (weights == 0), weights)
    return Features(Gram.between(kernel, x, centers), weights, used)


@compiled()
def _times(kernel: Kernel, centers: Points, used: Any, beta: jax.Array, *chunk: Any) -> jax.Array:
    return _features(kernel, centers, used, *chunk).times(beta)


@compiled()
def _descent(kernel: Kernel, centers: Points, used: Any, beta: jax.Array, *chunk: Any) -> jax.Array:
    return _features(kernel, centers, used, *chunk[:2]).descent(beta, chunk[2])


@exact_products
def fit_in_chunks(_fit: Any, arguments: dict[str, Any], asked: bool) -> KernelRidge | None:
    """`nystrom_ridge`."""
    checks, x, kernel, y = Checks(), arguments["x"], arguments["kernel"], arguments["y"]
    check_kernel(checks, kernel)
    if not asked and as_affine(kernel, np.zeros((1, 1))):  # In memory it is solved exactly.
        return None
    x = chunks(x, size=x._size, progress=True) if arguments["progress"] else x
    stream, intercept = (
        stream_of(x, arguments["weights"], y),
        as_flag("intercept", arguments["intercept"]),
    )
    y = map_chunks("reading y", np.asarray, y) if isinstance(y, Chunks) else y
    targets, _ = as_targets(checks, y, stream.weights, intercept)
    m = check_centers(arguments["n_centers"], int(np.sum(stream.weights > 0)))
    ridge, tol = checks.scalar("ridge", arguments["ridge"]), arguments["tol"]
    limits = as_cg_limits(
        checks, "nystrom_ridge", tol, arguments["max_steps"], False, NYSTROM_STEPS
    )

    keys = jax.random.split(as_key(arguments["key"]))
    indices, rows, weights = stream.sample(keys[0], max(_PER_CENTER * m, _LEAST_ROWS))
    kernel = in_column_order(kernel, x._names[0] if x._names else None)
    schema, measured = describe("x", rows, lambda part: invariances(kernel, part))
    sample = check_sample(checks, kernel, measured, weights)
    some = targets._replace(values=np.asarray(targets.values)[indices])
    found = _on_sample(keys[1], kernel, sample, some, ridge, limits, m, intercept)
    centers, used, sizes, reach, level, drawn, attempt = found

    def check(rows: np.ndarray, ignored: np.ndarray) -> None:
        check_domain(Checks(), kernel, "x", as_points("x", rows), ignored)

    stream = stream._replace(schema=x._schema(schema, rows), check=check)
    features: Any = _Streamed(stream, kernel, centers, used)
    weights = jnp.asarray(stream.weights)
    y = by_row(weights > 0, targets.values - (level - targets.origin)[None])
    unit, start = column_sizes(y), attempt.beta
    if (init := arguments["init"]) is not None:
        coefficients, offset = as_start_of(checks, init, (m, *y.shape[1:]))
        start = by_row(used, jnp.concatenate([coefficients, (offset - level)[None]]))
    everything, own_tol = RowSample(features, y / unit, weights, jnp.arange(0)), tol is not None
    scales = Scales(sizes, reach, attempt.jitter, drawn)
    with jax.disable_jit():  # So that the solver's loop runs here, and may read chunks.
        beta, _, info = finish(
            features, y / unit, attempt.factors, everything, start / unit, scales, limits, own_tol
        )
    beta = nan_unless(has_answer(info), by_row(used, beta * unit))
    offset = level + beta[-1]
    model = KernelRidge(Function(kernel, centers, beta[:-1]), offset, info, kernel, offset)
    model = attach(model, stream.schema)
    report_nystrom(model)
    return model


@compiled("m", "intercept")
def _on_sample(
    key: jax.Array,
    kernel: Kernel,
    sample: Sample,
    targets: Targets,
    ridge: jax.Array,
    limits: Limits,
    m: int,
    intercept: bool,
) -> tuple[Any, ...]:
    problem = set_up(kernel, sample, targets, limits.valid, intercept)
    limits, ridges = limits.replace(valid=problem.valid), ridges_of(ridge, m, intercept)
    indices, drawn, attempt = search(key, kernel, problem, ridges, None, limits, False, intercept)
    centers, gram, features = basis_of(kernel, problem, indices, intercept, None)
    reach = diagonal_of(kernel, problem.x).max()
    return centers, features.used, jnp.diag(gram), reach, problem.level, drawn, attempt
