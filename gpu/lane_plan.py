"""Chooses a GPU's team for the lanes of a PerLane from the sizes of one call, and launches it."""

from contextlib import nullcontext
from functools import partial

from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.lane_program import LaneProgram, sizing_of
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.size import ceiling
from dpc.gpu.team import BlockTeam, Team
from dpc.lang.failure import GaveUp
from dpc.lang.prims import Prim

Version = seg.Version
_THREADS = {Version.THREAD: 1, Version.WARP: LANES, Version.BLOCK: 256}
# A team takes at most this many steps over one operation, as one launch costs about that much.
_MOST_STEPS = 64
_SMALLEST_LIMIT = 256  # One thread takes no shuffles or barriers, so its steps are shorter.
_THREADS_PER_MULTIPROCESSOR = 1024
_ARENA_BYTES = 1 << 28  # For all teams together, unless one alone needs more.


class LanePlan:
    def __init__(self, op: seg.PerLane) -> None:
        self._sizing = sizing_of(op)
        self._teams = {team: Routine(partial(_kernel, op, team)) for team in op.teams}
        self.routines = [*self._teams.values()]

    def launch(self, device: Device, *args: Argument) -> bool:
        """Whether it has done the work. If a lane can give up, it waits to see."""
        sizing = self._sizing
        if not (lanes := sizing.lanes(args)):
            return True
        version = self._version(sizing.typical(args))
        limits = sizing.limits(args, max(_THREADS[version] * _MOST_STEPS, _SMALLEST_LIMIT))
        if limits is None:
            return False
        arena_bytes = limits[2] * sum(prim.size for prim in sizing.prims)
        resident = device.multiprocessors * _THREADS_PER_MULTIPROCESSOR // _THREADS[version]
        teams = max(1, min(lanes, resident, _ARENA_BYTES // max(1, arena_bytes)))
        if (arenas := sizing.arenas(device.allocate, teams * limits[2])) is None:
            return False
        blocks = ceiling(teams, LANES) if version is Version.THREAD else teams
        routine = self._teams[version]
        routine.launch(device, blocks, *args, *limits, *arenas, teams)
        try:
            if not all(failure.message for failure in routine.on(device).failures):
                device.synchronize()
        except GaveUp:
            return False
        return True

    def _version(self, typical: int | None) -> Version:
        """The largest team that a typical operation half fills."""
        fitting = [t for t in self._teams if typical is None or _THREADS[t] <= 2 * typical]
        return max(fitting, key=_THREADS.__getitem__, default=next(iter(self._teams)))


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
