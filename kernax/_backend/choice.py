"""Which back end is in force. Nothing else in the library asks what the platform is."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")

NAMES = ("cpu", "gpu", "tpu", "plain")


class Backend(NamedTuple):
    platform: str  # whose sizes are used: "cpu", "gpu" or "tpu"
    plain: bool  # whether every primitive takes its plain form


def _requested() -> str:
    name = os.environ.get("KERNAX_BACKEND", "")
    if name and name not in NAMES:
        raise ValueError(
            f"The environment variable KERNAX_BACKEND must be one of {', '.join(NAMES)}, but is "
            f"{name!r}. Unset it to suit the default device."
        )
    return name


_requested()  # A wrong name is refused at once, even by a program too small to ask for a size.


@functools.cache
def backend() -> Backend:
    """The one that `KERNAX_BACKEND` names, or else the default device's. It is chosen once."""
    name = _requested()
    platform = jax.default_backend() if name in ("", "plain") else name
    platform = platform if platform in ("cpu", "tpu") else "gpu"
    return Backend(platform, plain=name == "plain" or platform != "cpu")


def primitive(*, cpu: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark the plain form of a primitive, and name what a CPU runs in its place."""

    def decorate(plain: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(plain)
        def in_force(*args: P.args, **kwargs: P.kwargs) -> T:
            return (plain if backend().plain else cpu)(*args, **kwargs)

        return in_force

    return decorate


def has_tensor_cores() -> bool:
    """Whether products can be split into bfloat16 parts, which XLA refuses before Ampere."""
    if backend().platform != "gpu":
        return False  # A TPU does so at the highest precision, unasked.
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    return not capability.startswith(("5.", "6.", "7."))
