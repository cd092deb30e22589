"""A radix sort of all long rows at once, from the lowest digit up.

The positions are cut into equal *windows*, a block for each. A long row is at least as long as a
window, or is the only row, so it holds the first position of some window, and a window has at most
two *pieces* of long rows. A first launch finds the row at the start of each window, a second counts
all digits of those rows, and then each digit takes one pass (`digit_pass.py`). The host never
learns which rows are long.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from dpc.gpu.builder import Builder, Val
from dpc.gpu.digit_counts import SharedCounts, counting_runs
from dpc.gpu.digit_pass import Board, OrderedTile, digit_starts, draw_tile, fitted
from dpc.gpu.kernel import Coordinate, Kernel, Memory
from dpc.gpu.merge_path import _last
from dpc.gpu.plan import LANES, Argument, Device, Routine, ceiling
from dpc.gpu.rank import rank, striped
from dpc.gpu.shape import Shape
from dpc.gpu.sort_keys import ordered_bits
from dpc.gpu.sort_rows import Rows, declare_rows
from dpc.lang.prims import Prim

WIDEST = Shape(256, 8)
_FINDING_WARPS = 4
_ROW_WORDS = 3  # Its start, its end, and where its totals are.


@dataclass(frozen=True, slots=True)
class _Piece:
    """What a window has of a long row."""

    exists: Val
    start: Val
    length: Val  # An i32.
    is_head: Val
    goes_on: Val
    totals: Val


class RadixSort:
    """Sorts columns of the given types by the first."""

    def __init__(self, prims: tuple[Prim, ...], ragged: bool) -> None:
        self._prims, self._ragged = prims, ragged
        self._shape = fitted(WIDEST, sum(prim.size for prim in prims))
        self._digits = self._shape.threads
        self._digit_bits = self._digits.bit_length() - 1
        self._most_passes = ceiling(8 * prims[0].size, self._digit_bits)
        self.routines = [*map(Routine, [self._find_kernel, self._count_kernel, self._pass_kernel])]

    def launch(
        self,
        device: Device,
        rows: Rows,
        shortest: int,
        bits: int,
        columns: Sequence[Argument],
        outputs: Sequence[Argument],
    ) -> None:
        """Sorts the rows of at least the `shortest` length, by the lowest bits of their keys.

        The outputs are for all columns, or for all but the keys.
        """
        find, count, move = self.routines
        windows, passes = ceiling(rows.total, self._shape.size), ceiling(bits, self._digit_bits)
        found = device.allocate(Prim.I64, (windows + 1) * _ROW_WORDS)
        per_row = self._most_passes * self._digits
        totals = device.allocate(Prim.I64, rows.total // shortest * per_row)
        board = device.allocate(Prim.I64, windows * self._digits)
        tickets = device.zeros(Prim.I64, passes)
        find.launch(device, ceiling(windows + 1, _FINDING_WARPS), *rows, shortest, found, totals)
        blocks, run = counting_runs(device, windows)
        count.launch(device, blocks, found, totals, board, columns[0], windows, run)

        keeps_keys = len(outputs) == len(columns)
        if not keeps_keys:
            outputs = [device.allocate(self._prims[0], rows.total if passes > 1 else 0), *outputs]
        spares = [device.allocate(prim, rows.total if passes > 1 else 0) for prim in self._prims]
        for number in range(passes):
            targets = outputs if (passes - number) % 2 else spares
            moves_keys = keeps_keys or number < passes - 1
            state = found, totals, board, tickets, number, moves_keys
            move.launch(device, windows, *state, *columns, *targets)
            columns = targets

    def _find_kernel(self) -> Kernel:
        """A warp finds the row at the start of a window, and clears its totals if it is new."""
        k, size = Builder("sort_find_rows", _FINDING_WARPS * LANES, LANES), self._shape.size
        total, row_count, row_start = declare_rows(k, self._ragged)
        shortest = k.scalar_param(Prim.I64)
        found = k.memory_param("found", Prim.I64, writable=True)
        totals = k.memory_param("totals", Prim.I64, writable=True)
        lane, per_row = k.locate(Coordinate.LANE, Prim.I64), self._most_passes * self._digits
        window = k.locate(Coordinate.BLOCK, Prim.I64) * _FINDING_WARPS
        window += k.locate(Coordinate.WARP, Prim.I64)
        position = window * size
        with k.when(position < total + size):
            row = _last(k, k.const(0), row_count - 1, lambda r: row_start(r) <= position)
            start, end = row_start(row), row_start(row + 1)
            is_long = (end - start >= shortest) & (position < end)
            first = start // shortest * per_row
            with k.when(lane.equals(0)):
                for word, value in enumerate([start, is_long.choose(end, start), first]):
                    k.store(found, window * _ROW_WORDS + word, value)
            with (
                k.when(is_long & (position - start < size)),
                k.count(lane, k.const(per_row), LANES) as slot,
            ):
                k.store(totals, first + slot, 0)
        return k.finish()

    def _piece(self, k: Builder, found: Memory, window: Val, side: Val) -> _Piece:
        """Side 0 is of the row at the window's start, and side 1 of one that starts inside."""
        first = (window + side) * _ROW_WORDS
        row_start, row_end, totals = (k.load(found, first + word) for word in range(_ROW_WORDS))
        edge = window * self._shape.size
        start, end = row_start.max(edge), row_end.min(edge + self._shape.size)
        exists = (start < end) & (side.equals(0) | (row_start > edge))
        length = (end - start).cast(Prim.I32)
        return _Piece(exists, start, length, start.equals(row_start), end < row_end, totals)

    def _digit(self, key: Val, number: Val) -> Val:
        bits = ordered_bits(key)
        shifted = bits >> (number * self._digit_bits).cast(bits.prim)
        return shifted.cast(Prim.I32) & self._digits - 1

    def _count_kernel(self) -> Kernel:
        """A block walks a run of windows, and hands in its counts when a row or the run ends."""
        k = Builder("sort_count", self._shape.threads, LANES)
        found = k.memory_param("found", Prim.I64, writable=False)
        totals = k.memory_param("totals", Prim.I64, writable=True)
        board = k.memory_param("board", Prim.I64, writable=True)
        keys = k.memory_param("keys", self._prims[0], writable=False)
        windows, run = k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
        thread, first = k.locate(Coordinate.THREAD), k.locate(Coordinate.BLOCK, Prim.I64) * run
        end = (first + run).min(windows)
        counts = SharedCounts(k, self._most_passes)
        with k.count(first * 2, end * 2) as turn:
            window = turn >> 1
            piece = self._piece(k, found, window, turn & 1)
            with k.when(piece.exists):
                with k.count(thread, piece.length, k.threads) as at:
                    key = k.load(keys, piece.start + at.cast(Prim.I64))
                    for number in range(self._most_passes):
                        counts.add(self._digit(key, k.const(number)) + number * self._digits)
                with k.when(piece.goes_on):
                    k.store(board, window * self._digits + thread.cast(Prim.I64), 0)
                with k.when(~piece.goes_on | window.equals(end - 1)):
                    counts.hand_in(totals, piece.totals)
        return k.finish()

    def _pass_kernel(self) -> Kernel:
        k = Builder("sort_pass", self._shape.threads, LANES)
        found, totals = (k.memory_param(n, Prim.I64, writable=False) for n in ("found", "totals"))
        words, tickets = (k.memory_param(n, Prim.I64, writable=True) for n in ("board", "tickets"))
        number, moves_keys = k.scalar_param(Prim.I64), k.scalar_param(Prim.BOOL)
        columns = [k.memory_param("column", prim, writable=False) for prim in self._prims]
        targets = [k.memory_param("target", prim, writable=True) for prim in self._prims]
        board, window = (
            Board(k, words, k.const(self._digits), number),
            draw_tile(k, tickets, number),
        )
        own_total = number * self._digits + k.locate(Coordinate.THREAD, Prim.I64)
        # The head goes first, since the next window waits for it and it waits for nothing.
        with k.count(0, k.const(2)) as turn:
            piece = self._piece(k, found, window, turn ^ 1)

            def at_head() -> Val:
                return piece.start + digit_starts(k, k.load(totals, piece.totals + own_total))

            with k.when(piece.exists):
                tile, count = self._order(k, piece, columns, number)
                place = board.place(window, count, piece.is_head, at_head, piece.goes_on)
                with tile.each_element(place, lambda key: self._digit(key, number)) as (at, values):
                    with k.when(moves_keys):
                        k.store(targets[0], at, values[0])
                    k.store_all(targets[1:], at, values[1:])
        return k.finish()

    def _order(
        self, k: Builder, piece: _Piece, columns: Sequence[Memory], number: Val
    ) -> tuple[OrderedTile, Val]:
        """Also gives the count of this thread's digit."""
        places = striped(k, self._shape.items)
        positions = [piece.start + place.min(piece.length - 1).cast(Prim.I64) for place in places]
        keys = [k.load(columns[0], position) for position in positions]
        digits = [
            (place < piece.length).choose(self._digit(key, number), -1)
            for place, key in zip(places, keys, strict=True)
        ]
        ranking = rank(k, digits, k.const(self._digit_bits, Prim.I32))
        items = [
            [key, *k.load_all(columns[1:], position)]
            for key, position in zip(keys, positions, strict=True)
        ]
        return OrderedTile(k, ranking, items), ranking.count


# Sorts of the same types share their kernels.
radix_sort = cache(RadixSort)
