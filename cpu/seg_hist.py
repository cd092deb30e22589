"""Histograms: each block fills a copy of the bins, from its own run of tiles."""

from dpc.cpu.sweeping import Sweeper
from dpc.cpu.tiles import block_number, share, start_kernel, tile
from dpc.flatten import segmented as seg
from dpc.gpu.access import Access
from dpc.gpu.builder import Builder, Val
from dpc.gpu.kernel import Kernel, Memory
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import each
from dpc.gpu.warp import combiner
from dpc.lang.prims import Prim


def _copies(k: Builder, action: seg.SegHist) -> tuple[Val, list[Memory]]:
    """A histogram for each block, a stride apart. With a stride of 0 they are the outputs."""
    stride = k.scalar_param(Prim.I64)
    return stride, [k.memory_param("copies", value.prim, True) for value in action.values]


def hist_kernel(op: seg.SegOp, action: seg.SegHist, lanes: int, size: int) -> Kernel:
    team = start_kernel("SegHist", lanes, unrolls=4)
    k = team.k
    operation, tiles = Operation(k, op), k.scalar_param(Prim.I64)
    stride, copies = _copies(k, action)
    own, neutral = block_number(k) * stride, operation.scalars(action.monoid.neutral)
    each(team, own, own + stride, lambda index: k.store_all(copies, index, neutral))
    bins, in_order = [Place(memory, own) for memory in copies], Access(op).writes_in_order
    with k.count(*share(k, tiles)) as number:
        k.poll()
        sweeper = Sweeper(team, tile(operation, number, size), size)
        sweeper.sweep(operation, lambda sweep: sweep.hist(action, bins, in_order))
    return k.finish()


def merge_kernel(op: seg.SegOp, action: seg.SegHist, lanes: int) -> Kernel:
    """Each block adds every copy, in order, to its share of the bins."""
    team = start_kernel("MergeSegHist", lanes)
    k = team.k
    operation, count = Operation(k, op), k.scalar_param(Prim.I64)
    stride, copies = _copies(k, action)
    monoid, outputs = combiner(operation, action.monoid), operation.outputs
    with k.count(0, count) as copy:

        def add(bin: Val) -> None:
            own = k.load_all(copies, copy * stride + bin)
            k.store_all(outputs, bin, monoid.combine(k.load_all(outputs, bin), own))

        each(team, *share(k, operation.scalar(action.bins)), add)
    return k.finish()
