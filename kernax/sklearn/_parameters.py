"""Parameters that do not change a fit, and those that lie inside a kernax kernel."""

from numbers import Real
from typing import Any

import numpy as np

from kernax._core.inputs.arrays import as_size
from kernax._core.record import fields_of
from kernax.kernels import Kernel


def is_verbose(verbose: Any) -> bool:
    if verbose is None or isinstance(verbose, bool | np.bool_):
        return bool(verbose)
    return as_size("verbose", verbose, minimum=0) > 0


def check_cache_size(cache_size: Any) -> None:
    if not (isinstance(cache_size, Real) and float(cache_size) > 0):
        raise ValueError(f"cache_size must be a positive number, but is {cache_size!r:.80}.")


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not as_size("n_jobs", n_jobs, minimum=-(2**31)):
        raise ValueError("n_jobs must be None or an integer other than 0, but is 0.")


def inner_parameters(name: str, value: Any) -> dict[str, Any]:
    """If `value` is a kernel, its fields and those of its parts, as `name__field`."""
    found: dict[str, Any] = {}
    for field, inner in fields_of(value).items() if isinstance(value, Kernel) else ():
        if not field.startswith("_"):
            found |= {f"{name}__{field}": inner} | inner_parameters(f"{name}__{field}", inner)
    return found


def with_parameters(name: str, kernel: Any, changes: dict[str, Any]) -> Kernel:
    """A copy of `kernel`, with those `changes` whose keys start with `name__`."""
    known = inner_parameters(name, kernel)
    keys = (key.removeprefix(f"{name}__") for key in changes if key.startswith(f"{name}__"))
    fields = {}
    for field in {key.partition("__")[0] for key in keys}:
        if (path := f"{name}__{field}") not in known:
            raise ValueError(
                f"There is no parameter {path}, since {name} is {kernel!r}. "
                f"Its parameters are {sorted(known)}."
            )
        fields[field] = changes.get(path, known[path])
        if any(key.startswith(f"{path}__") for key in changes):
            fields[field] = with_parameters(path, fields[field], changes)
    return kernel.replace(**fields)
