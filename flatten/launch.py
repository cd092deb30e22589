"""Emits a segmented operation that evaluates terms in every lane of a level."""

from collections.abc import Sequence

from dpc.flatten import segmented as seg
from dpc.flatten.host import Host, buffer_var
from dpc.flatten.levels import Level, Nested, RaggedCut, RegularCut, at_lane
from dpc.flatten.placement import Scope, scalar_var
from dpc.flatten.products import as_product
from dpc.flatten.terms import Load, Substitution, Term, reachable
from dpc.flatten.unfilter import unfilter
from dpc.lang.core import Monoid, Var
from dpc.lang.prims import Const, Op, Prim

SpaceCut = RegularCut | RaggedCut


def seg_map(host: Host, level: Level, values: Sequence[Term], by_row: bool = False) -> list[Var]:
    launch = _Launch(host, level, values, by_row)
    launch.emit(None, tuple(map(seg.Save, launch.outputs, launch.atoms)))
    return list(launch.outputs)


def seg_check(host: Host, level: Level, checks: Sequence[Term]) -> None:
    if checks:
        _Launch(host, level, [host.terms.number(0).after(checks)]).emit(None)


def seg_reduce(
    host: Host, level: Nested, values: Sequence[Term], monoid: Monoid, by_row: bool = False
) -> list[Var]:
    """Each output has an element for each lane of the parent if `by_row`, or else just one."""
    launch = _Launch(host, level, values, by_row)
    action = seg.SegRed(launch.outputs, launch.atoms, monoid, launch.segmented)
    launch.emit(action, product=as_product(host, level, values) if by_row else None)
    return list(launch.outputs)


def seg_scan(
    host: Host, level: Nested, values: Sequence[Term], monoid: Monoid, exclusive: bool = False
) -> list[Var]:
    launch = _Launch(host, level, values, by_row=True)
    launch.emit(seg.SegScan(launch.outputs, launch.atoms, monoid, launch.segmented, exclusive))
    return list(launch.outputs)


def seg_filter(
    host: Host, level: Nested, keep: Term, values: Sequence[Term]
) -> tuple[Var, list[Var]]:
    """Gives the offsets of the rows that are left, and their values."""
    launch = _Launch(host, level, [keep, *values], by_row=True)
    offsets, outputs = buffer_var(Prim.I64, "offsets"), launch.outputs[1:]
    kept, *atoms = launch.atoms
    launch.emit(seg.SegFilter(outputs, tuple(atoms), kept, offsets, launch.segmented))
    return offsets, list(outputs)


def seg_partition(
    host: Host, level: Level, keep: Term, index: Term, bins: Term, values: Sequence[Term]
) -> tuple[Var, list[Var]]:
    """Gives the offsets of the bins, and their values."""
    launch = _Launch(host, level, [keep, index, *values])
    offsets, outputs = buffer_var(Prim.I64, "offsets"), launch.outputs[2:]
    kept, bin, *atoms = launch.atoms
    launch.emit(seg.SegPartition(outputs, tuple(atoms), kept, bin, host.atom(bins), offsets))
    return offsets, list(outputs)


def seg_sort(host: Host, level: Nested, keys: Var, values: Var) -> Var:
    assert isinstance(level.cut, SpaceCut)
    output = buffer_var(values.prim)
    space = _space(host, level, level.cut if isinstance(level.parent, Nested) else None)
    host.emit(seg.Sort(output, keys, values, space, host.span))
    return output


def seg_scatter(
    host: Host,
    level: Level,
    dests: Sequence[Var],
    keep: Term,
    index: Term,
    values: Sequence[Term],
    histogram: tuple[Term, Monoid] | None = None,
) -> list[Var]:
    """Overwrites elements or, given a number of bins and a monoid, combines with them."""
    writes: Sequence[Term] = [keep, index, *values]
    if isinstance(level, Nested):
        ignored = [host.terms.atom(Const(0, part.prim)) for part in writes]
        level, writes = unfilter(host, level, writes, ignored, dests=dests)
    launch = _Launch(host, level, writes)
    parts = launch.outputs[2:], launch.atoms[2:], launch.atoms[0], launch.atoms[1], tuple(dests)
    if histogram:
        launch.emit(seg.SegHist(*parts, host.atom(histogram[0]), histogram[1]))
    else:
        launch.emit(seg.SegScatter(*parts))
    return list(launch.outputs[2:])


