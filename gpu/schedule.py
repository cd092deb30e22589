"""Turns a segmented operation into GPU kernels, and into the launches that run them."""

from typing import assert_never

from dpc.flatten.segmented import (
    Launch,
    PerLane,
    RowChain,
    SegFilter,
    SegHist,
    SegOp,
    SegPartition,
    SegRed,
    SegScan,
    SegScatter,
    Sort,
)
from dpc.gpu.kernel import Kernel
from dpc.gpu.lane_plan import LanePlan
from dpc.gpu.plan import Argument, Device
from dpc.gpu.seg_hist import Histogram
from dpc.gpu.seg_map import Map
from dpc.gpu.seg_red import Reduce
from dpc.gpu.seg_scan import SinglePass
from dpc.gpu.shape import Shape, widest_shape
from dpc.gpu.tiling import Schedule, Tiling


class Plan:
    """An operation in two versions. A kernel of either is compiled when it is first launched.

    The *narrow* version gives a thread one element. It is for spaces so small that wide tiles would
    leave multiprocessors idle, and it compiles several times faster.
    """

    def __init__(self, op: SegOp) -> None:
        shape = widest_shape(op)
        self.wide = _schedule(Tiling(op, shape))
        self.narrow = (
            _schedule(Tiling(op, Shape(shape.threads, 1))) if shape.items > 1 else self.wide
        )

    def launch(self, device: Device, *args: Argument) -> None:
        """Takes the values of `op.parameters`."""
        tiling = self.narrow.tiling
        total = tiling.argument(args, tiling.op.space.total)
        version = self.narrow if total <= tiling.shape.size * device.multiprocessors else self.wide
        version.launch(device, version.tiling.cut(device, args))


class ChainPlan:
    def __init__(self, chain: RowChain) -> None:
        self._plans = [
            (Plan(op), [*map(chain.parameters.index, op.parameters)]) for op in chain.ops
        ]

    def launch(self, device: Device, *args: Argument) -> None:
        for plan, places in self._plans:
            plan.launch(device, *(args[place] for place in places))


def plan_for(op: Launch) -> Plan | LanePlan | ChainPlan:
    if isinstance(op, Sort):
        from dpc.gpu.sort import SortPlan

        return SortPlan(op)
    if isinstance(op, SegOp) and isinstance(op.action, SegPartition):
        from dpc.gpu.partition import PartitionPlan

        return PartitionPlan(op, op.action)
    if isinstance(op, RowChain):
        return ChainPlan(op)
    return LanePlan(op) if isinstance(op, PerLane) else Plan(op)


def kernels(op: Launch) -> list[Kernel]:
    """Every kernel that the operation may launch, after the passes."""
    if isinstance(op, PerLane):
        return [routine.kernel for routine in LanePlan(op).routines.values()]
    if isinstance(op, RowChain):
        return [kernel for link in op.ops for kernel in kernels(link)]
    plan = plan_for(op)
    if not isinstance(plan, Plan):
        return [routine.kernel for routine in plan.routines]
    versions = dict.fromkeys([plan.wide, plan.narrow])
    return [routine.kernel for v in versions for routine in v.tiling.routines + v.routines]


def _schedule(tiling: Tiling) -> Schedule:
    match action := tiling.op.action:
        case None | SegScatter():
            return Map(tiling)
        case SegRed():
            return Reduce(tiling, action)
        case SegScan() | SegFilter():
            return SinglePass(tiling, action)
        case SegHist():
            return Histogram(tiling, action)
        case _:
            assert_never(action)
