"""Which back end is in force. Nothing else in the library asks what the platform is."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")

NAMES = ("cpu", "gpu", "tpu", "plain", "hopper")
_HOPPER_JAX = (0, 11, 2)


class Backend(NamedTuple):
    platform: str  # whose sizes are used: "cpu", "gpu" or "tpu"
    plain: bool  # whether the primitives take their plain forms, and not a CPU's
    fused: bool  # whether some of those give way to the kernels in `hopper/`


def _requested() -> str:
    name = os.environ.get("KERNAX_BACKEND", "")
    if name and name not in NAMES:
        raise ValueError(
            f"The environment variable KERNAX_BACKEND must be one of {', '.join(NAMES)}, but is "
            f"{name!r}. Unset it to suit the default device."
        )
    if name == "hopper" and jax.__version_info__ < _HOPPER_JAX:
        raise ValueError(
            f"KERNAX_BACKEND=hopper needs jax {'.'.join(map(str, _HOPPER_JAX))} or later, and so "
            f"Python 3.12, but this is jax {jax.__version__}. Upgrade it, or unset the variable."
        )
    return name


_requested()  # A wrong name is refused at once, even by a program too small to ask for a size.


@functools.cache
def backend() -> Backend:
    """The one that `KERNAX_BACKEND` names, or else the default device's. It is chosen once."""
    name = _requested()
    platform = jax.default_backend() if name in ("", "plain") else name
    platform = platform if platform in ("cpu", "tpu") else "gpu"
    if name == "hopper":
        _require_hopper(jax.local_devices()[0])
    return Backend(platform, plain=name == "plain" or platform != "cpu", fused=name == "hopper")


def _require_hopper(device: Any) -> None:
    if device.platform != "cpu" and getattr(device, "compute_capability", "") != "9.0":
        raise ValueError(
            "KERNAX_BACKEND=hopper needs an NVIDIA card of compute capability 9.0, such as an "
            f"H100, but the default device is {device.device_kind}. Unset the variable."
        )


def primitive(
    *, cpu: Callable[..., Any] | None = None, hopper: str = ""
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark the plain form of a primitive, and name what runs in its place.

    `hopper` is the module of `hopper/` that has a namesake. Pallas is imported only if needed.
    """

    def decorate(plain: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(plain)
        def in_force(*args: P.args, **kwargs: P.kwargs) -> T:
            if hopper and backend().fused:
                module = importlib.import_module(f"kernax._backend.hopper.{hopper}")
                return getattr(module, plain.__name__)(plain, *args, **kwargs)
            return (plain if backend().plain or cpu is None else cpu)(*args, **kwargs)

        return in_force

    return decorate


def has_tensor_cores() -> bool:
    """Whether products can be split into bfloat16 parts, which XLA refuses before Ampere."""
    if backend().platform != "gpu":
        return False  # A TPU does so at the highest precision, unasked.
    capability = getattr(jax.local_devices()[0], "compute_capability", "")
    return not capability.startswith(("5.", "6.", "7."))
