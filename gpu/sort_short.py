"""Sorts short rows in shared memory, with one read and one write of each element.

A block takes whole rows: a number of regular ones, or the ragged ones that finish in a merge-path
tile. The keys stay where they were loaded, and a permutation is sorted. Each row is cut into *runs*
of 8 places, and threads share out the runs, so the lengths of a tile's rows may differ freely. A
thread first sorts its run in registers. Then, in each round that the row needs, it fills the run's
places with their part of a merge. Blocks do not meet.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

from dpc.gpu import merge_path
from dpc.gpu.block import highest_lane
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.merge_path import last_where
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.shape import Shape
from dpc.gpu.size import ceiling
from dpc.gpu.sort_keys import ordered_bits
from dpc.gpu.sort_rows import Rows, declare_rows
from dpc.gpu.words import unsigned
from dpc.lang.prims import Op, Prim

LONGEST = 2048
_TILE = Shape(256, 4)
# The first row that finishes in a tile may have begun before it. With 8-byte keys, all takes 41 KB.
_CAPACITY = LONGEST + _TILE.size
_RUN = 8
_MOST_RUNS = LONGEST // _RUN + _TILE.size
_PLACE_BITS = _CAPACITY.bit_length()  # Two places and the number of a run in its row fit a u32.


class ShortSort:
    """Sorts the rows of at most `LONGEST` elements, and leaves the others alone."""

    def __init__(self, key: Prim, value: Prim, ragged: bool) -> None:
        self._ragged = ragged
        self._sort = Routine(partial(_kernel, key, value, ragged))
        self.routines = [merge_path.search(_TILE), self._sort] if ragged else [self._sort]

    def launch(self, device: Device, rows: Rows, *buffers: Argument) -> None:
        """Takes the keys, the values and the output."""
        share: Argument
        if self._ragged:
            tiles, share = merge_path.find_boundaries(
                device, _TILE, rows.cut, rows.number, rows.total
            )
        else:
            share = max(1, _TILE.size * rows.number // rows.total)
            tiles = ceiling(rows.number, share)
        self._sort.launch(device, tiles, *rows, share, *buffers)


# Sorts of the same types share their kernels.
short_sort = cache(ShortSort)


def _kernel(key: Prim, value: Prim, ragged: bool) -> Kernel:
    k = Builder("sort_short", _TILE.threads, LANES)
    _, row_count, row_start = declare_rows(k, ragged)
    first_row, end_row = _ragged_share(k, row_count, row_start) if ragged else _share(k, row_count)
    keys = k.memory_param("keys", key, writable=False)
    values = k.memory_param("values", value, writable=False)
    output = k.memory_param("output", value, writable=True)
    start = row_start(first_row)
    size = (row_start(end_row) - start).cast(Prim.I32)
    with k.when(size > 0):
        thread, runs, tile = k.locate(Coordinate.THREAD), _Runs(k), _Tile(k, unsigned(key))
        with k.count(thread, size, k.threads) as at:
            k.store(tile.keys, at, ordered_bits(k.load(keys, start + at.cast(Prim.I64))))
        with k.count(first_row + thread.cast(Prim.I64), end_row, k.threads) as row:
            runs.add_row(*((row_start(row + side) - start).cast(Prim.I32) for side in (0, 1)))
        k.barrier()
        tile.sort(runs)
        with k.count(thread, size, k.threads) as at:
            moved = k.load(values, start + tile.element(at).cast(Prim.I64))
            k.store(output, start + at.cast(Prim.I64), moved)
    return k.finish()


def _share(k: Builder, row_count: Val) -> list[Val]:
    """The block's first row and end row. The next parameter is the number of rows for each."""
    share = k.scalar_param(Prim.I64)
    first = k.locate(Coordinate.BLOCK, Prim.I64) * share
    return [first, (first + share).min(row_count)]


def _ragged_share(k: Builder, row_count: Val, row_start: Callable[[Val], Val]) -> list[Val]:
    """The next parameter has the boundaries. Of a tile's rows, only the first can be long."""
    boundaries = k.memory_param("boundaries", Prim.I64, writable=False)
    block, rows = k.locate(Coordinate.BLOCK, Prim.I64), Cells([k.const(0), row_count])
    with k.when(k.locate(Coordinate.BLOCKS) > 1):
        rows.set([k.load(boundaries, (block + side) * 2) for side in (0, 1)])
    first, end = rows.get()
    second = (first + 1).min(end)
    return [(row_start(second) - row_start(first) > LONGEST).choose(second, first), end]


class _Run(NamedTuple):
    row_start: Val
    row_end: Val
    start: Val

    def half(self, rounds_done: Val | int) -> Val:
        """Where the permutation is. Each round swaps its halves, and the last ends in the first."""
        runs_after_first = (self.row_end - self.row_start - 1).cast(Prim.U32) // _RUN
        rounds = highest_lane(self.start.builder, runs_after_first) + 1
        return ((rounds - rounds_done) & 1) * _CAPACITY


