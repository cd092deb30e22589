"""The host's side of a partition."""

from dataclasses import dataclass
from typing import Any

from dpc.cpu.launches import Tiling
from dpc.cpu.plan import Machine, Plan, Routine, Size
from dpc.lang.prims import Prim

_PADDING = 16  # Between the counters of two blocks, so that they share no cache line.


@dataclass(frozen=True)
class PartitionPlan(Plan):
    """Each block counts a run of tiles, learns where its part of each bin starts, and fills it."""

    tiling: Tiling
    bins: Size
    count: Routine
    starts: Routine
    place: Routine

    @property
    def routines(self) -> list[Routine]:
        return [self.count, self.starts, self.place]

    def launch(self, machine: Machine, *args: Any) -> None:
        tiles, bins = self.tiling.count(args), self.bins(args)
        blocks = max(1, min(machine.threads, tiles, self.tiling.total(args) // (bins + 1)))
        stride = bins + _PADDING
        counters = machine.zeros(Prim.I64, blocks * stride)
        self.count.launch(machine, blocks, *args, tiles, stride, counters)
        self.starts.launch(machine, 1, *args, blocks, stride, counters)
        self.place.launch(machine, blocks, *args, tiles, stride, counters)
