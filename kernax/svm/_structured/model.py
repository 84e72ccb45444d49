"""A fitted structured SVM."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.fitted import Fitted
from kernax._core.inputs.arrays import ArrayLike, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.labels import labels_at
from kernax._core.inputs.points import Points, as_points
from kernax._core.record import data
from kernax._core.status import Info
from kernax._core.transforms.blocks import map_blocks
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import padding_for
from kernax.rkhs import Function
from kernax.svm._structured.derivatives import refuse_derivative
from kernax.svm._structured.sites import flatten_sites, pack, within_lengths
from kernax.svm._structured.structure import Form, Structure


class StructuredModel(Fitted):
    """What `structured` returns. The optimum lies within `info.residual` below `objective`."""

    structure: Structure
    objective: jax.Array = data()
    info: Info
    _function: Function
    _shared: jax.Array = data()
    _form: Form

    @property
    def function(self) -> Function:
        """The scores of a site: a function with one output for each of its features."""
        return self._function.replace(coefficients=refuse_derivative(self._function.coefficients))

    @property
    def shared_scores(self) -> jax.Array | None:
        """The scores of the features that do not involve x: A[parent, child] in a chain or tree."""
        shape = self._form.shared_shape
        return None if shape is None else refuse_derivative(self._shared).reshape(shape)

    def predict(self, x: Points, *, lengths: ArrayLike | None = None) -> Any:
        """The best output for each input. A chain may be of any length; padding gets -1."""
        checks, x = Checks(), as_points("x", x)
        present = within_lengths(checks, self.structure, x, lengths, np.False_)
        # A traced input that is not finite spoils its own answer alone, through its scores.
        sites, present = flatten_sites(Checks(), self._form, x, present, np.False_)
        order, slots = pack(present)

        def packed(leaf: Any) -> Any:
            leaf = namespace(leaf, order).asarray(on_host(leaf))[order]
            return namespace(leaf, present).where(present.any(), leaf, np.ones((), leaf.dtype))

        values = self._function(jax.tree.map(packed, sites))
        fixed = structure, values, shared = jax.lax.stop_gradient(
            (self.structure, values, self._shared)
        )
        pad = padding_for(slots, fixed, work=slots.shape[1] * values.shape[1] ** 2)
        scores = padding_for(values, fixed).zeros(values), shared
        y, places = pad.trim(
            _decode(self._form, structure, *scores, *pad.copies((slots, present)), checks.valid)
        )
        return jax.tree.map(
            lambda v, at: v if at is None else labels_at(np.array([False, True]), at), y, places
        )


@compiled()
def _decode(
    form: Form,
    structure: Structure,
    values: jax.Array,
    shared: jax.Array,
    slots: jax.Array,
    present: jax.Array,
    valid: Any,
) -> Any:
    def answer(example: tuple[jax.Array, jax.Array]) -> Any:
        slots, present = example
        unary = jnp.where(present[:, None], values[slots], 0)
        sound = valid & jnp.isfinite(unary).all() & jnp.isfinite(shared).all()
        y = jax.tree.map(jnp.asarray, structure._predict(form.restore(unary, shared), present))
        # Booleans have no value for a failure, so they also come as places, which do.
        places = jax.tree.map(lambda v: jnp.where(sound, v, -1) if v.dtype == bool else None, y)
        return jax.tree.map(lambda v: jnp.where(sound, v, structure._no_answer(v.dtype)), y), places

    return map_blocks(jax.vmap(answer), (slots, present), 1024)
