"""Restates, outside a block, a size that was computed inside it.

This decides whether a `map` gives regular rows: it does if their size is the same for all.
"""

from dpc.lang import core, traverse
from dpc.lang.core import Atom, Var
from dpc.lang.elaborate.builder import Block, Builder
from dpc.lang.overflow import Growth
from dpc.lang.prims import Op, Prim, i64


def restate(b: Builder, size: Atom) -> Atom | None:
    """The size by arithmetic on what is in scope. Of its checks, only those of overflow remain."""
    if b.in_scope(size):
        return size
    restater = _Restater(b)
    if (restated := restater.size(size)) is None:
        return None
    for op, *operands in b.sizes.growths_behind(size, b.in_scope):
        first, second = map(restater.size, operands)
        if first and second:
            (restated,) = b.if_fits(Growth(op, first, second), [restated])
    return restated


class _Restater:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._factors: dict[int, Atom | None] = {}

    def size(self, size: Atom) -> Atom | None:
        restated = self.atom(size)
        return restated and self._b.clamp(restated)

    def atom(self, atom: Atom) -> Atom | None:
        b = self._b
        if b.in_scope(atom):
            return atom
        total: Atom = i64(0)
        for factors, coefficient in b.sizes.polynomial(atom):
            product: Atom = i64(coefficient)
            for factor in factors:
                if factor not in self._factors:
                    self._factors[factor] = self._factor(factor)
                value = self._factors[factor]
                if value is None or atom.prim is not Prim.I64:
                    return value  # Other types have no arithmetic here, and so one factor.
                product = b.apply(Op.MUL, product, value)
            total = b.apply(Op.ADD, total, product)
        return total

    def _factor(self, factor: int) -> Atom | None:
        b = self._b
        holders = b.sizes.factors[factor]
        if (holder := next(filter(b.in_scope, holders), None)) is not None:
            return holder
        var = holders[0]
        exp = b.sizes.definitions.get(var) if isinstance(var, Var) else None
        if not isinstance(exp, core.Apply):
            return None
        args = [restated for arg in exp.args if (restated := self.atom(arg)) is not None]
        if len(args) < len(exp.args):
            return None
        return b.emit(core.Apply(exp.op, tuple(args)), [core.type_of(var)])[0]


def recompute(b: Builder, size: Atom, block: Block, count: Atom) -> Atom | None:
    """The size by a copy of the statements that give it, if the block's parameters play no part.

    They may fail, so they run only if the block does: if `count` is not 0.
    """
    needed = set(traverse.variables([size]))
    stmts = []
    for stmt in reversed(block.stmts):
        if needed.intersection(stmt.targets):
            if isinstance(stmt.exp, core.Size):
                return None  # The size is existential, so the rows are ragged by their type.
            needed.difference_update(stmt.targets)
            needed.update(traverse.used_by(stmt.exp))
            stmts.append(stmt)
    if not all(map(b.in_scope, needed)):
        return None
    copy = traverse.substitute(core.Body(tuple(reversed(stmts)), (size,)), {})
    exp = core.If(b.apply(Op.LT, i64(0), count), copy, core.Body((), (i64(0),)))
    return b.sizes.counted(b.emit(exp, [core.Type(Prim.I64)])[0])
