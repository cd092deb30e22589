"""Compiles a kernel for a GPU to what the cache holds of it, and launches that."""

from functools import cache
from struct import Struct
from typing import Any, NamedTuple

from pycuda import driver

from dpc.gpu.kernel import Kernel
from dpc.gpu.plan import Launch
from dpc.lang.failure import Failure
from dpc.runtime.parameters import Parameters

_LAUNCH = """
def launch(blocks, {names}):
    arguments = pack({words}record, len(unchecked) + 1)
    if failures:
        unchecked.append(failures)
    start((blocks, 1), block, arguments, 0, None)
"""


class Binary(NamedTuple):
    ptx: str
    entry: str
    threads: int
    parameters: Parameters
    failures: tuple[Failure, ...]


def compiled(kernel: Kernel, arch: str) -> Binary:
    from dpc.gpu.ptx import to_ptx  # LLVM is slow to import.

    ptx = to_ptx(kernel, arch)
    return Binary(ptx, kernel.name, kernel.threads, Parameters.of(kernel), kernel.failures)


def loaded(binary: Binary, record: int, unchecked: list[tuple[Failure, ...]]) -> Launch:
    """Each launch that can fail adds its failures to `unchecked`, and is known by its place."""
    parameters = binary.parameters
    namespace: dict[str, Any] = {
        # `prepared_call` ends in this, after work that is the same each time.
        "start": _function(binary.ptx, binary.entry)._launch_kernel,
        "pack": Struct("".join(prim.dtype.char for prim in parameters.word_prims) + "Pq").pack,
        "block": (binary.threads, 1, 1),
        "record": record,
        "unchecked": unchecked,
        "failures": binary.failures,
    }
    exec(_LAUNCH.format(names=parameters.names, words=parameters.words), namespace)
    launch: Launch = namespace.pop("launch")
    return launch


@cache
def _function(ptx: str, entry: str) -> driver.Function:
    """Modules stay loaded, since a queued launch may outlive its program."""
    return driver.module_from_buffer(ptx.encode()).get_function(entry)
