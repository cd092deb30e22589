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


_UNIFORM, _CONSECUTIVE, _VARYING = Spread  # Much faster to look up than members.


class Uniformity:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._has_lanes = kernel.lanes > 1
        self._spreads: dict[ir.Value | ir.Variable, Spread] = {}
        self._declared_at: dict[ir.Variable, int] = defaultdict(int)
        # A variable is taken as uniform until a write shows otherwise. If it has been read by
        # then, the walk has to be repeated.
        self._read: set[ir.Variable] = set()
        self._stale = self._has_lanes
        while self._stale:
            self._stale = False
            self._visit(kernel.body, 0)

    def of(self, item: ir.Operand | ir.Variable) -> Spread:
        return _UNIFORM if isinstance(item, Const) else self._spreads.get(item, _UNIFORM)

    def uniform(self, *items: ir.Operand | ir.Variable) -> bool:
        return all(self.of(item) is _UNIFORM for item in items)

    def of_result(self, stmt: ir.Compute) -> Spread:
        spreads = tuple(map(self.of, stmt.args))
        if _VARYING in spreads:
            return _VARYING
        if _CONSECUTIVE not in spreads:
            return _UNIFORM
        source, target = stmt.args[0].prim, stmt.target.prim
        match stmt.op, *spreads:
            case Op.ADD | Op.SUB, Spread.CONSECUTIVE, Spread.UNIFORM:
                return _CONSECUTIVE
            case Op.ADD, Spread.UNIFORM, Spread.CONSECUTIVE:
                return _CONSECUTIVE
            # Widening would tear apart a run that has wrapped.
            case Op.CAST, Spread.CONSECUTIVE if target.is_integer and target.size <= source.size:
                return _CONSECUTIVE
        return _VARYING

    def note(self, stmt: ir.Stmt) -> None:
        """Takes in the values that a statement binds. A pass may call it for those it adds."""
        match stmt:
            case ir.Compute(target):
                self._spreads[target] = self.of_result(stmt)
            case ir.Read(target, variable):
                self._read.add(variable)
                self._spreads[target] = self.of(variable)
            case ir.Load(target, _, index) | ir.Aligned(target, _, index):
                self._mark(target, self.uniform(index))
            case ir.Locate(target, ir.Coordinate.LANE | ir.Coordinate.THREAD) if self._has_lanes:
                self._spreads[target] = _CONSECUTIVE
            case ir.LoadBlock(targets, _, index):
                for target in targets:
                    self._mark(target, self.uniform(index))
            case ir.Peek(target) | ir.Atomic(target) | ir.CompareSwap(target):
                self._mark(target, not self._has_lanes)
            case ir.Shuffle(target, route, value, amount):
                broadcast = route is ir.Route.INDEX and self.uniform(amount)
                self._mark(target, broadcast or self.uniform(value))

    def _visit(self, code: ir.Code, divergence: int) -> None:
        """`divergence` counts the enclosing constructs that only some lanes may be in."""
        for stmt in code:
            match stmt:
                case ir.Compute() | ir.Read():
                    self.note(stmt)
                case ir.Declare(variable, value) | ir.Write(variable, value):
                    if isinstance(stmt, ir.Declare):
                        self._declared_at[variable] = divergence
                    is_diverged = divergence > self._declared_at[variable]
                    if is_diverged or variable.per_lane or not self.uniform(value):
                        self._stale |= variable in self._read and self.uniform(variable)
                        self._spreads[variable] = _VARYING
                case ir.If(condition, first, second) | ir.Loop(first, condition, second):
                    if isinstance(stmt, ir.Loop) and self.uniform(condition):
                        self._visit(first, divergence)
                        first = () if self.uniform(condition) else first
                    self._visit(first + second, divergence + (not self.uniform(condition)))
                case ir.Attempt(body):
                    self._visit(body, divergence + ir.may_fail(body))
                case _:
                    self.note(stmt)

    def _mark(self, target: ir.Value, uniform: bool) -> None:
        self._spreads[target] = _UNIFORM if uniform else _VARYING
