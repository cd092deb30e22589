"""The disk cache: what it spares, what it must never serve, and what it survives."""

import errno
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import dpc
from dpc import api, pipeline
from dpc.cpu.target import host_target
from dpc.gpu import passes
from dpc.runtime import cache, cpu
from dpc.runtime.select import get_backend

SOURCE = """\
import "step"
entry main (xs: []i64) (is: []i64) = i64.sum (map (\\i -> step xs[i]) is)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("DPC_CHECK")
    monkeypatch.setenv("DPC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("p.dp").write_text(SOURCE)
    Path("step.fut").write_text("def step (x: i64) = x + 1")
    return tmp_path / "cache"


def run(backend="cpu", indices=(0, 1)):
    return dpc.load("p.dp", backend).main([10, 20], indices)


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def stored(key, value):
    """The value that the cache holds, or else this one."""
    return cache.memoised((key,), lambda: value)


def test_a_cached_run_imports_no_compiler():
    script = """
import sys, dpc.cli
dpc.runtime.cache._COMPILER = "the same, even just after an edit"
status = dpc.cli.main(["run", "p.dp", "[10, 20]", "[0, 1]", "--backend", "cpu"])
print(status, *sys.modules)
"""
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-c", script], text=True).split()
        assert output[:2] == ["32i64", "0"]
    compiler = {"dpc.lang.core", "dpc.flatten", "dpc.gpu.kernel", "parsimonious", "networkx"}
    assert not (compiler | {"scipy"}) & set(output)


def test_a_new_kernel_brings_back_only_the_back_end(monkeypatch):
    assert run() == 32
    flattened = counted(monkeypatch, pipeline, "flatten")
    kernels = counted(monkeypatch, cpu, "compiled")
    assert run() == 32 and not kernels
    many = np.ones(300_000, np.int64)
    assert run(indices=many) == 21 * len(many) and kernels and not flattened
    kernels.clear()
    assert run(indices=many) == 21 * len(many) and not kernels


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_gpu_kernels_are_stored(backend, monkeypatch):
    from dpc.runtime import cuda

    assert run(backend) == 32
    kernels = counted(monkeypatch, cuda, "compiled")
    assert run(backend) == 32 and not kernels
    many = np.ones(50_000, np.int64)
    assert run(backend, many) == 21 * len(many) and kernels
    kernels.clear()
    assert run(backend, many) == 21 * len(many) and not kernels
    monkeypatch.setattr(get_backend(backend), "arch", "sm_80")
    assert run(backend) == 32 and kernels


def test_a_program_too_deep_to_store_still_runs(monkeypatch):
    def overflow(ops):
        raise RecursionError

    monkeypatch.setattr("dpc.runtime.compiled.pickle", SimpleNamespace(dumps=overflow))
    assert run() == run() == 32


def test_errors_keep_their_places(backend):
    messages = []
    for _ in range(2):
        with pytest.raises(dpc.RunError, match=r"p\.dp:2:\d+: index 7") as caught:
            run(backend, [7])
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and "step xs[i]" in messages[0]


def test_a_changed_source_or_import_is_compiled_again():
    assert run() == 32
    Path("step.fut").write_text("def step (x: i64) = x + 2")
    assert run() == 34
    Path("step.dp").write_text("def step (x: i64) = x + 3")  # It comes before step.fut.
    assert run() == 36
    Path("p.dp").write_text(SOURCE.replace("sum", "maximum"))
    assert run() == 23
    Path("step.dp").write_bytes(b"\xff")
    with pytest.raises(dpc.CompileError, match=r"p\.dp:1:\d+: cannot read step\.dp"):
        run()


def test_a_new_file_shadows_a_built_in_library():
    source = 'import "segmented"\nentry main (xs: []i64) = prefix_sum xs'
    assert dpc.compile(source, "cpu").main([1, 2]).tolist() == [1, 3]
    Path("segmented.dp").write_text("def prefix_sum (xs: []i64) = xs")
    assert dpc.compile(source, "cpu").main([1, 2]).tolist() == [1, 2]


def test_an_unpickled_program_keeps_its_own_imports():
    pickled = pickle.dumps(dpc.load("p.dp", "cpu").main)
    Path("step.fut").write_text("def step (x: i64) = x + 2")
    assert run() == 34 and pickle.loads(pickled)([10, 20], [0, 1]) == 32


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setenv("DPC_VERSION", "flat"),
        lambda patch: patch.setenv("DPC_SKIP_PASSES", "select"),
        lambda patch: patch.setattr(cache, "_COMPILER", "another"),
        lambda patch: patch.setattr(cpu, "libmvec", lambda old=cpu.libmvec: not old()),
        lambda patch: patch.setattr(
            api.get_backend("cpu"), "target", replace(host_target(), cpu="generic")
        ),
    ],
    ids=["version", "passes", "compiler", "libmvec", "processor"],
)
def test_another_setting_has_kernels_of_its_own(change, monkeypatch):
    run()
    kernels = counted(monkeypatch, cpu, "compiled")
    change(monkeypatch)
    assert run() == 32 and kernels


@pytest.mark.parametrize("installed", [False, True])
def test_the_fingerprint_follows_every_edit(installed, tmp_path, monkeypatch):
    (file := tmp_path / "lang/library/a.dp").parent.mkdir(parents=True)
    file.write_text("one")
    if installed:
        (tmp_path / "__init__.py").touch()
    assert cache.fingerprint(str(tmp_path)) != cache.fingerprint(str(tmp_path))  # It is too new.
    monkeypatch.setattr(cache, "_SETTLING_SECONDS", -1)
    before, status = cache.fingerprint(str(tmp_path)), file.stat()
    assert cache.fingerprint(str(tmp_path)) == before
    while file.stat().st_ctime == status.st_ctime:  # The clock of files ticks slowly.
        file.write_text("two")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (edited := cache.fingerprint(str(tmp_path))) != before
    monkeypatch.setattr("llvmlite.__version__", "0")
    assert cache.fingerprint(str(tmp_path)) != edited


def test_the_checkers_run_every_time(monkeypatch):
    monkeypatch.setenv("DPC_CHECK", "1")
    run()
    checkers = pipeline.checker, pipeline.segmented_checker, passes
    calls = [counted(monkeypatch, module, "check") for module in checkers]
    assert run() == 32 and all(calls)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[: len(data) // 2],
        lambda data, other: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data, other: other,
    ],
    ids=["empty", "truncated", "one bit", "swapped"],
)
def test_damaged_entries_are_replaced(damage, folder, monkeypatch):
    run()
    contents = [path.read_bytes() for path in files(folder)]
    for place, path in enumerate(files(folder)):
        path.write_bytes(damage(contents[place], contents[place - 1]))
    kernels = counted(monkeypatch, cpu, "compiled")
    assert run() == run() == 32 and len(kernels) == 1


def test_concurrent_writers(monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "SHARD_BYTES", 300_000)  # So they also drop each other's files.

    def work(_):
        return all(stored(n % 5, bytes([n % 5]) * 90_000)[-1] == n % 5 for n in range(60))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


def limited(action):
    """The exit code of a process whose files cannot pass 1000 bytes, and that stores more."""
    script = f"""
