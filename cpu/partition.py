"""Partitions: a counting sort, which evaluates the elements once to count and once to place."""

from dpc.cpu.partition_launches import PartitionPlan
from dpc.cpu.plan import Plan
from dpc.cpu.planning import routine, size_of, tiling_of
from dpc.cpu.sweeping import tile_size
from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, share, tile
from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder, Cell
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Operation
from dpc.lang.prims import Prim


def partition_plan(op: seg.SegOp, action: seg.SegPartition, target: Target) -> Plan:
    size = tile_size([op], target)
    count, place = (routine(_pass_kernel, op, size, places) for places in (False, True))
    starts = routine(_starts_kernel, op, action)
    return PartitionPlan(tiling_of(op, size), size_of(op, action.bins), count, starts, place)


def _pass_kernel(op: seg.SegOp, size: int, places: bool) -> Kernel:
    k = Builder("PlaceSegPartition" if places else "CountSegPartition", 1, 1)
    operation, tiles, stride = Operation(k, op), k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
    counters, own = k.memory_param("counters", Prim.I64, True), block_number(k) * stride
    with k.count(*share(k, tiles)) as number:
        stretch = tile(operation, number, size)
        with k.count(stretch.first_row, stretch.end_row) as row:
            operation.enter_row(row)
            start = operation.row_start(row).max(stretch.start)
            with k.count(start, operation.row_start(row + 1).min(stretch.stop)) as position:
                element = operation.element(position)
                if places:
                    k.store_all(operation.saves, position, element.saved)
                with k.when(element.keep):
                    at = k.load(counters, own + element.index)
                    k.store(counters, own + element.index, at + 1)
                    if places:
                        k.store_all(operation.outputs, at, element.values)
    return k.finish()


def _starts_kernel(op: seg.SegOp, action: seg.SegPartition) -> Kernel:
    k = Builder("StartSegPartition", 1, 1)
    operation, blocks, stride = Operation(k, op), k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
    counters, offsets = k.memory_param("counters", Prim.I64, True), operation.buffer(action.offsets)
    total = Cell(k.const(0))
    k.store(offsets, 0, 0)
    with k.count(0, operation.scalar(action.bins)) as bin:
        with k.count(0, blocks) as block:
            count = k.load(counters, block * stride + bin)
            k.store(counters, block * stride + bin, total.get())
            total.set(total.get() + count)
        k.store(offsets, bin + 1, total.get())
    return k.finish()
