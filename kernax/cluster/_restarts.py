"""The best of several random starts."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from kernax._backend.loops import solve_apart
from kernax._core.inputs.arrays import as_size
from kernax._core.inputs.memory import require_room

T = TypeVar("T")


def as_n_init(n_init: int, entries: int, name: str = "n_init") -> int:
    """A number of starts, each of which keeps a key, its outcome and so many `entries`."""
    n_init = as_size(name, n_init)
    require_room(f"Keeping {n_init:,} starts", n_init * (entries + 16), f"Lower {name}.")
    return n_init


def best_of(solve: Callable[[Any], T], loss: Callable[[T], jax.Array], key: Any, n_init: int) -> T:
    """The `solve(key)` of least `loss` among a batch of `n_init`. It has no derivative."""
    if n_init == 1:
        return solve_apart(lambda: solve(key))

    def attempt(key: jax.Array) -> tuple[T, jax.Array]:
        solution = solve(key)
        return solution, loss(solution)

    keys = jax.random.split(key, n_init)
    solutions, losses = jax.vmap(lambda key: solve_apart(lambda: attempt(key)))(keys)
    return jax.tree.map(lambda leaf: leaf[jnp.argmin(losses)], solutions)
