"""Finds the reductions whose rows load the same elements, as in a matrix product or n-body.

A kernel's `row` and `position` hide that, so such a reduction also gets its code over the indices
that the program had.
"""

from collections.abc import Sequence

from dpc.flatten.host import Host
from dpc.flatten.levels import Level, Nested, RegularCut, at_lane
from dpc.flatten.placement import Scope, scalar_var
from dpc.flatten.segmented import Product
from dpc.flatten.terms import Load, Term, reachable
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
    per_row = Scope(host, dict(zip(binders, (b, i, j), strict=False)), host.span)
    per_step = Scope(per_row, {level.index: k}, host.span)
    atoms = per_step.atoms(at_lane(outer, batch).all(values))
    return Product((b, i, j, k), host.atoms(counts), per_row.stmts, per_step.stmts, atoms)
