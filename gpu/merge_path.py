"""Cuts a ragged space into tiles of equal work, however long its rows are.

Walking the space takes a step for each element and a step at the end of each row. A boundary is a
point on that walk: a number of finished rows and a position, with

    offsets[rows] <= position <= offsets[rows + 1].

So a giant row spreads over many tiles, and so does a long run of empty rows.
"""

from collections.abc import Callable
from functools import cache, partial

from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.plan import LANES, Argument, Array, Device, Routine
from dpc.gpu.shape import Shape
from dpc.gpu.size import ceiling
from dpc.lang.prims import Prim

# An element weighs as much as this many rows. Threads loop over a tile's rows but have a fixed
# number of items, and each row leaves some item idle: 6% of them where rows have 4 elements.
_ELEMENT_WEIGHT = 4
# A boundary moves back to a multiple of a thread's items, so that accesses are aligned, unless
# that would pass more rows than this.
_ROWS_TO_ALIGN = 32
_THREADS = 128


def _stride(shape: Shape) -> int:
    """Work per tile, with room for the elements that a boundary gives up when it moves back."""
    return _ELEMENT_WEIGHT * (shape.size - (shape.items - 1))


def find_boundaries(
    device: Device, shape: Shape, offsets: Argument, rows: int, total: int
) -> tuple[int, Array]:
    """Gives the number of tiles and, if it is above 1, each boundary's rows and position."""
    tiles = max(1, ceiling(rows + _ELEMENT_WEIGHT * total, _stride(shape)))
    boundaries = device.allocate(Prim.I64, 2 * (tiles + 1))
    if tiles > 1:
        blocks = ceiling(tiles + 1, _THREADS)
        search(shape).launch(device, blocks, offsets, rows, total, tiles, boundaries)
    return tiles, boundaries


class Boundaries:
    """Declares what `find_boundaries` found as the next parameter."""

    def __init__(self, operation: Operation, tiles: Val) -> None:
        self._operation, self._tiles = operation, tiles
        self._memory = operation.k.memory_param("boundaries", Prim.I64, writable=False)

    def at(self, number: Val) -> list[Val]:
        k, operation = self._operation.k, self._operation
        boundary = Cells([k.const(0), k.const(0)])
        with k.when(self._tiles > 1):
            boundary.set(k.load_block(self._memory, number * 2, 2))
        with k.otherwise():
            boundary.set([number * operation.row_count, number * operation.total])
        return boundary.get()


@cache
def search(shape: Shape) -> Routine:
    return Routine(partial(_search_kernel, shape))


def _search_kernel(shape: Shape) -> Kernel:
    k = Builder("merge_path", _THREADS, LANES)
    offsets = k.memory_param("offsets", Prim.I64, writable=False)
    rows, total, tiles = (k.scalar_param(Prim.I64) for _ in range(3))
    boundaries = k.memory_param("boundaries", Prim.I64, writable=True)
    number = k.locate(Coordinate.BLOCK, Prim.I64) * _THREADS + k.locate(Coordinate.THREAD, Prim.I64)
    with k.when(number <= tiles):
        work = number * _stride(shape)
        row = last_where(
            k, k.const(0), rows, lambda r: r + k.load(offsets, r) * _ELEMENT_WEIGHT <= work
        )
        position = ((work - row) // _ELEMENT_WEIGHT).min(total)
        aligned, earliest = position & -shape.items, (row - _ROWS_TO_ALIGN).max(0)
        with k.when((row < rows) & (k.load(offsets, earliest) <= aligned)):
            earlier = last_where(k, earliest, row, lambda r: k.load(offsets, r) <= aligned)
            k.store_block(boundaries, number * 2, [earlier, aligned])
        with k.otherwise():
            k.store_block(boundaries, number * 2, [row, position])
    return k.finish()


def last_where(k: Builder, first: Val, last: Val, holds: Callable[[Val], Val]) -> Val:
    """The last of a range at which a condition holds, given that it holds of a prefix."""
    low, high = Cell(first), Cell(last)
    with k.repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get() + 1) >> 1
        found = holds(middle)
        low.set(found.choose(middle, low.get()))
        high.set(found.choose(high.get(), middle - 1))
    return low.get()
