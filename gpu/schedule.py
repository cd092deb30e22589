"""Turns a segmented operation into GPU kernels, and into the launches that run them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from dpc.flatten.segmented import (
    Launch,
    PerLane,
    Regular,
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
from dpc.gpu.columns import column_schedule
from dpc.gpu.kernel import Kernel
from dpc.gpu.lane_plan import LanePlan
from dpc.gpu.plan import Argument, Device, Routine
from dpc.gpu.product import TiledProduct
from dpc.gpu.row_chain import RaggedChain, RegularChain
from dpc.gpu.seg_hist import Histogram
from dpc.gpu.seg_map import Map
from dpc.gpu.seg_red import Reduce
from dpc.gpu.seg_scan import SinglePass
from dpc.gpu.shape import Shape, chain_shape, widest_shape
from dpc.gpu.size import Size
from dpc.gpu.tiling import Schedule, Tiling
from dpc.lang.errors import InvalidIR

if TYPE_CHECKING:
    from dpc.gpu.partition import PartitionPlan
    from dpc.gpu.sort import SortPlan


class Special(Protocol):
    """A schedule that suits only some sizes."""

    routines: list[Routine]

    def launch(self, device: Device, args: Sequence[Argument]) -> bool:
        """Whether it has done the work."""


class Plan:
    """An operation in several versions. A kernel is compiled when it is first launched.

    The *narrow* version gives a thread one element. It is for spaces so small that wide tiles would
    leave multiprocessors idle, and it compiles several times faster.
    """

    def __init__(self, op: SegOp) -> None:
        self._op, shape = op, widest_shape(op)
        self._wide = _schedule(Tiling(op, shape))
        self._narrow = (
            _schedule(Tiling(op, Shape(shape.threads, 1))) if shape.items > 1 else self._wide
        )

    @cached_property
    def _special(self) -> Special | None:
        op = self._op
        if op.product and isinstance(op.action, SegRed):
            return TiledProduct(op, op.product, op.action)
        return column_schedule(op)

    @property
    def routines(self) -> list[Routine]:
        versions = dict.fromkeys([self._wide, self._narrow])
        usual = [routine for v in versions for routine in v.tiling.routines + v.routines]
        return usual + self._special.routines if self._special else usual

    def launch(self, device: Device, *args: Argument) -> None:
        """Takes the values of `op.parameters`."""
        narrow = self._narrow
        if narrow.tiling.total(args) <= narrow.tiling.shape.size * device.multiprocessors:
            narrow.launch(device, narrow.tiling.cut(device, args))
        elif not (self._special and self._special.launch(device, args)):
            self._wide.launch(device, self._wide.tiling.cut(device, args))


class ChainPlan:
    """Regular rows that are too long for a tile go through the operations one at a time."""

    def __init__(self, chain: RowChain) -> None:
        self._chain, self._total = chain, Size.of(chain.space.total, chain.parameters)
        shape = chain_shape(chain)
        self._threads, self._wide = shape.threads, _chained(chain, shape)
        self._narrow = _chained(chain, Shape(shape.threads, 1)) if shape.items > 1 else self._wide

    @cached_property
    def _links(self) -> list[tuple[Plan, list[int]]]:
        chain = self._chain
        ops = chain.ops if isinstance(chain.space.rows, Regular) else ()
        return [(Plan(op), [*map(chain.parameters.index, op.parameters)]) for op in ops]

    @property
    def routines(self) -> list[Routine]:
        plans = dict.fromkeys([self._wide, self._narrow, *(plan for plan, _ in self._links)])
        return [routine for plan in plans for routine in plan.routines]

    def launch(self, device: Device, *args: Argument) -> None:
        version = self._narrow if self._total(args) <= self._threads else self._wide
        if not version.launch(device, args):
            for plan, places in self._links:
                plan.launch(device, *(args[place] for place in places))


def plan_for(op: Launch) -> "Plan | LanePlan | ChainPlan | SortPlan | PartitionPlan":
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
    return [routine.kernel for routine in plan_for(op).routines]


def _chained(chain: RowChain, shape: Shape) -> RegularChain | RaggedChain:
    if isinstance(rows := chain.space.rows, Regular):
        return RegularChain(chain, rows, shape)
    assert rows
    return RaggedChain(chain, rows, shape)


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
    raise InvalidIR(f"{type(action).__name__} has a plan of its own")
