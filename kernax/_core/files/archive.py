"""The container of a saved file: an uncompressed `.npz` that is written whole or not at all."""

import contextlib
import errno
import glob
import math
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile


class Damaged(Exception):
    """A file is not what its format says. The message completes "it is damaged: ..."."""


def write_archive(path: str, arrays: Mapping[str, Any]) -> None:
    """Write beside `path` and rename, so that a failure at any moment leaves the old file whole."""
    given, path = path, os.path.realpath(path)  # Through a link, as `open` would.
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"path must name a regular file, but {path} is something else.")
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"{path} cannot be written, since its folder does not exist.")
    # A rename would get round the old file's protection.
    if not _is_writable(folder) or (os.path.exists(path) and not _is_writable(path)):
        raise PermissionError(errno.EACCES, "The file or its folder is write-protected", given)
    # The drafts of one path share a stem, by which a save finds those of one that was killed.
    stem = os.path.join(folder, f".kernax-{zlib.crc32(os.fsencode(os.path.basename(path))):08x}-")
    abandoned, draft = glob.glob(f"{glob.escape(stem)}*.tmp"), f"{stem}{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, draft)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.replace(draft, path)
        except FileNotFoundError:  # A later save to this path has finished, and took the draft.
            if not os.path.exists(path):
                raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
    for leftover in abandoned:
        with contextlib.suppress(OSError):
            os.remove(leftover)


def _is_writable(path: str) -> bool:
    return os.access(path, os.W_OK) and bool(os.stat(path).st_mode & 0o222)  # For root too.


class Archive:
    """`np.load`, with the checks that it lacks.

    NumPy inflates compressed members, and allocates whatever a header declares. And it stops
    short of the checksum if a damaged header declares too little.
    """

    def __init__(self, file: IO[bytes]) -> None:
        size = file.seek(0, os.SEEK_END)
        with _reading("its table of contents, which comes last, is missing or broken"):
            self._npz = NpzFile(file, allow_pickle=False)
        self._zip = cast(zipfile.ZipFile, self._npz.zip)
        self._names = set(self._zip.namelist())
        self._overfull = sum(entry.compress_size for entry in self._zip.infolist()) > size

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._names

    def check(self, name: str) -> None:
        """Require that a member's header declares exactly the bytes that follow it."""
        if name not in self:
            raise Damaged(f"the member {name} is missing")
        entry = self._zip.getinfo(f"{name}.npy")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise Damaged(f"the member {name} is compressed, which kx.save never does")
        if self._overfull or entry.file_size != entry.compress_size:
            raise Damaged("its members declare more bytes than it holds")
        with _reading(f"the member {name} is broken"), self._zip.open(entry) as member:
            if npy.read_magic(member) != (1, 0):
                raise ValueError("Only version 1.0 bounds the length of a header.")
            shape, _, dtype = npy.read_array_header_1_0(member)
            held = entry.file_size - member.tell()
        if not is_plain(dtype):
            raise Damaged(f"the member {name} has type {dtype}, which is neither numbers nor text")
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
            raise Damaged(f"the member {name} declares {dtype}{list(shape)} but holds {held} bytes")

    def read(self, name: str) -> np.ndarray:
        """A member that has passed `check`, in the machine's byte order."""
        with _reading(f"the member {name} is broken"):
            array = self._npz[f"{name}.npy"]
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def is_plain(dtype: np.dtype) -> bool:
    """Whether `.npy` holds this type as bytes that mean the same to every reader."""
    return dtype.kind in "biufcSU" and dtype.itemsize > 0 and dtype.isbuiltin != 2


@contextlib.contextmanager
def _reading(fault: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Wrong bytes raise a dozen types in zipfile and NumPy's parser.
        raise Damaged(fault) from error