import resource, signal
from dpc.runtime import cache
cache._COMPILER = {cache._COMPILER!r}
signal.signal(signal.SIGXFSZ, {action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
assert cache.memoised(("key",), lambda: bytes(5000)) == bytes(5000)
"""
    return subprocess.run([sys.executable, "-B", "-c", script]).returncode


def test_a_kill_in_mid_write(folder, monkeypatch):
    assert limited("signal.SIG_DFL") == -signal.SIGXFSZ
    (draft,) = files(folder)
    assert draft.stat().st_size == 1000
    monkeypatch.setattr(cache, "SHARD_BYTES", 1000)
    assert stored("key", 1) == stored("key", 2) == 1 and not draft.exists()


def test_a_full_disk(folder):
    assert limited("signal.SIG_IGN") == 0 and not files(folder)


def test_a_read_only_folder(monkeypatch):
    stored("old", 1)

    def refuse(*args, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    for change in "mkdir", "replace", "unlink", "utime":  # Modes would not stop root.
        monkeypatch.setattr(os, change, refuse)
    assert stored("old", 2) == 1 and run() == 32


def test_a_folder_that_cannot_be_made(monkeypatch):
    monkeypatch.setenv("DPC_CACHE_DIR", "p.dp/cache")
    assert run() == 32


@pytest.mark.parametrize("level", range(3), ids=["file", "shard", "folder"])
@pytest.mark.parametrize("bit", [0o020, 0o002])
def test_what_others_can_write_is_not_loaded(level, bit, folder):
    stored("key", 1)
    path = [file := files(folder)[0], *file.parents][level]
    assert not path.stat().st_mode & 0o077 and stored("key", 2) == 1
    path.chmod(path.stat().st_mode | bit)
    assert stored("key", 2) == 2


def test_what_others_own_is_not_loaded(monkeypatch):
    stored("key", 1)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert stored("key", 2) == 2


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "SHARD_BYTES", 10_000)
    stored("used", 1)
    (foreign := folder / "00/notes.txt").write_text("mine")
    for number in range(12):
        for path in files(folder):
            os.utime(path, (then := time.time() - 60, then))
        assert stored("used", 2) == 1
        stored(number, bytes(3000))
    stored("too large", bytes(20_000))
    assert sum(path.stat().st_size for path in files(folder)) <= 10_000 and foreign.exists()


def test_the_usual_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("DPC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    stored("key", 1)
    assert len(files(tmp_path / "xdg/dpc")) == 1
