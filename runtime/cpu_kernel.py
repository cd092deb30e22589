"""Compiles a kernel for the CPU to what the cache holds of it, and calls that."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from numpy.typing import NDArray

from dpc.cpu.native import NativeCode, object_file
from dpc.cpu.target import Target
from dpc.lang.failure import Failure
from dpc.lang.prims import Prim
from dpc.runtime.cpu_pool import address_of

if TYPE_CHECKING:
    from dpc.gpu.kernel import Kernel

# With no types to convert its arguments to, a call takes half as long.
_BLOCK = ctypes.CFUNCTYPE(None)
# Written out for each kernel, as a loop over the arguments would take longer than a small launch.
_LAUNCH = """
def launch(machine, blocks, {params}):
    packed = pack({record}, {words})
    if blocks == 1:
        block(packed, zero, one)
    else:
        spread(address, packed, blocks)
    if record[0]:
        fail()
"""


class Binary(NamedTuple):
    code: bytes
    entry: str
    params: tuple[Prim | None, ...]  # None for a buffer.
    measured: list[int]
    failures: tuple[Failure, ...]


def compiled(kernel: Kernel, target: Target) -> Binary:
    from dpc.cpu.vectorise import ENTRY, vectorise
    from dpc.gpu.kernel import Memory, measured

    code = object_file(vectorise(kernel, target), target)
    params = tuple(None if isinstance(param, Memory) else param.prim for param in kernel.params)
    return Binary(code, ENTRY, params, measured(kernel), kernel.failures)


def loaded(
    binary: Binary, target: Target, record: NDArray[Any], spread: Callable[[int, bytes, int], None]
) -> Callable[..., None]:
    """What stands in for `Routine.launch`. `spread` runs blocks on all threads."""

    def fail() -> NoReturn:
        _, site, *values = record.tolist()
        record[0] = 0
        raise binary.failures[site].error(values)

    code = NativeCode(binary.code, target)
    address = code.address(binary.entry)
    slots = "".join(map(_slot, binary.params)) + "q" * len(binary.measured)
    params = [f"a{place}" for place in range(len(binary.params))]
    words = [a if prim else f"{a}.address" for a, prim in zip(params, binary.params, strict=True)]
    words += [f"a{place}.count" for place in binary.measured]
    namespace: dict[str, Any] = {
        "code": code,  # Only to keep it loaded.
        "address": address,
        "block": _BLOCK(address),
        "zero": ctypes.c_int64(0),
        "one": ctypes.c_int64(1),
        "spread": spread,
        "pack": struct.Struct(f"=Q{slots}").pack,
        "record": record.data,
        "fail": fail,
    }
    source = _LAUNCH.format(
        params=", ".join(params), words=", ".join(words), record=address_of(record)
    )
    exec(source, namespace)
    launch: Callable[..., None] = namespace.pop("launch")
    return launch


def _slot(prim: Prim | None) -> str:
    """How `struct` puts an argument in 8 bytes. All of LLVM's targets here are little-endian."""
    if prim and prim.is_float:
        return "f4x" if prim is Prim.F32 else "d"
    return "q" if prim and prim.is_signed else "Q"
