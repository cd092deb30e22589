"""What the host program needs from a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from dpc.lang.prims import Prim, Scalar

if TYPE_CHECKING:
    from dpc.flatten.descent import Descent
    from dpc.flatten.segmented import Launch
    from dpc.runtime.compiled import Operations

# Runs one operation on the values of `op.parameters`: Python scalars and buffers. That of a PerLane
# gives whether it has done the work. That of a Descent takes the procedure's arguments, and gives
# its results or else whether it has tried.
Launcher = Callable[..., Any]


class Interrupted(Exception):
    """A signal stopped a kernel, but its handler has raised nothing. The call is to start again."""


class Buffer:
    """A flat array in a back end's memory, which stays allocated as long as `owner` lives."""

    __slots__ = ("__weakref__", "address", "backend", "count", "owner", "prim", "writable")

    def __init__(
        self, backend: Backend, prim: Prim, count: int, address: int, owner: object, writable: bool
    ) -> None:
        self.backend = backend
        self.prim = prim
        self.count = count
        self.address = address
        self.owner = owner
        self.writable = writable  # False if the memory is the caller's.


class Backend(ABC):
    """Work may be queued. Each method that waits for it raises the RunError of a failed check."""

    name: str

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """The context, re-entrant, in which one thread at a time may call the other methods."""

    @abstractmethod
    def allocate(self, prim: Prim, count: int) -> Buffer:
        """Uninitialised memory, or a RunError if there is not enough."""

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Buffer:
        """The buffer may share the memory of the array, which is contiguous and flat."""

    @abstractmethod
    def download(self, buffer: Buffer) -> NDArray[Any]:
        """The array may share the memory of the buffer. Waits."""

    @abstractmethod
    def read(self, buffer: Buffer, index: int) -> Scalar:
        """Waits."""

    @abstractmethod
    def copy(self, buffer: Buffer) -> Buffer: ...

    @abstractmethod
    def launcher(self, op: Launch) -> Launcher:
        """Called when the operation is first reached, so unused ones are never compiled."""

    def stored_launcher(self, operations: Operations, number: int) -> Launcher:
        """A back end that keeps its kernels in the cache can do without the operation itself."""
        from dpc.flatten.descent import Descent

        op = operations[number]
        return self.descender(op) if isinstance(op, Descent) else self.launcher(op)

    def descender(self, op: Descent) -> Launcher:
        """A GPU leaves recursion to the host."""
        return lambda *args: False

    @abstractmethod
    def synchronize(self) -> None:
        """Waits."""
