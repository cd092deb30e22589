"""The parts that every plan is made of, from an operation."""

from collections.abc import Callable
from typing import Any

from dpc.cpu.coherence import unmask_coherent_branches
from dpc.cpu.extents import measure_masked_loads
from dpc.cpu.launches import Tiling
from dpc.cpu.plan import Routine
from dpc.flatten import segmented as seg
from dpc.gpu.kernel import Kernel
from dpc.gpu.passes import run_passes
from dpc.gpu.size import Size
from dpc.lang.core import Atom

_PASSES_BEFORE = (unmask_coherent_branches,)
_PASSES_AFTER = (measure_masked_loads,)


def routine(build: Callable[..., Kernel], *args: Any) -> Routine:
    return Routine(lambda: run_passes(build(*args), _PASSES_AFTER, _PASSES_BEFORE))


def size_of(op: seg.Launch, atom: Atom) -> Size:
    return Size.of(atom, op.parameters)


def tiling_of(op: seg.SegOp | seg.RowChain | seg.Sort, size: int) -> Tiling:
    return Tiling(size_of(op, op.space.total), size_of(op, op.space.row_count), size)