class _Launch:
    def __init__(
        self, host: Host, level: Level, values: Sequence[Term], by_row: bool = False
    ) -> None:
        self._host = host
        self.segmented = by_row and isinstance(level, Nested) and isinstance(level.parent, Nested)
        self.outputs = tuple(buffer_var(value.prim) for value in values)
        cut, checks, values = _in_kernel_terms(host, level, values, self.segmented)
        self._checks = bool(isinstance(level, Nested) and level.unproved)
        space = self._space = _space(host, level, cut)
        self._per_row = Scope(host, {host.terms.row: space.row}, host.span)
        self._per_element = Scope(self._per_row, {host.terms.position: space.position}, host.span)
        if isinstance(cut, RaggedCut):
            self._per_row.known.update(dict.fromkeys(cut.proved, ()))
        for check in checks:
            self._per_row.place(check)
        self.atoms = self._per_element.atoms(values)

    def emit(
        self,
        action: seg.Action | None,
        saves: tuple[seg.Save, ...] = (),
        product: seg.Product | None = None,
    ) -> None:
        host, code = self._host, (self._per_row.stmts, self._per_element.stmts)
        host.emit(seg.SegOp(self._space, *code, saves, action, host.span, self._checks, product))


def _in_kernel_terms(
    host: Host, level: Level, values: Sequence[Term], segmented: bool
) -> tuple[SpaceCut | None, Sequence[Term], Sequence[Term]]:
    """Picks a kernel's rows, and restates the checks and values in its row and position."""
    row, position = host.terms.row, host.terms.position
    if isinstance(level, Nested) and (segmented or level.unproved):
        assert isinstance(level.cut, SpaceCut)
        restate = Substitution(level.indices_at(position, row))
        return level.cut, restate.all(level.checks), restate.all(values)
    values = at_lane(level, position).all(values)
    # A kernel that walks the rows knows which one it is in, and need not divide or look it up.
    asking = reachable(values, lambda term: position in term.free)
    found = {term: cut for term in asking if (cut := _cut_asked_about(host, term, level.total))}
    if not found:
        return None, (), values
    # Of several, a cut from a `flatten` is finer than the level's own.
    own = level.cut if isinstance(level, Nested) else None
    cut = min(found.values(), key=lambda cut: cut == own)
    answers = {term: row.after(term.args[0].guards) for term in found if found[term] == cut}
    return cut, (), Substitution(answers).all(values)


def _cut_asked_about(host: Host, term: Term, total: Term) -> SpaceCut | None:
    """The cut of all `total` positions, if any, for which the term is the row of the position."""
    if not term.args or term.args[0].bare is not host.terms.position:
        return None
    if isinstance(term.head, Load):
        cut = host.cuts.get(term.head.buffer)
        return cut if cut and cut.owners is term.head.buffer and cut.total is total else None
    return host.products.get((total, term.args[1])) if term.head is Op.QUOT else None


def _space(host: Host, level: Level, cut: SpaceCut | None) -> seg.Space:
    row, position = scalar_var(Prim.I64, "row"), scalar_var(Prim.I64, "position")
    return seg.Space(host.atom(level.total), _rows(host, cut), row, position)


def _rows(host: Host, cut: SpaceCut | None) -> seg.Regular | seg.Ragged | None:
    if isinstance(cut, RegularCut):
        # A negative width has a check that fails in the first row.
        return seg.Regular(host.atom(cut.rows), host.atom(cut.width.max(0)))
    return seg.Ragged(host.atom(cut.rows), cut.offsets) if cut else None
