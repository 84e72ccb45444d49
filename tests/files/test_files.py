"""Saving and loading, and files that are not what they should be."""

import collections
import enum
import io
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile
from argparse import Namespace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.tree_util import Partial

import kernax as kx
from kernax.kernels import Gaussian, Kernel, Linear, Mapped
from tests.files.write_version1 import X, Y

OPTIMIZER = "jax_disable_most_optimizations"  # It may change the rounding.


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def again(path, tree, **options):
    kx.save(path, tree)
    return kx.load(path, **options)


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert type(a) is type(b)
        np.testing.assert_array_equal(a, b, strict=True)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def forge(path, tree, members=(), compression=zipfile.ZIP_STORED, kind="numpy", **changes):
    """A file made from the documented format. `tree` is JSON text, and `members` are bytes."""
    head = {"format": "kernax", "version": 1, "arrays": [{"kind": kind}] * len(members)} | changes
    text = f'{json.dumps(head)[:-1]}, "tree": {tree}}}'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.npy", npy(np.frombuffer(text.encode(), np.uint8)))
        for number, member in enumerate(members):
            archive.writestr(f"{number}.npy", member, compression)
    return path


def experiment(*, until, init=None):
    """A sweep over two policies."""

    def run(scale, init):
        policy, arms = kx.bandits.UCB1(scale), kx.bandits.Bernoulli([0.4, 0.5])
        key = jax.random.key(0)
        return kx.bandits.simulate(key, policy, arms, horizon=50, n_runs=3, init=init, until=until)

    return jax.vmap(run)(np.array([0.5, 1], np.float32), init)


