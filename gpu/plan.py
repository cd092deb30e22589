"""What a schedule needs from whatever runs its kernels: a GPU, or the simulator."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from dpc.gpu.block_memory import use_block_accesses
from dpc.gpu.kernel import Kernel
from dpc.gpu.passes import run_passes
from dpc.lang.prims import Prim, Scalar

LANES = 32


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
        return run_passes(self._build(), before=[use_block_accesses])

    def launch(self, device: Device, blocks: int, *args: Argument) -> None:
        if device not in self._loaded:
            self._loaded[device] = device.load(self.kernel)
        self._loaded[device](blocks, *args)
