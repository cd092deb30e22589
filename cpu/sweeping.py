"""Sweeps an operation over a tile in the manner that suits it, perhaps by way of the stack."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from dpc.cpu.flat_sweep import FlatSweep, Heads
from dpc.cpu.marking import Marking, marks
from dpc.cpu.row_totals import RowTotals
from dpc.cpu.sweep_choices import before_gathers, handed_over, sweeps_flat, totals_rows
from dpc.flatten import segmented as seg
from dpc.gpu.access import Access, is_costly
from dpc.gpu.block import Values
from dpc.gpu.builder import Cells
from dpc.gpu.operation import Operation
from dpc.gpu.row_use import RowUse, row_use
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import Stretch, Sweep, by_position
from dpc.gpu.team import Team
from dpc.lang.core import Atom, Index, Stmt, Type, Var
from dpc.lang.traverse import variables

# A tile is swept flat if its mean row is shorter than this. A row's ends cannot be streamed.
_SHORT_ROW, _SHORT_STREAMED_ROW = 32, 512


class Sweeper:
    """Sweeps operations over one stretch. With no `size`, its elements do not fit the stack."""

    def __init__(
        self, team: Team, stretch: Stretch, size: int | None, streams: Collection[Var] = ()
    ) -> None:
        self.team, self.stretch, self.streams = team, stretch, streams
        self._size = size or 0
        self._heads: Heads | None = None

    def sweep(
        self, operation: Operation, run: Callable[[Sweep], Values | None], blank: Values = ()
    ) -> Values:
        """Gives what `run` does, which has the types of `blank`."""
        k, team, stretch, op = self.team.k, self.team, self.stretch, operation.op
        plain, has_vectors = Marking if marks(op) else Sweep, self._size and k.lanes > 1
        if has_vectors and (count := before_gathers(op)):
            loads = self._stage(operation, op.per_element[:count], (), handed_over(op, count), {})
            rest = replace(op, per_row=(), per_element=loads + op.per_element[count:])
            return self.sweep(Operation(k, rest, operation.code), run, blank)
        if op.space.rows and row_use(op) is RowUse.NONE:
            rowless, zero = replace(op, space=replace(op.space, rows=None)), k.const(0)
            operation = Operation(k, rowless, operation.code)
            stretch = Stretch(zero, zero, zero + 1, stretch.start, stretch.stop)
        if not (has_vectors and sweeps_flat(op)):
            return run(plain(team, operation, stretch, self.streams)) or ()
        streamed = any(output in self.streams for output in by_position(op))
        rows, results = stretch.open_row - stretch.first_row, Cells(blank)
        short = _SHORT_STREAMED_ROW if streamed else _SHORT_ROW
        self._heads = self._heads or Heads(team, stretch, self._size)
        with k.when(stretch.stop - stretch.start < rows * short):
            self._heads.mark(operation)
            results.set(run(FlatSweep(team, operation, self._heads, self.streams)) or ())
        with k.otherwise():
            results.set(run(plain(team, operation, stretch, self.streams)) or ())
        return results.get()

    def reduce(self, operation: Operation) -> Values:
        """Gives the total in the open row."""
        op, action = operation.op, operation.op.action
        assert isinstance(action, seg.SegRed)
        if not (self._size and self.team.size > 1 and totals_rows(op)):
            blank = operation.scalars(action.monoid.neutral)
            return self.sweep(operation, lambda sweep: sweep.reduce(action), blank)
        is_busy = is_costly(op) or op.saves or Access(op).gathers
        if is_busy and (sweeps_flat(op) or before_gathers(op)):
            return self.reduce(self.staged(operation))
        return RowTotals(self.team, operation, self.stretch, self.streams).reduce(action)

    def staged(self, operation: Operation) -> Operation:
        """Computes the elements onto the stack, in full vectors. Gives the action on those."""
        op = operation.op
        assert op.action
        saved = {save.value: save.output for save in op.saves if save.output not in self.streams}
        # Loading binds a variable anew, and other code may still need a scalar of the host.
        values = [v for v in dict.fromkeys(variables(op.action.values)) if v not in op.inputs]
        loads = self._stage(operation, op.per_element, op.saves, values, saved)
        rest = seg.SegOp(op.space, (), loads, (), op.action, op.span)
        return Operation(operation.k, rest, operation.code)

    def _stage(
        self,
        operation: Operation,
        stmts: tuple[Stmt, ...],
        saves: tuple[seg.Save, ...],
        wanted: Sequence[Var],
        saved: dict[Atom, Var],
    ) -> tuple[Stmt, ...]:
        """Runs code and saves what is not `saved` anyway. Gives code that loads all `wanted`."""
        k, op, code = operation.k, operation.op, operation.code
        for value in (value for value in wanted if value not in saved):
            saved[value] = stage = Var("stage", Type(value.prim, (False,)))
            memory = k.shared("stage", value.prim, self._size + k.lanes)
            code.places[stage] = Place(memory, k.const(0) - self.stretch.start)
            saves += (seg.Save(stage, value),)
        mapping = replace(op, per_element=stmts, saves=saves, action=None)
        self.sweep(Operation(k, mapping, code), Sweep.map)
        return tuple(Stmt((var,), Index(saved[var], op.space.position), op.span) for var in wanted)
