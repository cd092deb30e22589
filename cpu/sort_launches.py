"""The host's side of a sort. A table of *spans* has a start and a stop in each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.cpu.launches import Tiling
from dpc.cpu.plan import Array, Machine, Plan, Routine
from dpc.gpu.size import ceiling
from dpc.lang.prims import Prim

Table = NDArray[Any]

_CHUNKS_PER_THREAD = 8
# A digit gets some more bits than even keys would need, up to as many as cost nothing extra.
_SKEW_BITS, _FREE_BITS = 2, 8


def _arrays(machine: Machine, *tables: Table) -> list[Array]:
    """A kernel reads tables row by row, and writes to those that are laid out so already."""
    return [machine.upload(table.ravel()) for table in tables]


def _lengths(spans: Table) -> Table:
    lengths: Table = spans[:, 1] - spans[:, 0]
    return lengths


class _Chunks:
    """Each span in equal parts of at most `size`."""

    def __init__(self, spans: Table, size: int) -> None:
        counts = -(-_lengths(spans) // size)
        self.ends = counts.cumsum()
        self.firsts, self.owners = self.ends - counts, np.arange(len(spans)).repeat(counts)
        self.numbers = np.arange(len(self.owners)) - self.firsts[self.owners]
        edges = self.numbers[:, None] + (0, 1)
        length, longer = (part[self.owners, None] for part in divmod(_lengths(spans), counts))
        self.spans = spans[self.owners, :1] + edges * length + np.minimum(edges, longer)


@dataclass(frozen=True)
class Splitting:
    """Moves spans into buckets, by the top bits of the range of their keys."""

    most_bits: int
    survey: Routine
    count: Routine
    starts: Routine
    place: Routine

    def ranges(self, machine: Machine, keys: Array, chunks: _Chunks) -> tuple[Table, Table, Table]:
        """Each span's least and greatest word, and whether it is in order."""
        overlapping, found = chunks.spans.copy(), np.empty((len(chunks.spans), 3), np.uint64)
        overlapping[:, 0] -= chunks.numbers > 0
        self.survey.launch(machine, len(found), keys, *_arrays(machine, overlapping, found))
        low, _, in_order = np.minimum.reduceat(found, chunks.firsts).T
        return low, np.maximum.reduceat(found[:, 1], chunks.firsts), in_order > 0

    def split(
        self,
        machine: Machine,
        chunks: _Chunks,
        digits: Table,
        bins: int,
        sources: Sequence[Array],
        targets: Sequence[Array],
    ) -> Table:
        """`digits` has each span's least word and shift. Gives the buckets."""
        blocks, counters = len(chunks.spans), machine.zeros(Prim.I64, len(chunks.spans) * bins)
        shared = *_arrays(machine, chunks.spans, digits[chunks.owners]), bins, counters
        self.count.launch(machine, blocks, sources[0], *shared)
        spans = np.column_stack([chunks.firsts, chunks.ends, chunks.spans[chunks.firsts, 0]])
        offsets = np.empty((len(spans), bins + 1), np.int64)
        self.starts.launch(machine, len(spans), *_arrays(machine, spans, offsets), bins, counters)
        self.place.launch(machine, blocks, *sources, *shared, *targets)
        return np.column_stack([offsets[:, :-1].ravel(), offsets[:, 1:].ravel()])


@dataclass(frozen=True)
class SortPlan(Plan):
    tiling: Tiling
    longest: int  # Of the rows that one block sorts.
    moved: tuple[int, ...]  # The places of the keys and, if they are others, of the values.
    rows: Routine
    splitting: Splitting

    @property
    def routines(self) -> list[Routine]:
        long = self.splitting
        return [self.rows, long.survey, long.count, long.starts, long.place]

    def launch(self, machine: Machine, *args: Any) -> None:
        if not (total := self.tiling.total(args)):
            return
        tiles = self.tiling.count(args)
        reports = machine.allocate(Prim.I64, 2 * tiles)
        self.rows.launch(machine, tiles, *args, False, reports)
        if total > self.longest:
            current = list(args)
            spans = machine.download(reports).reshape(tiles, 2)
            while len(spans := spans[_lengths(spans) > self.longest]):
                spans = self._refine(machine, spans, current)

    def _refine(self, machine: Machine, spans: Table, args: list[Any]) -> Table:
        """Splits long spans, and sorts the short buckets. `args` get the buffers that hold all."""
        sources = [args[place] for place in self.moved]
        share = ceiling(int(_lengths(spans).sum()), _CHUNKS_PER_THREAD * machine.threads)
        size = max(self.longest, share)
        low, high, in_order = self.splitting.ranges(machine, sources[0], _Chunks(spans, size))
        if in_order.any():
            self._sort(machine, _Chunks(spans[in_order], self.longest).spans, args)
            spans, low, high = spans[~in_order], low[~in_order], high[~in_order]
        if not len(spans):
            return spans
        bits, shifts = self._digit(int(_lengths(spans).max()), (high - low).tolist())
        digits = np.column_stack([low, np.array(shifts, np.uint64)])
        # If the digit is all that differs, this pass is the last.
        is_last = not any(shifts)
        spares = sources[: len(sources) - is_last]
        targets = [machine.allocate(s.prim, s.count) for s in spares] + [args[-1]] * is_last
        chunks = _Chunks(spans, size)
        buckets = self.splitting.split(machine, chunks, digits, 1 << bits, sources, targets)
        if is_last:
            return buckets[:0]
        for place, target in zip(self.moved, targets, strict=True):
            args[place] = target
        self._sort(
            machine, buckets[(_lengths(buckets) > 0) & (_lengths(buckets) <= self.longest)], args
        )
        return buckets

    def _digit(self, length: int, spreads: Sequence[int]) -> tuple[int, list[int]]:
        """Its bits, and each span's shift. Keys may fill only half of its range."""
        bits, most = max(spreads).bit_length(), self.splitting.most_bits
        if bits > most:
            wanted = ((2 * length - 1) // self.longest).bit_length()
            bits = min(max(wanted, min(wanted + _SKEW_BITS, _FREE_BITS)), most)
        return bits, [max(0, spread.bit_length() - bits) for spread in spreads]

    def _sort(self, machine: Machine, spans: Table, args: Sequence[Any]) -> None:
        if len(spans):
            self.rows.launch(machine, len(spans), *args, True, *_arrays(machine, spans))
