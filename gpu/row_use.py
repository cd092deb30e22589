"""What an operation needs to know of its rows, which decides how its kernels find that out."""

from enum import Enum, auto

from dpc.flatten.segmented import Ragged, SegFilter, SegOp, SegRed, SegScan, has_loops
from dpc.lang.core import Body, Var
from dpc.lang.traverse import free_in


class RowUse(Enum):
    NONE = auto()  # The space is one row, or its rows make no difference.
    DIVIDED = auto()  # Regular rows with little to do: each thread works out its own.
    REGULAR = auto()  # Like ragged ones, these are entered once per tile, by a thread per row.
    RAGGED = auto()


def row_use(op: SegOp) -> RowUse:
    if not (op.space.rows and (is_segmented(op) or op.per_row or row_variables(op))):
        return RowUse.NONE
    if isinstance(op.space.rows, Ragged):
        return RowUse.RAGGED
    return RowUse.REGULAR if has_loops(op.per_row) else RowUse.DIVIDED


def is_segmented(op: SegOp) -> bool:
    action = op.action
    restarts = isinstance(action, SegRed | SegScan | SegFilter) and action.segmented
    return restarts and op.space.rows is not None


def row_variables(op: SegOp) -> list[Var]:
    """What the code for an element takes from its row."""
    bound = {op.space.row, *(target for stmt in op.per_row for target in stmt.targets)}
    return [var for var in free_in(Body(op.per_element, op.element_results)) if var in bound]
