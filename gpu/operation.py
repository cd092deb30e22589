"""A segmented operation as a schedule sees it: parameters, and scalar code to place in a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpc.flatten.segmented import Ragged, Regular, SegFilter, SegHist, SegOp, SegScatter
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Memory
from dpc.lang import core
from dpc.lang.core import Atom, Var
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Const, Op, Prim


@dataclass(frozen=True, slots=True)
class Element:
    """What the scalar code gives for one position. `keep` and `index` are as in the action."""

    saved: list[Val]
    values: list[Val]
    keep: Val
    index: Val


class Operation:
    """Declares `op.parameters` as the next parameters of a kernel."""

    def __init__(self, k: Builder, op: SegOp) -> None:
        self._k = k
        self._op = op
        self._scalars: dict[Var, Val] = {}
        self._buffers: dict[Var, Memory] = {}
        for var in op.parameters:
            if var.type.rank:
                self._buffers[var] = k.memory_param(var.name, var.prim, var in op.outputs)
            else:
                self._scalars[var] = k.scalar_param(var.prim)
        self.total = self.scalar(op.space.total)
        self.row_count = self.scalar(op.space.row_count)
        self.saves = [self.buffer(save.output) for save in op.saves]
        self.outputs = [self.buffer(var) for var in op.action.outputs] if op.action else []

    def scalar(self, atom: Atom) -> Val:
        return Val(self._k, atom) if isinstance(atom, Const) else self._scalars[atom]

    def scalars(self, atoms: Sequence[Atom]) -> list[Val]:
        return [self.scalar(atom) for atom in atoms]

    def buffer(self, var: Var) -> Memory:
        return self._buffers[var]

    def row_start(self, row: Val) -> Val:
        """The first position of a row. The row after the last starts at the total."""
        match self._op.space.rows:
            case Ragged(_, offsets):
                return self._k.load(self.buffer(offsets), row)
            case Regular(_, width):
                return row * self.scalar(width)
            case None:
                return row * self.total

    def enter_row(self, row: Val) -> None:
        self._scalars[self._op.space.row] = row
        self._run(self._op.per_row)

    def rebind(self, variables: Sequence[Var], values: Sequence[Val]) -> None:
        """Re-enters a row, given what `enter_row` bound to those of its variables that are used."""
        self._scalars.update(zip(variables, values, strict=True))

    def element(self, position: Val) -> Element:
        """Evaluates one position of the row that was entered last."""
        op, action = self._op, self._op.action
        self._scalars[op.space.position] = position
        self._run(op.per_element)
        keep, index = self._k.const(True, Prim.BOOL), position
        if isinstance(action, SegFilter | SegScatter | SegHist):
            keep = self.scalar(action.keep)
        if isinstance(action, SegScatter | SegHist):
            index = self.scalar(action.index)
        saved = [self.scalar(save.value) for save in op.saves]
        return Element(saved, self.scalars(action.values) if action else [], keep, index)

    def call(self, code: core.Lambda, args: Sequence[Val]) -> list[Val]:
        self._scalars.update(zip(code.params, args, strict=True))
        return self._body(code.body)

    def _body(self, body: core.Body) -> list[Val]:
        self._run(body.stmts)
        return self.scalars(body.results)

    def _run(self, stmts: Sequence[core.Stmt]) -> None:
        for stmt in stmts:
            self._scalars.update(zip(stmt.targets, self._stmt(stmt), strict=True))

    def _stmt(self, stmt: core.Stmt) -> list[Val]:
        k = self._k
        match stmt.exp:
            case core.Apply(Op.POW, (base, exponent)) if base.prim.is_integer:
                return [_integer_power(k, self.scalar(base), self.scalar(exponent))]
            case core.Apply(op, args):
                return [k.compute(op, *self.scalars(args), result=stmt.targets[0].prim)]
            case core.Index(array, index):
                return [k.load(self.buffer(array), self.scalar(index))]
            case core.Check(_, condition, message):
                parts = [part if isinstance(part, str) else self.scalar(part) for part in message]
                k.require(self.scalar(condition), stmt.span, parts)
                return []
            case core.If(condition, then, otherwise):
                results = Cells([k.const(0, target.prim) for target in stmt.targets])
                with k.when(self.scalar(condition)):
                    results.set(self._body(then))
                with k.otherwise():
                    results.set(self._body(otherwise))
                return results.get()
            case core.For(count, initial, step):
                state = Cells(self.scalars(initial))
                with k.count(0, self.scalar(count)) as counter:
                    state.set(self.call(step, [counter, *state.get()]))
                return state.get()
            case core.While(initial, step):
                state = Cells(self.scalars(initial))
                with k.repeat(lambda: state.get()[0]):
                    state.set(self.call(step, state.get()))
                return state.get()
        raise InvalidIR(f"{type(stmt.exp).__name__} is not scalar code")


def _integer_power(k: Builder, base: Val, exponent: Val) -> Val:
    result, square, rest = Cell(k.const(1, base.prim)), Cell(base), Cell(exponent)
    with k.repeat(lambda: rest.get() > 0):
        result.set((rest.get() & 1).equals(1).choose(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        rest.set(rest.get() >> 1)
    return result.get()
