"""What a paused simulation keeps, in a form that a file can hold.

Its state is a flat list of arrays. Its identity is a dict that describes the policy and the
environment. Whatever is static is spelt out in the keys, which pass through `jit` and `vmap`.
"""

import enum
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.bandits.layout import typed_as
from kernax._backend.bandits.rollouts import Runs
from kernax._core.files.fingerprints import PYTHON, fingerprint
from kernax._core.files.saving import is_function
from kernax._core.inputs.arrays import ArrayLike, PyTree, float_dtype, is_traced, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.record import Record, marks
from kernax.bandits._interface import Policy
from kernax.bandits._policies.linear import with_plain_roots
from kernax.bandits._queue import pad_queues, unpad_queues
from kernax.bandits._random.draws import checksum
from kernax.bandits._simulator.setup import Setup

_LARGEST = 4096  # Of a larger array, such as a data set, only a checksum is kept.
_ROUNDING = 1e-6  # The same numbers may be computed with other rounding, as under `jit`.
_DRAWN = "environment(key)"
_BYTECODE = " in "
_MISMATCH = "init was made with another {}. Resume it with the arguments that it began with."

Identity = dict[str, Any]


def save_runs(runs: Runs) -> list[jax.Array]:
    """The arrays of the states and totals, in the order in which files hold them."""
    state, tally = runs.states
    recent, earlier = zip(*(runs.totals[name] for name in sorted(runs.totals)), strict=True)
    return jax.tree.leaves((state, tally.pulls, recent, earlier, tally.hindsight))


def restore_runs(fresh: Runs, saved: list[jax.Array]) -> Runs:
    """The inverse of `save_runs`, for runs of the same form as `fresh`."""
    forms = [fresh, pad_queues(fresh, _released_ring_size)]
    for form in itertools.chain(forms, map(with_plain_roots, forms)):
        if [(a.shape, a.dtype) for a in save_runs(form)] == [(a.shape, a.dtype) for a in saved]:
            break
    else:
        raise ValueError("init was made with another kind of policy or environment.")
    structure = jax.tree.structure(form)
    places = save_runs(jax.tree.unflatten(structure, range(len(saved))))
    restored = jax.tree.unflatten(structure, [saved[i] for i in np.argsort(places)])
    restored = jax.tree.map(  # What an older form lacks starts afresh.
        lambda old, new: new if old is None else old, restored, fresh, is_leaf=lambda a: a is None
    )
    restored = unpad_queues(restored, fresh)
    return jax.tree.map(lambda old, new: typed_as(old, jax.typeof(new)), restored, fresh)


def _released_ring_size(length: int) -> int:
    """Release 0.1 saved a queue with its padding."""
    return length if length <= 48 else max(length, 513)


def require_unchanged(checks: Checks, what: str, old: ArrayLike, new: ArrayLike) -> None:
    alike = (old is None) == (new is None) and np.shape(old) == np.shape(new)
    checks.require(alike and on_host(old) == on_host(new), _MISMATCH.format(what))


def identity_of(policy: Policy, setup: Setup, trace: Callable | None) -> Identity:
    name = _DRAWN if setup.shared is None else "environment"
    parts = {"policy": policy, name: setup.shared or setup.instances, "trace": trace}
    return dict(item for label, part in parts.items() for item in describe(label, part))


@functools.lru_cache(maxsize=64)  # To describe a function is to read all that it closes over.
def form_of(structure: Any) -> np.ndarray:
    """Words for the version of Python, for a pytree's bytecode, and for all else that is static."""
    skeleton = jax.tree.unflatten(structure, [None] * structure.num_leaves)
    labels = [label for label, _ in describe("", skeleton)]
    texts = PYTHON, repr(labels), repr([label for label in labels if _BYTECODE not in label])
    return np.array([zlib.crc32(text.encode()) for text in texts], np.uint32)


def is_same_experiment(a: ArrayLike, b: ArrayLike) -> bool:
    """For words that begin with those of `form_of`."""
    a, b = on_host(a), on_host(b)
    if a.shape != b.shape:
        return False
    skipped = 0 if np.array_equal(a[..., 0], b[..., 0]) else 2
    return np.array_equal(a[..., skipped:], b[..., skipped:])


def digest_of(tree: PyTree) -> ArrayLike:
    """One word that changes with the numbers in `tree`. Of a large array it reads a sample."""
    xp, parts = namespace(*jax.tree.leaves(tree)), [np.zeros(1, np.float32)]
    for leaf in jax.tree.leaves(tree):
        if not jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key):
            flat = xp.ravel(jax.lax.stop_gradient(leaf) if is_traced(leaf) else xp.asarray(leaf))
            parts.append(flat[:: 1 + flat.size // _LARGEST].astype(np.float32))
    return checksum(xp.concatenate(parts).view(np.uint32))[None]


def require_same_identity(
    checks: Checks, old: Identity, new: Identity, mismatch: str = _MISMATCH
) -> None:
    def message(label: str) -> str:
        return mismatch.replace("{}", label.partition(" ")[0])

    # Bytecode can be compared only between equal versions of Python.
    comparable = any(f"{_BYTECODE}{PYTHON} " in label for label in old)
    for label in sorted(old.keys() ^ new.keys(), key=lambda label: label.split()):
        checks.require(_BYTECODE in label and not comparable, message(label))
    for label in old.keys() & new.keys():
        if new[label] is None:
            continue
        a, b = on_host(old[label]), on_host(new[label])
        checks.require(a.shape == b.shape, message(label))
        same, xp = a == b, namespace(a, b)
        if jnp.issubdtype(b.dtype, jnp.floating):
            sizes = xp.where(xp.isfinite(b), abs(b), 0)
            scale = sizes.max(initial=0) if label.startswith(_DRAWN) else sizes
            with np.errstate(invalid="ignore"):
                same |= (abs(a - b) <= _ROUNDING * scale) | ((a != a) & (b != b))
        checks.require(same, message(label))


def describe(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The entries of the identity of `value`."""
    if isinstance(value, Record):
        yield f"{name} is {type(value).__name__}", None
        for field in marks(type(value)):
            if not field.startswith("_"):  # Those follow from the others.
                yield from describe(f"{name}.{field}", getattr(value, field))
    elif value is None or isinstance(value, int | float | str | enum.Enum):
        yield f"{name} is {value!r}", None
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        yield name, _numbers(value, whole=name.startswith(_DRAWN))
    elif is_function(value):
        for kind, digest in fingerprint(value).items():
            yield f"{name}{_BYTECODE if kind == PYTHON else ' '}{kind} {digest}", None
    elif jax.tree_util.all_leaves([value]):
        yield f"{name} is {type(value).__name__}", None
    else:
        if isinstance(value, functools.partial):
            yield from describe(name, value.func)
        for path, child in jax.tree.leaves_with_path(value, lambda node: node is not value):
            yield from describe(name + jax.tree_util.keystr(path), child)


def _numbers(array: ArrayLike, *, whole: bool) -> ArrayLike:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = jax.lax.stop_gradient(array) if is_traced(array) else on_host(array)
    is_real = jnp.issubdtype(array.dtype, jnp.floating)
    array = array.astype(float_dtype() if is_real else np.int32)
    if whole or array.size <= _LARGEST:
        return array
    return checksum(array.astype(np.float32 if is_real else np.int32).ravel().view(np.uint32))
