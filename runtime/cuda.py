"""The `cuda` back end, on pycuda's driver API.

It uses the first device's primary context and default stream, as CuPy and PyTorch do. Launches
and copies to the device are queued, and the failure record is read only when the host waits.
"""

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycuda import driver

from dpc.flatten import segmented as seg
from dpc.flatten.descent import Descent
from dpc.gpu.architecture import architecture
from dpc.gpu.plan import Prepared, Routine
from dpc.gpu.schedule import plan_for
from dpc.lang.errors import RunError
from dpc.lang.failure import FAILURE_WORDS, Failure
from dpc.lang.prims import Prim, Scalar
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.cache import memoised
from dpc.runtime.compiled import Operations
from dpc.runtime.cuda_kernel import compiled, loaded
from dpc.runtime.cuda_pool import Pool


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self) -> None:
        try:
            driver.init()
            device = driver.Device(0)
            self.arch = architecture(*device.compute_capability())
            self._context = device.retain_primary_context()
        except driver.Error as error:
            raise RunError(f"the cuda back end found no usable device: {error}") from error
        # pycuda leaves the objects of a detached context alone. It would otherwise free them one by
        # one as Python exits, with a warning for each that another thread made.
        atexit.register(self._context.detach)
        self.multiprocessors: int = device.multiprocessor_count
        self._lock = threading.RLock()
        self._depth = 0
        self._pool = Pool()
        # What may go wrong in each launch with checks since the last wait. Launch n is at n - 1.
        self._unchecked: list[tuple[Failure, ...]] = []
        self._process = os.getpid()
        with self.active():
            self._record = self.zeros(Prim.I64, FAILURE_WORDS)
            self._seen = driver.pagelocked_empty(FAILURE_WORDS, np.int64)

    @contextmanager
    def active(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise RunError("CUDA does not survive a fork: start the process with spawn")
        with self._lock:
            if not self._depth:
                self._context.push()
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self._context.pop()

    def allocate(self, prim: Prim, count: int) -> Buffer:
        size = count * prim.size
        lease = self._pool.lease(size)
        if lease is None:
            # An absurd size may come from the very thing that a queued check is about to report.
            self.synchronize()
            raise RunError(f"out of memory: cannot allocate {size} bytes on the GPU")
        return Buffer(self, prim, count, lease.address, lease, writable=True)

    def zeros(self, prim: Prim, count: int) -> Buffer:
        buffer = self.allocate(prim, count)
        driver.memset_d8_async(buffer.address, 0, count * prim.size)
        return buffer

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.allocate(Prim(array.dtype.name), len(array))
        if len(array):
            driver.memcpy_htod_async(buffer.address, array)
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        return self._fetch(buffer.address, buffer.prim, buffer.count)

    def read(self, buffer: Buffer, index: int) -> Scalar:
        value: Scalar = self._fetch(
            buffer.address + index * buffer.prim.size, buffer.prim, 1
        ).item()
        return value

    def _fetch(self, address: int, prim: Prim, count: int) -> NDArray[Any]:
        array = np.empty(count, prim.dtype)
        self._wait(partial(driver.memcpy_dtoh, array, address) if count else None)
        return array

    def copy(self, buffer: Buffer) -> Buffer:
        result = self.allocate(buffer.prim, buffer.count)
        driver.memcpy_dtod_async(result.address, buffer.address, buffer.count * buffer.prim.size)
        return result

    def launcher(self, op: seg.Launch) -> Launcher:
        return partial(plan_for(op).launch, self)

    def stored_launcher(self, operations: Operations, number: int) -> Launcher:
        op = operations[number]
        if isinstance(op, Descent) or not operations.identity:
            return super().stored_launcher(operations, number)
        plan = plan_for(op)
        for place, routine in enumerate(plan.routines):
            routine.key = routine.key or (operations.identity, number, place)
        return partial(plan.launch, self)

    def synchronize(self) -> None:
        self._wait()

    def _wait(self, blocking_copy: Callable[[], None] | None = None) -> None:
        """A copy into page-locked memory is queued, so the record costs no wait of its own."""
        if self._unchecked:
            driver.memcpy_dtoh_async(self._seen, self._record.address)
        (blocking_copy or self._context.synchronize)()
        if not (self._unchecked and self._seen[0]):
            return self._unchecked.clear()
        launch, site, *values = self._seen.tolist()
        failure = self._unchecked[launch - 1][site]
        # In this order, a Ctrl-C never leaves a claim whose launch has been forgotten.
        driver.memset_d8_async(self._record.address, 0, Prim.I64.size)
        self._unchecked.clear()
        raise failure.error(values)

    def prepare(self, routine: Routine) -> Prepared:
        key = routine.key and ("ptx", self.arch, *routine.key)
        binary = memoised(key, lambda: compiled(routine.kernel, self.arch))
        return Prepared(loaded(binary, self._record.address, self._unchecked), binary.failures)
