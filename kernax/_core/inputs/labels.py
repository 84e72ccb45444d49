"""Class labels: any numbers, booleans or strings, which keep their values or are refused."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._core.inputs.arrays import (
    ArrayLike,
    as_array,
    as_real,
    float_dtype,
    is_traced,
    namespace,
    on_host,
)
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.string_labels import StringLabels, as_string_labels
from kernax._core.transforms.compile import compiled


def as_column(name: str, y: ArrayLike, n: int) -> Any:
    y = on_host(as_array(name, y))
    if y.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"{name} must have one entry for each point, shape ({n},), but has shape {y.shape}."
        )
    return y.reshape(n)


def encode_labels(
    checks: Checks, y: ArrayLike, weights: Any, classes: ArrayLike, *, strings: bool = False
) -> tuple[Any, Any]:
    """The sorted classes, and each row's place among them.

    A row of weight 0 may hold anything, and gets the place `len(classes)` if that is no class.
    A caller that answers with `labels_at` may allow `strings`, whose classes are `StringLabels`.
    """
    if strings and (words := as_string_labels("y", y)) is not None:
        return _encode_strings(checks, words, weights, classes)
    y = as_column("y", y, len(weights))
    if classes is not None and as_string_labels("classes", classes) is not None:
        raise TypeError("y must hold strings, as the classes are, but holds numbers.")
    classes = _find_classes(y, weights) if classes is None else _given_classes(checks, classes)
    _require_two(classes)
    if not is_traced(classes):
        stored = _keep_values(classes)
        if is_traced(y) or (y.dtype.kind == stored.dtype.kind == "f"):
            classes, y = stored, y if is_traced(y) else _rounded(y, stored.dtype)
    else:
        stored = classes
    if (xp := namespace(y, classes)) is jnp:
        common = np.promote_types(y.dtype, classes.dtype)
        y, classes = (v.astype(jax.dtypes.canonicalize_dtype(common)) for v in (y, classes))
    places = xp.minimum(xp.searchsorted(classes, y), len(classes) - 1)
    known = xp.asarray(classes)[places] == y
    wanted = "one of the classes" + ("" if is_traced(classes) else f" {classes}")
    checks.each("y", y, lambda _: _or_unused(known, weights), wanted)
    return stored, xp.where(known, places, len(classes)).astype(np.int32)


def class_totals(labels: Any, weights: Any, n_classes: int) -> Any:
    """The weight of each class."""
    if is_traced(labels) or is_traced(weights):
        return jax.lax.map(
            lambda c: jnp.where(labels == c, weights, 0).sum(), np.arange(n_classes, dtype=np.int32)
        )
    return np.bincount(labels, weights, n_classes + 1)[:n_classes].astype(weights.dtype)


def weigh_classes(
    checks: Checks, class_weights: Any, classes: Any, labels: Any, weights: Any
) -> Any:
    """The rows' weights times their classes'."""
    k = len(classes)
    if class_weights is None:
        return weights
    if isinstance(class_weights, str):
        if class_weights != "balanced":
            raise ValueError(
                f'class_weights must be "balanced", a dict or an array, but is {class_weights!r}.'
            )
        totals = class_totals(labels, weights, k)
        xp, present = namespace(totals), totals > 0
        shared = totals.sum() / present.sum(dtype=totals.dtype)
        factors = xp.where(present, shared / xp.where(present, totals, 1), 0)
    else:
        if hasattr(class_weights, "items"):  # A dict, or a pandas Series.
            class_weights = _in_class_order(class_weights, classes)
        factors = on_host(as_real("class_weights", class_weights))
        if factors.shape != (k,):
            raise ValueError(
                f"class_weights must have one entry for each class in sorted order, shape ({k},), "
                f"but has shape {factors.shape}."
            )
        checks.non_negative("class_weights", factors)
    factors = namespace(factors, labels).take(factors, labels, mode="clip")
    return (weights * factors).astype(weights.dtype)


def labels_at(classes: Any, places: jax.Array) -> Any:
    """What `predict` returns for `places` among the classes, where -1 stands for no answer.

    Booleans and strings have no value to spare for that. So a concrete call refuses, and traced
    ones are floats and `StringLabels`.
    """
    if isinstance(classes, StringLabels):
        labels = classes.replace(places=places)
        return labels if is_traced(places) else np.asarray(labels)
    if classes.dtype == bool and is_traced(places):
        classes = classes.astype(float_dtype())
    elif classes.dtype == bool and (on_host(places) < 0).any():
        raise ValueError("The fit failed, so it predicts no labels. kx.check(model) says how.")
    if is_traced(places) or is_traced(classes) or places.committed:
        return _compiled_classes_at(classes, places)
    return jax.device_put(_classes_at(np.asarray(classes), np.asarray(places)))  # Compiles nothing.


def _classes_at(classes: Any, places: Any) -> Any:
    """The classes at `places`, and for -1 a value that is no class."""
    known = places >= 0
    if classes.dtype == bool:
        return classes[places] & known
    xp = namespace(classes, places)
    if jnp.issubdtype(classes.dtype, jnp.floating):
        return xp.where(known, classes[places], classes.dtype.type(np.nan))
    others = xp.concatenate([classes[:1] - 1, classes + 1])
    return xp.where(known, classes[places], others[xp.argmin(xp.isin(others, classes))])


_compiled_classes_at = compiled()(_classes_at)


def _encode_strings(
    checks: Checks, y: StringLabels, weights: Any, classes: Any
) -> tuple[StringLabels, Any]:
    y = y.replace(places=as_column("y", y.places, len(weights)))
    if classes is None:
        found = range(len(y.names)) if is_traced(y.places) else _find_classes(y.places, weights)
        names = tuple(y.names[place] for place in found if place >= 0)
    elif (given := as_string_labels("classes", classes)) is None:
        raise TypeError("y must hold numbers, as the classes are, but holds strings.")
    elif given.shape != (len(names := given.names),):
        raise ValueError(f"classes must be a list of distinct labels, but is {classes}.")
    _require_two(names)
    places = y.among(names)
    known = _or_unused(places >= 0, weights)

    def describe() -> str:
        row = int(np.argmin(known))
        found = repr(y.names[y.places[row]]) if y.places[row] >= 0 else "missing"
        return f"y must be one of the classes {names}, but y[{row}] is {found}."

    checks.require(known, describe)
    places = namespace(places).where(places >= 0, places, len(names))
    return StringLabels(names, np.arange(len(names), dtype=np.int32)), places.astype(np.int32)


def _require_two(classes: Any) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"y must hold at least two classes of positive weight, but holds only {classes}. "
            "kx.svm.one_class fits a single class."
        )


def _or_unused(known: Any, weights: Any) -> Any:
    # Concrete labels that are all known need not wait for traced weights.
    return known if not is_traced(known) and known.all() else known | (weights == 0)


def _find_classes(y: Any, weights: Any) -> np.ndarray:
    if is_traced(y):
        raise TypeError("classes must be given when y is traced, as in classes=[0, 1].")
    used = np.isfinite(y) if is_traced(weights) else np.isfinite(y) & (weights > 0)
    return np.unique(y[used])


def _given_classes(checks: Checks, classes: ArrayLike) -> Any:
    classes = on_host(as_array("classes", classes))
    if classes.ndim != 1:
        raise ValueError(f"classes must be a list of labels, but has shape {classes.shape}.")
    classes = namespace(classes).sort(classes)
    checks.finite("classes", classes)
    checks.require(classes[1:] != classes[:-1], "classes must be distinct, but one is repeated.")
    return classes


def _rounded(labels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return labels.astype(dtype)


def _keep_values(classes: np.ndarray) -> np.ndarray:
    """The classes in a type that JAX holds. Fractions may round, if they stay distinct."""
    stored = _rounded(classes, jax.dtypes.canonicalize_dtype(classes.dtype))
    changed = (stored != classes) & (classes == np.round(classes.astype(float)))
    if changed.any() or len(np.unique(stored)) < len(classes):
        raise ValueError(
            f"The labels {classes} do not keep their values in {stored.dtype}. "
            "Number them from 0, or enable jax_enable_x64."
        )
    return stored


def _in_class_order(class_weights: Mapping[Any, Any], classes: Any) -> list[Any]:
    classes = np.array(classes.names) if isinstance(classes, StringLabels) else classes
    if is_traced(classes):
        raise TypeError("class_weights must be an array in sorted order when classes is traced.")
    ordered: list[Any] = [1.0] * len(classes)
    for label, factor in class_weights.items():
        matches = classes == (classes.dtype.type(label) if classes.dtype.kind == "f" else label)
        if not matches.any():
            raise ValueError(f"class_weights names {label!r}, which is not in {classes}.")
        ordered[int(matches.argmax())] = factor
    return ordered
