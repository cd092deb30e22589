"""Where a statement is being flattened, and the walk over a body that decides what is stored."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from dpc.flatten.builtins import extend
from dpc.flatten.delayed import (
    Array,
    Value,
    as_array,
    as_term,
    buffers_read,
    free_binders,
    innermost,
    terms_of,
)
from dpc.flatten.host import Host
from dpc.flatten.levels import Level, Nested, Root, home
from dpc.flatten.segmented import Procedure, Version
from dpc.flatten.storage import is_costly, is_transposed, materialise
from dpc.flatten.terms import Load, Term
from dpc.flatten.traits import makes_calls, updated_by
from dpc.flatten.usage import Usage
from dpc.lang import core
from dpc.lang.core import Atom, Body, Lambda, Stmt, Var
from dpc.lang.traverse import free_in, nested

Teams = tuple[Version, ...]


@dataclass(frozen=True, slots=True)
class Unit:
    """What all the procedures of a program share. A procedure in progress is None."""

    rule: Callable[[Frame, Stmt], Sequence[Value]]
    functions: Mapping[str, core.Function]
    procedures: dict[str, Procedure | None]
    forced: Teams | None
    is_recursive: bool


@dataclass(frozen=True, slots=True)
class Frame:
    """Code runs once in each lane of `level`.

    `pins` are the guards under which it runs: the enclosing indices and tokens, outermost first,
    and the checks on their counts. If `sequential`, it is inside scalar code and cannot launch.
    """

    unit: Unit
    host: Host
    level: Level
    values: ChainMap[Var, Value]
    pins: tuple[Term, ...] = ()
    sequential: bool = False
    usage: Usage | None = None  # Of the body that is being flattened.
    taken: tuple[tuple[Term, bool], ...] = ()  # The conditions of the scalar branches around.
    teams: Teams = tuple(Version)  # Those that the attributes around leave for a loop.

    @property
    def on_host(self) -> bool:
        return isinstance(self.level, Root) and not self.sequential

    def value(self, atom: Atom) -> Value:
        return self.values[atom] if isinstance(atom, Var) else self.host.terms.atom(atom)

    def all(self, atoms: Sequence[Atom]) -> list[Value]:
        return [self.value(atom) for atom in atoms]

    def term(self, atom: Atom) -> Term:
        return as_term(self.value(atom))

    def array(self, var: Var) -> Array:
        return as_array(self.values[var])

    def shape(self, shape: core.RowShape) -> list[Term | None]:
        return [None if size is None else self.term(size) for size in shape]

    def at(self, level: Nested) -> Frame:
        return replace(self, level=level, pins=(*self.pins, *level.checks, level.index))

    def inside(self, *pins: Term) -> Frame:
        """A frame for an arm, a loop body or an operator in scalar code."""
        return replace(self, pins=self.pins + pins, sequential=True)

    def elements(self, exp: core.Parallel) -> tuple[Nested, list[Value]]:
        """The level of an operation's index space, and its values there."""
        level = extend(self.host, self.level, self.term(exp.count))
        return level, self.at(level).call(exp.element, [level.index])

    def call(self, code: Lambda, args: Sequence[Value]) -> list[Value]:
        bound = dict(zip(code.params, args, strict=True))
        usage = Usage(code.body)
        return replace(self, values=self.values.new_child(bound), usage=usage)._run(
            code.body, usage
        )

    def arm(self, body: Body) -> list[Value]:
        return self.call(Lambda((), body), [])

    def _run(self, body: Body, usage: Usage) -> list[Value]:
        outer_span = self.host.span
        for number, stmt in enumerate(body.stmts):
            self.host.span = stmt.span
            if not self.sequential and (updated := updated_by(stmt)):
                self._finish_reading(stmt, updated, usage.live_after(number))
            if self.unit.functions and makes_calls([stmt]):
                self._trim_filters(body.stmts[:number], usage.live_after(number))
            self.values.update(zip(stmt.targets, self.unit.rule(self, stmt), strict=True))
            if not self.sequential:
                self._store([var for var in stmt.targets if self._must_store(var, usage)])
        self.host.span = outer_span
        return self.all(body.results)

    def _must_store(self, var: Var, usage: Usage) -> bool:
        value = self.values[var]
        if self.on_host and isinstance(value, Term) and value.loops:
            return True  # The host runs no loops of scalar code.
        if usage.ends_long_chain(var):
            return True
        if is_transposed(value) and usage.is_used_under_map(var):
            # Turning it once is cheaper than reading across its rows again and again.
            return usage.is_shared(var) or home(self.level, free_binders(value)) is not self.level
        return usage.is_shared(var) and is_costly(self.host, value)

    def _store(self, variables: Sequence[Var], copy: bool = False) -> None:
        values = self.all(variables)
        level = home(self.level, frozenset().union(*map(free_binders, values)))
        self.values.update(zip(variables, materialise(self.host, level, values, copy), strict=True))

    def _trim_filters(self, earlier: Sequence[Stmt], live: list[Var]) -> None:
        """A filter's buffer has room for all its input, which is too much to hold over a call."""
        filtered = [var for s in earlier if isinstance(s.exp, core.Filter) for var in s.targets]
        self._store([var for var in filtered if var in live and var.type.rank == 1], copy=True)

    def _finish_reading(self, stmt: Stmt, updated: list[Var], live: list[Var]) -> None:
        """Stores the delayed values that read from arrays before those are updated.

        This is only about cost: a buffer that is still needed when it is updated gets copied.
        """
        if isinstance(stmt.exp, core.For | core.While):
            live = live + free_in(nested(stmt.exp)[0].body, nested(stmt.exp)[0].params)
        dests = [self.values[var] for var in updated if var not in live]
        heads = [innermost(dest).bare.head for dest in dests]
        buffers = {head.buffer for head in heads if isinstance(head, Load)}
        known = [var for var in dict.fromkeys(live) if var in self.values]
        self._store([v for v in known if buffers & buffers_read(terms_of(self.values[v]))], True)
