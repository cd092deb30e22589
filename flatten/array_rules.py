"""Flattening rules for the operations that make an array, or reduce one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dpc.flatten import delayed
from dpc.flatten.builtins import extend, join, ragged_cut
from dpc.flatten.delayed import Array, Value, as_array, as_terms, substitute, with_shape
from dpc.flatten.frame import Frame
from dpc.flatten.grouping import as_partition
from dpc.flatten.host import Filtered
from dpc.flatten.launch import seg_check, seg_filter, seg_reduce, seg_scan, seg_sort
from dpc.flatten.levels import Cut, Nested, RegularCut, Root
from dpc.flatten.monoids import Invariant, Operator
from dpc.flatten.storage import collect, store
from dpc.flatten.terms import Loop, Substitution, Term, assertions
from dpc.flatten.unfilter import unfilter
from dpc.flatten.versions import with_versions
from dpc.lang import core
from dpc.lang.traverse import used_by


def flatten_tabulate(frame: Frame, stmt: core.Stmt, exp: core.Tabulate) -> list[Value]:
    def rows(at: Frame) -> list[Value]:
        pairs = zip(at.arm(exp.element.body), map(at.shape, exp.shapes), strict=True)
        return [with_shape(row, shape) for row, shape in pairs]

    count, param = frame.term(exp.count), exp.element.params[0]
    if frame.sequential:
        index = frame.host.terms.binder()
        inside = frame.inside(*assertions(count.guards), index)
    else:
        level = extend(frame.host, frame.level, count)
        inside, index = frame.at(level), level.index
    inside = replace(inside, values=inside.values.new_child({param: index}))
    made = with_versions(inside, stmt, [param, *used_by(exp)], rows)
    return [Array(count, index, row) for row in made]


def flatten_filter(frame: Frame, exp: core.Filter) -> list[Value]:
    host = frame.host
    level, (keep, *values) = frame.elements(exp)
    if groups := as_partition(host, level, delayed.as_term(keep), values):
        return groups
    # Rows stay where they are, and are found through their packed indices.
    scalars = list(dict.fromkeys(v if isinstance(v, Term) else level.index for v in values))
    offsets, buffers = seg_filter(host, level, delayed.as_term(keep), scalars)
    cut: Cut
    if isinstance(frame.level, Root):
        count = host.root.total.index_into(offsets)
        cut = RegularCut(host.root.total, count, count)
    else:
        cut = ragged_cut(host, frame.level.total, offsets)
    kept, contents = (
        Nested(frame.level, cut, host.terms.binder()),
        zip(buffers, scalars, strict=True),
    )
    host.filters[cut.total] = Filtered(level, delayed.as_term(keep), cut, dict(contents))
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
    wrapped, by_row = invariant.wrap(as_terms(values)), isinstance(frame.level, Nested)
    level, wrapped = unfilter(frame.host, level, wrapped, invariant.neutral, by_row)
    buffers = seg_reduce(frame.host, level, wrapped, invariant.monoid, by_row)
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


def flatten_sort(frame: Frame, exp: core.Sort) -> Value:
    keys, values = store(frame.host, frame.level, frame.all([exp.keys, exp.values]))
    (level,) = values.dims
    return replace(values, buffer=seg_sort(frame.host, level, keys.buffer, values.buffer)).value


def flatten_flatten(frame: Frame, exp: core.Flatten) -> Value:
    host, array = frame.host, frame.array(exp.array)
    if not exp.array.type.ragged[1]:
        return _flatten_regular(frame, array)
    rows, cells = _cells(frame, array.length, lambda i: as_array(array[i]).length)
    joined = join(host, rows, cells)
    row = cells.cut.row_of(joined.lane)
    inner = as_array(array[row - rows.cut.start(frame.level.lane)])
    return collect([joined], inner[joined.lane - cells.cut.start(row)])


def _flatten_regular(frame: Frame, array: Array) -> Value:
    host, count, width = frame.host, array.length, delayed.size(array, 1)
    if not frame.sequential and assertions(as_array(array.element).length.guards):
        _cells(frame, count, lambda i: as_array(array[i]).length)
    if frame.on_host:
        total = (count * width).bare
        host.products[total, width.bare] = RegularCut(count.bare, width.bare, total)
    return delayed.flatten_regular(array)


def flatten_segments(frame: Frame, exp: core.Segments) -> Value:
    lengths, array = frame.array(exp.lengths), frame.array(exp.array)
    rows, cells = _cells(frame, lengths.length, lambda i: delayed.as_term(lengths[i]))
    first = join(frame.host, rows, cells).cut.start(frame.level.lane)
    return delayed.guarded(collect([rows, cells], array[cells.lane - first]), array.length.guards)


def _cells(frame: Frame, count: Term, length: Callable[[Term], Term]) -> tuple[Nested, Nested]:
    """The levels of two dimensions. Their checks run now, as no row may be left to run them."""
    rows = extend(frame.host, frame.level, count)
    seg_check(frame.host, frame.level, rows.unproved)
    cells = extend(frame.host, rows, length(rows.index))
    seg_check(frame.host, rows, cells.unproved)
    return rows, cells
