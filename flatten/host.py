"""The host program while it is being written."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from dpc.flatten.levels import Cut, Nested, RaggedCut, RegularCut, Root
from dpc.flatten.placement import Scope
from dpc.flatten.segmented import Block, HostStmt
from dpc.flatten.terms import Term, Terms
from dpc.lang.core import Atom, Constant, Stmt, Type, Var
from dpc.lang.errors import Span
from dpc.lang.prims import Prim


def buffer_var(prim: Prim, name: str = "buffer") -> Var:
    return Var(name, Type(prim, (False,)))


@dataclass(frozen=True, slots=True)
class Filtered:
    """A filter of the lanes of `source`: the cut of what it kept, and what each buffer holds."""

    source: Nested
    keep: Term
    cut: Cut
    packed: Mapping[Var, Term]


@dataclass(frozen=True, slots=True)
class Draft:
    """The statements of a block, and what they and the blocks around them have made known."""

    known: ChainMap[Term, Sequence[Atom]]
    # Ragged cuts by their offsets, by their owners, and by their row count and row length.
    cuts: ChainMap[Var | tuple[Term, Term], RaggedCut]
    # This block's own filters, by the number of elements that they keep.
    filters: dict[Term, Filtered] = field(default_factory=dict)
    code: list[HostStmt] = field(default_factory=list)

    def block(self, results: Sequence[Atom]) -> Block:
        return Block(tuple(self.code), tuple(results))


class Host(Scope):
    """The outermost scope. Whatever might be needed is emitted, and dead code is dropped later.

    With an `outer` host, it is the program of one of that host's lanes. It can then read the
    `foreign` buffers, but cannot hand them on.
    """

    def __init__(self, span: Span, outer: Host | None = None) -> None:
        super().__init__(None, {}, span)
        self.outer = outer
        self.foreign: set[Var] = set()
        self.terms: Terms = outer.terms if outer else Terms()
        self.root = Root(self.terms)
        self.products: dict[tuple[Term, Term], RegularCut] = {}  # By total and width.
        self.may_repeat = False  # Whether it is inside a loop or a procedure.
        self._enter(Draft(outer.draft.known.new_child() if outer else ChainMap(), ChainMap()))

    def _enter(self, draft: Draft) -> None:
        self.draft = draft
        self.known, self.cuts, self.filters = draft.known, draft.cuts, draft.filters

    def emit(self, stmt: HostStmt) -> None:
        self.draft.code.append(stmt)

    def accepts(self, term: Term) -> bool:
        """Kernels keep their loads, since the host would have to wait for the device."""
        return not term.free and (term in self.known or not (term.loads or term.loops))

    def constant(self, exp: Constant, prim: Prim) -> Var:
        buffer = buffer_var(prim, "constant")
        (self.outer or self).emit(Stmt((buffer,), exp, self.span))
        self.foreign.update([buffer] if self.outer else [])
        return buffer

    @contextmanager
    def block(self, draft: Draft | None = None, repeats: bool = False) -> Iterator[Draft]:
        """Writes to a new block or a given one. It may not run, so what it computes stays in it."""
        outer, may_repeat = self.draft, self.may_repeat
        self._enter(draft or Draft(outer.known.new_child(), outer.cuts.new_child()))
        self.may_repeat |= repeats
        yield self.draft
        self._enter(outer)
        self.may_repeat = may_repeat

    def adopt(self, draft: Draft) -> None:
        """Makes a block that has just been written a part of the current one."""
        self.draft.code.extend(draft.code)
        self.known.update(draft.known.maps[0])
        self.cuts.update(draft.cuts.maps[0])
        self.filters.update(draft.filters)
