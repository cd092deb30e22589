"""Picks the shape of an operation's tiles, from what it holds in registers and shared memory."""

from collections.abc import Iterable
from dataclasses import dataclass

from dpc.flatten.segmented import SegHist, SegOp, SegRed, SegScan
from dpc.gpu.kernel import BLOCK_ACCESS_BYTES
from dpc.gpu.plan import LANES
from dpc.lang import core
from dpc.lang.prims import LIBRARY_CALLS
from dpc.lang.traverse import walk

# These follow from the limits of every device since sm_70. None has been tuned by timing.
_THREADS = 256
_ITEMS = 8  # Enough to spread the cost of a block's scan. Bytes take 16, for a whole access.
_REGISTER_BYTES = 96  # For the results of a thread's items.
_SHARED_BYTES = 32 * 1024  # For a tile's values, out of 48 KB.
_UNROLLED_STATEMENTS = 320
_LIBRARY_CALL_STATEMENTS = 16


@dataclass(frozen=True, slots=True)
class Shape:
    """Each thread of a block takes `items` neighbouring elements. Both are powers of two."""

    threads: int
    items: int

    @property
    def size(self) -> int:
        return self.threads * self.items


def widest_shape(op: SegOp) -> Shape:
    code = list(walk(op.per_row + op.per_element))
    if isinstance(op.action, SegRed | SegScan | SegHist):
        code += walk(op.action.monoid.operator.body.stmts)
    value_bytes = sum(value.prim.size for value in op.action.values) if op.action else 0
    threads = _largest(_THREADS, _SHARED_BYTES // max(1, value_bytes))
    narrowest = min((var.prim.size for var in op.parameters if var.type.rank), default=8)
    items = _largest(
        max(_ITEMS, BLOCK_ACCESS_BYTES // narrowest),
        _REGISTER_BYTES // max(1, sum(atom.prim.size for atom in op.element_results)),
        _UNROLLED_STATEMENTS // max(1, _statements(code)),
    )
    return Shape(max(LANES, threads), items)


def _largest(*limits: int) -> int:
    """The largest power of two within all limits, or 1."""
    return 1 << max(1, min(limits)).bit_length() - 1


def _statements(code: Iterable[core.Stmt]) -> int:
    count = 0
    for stmt in code:
        match stmt.exp:
            case core.For() | core.While():
                # A loop is work enough for one thread, and gains nothing from being unrolled.
                count += _UNROLLED_STATEMENTS
            case core.Apply(op) if op in LIBRARY_CALLS:
                count += _LIBRARY_CALL_STATEMENTS
            case _:
                count += 1
    return count
