"""Recognises the loops that `Builder.count` writes, and finds what nested code assigns."""

from dataclasses import dataclass

from dpc.gpu import kernel as ir
from dpc.lang.prims import Op


class Assignments:
    """The variables that statements write. Each nested statement is looked into once."""

    def __init__(self) -> None:
        self._inside: dict[int, tuple[ir.Stmt, list[ir.Variable]]] = {}

    def of(self, *code: ir.Stmt) -> list[ir.Variable]:
        found = []
        for stmt in code:
            if isinstance(stmt, ir.Write):
                found.append(stmt.variable)
            elif inner := ir.nested_code(stmt):
                if id(stmt) not in self._inside:
                    self._inside[id(stmt)] = stmt, self.of(*inner)
                found += self._inside[id(stmt)][1]
        return list(dict.fromkeys(found))


@dataclass(frozen=True, slots=True)
class Counted:
    """While `counter < stop`, a loop reads it as `index`, runs `work`, and adds `step` to it."""

    counter: ir.Variable
    stop: ir.Operand
    step: ir.Operand
    index: ir.Value
    work: ir.Code


def counted(loop: ir.Loop, assignments: Assignments) -> Counted | None:
    match loop.head, loop.body[:1], loop.body[-2:]:
        case (
            (ir.Read(now, counter), ir.Compute(going, Op.LT, (tested, stop))),
            (ir.Read(index, read),),
            (ir.Compute(following, Op.ADD, (stepped, step)), ir.Write(written, value)),
        ):
            work = loop.body[1:-2]
            tests = tested is now and stop is not now and going is loop.condition
            steps = read is counter is written and stepped is index and value is following
            if tests and steps and counter not in assignments.of(*work):
                return Counted(counter, stop, step, index, work)
    return None
