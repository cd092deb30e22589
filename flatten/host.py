"""The host program while it is being written."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dpc.flatten.levels import Cut, Nested, RaggedCut, Root
from dpc.flatten.placement import Scope
from dpc.flatten.segmented import HostStmt
from dpc.flatten.terms import Term, Terms
from dpc.lang.core import Type, Var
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


class Host(Scope):
    """The outermost scope. Whatever might be needed is emitted, and dead code is dropped later."""

    def __init__(self, span: Span) -> None:
        super().__init__(None, {}, span)
        self.terms = Terms()
        self.root = Root(self.terms)
        self.code: list[HostStmt] = []
        # Ragged cuts by their offsets, by their owners, and by their row count and row length.
        self.cuts: ChainMap[Var | tuple[Term, Term], RaggedCut] = ChainMap()
        # The filters of the current block, by the number of elements that they keep.
        self.filters: dict[Term, Filtered] = {}

    def emit(self, stmt: HostStmt) -> None:
        self.code.append(stmt)

    def accepts(self, term: Term) -> bool:
        """Kernels keep their loads, since the host would have to wait for the device."""
        return not term.free and (term in self.known or not (term.loads or term.loops))

    @contextmanager
    def block(self) -> Iterator[list[HostStmt]]:
        """Collects statements that may not run, so what they compute is forgotten afterwards."""
        outer, self.filters = (self.code, self.known, self.cuts, self.filters), {}
        self.code, self.known, self.cuts = [], ChainMap({}, self.known), self.cuts.new_child()
        yield self.code
        self.code, self.known, self.cuts, self.filters = outer
