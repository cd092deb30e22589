"""The CPU back end: NumPy's memory, and kernels compiled in this process."""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite.binding import ffi
from numpy.typing import NDArray

from dpc.cpu.plan import Plan, Routine
from dpc.cpu.stored_plan import put_together, take_apart
from dpc.cpu.target import Target, host_target
from dpc.cpu.vector_math import libmvec
from dpc.lang.errors import InvalidIR, RunError
from dpc.lang.failure import FAILURE_WORDS
from dpc.lang.prims import Prim, Scalar
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.cache import memoised
from dpc.runtime.compiled import Operations
from dpc.runtime.compiler_stack import run_step
from dpc.runtime.cpu_kernel import compiled, loaded
from dpc.runtime.cpu_pool import Pool, address_of
from dpc.runtime.forking import hold_over_fork
from dpc.runtime.resources import thread_count
from dpc.runtime.threads import ThreadPool

if TYPE_CHECKING:
    from dpc.flatten.descent import Descent
    from dpc.flatten.segmented import Launch
    from dpc.gpu.kernel import Kernel

_PRIMS = {prim.dtype: prim for prim in Prim}

hold_over_fork(ffi.lib._lock._lock)  # llvmlite takes it in any thread that drops a kernel.


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host_target()
        self.threads = thread_count()
        self._copies = 0
        self._pool: ThreadPool | None = None
        self.memory = Pool(self._writes)
        self.failure = self.zeros(Prim.I64, FAILURE_WORDS)
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        """A forked child has no thread that might hold the lock."""
        self._lock = threading.RLock()

    def _writes(self) -> int:
        return self._copies + (self._pool.launches.value if self._pool else 0)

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
        address = address_of(array) if array.size else self.failure.address
        return Buffer(self, _PRIMS[array.dtype], array.size, address, array, False)

    def download(self, buffer: Buffer) -> NDArray[Any]:
        array = buffer.owner
        assert isinstance(array, np.ndarray)
        return array if len(array) == buffer.count else array[: buffer.count]

    def read(self, buffer: Buffer, index: int) -> Scalar:
        value: Scalar = self.download(buffer).item(index)
        return value

    def copy(self, buffer: Buffer) -> Buffer:
        copy = self.allocate(buffer.prim, buffer.count)
        ctypes.memmove(copy.address, buffer.address, buffer.count * buffer.prim.size)
        self._copies += 1
        return copy

    def launcher(self, op: Launch | Descent) -> Launcher:
        return partial(self._plan(op).launch, self)

    descender = launcher

    def stored_launcher(self, operations: Operations, number: int) -> Launcher:
        if not operations.identity:
            return self.launcher(operations[number])
        # Kernels call the vector functions that this C library has, which `libmvec` also loads.
        key = operations.identity, number, self.target, platform.libc_ver(), bool(libmvec())
        fresh = cache(lambda: take_apart(self._plan(operations[number])))
        outline = memoised(("plan", *key), lambda: fresh()[0])

        def build(place: int) -> Kernel:
            if fresh()[0] != outline:
                raise InvalidIR("the plan of an operation differs from one process to another")
            return fresh()[1][place].build()

        routine = cache(lambda place: Routine(partial(build, place), ("kernel", *key, place)))
        return partial(put_together(outline, routine).launch, self)

    def _plan(self, op: Launch | Descent) -> Plan:
        from dpc.cpu.schedule import plan_for

        return plan_for(op, self.target)

    def load(self, routine: Routine) -> Callable[..., None]:
        def step() -> Callable[..., None]:
            binary = memoised(routine.key, lambda: compiled(routine.build(), self.target))
            self._pool = self._pool or ThreadPool(self.threads)
            return loaded(binary, self.target, self.download(self.failure), self._pool)

        return run_step(step)

    def synchronize(self) -> None:
        """A launch returns when it is done, and raises its own failure."""
