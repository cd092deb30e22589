"""Emits core statements into nested blocks."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from dpc.lang import core
from dpc.lang.core import Atom, Var, type_of
from dpc.lang.elaborate.sizes import Sizes, wrap
from dpc.lang.elaborate.values import (
    Array,
    Function,
    Layout,
    Rows,
    Value,
    leaf_dims,
    leaf_types,
)
from dpc.lang.errors import CompileError, Span
from dpc.lang.overflow import Growth
from dpc.lang.prims import FALSE, TRUE, Const, Op, Prim, i64, result_prim
from dpc.lang.syntax.tree import Unsized
from dpc.lang.traverse import variables
from dpc.lang.types.terms import ANY

Message = tuple[str | Atom, ...]

# Statements and inlined calls, together. About five seconds and 200 MB of elaboration.
MAX_WORK = 200_000

# Only what sizes and `match` need is folded here; the simplifier does the rest.
_FOLDS: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MAX: max,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
}
_IDENTITIES = {Op.ADD: i64(0), Op.SUB: i64(0), Op.MUL: i64(1), Op.AND: TRUE, Op.OR: FALSE}
_ABSORBING = {Op.AND: FALSE, Op.OR: TRUE}


@dataclass(eq=False)
class Block:
    params: list[Var] = field(default_factory=list)
    stmts: list[core.Stmt] = field(default_factory=list)

    def body(self, results: Sequence[Atom]) -> core.Body:
        return core.Body(tuple(self.stmts), tuple(results))

    def code(self, results: Sequence[Atom]) -> core.Lambda:
        return core.Lambda(tuple(self.params), self.body(results))


class Builder:
    def __init__(self, span: Span) -> None:
        self.span = span  # The innermost expression of the user's that is being evaluated.
        self._program = span.source
        self.unsafe = False
        self.work = 0
        self.skipped = 0  # The part of the work that was only forecast.
        self.array_operations = 0
        self.sizes = Sizes()
        self.prologue = Block()  # Holds the program's constants.
        self._open = [self.prologue]
        self._homes: dict[Var, Block] = {}

    @contextmanager
    def block(self, block: Block | None = None) -> Iterator[Block]:
        """Emits into a new block, or again into a given one."""
        self._open.append(block or Block())
        try:
            yield self._open[-1]
        finally:
            self._open.pop()

    @contextmanager
    def in_prologue(self) -> Iterator[None]:
        outer, self._open = self._open, [self.prologue]
        try:
            with self.safety(unsafe=False):
                yield
        finally:
            self._open = outer

    @contextmanager
    def safety(self, unsafe: bool) -> Iterator[None]:
        outer, self.unsafe = self.unsafe, unsafe
        try:
            yield
        finally:
            self.unsafe = outer

    @contextmanager
    def attributed(self, attribute: str) -> Iterator[None]:
        """Gives an attribute to the last array operation or loop that is emitted here."""
        stmts = self._open[-1].stmts
        first = len(stmts)
        yield
        if attribute not in core.ATTRIBUTES:
            return
        for number in reversed(range(first, len(stmts))):
            if isinstance(stmts[number].exp, core.Parallel | core.For | core.While):
                stmts[number] = replace(stmts[number], attribute=attribute)
                break

    @property
    def depth(self) -> int:
        return len(self._open)

    @property
    def emitted(self) -> int:
        """The number of statements in the current block."""
        return len(self._open[-1].stmts)

    def retract(self, emitted: int) -> None:
        """Takes back the later statements of the current block."""
        stmts = self._open[-1].stmts
        while len(stmts) > emitted:
            for target in stmts.pop().targets:
                del self._homes[target]

    def is_imported(self, span: Span) -> bool:
        return span.source is not self._program

    @property
    def call_site(self) -> Span:
        """The innermost expression of the program's own file that is being evaluated."""
        return self.span.caller or self.span

    def move_to(self, span: Span | None) -> None:
        if span and self.is_imported(span):
            span = Span(span.source, span.start, span.end, self.call_site)
        self.span = span or self.span

    def in_scope(self, atom: Atom) -> bool:
        return isinstance(atom, Const) or self._homes.get(atom) in self._open

    @property
    def is_too_large(self) -> bool:
        """A forecast counts only by half, as it has lost sizes that might have saved checks."""
        return self.work - self.skipped // 2 > MAX_WORK

    def spend(self) -> None:
        self.work += 1
        if self.work > MAX_WORK and self.is_too_large:
            problem = f"the program is too large: it expands to over {MAX_WORK:,} operations"
            raise CompileError(problem, self.span)

    def _variable(self, name: str, type: core.Type) -> Var:
        var = Var(name, type)
        self._homes[var] = self._open[-1]
        return var

    def parameter(self, name: str, type: core.Type) -> Var:
        var = self._variable(name, type)
        self._open[-1].params.append(var)
        return var

    def parameters(self, name: str, layout: Layout) -> Value:
        return self.assemble(layout, [self.parameter(name, type) for type in leaf_types(layout)])

    def emit(self, exp: core.Exp, types: Sequence[core.Type]) -> tuple[Var, ...]:
        self.spend()
        self.array_operations += isinstance(exp, core.Parallel)
        name = str(exp.op) if isinstance(exp, core.Apply) else type(exp).__name__.lower()
        targets = tuple([self._variable(name, type) for type in types])
        self._open[-1].stmts.append(core.Stmt(targets, exp, self.span))
        if isinstance(exp, core.Apply | core.Index):
            self.sizes.define(targets[0], exp)
        return targets

    def value(self, exp: core.Exp, layout: Layout) -> Value:
        return self.assemble(layout, self.emit(exp, leaf_types(layout)))

    def assemble(self, layout: Layout, leaves: Sequence[Atom]) -> Value:
        """The value that has these leaves. Sizes that the layout lacks are read from them."""
        match layout:
            case Prim():
                return leaves[0]
            case Function():
                return layout
            case dict():
                return {k: self.assemble(part, own) for k, part, own in split(layout, leaves)}
            case Rows(size, row):
                arrays = tuple([leaf for leaf in leaves if isinstance(leaf, Var)])
                length = self.size(arrays[0], 0) if isinstance(size, Unsized) else size
                return Array(length, self._measure(row, arrays, 1), arrays)

    def _measure(self, layout: Layout, leaves: Sequence[Var], axis: int) -> Layout:
        match layout:
            case Rows(size, row):
                size = self.size(leaves[0], axis) if size is ANY else size
                return Rows(size, self._measure(row, leaves, axis + 1))
            case dict():
                return {k: self._measure(part, own, axis) for k, part, own in split(layout, leaves)}
            case _:
                return layout

    def size(self, array: Var, axis: int) -> Atom:
        return self.sizes.counted(self.emit(core.Size(array, axis), [core.Type(Prim.I64)])[0])

    # Scalars

    def apply(self, op: Op, *args: Atom) -> Atom:
        prim = result_prim(op, tuple([arg.prim for arg in args]))
        match args:
            case Const(int(a)), Const(int(b)) if op in _FOLDS:
                value = _FOLDS[op](a, b)
                return Const(wrap(value, prim), prim)
            case a, b if op in _IDENTITIES:
                if _ABSORBING.get(op) in args:
                    return _ABSORBING[op]
                if b == _IDENTITIES[op] or (a == _IDENTITIES[op] and op is not Op.SUB):
                    return a if b == _IDENTITIES[op] else b
            case Const(condition), a, b if op is Op.SELECT:
                return a if condition else b
        return self.emit(core.Apply(op, args), [core.Type(prim)])[0]

    def cast(self, atom: Atom, prim: Prim, op: Op = Op.CAST) -> Atom:
        if atom.prim is prim:
            return atom
        if isinstance(atom, Const) and atom.prim.is_integer and prim.is_integer:
            return Const(wrap(int(atom.value), prim), prim)
        return self.emit(core.Apply(op, (atom,)), [core.Type(prim)])[0]

    def all(self, *conditions: Atom) -> Atom:
        result: Atom = TRUE
        for condition in conditions:
            result = self.apply(Op.AND, result, condition)
        return result

    def monoid(self, op: Op, neutral: Const) -> core.Monoid:
        """The operation has to be commutative."""
        with self.block() as block:
            operands = [self.parameter(name, core.Type(neutral.prim)) for name in "ab"]
            result = self.apply(op, *operands)
        return core.Monoid(block.code([result]), (neutral,), commutative=True)

    # Checks

    def check(
        self, values: Sequence[Atom], condition: Callable[[], Atom], message: Message
    ) -> tuple[Atom, ...]:
        """The values, now depending on a check. Its condition is not even emitted if unsafe."""
        holds = TRUE if self.unsafe else condition()
        if holds == TRUE or not values:
            return tuple(values)
        exp = core.Check(tuple(values), holds, message)
        checked = self.emit(exp, [type_of(value) for value in values])
        for new, old in zip(checked, values, strict=True):
            self.sizes.equate(new, old)
        return checked

    def count(self, atom: Atom) -> Atom:
        """A size for a new array."""
        if self.sizes.is_count(atom):
            return atom
        message = ("an array cannot have the negative size ", atom)
        (checked,) = self.check([atom], lambda: self.apply(Op.LE, i64(0), atom), message)
        return self.sizes.counted(checked)

    def grow(self, growth: Growth, leaves: Sequence[Var]) -> tuple[Atom, list[Var]]:
        """A size for the arrays that some leaves will become, and the leaves, once it fits."""
        size, *checked = self.if_fits(growth, [self.apply(*growth), *leaves])
        return size, variables(checked)

    def if_fits(self, growth: Growth, values: Sequence[Atom]) -> Sequence[Atom]:
        """The values, of which the first is a size, now depending on another not overflowing."""
        op, first, second = growth
        known = [int(atom.value) for atom in (first, second) if isinstance(atom, Const)]
        is_sure = len(known) == 2 and _FOLDS[op](*known) < 2**63
        if not (is_sure or 0 in known or _IDENTITIES[op] in (first, second)):
            values = self.check(values, lambda: growth.fits(self.apply), growth.message)
            if isinstance(values[0], Var) and not self.unsafe:
                self.sizes.growths[values[0]] = growth
        self.sizes.counted(values[0])
        return values

    def clamp(self, atom: Atom) -> Atom:
        """A size for rows that may not exist, where a negative one must not be an error."""
        if self.sizes.is_count(atom):
            return atom
        return self.sizes.counted(self.apply(Op.MAX, i64(0), atom))


Leaf = TypeVar("Leaf", bound=Atom)


def split(
    fields: dict[str, Layout], leaves: Sequence[Leaf]
) -> Iterator[tuple[str, Layout, Sequence[Leaf]]]:
    """Each field of a record, with its own leaves."""
    start = 0
    for label, layout in fields.items():
        end = start + sum(1 for _ in leaf_dims(layout))
        yield label, layout, leaves[start:end]
        start = end
