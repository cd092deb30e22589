"""Simplifies a kernel in one walk, and then drops the code that this has left dead.

LLVM would find some of this too, but it does not know which values are uniform or what a lane can
be, and on the CPU it sees only vectors and masks. Scalar operations go through `rules.py`. The
rules for variables, memory, collectives and control flow are here.
"""

from dataclasses import replace
from math import gcd

from dpc.gpu import kernel as ir
from dpc.gpu.builder import Val
from dpc.gpu.dead_code import without_dead_code
from dpc.gpu.loops import Assignments, Counted, counted
from dpc.gpu.ranges import WHOLE, Range
from dpc.gpu.rewriter import Rewriter
from dpc.gpu.traverse import map_operands
from dpc.gpu.uniformity import Spread
from dpc.lang.prims import FALSE, TRUE, Const, Op, Prim


def simplify(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=without_dead_code(_Simplifier(kernel).scoped(kernel.body)))


class _Simplifier:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._k = Rewriter(kernel)
        self._facts = self._k.facts
        self._assignments = Assignments()
        self._replaced: dict[ir.Operand, ir.Operand] = {}

    def scoped(self, code: ir.Code, condition: ir.Operand = TRUE, holds: bool = True) -> ir.Code:
        with self._facts.scope(), self._k.nested() as result:
            self._facts.assume(condition, holds)
            self._inline(code)
        return tuple(result)

    def _inline(self, code: ir.Code) -> None:
        for stmt in code:
            self._stmt(stmt)

    def _new(self, operand: ir.Operand) -> ir.Operand:
        if isinstance(operand, Const):
            return operand
        return self._k.settled(self._replaced.get(operand, operand))

    def _stmt(self, stmt: ir.Stmt) -> None:
        k, facts = self._k, self._facts
        match stmt:
            case ir.Compute(target, op, args):
                self._replaced[target] = k.apply(op, tuple(map(self._new, args)), target.prim)
            case ir.Read(target, variable):
                if not (content := facts.contents.get(variable)):
                    k.emit(stmt)
                    facts.ranges[target] = facts.range(variable)
                    facts.learn(facts.contents, variable, content := target)
                self._replaced[target] = content
            case ir.Write(variable, value) | ir.Declare(variable, value):
                if (value := self._new(value)) != facts.contents.get(variable):
                    k.emit(type(stmt)(variable, value))
                    facts.learn(facts.contents, variable, value)
            case ir.Locate(target, coordinate):
                self._replaced[target] = k.locate(coordinate, target.prim).operand
            case ir.If():
                self._branch(stmt)
            case ir.Loop():
                self._loop(stmt)
            case ir.Attempt(body) if ir.may_fail(body):
                k.emit(ir.Attempt(self.scoped(body)))
                self._forget_writes(stmt)
            case ir.Attempt(body):
                self._inline(body)
            case _:
                self._plain(map_operands(stmt, self._new))

    def _plain(self, stmt: ir.Stmt) -> None:
        """Takes a statement with no nested code, whose operands are simplified."""
        k, facts = self._k, self._facts
        if isinstance(stmt, ir.Reading | ir.Writing):
            stmt = self._with_narrow_index(stmt)
        match stmt:
            case ir.Load(target, memory, index, False) if not memory.writable:
                if (memory, index) not in facts.available:
                    k.emit(stmt)
                    facts.learn(facts.available, (memory, index), target)
                self._replaced[target] = facts.available[memory, index]
            case ir.Require(condition):
                if condition != TRUE:
                    k.emit(stmt)
                    facts.assume(condition, True)
            case ir.Shuffle(target):
                self._replaced[target] = self._shuffle(stmt)
            case ir.Ballot(target):
                self._replaced[target] = self._ballot(stmt)
            case _:
                k.emit(stmt)

    def _with_narrow_index(self, access: ir.Reading | ir.Writing) -> ir.Stmt:
        """A vector gathers twice as many elements at a time by 32-bit indices."""
        index = self._k.term(access.index)
        if index.widened and index.range.within(WHOLE[Prim.I32]):
            narrow = index.cast(Prim.I32).operand
            if self._k.uniformity.of(narrow) is Spread.VARYING:
                return replace(access, index=narrow)
        return access

    # Collectives

    def _shuffle(self, stmt: ir.Shuffle) -> ir.Operand:
        k, value, amount = self._k, self._k.term(stmt.value), self._k.term(stmt.amount)
        is_indexed = stmt.route is ir.Route.INDEX
        if value.spread is Spread.UNIFORM or (not is_indexed and amount.range[:2] == (0, 0)):
            return stmt.value
        names_a_lane = is_indexed and amount.range.within(Range(0, k.lanes - 1))
        if names_a_lane and value.spread is Spread.CONSECUTIVE:
            first = value - k.locate(ir.Coordinate.LANE, value.prim)
            if k.uniformity.uniform(first.operand):
                return (first + amount.cast(value.prim)).operand
        k.emit(stmt)
        self._facts.ranges[stmt.target] = value.range
        return stmt.target

    def _ballot(self, stmt: ir.Ballot) -> ir.Operand:
        k, everyone = self._k, (1 << self._k.lanes) - 1
        if k.uniformity.uniform(stmt.condition):
            return Val(k, stmt.condition).choose(k.const(everyone, Prim.U32), 0).operand
        match self._facts.definitions.get(stmt.condition):
            case Op.LT, (lane, limit) if k.coordinates.get(lane) is ir.Coordinate.LANE:
                if k.uniformity.uniform(limit):
                    count = Val(k, limit).max(0).min(k.lanes).cast(Prim.I64)
                    return ((k.const(1) << count) - 1).cast(Prim.U32).operand
        k.emit(stmt)
        self._facts.ranges[stmt.target] = Range(0, everyone)
        return stmt.target

    # Control flow

    def _forget_writes(self, stmt: ir.Stmt) -> None:
        for variable in self._assignments.of(stmt):
            self._facts.learn(self._facts.contents, variable, None)

    def _branch(self, stmt: ir.If) -> None:
        condition = self._new(stmt.condition)
        if isinstance(condition, Const):
            return self._inline(stmt.then if condition.value else stmt.otherwise)
        then = self.scoped(stmt.then, condition)
        otherwise = stmt.otherwise and self.scoped(stmt.otherwise, condition, holds=False)
        self._k.emit(ir.If(condition, then, otherwise))
        self._forget_writes(stmt)

    def _loop(self, loop: ir.Loop) -> None:
        k, facts = self._k, self._facts
        counting = counted(loop, self._assignments)
        bounds = counting and self._bounds(counting)
        if bounds and _runs_once(*bounds):
            return self._inline(loop.head + loop.body)
        self._forget_writes(loop)
        with facts.scope():
            if counting and bounds:
                facts.learn(facts.ranges, counting.counter, _counter_range(*bounds))
            with k.nested() as head:
                self._inline(loop.head)
            condition = self._new(loop.condition)
            body = () if condition == FALSE else self.scoped(loop.body, condition)
        k.emit(ir.Loop(tuple(head), condition, body))

    def _bounds(self, loop: Counted) -> tuple[Range, Range, Range] | None:
        """The start, stop and step of a counter that only rises, and cannot wrap."""
        if not (content := self._facts.contents.get(loop.counter)) or content.prim.is_float:
            return None
        stop, step = (self._facts.range(self._new(x)) for x in (loop.stop, loop.step))
        rises = step.low > 0 and stop.high - 1 + step.high <= WHOLE[content.prim].high
        return (self._facts.range(content), stop, step) if rises else None


def _runs_once(start: Range, stop: Range, step: Range) -> bool:
    return start.high < stop.low and stop.high <= start.low + step.low


def _counter_range(start: Range, stop: Range, step: Range) -> Range:
    modulus = gcd(start.modulus, step.modulus, step.remainder)
    return Range(start.low, max(start.high, stop.high - 1 + step.high), modulus, start.remainder)
