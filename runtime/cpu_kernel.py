"""Compiles a kernel for the CPU to what the cache holds of it, and calls that."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from numpy.typing import NDArray

from dpc.cpu.native import NativeCode, object_file
from dpc.cpu.target import Target
from dpc.lang.failure import Failure
from dpc.lang.prims import Prim
from dpc.runtime.backend import Interrupted
from dpc.runtime.cpu_pool import address_of
from dpc.runtime.interrupts import INTERRUPTED
from dpc.runtime.parameters import Parameters
from dpc.runtime.threads import ThreadPool

if TYPE_CHECKING:
    from dpc.gpu.kernel import Kernel

_LAUNCH = """
def launch(machine, blocks, {params}):
    if run(pack({kernel}, blocks, {polls} or blocks > 1, {record}, {words})):
        fail()
"""
# The functions of a program often differ in only some of their kernels.
_object_file = lru_cache(maxsize=32)(object_file)


class Binary(NamedTuple):
    code: bytes
    entry: str
    parameters: Parameters
    failures: tuple[Failure, ...]
    polls: bool  # Whether a block may take long, and so can be interrupted.


def compiled(kernel: Kernel, target: Target) -> Binary:
    from dpc.cpu.entry import ENTRY
    from dpc.cpu.vectorise import vectorise
    from dpc.gpu.kernel import Poll, walk

    code = _object_file(vectorise(kernel, target), target)
    polls = any(isinstance(stmt, Poll) for stmt in walk(kernel.body))
    return Binary(code, ENTRY, Parameters.of(kernel), kernel.failures, polls)


def loaded(
    binary: Binary, target: Target, record: NDArray[Any], pool: ThreadPool
) -> Callable[..., None]:
    """What stands in for `Routine.launch`."""

    def fail() -> NoReturn:
        claim, site, *values = record.tolist()
        raise Interrupted if claim == INTERRUPTED else binary.failures[site].error(values)

    code = NativeCode(binary.code, target)
    slots = "".join(map(_slot, binary.parameters.word_prims))
    namespace: dict[str, Any] = {
        "code": code,  # Only to keep it loaded.
        "run": pool.launch,
        "pack": struct.Struct(f"=QqqQ{slots}").pack,
        "fail": fail,
    }
    source = _LAUNCH.format(
        params=binary.parameters.names,
        kernel=code.address(binary.entry),
        polls=binary.polls,
        record=address_of(record),
        words=binary.parameters.words,
    )
    exec(source, namespace)
    launch: Callable[..., None] = namespace.pop("launch")
    return launch


def _slot(prim: Prim) -> str:
    """How `struct` puts an argument in 8 bytes. All of LLVM's targets here are little-endian."""
    if prim.is_float:
        return "f4x" if prim is Prim.F32 else "d"
    return "q" if prim.is_signed else "Q"
