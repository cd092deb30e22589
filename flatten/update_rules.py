"""Flattening rules for scatter and hist.

The destinations of all lanes lie in one buffer. An index is checked against its own row before
the start of the row is added, so nothing spills into the next one.
"""

from collections.abc import Sequence

from dpc.flatten.array_rules import operator
from dpc.flatten.builtins import allocate, flat_level
from dpc.flatten.delayed import (
    Value,
    as_array,
    as_term,
    as_terms,
    buffers_read,
    choose,
    keep_regular,
    substitute,
    terms_of,
)
from dpc.flatten.frame import Frame
from dpc.flatten.launch import seg_check, seg_map, seg_scatter
from dpc.flatten.levels import Level, Nested
from dpc.flatten.monoids import Invariant
from dpc.flatten.storage import Stored, collect, is_costly, like, materialise, open_up, store
from dpc.flatten.terms import Substitution, Term
from dpc.lang import core
from dpc.lang.core import Var
from dpc.lang.prims import FALSE, TRUE, Prim


def flatten_scatter(frame: Frame, exp: core.Scatter) -> list[Value]:
    host, depth = frame.host, exp.depth
    dests = store(host, frame.level, frame.all(exp.dests))
    level, indices, values = _writes(frame, exp, dests)
    slots = dests[0].dims[:depth]
    if any(any(dest.type.ragged[depth:]) for dest in exp.dests):
        return _rebuild(frame, exp, level, indices, values, dests)
    keep, slot = _locate(slots, indices)
    if not exp.distinct and (len(dests) > 1 or dests[0].rank > depth):
        # Of several writes to one slot, only the winner of an election may write any part of it.
        blank = allocate(host, slot.prim, slots[-1].total)
        (winners,) = seg_scatter(host, level, [blank], keep, slot, [level.lane])
        keep = as_term(choose(keep, lambda token: _has_won(level, winners, slot.after([token]))))
    elif dests[0].rank > depth:
        seg_check(host, level.parent, level.unproved)
    opened = open_up(host, level, values)
    results = []
    for (inner, scalar), dest, old in zip(opened, dests, frame.all(exp.dests), strict=True):
        row_indices = [
            nested.index for nested in Stored(dest.buffer, inner, dest.rank - depth).dims
        ]
        inside, address = _locate(dest.dims, [*indices, *row_indices], unchecked=len(row_indices))
        (buffer,) = seg_scatter(host, inner, [dest.buffer], keep & inside, address, [scalar])
        results.append(like(Stored(buffer, dest.level, dest.rank).value, old))
    return results


def _has_won(level: Level, winners: Var, slot: Term) -> tuple[Value, Value]:
    return slot.index_into(winners).equals(level.lane), slot.table.atom(FALSE)


def _rebuild(
    frame: Frame,
    exp: core.Scatter,
    level: Nested,
    indices: Sequence[Term],
    values: Sequence[Value],
    dests: Sequence[Stored],
) -> list[Value]:
    """A new row may not fit where the old one was, so each slot selects one or the other."""
    host, slots = frame.host, dests[0].dims[: exp.depth]
    nobody = seg_map(host, slots[-1], [host.terms.number(-1)])
    (winners,) = seg_scatter(host, level, nobody, *_locate(slots, indices), [level.index])
    winner = slots[-1].lane.index_into(winners)

    def rebuilt(old: Value, value: Value) -> Value:
        row = old
        for slot in slots:
            row = as_array(row)[slot.index]

        def arms(token: Term) -> tuple[Value, Value]:
            return row, substitute(value, Substitution({level.index: winner.after([token])}))

        return collect(slots, choose(winner < 0, arms))

    olds = [like(d.value, old) for d, old in zip(dests, frame.all(exp.dests), strict=True)]
    pairs = zip(exp.dests, olds, values, strict=True)
    return [keep_regular(rebuilt(old, value), old, var.type) for var, old, value in pairs]


def flatten_hist(frame: Frame, exp: core.Hist) -> list[Value]:
    host, olds = frame.host, frame.all(exp.dests)
    dests = store(host, frame.level, olds)
    level, indices, values = _writes(frame, exp, dests)
    invariant = Invariant(host, frame.level, operator(frame, exp.monoid))
    bins = dests[0].level
    if invariant.is_original:
        buffers = [dest.buffer for dest in dests]
    else:
        buffers = seg_map(host, flat_level(host, bins.total), invariant.neutral)
    keep, address = _locate(dests[0].dims, indices)
    wrapped = invariant.wrap(as_terms(values))
    buffers = seg_scatter(
        host, level, buffers, keep, address, wrapped, (bins.total, invariant.monoid)
    )
    before = [bins.lane.index_into(dest.buffer) for dest in dests]
    after = invariant.unwrap([bins.lane.index_into(buffer) for buffer in buffers], before)
    return [like(collect(dests[0].dims, new), old) for new, old in zip(after, olds, strict=True)]


def _writes(
    frame: Frame, exp: core.Scatter | core.Hist, dests: Sequence[Stored]
) -> tuple[Nested, Sequence[Term], list[Value]]:
    """The level of the writes, and their indices and values, which read no destination."""
    level, parts = frame.elements(exp)
    buffers = {dest.buffer for dest in dests}
    # Indices are used by several kernels if there are several buffers, or rows, to write.
    several = isinstance(exp, core.Scatter) and (len(dests) > 1 or dests[0].rank > exp.depth)
    early = [
        number
        for number, part in enumerate(parts)
        if buffers & buffers_read(terms_of(part))
        or (several and number < exp.depth and is_costly(frame.host, part))
    ]
    stored = materialise(frame.host, level, [parts[number] for number in early], copy=True)
    for number, part in zip(early, stored, strict=True):
        parts[number] = part
    return level, as_terms(parts[: exp.depth]), parts[exp.depth :]


def _locate(
    dims: Sequence[Nested], indices: Sequence[Term], unchecked: int = 0
) -> tuple[Term, Term]:
    """Whether all but the last few indices are in range and, if so, the lane that they select."""
    terms = indices[0].table
    inside, lane = terms.atom(TRUE), dims[0].parent.lane
    for number, (dim, index) in enumerate(zip(dims, indices, strict=True)):
        # The offsets of a row may be read only if the row exists.
        token = terms.binder()
        row = lane.after([token]) if number else lane
        bounds = dim.cut.start(row), dim.extent(row)
        start, length = terms.choice(inside, token, bounds, (terms.number(0),) * 2)
        if number < len(dims) - unchecked:
            inside &= index.cast(Prim.U64) < length.cast(Prim.U64)
        lane = start + index
    return inside, lane
