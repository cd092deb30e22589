"""Splits costly work on elements from the work on their rows.

A vector that walks short rows is half empty. If an element does not depend on its row, a tile can
first compute all its elements in full vectors, onto the stack, and then walk the rows over those.
"""

from dataclasses import replace

from dpc.flatten import segmented as seg
from dpc.gpu.row_use import is_segmented, row_variables
from dpc.lang import core
from dpc.lang.core import Stmt, Type, Var
from dpc.lang.prims import LIBRARY_CALLS, Op
from dpc.lang.traverse import walk


def is_costly(op: seg.SegOp) -> bool:
    """Whether an element does much more than load and add."""
    ops = {stmt.exp.op for stmt in walk(op.per_element) if isinstance(stmt.exp, core.Apply)}
    return seg.has_loops(op.per_element) or not ops.isdisjoint({Op.SQRT, *LIBRARY_CALLS})


def _gathers(op: seg.SegOp) -> bool:
    loads = [stmt.exp for stmt in walk(op.per_element) if isinstance(stmt.exp, core.Index)]
    return any(load.index is not op.space.position for load in loads)


def split(op: seg.SegOp) -> tuple[seg.SegOp, seg.SegOp] | None:
    """A flat map, whose last saves are the action's values, and the action on those."""
    action, space = op.action, op.space
    if not isinstance(action, seg.SegRed | seg.SegScan) or not is_segmented(op):
        return None
    # An element may also rely on its row's checks.
    if row_variables(op) or seg.has_checks(op.per_row) or not (is_costly(op) or _gathers(op)):
        return None
    stages = [Var("stage", Type(value.prim, (False,))) for value in action.values]
    saves = op.saves + tuple(map(seg.Save, stages, action.values))
    values = tuple(Var("staged", stage.type.row) for stage in stages)
    loads = [
        Stmt((v,), core.Index(s, space.position), op.span)
        for v, s in zip(values, stages, strict=True)
    ]
    return (
        seg.SegOp(replace(space, rows=None), (), op.per_element, saves, None, op.span),
        seg.SegOp(space, (), tuple(loads), (), replace(action, values=values), op.span),
    )
