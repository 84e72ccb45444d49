"""The results of `minimize`."""

from typing import Any

import jax
import jax.numpy as jnp

from kernax._core.fitted import Fitted
from kernax._core.inputs.labels import labels_at
from kernax._core.inputs.points import Points
from kernax._core.record import data
from kernax._core.status import Info, require_finite_result, require_single
from kernax._core.transforms.compile import compiled
from kernax._core.transforms.padding import on_new_points
from kernax.kernels._internal import check_points
from kernax.risk._losses import Logistic, Loss, Softmax
from kernax.rkhs import Function
from kernax.rkhs._internal import evaluate, is_eager


class Model(Fitted):
    """What every minimiser of a regularised risk holds."""

    function: Function
    loss: Loss
    objective: jax.Array
    """The mean loss plus regularization · ‖f‖², summed over the outputs."""
    duality_gap: jax.Array = data()
    """A bound on how far `objective` is above its minimum. NaN for a loss that is not convex."""
    info: Info

    def _on_points(self, x: Points, output: str) -> jax.Array:
        require_single(self.info)
        x, finite = check_points(self.function.kernel, "x", x, like=self.function.points)
        options = output, is_eager(self.function, x)
        values, sound = on_new_points(_outputs, self, x, finite, *options)
        require_finite_result("The model", sound)
        return values

    def _finish(self, values: jax.Array, output: str) -> jax.Array:
        """The `output` that follows from the function's values."""
        return values


class Regressor(Model):
    """The result of `minimize` for real targets."""

    def predict(self, x: Points) -> jax.Array:
        """The values of `function`: `(m,)`, or `(m, k)` if y was `(n, k)`."""
        return self._on_points(x, "values")


class Classifier(Model):
    """The result of `minimize` for classes."""

    classes: Any = data()

    def predict(self, x: Points) -> Any:
        """The `(m,)` predicted labels."""
        return labels_at(self.classes, self._on_points(x, "labels"))

    def decision_function(self, x: Points) -> jax.Array:
        """`(m,)` for two classes, positive for the larger. Otherwise `(m, n_classes)`."""
        return self._on_points(x, "decisions")

    def predict_proba(self, x: Points) -> jax.Array:
        """The `(m, n_classes)` probabilities, under the logistic or the softmax loss."""
        return self._likelihoods(x, "probabilities")

    def predict_log_proba(self, x: Points) -> jax.Array:
        """The logarithm of `predict_proba`, which does not underflow."""
        return self._likelihoods(x, "logarithms")

    def _likelihoods(self, x: Points, output: str) -> jax.Array:
        if type(self.loss) not in (Logistic, Softmax):
            raise TypeError(
                f'Probabilities need loss="logistic" or "softmax", but the loss is {self.loss}.'
            )
        return self._on_points(x, output)

    def _finish(self, values: jax.Array, output: str) -> jax.Array:
        scores = values if values.ndim == 2 else jnp.stack([0 * values, values], axis=1)
        if output == "decisions":
            return scores[:, 1] - scores[:, 0] if len(self.classes) == 2 else scores
        if output == "labels":
            return jnp.where(jnp.isfinite(scores).all(axis=1), scores.argmax(axis=1), -1)
        return (jax.nn.softmax if output == "probabilities" else jax.nn.log_softmax)(scores)


@compiled("output", "skip_zeros")
def _outputs(
    model: Model, x: Points, finite: Any, output: str, skip_zeros: bool
) -> tuple[jax.Array, Any]:
    values, sound = evaluate(model.function, x, finite, skip_zeros)
    # A failed fit has its status, and what it predicts is no fault of the kernel.
    return model._finish(values, output), sound | ~model.info.converged