def test_another_process_predicts_the_same_and_resumes_a_sweep(path):
    script = f"""
import jax, kernax as kx
from tests.files.test_files import X, Y, experiment
jax.config.update({OPTIMIZER!r}, {jax.config.values[OPTIMIZER]})
model = kx.regression.gaussian_process(kx.kernels.Gaussian(), X, Y, noise=0.1)
kx.save({str(path)!r}, (model, model.predict(X + 1), experiment(until=20), experiment(until=50)))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
    model, predictions, paused, whole = kx.load(path)
    np.testing.assert_array_equal(model.predict(X + 1), predictions, strict=True)
    assert np.isnan(paused.regret[..., -1]).all()
    assert_identical(experiment(until=50, init=paused), whole)


def test_values_keep_their_types_and_bits(path):
    arrays = [np.array([[0.1, np.nan]]).T, np.asfortranarray(X), np.zeros((0, 3), np.uint8)]
    arrays += [np.array(["a", "bc"]), np.array(2**40), np.float32(-0.0), jax.device_put(Y > 0)]
    arrays += [jax.device_put(np.array(1.5, jnp.bfloat16)), jax.device_put(np.complex64(1j))]
    tree = {"z": arrays, "a": ((), [], {}, None, 1, 1.0, True, "", -np.inf, {2: Gaussian(0.1)})}
    found = again(path, tree)
    assert_identical(found, tree)
    assert list(found) == ["z", "a"]
    keys = jax.random.wrap_key_data(np.ones((3, 4), np.uint32), impl="rbg")
    assert again(path, keys).dtype == keys.dtype
    np.testing.assert_array_equal(jax.random.key_data(kx.load(path)), np.ones((3, 4)))


def test_an_array_that_is_held_twice_is_stored_once(path):
    first, second = again(path, [np.zeros(10_000)] * 2)
    assert first is second
    assert path.stat().st_size < 1.1 * first.nbytes


def test_the_state_of_a_policy_needs_no_like(path):
    state = kx.bandits.UCB1().init(kx.bandits.Problem(3))
    assert_identical(again(path, state), state)


def test_float64_is_never_cut(path):
    with jax.enable_x64():
        tree = kx.rkhs.Function(Gaussian(), jax.device_put(np.array([0.1])), [1 / 3])
        assert_identical(again(path, tree), tree)
    with pytest.raises(ValueError, match=r"float64 .* Enable jax_enable_x64"):
        kx.load(path)


class Cauchy(Kernel):
    width: float = kx.positive()
    power: tuple = kx.static(default=(1, 2.0))


def test_a_users_record_loads_if_it_is_imported(path):
    kernel = 2 * Cauchy([1, 2])
    assert_identical(again(path, kernel), kernel)

    moved = (
        '{"record": "Cauchy", "module": "old", "fields": {"width": 3.0}, "static": {"power": 1}}'
    )
    assert kx.load(forge(path, moved), like=Cauchy(1)).width == 3
    with pytest.raises(ValueError, match=r"Cauchy now has \['width'\] and \['power'\]"):
        kx.load(forge(path, moved.replace("power", "degree")), like=Cauchy(1))


def test_nothing_that_a_file_names_is_imported_or_called(path, monkeypatch):
    (path.parent / "named_by_a_file.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(path.parent)
    for module, name in ("named_by_a_file", "Thing"), ("collections", "Counter"):
        with pytest.raises(ValueError, match="no such Record has been imported"):
            kx.load(forge(path, json.dumps({"record": name, "module": module})))
    with pytest.raises(ValueError, match="this kernax lacks"):
        kx.load(forge(path, '{"record": "save"}'))


def test_of_two_classes_with_one_name_like_picks_one(path):
    def define():
        class Local(kx.Record):
            value: float

        return Local

    first, second = define(), define()
    assert type(again(path, [first(1)], like=first(0))[0]) is first
    with pytest.warns(UserWarning, match="Several classes"):
        assert type(kx.load(path)[0]) is second


def test_like_supplies_functions_and_not_numbers(path):
    kernel = Mapped(Gaussian(2), jnp.multiply, params=3.0)
    function = kx.rkhs.Function(kernel, X, Y)
    other = Mapped(Gaussian(), jnp.multiply, params=0.0)
    for like in kx.rkhs.Function(other, [0], [0]), other, jnp.multiply:
        assert_identical(again(path, function, like=like), function)
    with pytest.raises(ValueError, match=r"tree\.kernel\.fn is the function multiply.* like="):
        kx.load(path)
    with pytest.raises(ValueError, match="another function than like's add: multiply"):
        kx.load(path, like=jnp.add)
    assert kx.load(path, like=jnp.add, check_functions=False).kernel.fn(1, 2) == 3


def test_a_function_is_known_by_what_it_computes_with(path):
    def scaled(factor):
        return lambda a: factor * jnp.sqrt(a)

    def shifted(settings):
        return lambda a: a - settings.mean

    def renamed(b):
        """Neither names nor comments count."""
        return b**2

    for saved, same, others in (
        (lambda a: a**2, renamed, [lambda a: a**3, lambda a: a * 2, jnp.square]),
        (scaled(2), scaled(2), [scaled(3), scaled(np.ones(2))]),
        (shifted(Namespace(mean=1)), shifted(Namespace(mean=1)), [shifted(Namespace(mean=2))]),
        (jnp.sum, jnp.sum, [jax.grad(jnp.sum)]),
        (lambda a: jnp.sin(a), lambda x: jnp.sin(x), [lambda a: jnp.cos(a)]),
        (jax.jit(lambda a: -a), lambda a: -a, [jax.jit(lambda a: a)]),
        (Partial(jnp.add, 1.0), Partial(jnp.add, 5.0), [Partial(jnp.subtract, 1.0)]),
    ):
        kx.save(path, Mapped(Linear(), saved))
        assert kx.load(path, like=Mapped(Linear(), same)).fn(4.0) == saved(4.0)
        for other in others:
            with pytest.raises(ValueError, match="another function"):
                kx.load(path, like=Mapped(Linear(), other))


def test_other_pytrees_are_matched_by_key(path):
    ordered = collections.OrderedDict
    found = again(path, ordered(train=0.9, test=0.6), like=ordered(test=0.0, train=0.0))
    assert dict(found) == {"train": 0.9, "test": 0.6}
    with pytest.raises(ValueError, match=r"saved with .*train.* but like has .*valid"):
        kx.load(path, like=ordered(valid=0.0, test=0.0))


def test_a_write_protected_file_is_kept(path):
    kx.save(path, "old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=path.name):
        kx.save(path, "new")
    assert kx.load(path) == "old"


def test_the_next_save_removes_the_draft_of_one_that_was_killed(path):
    script = f"import os, kernax; os.fsync = os._exit; kernax.save({str(path)!r}, 1)"
    subprocess.run([sys.executable, "-c", script], check=False, cwd=Path(__file__).parents[2])
    assert len(list(path.parent.iterdir())) == 1
    assert not path.exists()
    kx.save(path, 2)
    assert list(path.parent.iterdir()) == [path]


def test_one_function_does_not_stand_for_two(path):
    kernel = Mapped(Linear(), lambda a: a) + Mapped(Linear(), lambda a: 2 * a)
    assert_identical(again(path, kernel, like=kernel), kernel)
    with pytest.raises(ValueError, match="a second function"):
        kx.load(path, like=kernel.left)


def test_like_supplies_other_pytrees_and_static_objects(path):
    Mode = enum.Enum("Mode", "FAST SLOW")

    def make(value, mode):
        state = optax.ScaleByAdamState(np.int32(value), Gaussian(value), None)
        partial = Mapped(Linear(), jax.tree_util.Partial(jnp.add, np.float32(value)))
        return state, collections.OrderedDict(a=value), partial, Cauchy(value, mode)

    tree = make(2, Mode.FAST)
    assert_identical(again(path, tree, like=make(1, Mode.FAST)), tree)
    with pytest.raises(ValueError, match=r"tree\[0\] is a ScaleByAdamState"):
        kx.load(path)
    with pytest.raises(ValueError, match=r"power is <Mode\.FAST"):
        kx.load(path, like=make(1, Mode.SLOW))


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    kx.save(path, "old")
    endless = []
    endless.append(endless)
    for tree in {1}, pd.Series([1]), np.array([None]), np.ma.masked_all(1), endless:
        with pytest.raises((TypeError, ValueError), match="tree"):
            kx.save(path, [X, tree])
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda x: kx.save(path, x), X)

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    for owner, step in (np.lib.format, "write_array"), (os, "fsync"), (os, "replace"):
        with monkeypatch.context() as patch:
            patch.setattr(owner, step, full_disk)
            with pytest.raises(OSError, match="No space"):
                kx.save(path, X)
    assert kx.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_save_writes_through_a_link_and_keeps_permissions(path):
    kx.save(path, "old")
    path.chmod(0o600)
    (link := path.parent / "latest").symlink_to(path)
    kx.save(link, "new")
    assert (kx.load(path), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)
    with pytest.raises(ValueError, match="regular file"):
        kx.save(path.parent, "new")


def test_foreign_and_newer_files_are_named_as_such(path):
    np.savez(path, x=X)
    for content in path.read_bytes(), b"", npy(X), b"x,y\n1,2\n":
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"not written by kx\.save"):
            kx.load(path)
    with pytest.raises(ValueError, match="version 3, which is newer"):
        kx.load(forge(path, "null", version=3))


def test_no_cut_or_changed_byte_gives_a_wrong_tree(path):
    tree = Gaussian([1, 2])
    kx.save(path, tree)
    whole = path.read_bytes()
    for size in range(2, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            kx.load(path)
    for i in range(0, len(whole), 3):
        path.write_bytes(whole[:i] + bytes([whole[i] ^ (1 << i % 8)]) + whole[i + 1 :])
        try:
            found = kx.load(path)
        except ValueError:
            continue
        assert_identical(found, tree)  # The byte was a date or the like.


def header(shape, descr="<f8"):
    fields = {"shape": shape, "descr": descr, "fortran_order": False}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), fields)
    return buffer.getvalue()


def with_claimed_size(path, size):
    """The table of contents agrees with the last member's header, and the file with neither."""
    content = bytearray(path.read_bytes())
    entry = content.rindex(b"PK\x01\x02")
    content[entry + 20 : entry + 28] = 2 * size.to_bytes(4, "little")
    path.write_bytes(content)


