"""Chooses a team for the lanes of a PerLane from the sizes of one call, and launches it.

The lanes' own sizes are known only inside the kernel. So a team is chosen by the mean share of the
largest input, and gives up at a lane that is far above it: skewed work is for the flat version.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder
from dpc.gpu.kernel import Coordinate, GaveUp, Kernel
from dpc.gpu.lane_program import LaneProgram, arena_prims, scratch_buffers
from dpc.gpu.plan import LANES, Argument, Device, Routine, ceiling
from dpc.gpu.team import BlockTeam, Team
from dpc.lang.core import Atom, Var
from dpc.lang.errors import RunError
from dpc.lang.prims import Const, Prim

Storage = TypeVar("Storage")
Version = seg.Version
_THREADS = {Version.THREAD: 1, Version.WARP: LANES, Version.BLOCK: 256}
# A team takes at most this many steps over one operation, as one launch costs about that much.
_MOST_STEPS = 64
_SMALLEST_LIMIT = 256  # One thread takes no shuffles or barriers, so its steps are shorter.
_THREADS_PER_MULTIPROCESSOR = 1024
_ARENA_BYTES = 1 << 28  # For all teams together, unless one alone needs more.


@dataclass(frozen=True, slots=True)
class Sizes:
    """What one call shows before the launch."""

    lanes: int
    largest_input: int
    known: int  # The largest total of an operation that is known outside the lanes.
    looped: int  # The same, among the operations inside loops.
    room: int


class Sizing:
    """What the plans for both targets need to know of a PerLane."""

    def __init__(self, op: seg.PerLane) -> None:
        self.op = op
        self.prims = arena_prims(op)
        slots = [var.prim for var in scratch_buffers(op)]
        self._slots = max(map(slots.count, slots), default=0)
        self._totals = _totals(op.body)
        steps = [stmt.step for stmt in seg.walk(op.body) if isinstance(stmt, seg.Repeat)]
        self._looped = [total for step in steps for total in _totals(step)]
        known = [
            isinstance(total, Const) or total in op.inputs for total in self._looped or self._totals
        ]
        self.all_known = all(known)

    def sizes(self, args: Sequence[Any]) -> Sizes:
        given: Mapping[Var, Any] = dict(zip(self.op.parameters, args, strict=True))

        def largest(*atoms: Atom) -> int:
            values = [
                atom.value if isinstance(atom, Const) else given.get(atom, 0) for atom in atoms
            ]
            return int(max(values, default=0))

        counts = [given[var].count for var in self.op.parameters if var.type.rank]
        return Sizes(
            largest(self.op.count),
            max(counts, default=0),
            largest(*self._totals),
            largest(*self._looped),
            largest(self.op.room),
        )

    def typical(self, sizes: Sizes) -> int | None:
        """The elements of the operations that take most of a lane's time, if there is any clue."""
        if self.all_known:
            return sizes.looped or sizes.known
        return max(sizes.looped, sizes.largest_input // sizes.lanes) if sizes.lanes > 1 else None

    def limits(self, sizes: Sizes, limit: int) -> tuple[int, int, int] | None:
        """The kernel's two limits and its arena size, or None if it is sure to give up."""
        if self.op.insists:
            limit = max(limit, sizes.largest_input, sizes.known)
        if sizes.looped > limit or sizes.known > limit + sizes.room:
            return None
        # A slot may be given up for ones of twice its size, and those add up to twice again.
        return limit, limit + sizes.room, 4 * (self._slots * limit + sizes.room)

    def arenas(self, allocate: Callable[[Prim, int], Storage], count: int) -> list[Storage] | None:
        """None if there is not enough memory, as the flat version may need less."""
        try:
            return [allocate(prim, count) for prim in self.prims]
        except RunError:
            return None


def _totals(block: seg.Block) -> list[Atom]:
    return [stmt.space.total for stmt in seg.walk(block) if isinstance(stmt, seg.SegOp)]


class LanePlan:
    def __init__(self, op: seg.PerLane) -> None:
        self._sizing = Sizing(op)
        self.routines = {team: Routine(partial(_kernel, op, team)) for team in op.teams}

    def launch(self, device: Device, *args: Argument) -> bool:
        """Whether it has done the work. It waits, to see if a lane has given up."""
        sizing, sizes = self._sizing, self._sizing.sizes(args)
        if not sizes.lanes:
            return True
        version = self._version(sizes)
        limits = sizing.limits(sizes, max(_THREADS[version] * _MOST_STEPS, _SMALLEST_LIMIT))
        if limits is None:
            return False
        arena_bytes = limits[2] * sum(prim.size for prim in sizing.prims)
        resident = device.multiprocessors * _THREADS_PER_MULTIPROCESSOR // _THREADS[version]
        teams = max(1, min(sizes.lanes, resident, _ARENA_BYTES // max(1, arena_bytes)))
        if sizing.prims:
            device.synchronize()  # An earlier failure must not pass for a lack of memory.
        if (arenas := sizing.arenas(device.allocate, teams * limits[2])) is None:
            return False
        blocks = ceiling(teams, LANES) if version is Version.THREAD else teams
        self.routines[version].launch(device, blocks, *args, *limits, *arenas, teams)
        try:
            device.synchronize()
        except GaveUp:
            return False
        return True

    def _version(self, sizes: Sizes) -> Version:
        """The largest team that a typical operation half fills."""
        typical = self._sizing.typical(sizes)
        fitting = [t for t in self.routines if typical is None or _THREADS[t] <= 2 * typical]
        return max(fitting, key=_THREADS.__getitem__, default=next(iter(self.routines)))


def _kernel(op: seg.PerLane, version: Version) -> Kernel:
    k = Builder(f"per_{version.name.lower()}", max(LANES, _THREADS[version]), LANES)
    number = k.locate(Coordinate.BLOCK, Prim.I64)
    if version is Version.THREAD:
        number = number * k.threads + k.locate(Coordinate.THREAD, Prim.I64)
    program = LaneProgram(Team(k) if version is Version.THREAD else BlockTeam(k), op, number)
    teams = k.scalar_param(Prim.I64)
    alone = k.attempt() if version is Version.THREAD else nullcontext()
    with alone, k.when(number < teams), k.count(number, program.count, teams) as lane:
        program.run(lane)
    return k.finish()
