"""Functions of the horizon, in a form that one compiled program can take for any horizon.

Policies and environments are given the horizon as a Python integer, and may do anything with it.
So what they do is traced for each horizon, which is quick. The numbers in that trace become
arguments of the program, which is compiled anew only if the operations or their shapes differ.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from kernax._backend.bandits.layout import typed_as
from kernax._core.inputs.arrays import PyTree


class _Recipe(NamedTuple):
    """Values are listed in order: the arguments, the numbers, and each operation's results."""

    types: tuple[Any, ...]  # Of the numbers.
    operations: tuple[Any, ...]  # (primitive, parameters, places of its operands)
    results: tuple[int, ...]
    structure: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Staged:
    """A traced function, as a pytree whose leaves are the numbers in it."""

    numbers: list[Any]
    recipe: _Recipe = dataclasses.field(metadata={"static": True})

    def __call__(self, *arguments: PyTree) -> PyTree:
        numbers = map(typed_as, map(jnp.asarray, self.numbers), self.recipe.types)
        values = [*jax.tree.leaves(arguments), *numbers]
        for primitive, parameters, places in self.recipe.operations:
            operands = (values[place] for place in places)
            results = primitive.bind(*operands, **primitive.get_bind_params(dict(parameters)))
            values += results if primitive.multiple_results else [results]
        return self.recipe.structure.unflatten(values[place] for place in self.recipe.results)


def stage(function: Callable[..., PyTree], horizon: int | None, *examples: PyTree) -> Staged:
    """`function(horizon, ...)`, for arguments like the `examples`."""
    program, shapes = jax.make_jaxpr(function, 0, return_shape=True)(horizon, *examples)
    jaxpr = program.jaxpr
    reads = [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]
    literals: Any = {id(a): a for atoms in reads for a in atoms if isinstance(a, Literal)}.values()
    given = [*jaxpr.constvars, *literals]
    atoms = [*jaxpr.invars, *given, *(var for eqn in jaxpr.eqns for var in eqn.outvars)]
    place = {id(atom): i for i, atom in enumerate(atoms)}
    *operands, results = (tuple(place[id(atom)] for atom in atoms) for atoms in reads)
    operations = tuple(
        (eqn.primitive, tuple(eqn.params.items()), places)
        for eqn, places in zip(jaxpr.eqns, operands, strict=True)
    )
    types = tuple(atom.aval for atom in given)
    numbers = [*program.consts, *(np.asarray(a.val, a.aval.dtype) for a in literals)]
    return Staged(numbers, _Recipe(types, operations, results, jax.tree.structure(shapes)))
