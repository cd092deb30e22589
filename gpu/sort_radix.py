"""A radix sort of all long rows at once, from the lowest digit up.

A first launch cuts the long rows into a list of tiles, a second counts all digits of each row, and
then each digit takes one pass (`digit_pass.py`). The host never learns which rows are long: it
launches a block for each tile that there could be, and the spare blocks return at once.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.digit_counts import SharedCounts, counting_blocks
from dpc.gpu.digit_pass import Board, OrderedTile, digit_starts, fitted
from dpc.gpu.kernel import Coordinate, Kernel, Memory
from dpc.gpu.lookback import draw_tile
from dpc.gpu.merge_path import last_where
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.rank import rank, striped
from dpc.gpu.shape import Shape
from dpc.gpu.size import ceiling
from dpc.gpu.sort_keys import ordered_bits
from dpc.gpu.sort_rows import Rows, declare_rows
from dpc.gpu.warp import from_lane
from dpc.lang.prims import Op, Prim

_WIDEST = Shape(256, 8)
_LISTING_WARPS = 4


class _Tile(NamedTuple):
    """An entry of the list. The tiles of a row follow each other."""

    start: Val
    row_start: Val
    row_end: Val
    totals: Val  # Where the row's counts are, by pass and digit.


_TILE_WORDS = len(_Tile._fields)


class RadixSort:
    """Sorts columns of the given types by the first.

    The kernels share `counters`: the length of the list, and the tiles drawn in each pass.
    """

    def __init__(self, prims: tuple[Prim, ...], ragged: bool) -> None:
        self._prims, self._ragged = prims, ragged
        self._shape = fitted(_WIDEST, sum(prim.size for prim in prims))
        self._digits = self._shape.threads
        self._digit_bits = self._digits.bit_length() - 1
        self._most_passes = ceiling(8 * prims[0].size, self._digit_bits)
        self._totals_per_row = self._most_passes * self._digits
        self.routines = [*map(Routine, [self._list_kernel, self._count_kernel, self._pass_kernel])]

    def launch(
        self,
        device: Device,
        rows: Rows,
        shortest: int,
        bits: int,
        columns: Sequence[Argument],
        outputs: Sequence[Argument],
    ) -> None:
        """Sorts the rows of at least the `shortest` length, by keys of so many bits.

        The outputs are for all columns, or for all but the keys.
        """
        make_list, count, move = self.routines
        passes, most_rows = ceiling(bits, self._digit_bits), ceiling(rows.total, shortest)
        most_tiles = rows.total // self._shape.size + most_rows
        counters = device.zeros(Prim.I64, 1 + passes)
        tiles = device.allocate(Prim.I64, most_tiles * _TILE_WORDS)
        totals = device.allocate(Prim.I64, most_rows * self._totals_per_row)
        board = device.allocate(Prim.I64, most_tiles * self._digits)
        state = counters, tiles, totals
        make_list.launch(device, ceiling(most_rows, _LISTING_WARPS), *state, *rows, shortest)
        count.launch(device, counting_blocks(device, most_tiles), *state, board, columns[0])

        keeps_keys, room = len(outputs) == len(columns), rows.total if passes > 1 else 0
        if not keeps_keys:
            outputs = [device.allocate(self._prims[0], room), *outputs]
        spares = [device.allocate(prim, room) for prim in self._prims]
        for number in range(passes):
            targets = outputs if (passes - number) % 2 else spares
            moves_keys = keeps_keys or number < passes - 1
            digit = number, min(self._digit_bits, bits - number * self._digit_bits)
            move.launch(device, most_tiles, *state, board, *digit, moves_keys, *columns, *targets)
            columns = targets

    def _list_kernel(self) -> Kernel:
        """A warp looks at each multiple of the shortest length, so that one finds each long row."""
        k, size = Builder("sort_list", _LISTING_WARPS * LANES, LANES), self._shape.size
        counters, tiles, totals = _tables(k, counters=True, tiles=True, totals=True)
        total, row_count, row_start = declare_rows(k, self._ragged)
        shortest, lane = k.scalar_param(Prim.I64), k.locate(Coordinate.LANE, Prim.I64)
        warp = k.locate(Coordinate.BLOCK, Prim.I64) * _LISTING_WARPS
        warp += k.locate(Coordinate.WARP, Prim.I64)
        position, own_totals = warp * shortest, warp * self._totals_per_row
        row = last_where(k, k.const(0), row_count - 1, lambda r: row_start(r) <= position)
        start, end = row_start(row), row_start(row + 1)
        with k.when((position < total) & (end - start >= shortest) & (position - start < shortest)):
            with k.count(lane, k.const(self._totals_per_row), LANES) as slot:
                k.store(totals, own_totals + slot, 0)
            count, drawn = (end - start + (size - 1)) // size, Cell(k.const(0))
            with k.when(lane.equals(0)):
                drawn.set(k.atomic(Op.ADD, counters, k.const(0), count))
            (first,) = from_lane(k, [drawn.get()], 0)
            with k.count(lane, count, LANES) as number:
                tile = _Tile(start + number * size, start, end, own_totals)
                k.store_block(tiles, (first + number) * _TILE_WORDS, tile)
        return k.finish()

    def _tile(self, k: Builder, tiles: Memory, number: Val) -> tuple[_Tile, Val]:
        """Also gives its length."""
        tile = _Tile(*k.load_block(tiles, number * _TILE_WORDS, _TILE_WORDS))
        return tile, (tile.row_end - tile.start).min(self._shape.size).cast(Prim.I32)

    def _digit(self, key: Val, pass_number: Val) -> Val:
        bits = ordered_bits(key)
        shifted = bits >> (pass_number * self._digit_bits).cast(bits.prim)
        return shifted.cast(Prim.I32) & self._digits - 1

    def _count_kernel(self) -> Kernel:
        """A block walks a run of tiles, and hands in its counts when a row or the run ends."""
        k = Builder("sort_count", self._shape.threads, LANES)
        counters, tiles, totals, board = _tables(
            k, counters=False, tiles=False, totals=True, board=True
        )
        keys = k.memory_param("keys", self._prims[0], writable=False)
        thread, listed = k.locate(Coordinate.THREAD), k.load(counters, 0)
        run = (listed - 1) // k.locate(Coordinate.BLOCKS, Prim.I64) + 1
        first = k.locate(Coordinate.BLOCK, Prim.I64) * run
        end = (first + run).min(listed)
        counts = SharedCounts(k, self._most_passes)
        with k.count(first, end) as number:
            tile, length = self._tile(k, tiles, number)
            k.store(board, number * self._digits + thread.cast(Prim.I64), 0)
            with k.count(thread, length, k.threads) as at:
                key = k.load(keys, tile.start + at.cast(Prim.I64))
                for digit in range(self._most_passes):
                    counts.add(self._digit(key, k.const(digit)) + digit * self._digits)
            with k.when((tile.row_end - tile.start <= self._shape.size) | number.equals(end - 1)):
                counts.hand_in(totals, tile.totals)
        return k.finish()

    def _pass_kernel(self) -> Kernel:
        k = Builder("sort_pass", self._shape.threads, LANES)
        counters, tiles, totals, words = _tables(
            k, counters=True, tiles=False, totals=False, board=True
        )
        # Were the bits a constant, their loop would be unrolled: 138 registers on sm_90.
        pass_number, bits = k.scalar_param(Prim.I64), k.scalar_param(Prim.I32)
        columns = _Columns(k, self._prims, partial(self._digit, pass_number=pass_number))
        board = Board(k, words, k.const(self._digits), pass_number)
        with k.when(k.locate(Coordinate.BLOCK, Prim.I64) < k.load(counters, 0)):
            number = draw_tile(k, counters, pass_number + 1)
            tile, length = self._tile(k, tiles, number)

            def total(digit: Val) -> Val:
                return k.load(totals, tile.totals + pass_number * k.threads + digit.cast(Prim.I64))

            def at_head() -> Val:
                return tile.start + digit_starts(k, total(k.locate(Coordinate.THREAD)))

            # The high digits of small keys are the same throughout a row, and need no ranking.
            with k.when(total(columns.digit_at(tile.start)).equals(tile.row_end - tile.row_start)):
                columns.copy(tile.start, length)
            with k.otherwise():
                ordered = columns.order(tile.start, length, self._shape.items, bits)
                is_head = tile.start.equals(tile.row_start)
                columns.write(ordered, board.place(number, ordered.count, is_head, at_head))
        return k.finish()


class _Columns:
    """What a pass moves. The next parameters are whether the keys go too, sources and targets."""

    def __init__(self, k: Builder, prims: Sequence[Prim], digit_of: Callable[[Val], Val]) -> None:
        self._k, self._digit_of = k, digit_of
        self._moves_keys = k.scalar_param(Prim.BOOL)
        self._sources = [k.memory_param("source", prim, writable=False) for prim in prims]
        self._targets = [k.memory_param("target", prim, writable=True) for prim in prims]

    def digit_at(self, position: Val) -> Val:
        return self._digit_of(self._k.load(self._sources[0], position))

    def order(self, start: Val, length: Val, items: int, bits: Val) -> OrderedTile:
        k, places = self._k, striped(self._k, items)
        positions = [start + place.min(length - 1).cast(Prim.I64) for place in places]
        keys = [k.load(self._sources[0], position) for position in positions]
        digits = [
            (place < length).choose(self._digit_of(key), -1)
            for place, key in zip(places, keys, strict=True)
        ]
        ranking = rank(k, digits, bits)
        values = [
            [key, *k.load_all(self._sources[1:], position)]
            for key, position in zip(keys, positions, strict=True)
        ]
        return OrderedTile(k, ranking, values)

    def write(self, ordered: OrderedTile, place: Val) -> None:
        with ordered.each_element(place, self._digit_of) as (position, values):
            self._store(position, values)

    def copy(self, start: Val, length: Val) -> None:
        k = self._k
        with k.count(k.locate(Coordinate.THREAD), length, k.threads) as at:
            position = start + at.cast(Prim.I64)
            self._store(position, k.load_all(self._sources, position))

    def _store(self, position: Val, values: Sequence[Val]) -> None:
        with self._k.when(self._moves_keys):
            self._k.store(self._targets[0], position, values[0])
        self._k.store_all(self._targets[1:], position, values[1:])


def _tables(k: Builder, **writable: bool) -> list[Memory]:
    return [k.memory_param(name, Prim.I64, writes) for name, writes in writable.items()]


# Sorts of the same types share their kernels.
radix_sort = cache(RadixSort)
