"""What the simplifier knows at one point of a kernel. All of it holds of the running threads."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from dpc.gpu import kernel as ir
from dpc.gpu.ranges import WHOLE, Range, exactly, of_constant
from dpc.lang.prims import FALSE, TRUE, Const, Op, Prim

Key = TypeVar("Key")
Entry = TypeVar("Entry")
Expression = tuple[Op, tuple[ir.Operand, ...]]

_ABSENT = object()


class Facts:
    """A table that is changed by `learn` is put back when the scope ends."""

    def __init__(self) -> None:
        self.definitions: dict[ir.Operand, Expression] = {}
        self.ranges: dict[ir.Value | ir.Variable, Range] = {}
        self.available: dict[Hashable, ir.Operand] = {}  # By what would compute them again.
        self.contents: dict[ir.Variable, ir.Operand | None] = {}
        # What a condition was before a rule rewrote it, which may tell more about its operands.
        self.originals: dict[ir.Operand, Expression] = {}
        self._undo: list[tuple[dict[Any, Any], Any, Any]] = []

    def learn(self, table: dict[Key, Entry], key: Key, entry: Entry) -> None:
        self._undo.append((table, key, table.get(key, _ABSENT)))
        table[key] = entry

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self._undo = self._undo, []
        yield
        for table, key, entry in reversed(self._undo):
            if entry is _ABSENT:
                del table[key]
            else:
                table[key] = entry
        self._undo = outer

    def range(self, item: ir.Operand | ir.Variable) -> Range:
        if isinstance(item, Const):
            return of_constant(item)
        return self.ranges.get(item) or WHOLE[item.prim]

    def assume(self, condition: ir.Operand, holds: bool) -> None:
        pending = [(condition, holds)]
        while pending:
            condition, holds = pending.pop()
            if isinstance(condition, Const) or not self.range(condition).modulus:
                continue
            self.learn(self.ranges, condition, exactly(int(holds)))
            for expression in self.definitions.get(condition), self.originals.get(condition):
                match expression:
                    case Op.NOT, (opposite,):
                        pending.append((opposite, not holds))
                    case (Op.AND | Op.OR) as op, parts if holds == (op is Op.AND):
                        pending += [(part, holds) for part in parts]
                    case op, (left, right) if left.prim.is_integer:
                        self._compare(op, left, right, holds)

    def _compare(self, op: Op, left: ir.Operand, right: ir.Operand, holds: bool) -> None:
        if op in (Op.LT, Op.LE):
            lesser, greater = (left, right) if holds else (right, left)
            self._order(lesser, greater, strictly=holds == (op is Op.LT))
            # A loop often stops at the nearer of two limits, and a check asks about one of them.
            match self.definitions.get(greater):
                case Op.MIN, limits:
                    for limit in limits:
                        self._order(lesser, limit, strictly=holds == (op is Op.LT))
        elif holds == (op is Op.EQ):
            self._order(left, right, strictly=False)
            self._order(right, left, strictly=False)

    def _order(self, lesser: ir.Operand, greater: ir.Operand, strictly: bool) -> None:
        below, above = self.range(lesser), self.range(greater)
        if isinstance(lesser, ir.Value):
            self.learn(self.ranges, lesser, below.clipped(below.low, above.high - strictly))
        if isinstance(greater, ir.Value):
            self.learn(self.ranges, greater, above.clipped(below.low + strictly, above.high))
        for op, converse in [(Op.LE, Op.LT), (Op.LT, Op.LE)][: 1 + strictly]:
            self.learn(self.available, (op, (lesser, greater), Prim.BOOL), TRUE)
            self.learn(self.available, (converse, (greater, lesser), Prim.BOOL), FALSE)
