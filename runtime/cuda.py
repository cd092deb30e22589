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
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycuda import driver

from dpc.flatten import segmented as seg
from dpc.gpu.kernel import Kernel, Memory, measured
from dpc.gpu.llvm_text import stored
from dpc.gpu.plan import Launch
from dpc.gpu.ptx import architecture, to_ptx
from dpc.gpu.schedule import plan_for
from dpc.lang.errors import RunError
from dpc.lang.failure import FAILURE_WORDS, Failure
from dpc.lang.prims import Prim, Scalar
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.cuda_pool import Pool

_LAUNCH = """
def launch(blocks, {params}):
    arguments = pack({values}record, len(unchecked) + 1)
    if failures:
        unchecked.append(failures)
    start((blocks, 1), block, arguments, 0, None)
"""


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
        self._functions: dict[str, driver.Function] = {}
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

    def synchronize(self) -> None:
        self._wait()

    def _wait(self, blocking_copy: Callable[[], None] | None = None) -> None:
        """A copy into page-locked memory is queued, so the record costs no wait of its own."""
        if self._unchecked:
            driver.memcpy_dtoh_async(self._seen, self._record.address)
        (blocking_copy or self._context.synchronize)()
        unchecked, self._unchecked[:] = self._unchecked.copy(), ()
        if unchecked and self._seen[0]:
            launch, site, *values = self._seen.tolist()
            driver.memset_d8_async(self._record.address, 0, Prim.I64.size)
            raise unchecked[launch - 1][site].error(values)

    def load(self, kernel: Kernel) -> Launch:
        """The launch is straight-line Python, as the host is the bottleneck of short kernels."""
        names, values, formats = [f"a{at}" for at in range(len(kernel.params))], "", ""
        for name, param in zip(names, kernel.params, strict=True):
            values += f"{name}.address, " if isinstance(param, Memory) else f"{name}, "
            formats += "P" if isinstance(param, Memory) else stored(param.prim).dtype.char
        for at in measured(kernel):
            values, formats = f"{values}{names[at]}.count, ", formats + "q"
        namespace: dict[str, Any] = {
            # `prepared_call` ends in this, after 3 us of work that is the same each time.
            "start": self._function(kernel)._launch_kernel,
            "pack": Struct(formats + "Pq").pack,
            "block": (kernel.threads, 1, 1),
            "record": self._record.address,
            "unchecked": self._unchecked,
            "failures": kernel.failures,
        }
        exec(_LAUNCH.format(params=", ".join(names), values=values), namespace)
        launch: Launch = namespace.pop("launch")
        return launch

    def _function(self, kernel: Kernel) -> driver.Function:
        """Modules stay loaded, since a queued launch may outlive its program."""
        ptx = to_ptx(kernel, self.arch)
        if ptx not in self._functions:
            self._functions[ptx] = driver.module_from_buffer(ptx.encode()).get_function(kernel.name)
        return self._functions[ptx]
