"""Writes a host program as Python, the same for every back end.

The code only computes sizes, branches, allocates and launches. Python's own reference counts then
free each buffer at its last use, and say whether one may be updated in place.

All its names are numbers of ours. Anything else that it needs is an entry of `OBJECTS`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from dpc.flatten import segmented as seg
from dpc.flatten.descent import Descent, descent
from dpc.flatten.liveness import with_liveness
from dpc.lang import core
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.errors import CompileError, InvalidIR
from dpc.lang.failure import Failure
from dpc.lang.prims import Const, Op, Prim
from dpc.lang.traverse import variables
from dpc.runtime.compiled import HostCode, Operation, Operations, Table

Arm = TypeVar("Arm")

# Python allows 100 levels, which a long chain of `else if` would pass.
_DEEPEST_INDENT = 40
# A Descent that gives up wastes its work, so it is tried only so often on the way down. That is
# enough for halving to bring 2^31 elements within its limit.
_MOST_SETBACKS = 20
_DEEPEST_LOOP = 20  # Python's own limit.
_WRAPPING = {Op.ADD: "{} + {}", Op.SUB: "{} - {}", Op.MUL: "{} * {}", Op.NEG: "-{}"} | {
    Op.DIV: "{} // ({} or 1)",
    Op.MOD: "{} % ({} or 1)",
    Op.CAST: "+{}",
}
_EXACT = {Op.EQ: "{} == {}", Op.NE: "{} != {}", Op.LT: "{} < {}", Op.LE: "{} <= {}"} | {
    Op.SELECT: "{1} if {0} else {2}"
}
_INTEGRAL = {Op.MIN: "min({}, {})", Op.MAX: "max({}, {})", Op.AND: "{} & {}", Op.OR: "{} | {}"}


def host_code(program: seg.HostProgram) -> HostCode:
    writer = _Writer({name: f"procedure{n}" for n, name in enumerate(program.procedures)})
    for name, procedure in seg.invoked(program).items():
        writer.procedure(writer.procedures[name], procedure, descent(program, name))
    writer.procedure("main", program.main)
    source = "\n".join(writer.lines) + "\n"
    return HostCode(source, writer.objects, Operations.of(writer.ops))


class _Writer:
    def __init__(self, procedures: dict[str, str]) -> None:
        self.procedures = procedures
        self.lines: list[str] = []
        self.objects: list[object] = []
        self.ops: list[seg.Launch | Descent] = []
        self._names: dict[Var, str] = {}
        self._depth, self._loops = 0, 0
        self._path = ""  # In a deep nest, a flag for whether the current arm is taken.

    def procedure(self, name: str, procedure: seg.Procedure, native: Descent | None = None) -> None:
        with self._suite("def", f"{name}(values, setbacks=0)"):
            if native:
                with self._suite("if", f"setbacks < {_MOST_SETBACKS}"):
                    self._line(f"outcome = {self._launcher(native)}(*values)")
                    self._line("if type(outcome) is list: return outcome")
                    self._line("setbacks += outcome")
            self._line(f"{self._list(procedure.params)} = values")
            self._line("values.clear()")
            self._block(procedure.body, procedure.params, set())
            self._line("return values")

    def _line(self, text: str) -> None:
        self.lines.append(
            "    " * self._depth + (f"if {self._path}: {text}" if self._path else text)
        )

    @contextmanager
    def _suite(self, keyword: str, test: str) -> Iterator[None]:
        path, self._path = self._path, ""
        self._line(f"{keyword} {path} and {test}:" if path else f"{keyword} {test}:")
        self._depth += 1
        yield
        self._depth, self._path = self._depth - 1, path

    @contextmanager
    def _loop(self) -> Iterator[None]:
        if self._loops == _DEEPEST_LOOP:
            raise CompileError(f"over {_DEEPEST_LOOP} loops over arrays are nested in each other")
        self._loops += 1
        with self._suite("while", "values[0]"):
            yield
        self._loops -= 1

    def _arms(self, condition: Atom, *arms: Arm) -> Iterator[Arm]:
        """Writes what is done with each of two arms under its own condition."""
        outer = self._path
        for test, arm in zip(["", "not "], arms, strict=True):
            if self._depth < _DEEPEST_INDENT:
                with self._suite("if", test + self._atom(condition)):
                    yield arm
                continue
            path, self._path = f"path{len(self.lines)}", ""
            self._line(f"{path} = {outer or True} and {test}{self._atom(condition)}")
            self._path = path
            yield arm
            self._path = outer

    def _object(self, thing: object) -> str:
        self.objects.append(thing)
        return f"OBJECTS[{len(self.objects) - 1}]"

    def _launcher(self, op: seg.Launch | Descent) -> str:
        self.ops.append(op)
        return self._object(Operation(len(self.ops) - 1))

    def _call(self, op: seg.Launch) -> str:
        return f"{self._launcher(op)}({self._atoms(op.parameters)})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Const):
            return self._object(atom.value) if atom.prim.is_float else f"({atom.value})"
        return self._names.setdefault(atom, f"v{len(self._names)}")

    def _atoms(self, atoms: Iterable[Atom]) -> str:
        return ", ".join(map(self._atom, atoms))

    def _list(self, atoms: Iterable[Atom]) -> str:
        return f"[{self._atoms(atoms)}]"

    def _drop(self, held: Iterable[Var], live: set[Var]) -> None:
        if dead := [var for var in dict.fromkeys(held) if var.type.rank and var not in live]:
            self._line(f"del {self._atoms(dead)}")

    def _hand_over(self, atoms: Sequence[Atom], live: set[Var]) -> None:
        self._line(f"values = {self._list(atoms)}")
        self._drop(variables(atoms), live)

    def _take_over(self, targets: Sequence[Var]) -> None:
        self._line(f"{self._list(targets)} = values")
        self._line("values = None")

    def _block(self, block: seg.Block, held: Sequence[Var], outlive: set[Var]) -> None:
        """Leaves the results in `values`. Of the buffers held on entry, only `outlive` remain."""
        self._drop(held, outlive | set(seg.free_in_block(block)))
        for stmt, live in with_liveness(block, outlive):
            self._stmt(stmt, seg.needed_by(stmt), live)
            self._drop(seg.defined_by(stmt), live)
        self._hand_over(block.results, outlive)

    def _stmt(self, stmt: seg.HostStmt, needed: list[Var], live: set[Var]) -> None:
        """Also drops those of the needed buffers that are not `live` afterwards."""
        match stmt:
            case Stmt():
                self._scalar(stmt)
                self._drop(needed, live)
            case seg.Allocate(target, count):
                self._allocate(target, self._atom(count))
            case seg.SegOp() | seg.Sort() | seg.RowChain():
                self._launch(stmt, live)
            case seg.PerLane(done, outputs, counts):
                for output, count in zip(outputs, counts, strict=True):
                    self._allocate(output, self._atom(count))
                self._line(f"{self._atom(done)} = {self._call(stmt)}")
                self._drop(needed, live)
            case seg.Branch(targets, condition, then, otherwise):
                for arm in self._arms(condition, then, otherwise):
                    self._block(arm, needed, live & set(needed))
                self._take_over(targets)
            case seg.Repeat(targets, initial, params, step):
                inside = seg.free_in_block(step, params)
                self._hand_over(initial, live | set(inside))
                with self._loop():
                    self._take_over(params)
                    self._block(step, params, set(inside))
                self._take_over(targets)
                self._drop(inside, live)
            case seg.Invoke(targets, procedure, args):
                self._hand_over(args, live)
                self._line(f"values = yield {self.procedures[procedure]}(values, setbacks)")
                self._line(f"{self._list(targets)} = values")
                self._line("values.clear()")

    def _allocate(self, target: Var, count: str) -> None:
        self._line(f"{self._atom(target)} = allocate({self._object(target.prim)}, {count})")

    def _launch(self, op: seg.SegOp | seg.Sort | seg.RowChain, live: set[Var]) -> None:
        if isinstance(op, seg.SegOp) and op.dests:
            self._hand_over(op.dests, live | set(op.inputs))
            for output in op.outputs[-len(op.dests) :]:
                self._line(f"{self._atom(output)} = claim(values)")
        for output, (count, extra) in op.sizes.items():
            self._allocate(output, f"{self._atom(count)} + {extra}")
        self._line(self._call(op))
        self._drop(op.inputs, live)

    def _scalar(self, stmt: Stmt) -> None:
        targets = self._atoms(stmt.targets)
        match stmt.exp:
            case core.Apply() as exp:
                self._line(f"{targets} = {self._apply(exp, stmt.targets[0].prim)}")
            case core.Index(buffer, index):
                self._line(f"{targets} = read({self._atoms([buffer, index])})")
            case core.Constant(values):
                self._line(f"{targets} = {self._object(Table(stmt.targets[0].prim, values))}()")
            case core.Check(_, condition, message):
                shown = self._atoms(part for part in message if not isinstance(part, str))
                parts = tuple(part if isinstance(part, str) else part.prim for part in message)
                with self._suite("if", f"not {self._atom(condition)}"):
                    self._line(f"raise {self._object(Failure(stmt.span, parts))}.error([{shown}])")
            case core.If(condition, then, otherwise):
                for arm in self._arms(condition, then, otherwise):
                    for inner in arm.stmts:
                        self._scalar(inner)
                    self._line(f"[{targets}] = {self._list(arm.results)}")
            case _:
                raise InvalidIR(f"the host cannot run {type(stmt.exp).__name__}")

    def _apply(self, exp: core.Apply, result: Prim) -> str:
        """The arithmetic of sizes is inline. The rest goes through NumPy, at 2 us an operation."""
        op, args = exp.op, [self._atom(arg) for arg in exp.args]
        if op in _EXACT:
            return _EXACT[op].format(*args)
        if op in _INTEGRAL and not result.is_float:
            return _INTEGRAL[op].format(*args)
        if op in _WRAPPING and result.is_signed and not exp.args[0].prim.is_float:
            half = 1 << (8 * result.size - 1)
            fits = f"-{half} <= (exact := {_WRAPPING[op].format(*args)}) < {half}"
            return f"exact if {fits} else (exact + {half}) % {2 * half} - {half}"
        if op is Op.MUL_HI:
            return f"{args[0]} * {args[1]} >> {8 * result.size}"
        if op is Op.NOT and result is Prim.BOOL:
            return f"not {args[0]}"
        stmt = op, result, tuple(arg.prim for arg in exp.args)
        return f"compute({self._object(stmt)}, {', '.join(args)})"
