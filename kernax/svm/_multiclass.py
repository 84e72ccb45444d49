"""The binary problems of a classifier: one, one for each class, or one for each pair."""

from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.loops import at_once
from kernax._backend.passes import maxima
from kernax._backend.sizes import sizes
from kernax._backend.smo.problem import Problem
from kernax._core.inputs.arrays import float_dtype, is_traced
from kernax._core.inputs.memory import CACHE_BYTES
from kernax._core.inputs.points import count, point_size, rows_at
from kernax._core.limits import Limits
from kernax._core.record import data, static
from kernax._core.transforms.batching import each_member
from kernax._core.transforms.blocks import n_blocks, slice_rows, split_blocks
from kernax._core.transforms.compile import may_be_differentiated
from kernax._core.transforms.padding import Padding
from kernax.kernels._internal import Gram
from kernax.svm._dual.machine import Machine, Scale, fit_machine
from kernax.svm._fitting import Formulation, Setting, Start, model_fields
from kernax.svm._models import Classifier
from kernax.svm._one_vs_one import class_ranges, pairs


class SVC(Formulation):
    """C-SVC or ν-SVC: whichever number is not None."""

    classes: Any = data()
    labels: jax.Array = data()
    """Each row's place among the classes."""
    pair_size: int = static()
    """Under one-vs-one, a bound on the rows in any two classes. Otherwise 0."""

    def coefficient_shape(self, n: int) -> tuple[int, ...]:
        return (n,) if len(self.classes) == 2 else (n, len(self.classes))

    def padded(self, pad: Padding) -> Self:
        """The added rows are of no class, so that they join no pair."""
        k = len(self.classes)
        labels = self.labels if pad.n == pad.size else pad.zeros(self.labels - k) + k
        return self.replace(labels=labels, pair_size=min(self.pair_size, pad.size))

    def fit(self, setting: Setting, start: Start) -> Classifier:
        labels, k = self.labels, len(self.classes)
        weights = jnp.where(labels < k, setting.weights, 0)
        if start is None and self.nu is not None:  # It must be made feasible, like any other.
            start = jnp.zeros(self.coefficient_shape(len(labels)))
        if k == 2:
            machine = self.binary(setting.gram, labels == 1, weights, start, setting.limits)
        else:
            scheme = _one_vs_one if self.pair_size else _one_vs_rest
            machine = scheme(self, setting.gram, weights, start, setting.limits)
        table = labels if self.pair_size else None
        fields = model_fields(setting, machine, machine.thresholds, table)
        return Classifier(**fields, classes=self.classes)

    def binary(
        self, gram: Gram, positive: jax.Array, weights: jax.Array, start: Any, limits: Limits
    ) -> Machine:
        """The machine for the rows `positive` against the others, with one threshold."""
        has_low, has_high = maxima(~positive & (weights > 0), positive & (weights > 0))
        box = weights * (has_low & has_high) * (1 if self.C is None else self.C)
        lower, upper = jnp.where(positive, 0, -box), jnp.where(positive, box, 0)
        if self.nu is None:
            totals = (jnp.zeros(()),) if self.intercept else ()
            problem = Problem(jnp.where(positive, 1, -1).astype(box.dtype), lower, upper, totals)
        else:
            half, zeros = self.nu * box.sum() / 2, jnp.zeros_like(box)
            problem = Problem(zeros, lower, upper, (half, -half), positive, relative=True)
            start *= 2 * half / jnp.maximum(jnp.abs(start).sum(), 1e-30)  # Undo the division by ρ.
        paired = self.pair_size > 0
        machine = fit_machine(gram, problem, start, limits, Scale(), sums_by_class=paired)
        # A class that is absent, as from a fold, loses to every class that is present.
        # One-vs-rest compares sizes, so there it must lose by more than any true decision.
        constant = (has_high.astype(weights.dtype) - has_low) * (1 if paired else 1e9)
        intercept = jnp.where(has_low & has_high, machine.thresholds.mean(), constant)
        return machine._replace(thresholds=intercept)


def pair_size(labels: Any, n_classes: int) -> int:
    """A static bound on the rows in two classes, rounded up so that like data share a program."""
    if is_traced(labels):
        return len(labels)
    largest = int(np.sort(np.bincount(labels, minlength=n_classes)[:n_classes])[-2:].sum())
    grain = 32 if largest <= 256 else max(64, 2 ** (largest.bit_length() - 4))
    return n_blocks(largest, grain) * grain