BIG = 10**6
HOLLOW = {
    "declares float64": lambda p: forge(p, "0", [npy(np.zeros(BIG)), header((10**12,))]),
    r"declares float64\[-1": lambda p: forge(p, "0", [header((-1, -1)) + bytes(8)]),
    r"declares float64\[1\]": lambda p: forge(p, "0", [header((1,)) + bytes(8 * BIG)]),
    "declare more bytes": lambda p: with_claimed_size(
        forge(p, "0", [header((BIG,))]), 8 * BIG + 128
    ),
    "compressed": lambda p: forge(p, "0", [npy(np.zeros(BIG))], zipfile.ZIP_DEFLATED),
    "neither numbers nor text": lambda p: forge(p, "0", [npy(np.array([{}]))]),
    "type <U0": lambda p: forge(p, "0", [header((10**12,), "<U0")]),
    "too deeply": lambda p: forge(p, '{"list":[' * 150 + "]}" * 150, [npy(np.zeros(BIG))]),
}


def test_a_manifest_too_deep_to_parse_is_refused(path):
    forge(path, "[" * 10**5 + "]" * 10**5)
    with pytest.raises(ValueError, match="manifest is nested"):
        kx.load(path)


@pytest.mark.parametrize("message", HOLLOW)
def test_a_file_that_declares_too_much_is_refused_before_allocating(path, message):
    HOLLOW[message](path)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            kx.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2 * BIG
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "tree",
    [
        "[]",
        "{}",
        '{"array": -1}',
        '{"array": 1}',
        '{"tuple": 3}',
        '{"float": []}',
        '{"dict": [1], "keys": []}',
        '{"dict": [1], "keys": [{"list": []}]}',
        '{"record": 1}',
        '{"record": "kernels.Spectrum", "static": {"length": {"array": 0}}}',
        '{"node": "x"}',
        "nonsense",
    ],
)
def test_a_malformed_manifest_is_refused(path, tree):
    with pytest.raises(ValueError, match="damaged"):
        kx.load(forge(path, tree, [npy(X)]))


@pytest.mark.parametrize("kind", ["jax", "key", "scalar", "other", []])
def test_an_array_of_the_wrong_kind_is_refused(path, kind):
    with pytest.raises(ValueError, match="damaged"):
        kx.load(forge(path, '{"array": 0}', [npy(np.array(["a", "b"]))], kind=kind))


def test_the_deepest_tree_that_saves_also_loads(path):
    tree = None
    for _ in range(128):
        tree = {"a": tree}
    assert again(path, tree) == tree
    with pytest.raises(ValueError, match="at most 128 deep"):
        kx.save(path, [tree])
