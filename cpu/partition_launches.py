"""The host's side of a partition."""

from dataclasses import dataclass
from typing import Any

from dpc.cpu.launches import Tiling
from dpc.cpu.plan import Machine, Plan, Routine
from dpc.gpu.size import Size
from dpc.lang.prims import Prim

_PADDING = 16  # Between the counters of two blocks, so that they share no cache line.
_BLOCKS_PER_THREAD = 4
_COUNTERS_PER_ELEMENT = 2  # At most, over all copies, if there are several.
_ELEMENTS_PER_COUNTER = 256  # With fewer, further blocks cost more than they even out.


@dataclass(frozen=True)
class PartitionPlan(Plan):
    """Each block counts a run of tiles, learns where its part of each bin starts, and fills it."""

    tiling: Tiling
    bins: Size
    least_share: int  # Of items, for a block.
    few_bins: int  # Up to so many are counted in vectors.
    streamed_bins: int  # Up to so many are written past the caches,
    streamed_total: int  # from this many elements on.
    count_few: Routine
    count: Routine
    starts: Routine
    place_few: Routine
    stream_few: Routine
    stream: Routine
    place: Routine

    @property
    def routines(self) -> list[Routine]:
        placing = self.place_few, self.stream_few, self.stream, self.place
        return [self.count_few, self.count, self.starts, *placing]

    def launch(self, machine: Machine, *args: Any) -> None:
        tiles, total, bins = self.tiling.count(args), self.tiling.total(args), self.bins(args)
        stride, count, place = bins + _PADDING, self.count, self.place
        is_large = total >= self.streamed_total
        if bins <= self.few_bins:
            count, place = self.count_few, self.stream_few if is_large else self.place_few
        elif bins <= self.streamed_bins and is_large:
            place = self.stream
        shares = tiles * self.tiling.size // self.least_share
        spare = (
            _BLOCKS_PER_THREAD if total > _ELEMENTS_PER_COUNTER * stride * machine.threads else 1
        )
        blocks = max(
            1, min(spare * machine.threads, shares, _COUNTERS_PER_ELEMENT * total // (bins + 1))
        )
        counters = machine.zeros(Prim.I64, blocks * stride)
        count.launch(machine, blocks, *args, tiles, stride, counters)
        self.starts.launch(machine, 1, *args, blocks, stride, counters)
        place.launch(machine, blocks, *args, tiles, stride, counters)
