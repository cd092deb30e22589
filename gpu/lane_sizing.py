"""What a call shows of the lanes of a PerLane before its launch, for the plans of both targets.

The lanes' own sizes are known only inside the kernel. So a team is chosen by the mean share of the
largest input, and gives up at a lane that is far above it: skewed work is for the flat version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dpc.gpu.size import Size
from dpc.lang.errors import RunError
from dpc.lang.prims import Prim

Storage = TypeVar("Storage")


@dataclass(frozen=True, slots=True)
class Sizing:
    lanes: Size
    room: Size
    buffers: tuple[int, ...]  # Their places among the arguments.
    totals: tuple[Size, ...]  # Of the operations whose totals are known outside the lanes.
    looped: tuple[Size, ...]  # The same, among the operations inside loops.
    all_known: bool  # Of the operations that take most of a lane's time.
    insists: bool
    prims: tuple[Prim, ...]  # Each has an arena.
    slots: int  # The most in one arena.

    def largest_input(self, args: Sequence[Any]) -> int:
        return max((args[place].count for place in self.buffers), default=0)

    def typical(self, args: Sequence[Any]) -> int | None:
        """The elements of the operations that take most of a lane's time, if there is any clue."""
        looped, lanes = _largest(self.looped, args), self.lanes(args)
        if self.all_known:
            return looped or _largest(self.totals, args)
        return max(looped, self.largest_input(args) // lanes) if lanes > 1 else None

    def limits(self, args: Sequence[Any], limit: int) -> tuple[int, int, int] | None:
        """The kernel's two limits and its arena size, or None if it is sure to give up."""
        known, room = _largest(self.totals, args), self.room(args)
        if self.insists:
            limit = max(limit, self.largest_input(args), known)
        if _largest(self.looped, args) > limit or known > limit + room:
            return None
        # A slot may be given up for ones of twice its size, and those add up to twice again.
        return limit, limit + room, 4 * (self.slots * limit + room) + 63 & -64

    def arenas(self, allocate: Callable[[Prim, int], Storage], count: int) -> list[Storage] | None:
        """None if there is not enough memory, as the flat version may need less."""
        try:
            return [allocate(prim, count) for prim in self.prims]
        except RunError as error:
            if error.span:  # The device has waited for memory, and found that a check had failed.
                raise
            return None


def _largest(sizes: Sequence[Size], args: Sequence[Any]) -> int:
    return max((size(args) for size in sizes), default=0)
