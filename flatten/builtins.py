"""The builtins of flattening, and the levels that they make.

`prefix_sum` turns row lengths into offsets, `repiota` finds the row of each lane, and `partition`
sends lanes down two arms. The fourth, segiota, is never stored: it is `Nested.index`.
"""

from collections.abc import Sequence

from dpc.flatten.host import Host, buffer_var
from dpc.flatten.launch import seg_map, seg_scan, seg_scatter
from dpc.flatten.levels import (
    MOST_LANES,
    TOO_MANY_LANES,
    ArmCut,
    Level,
    Nested,
    RaggedCut,
    RegularCut,
    Root,
    at_lane,
)
from dpc.flatten.monoids import Operator
from dpc.flatten.segmented import Allocate
from dpc.flatten.terms import Load, Term, assertions
from dpc.lang.core import Var
from dpc.lang.prims import TRUE, Prim


def extend(host: Host, level: Level, count: Term) -> Nested:
    """The level that has `count` lanes for each lane of another."""
    checks, length, index = assertions(count.guards), count.bare, host.terms.binder()
    if isinstance(level, Root):
        for check in checks:
            host.place(check)
        checks = []
    if not length.free:
        regular = RegularCut.of(level.total, length, isinstance(level, Root))
        host.products[regular.total, length] = regular
        return Nested(level, regular, index, tuple(checks))
    in_row = at_lane(level, host.terms.row)
    cut, hidden = _existing_cut(host, level, length)
    key = level.total, in_row(length)
    if not (cut := cut or host.cuts.get(key)):
        capped = count.cast(Prim.U64).min(MOST_LANES).cast(Prim.I64)  # Also if it has wrapped.
        offsets = prefix_sum(host, level, capped, MOST_LANES)
        cut = host.cuts[key] = ragged_cut(host, level.total, offsets, proved=in_row.all(checks))
    return Nested(level, cut, index, tuple(dict.fromkeys((*checks, *hidden))), length)


def flat_level(host: Host, count: Term) -> Nested:
    return extend(host, host.root, count)


def _existing_cut(host: Host, level: Level, length: Term) -> tuple[RaggedCut | None, list[Term]]:
    """Recognises `offsets[lane + 1] - offsets[lane]`. Also gives the checks on those loads."""
    summands, constant = length.summands()
    ends = {factor: term for term, factor in summands.items()}
    if constant or sorted(summands.values()) != [-1, 1] or ends[1].head != ends[-1].head:
        return None, []
    load, first, last = ends[1].head, ends[-1].args, ends[1].args
    cut = host.cuts.get(load.buffer) if isinstance(load, Load) else None
    if not cut or Load(cut.offsets) != load:
        return None, []
    checks = assertions(first[0].guards + last[0].guards)
    if (first[0].bare, last[0].bare) != (level.lane, level.lane + 1):
        return None, []
    if cut.rows is level.total:
        return cut, checks
    # These may be only the first rows, and a check may be what keeps them within the offsets.
    return None if checks else ragged_cut(host, level.total, cut.offsets), []


def ragged_cut(
    host: Host, rows: Term, offsets: Var, total: Term | None = None, proved: Sequence[Term] = ()
) -> RaggedCut:
    """Makes offsets known, so that rows which they describe are never scanned again."""
    total = total or rows.index_into(offsets)
    owners = repiota(host, RaggedCut(rows, offsets, total))
    cut = host.cuts[owners] = RaggedCut(rows, offsets, total, owners, frozenset(proved))
    host.cuts.setdefault(offsets, cut)
    return cut


def join(host: Host, rows: Nested, cells: Nested) -> Nested:
    """The level of all the cells of all the rows of each lane, as one row."""
    level, terms = rows.parent, host.terms
    require_exact(host, cells)
    if isinstance(level, Root):
        return flat_level(host, cells.total)
    edges = flat_level(host, level.total + 1)
    (offsets,) = seg_map(host, edges, [cells.cut.start(rows.cut.start(edges.index))])
    cut = RaggedCut(level.total, offsets, cells.total, joined=(rows.cut, cells.cut))
    joined = Nested(level, cut, terms.binder())
    host.cuts[level.total, at_lane(level, terms.row)(joined.length)] = cut
    return joined


def require_exact(host: Host, level: Nested) -> None:
    """For regular rows that are to be found by offsets. `limit_totals` sees to ragged ones."""
    if isinstance(level.cut, RegularCut) and isinstance(level.parent, Nested):
        host.place(host.terms.assertion(level.total < MOST_LANES, [TOO_MANY_LANES], host.span))


def prefix_sum(host: Host, level: Level, counts: Term, limit: int | None = None) -> Var:
    """For each lane, and for the end, the sum of the counts of the lanes before it."""

    def add(left: Sequence[Term], right: Sequence[Term], token: Term) -> list[Term]:
        return [(left[0] + right[0]).min(limit) if limit else left[0] + right[0]]

    lanes = flat_level(host, level.total)
    monoid = Operator(add, [host.terms.number(0)]).compile(host)
    return seg_scan(host, lanes, [at_lane(level, lanes.index)(counts)], monoid, exclusive=True)[0]


def repiota(host: Host, cut: RaggedCut) -> Var:
    rows = flat_level(host, cut.rows)
    return seg_map(host, Nested(rows, cut, host.terms.binder()), [rows.index], by_row=True)[0]


def partition(host: Host, level: Level, flag: Term) -> tuple[Nested, Nested]:
    """The levels of the lanes where a flag is true, and of those where it is false."""
    ranks = prefix_sum(host, level, flag.cast(Prim.I64))
    chosen = level.total.index_into(ranks)
    lanes = flat_level(host, level.total)
    lane, rank = lanes.index, lanes.index.index_into(ranks)
    place = (rank < (lane + 1).index_into(ranks)).select(rank, chosen + lane - rank)
    blank = allocate(host, Prim.I64, level.total)
    (order,) = seg_scatter(host, lanes, [blank], host.terms.atom(TRUE), place, [lane])
    first = Nested(level, ArmCut(ranks, order, None, chosen), host.terms.binder())
    second = Nested(level, ArmCut(ranks, order, chosen, level.total - chosen), host.terms.binder())
    return first, second


def allocate(host: Host, prim: Prim, count: Term) -> Var:
    buffer = buffer_var(prim)
    host.emit(Allocate(buffer, host.atom(count), host.span))
    return buffer
