"""Scratch memory for a team that runs a host program by itself.

Each buffer variable has a *slot* in the team's arena, which it keeps from lane to lane. A slot
that is too small is given up for one at least twice as large. Handing a dead buffer on to another
variable swaps their slots, so loops and updates copy nothing and nothing has to be freed.
"""

from collections.abc import Callable, Mapping

from dpc.gpu.builder import Cell, Cells, Val
from dpc.gpu.kernel import Memory
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import each
from dpc.gpu.team import Team
from dpc.lang.prims import Prim

_ALIGNMENT = 16  # In elements, so that a vector does not straddle cache lines.


class Arena:
    """`size` elements from `start`, in a memory for each type. `require` fails if they run out."""

    def __init__(
        self,
        team: Team,
        memories: Mapping[Prim, Memory],
        start: Val,
        size: Val,
        require: Callable[[Val], None],
    ) -> None:
        self.team, self.memories, self._require = team, memories, require
        self._free = {prim: Cell(start) for prim in memories}
        self._end = start + size

    def take(self, prim: Prim, count: Val) -> Val:
        base = self._free[prim].get()
        self._require(count <= self._end - base)
        self._free[prim].set(base + count)
        return base


class Slot:
    def __init__(self, arena: Arena, prim: Prim) -> None:
        self._arena, self._prim = arena, prim
        self._cells = Cells([arena.team.k.const(0)] * 3)  # The base, the capacity and the count.

    @property
    def place(self) -> Place:
        return Place(self._arena.memories[self._prim], self._cells.get()[0])

    def resize(self, count: Val) -> None:
        """Its elements are lost, unless it shrinks."""
        team, (base, capacity, _) = self._arena.team, self._cells.get()
        self._cells.set([base, capacity, count])
        needed = count + team.size  # Packing may write past the end.
        with team.k.when(capacity < needed):
            grown = needed.max(capacity * 2) + (_ALIGNMENT - 1) & -_ALIGNMENT
            self._cells.set([self._arena.take(self._prim, grown), grown, count])

    def swap(self, other: "Slot") -> None:
        own, others = self._cells.get(), other._cells.get()
        self._cells.set(others)
        other._cells.set(own)

    def copy(self, other: "Slot") -> None:
        team, count = self._arena.team, other._cells.get()[2]
        self.resize(count)
        source, target = other.place, self.place
        with team.unless_failed():
            team.synchronise()
            each(team, team.k.const(0), count, lambda i: target.store(i, source.load(i)))
            team.synchronise()
