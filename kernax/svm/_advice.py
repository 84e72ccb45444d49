"""What to tell the user of a machine that did not converge."""

from typing import Any

import jax
import numpy as np

from kernax._core.inputs.arrays import float_dtype, on_host
from kernax._core.status import report
from kernax.kernels._internal import Sample, diagonal_of

# Kernel values beyond this come from features that are not scaled.
_LARGE = 1e3


def report_machine(name: str, model: Any, sample: Sample, C: Any) -> None:
    """`report`, with advice in the arguments of the function `name`."""

    def likeliest() -> str:
        weights = on_host(jax.lax.stop_gradient(sample.weights))
        live, weights = weights > 0, weights[weights > 0]
        sizes = on_host(diagonal_of(*jax.lax.stop_gradient((model._recentered, sample.x))))
        if (size := np.abs(sizes[live]).max()) > _LARGE:
            return (
                f"The kernel's values reach {size:.2g}. Rescale the features, as kx.standardize "
                "does, or the kernel."
            )
        if weights.max() > 1e3 * weights.min():
            return f"The weights span {weights.min():.2g} to {weights.max():.2g}. Even them out."
        if name == "nu_svc":
            return "The classes have hardly any margin. Raise nu, or use a narrower kernel."
        if C is not None and (cost := float(jax.lax.stop_gradient(C)) * weights.max()) > 10:
            return f"C times the weights reaches {cost:.2g}, so large terms cancel. Lower C."
        more = "Use a narrower kernel" if C is None else "Raise C, or use a narrower kernel"
        return f"The decisions differ too little beside tol or their rounding. {more}."

    def is_slow() -> bool:
        return int(model.info.steps) > 1000 * len(sample.weights)

    def rounding() -> str:
        others = ["enable jax_enable_x64"] * (float_dtype() == np.float32)
        if not model.info.refused:
            others.append("raise tol")
        return likeliest() + (f" Failing that, {', or '.join(others)}." if others else "")

    def limit() -> str:
        return f"{likeliest()} Failing that, raise max_steps." if is_slow() else "Raise max_steps."

    report(name, model, rounding, limit)
