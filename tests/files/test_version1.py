"""Files of each version still load, and there is one for every kind of record."""

import dataclasses
import functools
import sys

import jax
import numpy as np
import pytest

import kernax as kx
from kernax._core.files.record_names import built_in, is_ours, stored_name
from tests.files import write_version2
from tests.files.write_version1 import FOLDER, KINDS, NEVER_SAVED, G, X, Y, distance

HOW = "See tests/files/write_version2.py."


@functools.cache
def fixture(name):
    folder = FOLDER if name in KINDS else write_version2.FOLDER
    return kx.load(folder / f"{name}.npz", like=distance)


def all_records():
    """The library's, found without its registry. A doctest's class is not in its module."""
    for name in kx.__all__:
        getattr(kx, name)
    classes = [kx.Record]
    for cls in classes:
        classes += cls.__subclasses__()
    ours = {cls for cls in classes[1:] if is_ours(cls) and cls.__module__ != "kernax.demo"}
    return {cls for cls in ours if getattr(sys.modules[cls.__module__], cls.__name__, None) is cls}


def classes_in(tree):
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kx.Record)):
        if isinstance(node, kx.Record):
            yield type(node)
            yield from classes_in([getattr(node, f.name) for f in dataclasses.fields(node)])


def arrays_in(file):
    arrays = [file[member] for member in file.files if member != "manifest"]
    return {(array.dtype, array.shape, array.tobytes()) for array in arrays}


def test_each_kind_has_its_file():
    assert {path.stem for path in FOLDER.iterdir()} == set(KINDS), HOW


@pytest.mark.parametrize("name", KINDS)
def test_a_file_loads_with_todays_fields_and_keeps_every_array(name, tmp_path):
    kx.save(tmp_path / "again.npz", fixture(name))
    with np.load(FOLDER / f"{name}.npz") as old, np.load(tmp_path / "again.npz") as new:
        assert arrays_in(old) <= arrays_in(new)


def test_every_record_of_the_library_has_a_fixture():
    names = {*KINDS, *write_version2.KINDS} - {"plain_values"}
    covered = {cls for name in names for cls in classes_in(fixture(name))}
    concrete = {cls for cls in all_records() if not any(map(is_ours, cls.__subclasses__()))}
    assert set(map(stored_name, concrete - covered)) - NEVER_SAVED == set(), HOW
    assert set(map(stored_name, covered)) & NEVER_SAVED == set()


def test_no_two_records_share_a_stored_name():
    assert [cls for cls in all_records() if built_in(stored_name(cls)) is not cls] == []


def test_a_public_record_is_stored_under_its_public_name():
    packages = {"": kx} | {f"{name}.": getattr(kx, name) for name in kx.__all__}
    public = {
        prefix + name: getattr(package, name)
        for prefix, package in packages.items()
        for name in getattr(package, "__all__", ())
    }
    records = all_records() & {value for value in public.values() if isinstance(value, type)}
    assert len(records) > 100
    assert [cls for cls in records if public.get(stored_name(cls)) is not cls] == []


def test_a_model_of_version_2_keeps_its_origin_and_its_columns():
    expected = kx.rkhs.Function(G, X, Y)(X)
    found = fixture("Schema")(write_version2.FRAME[["size", "time"]])
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_old_files_keep_their_meaning():
    values = fixture("plain_values")
    assert values["numbers"] == [None, True, 2**70, -0.1, float("inf"), "é"]
    assert values[1, "arrays"][3] == jax.random.key(3)
    np.testing.assert_array_equal(fixture("svm.Classifier").predict(X), Y)
    np.testing.assert_allclose(fixture("Standardizer")(X), (X - X.mean(0)) / X.std(0), atol=1e-6)
