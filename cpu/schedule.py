"""Turns an operation into a plan for the CPU: kernels, to be built on demand, and their launch."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from dpc.cpu import row_chain, seg_hist, seg_red
from dpc.cpu.launches import HistPlan, LanePlan, ProductPlan, SweepPlan, Tiled
from dpc.cpu.per_lane import lane_kernel
from dpc.cpu.plan import Plan
from dpc.cpu.planning import routine, size_of, tiling_of
from dpc.cpu.product import product_kernel, register_tile
from dpc.cpu.seg_scan import filter_tile, scan_tile
from dpc.cpu.sweep_choices import lanes_for, streamable, tile_size
from dpc.cpu.sweeping import Sweeper
from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, start_kernel, tile
from dpc.flatten import segmented as seg
from dpc.flatten.descent import Descent
from dpc.gpu.access import Access
from dpc.gpu.kernel import Kernel
from dpc.gpu.lane_program import sizing_of
from dpc.gpu.operation import Operation
from dpc.gpu.sweep import Sweep
from dpc.lang.core import Var
from dpc.lang.prims import Prim


def plan_for(op: seg.Launch | Descent, target: Target) -> Plan:
    match op:
        case Descent():
            from dpc.cpu.descent import descent_plan

            return descent_plan(op, target, plan_for)
        case seg.PerLane():
            return LanePlan(sizing_of(op), target.tile_bytes // 4, routine(lane_kernel, op, target))
        case seg.RowChain():
            return _chain_plan(op, target)
        case seg.Sort():
            from dpc.cpu.sort import sort_plan

            return sort_plan(op, target)
        case seg.SegOp(action=seg.SegPartition() as partition):
            from dpc.cpu.partition import partition_plan

            return partition_plan(op, partition, target)
        case seg.SegOp(action=seg.SegHist() as action):
            return _hist_plan(op, action, target)
        case seg.SegOp(product=seg.Product() as product):
            lanes, height = register_tile(product, target)
            counts = tuple(size_of(op, count) for count in product.counts)
            plain = _sweep_plan(op, target)
            tiled = routine(product_kernel, op, lanes, height)
            return ProductPlan(counts, lanes, height, plain.tiling.size, tiled, plain)
        case seg.SegOp():
            return _sweep_plan(op, target)


def _tiled(
    op: seg.SegOp | seg.RowChain,
    build: Callable[[Collection[Var]], Kernel],
    streams: Sequence[Var],
    action: seg.Action | None = None,
    link: int = 0,
) -> Tiled:
    versions = routine(build, ()), routine(build, streams), tuple(map(op.parameters.index, streams))
    match action:
        case seg.SegRed():
            return Tiled(
                *versions, seg_red.partial_prims(action), routine(_finish_kernel, op, link)
            )
        case seg.SegScan():
            return Tiled(*versions, chain=tuple(value.prim for value in action.values))
        case seg.SegFilter():
            return Tiled(*versions, chain=(Prim.I64,))
    return Tiled(*versions)


def _sweep_plan(op: seg.SegOp, target: Target) -> SweepPlan:
    lanes, size = lanes_for([op], target), tile_size([op], target)
    step = _tiled(op, partial(_tile_kernel, op, lanes, size), streamable(op, lanes), op.action)
    return SweepPlan(tiling_of(op, size), routine(_whole_kernel, op, lanes), (step,))


def _chain_plan(chain: seg.RowChain, target: Target) -> SweepPlan:
    lanes, size = lanes_for(chain.ops, target), tile_size(chain.ops, target)
    read = {var for op in chain.ops for var in op.inputs}
    streams = [[var for var in streamable(op, lanes) if var not in read] for op in chain.ops]
    interior = partial(row_chain.interior_kernel, chain, lanes, size)
    steps = [_tiled(chain, interior, [var for outputs in streams for var in outputs])]
    for link, op in enumerate(chain.ops):
        edges = partial(row_chain.edge_kernel, chain, link, lanes, size)
        saved = [save.output for save in op.saves if lanes > 1]
        steps.append(_tiled(chain, edges, saved, op.action, link))
    return SweepPlan(tiling_of(chain, size), routine(interior, (), True), tuple(steps))


def _hist_plan(op: seg.SegOp, action: seg.SegHist, target: Target) -> HistPlan:
    lanes, size = lanes_for([op], target), tile_size([op], target)
    main = routine(seg_hist.hist_kernel, op, action, lanes, size)
    merge = routine(seg_hist.merge_kernel, op, action, target.vector_bytes // 8)
    prims = tuple(value.prim for value in action.values)
    return HistPlan(tiling_of(op, size), size_of(op, action.bins), prims, main, merge)


def _name(op: seg.SegOp) -> str:
    return type(op.action).__name__ if op.action else "SegMap"


def _whole_kernel(op: seg.SegOp, lanes: int) -> Kernel:
    team = start_kernel(f"Whole{_name(op)}", lanes)
    Sweep(team, Operation(team.k, op)).run(Access(op).writes_in_order)
    return team.k.finish()


def _tile_kernel(op: seg.SegOp, lanes: int, size: int, streams: Collection[Var]) -> Kernel:
    team = start_kernel(_name(op), lanes)
    operation = Operation(team.k, op)
    stretch = tile(operation, block_number(team.k), size)
    sweeper = Sweeper(team, stretch, size, streams)
    match action := op.action:
        case seg.SegRed():
            seg_red.leave(operation, action, stretch, sweeper.reduce(operation))
        case seg.SegScan():
            scan_tile(sweeper, operation)
        case seg.SegFilter():
            filter_tile(sweeper, operation, size)
        case _:
            sweeper.sweep(operation, lambda sweep: sweep.run(Access(op).writes_in_order))
    return team.k.finish()


def _finish_kernel(op: seg.SegOp | seg.RowChain, link: int) -> Kernel:
    k = start_kernel("FinishSegRed", 1).k
    operation = Operation(k, op) if isinstance(op, seg.SegOp) else row_chain.operations(k, op)[link]
    assert isinstance(operation.op.action, seg.SegRed)
    return seg_red.finish_kernel(k, operation, operation.op.action)
