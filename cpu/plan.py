"""What the launch of an operation needs from the CPU's runtime, and the other way round.

A plan holds only numbers and routines, and this module imports no IR. So a plan whose kernels are
already compiled can run without the compiler. An operation must give the same plan in every
process.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from dpc.lang.prims import Prim

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from dpc.gpu.kernel import Kernel


class Array(Protocol):
    count: int


class Machine(Protocol):
    """A launch returns when it is done, and raises its own failure."""

    threads: int

    def allocate(self, prim: Prim, count: int) -> Array: ...

    def zeros(self, prim: Prim, count: int) -> Array: ...

    def upload(self, array: NDArray[Any]) -> Array:
        """Shares the array's memory, as does `download`."""

    def download(self, buffer: Any) -> NDArray[Any]: ...

    def load(self, routine: Routine) -> Callable[..., None]: ...


class Routine:
    """A kernel that is built and compiled when it is first launched."""

    def __init__(self, build: Callable[[], Kernel], key: tuple[object, ...] | None = None) -> None:
        self.build = build
        self.key = key  # In the cache.
        # It takes the machine, the number of blocks and the arguments. Blocks start in order, and
        # run on as many threads as the machine has.
        self.launch: Callable[..., None] = self._first_launch

    def _first_launch(self, machine: Machine, blocks: int, *args: Any) -> None:
        self.launch = machine.load(self)
        self.launch(machine, blocks, *args)


class Plan(ABC):
    @property
    @abstractmethod
    def routines(self) -> Sequence[Routine]:
        """Every kernel that it may launch."""

    @abstractmethod
    def launch(self, machine: Machine, *args: Any) -> bool | list[Any] | None:
        """Takes the values of the operation's parameters, and gives what a Launcher does."""
