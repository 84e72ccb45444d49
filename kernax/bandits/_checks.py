"""Checks of parameters that several policies and environments share."""

from typing import Any

import numpy as np

from kernax._core.arrays import ArrayLike, as_real, on_host
from kernax._core.checks import Checks


def within_unit(checks: Checks, name: str, value: Any) -> None:
    checks.each(name, value, lambda v: (v >= 0) & (v <= 1), "within [0, 1]")


def within_open_unit(checks: Checks, name: str, value: Any) -> None:
    checks.each(name, as_real(name, value), lambda v: (v > 0) & (v < 1), "within (0, 1)")


def as_discount(checks: Checks, value: Any) -> Any:
    discount = checks.scalar("discount", value, allow_zero=True)
    checks.each("discount", discount, lambda d: d < 1, "below 1")
    return discount


def require_per_arm(name: str, value: Any, n_arms: int) -> None:
    if np.shape(value) not in ((), (n_arms,)):
        raise ValueError(
            f"{name} must be one number or one for each of the {n_arms} arms, "
            f"but has shape {np.shape(value)}."
        )


def require_rows(name: str, table: ArrayLike, horizon: int | None) -> None:
    if horizon is not None and len(table) < horizon:
        raise ValueError(
            f"{name} has {len(table)} rows, but the horizon is {horizon}. "
            "Give one row for each step, or shorten the horizon."
        )


def require_distributions(checks: Checks, name: str, rows: Any) -> None:
    checks.non_negative(name, rows)
    totals = on_host(rows).sum(axis=-1)
    checks.each(f"{name}.sum(-1)", totals, lambda t: abs(t - 1) < 1e-4, "1, as in a distribution")
