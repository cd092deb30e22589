"""The `sim` back end: the GPU's kernels and launches, run on NumPy and checked as they run."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.flatten import segmented as seg
from dpc.gpu.kernel import BLOCK_ACCESS_BYTES, Kernel, Memory
from dpc.gpu.plan import Launch, Prepared, Routine
from dpc.gpu.schedule import plan_for
from dpc.lang.errors import InvalidIR, RunError
from dpc.lang.prims import Prim, Scalar
from dpc.lang.recursion import RECURSION_LIMIT, recursion_limit
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.compiler_stack import run_step
from dpc.runtime.sim_grid import run_grid
from dpc.runtime.sim_memory import Region


class _Allocation:
    def __init__(self, prim: Prim, count: int) -> None:
        # Aligned as on a device, so that the same accesses take the same paths.
        raw = np.zeros(count * prim.size + BLOCK_ACCESS_BYTES, np.uint8)
        skip = -raw.ctypes.data % BLOCK_ACCESS_BYTES
        self.address = raw.ctypes.data + skip
        self.data = raw[skip : skip + count * prim.size].view(prim.dtype)
        self.written = np.zeros(count, bool)


def _region(buffer: Buffer, name: str = "buffer", writable: bool = False) -> Region:
    """A buffer may be a part of its allocation."""
    owner = buffer.owner
    assert isinstance(owner, _Allocation)
    first = (buffer.address - owner.address) // buffer.prim.size
    part = slice(first, first + buffer.count)
    return Region(name, owner.data[part], owner.written[part], buffer.count, writable)


class SimBackend(Backend):
    """As on a GPU, a failure is raised by the next call that waits.

    `launches` counts kernel launches, and `peak_bytes` is the most that was allocated at once. A
    test may reset either.
    """

    name = "sim"

    def __init__(self, multiprocessors: int = 2) -> None:
        self.multiprocessors = multiprocessors
        self.launches = 0
        self.peak_bytes = 0
        self._live_bytes = 0
        self._failure: RunError | None = None
        self._lock = threading.RLock()

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._lock:
            yield

    def allocate(self, prim: Prim, count: int) -> Buffer:
        size = count * prim.size
        try:
            owner = _Allocation(prim, count)
        except (MemoryError, ValueError):
            self.synchronize()
            raise RunError(f"out of memory: cannot allocate {size} bytes") from None
        self._account(size)
        weakref.finalize(owner, self._account, -size)
        return Buffer(self, prim, count, owner.address, owner, writable=True)

    def _account(self, size: int) -> None:
        self._live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def zeros(self, prim: Prim, count: int) -> Buffer:
        return self.upload(np.zeros(count, prim.dtype))

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.allocate(Prim(array.dtype.name), len(array))
        region = _region(buffer)
        region.data[:], region.written[:] = array, True
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        self.synchronize()
        return _region(buffer).data.copy()

    def read(self, buffer: Buffer, index: int) -> Scalar:
        self.synchronize()
        region, at = _region(buffer), np.array([index], np.int64)
        region.check_bounds(at)
        region.check_written(at)
        value: Scalar = region.data[index].item()
        return value

    def copy(self, buffer: Buffer) -> Buffer:
        result = self.allocate(buffer.prim, buffer.count)
        source, target = _region(buffer), _region(result)
        target.data[:], target.written[:] = source.data, source.written
        return result

    def launcher(self, op: seg.Launch) -> Launcher:
        return partial(plan_for(op).launch, self)

    def synchronize(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def prepare(self, routine: Routine) -> Prepared:
        kernel = run_step(lambda: routine.kernel)
        return Prepared(self.load(kernel), kernel.failures)

    def load(self, kernel: Kernel) -> Launch:
        return partial(self._launch, kernel)

    def _launch(self, kernel: Kernel, blocks: int, *args: Any) -> None:
        self.launches += 1
        if self._failure:
            return
        pairs = list(zip(kernel.params, args, strict=True))
        buffers = [(param, arg) for param, arg in pairs if isinstance(param, Memory)]
        for param, arg in buffers:
            if arg.prim is not param.prim:
                raise InvalidIR(f"{param.name} of {kernel.name} is given {arg.prim} elements")
            if param.writable and sum(arg.owner is other.owner for _, other in buffers) > 1:
                raise InvalidIR(f"{kernel.name} writes to {param.name}, which it is given twice")
        given = [_region(a, p.name, p.writable) if isinstance(p, Memory) else a for p, a in pairs]
        with recursion_limit(RECURSION_LIMIT):  # For deeply nested code.
            self._failure = run_grid(kernel, blocks, given)
