"""Finds which indices are a constant distance apart, by writing each as a linear form."""

from collections import Counter

from dpc.gpu import kernel as ir
from dpc.lang.prims import Const, Op, Prim

# A sum of multiples of values, in the order in which the kernel first uses them in an index.
Terms = tuple[tuple[ir.Value, int], ...]
Linear = tuple[Terms, int]

# Larger factors and offsets are left alone, so that no arithmetic on them can wrap.
_LIMIT = 1 << 31


class Contiguity:
    def __init__(self, code: ir.Code) -> None:
        self._definitions: dict[ir.Value, ir.Compute] = {}
        self._forms: dict[ir.Value, Linear] = {}
        self._order: dict[ir.Value, int] = {}
        self.add(code)

    def add(self, code: ir.Code) -> None:
        computed = (stmt for stmt in ir.walk(code) if isinstance(stmt, ir.Compute))
        self._definitions.update((s.target, s) for s in computed if s.target.prim is Prim.I64)

    def of(self, index: ir.Operand) -> Linear:
        """An index as a sum of terms and a constant. Only i64 arithmetic is looked into."""
        if isinstance(index, Const):
            return (), int(index.value)
        if index not in self._forms:
            self._order[index] = len(self._order)
            self._forms[index] = self._expand(index) or (((index, 1),), 0)
        return self._forms[index]

    def _expand(self, value: ir.Value) -> Linear | None:
        match self._definitions.get(value):
            case ir.Compute(_, Op.ADD, (left, right)):
                return self._sum((left, 1), (right, 1))
            case ir.Compute(_, Op.SUB, (left, right)):
                return self._sum((left, 1), (right, -1))
            case ir.Compute(_, Op.MUL, (Const(factor), other) | (other, Const(factor))):
                return self._sum((other, int(factor)))
        return None

    def _sum(self, *parts: tuple[ir.Operand, int]) -> Linear | None:
        factors: Counter[ir.Value] = Counter()
        constant = 0
        for operand, scale in parts:
            terms, offset = self.of(operand)
            factors.update({value: scale * factor for value, factor in terms})
            constant += scale * offset
        if any(abs(number) > _LIMIT for number in (constant, *factors.values())):
            return None
        values = sorted(factors, key=self._order.__getitem__)
        return tuple((value, factors[value]) for value in values if factors[value]), constant
