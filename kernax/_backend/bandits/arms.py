"""Operations on the small arrays of one run, such as a number for each arm."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kernax._backend.choice import primitive
from kernax._backend.cpu.bandits import arms as on_cpu
from kernax._backend.cpu.bandits.reductions import Terms, fold, lowest
from kernax._core.inputs.arrays import ArrayLike, PyTree

T = TypeVar("T")


def add_at(array: jax.Array, index: ArrayLike, term: ArrayLike) -> jax.Array:
    """Add `term` to one row of `array`, or to none if `index` is negative or too large.

    A scatter would be a launch of its own, while this fuses with what comes before and after.
    """
    chosen = lax.broadcasted_iota(np.int32, array.shape, 0) == index
    return array + jnp.where(chosen, jnp.broadcast_to(term, array.shape), 0).astype(array.dtype)


@primitive(cpu=lax.optimization_barrier)
def computed_once(values: T) -> T:
    """`values`, stored. On a CPU jaxlib 0.10 would compute them again for each arm."""
    return values


@primitive(cpu=on_cpu.zeros_unless)
def zeros_unless(needed: ArrayLike, compute: Callable[[], jax.Array]) -> jax.Array:
    """`compute()`, which is all zeros unless `needed`. A GPU's host would wait at a branch."""
    return compute()


@primitive(cpu=on_cpu.for_each)
def for_each(chosen: jax.Array, items: PyTree, step: Callable[[T, PyTree], T], state: T) -> T:
    """The state after `step(state, item)` for the `chosen` of the `items`, in order.

    It visits them all, since a GPU's host would wait at each test of a shorter loop.
    """

    def visit(state: T, entry: PyTree) -> tuple[T, None]:
        after = step(state, entry[1])
        return jax.tree.map(lambda new, old: jnp.where(entry[0], new, old), after, state), None

    return lax.scan(visit, state, (chosen, items))[0]


@primitive(cpu=fold)
def _fold(
    combine: Callable[[Terms, Terms], Terms], terms: Terms, neutral: Sequence[float]
) -> Terms:
    """Reduce the leading axis of all `terms` at once. `combine` is commutative and associative."""
    start = tuple(np.array(n, term.dtype) for n, term in zip(neutral, terms, strict=True))
    return tuple(lax.reduce(terms, start, combine, (0,)))


def _better(a: Terms, b: Terms) -> Terms:
    wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] >= a[1])) | (b[0] != b[0])
    return tuple(lax.select(wins, new, old) for old, new in zip(a, b, strict=True))


def argmax_by_rank(values: jax.Array, ranks: jax.Array, labels: jax.Array) -> Terms:
    """The largest value and its label: among equal ones that of the highest rank. NaN beats all.

    It takes one pass. Comparing with the maximum would take two, and XLA may round a value
    differently in each, so that nothing equals the maximum.
    """
    terms = lax.stop_gradient(values), ranks, labels
    largest, _, label = _fold(_better, terms, (lowest(values.dtype), lowest(ranks.dtype), 0))
    return largest, label
