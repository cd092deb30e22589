"""Flattening rules for the operations that make an array, or reduce one."""

from collections.abc import Sequence

from dpc.flatten import delayed
from dpc.flatten.builtins import extend, ragged_cut
from dpc.flatten.delayed import Array, Value, as_array, as_terms, substitute, tabulate, with_shape
from dpc.flatten.frame import Frame
from dpc.flatten.launch import seg_check, seg_filter, seg_reduce, seg_scan
from dpc.flatten.levels import Cut, Nested, RegularCut, Root
from dpc.flatten.monoids import Invariant, Operator
from dpc.flatten.storage import collect
from dpc.flatten.terms import Loop, Substitution, Term, assertions
from dpc.lang import core


def flatten_tabulate(frame: Frame, exp: core.Tabulate) -> list[Value]:
    count = frame.term(exp.count)
    if frame.sequential:
        index = frame.host.terms.binder()
        rows = frame.inside(*assertions(count.guards), index).call(exp.element, [index])
    else:
        level, rows = frame.elements(exp)
        index = level.index
    shapes = map(frame.shape, exp.shapes)
    return [Array(count, index, with_shape(*pair)) for pair in zip(rows, shapes, strict=True)]


def flatten_filter(frame: Frame, exp: core.Filter) -> list[Value]:
    host = frame.host
    level, (keep, *values) = frame.elements(exp)
    # Rows stay where they are, and are found through their packed indices.
    scalars = list(dict.fromkeys(v if isinstance(v, Term) else level.index for v in values))
    offsets, buffers = seg_filter(host, level, delayed.as_term(keep), scalars)
    cut: Cut
    if isinstance(frame.level, Root):
        count = host.root.total.index_into(offsets)
        cut = RegularCut(host.root.total, count, count)
    else:
        cut = ragged_cut(host, frame.level.total, offsets)
    kept = Nested(frame.level, cut, host.terms.binder())
    packed = {s: kept.lane.index_into(buffer) for s, buffer in zip(scalars, buffers, strict=True)}

    def element(value: Value, shape: core.RowShape) -> Value:
        if isinstance(value, Term):
            return packed[value]
        rows = with_shape(value, frame.shape(shape))
        return substitute(rows, Substitution({level.index: packed[level.index]}))

    return [collect([kept], element(*pair)) for pair in zip(values, exp.shapes, strict=True)]


def operator(frame: Frame, monoid: core.Monoid) -> Operator:
    def combine(left: Sequence[Term], right: Sequence[Term], token: Term) -> Sequence[Term]:
        # Kernels call an operator only on lanes that exist, so it needs no other pin.
        inside = Frame(frame.unit, frame.host, frame.level, frame.values, (token,), True)
        return as_terms(inside.call(monoid.operator, [*left, *right]))

    return Operator(combine, as_terms(frame.all(monoid.neutral)), monoid.commutative)


def flatten_reduce(frame: Frame, exp: core.Reduce) -> Sequence[Value]:
    if frame.sequential:
        return _reduce_in_lane(frame, exp)
    original = operator(frame, exp.monoid)
    level, values = frame.elements(exp)
    invariant = Invariant(frame.host, frame.level, original)
    buffers = seg_reduce(frame.host, level, invariant.wrap(as_terms(values)), invariant.monoid)
    return invariant.unwrap([frame.level.lane.index_into(b) for b in buffers], original.neutral)


def _reduce_in_lane(frame: Frame, exp: core.Reduce) -> list[Term]:
    terms, count = frame.host.terms, frame.term(exp.count)
    neutral = as_terms(frame.all(exp.monoid.neutral))
    head = Loop(terms.binder(), tuple(terms.binder(value.prim) for value in neutral), counted=True)
    inside = frame.inside(*assertions(count.guards), head.token)
    values = inside.call(exp.element, [head.token])
    following = as_terms(inside.call(exp.monoid.operator, [*head.state, *values]))
    return terms.loop(head, count.after(frame.pins), neutral, following)


def flatten_scan(frame: Frame, exp: core.Scan) -> list[Value]:
    original = operator(frame, exp.monoid)
    level, values = frame.elements(exp)
    invariant = Invariant(frame.host, frame.level, original)
    buffers = seg_scan(frame.host, level, invariant.wrap(as_terms(values)), invariant.monoid)
    results = invariant.unwrap([level.lane.index_into(b) for b in buffers], original.neutral)
    return [collect([level], result) for result in results]


def flatten_flatten(frame: Frame, exp: core.Flatten) -> Value:
    host, array = frame.host, frame.array(exp.array)
    if not exp.array.type.ragged[1]:
        fits = delayed.product_fits(array.length, delayed.size(array, 1), host.span)
        if frame.on_host:
            host.place(fits)
        if not frame.sequential and assertions(as_array(array.element).length.guards):
            _cells(frame, array)
        return delayed.guarded(delayed.flatten_regular(array), [] if frame.on_host else [fits])
    rows, cells = _cells(frame, array)
    first_row, first, count = _extent(frame, rows, cells)

    def element(index: Term) -> Value:
        row = cells.cut.row_of(first + index)
        return as_array(array[row - first_row])[first + index - cells.cut.start(row)]

    return tabulate(count.after(array.length.guards), element)


def flatten_segments(frame: Frame, exp: core.Segments) -> Value:
    lengths, array = frame.array(exp.lengths), frame.array(exp.array)
    rows = extend(frame.host, frame.level, lengths.length)
    cells = extend(frame.host, rows, delayed.as_term(lengths[rows.index]))
    _, first, _ = _extent(frame, rows, cells)
    guards = lengths.length.guards + array.length.guards
    return delayed.guarded(collect([rows, cells], array[cells.lane - first]), guards)


def _cells(frame: Frame, array: Array) -> tuple[Nested, Nested]:
    """The levels of the two outer dimensions. The rows' checks run now, even for empty rows."""
    rows = extend(frame.host, frame.level, array.length)
    cells = extend(frame.host, rows, as_array(array[rows.index]).length)
    seg_check(frame.host, rows, cells.unproved)
    return rows, cells


def _extent(frame: Frame, rows: Nested, cells: Nested) -> tuple[Term, Term, Term]:
    """The first of the rows that the frame's lane has, the first of their cells, and how many."""
    if isinstance(frame.level, Root):
        return frame.level.lane, frame.level.lane, cells.total
    first_row = rows.cut.start(frame.level.lane).after(rows.checks)
    first = cells.cut.start(first_row)
    return first_row, first, cells.cut.start(first_row + rows.length) - first
