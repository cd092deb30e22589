"""What a schedule needs from whatever runs its kernels: a GPU, or the simulator."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

from dpc.gpu.block_memory import use_block_accesses
from dpc.gpu.kernel import Kernel
from dpc.gpu.passes import run_passes
from dpc.lang.failure import Failure
from dpc.lang.prims import Prim, Scalar

LANES = 32


class Array(Protocol):
    count: int


Argument = Scalar | Array
# Takes a positive number of blocks, and then the kernel's arguments.
Launch = Callable[..., None]


class Prepared(NamedTuple):
    launch: Launch
    failures: tuple[Failure, ...]


class Device(Protocol):
    """Runs launches in order. Once a Require has failed, later launches do nothing."""

    multiprocessors: int

    def allocate(self, prim: Prim, count: int) -> Array: ...

    def zeros(self, prim: Prim, count: int) -> Array: ...

    def synchronize(self) -> None: ...

    def prepare(self, routine: "Routine") -> Prepared: ...


class Routine:
    """A kernel that is built and compiled when it is first launched."""

    def __init__(self, build: Callable[[], Kernel]) -> None:
        self._build = build
        self._prepared: dict[Device, Prepared] = {}
        self.key: tuple[object, ...] | None = None  # Its name in the disk cache, if it has one.

    @cached_property
    def kernel(self) -> Kernel:
        return run_passes(self._build(), before=[use_block_accesses])

    def on(self, device: Device) -> Prepared:
        if device not in self._prepared:
            self._prepared[device] = device.prepare(self)
        return self._prepared[device]

    def launch(self, device: Device, blocks: int, *args: Argument) -> None:
        self.on(device).launch(blocks, *args)
