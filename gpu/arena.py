"""Scratch memory for a team that runs a host program by itself.

Each buffer variable has a *slot* in the team's arena, which it keeps from lane to lane. A slot
that is too small is given up for one at least twice as large. Handing a dead buffer on to another
variable swaps their slots, so loops and updates copy nothing and nothing has to be freed.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from dpc.gpu.builder import Cell, Cells, Val
from dpc.gpu.kernel import Memory
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import copy
from dpc.gpu.team import Team
from dpc.lang.errors import Span
from dpc.lang.prims import Prim

_ALIGNMENT = 16  # In elements, so that a vector does not straddle cache lines.


@dataclass(frozen=True, slots=True)
class Region:
    memory: Memory
    start: Val
    stop: Val


class Arena:
    """A region for each type. The kernel gives up if one runs out."""

    def __init__(self, team: Team, regions: Mapping[Prim, Region], span: Span) -> None:
        self.team, self.regions, self._span = team, regions, span
        self.free = {prim: Cell(region.start) for prim, region in regions.items()}

    def give_up_unless(self, fits: Val) -> None:
        self.team.require(fits, lambda: self.team.k.require(fits, self._span, []))

    def take(self, prim: Prim, count: Val) -> Val:
        base = self.free[prim].get()
        self.give_up_unless(count <= self.regions[prim].stop - base)
        self.free[prim].set(base + count)
        return base


class Slot:
    def __init__(self, arena: Arena, prim: Prim) -> None:
        self._arena, self._prim = arena, prim
        self._cells = Cells([arena.team.k.const(0)] * 3)  # The base, the capacity and the count.

    @property
    def place(self) -> Place:
        return Place(self._arena.regions[self._prim].memory, self._cells.get()[0])

    def resize(self, count: Val) -> None:
        """Its elements are lost, unless it shrinks."""
        team, (base, capacity, _) = self._arena.team, self._cells.get()
        self._cells.set([base, capacity, count])
        needed = count + team.size  # Packing may write past the end.
        with team.k.when(capacity < needed):
            grown = _aligned(needed.max(capacity * 2))
            self._cells.set([self._arena.take(self._prim, grown), grown, count])

    def trim(self) -> None:
        """Gives back the room that it does not use, if it was the last to take any."""
        arena, (base, capacity, count) = self._arena, self._cells.get()
        free, needed = arena.free[self._prim], _aligned(count + arena.team.size)
        with arena.team.k.when(free.get().equals(base + capacity)):
            free.set(base + needed)
            self._cells.set([base, needed, count])

    def swap(self, other: "Slot") -> None:
        own, others = self._cells.get(), other._cells.get()
        self._cells.set(others)
        other._cells.set(own)

    def copy(self, other: "Slot") -> None:
        self.fill(other.place, other._cells.get()[2])

    def fill(self, source: Place, count: Val) -> None:
        self.resize(count)
        team, target = self._arena.team, self.place
        with team.unless_failed():
            team.synchronise()
            copy(team, source, target, count)
            team.synchronise()


def _aligned(count: Val) -> Val:
    return count + (_ALIGNMENT - 1) & -_ALIGNMENT
