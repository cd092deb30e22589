"""The CPU back end: NumPy's memory, and kernels compiled in this process."""

import ctypes
import os
import struct
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.cpu.native import NativeCode
from dpc.cpu.plan import Routine
from dpc.cpu.schedule import plan_for
from dpc.cpu.target import Target, host_target
from dpc.cpu.vectorise import ENTRY, vectorise
from dpc.flatten import segmented as seg
from dpc.gpu.kernel import Kernel, Memory, measured
from dpc.lang.errors import RunError
from dpc.lang.failure import FAILURE_WORDS
from dpc.lang.prims import Prim, Scalar
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.cpu_pool import Pool
from dpc.runtime.threads import ThreadPool, thread_count

_PRIMS = {prim.dtype: prim for prim in Prim}
_BLOCK = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host_target()
        self.threads = thread_count()
        self.memory = Pool()
        self.failure = self.zeros(Prim.I64, FAILURE_WORDS)
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        """A forked child has none of the workers, and no thread that might hold the lock."""
        self._lock = threading.RLock()
        self.__dict__.pop("pool", None)

    @cached_property
    def pool(self) -> ThreadPool:
        return ThreadPool(self.threads)

    def active(self) -> AbstractContextManager[object]:
        return self._lock

    def allocate(self, prim: Prim, count: int) -> Buffer:
        try:
            array, address = self.memory.array(prim, count)
        except (MemoryError, ValueError):
            raise RunError(f"out of memory for {count} elements of {prim}") from None
        return Buffer(self, prim, count, address, array, True)

    def zeros(self, prim: Prim, count: int) -> Buffer:
        buffer = self.allocate(prim, count)
        ctypes.memset(buffer.address, 0, count * prim.size)
        return buffer

    def upload(self, array: NDArray[Any]) -> Buffer:
        address = array.ctypes.data if array.size else self.failure.address
        return Buffer(self, _PRIMS[array.dtype], array.size, address, array, False)

    def download(self, buffer: Buffer) -> NDArray[Any]:
        assert isinstance(buffer.owner, np.ndarray)
        return buffer.owner[: buffer.count]

    def read(self, buffer: Buffer, index: int) -> Scalar:
        value: Scalar = self.download(buffer).item(index)
        return value

    def copy(self, buffer: Buffer) -> Buffer:
        copy = self.allocate(buffer.prim, buffer.count)
        ctypes.memmove(copy.address, buffer.address, buffer.count * buffer.prim.size)
        return copy

    def launcher(self, op: seg.Launch) -> Launcher:
        return partial(plan_for(op, self.target).launch, self)

    def load(self, routine: Routine) -> Callable[..., None]:
        return _CompiledKernel(self, routine.build())

    def synchronize(self) -> None:
        """A launch returns when it is done, and raises its own failure."""


class _CompiledKernel:
    def __init__(self, backend: CpuBackend, kernel: Kernel) -> None:
        self._backend, self._kernel = backend, kernel
        self._code = NativeCode(vectorise(kernel, backend.target), backend.target)
        self._address = self._code.address(ENTRY)
        self._block = _BLOCK(self._address)
        slots = ["Q" if isinstance(p, Memory) else _slot(p.prim) for p in kernel.params]
        self._measured = measured(kernel)
        self._record = backend.download(backend.failure)
        self._pack = struct.Struct("=Q" + "".join(slots) + "q" * len(self._measured)).pack

    def __call__(self, blocks: int, *args: Any) -> None:
        backend = self._backend
        words = [arg.address if isinstance(arg, Buffer) else arg for arg in args]
        for place in self._measured:
            words.append(args[place].count)
        packed = self._pack(backend.failure.address, *words)
        if blocks == 1:
            self._block(packed, 0, 1)
        else:
            backend.pool.run(self._address, packed, blocks)
        if self._record[0]:
            _, site, *values = self._record.tolist()
            self._record[0] = 0
            raise self._kernel.failures[site].error(values)


def _slot(prim: Prim) -> str:
    """How `struct` puts a scalar in 8 bytes. All of LLVM's targets here are little-endian."""
    return {Prim.F32: "f4x", Prim.F64: "d"}.get(prim) or ("q" if prim.is_signed else "Q")
