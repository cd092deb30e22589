"""The parts that every plan is made of, from an operation."""

from collections.abc import Callable
from typing import Any

from dpc.cpu.extents import measure_masked_loads
from dpc.cpu.launches import Tiling
from dpc.cpu.plan import Routine, Size
from dpc.flatten import segmented as seg
from dpc.gpu.kernel import Kernel
from dpc.gpu.passes import run_passes
from dpc.lang.core import Atom
from dpc.lang.prims import Const

PASSES = (measure_masked_loads,)


def routine(build: Callable[..., Kernel], *args: Any) -> Routine:
    return Routine(lambda: run_passes(build(*args), PASSES))


def size_of(op: seg.Launch, atom: Atom) -> Size:
    if isinstance(atom, Const):
        return Size(None, int(atom.value))
    return Size(op.parameters.index(atom))


def tiling_of(op: seg.SegOp | seg.RowChain | seg.Sort, size: int) -> Tiling:
    return Tiling(size_of(op, op.space.total), size_of(op, op.space.row_count), size)
