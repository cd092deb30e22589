"""The CPU back end: NumPy's memory, and kernels compiled in this process."""

import ctypes
import os
import struct
import threading
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.cpu.native import NativeCode
from dpc.cpu.schedule import TILE_BYTES, per_lane, schedule
from dpc.cpu.target import Target, host_target
from dpc.cpu.vectorise import ENTRY, vectorise
from dpc.flatten import segmented as seg
from dpc.gpu.emitter import FAILURE_WORDS
from dpc.gpu.kernel import GaveUp, Kernel, Memory, measured
from dpc.gpu.lane_plan import Sizing
from dpc.gpu.plan import ceiling
from dpc.lang.core import Atom
from dpc.lang.errors import RunError
from dpc.lang.prims import Const, Prim, Scalar
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.cpu_pool import CACHE_LINE, Pool
from dpc.runtime.threads import ThreadPool, thread_count

_MOST_PARTIALS = 1024
_PRIMS = {prim.dtype: prim for prim in Prim}
_BLOCK = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host_target()
        self.threads = thread_count()
        self.memory = Pool()
        self.failure = np.zeros(FAILURE_WORDS, np.int64)
        self.failure_address: int = self.failure.ctypes.data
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

    def upload(self, array: NDArray[Any]) -> Buffer:
        address = array.ctypes.data if array.size else self.failure_address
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
        return _LaneLauncher(self, op) if isinstance(op, seg.PerLane) else _Launcher(self, op)

    def synchronize(self) -> None:
        """A launch returns when it is done, and raises its own failure."""


class _CompiledKernel:
    def __init__(self, backend: CpuBackend, kernel: Kernel) -> None:
        self._backend, self._kernel = backend, kernel
        self._code = NativeCode(vectorise(kernel), backend.target)
        self._address = self._code.address(ENTRY)
        self._block = _BLOCK(self._address)
        slots = ["Q" if isinstance(p, Memory) else _slot(p.prim) for p in kernel.params]
        self._measured = measured(kernel)
        self._pack = struct.Struct("=Q" + "".join(slots) + "q" * len(self._measured)).pack

    def __call__(self, blocks: int, *args: Any) -> None:
        backend = self._backend
        words = [arg.address if isinstance(arg, Buffer) else arg for arg in args]
        for place in self._measured:
            words.append(args[place].count)
        packed = self._pack(backend.failure_address, *words)
        if blocks == 1:
            self._block(packed, 0, 1)
        else:
            backend.pool.run(self._address, packed, blocks)
        if backend.failure[0]:
            _, site, *values = backend.failure.tolist()
            backend.failure[0] = 0
            raise self._kernel.failures[site].error(values)


def _slot(prim: Prim) -> str:
    """How `struct` puts a scalar in 8 bytes. All of LLVM's targets here are little-endian."""
    return {Prim.F32: "f4x", Prim.F64: "d"}.get(prim) or ("q" if prim.is_signed else "Q")


class _Launcher:
    """Adds the grid and the scratch buffers that the kernels of `cpu.schedule` take."""

    def __init__(self, backend: CpuBackend, op: seg.SegOp) -> None:
        self._backend, self._op = backend, op
        self._schedule = schedule(op, backend.target)
        self._main = _CompiledKernel(backend, self._schedule.main)
        self._prims = [value.prim for value in op.action.values] if op.action else []

    @cached_property
    def _finish(self) -> _CompiledKernel:
        assert self._schedule.finish
        return _CompiledKernel(self._backend, self._schedule.finish)

    def _size(self, atom: Atom, args: tuple[Any, ...]) -> int:
        return int(atom.value if isinstance(atom, Const) else args[self._op.inputs.index(atom)])

    def __call__(self, *args: Scalar | Buffer) -> None:
        op, backend, tile = self._op, self._backend, self._schedule.tile
        items = self._size(op.space.total, args) + self._size(op.space.row_count, args)
        if self._schedule.may_grow:
            # The scratch stays small, and so does the serial finish, however long the work is.
            tile = max(tile, ceiling(items, _MOST_PARTIALS))
        tiles = max(1, ceiling(items, tile))
        match op.action:
            case None | seg.SegScatter():
                self._main(tiles, *args, tile)
            case seg.SegRed():
                scratch = [backend.allocate(prim, tiles) for prim in (Prim.I64, *self._prims)]
                self._main(tiles, *args, tile, *scratch)
                if tiles > 1:
                    self._finish(1, *args, tiles, *scratch)
            case seg.SegScan() | seg.SegFilter():
                prims = self._prims if isinstance(op.action, seg.SegScan) else [Prim.I64]
                ready, *handed = (backend.allocate(prim, tiles + 1) for prim in (Prim.I64, *prims))
                ctypes.memset(ready.address, 0, 8 * ready.count)
                self._main(tiles, *args, tile, backend.failure_address, ready, *handed)
            case seg.SegHist():
                bins = self._size(op.action.bins, args)
                # A private copy has to earn its clearing and its merging.
                copies = min(backend.threads, tiles, items // (2 * bins + 1))
                if copies <= 1:
                    return self._main(1, *args, items, 0, *args[-len(self._prims) :])
                stride = bins + CACHE_LINE
                scratch = [backend.allocate(prim, copies * stride) for prim in self._prims]
                self._main(copies, *args, ceiling(items, copies), stride, *scratch)
                self._finish(min(copies, bins // tile + 1), *args, copies, stride, *scratch)


class _LaneLauncher:
    def __init__(self, backend: CpuBackend, op: seg.PerLane) -> None:
        self._backend, self._sizing = backend, Sizing(op)

    @cached_property
    def _kernel(self) -> _CompiledKernel:
        return _CompiledKernel(self._backend, per_lane(self._sizing.op, self._backend.target))

    def __call__(self, *args: Scalar | Buffer) -> bool:
        backend, sizes = self._backend, self._sizing.sizes(args)
        if not sizes.lanes:
            return True
        # The flat version does a tile on one thread too. A lane may have more if it is a small
        # share of the whole.
        share = sizes.largest_input // (8 * backend.threads) if sizes.lanes > backend.threads else 0
        limits = self._sizing.limits(sizes, max(TILE_BYTES // 4, share))
        if limits is None:
            return False
        teams = min(sizes.lanes, backend.threads)
        if (arenas := self._sizing.arenas(backend.allocate, teams * limits[2])) is None:
            return False
        try:
            self._kernel(teams, *args, *limits, *arenas, backend.failure_address)
        except GaveUp:
            return False
        return True
