"""Turns terms into scalar code, each in the outermost scope that can compute it."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence

from dpc.flatten.terms import Assert, Choice, Form, Load, Loop, Pick, Sum, Term
from dpc.lang import core
from dpc.lang.core import Atom, Body, Exp, Stmt, Type, Var
from dpc.lang.errors import InvalidIR, Span
from dpc.lang.prims import Const, Op, Prim, i64


def scalar_var(prim: Prim, name: str = "t") -> Var:
    return Var(name, Type(prim))


class Scope:
    """A list of statements, in which some binders have values."""

    def __init__(self, parent: Scope | None, bound: Mapping[Term, Var], span: Span) -> None:
        self.parent = parent
        self.span = span
        self.known: MutableMapping[Term, Sequence[Atom]] = {b: [var] for b, var in bound.items()}
        self._binders = frozenset(bound)
        self._stmts: list[Stmt] = []

    def accepts(self, term: Term) -> bool:
        """Whether an inner scope may leave a term to this one."""
        return True

    def emit(self, stmt: Stmt) -> None:
        self._stmts.append(stmt)

    @property
    def stmts(self) -> tuple[Stmt, ...]:
        return tuple(self._stmts)

    def body(self, results: Sequence[Term]) -> Body:
        atoms = self.atoms(results)
        return Body(self.stmts, atoms)

    def atom(self, term: Term) -> Atom:
        return self.place(term)[0]

    def atoms(self, terms: Sequence[Term]) -> tuple[Atom, ...]:
        return tuple([self.atom(term) for term in terms])

    def place(self, term: Term) -> Sequence[Atom]:
        if isinstance(term.head, Const | Var):
            return [term.head]
        if self.parent and self._hoists(term):
            return self.parent.place(term)
        if term not in self.known:
            self.known[term] = self._compute(term)
        return self.known[term]

    def _hoists(self, term: Term) -> bool:
        return bool(
            self.parent and term.free.isdisjoint(self._binders) and self.parent.accepts(term)
        )

    def _bind(self, exp: Exp, prims: Sequence[Prim], span: Span | None = None) -> Sequence[Atom]:
        targets = tuple(map(scalar_var, prims))
        self.emit(Stmt(targets, exp, span or self.span))
        return targets

    def _compute(self, term: Term) -> Sequence[Atom]:
        args = term.args
        match term.head:
            case Op() as op:
                return self._bind(core.Apply(op, self.atoms(args)), [term.prim])
            case Sum():
                return [self._sum(term)]
            case Load(buffer):
                return self._bind(core.Index(buffer, self.atom(args[0])), [term.prim])
            case Form.GUARDED:
                for assertion in term.needs[1:]:
                    self.place(assertion)
                return self.place(args[0])
            case Form.FORCED:
                return self.place(args[0])
            case Assert(message, span):
                condition, *shown = self.atoms(args)
                parts = tuple(shown.pop(0) if part is None else part for part in message)
                return self._bind(core.Check((), condition, parts), [], span)
            case Pick(number):
                return [self.place(args[0])[number]]
            case Choice(token):
                condition, middle = self.atom(args[0]), len(args) // 2 + 1
                arms = args[1:middle], args[middle:]
                bound = {token: scalar_var(token.prim)}
                then, otherwise = (Scope(self, bound, self.span).body(arm) for arm in arms)
                return self._bind(core.If(condition, then, otherwise), [r.prim for r in arms[0]])
            case Loop(token, state, counted):
                start = self.atoms(args[: 1 + len(state)])
                bound = {binder: scalar_var(binder.prim) for binder in (token, *state)}
                body = Scope(self, bound, self.span).body(args[1 + len(state) :])
                step = core.Lambda(tuple(bound.values())[not counted :], body)
                loop = (
                    core.For(start[0], start[1:], step) if counted else core.While(start[1:], step)
                )
                return self._bind(loop, [binder.prim for binder in state])
        raise InvalidIR(f"{term.head} has no value here")

    def _sum(self, term: Term) -> Atom:
        """Adds up the part that does not vary here first, so that an outer scope can do it."""
        summands, constant = term.summands()
        steady = {part: factor for part, factor in summands.items() if self._hoists(part)}
        steady = {} if steady == summands else steady
        total = self.atom(term.table.sum(steady.items(), constant))
        for part, factor in sorted(summands.items(), key=lambda item: item[1] < 0):
            if part not in steady:
                value = self.atom(part)
                if factor not in (1, -1):
                    value = self._integer(Op.MUL, value, i64(factor))
                op = Op.SUB if factor == -1 else Op.ADD
                total = (
                    value if (op, total) == (Op.ADD, i64(0)) else self._integer(op, total, value)
                )
        return total

    def _integer(self, op: Op, left: Atom, right: Atom) -> Atom:
        return self._bind(core.Apply(op, (left, right)), [Prim.I64])[0]
