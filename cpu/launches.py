"""The host's side of each schedule: which kernels a call takes, on what grid, with what scratch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dpc.cpu.plan import Machine, Plan, Routine
from dpc.cpu.target import CACHE_LINE
from dpc.gpu.lane_sizing import Sizing
from dpc.gpu.size import Size, ceiling
from dpc.lang.failure import GaveUp
from dpc.lang.prims import Prim

# Outputs that are larger than a last-level cache's share go past the caches, which spares reading
# each line before it is written. That made a copy 1.45 times as fast.
STREAMED_BYTES = 1 << 24
_TILES_PER_THREAD = 8  # Enough to even out the threads.


@dataclass(frozen=True)
class Tiling:
    """Elements and row ends are counted together as *items*, and cut into tiles of equal size."""

    total: Size
    rows: Size
    size: int

    def count(self, args: Sequence[Any]) -> int:
        return ceiling(self.total(args) + self.rows(args), self.size)


@dataclass(frozen=True)
class Tiled:
    """A kernel with a block for each tile, in a version that streams its outputs and one not.

    A reduction's blocks leave `partials`, which `finish` joins. A scan's hand values on by `chain`.
    """

    cached: Routine
    streamed: Routine
    streams: tuple[int, ...]  # The places of the outputs that it would stream.
    partials: tuple[Prim, ...] = ()
    finish: Routine | None = None
    chain: tuple[Prim, ...] = ()

    @property
    def routines(self) -> list[Routine]:
        return [self.cached, *[self.streamed] * bool(self.streams), *filter(None, [self.finish])]

    def launch(self, machine: Machine, tiles: int, args: Sequence[Any]) -> None:
        written = sum(args[place].count * args[place].prim.size for place in self.streams)
        routine = self.streamed if written >= STREAMED_BYTES else self.cached
        scratch = [machine.allocate(prim, tiles + 1) for prim in self.partials + self.chain]
        if self.chain:
            ready = machine.zeros(Prim.I64, tiles + 1)
            routine.launch(machine, tiles, *args, machine.threads, ready, *scratch)
        else:
            routine.launch(machine, tiles, *args, *scratch)
        if self.finish:
            self.finish.launch(machine, 1, *args, tiles, *scratch)


@dataclass(frozen=True)
class SweepPlan(Plan):
    """Work that fits one tile has a kernel of its own, which is quick to compile and to call.

    A chain of rows has several `steps`.
    """

    tiling: Tiling
    whole: Routine
    steps: tuple[Tiled, ...]

    @property
    def routines(self) -> list[Routine]:
        return [*(routine for step in self.steps for routine in step.routines), self.whole]

    def launch(self, machine: Machine, *args: Any) -> None:
        tiling = self.tiling
        if tiling.total(args) + tiling.rows(args) <= tiling.size:
            return self.whole.launch(machine, 1, *args)
        tiles = tiling.count(args)
        for step in self.steps:
            step.launch(machine, tiles, args)


@dataclass(frozen=True)
class HistPlan(Plan):
    """Each block adds a run of tiles to a private copy of the bins, and `finish` adds those up."""

    tiling: Tiling
    bins: Size
    prims: tuple[Prim, ...]
    main: Routine
    finish: Routine

    @property
    def routines(self) -> list[Routine]:
        return [self.main, self.finish]

    def launch(self, machine: Machine, *args: Any) -> None:
        tiles, bins = self.tiling.count(args), self.bins(args)
        # A private copy has to earn its clearing and its merging.
        copies = min(machine.threads, tiles, self.tiling.total(args) // (2 * bins + 1))
        if copies <= 1:
            return self.main.launch(machine, 1, *args, tiles, 0, *args[-len(self.prims) :])
        stride = bins + CACHE_LINE
        scratch = [machine.allocate(prim, copies * stride) for prim in self.prims]
        self.main.launch(machine, copies, *args, tiles, stride, *scratch)
        blocks = min(copies, bins // self.tiling.size + 1)
        self.finish.launch(machine, blocks, *args, copies, stride, *scratch)


@dataclass(frozen=True)
class ProductPlan(Plan):
    """A block takes a panel of as many j as a vector has lanes, and a band of i."""

    counts: tuple[Size, ...]
    lanes: int
    height: int  # Of a register tile.
    tile: int  # Work up to this size is for `plain`.
    routine: Routine
    plain: Plan

    @property
    def routines(self) -> list[Routine]:
        return [self.routine, *self.plain.routines]

    def launch(self, machine: Machine, *args: Any) -> None:
        batches, rows, columns, steps = (count(args) for count in self.counts)
        panels = batches * ceiling(columns, self.lanes)
        work, most_blocks = batches * rows * columns * steps, panels * ceiling(rows, self.height)
        if work <= self.tile or 2 * columns < self.lanes or most_blocks < machine.threads:
            self.plain.launch(machine, *args)
            return
        # The taller the band, the more rows share the packing of a panel.
        bands = ceiling(machine.threads * _TILES_PER_THREAD, panels)
        band = ceiling(rows, bands * self.height) * self.height
        self.routine.launch(machine, panels * ceiling(rows, band), *args, band)


@dataclass(frozen=True)
class LanePlan(Plan):
    """Gives whether it has done the work."""

    sizing: Sizing
    tile: int
    routine: Routine

    @property
    def routines(self) -> list[Routine]:
        return [self.routine]

    def launch(self, machine: Machine, *args: Any) -> bool:
        sizing = self.sizing
        if not (lanes := sizing.lanes(args)):
            return True
        # The flat version does a tile on one thread too. A lane may have more if it is a small
        # share of the whole.
        share = sizing.largest_input(args) // (_TILES_PER_THREAD * machine.threads)
        limits = sizing.limits(args, max(self.tile, share if lanes > machine.threads else 0))
        if limits is None:
            return False
        teams = min(lanes, machine.threads)
        if (arenas := sizing.arenas(machine.allocate, teams * limits[2])) is None:
            return False
        try:
            self.routine.launch(machine, teams, *args, *limits, *arenas)
        except GaveUp:
            return False
        return True
