"""From the user's y to the targets that a loss takes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import ArrayLike, as_array, as_real, float_dtype, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.labels import encode_labels
from kernax._core.inputs.memory import require_room
from kernax._core.inputs.origins import require_resolved
from kernax.linalg._internal import check_targets
from kernax.risk._losses import Custom, Logistic, Loss, MarginLoss, Softmax, is_named

TOO_MANY_CLASSES = 'If y holds quantities, use the loss "squared". Otherwise merge rare classes.'


class Targets(NamedTuple):
    loss: Loss
    y: Any
    """Real targets, signs for a margin loss, or places among the classes for `Softmax`."""
    classes: Any
    """The sorted labels, or None for real targets."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the predictions for all rows."""
        if isinstance(self.loss, Softmax):
            return len(self.y), len(self.classes)
        return self.y.shape


def takes_classes(loss: Loss, classes: Any = None) -> bool:
    """Whether y holds labels. A plain function says so by coming with `classes`."""
    own = isinstance(loss, MarginLoss | Softmax)
    return own or (isinstance(loss, Custom) and classes is not None)


def as_targets(
    name: str, checks: Checks, loss: Loss, y: ArrayLike, weights: Any, classes: ArrayLike | None
) -> tuple[Targets, Any]:
    """The targets, and which of them are the rows' own rather than stand-ins."""
    if takes_classes(loss, classes):
        classes, places = encode_labels(checks, y, weights, classes, strings=True)
        return for_classes(loss, places, classes), places < len(classes)
    if classes is not None:
        raise ValueError(
            f"classes must be None, since {loss} takes real targets. Use a loss for classes, "
            'such as "logistic".'
        )
    given = on_host(as_array("y", y))
    if given.shape[:1] == (len(weights),) and given.size:
        require_resolved(name, "y", given, weights)
    y, kept = check_targets(checks, as_real("y", given), weights)
    return Targets(loss, y, None), kept


def for_classes(loss: Loss, places: Any, classes: Any) -> Targets:
    """The targets of rows with these places among the classes."""
    xp, k = namespace(places), len(classes)
    if type(loss) is Logistic and k > 2:
        loss = Softmax()
    if isinstance(loss, Softmax):
        return Targets(loss, xp.minimum(places, k - 1), classes)  # Unused rows lie beyond.
    what = f"A sign for each of {len(places):,} rows and {k:,} classes"
    require_room(what, 4 * len(places) * k, TOO_MANY_CLASSES)
    members = places == 1 if k == 2 else places[:, None] == np.arange(k, dtype=places.dtype)[None]
    return Targets(loss, xp.where(members, 1, -1).astype(float_dtype()), classes)


def is_joint(targets: Targets) -> bool:
    """Whether a user's loss gives one number for several outputs."""
    loss, y, _ = targets
    if is_named(loss) or y.size == len(y):
        return False
    return jax.eval_shape(entries, loss, y, y).shape[1] == 1


def entries(loss: Loss, y: jax.Array, f: jax.Array) -> jax.Array:
    """The losses of n rows: `(n, 1)`, or `(n, k)` if there is one for each of k outputs."""

    def one(y: jax.Array, f: jax.Array) -> jax.Array:
        value = jnp.asarray(loss(y, f), float_dtype())
        if value.size != 1 and value.shape != f.shape:
            raise ValueError(
                f"For one example, with f of shape {f.shape}, loss must give one number or one "
                f"for each output, but gives shape {value.shape}."
            )
        return value.reshape(-1)

    return jax.vmap(one)(y, f)
