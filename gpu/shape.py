"""Picks the shape of an operation's tiles, from what it holds in registers and shared memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpc.flatten.segmented import RowChain, SegFilter, SegHist, SegOp, SegRed, SegScan, has_loops
from dpc.gpu.kernel import BLOCK_ACCESS_BYTES
from dpc.gpu.plan import LANES
from dpc.gpu.row_use import RowUse, is_segmented, row_use, row_variables
from dpc.lang import core
from dpc.lang.errors import CompileError
from dpc.lang.prims import LIBRARY_CALLS
from dpc.lang.traverse import walk

# These follow from the limits of every device since sm_70. None has been tuned by timing.
SHARED_BYTES = 40 * 1024  # Of 48 KB. The rest is for the totals of warps.
_THREADS = 256
_ITEMS = 8  # Enough to spread the cost of a block's scan. Bytes take 16, for a whole access.
_REGISTER_BYTES = 96  # For the results of a thread's items.
_TILE_BYTES = 32 * 1024  # Of shared memory.
UNROLLED_STATEMENTS = 320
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
    unrolled = op.per_element + (op.per_row if row_use(op) is RowUse.DIVIDED else ())
    unrolled += operator_code(op)
    most_elements = _TILE_BYTES // max(1, shared_bytes_per_element(op))
    if most_elements < LANES:
        raise too_wide(op)
    threads = largest(_THREADS, most_elements)
    narrowest = min((var.prim.size for var in op.parameters if var.type.rank), default=8)
    items = largest(
        max(_ITEMS, BLOCK_ACCESS_BYTES // narrowest),
        most_elements // threads,
        _REGISTER_BYTES // max(1, sum(atom.prim.size for atom in op.element_results)),
        # A loop is work enough for one thread, and gains nothing from being unrolled.
        1 if has_loops(unrolled) else UNROLLED_STATEMENTS // max(1, code_size(unrolled)),
    )
    return Shape(threads, items)


def chain_shape(chain: RowChain) -> Shape:
    """All the operations are in one kernel, and a thread holds what they save for its items."""
    passes = [op for op in chain.ops if op.space.rows]
    held = sum(save.value.prim.size for op in passes for save in op.saves)
    narrowest = min(widest_shape(op).items for op in passes)
    return Shape(_THREADS, largest(narrowest, _REGISTER_BYTES // max(1, held)))


def operator_code(op: SegOp) -> tuple[core.Stmt, ...]:
    combines = isinstance(op.action, SegRed | SegScan | SegHist) and op.action
    return combines.monoid.operator.body.stmts if combines else ()


def too_wide(op: SegOp) -> CompileError:
    return CompileError("each element here needs more than 1 KB of a GPU's memory", op.span)


def shared_bytes_per_element(op: SegOp) -> int:
    """Room for a head, for the variables of a row that starts there, and for a staged value."""
    action, size = op.action, 0
    if row_use(op) in (RowUse.REGULAR, RowUse.RAGGED):
        size += 2 + sum(var.prim.size for var in row_variables(op))
    if isinstance(action, SegRed | SegScan | SegFilter):
        size += sum(value.prim.size for value in action.values)
    return size + 2 * (isinstance(action, SegFilter) and is_segmented(op))


def largest(*limits: int) -> int:
    """The largest power of two within all limits, or 1."""
    return 1 << max(1, min(limits)).bit_length() - 1


def code_size(stmts: Sequence[core.Stmt]) -> int:
    exps = [stmt.exp for stmt in walk(stmts)]
    calls = sum(isinstance(exp, core.Apply) and exp.op in LIBRARY_CALLS for exp in exps)
    return len(exps) + calls * _LIBRARY_CALL_STATEMENTS
