"""The host program while it is being written."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

from dpc.flatten.levels import RaggedCut, Root
from dpc.flatten.placement import Scope
from dpc.flatten.segmented import HostStmt
from dpc.flatten.terms import Term, Terms
from dpc.lang.core import Type, Var
from dpc.lang.errors import Span
from dpc.lang.prims import Prim


def buffer_var(prim: Prim, name: str = "buffer") -> Var:
    return Var(name, Type(prim, (False,)))


class Host(Scope):
    """The outermost scope. Whatever might be needed is emitted, and dead code is dropped later."""

    def __init__(self, span: Span) -> None:
        super().__init__(None, {}, span)
        self.terms = Terms()
        self.root = Root(self.terms)
        self.code: list[HostStmt] = []
        # Ragged cuts by their offsets, by their owners, and by their row count and row length.
        self.cuts: ChainMap[Var | tuple[Term, Term], RaggedCut] = ChainMap()

    def emit(self, stmt: HostStmt) -> None:
        self.code.append(stmt)

    def accepts(self, term: Term) -> bool:
        """Kernels keep their loads, since the host would have to wait for the device."""
        return not term.free and (term in self.known or not (term.loads or term.loops))

    @contextmanager
    def block(self) -> Iterator[list[HostStmt]]:
        """Collects statements that may not run, so what they compute is forgotten afterwards."""
        outer = self.code, self.known, self.cuts
        self.code, self.known, self.cuts = [], ChainMap({}, self.known), self.cuts.new_child()
        yield self.code
        self.code, self.known, self.cuts = outer
