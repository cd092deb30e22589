"""Chooses a team for the lanes of a PerLane from the sizes of one call, and launches it.

The lanes' own sizes are known only inside the kernel. So a team is chosen by the mean share of the
largest input, and gives up at a lane that is far above it: skewed work is for the flat version.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder
from dpc.gpu.kernel import Coordinate, GaveUp, Kernel
from dpc.gpu.lane_program import LaneProgram, arena_prims, scratch_buffers
from dpc.gpu.plan import LANES, Argument, Device, Routine, ceiling
from dpc.gpu.team import BlockTeam, Team
from dpc.lang.core import Var
from dpc.lang.prims import Const, Prim

Version = seg.Version
_THREADS = {Version.THREAD: 1, Version.WARP: LANES, Version.BLOCK: 256}
# A team takes at most this many steps over one operation, as one launch costs about that much.
_MOST_STEPS = 64
_THREADS_PER_MULTIPROCESSOR = 1024
_ARENA_BYTES = 1 << 28  # For all teams together, unless one alone needs more.


@dataclass(frozen=True, slots=True)
class Sizes:
    """What one call shows. `known` is the most elements of any looped operation that is known."""

    lanes: int
    largest_input: int
    known: int
    room: int

    @property
    def typical(self) -> int:
        return self.known or (self.largest_input // self.lanes if self.lanes > 1 else 0)


class Sizing:
    """What the plans for both targets need to know of a PerLane."""

    def __init__(self, op: seg.PerLane) -> None:
        self.op = op
        self.prims = arena_prims(op)
        slots = [var.prim for var in scratch_buffers(op)]
        self._slots = max(map(slots.count, slots), default=0)
        steps = [stmt.step for stmt in seg.walk(op.body) if isinstance(stmt, seg.Repeat)]
        totals = [s.space.total for b in steps for s in seg.walk(b) if isinstance(s, seg.SegOp)]
        self._known = [total for total in totals if isinstance(total, Const) or total in op.inputs]
        self.all_known = len(self._known) == len(totals) > 0

    def sizes(self, args: Sequence[Any]) -> Sizes:
        given: Mapping[Var, Any] = dict(zip(self.op.parameters, args, strict=True))
        lanes, room, *known = (
            int(atom.value if isinstance(atom, Const) else given[atom])
            for atom in (self.op.count, self.op.room, *self._known)
        )
        counts = [given[var].count for var in self.op.parameters if var.type.rank]
        largest, looped = max(counts, default=0), max(known, default=0)
        return Sizes(lanes, largest, looped if self.all_known or looped > 1 else 0, room)

    def limits(self, sizes: Sizes, limit: int) -> tuple[int, int, int] | None:
        """The kernel's two limits and its arena size, or None if it is sure to give up."""
        if self.op.insists:
            limit = max(limit, sizes.largest_input, sizes.known)
        if sizes.known > limit:
            return None
        # A slot may be given up for ones of twice its size, and those add up to twice again.
        return limit, limit + sizes.room, 4 * (self._slots * limit + sizes.room)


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
        limits = sizing.limits(
            sizes, _THREADS[version] * _MOST_STEPS * (1 + 3 * (version is Version.THREAD))
        )
        if limits is None:
            return False
        arena_bytes = limits[2] * sum(prim.size for prim in sizing.prims)
        resident = device.multiprocessors * _THREADS_PER_MULTIPROCESSOR // _THREADS[version]
        teams = max(1, min(sizes.lanes, resident, _ARENA_BYTES // max(1, arena_bytes)))
        arenas = [device.allocate(prim, teams * limits[2]) for prim in sizing.prims]
        blocks = ceiling(teams, LANES) if version is Version.THREAD else teams
        self.routines[version].launch(device, blocks, *args, *limits, *arenas, teams)
        try:
            device.synchronize()
        except GaveUp:
            return False
        return True

    def _version(self, sizes: Sizes) -> Version:
        """The largest team that a typical operation half fills."""
        unknown = sizes.lanes == 1 and not self._sizing.all_known
        fitting = [team for team in self.routines if unknown or _THREADS[team] <= 2 * sizes.typical]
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