def _one_vs_rest(svc: SVC, gram: Gram, weights: jax.Array, start: Start, limits: Limits) -> Machine:
    def one_class(c: jax.Array) -> Machine:
        own_start = None if start is None else start[:, c]
        return svc.binary(gram, svc.labels == c, weights, own_start, limits)

    k = len(svc.classes)
    blocks = _side_by_side(jnp.arange(k), len(weights), gram)
    machine = _joined(jax.lax.map(partial(each_member, one_class), blocks), k)
    return machine._replace(coefficients=machine.coefficients.T, slacks=machine.slacks.T)


def _one_vs_one(svc: SVC, gram: Gram, weights: jax.Array, start: Start, limits: Limits) -> Machine:
    """Each pair has `pair_size` rows: those of its first class, of its second, and padding."""
    n, k = len(svc.labels), len(svc.classes)
    order, starts, ends = class_ranges(svc.labels, k)
    shared = None
    if _pairs_share(gram, svc):
        shared = gram.among(jnp.pad(order, (0, 1))).stored().values

    def one_pair(pair: Any) -> tuple[Machine, tuple[jax.Array, jax.Array]]:
        a, b = pair
        slots, n_a = jnp.arange(svc.pair_size), ends[a] - starts[a]
        positive = slots >= n_a
        places = jnp.where(positive, starts[b] + slots - n_a, starts[a] + slots)
        used = ~positive | (places < ends[b])
        rows, opponents = rows_at(order, places), jnp.where(positive, a, b)
        own = gram.among(rows)
        if shared is not None:
            values = _cut_out(shared, places * used, starts[a], starts[b] - n_a, positive)
            own = own.replace(values=values)
        own_start = None if start is None else start[rows, opponents]
        machine = svc.binary(own, positive, weights[rows] * used, own_start, limits)
        return machine, (jnp.where(used, rows, n), opponents)

    def add_pairs(tables: jax.Array, block: Any) -> tuple[jax.Array, Machine]:
        machines, places = each_member(one_pair, block)
        entries = jnp.stack([machines.coefficients, machines.slacks], axis=-1)
        tables = tables.at[places].set(entries, mode="drop")
        return tables, machines._replace(coefficients=None, slacks=None)

    blocks = _side_by_side(pairs(k), svc.pair_size, gram)
    tables, machine = jax.lax.scan(add_pairs, jnp.zeros((n, k, 2)), blocks)
    machine = _joined(machine, k * (k - 1) // 2)
    return machine._replace(coefficients=tables[..., 0], slacks=tables[..., 1])


def _pairs_share(gram: Gram, svc: SVC) -> bool:
    """Whether to compute each kernel value once for all pairs, and not the rows that each needs.

    Only a concrete call does, since under `vmap` every member would hold a matrix.
    """
    n, k, size = len(svc.labels), len(svc.classes), svc.pair_size
    alone = not may_be_differentiated() and not sizes().side_by_side and gram.mesh is None
    # In multiply-adds. Half of the matrix is computed, and a pair needs some 500 of its rows.
    d = point_size(gram.cols.points)
    once, apart = n * n * (d / 2 + 256), k * (k - 1) / 2 * min(size, 512) * size * (d + 80)
    fits = size <= sizes().svm.whole and (n * n + size**2) * float_dtype().itemsize < CACHE_BYTES
    return alone and gram.has_long_points and fits and once < apart


def _cut_out(whole: jax.Array, rows: jax.Array, left: Any, right: Any, is_right: Any) -> jax.Array:
    """The square matrix of `rows`, whose column j is `left + j` or `right + j` of `whole`.

    Slices are four times faster than a gather. One may run on into the next row, so the last row
    must be spare.
    """

    def columns_from(first: jax.Array) -> jax.Array:
        cut = jax.vmap(lambda start: slice_rows(whole.ravel(), start, len(rows)))
        return cut(rows * len(whole) + first)

    return jnp.where(is_right[None], columns_from(right), columns_from(left))


def _side_by_side(problems: Any, n: int, gram: Gram) -> Any:
    """Blocks of the problems, which have n rows each, to solve at once."""
    entries = max(min(n, sizes().svm.whole) ** 2, n * point_size(gram.cols.points))
    return split_blocks(problems, at_once(count(problems), entries * float_dtype().itemsize))


def _joined(machines: Machine, n_machines: int) -> Machine:
    """One axis of machines from their blocks, without the padding."""
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:n_machines], machines)
