"""What follows from the horizon, in a form that one compiled program can take for any horizon.

Policies and environments are given the horizon as a Python integer, and may do anything with it.
So what they do is traced for each horizon, which is quick. The numbers in that trace become
arguments of the program, which is compiled anew only if the operations or their shapes differ.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from kernax._backend.bandits.layout import typed_as
from kernax._backend.bandits.runs import Static
from kernax._core.inputs.arrays import ArrayLike, PyTree
from kernax._core.transforms.compile import exact_products
from kernax._core.transforms.interrupt import is_outermost
from kernax.bandits._interface import Environment, Policy, Problem, first_state, on_device
from kernax.bandits._random.draws import as_threefry
from kernax.bandits._simulator.setup import Setup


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


def _stage(function: Callable[..., PyTree], *examples: PyTree) -> Staged:
    """`function`, for arguments like the `examples`."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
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


class Horizon(NamedTuple):
    steps: ArrayLike
    problem: Staged  # Of an environment.
    policy_state: Staged  # The first, of an environment, a policy and the words of a key.


def stage_horizon(horizon: int, setup: Setup, policy: Policy) -> Horizon:
    def one_of(leaf: jax.Array) -> jax.ShapeDtypeStruct:
        weak = jax.typeof(leaf).weak_type
        return jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype, weak_type=weak)

    environment = setup.shared or jax.tree.map(one_of, setup.instances)
    if is_outermost():  # Nothing is traced, so the numbers can be kept with the trace.
        return _cached_trace.eval_shape(horizon, environment, policy).value
    return _trace(horizon, environment, policy)


@exact_products
def _trace(horizon: int, environment: Environment, policy: Policy) -> Horizon:
    def problem(environment: Environment) -> Problem:
        return on_device(environment.problem(horizon))

    def policy_state(environment: Environment, policy: Policy, words: jax.Array) -> PyTree:
        return first_state(policy, as_threefry(words), problem(environment))

    return Horizon(
        np.int32(horizon),
        _stage(lambda environment: problem(environment).replace(horizon=None), environment),
        _stage(policy_state, environment, policy, jax.ShapeDtypeStruct((2,), np.uint32)),
    )


@partial(jax.jit, static_argnums=0)
def _cached_trace(horizon: int, environment: Environment, policy: Policy) -> Static:
    """Never compiled: `jit` serves as a cache that knows what a trace depends on."""
    return Static(_trace(horizon, environment, policy))
