"""Sorts short rows in shared memory, with one read and one write of each element.

A block takes whole rows: a number of regular ones, or the ragged ones that finish in a merge-path
tile. The keys stay where they were loaded, and a permutation is sorted. Each element first counts
those that precede it in its *run*, which for most rows is the whole row. Runs are then merged in
pairs, for as many rounds as the row needs. Threads share out elements and never rows, so the
lengths of a tile's rows may differ freely. Blocks do not meet.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

from dpc.gpu import merge_path
from dpc.gpu.block import highest_lane
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel, Memory
from dpc.gpu.plan import LANES, Argument, Device, Routine, ceiling
from dpc.gpu.shape import Shape
from dpc.gpu.sort_keys import ordered_bits
from dpc.gpu.sort_rows import Rows, declare_rows
from dpc.gpu.words import unsigned
from dpc.lang.prims import Op, Prim

LONGEST = 2048
_TILE = Shape(256, 4)
# The first row that finishes in a tile may have begun before it. With 8-byte keys, this is 36 KB.
_CAPACITY = LONGEST + _TILE.size
_RUN = 32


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
        tile = _Tile(k, unsigned(key), size)
        with tile.each_element() as at:
            k.store(tile.keys, at, ordered_bits(k.load(keys, start + at.cast(Prim.I64))))
        tile.rows.mark(first_row, end_row, lambda row: (row_start(row) - start).cast(Prim.I32))
        tile.sort()
        with tile.each_element() as at:
            moved = k.load(values, start + tile.source(at).cast(Prim.I64))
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


class _RowBounds:
    """Tells each element of a tile where its row starts and ends.

    A *group* of 32 elements has a mask of its heads, the start of its first row, the end of its
    last, and the length of its longest if that is over a run.
    """

    def __init__(self, k: Builder, size: Val) -> None:
        self._k, self._size = k, size
        groups = _CAPACITY // LANES
        self._heads = k.shared("heads", Prim.U32, groups)
        self._starts, self._ends = (k.shared(n, Prim.I32, groups) for n in ("starts", "ends"))
        self._longest = k.shared("longest", Prim.I32, groups + 1)  # Then that of the whole tile.

    def mark(self, first_row: Val, end_row: Val, row_start: Callable[[Val], Val]) -> None:
        k, thread, groups = self._k, self._k.locate(Coordinate.THREAD), _CAPACITY // LANES
        with k.when(thread < groups):
            k.store(self._heads, thread, 0)
        with k.when(thread <= groups):
            k.store(self._longest, thread, 0)
        k.barrier()
        with k.count(first_row + thread.cast(Prim.I64), end_row, k.threads) as row:
            start, end = row_start(row), row_start(row + 1)
            with k.when(start < end):
                self._mark_row(start, end)
        k.barrier()

    def _mark_row(self, start: Val, end: Val) -> None:
        k, merges = self._k, end - start > _RUN
        k.atomic(Op.OR, self._heads, _group(start), _bit(start))
        with k.when(merges):
            k.atomic(Op.MAX, self._longest, k.const(_CAPACITY // LANES), end - start)
        with k.count(_group(start), _group(end - 1) + 1) as group:
            with k.when(start <= group * LANES):
                k.store(self._starts, group, start)
            with k.when(end >= ((group + 1) * LANES).min(self._size)):
                k.store(self._ends, group, end)
            with k.when(merges):
                k.atomic(Op.MAX, self._longest, group, end - start)

    def longest(self, near: Val | None = None) -> Val:
        return self._k.load(self._longest, _CAPACITY // LANES if near is None else _group(near))

    def around(self, at: Val) -> tuple[Val, Val]:
        k, group = self._k, _group(at)
        heads = k.load(self._heads, group)
        before = heads & (_bit(at) * 2 - 1)
        after = heads ^ before
        start = group * LANES + highest_lane(k, before)
        end = group * LANES + k.compute(Op.CTZ, after).cast(Prim.I32)
        return (
            before.differs(0).choose(start, k.load(self._starts, group)),
            after.differs(0).choose(end, k.load(self._ends, group)),
        )


def _group(at: Val) -> Val:
    return at >> LANES.bit_length() - 1


def _bit(at: Val) -> Val:
    return at.builder.const(1, Prim.U32) << (at & LANES - 1).cast(Prim.U32)


class _Tile:
    """The permutation has two halves. Each round reads one and writes the other."""

    def __init__(self, k: Builder, key: Prim, size: Val) -> None:
        self._k, self._size = k, size
        self.keys: Memory = k.shared("keys", key, _CAPACITY)
        self.rows = _RowBounds(k, size)
        self._order = k.shared("order", Prim.U16, 2 * _CAPACITY)

    @contextmanager
    def each_element(self) -> Iterator[Val]:
        with self._k.count(self._k.locate(Coordinate.THREAD), self._size, self._k.threads) as at:
            yield at

    def sort(self) -> None:
        k = self._k
        with self.each_element() as at:
            self._place_in_run(at)
        k.barrier()
        width, half = Cell(k.const(_RUN, Prim.I32)), Cell(k.const(0, Prim.I32))
        longest = self.rows.longest()
        with k.repeat(lambda: width.get() < longest):
            with self.each_element() as at, k.when(self.rows.longest(at) > width.get()):
                start, end = self.rows.around(at)
                with k.when(end - start > width.get()):
                    self._place_in_pair(at, start, end, width.get(), half.get())
            k.barrier()
            width.set(width.get() * 2)
            half.set(half.get() ^ _CAPACITY)

    def source(self, at: Val) -> Val:
        """The element that belongs at a place, from the half that its row's last round wrote."""
        k, half = self._k, Cell(self._k.const(0, Prim.I32))
        with k.when(self.rows.longest(at) > _RUN):
            start, end = self.rows.around(at)
            rounds = highest_lane(k, ((end - start - 1) // _RUN).cast(Prim.U32)) + 1
            half.set((rounds & 1) * _CAPACITY)
        return self._element(half.get() + at)

    def _element(self, slot: Val) -> Val:
        return self._k.load(self._order, slot).cast(Prim.I32)

    def _place_in_run(self, at: Val) -> None:
        k, (start, end) = self._k, self.rows.around(at)
        first = start + ((at - start) & -_RUN)
        key, place = k.load(self.keys, at), Cell(first)
        with k.count(first, (first + _RUN).min(end)) as other:
            rival = k.load(self.keys, other)
            precedes = (rival < key) | rival.equals(key) & (other < at)
            place.set(place.get() + precedes.cast(Prim.I32))
        k.store(self._order, place.get(), at.cast(Prim.U16))

    def _place_in_pair(self, at: Val, start: Val, end: Val, width: Val, half: Val) -> None:
        """Moves an element past those of the other run that precede it, found by bisection."""
        k, run = self._k, (at - start) & ~(width - 1)
        is_second, other = (run & width).differs(0), start + (run ^ width)
        element = self._element(half + at)
        key = k.load(self.keys, element)
        passed, step = Cell(half + other), Cell(width)
        limit = half + (other + width).min(end)
        with k.when(other < end), k.repeat(lambda: step.get() > 0):
            probe = (passed.get() + step.get()).min(limit)
            rival = k.load(self.keys, self._element(probe - 1))
            passed.set(((rival < key) | rival.equals(key) & is_second).choose(probe, passed.get()))
            step.set(step.get() >> 1)
        place = at - (run & width) + (passed.get() - half - other)
        k.store(self._order, (half ^ _CAPACITY) + place, element.cast(Prim.U16))
