"""Scalar code of the segmented IR as kernel IR."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Memory, Store
from dpc.lang import core
from dpc.lang.core import Atom, Var
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Const, Op


@dataclass(frozen=True, slots=True)
class Place:
    """Where a buffer is: all of some memory, or the part from `base` on."""

    memory: Memory
    base: Val | None = None

    def at(self, index: Val) -> Val:
        return index if self.base is None else self.base + index

    def load(self, index: Val) -> Val:
        return index.builder.load(self.memory, self.at(index))

    def store(self, index: Val, value: Val, streaming: bool = False) -> None:
        index.builder.emit(
            Store(self.memory, self.at(index).operand, value.operand, streaming=streaming)
        )


class ScalarCode:
    """What each variable is in one kernel. A buffer of one element may be kept in a cell."""

    def __init__(self, k: Builder) -> None:
        self._k = k
        self._scalars: dict[Var, Val] = {}
        self.places: dict[Var, Place] = {}
        self.cells: dict[Var, Cell] = {}

    def fork(self) -> "ScalarCode":
        """A copy in which the variables can be bound differently."""
        other = ScalarCode(self._k)
        other._scalars, other.places = self._scalars.copy(), self.places
        return other

    def declare(self, params: Iterable[Var], writable: Container[Var]) -> None:
        """Makes variables the next parameters of the kernel."""
        for var in params:
            if var.type.rank:
                self.places[var] = Place(self._k.memory_param(var.name, var.prim, var in writable))
            else:
                self._scalars[var] = self._k.scalar_param(var.prim)

    def bind(self, variables: Sequence[Var], values: Sequence[Val]) -> None:
        self._scalars.update(zip(variables, values, strict=True))

    def scalar(self, atom: Atom) -> Val:
        return Val(self._k, atom) if isinstance(atom, Const) else self._scalars[atom]

    def scalars(self, atoms: Sequence[Atom]) -> list[Val]:
        return [self.scalar(atom) for atom in atoms]

    def load(self, buffer: Var, index: Val) -> Val:
        return self.cells[buffer].get() if buffer in self.cells else self.places[buffer].load(index)

    def store(self, buffers: Sequence[Var], index: Val, values: Sequence[Val]) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            if buffer in self.cells:
                self.cells[buffer].set(value)
            else:
                self.places[buffer].store(index, value)

    def call(self, code: core.Lambda, args: Sequence[Val]) -> list[Val]:
        self.bind(code.params, args)
        return self._body(code.body)

    def _body(self, body: core.Body) -> list[Val]:
        self.run(body.stmts)
        return self.scalars(body.results)

    def run(self, stmts: Sequence[core.Stmt]) -> None:
        for stmt in stmts:
            self.bind(stmt.targets, self._stmt(stmt))

    def _stmt(self, stmt: core.Stmt) -> list[Val]:
        k = self._k
        match stmt.exp:
            case core.Apply(Op.POW, (base, exponent)) if base.prim.is_integer:
                return [_integer_power(k, self.scalar(base), self.scalar(exponent))]
            case core.Apply(op, args):
                return [k.compute(op, *self.scalars(args), result=stmt.targets[0].prim)]
            case core.Index(array, index):
                return [self.load(array, self.scalar(index))]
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
                    k.poll()
                    state.set(self.call(step, [counter, *state.get()]))
                return state.get()
            case core.While(initial, step):
                state = Cells(self.scalars(initial))
                with k.repeat(lambda: state.get()[0]):
                    k.poll()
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