class _Runs:
    """A list of a tile's runs. Those to merge are apart from the rest, so that they fill warps.

    They are at the front of the array, and the runs that are a whole row are at its back.
    """

    def __init__(self, k: Builder) -> None:
        self._k = k
        self._entries = k.shared("runs", Prim.U32, _MOST_RUNS)
        self._tallies = [k.shared(name, Prim.I32, 1) for name in ("front", "back", "longest")]
        with k.when(k.locate(Coordinate.THREAD).equals(0)):
            k.store_all(self._tallies, 0, [k.const(0, Prim.I32)] * 3)
        k.barrier()

    def add_row(self, start: Val, end: Val) -> None:
        k, length, (front, back, longest) = self._k, end - start, self._tallies
        entry = (start | end << _PLACE_BITS).cast(Prim.U32)
        with k.when(length > _RUN):
            k.atomic(Op.MAX, longest, k.const(0), length)
            count = (length + (_RUN - 1)) // _RUN
            first = k.atomic(Op.ADD, front, k.const(0), count)
            with k.count(0, count) as run:
                k.store(self._entries, first + run, entry | run.cast(Prim.U32) << 2 * _PLACE_BITS)
        with k.otherwise(), k.when(length > 0):
            from_back = k.atomic(Op.ADD, back, k.const(0), 1)
            k.store(self._entries, ~from_back + _MOST_RUNS, entry)

    def longest_row(self) -> Val:
        """Or 0, if none has more than a run."""
        return self._k.load(self._tallies[-1], 0)

    @contextmanager
    def each(self, only_to_merge: bool) -> Iterator[_Run]:
        k = self._k
        front, back = k.load_all(self._tallies[:2], 0)
        count = front if only_to_merge else front + back
        with k.count(k.locate(Coordinate.THREAD), count, k.threads) as number:
            slot = (number < front).choose(number, number + _MOST_RUNS - count)
            entry, mask = k.load(self._entries, slot), (1 << _PLACE_BITS) - 1
            start, end, run = ((entry >> at * _PLACE_BITS & mask).cast(Prim.I32) for at in range(3))
            yield _Run(start, end, start + run * _RUN)


class _Tile:
    def __init__(self, k: Builder, key: Prim) -> None:
        self._k = k
        self.keys = k.shared("keys", key, _CAPACITY)
        self._order = k.shared("order", Prim.U16, 2 * _CAPACITY)

    def element(self, place: Val) -> Val:
        return self._k.load(self._order, place).cast(Prim.I32)

    def sort(self, runs: _Runs) -> None:
        k = self._k
        with runs.each(only_to_merge=False) as run:
            self._sort_run(run)
        k.barrier()
        rounds, longest = Cell(k.const(0, Prim.I32)), runs.longest_row()
        width = Cell(k.const(_RUN, Prim.I32))
        with k.repeat(lambda: width.get() < longest):
            with (
                runs.each(only_to_merge=True) as run,
                k.when(width.get() < run.row_end - run.row_start),
            ):
                self._merge(run, width.get(), run.half(rounds.get()))
            k.barrier()
            rounds.set(rounds.get() + 1)
            width.set(width.get() * 2)

    def _sort_run(self, run: _Run) -> None:
        """Compares each pair once. The highest key stands in for those past the end of the row."""
        k, length, first = self._k, run.row_end - run.start, run.half(0) + run.start
        keys = [Cell(~k.const(0, self.keys.prim)) for _ in range(_RUN)]
        for item, key in enumerate(keys):
            with k.when(length > item):
                key.set(k.load(self.keys, run.start + item))
        # A rank is a nibble of one word, so that a swap changes two in one addition.
        ranks = k.const(sum(item << 4 * item for item in range(_RUN)), Prim.U32)
        for (a, earlier), (b, later) in combinations(enumerate(key.get() for key in keys), 2):
            ranks = (later < earlier).choose(ranks - ((1 << 4 * b) - (1 << 4 * a)), ranks)
        for item in range(_RUN):
            with k.when(length > item):
                rank = (ranks >> 4 * item & 15).cast(Prim.I32)
                k.store(self._order, first + rank, (run.start + item).cast(Prim.U16))

    def _merge(self, run: _Run, width: Val, half: Val) -> None:
        """Fills a run's places from two neighbouring sorted ranges. A tie goes to the left one."""
        k, done = self._k, (run.start - run.row_start) & (width * 2 - 1)
        first, row_end = half + run.start - done, half + run.row_end
        middle, end = (first + width).min(row_end), (first + width * 2).min(row_end)

        def entry(place: Val) -> list[Val]:
            element = self.element(place.min(end - 1))
            return [place, element, k.load(self.keys, element)]

        # The two places from which the merge goes on have this sum.
        both = first + middle + done
        split = last_where(
            k,
            first.max(both - end),
            middle.min(first + done),
            lambda place: entry(place - 1)[-1] <= entry(both - place)[-1],
        )
        left, right = Cells(entry(split)), Cells(entry(both - split))
        target = (half ^ _CAPACITY) + run.start
        with k.count(target, target + (run.row_end - run.start).min(_RUN)) as place:
            a, b = left.get(), right.get()
            from_left = (b[0] >= end) | (a[0] < middle) & (a[-1] <= b[-1])
            source, element, _ = from_left.choose_all(a, b)
            k.store(self._order, place, element.cast(Prim.U16))
            following = entry(source + 1)
            left.set(from_left.choose_all(following, a))
            right.set(from_left.choose_all(b, following))
