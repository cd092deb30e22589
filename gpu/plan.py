"""What a schedule needs from whatever runs its kernels: a GPU, or the simulator."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Protocol

from dpc.gpu.block_memory import use_block_accesses
from dpc.gpu.checker import check
from dpc.gpu.kernel import Kernel
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Prim, Scalar

LANES = 32
PASSES: tuple[Callable[[Kernel], Kernel], ...] = (use_block_accesses,)


class Array(Protocol):
    count: int


Argument = Scalar | Array
# Takes a positive number of blocks, and then the kernel's arguments.
Launch = Callable[..., None]


class Device(Protocol):
    """Runs launches in order. Once a Require has failed, later launches do nothing."""

    multiprocessors: int

    def allocate(self, prim: Prim, count: int) -> Array: ...

    def zeros(self, prim: Prim, count: int) -> Array: ...

    def synchronize(self) -> None: ...

    def load(self, kernel: Kernel) -> Launch: ...


class Routine:
    """A kernel that is built and compiled when it is first launched."""

    def __init__(self, build: Callable[[], Kernel]) -> None:
        self._build = build
        self._loaded: dict[Device, Launch] = {}

    @cached_property
    def kernel(self) -> Kernel:
        return run_passes(self._build(), PASSES)

    def launch(self, device: Device, blocks: int, *args: Argument) -> None:
        if device not in self._loaded:
            self._loaded[device] = device.load(self.kernel)
        self._loaded[device](blocks, *args)


def run_passes(kernel: Kernel, passes: Iterable[Callable[[Kernel], Kernel]]) -> Kernel:
    kernel = _checked(kernel, "its schedule")
    for rewrite in passes:
        kernel = _checked(rewrite(kernel), rewrite.__name__)
    return kernel


def _checked(kernel: Kernel, author: str) -> Kernel:
    if os.environ.get("DPC_CHECK") == "1":
        try:
            check(kernel)
        except InvalidIR as error:
            error.add_note(f"after {author}")
            raise
    return kernel


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
