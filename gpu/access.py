"""How an operation's elements use memory and time, which decides how they are best swept."""

from dpc.flatten import segmented as seg
from dpc.gpu.row_use import row_variables
from dpc.lang import core
from dpc.lang.core import Atom, Var
from dpc.lang.prims import LIBRARY_CALLS, Op
from dpc.lang.traverse import used_by, walk


def is_costly(op: seg.SegOp) -> bool:
    """Whether an element does much more than load and add."""
    ops = {stmt.exp.op for stmt in walk(op.per_element) if isinstance(stmt.exp, core.Apply)}
    return seg.has_loops(op.per_element) or not ops.isdisjoint({Op.SQRT, Op.POW, *LIBRARY_CALLS})


class Access:
    def __init__(self, op: seg.SegOp) -> None:
        position = op.space.position
        self._varying: set[Atom] = {position}
        self._consecutive: set[Atom] = {position}
        for stmt in walk(op.per_element):
            if not self._varying.isdisjoint(used_by(stmt.exp)):
                self._varying.update(stmt.targets)
                if isinstance(stmt.exp, core.For | core.While):
                    self._varying.update(stmt.exp.step.params[-len(stmt.targets) :])
            if self._shifts_position(stmt.exp):
                self._consecutive.update(stmt.targets)
        loads = [stmt.exp for stmt in walk(op.per_element) if isinstance(stmt.exp, core.Index)]
        # The buffers that are read position by position.
        self.streams: list[Var] = [*{load.array: 0 for load in loads if load.index is position}]
        others = [load.index for load in loads if load.index is not position]
        scattered = [at for at in others if at in self._varying - self._consecutive]
        self.gathers = len(scattered)
        # Whether each turn of a loop gathers, as a binary search does.
        self.searches = any(
            isinstance(inner.exp, core.Index) and inner.exp.index in scattered
            for stmt in walk(op.per_element)
            if isinstance(stmt.exp, core.For | core.While)
            for inner in walk(stmt.exp.step.body.stmts)
        )
        # The loads that are plain within one row, but gathers in a vector that spans several.
        self.by_row = len(others) - len(scattered) if row_variables(op) else 0
        writes = isinstance(op.action, seg.SegScatter | seg.SegHist) and op.action.index
        self.writes_in_order = writes in self._consecutive

    def _shifts_position(self, exp: core.Exp) -> bool:
        match exp:
            case core.Apply(Op.ADD | Op.SUB, (moving, fixed)) if moving in self._consecutive:
                return fixed not in self._varying
            case core.Apply(Op.ADD, (fixed, moving)) if moving in self._consecutive:
                return fixed not in self._varying
        return False
