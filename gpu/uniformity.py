"""Finds how each value varies across the lanes of a warp.

The CPU keeps uniform values scalar and turns consecutive indices into vector accesses. On either
target, a shuffle is legal only where no varying condition holds lanes back.
"""

from collections import defaultdict
from enum import Enum, auto

from dpc.gpu import kernel as ir
from dpc.lang.prims import Const, Op


class Spread(Enum):
    UNIFORM = auto()  # The same in all lanes that are running.
    CONSECUTIVE = auto()  # A uniform value plus the lane, wrapping.
    VARYING = auto()


class Uniformity:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._spreads: dict[ir.Value, Spread] = {}
        self._varying: set[ir.Variable] = set()
        self._declared_at: dict[ir.Variable, int] = defaultdict(int)
        # A variable is taken as uniform until a write shows otherwise.
        known = -1
        while kernel.lanes > 1 and known < len(self._varying):
            known = len(self._varying)
            self._visit(kernel.body, 0)

    def of(self, item: ir.Operand | ir.Variable) -> Spread:
        if isinstance(item, ir.Variable):
            return Spread.VARYING if item in self._varying else Spread.UNIFORM
        if isinstance(item, Const):
            return Spread.UNIFORM
        return self._spreads.get(item, Spread.UNIFORM)

    def uniform(self, *items: ir.Operand | ir.Variable) -> bool:
        return all(self.of(item) is Spread.UNIFORM for item in items)

    def _visit(self, code: ir.Code, divergence: int) -> None:
        """`divergence` counts the enclosing constructs that only some lanes may be in."""
        for stmt in code:
            match stmt:
                case ir.Declare(variable, value) | ir.Write(variable, value):
                    if isinstance(stmt, ir.Declare):
                        self._declared_at[variable] = divergence
                    if divergence > self._declared_at[variable] or not self.uniform(value):
                        self._varying.add(variable)
                case ir.If(condition, first, second) | ir.Loop(first, condition, second):
                    if isinstance(stmt, ir.Loop) and self.uniform(condition):
                        self._visit(first, divergence)
                        first = () if self.uniform(condition) else first
                    self._visit(first + second, divergence + (not self.uniform(condition)))
                case ir.Attempt(body):
                    self._visit(body, divergence + ir.may_fail(body))
                case ir.Compute(target):
                    self._spreads[target] = self._computed(stmt)
                case ir.Locate(target, ir.Coordinate.LANE | ir.Coordinate.THREAD):
                    self._spreads[target] = Spread.CONSECUTIVE
                case ir.Read(target, source) | ir.Load(target, _, source):
                    self._mark(target, self.uniform(source))
                case ir.Aligned(target, _, index):
                    self._mark(target, self.uniform(index))
                case ir.LoadBlock(targets, _, index):
                    for target in targets:
                        self._mark(target, self.uniform(index))
                case ir.Peek(target) | ir.Atomic(target) | ir.CompareSwap(target):
                    self._mark(target, False)
                case ir.Shuffle(target, route, value, amount):
                    broadcast = route is ir.Route.INDEX and self.uniform(amount)
                    self._mark(target, broadcast or self.uniform(value))

    def _mark(self, target: ir.Value, uniform: bool) -> None:
        self._spreads[target] = Spread.UNIFORM if uniform else Spread.VARYING

    def _computed(self, stmt: ir.Compute) -> Spread:
        if self.uniform(*stmt.args):
            return Spread.UNIFORM
        source, target = stmt.args[0].prim, stmt.target.prim
        match stmt.op, *map(self.of, stmt.args):
            case Op.ADD | Op.SUB, Spread.CONSECUTIVE, Spread.UNIFORM:
                return Spread.CONSECUTIVE
            case Op.ADD, Spread.UNIFORM, Spread.CONSECUTIVE:
                return Spread.CONSECUTIVE
            # Widening would tear apart a run that has wrapped.
            case Op.CAST, Spread.CONSECUTIVE if target.is_integer and target.size <= source.size:
                return Spread.CONSECUTIVE
        return Spread.VARYING
