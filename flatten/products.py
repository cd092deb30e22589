"""Finds the reductions whose rows load the same elements, as in a matrix product or n-body.

A kernel's `row` and `position` hide that, so such a reduction also gets its code over the indices
that the program had.
"""

from collections.abc import Mapping, Sequence

from dpc.flatten.host import Host
from dpc.flatten.levels import Level, Nested, RegularCut, at_lane
from dpc.flatten.placement import Scope, scalar_var
from dpc.flatten.segmented import Product
from dpc.flatten.terms import Load, Term, reachable
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.prims import Prim


def as_product(host: Host, level: Nested, values: Sequence[Term]) -> Product | None:
    regular: list[Nested] = []
    outer: Level = level
    while len(regular) < 3 and isinstance(outer, Nested) and isinstance(outer.cut, RegularCut):
        regular.insert(0, outer)
        outer = outer.parent
    if host.outer or len(regular) < 2 or level.checks:
        return None
    indices = {nested.index for nested in regular}
    loads = [term for term in reachable(values) if isinstance(term.head, Load)]
    if any(indices <= load.free for load in loads):
        return None
    batch, absent = host.terms.binder(), [host.terms.binder()] * (3 - len(regular))
    binders = [batch, *absent, *(nested.index for nested in regular)]
    counts = [outer.total, *(host.root.total for _ in absent), *(n.length for n in regular)]
    b, i, j, k = (scalar_var(Prim.I64, name) for name in ("batch", "i", "j", "k"))
    scope = _SortingScope(host, dict(zip(binders, (b, i, j, k), strict=True)))
    atoms = scope.atoms(at_lane(outer, batch).all(values))
    by_j, by_ij = scope.needing("", "j"), scope.needing("i", "ij")
    by_k, by_ik, by_jk, by_ijk = map(scope.needing, ("k", "ik", "jk", "ijk"))
    return Product((b, i, j, k), host.atoms(counts), by_j, by_ij, by_k, by_ik, by_jk, by_ijk, atoms)


class _SortingScope(Scope):
    """Notes which indices each statement needs, those of the checks that it waits for included."""

    def __init__(self, host: Host, bound: Mapping[Term, Var]) -> None:
        super().__init__(host, bound, host.span)
        self._names = {binder: var.name for binder, var in list(bound.items())[1:]}
        self._needs: list[str] = []
        self._current = ""

    def place(self, term: Term) -> Sequence[Atom]:
        outer = self._current
        self._current = "".join(name for index, name in self._names.items() if index in term.free)
        atoms = super().place(term)
        self._current = outer
        return atoms

    def emit(self, stmt: Stmt) -> None:
        super().emit(stmt)
        self._needs.append(self._current)

    def needing(self, *names: str) -> tuple[Stmt, ...]:
        return tuple(s for s, needs in zip(self.stmts, self._needs, strict=True) if needs in names)
