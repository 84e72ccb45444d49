"""Progress bars driven from compiled loops.

Call these only when the user asked for progress: each call is a host callback. Under `vmap` the
members share one bar, which follows the furthest.
"""

from functools import partial
from typing import Any

import jax
import numpy as np

_bars: dict[str, Any] = {}


def show_progress(name: str, steps: Any, *, total: int | None = None, **figures: Any) -> None:
    """Move the bar of the function `name` to `steps`, with `figures` beside it."""
    jax.debug.callback(partial(_update, name, total), steps, figures)


def close_progress(name: str, after: Any) -> None:
    """Close the bar once `after`, a small result of the loop, has been computed."""
    jax.debug.callback(partial(_close, name), after)


def _update(name: str, total: int | None, steps: Any, figures: dict[str, Any]) -> None:
    from tqdm.auto import tqdm  # Here, since it is slow to import and seldom needed.

    if name not in _bars:
        _bars[name] = tqdm(desc=name, total=total, unit="step")
    bar = _bars[name]
    bar.set_postfix({label: float(np.asarray(v)) for label, v in figures.items()}, refresh=False)
    bar.update(max(0, int(np.asarray(steps)) - bar.n))


def _close(name: str, _after: Any) -> None:
    if name in _bars:
        _bars.pop(name).close()
