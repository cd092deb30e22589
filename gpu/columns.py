"""Regular nests that read across their rows, as a transpose or a sum of columns does.

The lanes of a warp take neighbouring rows instead of neighbouring positions, so their loads
coalesce. Whether an operation is of this kind depends on the sizes, so each launch decides.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

from dpc.flatten.segmented import Regular, SegOp, SegRed
from dpc.gpu.builder import Builder, Cells
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.parts import Parts
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.row_use import RowUse, row_use
from dpc.gpu.shape import SHARED_BYTES, Shape, widest_shape
from dpc.gpu.size import Size, ceiling
from dpc.gpu.strides import large_sizes, strides
from dpc.gpu.tiles import Slot
from dpc.gpu.warp import combiner
from dpc.lang.core import Var
from dpc.lang.prims import Prim

_SECTOR_BYTES = 32
_THREADS = 256
_THREADS_PER_MULTIPROCESSOR = 2048
_SHORTEST_PART = 32  # So that joining the parts is a small share of the work.


def column_schedule(op: SegOp) -> "ColumnReduce | Transpose | None":
    rows, action = op.space.rows, op.action
    if not isinstance(rows, Regular) or row_use(op) is not RowUse.DIVIDED:
        return None
    along = strides(op.per_element, {op.space.position: 1}, large_sizes(op.inputs))
    if not any(stride and stride >= _SECTOR_BYTES for stride in along):
        return None
    if isinstance(action, SegRed) and action.segmented and not op.saves:
        return ColumnReduce(op, rows, action)
    shape = widest_shape(op)
    room = (shape.size + LANES) * sum(save.value.prim.size for save in op.saves)
    return Transpose(op, rows, shape) if not action and room <= SHARED_BYTES else None


class _Columns:
    def __init__(self, op: SegOp, rows: Regular) -> None:
        self._op = op
        self._count, self._width = (Size.of(x, op.parameters) for x in (rows.count, rows.width))

    def _reads_across(self, args: Sequence[Argument]) -> bool:
        """Whether some load moves less from row to row than along a row."""
        op, space = self._op, self._op.space
        sizes = cast(Mapping[Var, int], dict(zip(op.parameters, args, strict=True)))
        along, across = (
            strides(op.per_row + op.per_element, steps, sizes)
            for steps in ({space.position: 1}, {space.position: self._width(args), space.row: 1})
        )
        pairs = zip(along, across, strict=True)
        return any(a and b and b < min(a, _SECTOR_BYTES) for a, b in pairs)


class ColumnReduce(_Columns):
    """A thread walks along a part of a row, so no lanes are combined."""

    def __init__(self, op: SegOp, rows: Regular, action: SegRed) -> None:
        super().__init__(op, rows)
        self._parts = Parts(op, action)
        self.routines = [Routine(partial(_reduce_kernel, op, action)), *self._parts.routines]

    def launch(self, device: Device, args: Sequence[Argument]) -> bool:
        count = self._count(args)
        if not (count and self._reads_across(args)):
            return False
        wanted = device.multiprocessors * _THREADS_PER_MULTIPROCESSOR // count
        parts = max(1, min(wanted, self._width(args) // _SHORTEST_PART))
        self._parts.launch(device, self.routines[0], ceiling(count * parts, _THREADS), args, parts)
        return True


def _reduce_kernel(op: SegOp, action: SegRed) -> Kernel:
    """If the operator commutes the parts interleave, so that even a few rows fill their sectors."""
    operation = Operation(k := Builder("column_reduce", _THREADS, LANES), op)
    parts, monoid = k.scalar_param(Prim.I64), combiner(operation, action.monoid)
    number = k.locate(Coordinate.BLOCK, Prim.I64) * _THREADS + k.locate(Coordinate.THREAD, Prim.I64)
    part, row = number // operation.row_count, number % operation.row_count
    start, stop = operation.row_start(row), operation.row_start(row + 1)
    if monoid.commutative:
        start, step = start + part, parts
    else:
        length = (stop - start + parts - 1) // parts
        start, step = start + part * length, k.const(1)
        stop = stop.min(start + length)
    with k.when(part < parts), k.attempt():
        operation.enter_row(row)
        total = Cells(monoid.neutral)
        with k.count(start, stop, step) as position:
            total.set(monoid.combine(total.get(), operation.element(position).values))
        k.store_all(operation.outputs, row * parts + part, total.get())
    return k.finish()


class Transpose(_Columns):
    """A map in tiles of a warp's worth of rows, whose results turn round in shared memory."""

    def __init__(self, op: SegOp, rows: Regular, shape: Shape) -> None:
        super().__init__(op, rows)
        self._columns = shape.size // LANES
        self.routines = [Routine(partial(_transpose_kernel, op, shape))]

    def launch(self, device: Device, args: Sequence[Argument]) -> bool:
        """A thin array would leave most of a tile idle, and the cache serves it well enough."""
        count, width = self._count(args), self._width(args)
        if count < LANES // 2 or 4 * width < self._columns or not self._reads_across(args):
            return False
        blocks = ceiling(count, LANES) * ceiling(width, self._columns)
        self.routines[0].launch(device, blocks, *args)
        return True


def _transpose_kernel(op: SegOp, shape: Shape) -> Kernel:
    operation = Operation(k := Builder("transpose", shape.threads, LANES), op)
    columns, width = shape.size // LANES, operation.row_start(k.const(1))
    block, across = k.locate(Coordinate.BLOCK, Prim.I64), (width + (columns - 1)) // columns
    first_row, first_column = block // across * LANES, block % across * columns
    height = (operation.row_count - first_row).min(LANES).cast(Prim.I32)
    length = (width - first_column).min(columns).cast(Prim.I32)
    corner = operation.row_start(first_row) + first_column

    lane, own = k.locate(Coordinate.LANE), k.locate(Coordinate.WARP) * shape.items
    slots, count = [Slot(k, op, None) for _ in range(shape.items)], length - own
    with k.when(lane < height), k.attempt():
        operation.enter_row(first_row + lane.cast(Prim.I64))
        position = corner + lane.cast(Prim.I64) * width + own.cast(Prim.I64)
        for item, slot in enumerate(slots):
            with k.when(count > item):
                slot.set(operation.element(position + item))
    pitch = columns + 1  # So that a column lies in all the banks.
    turned = [k.shared("turned", save.value.prim, LANES * pitch) for save in op.saves]
    for item, slot in enumerate(slots):
        k.store_all(turned, lane * pitch + own + item, slot.get().saved)
    k.barrier()

    row, column = k.locate(Coordinate.THREAD) // columns, k.locate(Coordinate.THREAD) % columns
    position = corner + row.cast(Prim.I64) * width + column.cast(Prim.I64)
    with k.when(column < length):
        for below in range(0, LANES, shape.threads // columns):
            with k.when(row + below < height):
                saved = k.load_all(turned, (row + below) * pitch + column)
                k.store_all(operation.saves, position + width * below, saved)
    return k.finish()
