"""Scalars that have not been placed in any kernel yet.

A *term* is a node in a graph of pure scalar operations. Equal terms are one object, and i64 sums
are kept in a normal form, so `offsets[row] + (position - offsets[row])` just is `position`. That
is how segment structure cancels out instead of being stored.

A term runs in the outermost place where its *binders* have values. One that may fail or trap is
held back by *guards*: assertions, which must run before it, and pins, which are not evaluated
and only tie it to the binders that they mention.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from dpc.flatten.algebra import reduce_op
from dpc.lang.core import Atom, Var
from dpc.lang.errors import Span
from dpc.lang.prims import COMMUTATIVE, FALSE, TRUE, Const, Op, Prim, i64, result_prim


@dataclass(frozen=True, slots=True, eq=False)
class Binder:
    """An index, a loop's state, an operator's parameter, or the token of an arm or a loop body."""


@dataclass(frozen=True, slots=True)
class Sum:
    """The constant plus each argument times its coefficient."""

    coefficients: tuple[int, ...]
    constant: int


@dataclass(frozen=True, slots=True)
class Load:
    buffer: Var


@dataclass(frozen=True, slots=True)
class Assert:
    """Takes a condition, then a value for each None in the message."""

    message: tuple[str | None, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Choice:
    """Takes a condition, the results if it is true, and those if it is false."""

    token: Term


@dataclass(frozen=True, slots=True)
class Loop:
    """Takes a count, the initial state and the next state.

    If `counted`, the token is the index below the count. If not, the count only carries guards,
    and the loop runs while its first value is true.
    """

    token: Term
    state: tuple[Term, ...]
    counted: bool


@dataclass(frozen=True, slots=True)
class Pick:
    """One result of a Choice, a Loop or a BUNDLE."""

    number: int


class Form(Enum):
    GUARDED = auto()  # Takes a value, then its guards.
    FORCED = auto()  # An assertion that evaluates its argument, for the assertions inside it.
    BUNDLE = auto()  # Its arguments, as several results.


# A Var is a scalar of the host.
Head = Const | Var | Binder | Op | Sum | Load | Assert | Choice | Loop | Pick | Form


class Term:
    __slots__ = ("args", "free", "head", "loads", "loops", "needs", "prim", "serial", "table")

    def __init__(self, table: Terms, serial: int, head: Head, args: Args, prim: Prim) -> None:
        self.table, self.serial, self.head, self.args, self.prim = table, serial, head, args, prim
        self.needs = (args[0], *assertions(args[1:])) if head is Form.GUARDED else args
        self.loads: bool = isinstance(head, Load) or any(arg.loads for arg in self.needs)
        self.loops: bool = isinstance(head, Loop) or any(arg.loops for arg in self.needs)
        self.free: frozenset[Term] = frozenset().union(*(arg.free for arg in args))
        if isinstance(head, Binder):
            self.free = frozenset([self])
        elif isinstance(head, Choice):
            self.free -= {head.token}
        elif isinstance(head, Loop):
            self.free -= {head.token, *head.state}

    @property
    def bare(self) -> Term:
        """The term without its outermost guards. Arithmetic never has guards inside it."""
        return self.args[0] if self.head is Form.GUARDED else self

    @property
    def guards(self) -> Args:
        return self.args[1:] if self.head is Form.GUARDED else ()

    @property
    def is_assertion(self) -> bool:
        return isinstance(self.head, Assert) or self.head is Form.FORCED

    @property
    def unpinned(self) -> Term:
        return self.bare.after(assertions(self.guards))

    def after(self, guards: Iterable[Term]) -> Term:
        every = {inner for guard in guards for inner in (guard.bare, *guard.guards)}
        kept = {guard for guard in every if guard.free or guard.is_assertion}
        if kept.issubset(self.guards):
            return self
        ordered = sorted(kept.union(self.guards), key=_age)
        return self.table.make(Form.GUARDED, (self.bare, *ordered), self.prim)

    def _with(self, op: Op, other: Term | int) -> Term:
        operand = other if isinstance(other, Term) else self.table.atom(Const(other, self.prim))
        return self.table.apply(op, self, operand)

    def __add__(self, other: Term | int) -> Term:
        return self._with(Op.ADD, other)

    def __sub__(self, other: Term | int) -> Term:
        return self._with(Op.SUB, other)

    def __mul__(self, other: Term | int) -> Term:
        return self._with(Op.MUL, other)

    def __floordiv__(self, other: Term | int) -> Term:
        """For operands that are not negative."""
        return self._with(Op.QUOT, other)

    def __and__(self, other: Term) -> Term:
        return self._with(Op.AND, other)

    def __or__(self, other: Term) -> Term:
        return self._with(Op.OR, other)

    def __invert__(self) -> Term:
        return self.table.apply(Op.NOT, self)

    def __lt__(self, other: Term | int) -> Term:
        return self._with(Op.LT, other)

    def __le__(self, other: Term | int) -> Term:
        return self._with(Op.LE, other)

    def equals(self, other: Term | int) -> Term:
        return self._with(Op.EQ, other)

    def min(self, other: Term | int) -> Term:
        return self._with(Op.MIN, other)

    def max(self, other: Term | int) -> Term:
        return self._with(Op.MAX, other)

    def cast(self, prim: Prim) -> Term:
        return self.table.apply(Op.CAST, self, result=prim)

    def select(self, if_true: Term, if_false: Term) -> Term:
        return self.table.apply(Op.SELECT, self, if_true, if_false)

    def index_into(self, buffer: Var) -> Term:
        return self.table.make(Load(buffer), (self,), buffer.prim)

    def summands(self) -> tuple[dict[Term, int], int]:
        """A bare i64 as coefficients and a constant."""
        if isinstance(self.head, Sum):
            return dict(zip(self.args, self.head.coefficients, strict=True)), self.head.constant
        return ({}, int(self.head.value)) if isinstance(self.head, Const) else ({self: 1}, 0)


Args = tuple[Term, ...]


def _age(term: Term) -> int:
    return term.serial


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def assertions(guards: Iterable[Term]) -> list[Term]:
    return [guard for guard in guards if guard.is_assertion]


def reachable(roots: Iterable[Term], within: Callable[[Term], object] = bool) -> Iterator[Term]:
    """Each term that evaluating the roots may evaluate, as far as they satisfy `within`."""
    seen: set[Term] = set()
    pending = list(roots)
    while pending:
        if (term := pending.pop()) not in seen and within(term):
            seen.add(term)
            pending += term.needs
            yield term


class Terms:
    """Makes the terms of one program."""

    def __init__(self) -> None:
        self._made: dict[tuple[Head, Args, Prim], Term] = {}
        # The indices of whichever kernel is being built.
        self.row, self.position = self.binder(), self.binder()

    def make(self, head: Head, args: Args, prim: Prim) -> Term:
        key = head, args, prim
        if key not in self._made:
            self._made[key] = Term(self, len(self._made), head, args, prim)
        return self._made[key]

    def binder(self, prim: Prim = Prim.I64) -> Term:
        return self.make(Binder(), (), prim)

    def atom(self, atom: Atom) -> Term:
        return self.make(atom, (), atom.prim)

    def number(self, value: int) -> Term:
        return self.atom(i64(value))

    def sum(self, parts: Iterable[tuple[Term, int]], constant: int = 0) -> Term:
        total: dict[Term, int] = {}
        guards: list[Term] = []
        for part, factor in parts:
            summands, offset = part.bare.summands()
            guards += part.guards
            constant += factor * offset
            for term, coefficient in summands.items():
                total[term] = _wrapped(total.get(term, 0) + factor * coefficient)
        args = tuple(sorted((term for term in total if total[term]), key=_age))
        head = Sum(tuple(total[term] for term in args), _wrapped(constant))
        if not args:
            return self.number(head.constant).after(guards)
        return (args[0] if head == Sum((1,), 0) else self.make(head, args, Prim.I64)).after(guards)

    def apply(self, op: Op, *args: Term, result: Prim | None = None) -> Term:
        prim = result or result_prim(op, tuple(arg.prim for arg in args))
        guards = [guard for arg in args for guard in arg.guards]
        return self._apply(op, tuple(arg.bare for arg in args), prim).after(guards)

    def _apply(self, op: Op, args: Args, prim: Prim) -> Term:
        operands = [arg.head if isinstance(arg.head, Const) else arg for arg in args]
        reduced = reduce_op(op, operands, [arg.prim for arg in args], prim)
        if reduced is not None:
            return self.atom(reduced) if isinstance(reduced, Const) else reduced
        match op, *operands:
            case Op.ADD | Op.SUB, _, _ if prim is Prim.I64:
                return self.sum([(args[0], 1), (args[1], 1 if op is Op.ADD else -1)])
            case (Op.MUL, Const(factor), Term() as other) | (
                Op.MUL,
                Term() as other,
                Const(factor),
            ):
                if prim is Prim.I64:
                    return self.sum([(other, int(factor))])
            case Op.SELECT, _, _, if_false if if_false == FALSE:
                return args[0] & args[1]
            case Op.SELECT, _, if_true, _ if if_true == TRUE:
                return args[0] | args[2]
        return self.make(op, tuple(sorted(args, key=_age)) if op in COMMUTATIVE else args, prim)

    def assertion(self, condition: Term, message: Sequence[str | Term], span: Span) -> Term:
        """A guard that fails unless the condition holds."""
        head = Assert(tuple(part if isinstance(part, str) else None for part in message), span)
        shown = [part for part in message if isinstance(part, Term)]
        return self.rebuild(head, (condition, *shown), Prim.BOOL)

    def choice(self, condition: Term, token: Term, then: Args, otherwise: Args) -> list[Term]:
        """What is pinned to the token runs only in its own arm. The rest may run before."""
        node = self.rebuild(Choice(token), (condition, *then, *otherwise), Prim.BOOL)
        return [self.rebuild(Pick(n), (node,), result.prim) for n, result in enumerate(then)]

    def loop(self, head: Loop, count: Term, initial: Args, following: Args) -> list[Term]:
        node = self.make(head, (count, *initial, *following), Prim.BOOL)
        return [self.make(Pick(n), (node,), value.prim) for n, value in enumerate(initial)]

    def _choice(self, token: Term, condition: Term, arms: Args) -> Term:
        count = len(arms) // 2
        if isinstance(known := condition.bare.head, Const):
            taken = Substitution({token: condition}).all(
                arms[:count] if known.value else arms[count:]
            )
            return self.make(
                Form.BUNDLE, tuple(r.after(condition.guards) for r in taken), Prim.BOOL
            )
        # A result that is safe to compute in either case needs no branch.
        arms = tuple(arm.bare.after(g for g in arm.guards if _outlives(g, token)) for arm in arms)
        pairs = list(zip(arms[:count], arms[count:], strict=True))
        branching = [pair for pair in pairs if token in pair[0].free | pair[1].free]
        inner = (condition, *(pair[0] for pair in branching), *(pair[1] for pair in branching))
        node = self.make(Choice(token), inner, Prim.BOOL)
        results = [
            self.make(Pick(branching.index(pair)), (node,), pair[0].prim)
            if pair in branching
            else condition.select(*pair)
            for pair in pairs
        ]
        return self.make(Form.BUNDLE, tuple(results), Prim.BOOL)

    def rebuild(self, head: Head, args: Args, prim: Prim) -> Term:
        match head:
            case Op():
                return self.apply(head, *args, result=prim)
            case Sum(coefficients, constant):
                return self.sum(zip(args, coefficients, strict=True), constant)
            case Form.GUARDED:
                return args[0].after(args[1:])
            case Assert() if args[0].bare.head == TRUE:
                return args[0].unpinned
            case Choice(token):
                return self._choice(token, args[0], args[1:])
            case Pick(number) if args[0].head is Form.BUNDLE:
                return args[0].args[number]
        return self.make(head, args, prim)


def _outlives(guard: Term, token: Term) -> bool:
    """Whether a guard on the result of an arm still matters once the arm has run."""
    return guard.is_assertion or token not in guard.free


class Substitution:
    """Replaces terms, which are binders or mention some, and simplifies what is around them."""

    def __init__(self, replacements: Mapping[Term, Term]) -> None:
        self._done = dict(replacements)
        self._binders = frozenset().union(*(term.free for term in replacements))

    def __call__(self, term: Term) -> Term:
        return self.all([term])[0]

    def all(self, terms: Iterable[Term]) -> Args:
        # This recursion is through plain calls only, which take no C stack however deep they go.
        results = []
        for term in terms:
            if term not in self._done and not term.free.isdisjoint(self._binders):
                self._done[term] = term.table.rebuild(term.head, self.all(term.args), term.prim)
            results.append(self._done.get(term, term))
        return tuple(results)
