"""Folds constants, shares repeated statements, and drops proved checks and unused code.

Fusion counts the uses of each array, so it needs a program in which all of them are real.
"""

from dataclasses import replace
from itertools import compress

from dpc.flatten.algebra import reduce_op
from dpc.lang import core
from dpc.lang.core import Atom, Body, Exp, Lambda, Stmt, Var
from dpc.lang.prims import TRUE, Const, Op, i64
from dpc.lang.traverse import operands, rebuild, transform, variables

_SHARED = (core.Apply, core.Size, core.Index, core.Slice, core.Transpose, core.Flatten, core.Check)


def simplify(program: core.Program) -> core.Program:
    return transform(program, lambda code: _prune_code(_Folder().code(code), set()))


class _Folder:
    def __init__(self) -> None:
        self._renamed: dict[Var, Atom] = {}
        self._definitions: dict[Var, Exp] = {}
        self._available: dict[object, tuple[Var, ...]] = {}  # Those of the innermost code last.
        self._counts: dict[Atom, Atom] = {}  # For each index, the count that it is below.

    def code(self, code: Lambda) -> Lambda:
        outer = len(self._available)
        stmts: list[Stmt] = []
        results = self._splice(code.body, stmts)
        while len(self._available) > outer:
            self._available.popitem()
        return Lambda(code.params, Body(tuple(stmts), results))

    def _atom(self, atom: Atom) -> Atom:
        return self._renamed.get(atom, atom) if isinstance(atom, Var) else atom

    def _splice(self, body: Body, stmts: list[Stmt]) -> tuple[Atom, ...]:
        for stmt in body.stmts:
            self._renamed.update(zip(stmt.targets, self._stmt(stmt, stmts), strict=True))
        return tuple(map(self._atom, body.results))

    def _stmt(self, stmt: Stmt, stmts: list[Stmt]) -> tuple[Atom, ...]:
        match stmt.exp:
            case core.If(condition, then, otherwise):
                if isinstance(known := self._atom(condition), Const):
                    return self._splice(then if known.value else otherwise, stmts)
            case core.For(count, _, code):
                self._counts[code.params[0]] = self._atom(count)
            case exp if isinstance(exp, core.Parallel):
                self._counts[exp.element.params[0]] = self._atom(exp.count)
        exp = rebuild(stmt.exp, self._atom, self.code)
        if (results := self._known(exp, stmt.targets)) is not None:
            return results
        if isinstance(exp, _SHARED):
            key = exp, tuple(target.type for target in stmt.targets)
            if (earlier := self._available.setdefault(key, stmt.targets)) is not stmt.targets:
                return earlier
        self._definitions.update(dict.fromkeys(stmt.targets, exp))
        stmts.append(replace(stmt, exp=exp))
        return stmt.targets

    def _known(self, exp: Exp, targets: tuple[Var, ...]) -> tuple[Atom, ...] | None:
        match exp:
            case core.Check(values, condition) if condition == TRUE:
                return values
            case core.Apply(Op.LT, (index, count)) if self._counts.get(index) == count:
                return (TRUE,)
            case core.Apply(Op.LE, (Const(0), Var() as x)) if self._is_natural(x):
                return (TRUE,)
            case core.Apply(op, args):
                reduced = reduce_op(op, args, [arg.prim for arg in args], targets[0].prim)
                return None if reduced is None else (reduced,)
            case core.Size(array, 0):
                match self._definitions.get(array):
                    case core.Tabulate(count) | core.Scan(count) | core.Slice(_, _, count):
                        return (count,)
                    case core.Constant(elements) | core.Stack(elements):
                        return (i64(len(elements)),)
            case core.Index(array, Const(int(at))):
                table = self._definitions.get(array)
                if isinstance(table, core.Constant) and 0 <= at < len(table.values):
                    return (Const(table.values[at], array.prim),)
        return None

    def _is_natural(self, var: Var) -> bool:
        return var in self._counts or isinstance(self._definitions.get(var), core.Size)


def _prune_code(code: Lambda, live: set[Var]) -> Lambda:
    """Removes what the results do not depend on, and adds the rest's variables to `live`."""
    live.update(variables(code.body.results))
    kept = []
    for stmt in reversed(code.body.stmts):
        if any(target in live for target in stmt.targets):
            stmt = _narrow(stmt, [target in live for target in stmt.targets])
            exp = rebuild(stmt.exp, lambda atom: atom, lambda inner: _prune_code(inner, live))
            live.update(operands(exp))
            kept.append(replace(stmt, exp=exp))
    return Lambda(code.params, Body(tuple(reversed(kept)), code.body.results))


def _narrow(stmt: Stmt, wanted: list[bool]) -> Stmt:
    """Drops the unwanted results of a statement whose results do not depend on one another."""

    def pick(body: Body, fixed: int = 0) -> Body:
        return Body(body.stmts, tuple(compress(body.results, [True] * fixed + wanted)))

    exp: Exp
    match stmt.exp:
        case core.Check(values) as check:
            exp = replace(check, values=tuple(compress(values, wanted)))
        case core.If(condition, then, otherwise):
            exp = core.If(condition, pick(then), pick(otherwise))
        case core.Tabulate(_, element, shapes) | core.Filter(_, element, shapes) as producer:
            element = Lambda(element.params, pick(element.body, isinstance(producer, core.Filter)))
            exp = replace(producer, element=element, shapes=tuple(compress(shapes, wanted)))
        case _:
            return stmt
    return replace(stmt, targets=tuple(compress(stmt.targets, wanted)), exp=exp)
