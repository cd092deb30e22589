"""The disk cache: results of the compiler, one to a file, under the hash of all they depend on.

A file is complete before it gets its name, and carries a checksum, so writers need no lock. The
cache only saves time: whatever goes wrong with it, the result is computed instead.
"""

import os
import pickle
import re
import sys
import time
from _blake2 import blake2b  # That of hashlib, without the 4 ms that it takes to load OpenSSL.
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import llvmlite
import numpy as np

from dpc.runtime.compiler_stack import run_step

Value = TypeVar("Value")

# Each shard is bounded by itself, so that a writer looks at few files. Together they hold 512 MiB.
SHARDS, SHARD_BYTES = 64, 8 << 20
_DIGEST_BYTES = 20
_OUR_FILE = re.compile(r"[0-9a-f]{40}(\.[0-9a-f]+)?")
_RUN_TIME_SETTINGS = ("DPC_BACKEND", "DPC_CACHE_DIR", "DPC_THREADS")
_PACKAGES = ("lang", "flatten", "gpu", "cpu", "runtime", "dpc")  # As they lie in a checkout.
_SETTLING_SECONDS = 2


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=_DIGEST_BYTES).hexdigest()


def fingerprint(root: str) -> str:
    """Changes whenever a file of dpc does. Unlike an mtime, a ctime cannot be set back."""
    is_installed = os.path.exists(os.path.join(root, "__init__.py"))
    folders = [root] if is_installed else [os.path.join(root, name) for name in _PACKAGES]
    files = [file for folder in folders for file in _code_files(folder)]
    # A file that has only just changed may differ from what this process has already imported.
    settled = all(abs(time.time() - ctime) > _SETTLING_SECONDS for _, ctime, _ in files)
    versions = sys.version, np.__version__, llvmlite.__version__
    return digest(ascii((sorted(files), versions, settled or os.urandom(16))).encode())


def _code_files(folder: str) -> Iterator[tuple[str, float, int]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in names:
            if name.endswith((".py", ".dp", ".peg")):
                with suppress(FileNotFoundError):  # An editor's lock is a link to nowhere.
                    status = os.stat(path := os.path.join(parent, name))
                    yield path, status.st_ctime, status.st_size


_COMPILER = fingerprint(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def memoised(
    key: tuple[object, ...] | None,
    compute: Callable[[], Value],
    is_current: Callable[[Value], bool] = lambda _: True,
) -> Value:
    """The key is known by its repr, and dpc's version and settings are added to it.

    With no key, nothing is stored. With DPC_CHECK=1 nothing is loaded, so that the checkers run.
    """
    return run_step(compute if key is None else lambda: _stored(key, compute, is_current))


def _stored(
    key: tuple[object, ...], compute: Callable[[], Value], is_current: Callable[[Value], bool]
) -> Value:
    settings = sorted(
        (name, os.environ[name])
        for name in os.environ
        if name.startswith("DPC_") and name not in _RUN_TIME_SETTINGS
    )
    name = digest(ascii((_COMPILER, settings, key)).encode())
    if os.environ.get("DPC_CHECK") != "1" and (data := _read(name)):
        stored: Value = pickle.loads(data)
        if is_current(stored):
            return stored
    value = compute()
    _write(name, pickle.dumps(value))
    return value


def folder() -> str:
    if chosen := os.environ.get("DPC_CACHE_DIR"):
        return os.path.expanduser(chosen)
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "dpc")


def _read(name: str) -> bytes | None:
    with suppress(OSError), _shard(name) as shard, _private(name, shard) as handle:
        with open(handle, "rb", closefd=False) as file:
            checksum, data = file.read(2 * _DIGEST_BYTES), file.read()
        if checksum == _checksum(name, data):
            with suppress(OSError):  # A read-only cache is still of use.
                os.utime(handle)
            return data
    return None


def _write(name: str, data: bytes) -> None:
    data = _checksum(name, data) + data
    if len(data) > SHARD_BYTES:
        return
    with suppress(OSError):
        os.makedirs(folder(), 0o700, exist_ok=True)
        with _shard(name, create=True) as shard:
            _make_room(shard, len(data))
            draft = f"{name}.{os.urandom(8).hex()}"
            try:
                with open(draft, "xb", opener=partial(os.open, mode=0o600, dir_fd=shard)) as file:
                    file.write(data)
                os.replace(draft, name, src_dir_fd=shard, dst_dir_fd=shard)
            except BaseException:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=shard)
                raise


def _checksum(name: str, data: bytes) -> bytes:
    return digest(name.encode() + data).encode()


def _make_room(shard: int, size: int) -> None:
    """Drops the files that were used longest ago, among them the drafts of killed writers."""
    files = []
    for entry in os.scandir(shard):
        if _OUR_FILE.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
    for _, file_size, name in sorted(files, reverse=True):
        if (size := size + file_size) > SHARD_BYTES:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=shard)


@contextmanager
def _shard(name: str, create: bool = False) -> Iterator[int]:
    part = f"{int(name, 16) % SHARDS:02x}"
    with _private(folder()) as root:
        if create:
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=root)
        with _private(part, root) as shard:
            yield shard


@contextmanager
def _private(path: str, parent: int | None = None) -> Iterator[int]:
    """Opens what no other user can write. Entries are code, so any other's could run as ours."""
    handle = os.open(path, os.O_RDONLY, dir_fd=parent)
    try:
        status = os.fstat(handle)
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(f"another user can write to {path}")
        yield handle
    finally:
        os.close(handle)
