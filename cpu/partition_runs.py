"""Collects the stores to each bin on the stack, and sends them past the caches in aligned runs.

Plain stores to many places wait for memory at each new cache line, which took twice as long.
"""

from collections.abc import Sequence

from dpc.cpu.partition_steps import Read, distribute_by_slots
from dpc.cpu.target import CACHE_LINE, Target
from dpc.gpu.builder import Cell, Val
from dpc.gpu.kernel import Memory
from dpc.gpu.scalar_code import Place
from dpc.gpu.team import Team
from dpc.lang.prims import Prim

_BATCH = 128  # The elements that `Runs.add` takes between flushes.
_LEAST_RUN = 32
_STACK_TILES = 8


def _run_length(prims: Sequence[Prim]) -> int:
    return max([_LEAST_RUN, *(CACHE_LINE // prim.size for prim in prims)])


def most_bins(prims: Sequence[Prim], target: Target) -> int:
    """So many fit the stack. Of each bin's room, little more than a run is usually touched."""
    room = (_BATCH + 2 * _run_length(prims)) * max(4, sum(prim.size for prim in prims))
    return max(1, _STACK_TILES * target.tile_bytes // room)


class Runs:
    """Each bin has room in `buffers` for a run and a `batch`, and its next slot in `cursors`.

    From `spare` on is room for elements to drop. A block's part of each bin begins at `starts`.
    """

    def __init__(
        self,
        team: Team,
        outputs: Sequence[Memory],
        starts: Place,
        bins: Val,
        most_bins: int,
        batch: int = _BATCH,
        streaming: bool = True,
    ) -> None:
        k = self._k = team.k
        self._team, self._outputs, self._starts, self._bins = team, outputs, starts, bins
        self._streaming = streaming
        run = self._run = _run_length([output.prim for output in outputs])
        self._room = run + (batch + run - 1 & -run)
        self.spare = most_bins * self._room
        self.buffers = [k.shared("runs", output.prim, self.spare + _BATCH) for output in outputs]
        self.cursors = k.shared("cursors", Prim.U32, most_bins)
        self._bases = k.shared("bases", Prim.I64, most_bins)  # Where each room's start belongs.
        with k.count(0, bins) as bin:
            start = starts.load(bin)
            k.store(self._bases, bin, start & -run)
            k.store(self.cursors, bin, (bin * self._room + (start & run - 1)).cast(Prim.U32))

    def add(self, start: Val, stop: Val, read: Read) -> None:
        """The slots that complete a run wait in a queue, so that no element takes a branch."""
        k, team = self._k, self._team
        slots, queue = (k.shared(name, Prim.U32, _BATCH + team.size) for name in ("slots", "queue"))
        with k.count(start, stop, _BATCH) as first:
            count, queued = (stop - first).min(_BATCH), Cell(k.const(0))
            distribute_by_slots(self.buffers, Place(self.cursors), slots, first, count, read)
            k.store(slots, count + team.rank, 0)
            with k.count(0, count, team.size) as at:
                slot = k.load(slots, at + team.rank)
                ends_run = (slot + 1 & self._run - 1).equals(0)
                queued.set(queued.get() + team.pack([Place(queue)], queued.get(), [slot], ends_run))
            with k.count(0, queued.get()) as at:
                self.flush((k.load(queue, at) // self._room).cast(Prim.I64))

    def flush(self, bin: Val) -> None:
        """Outputs the bin's complete runs, and moves the rest to the front of its room."""
        k, rank, offsets = self._k, self._team.rank, range(0, self._run, self._team.size)
        base, front = k.load(self._bases, bin), bin * self._room
        complete = self._filled(bin) & -self._run
        with k.count(0, complete, self._run) as first:
            with k.when(base + first < self._starts.load(bin)):
                self._output_part(bin, k.const(self._run))
            with k.otherwise():
                for output, buffer in zip(self._outputs, self.buffers, strict=True):
                    for at in (first + offset + rank for offset in offsets):
                        Place(output).store(base + at, k.load(buffer, front + at), self._streaming)
        for at in (front + offset + rank for offset in offsets):
            k.store_all(self.buffers, at, k.load_all(self.buffers, at + complete))
        k.store(self._bases, bin, base + complete)
        k.store(self.cursors, bin, k.load(self.cursors, bin) - complete.cast(Prim.U32))

    def finish(self) -> None:
        with self._k.count(0, self._bins) as bin:
            self._output_part(bin, self._filled(bin))

    def _filled(self, bin: Val) -> Val:
        return self._k.load(self.cursors, bin).cast(Prim.I64) - bin * self._room

    def _output_part(self, bin: Val, count: Val) -> None:
        """The rest of the run belongs to another bin, or to another block."""
        k, base = self._k, self._k.load(self._bases, bin)
        with k.count((self._starts.load(bin) - base).max(0), count) as at:
            k.store_all(self._outputs, base + at, k.load_all(self.buffers, bin * self._room + at))
