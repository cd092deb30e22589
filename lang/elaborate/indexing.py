"""Subscripts, updates and ranges, with their checks."""

from collections.abc import Sequence
from functools import reduce

from dpc.lang import core
from dpc.lang.core import Atom
from dpc.lang.elaborate import arrays
from dpc.lang.elaborate.builder import Builder, Message
from dpc.lang.elaborate.values import (
    Array,
    Layout,
    Rows,
    Value,
    as_array,
    as_record,
    layout_of,
    tuple_of,
)
from dpc.lang.prims import FALSE, TRUE, Const, Op, Prim, i64
from dpc.lang.syntax.tree import Unsized, node

ZERO: Atom = i64(0)
ONE: Atom = i64(1)


@node
class Bounds:
    """A slice as it was written."""

    start: Atom | None
    stop: Atom | None
    stride: Atom | None


@node
class Window:
    """A checked slice, or a checked index if it has no count."""

    start: Atom
    count: Atom | None = None
    stride: Atom = ONE


Subscript = Sequence[Atom | Bounds | Window]


def _within(b: Builder, index: Atom, size: Atom) -> Atom:
    return b.all(b.apply(Op.LE, ZERO, index), b.apply(Op.LT, index, size))


def _checked(b: Builder, index: Atom | Bounds | Window, size: Atom) -> Window:
    if isinstance(index, Window):
        return index
    if isinstance(index, Bounds):
        return _checked_slice(b, index, size)
    position = b.cast(index, Prim.I64)
    message = ("index ", index, " is out of bounds for an array of size ", size)
    return Window(*b.check([position], lambda: _within(b, position, size), message))


def _checked_slice(b: Builder, bounds: Bounds, size: Atom) -> Window:
    stride = bounds.stride or ONE
    backwards = b.apply(Op.LT, stride, ZERO)
    last = b.apply(Op.SUB, size, ONE) if backwards != FALSE else size
    start = bounds.start or b.apply(Op.SELECT, backwards, last, ZERO)
    stop = bounds.stop or b.apply(Op.SELECT, backwards, i64(-1), size)
    if not (bounds.start or bounds.stop) and stride in (ONE, i64(-1)):
        return Window(start, size, stride)
    count = distance = b.apply(Op.SUB, stop, start)
    is_empty = b.apply(Op.EQ, start, stop)
    if stride != ONE:
        shortened = b.apply(Op.SUB, distance, b.apply(Op.SELECT, backwards, i64(-1), ONE))
        steps = b.apply(Op.ADD, b.apply(Op.QUOT, shortened, stride), ONE)
        count = b.apply(Op.SELECT, is_empty, ZERO, steps)

    def valid() -> Atom:
        if stride == ONE:
            pairs = ((ZERO, start), (start, stop), (stop, size))
            return b.apply(Op.OR, is_empty, b.all(*(b.apply(Op.LE, *pair) for pair in pairs)))
        end = b.apply(Op.ADD, start, b.apply(Op.MUL, b.apply(Op.SUB, count, ONE), stride))
        heads_for_stop = b.apply(Op.EQ, backwards, b.apply(Op.LT, stop, start))
        is_positive = b.apply(Op.LT, ZERO, count)
        fits = b.all(heads_for_stop, is_positive, _within(b, start, size), _within(b, end, size))
        return b.all(b.apply(Op.NE, stride, ZERO), b.apply(Op.OR, is_empty, fits))

    shown: Message = (start, ":", stop, ":", stride) if bounds.stride else (start, ":", stop)
    message = ("the slice [", *shown, "] is not valid for an array of size ", size)
    checked_start, checked_count = b.check([start, count], valid, message)
    return Window(checked_start, b.sizes.counted(checked_count), stride)


def _check_regular(b: Builder, layout: Layout, subscript: Subscript) -> Subscript:
    """Checks the indices into regular dimensions, once for all rows and even if there are none."""
    checked = []
    for index in subscript:
        assert isinstance(layout, Rows)
        size, layout = layout
        checked.append(index if isinstance(size, Unsized) else _checked(b, index, size))
    return checked


def select(b: Builder, value: Value, subscript: Subscript) -> Value:
    if not subscript:
        return value
    array = as_array(value)
    first, *rest = _check_regular(b, layout_of(array), subscript)
    assert isinstance(first, Window)
    if first.count is None:
        return select(b, arrays.row(b, array, first.start), rest)
    if (first.start, first.count, first.stride) != (ZERO, array.size, ONE):
        array = arrays.window(b, array, first.start, first.count, first.stride)
    if not rest:
        return array
    return arrays.tabulate(b, array.size, lambda i: select(b, arrays.row(b, array, i), rest))


def update(b: Builder, target: Value, path: Sequence[str | Subscript], new: Value) -> Value:
    if not path:
        return new
    step, *rest = path
    if isinstance(step, str):
        fields = as_record(target)
        return {**fields, step: update(b, fields[step], rest, new)}
    if rest and not isinstance(rest[0], str) and not any(isinstance(i, Bounds) for i in step):
        return update(b, target, [[*step, *rest[0]], *rest[1:]], new)
    if rest:
        new = update(b, select(b, target, step), rest, new)
    return _replace(b, as_array(target), step, new)


def _replace(b: Builder, array: Array, subscript: Subscript, new: Value) -> Value:
    windows: list[Window] = []
    cell: Layout = layout_of(array)
    for index in subscript:
        assert isinstance(cell, Rows)
        size, cell = cell
        if isinstance(size, Unsized):
            if any(window.count for window in windows):
                return _replace_in_rows(b, array, windows[0], subscript[1:], new)
            size = as_array(select(b, array, windows)).size
        windows.append(_checked(b, index, size))
    counts = [window.count for window in windows if window.count]
    new = arrays.coerce(b, new, reduce(lambda row, n: Rows(n, row), reversed(counts), cell))

    def element(flat: Atom) -> Value:
        positions = []
        for count in reversed(counts[1:]):
            positions.append(b.apply(Op.REM, flat, count))
            flat = b.apply(Op.QUOT, flat, count)
        positions.append(flat)
        value, indices = new, []
        for window in windows:
            index = window.start
            if window.count:
                position = positions.pop()
                value = arrays.row(b, as_array(value), position)
                index = b.apply(Op.ADD, index, b.apply(Op.MUL, position, window.stride))
            indices.append(index)
        return tuple_of(*indices, value)

    total = reduce(lambda product, count: b.apply(Op.MUL, product, count), counts, ONE)
    exp = core.Scatter(array.leaves, total, arrays.element_code(b, element), len(windows), True)
    return b.value(exp, layout_of(array))


def _replace_in_rows(b: Builder, array: Array, first: Window, rest: Subscript, new: Value) -> Value:
    """An update through a slice into ragged rows, each of which has bounds of its own."""
    old = as_array(select(b, array, [first]))
    if first.count is None:
        return _replace(b, array, [first], _replace(b, old, rest, new))
    parts = as_array(arrays.coerce(b, new, Rows(first.count, as_array(new).row)))

    def updated(index: Atom) -> Value:
        return _replace(b, as_array(arrays.row(b, old, index)), rest, arrays.row(b, parts, index))

    return _replace(b, array, [first], arrays.tabulate(b, first.count, updated))


def sequence(b: Builder, first: Atom, second: Atom | None, operator: str, end: Atom) -> Array:
    """A range. Its length is worked out in 64 bits, where narrower types cannot overflow."""
    start, stop = b.cast(first, Prim.I64), b.cast(end, Prim.I64)
    descends = Const(operator == "..>", Prim.BOOL)
    down = b.apply(Op.LT, second, first) if second and operator == "..." else descends

    def directed(low: Atom, high: Atom, op: Op) -> Atom:
        if isinstance(down, Const):
            return b.apply(op, low, high) if down == FALSE else b.apply(op, high, low)
        return b.apply(Op.SELECT, down, b.apply(op, high, low), b.apply(op, low, high))

    distance = directed(stop, start, Op.SUB)
    step = directed(b.cast(second, Prim.I64), start, Op.SUB) if second else ONE
    count = distance if operator == "..." else b.apply(Op.SUB, distance, ONE)
    count = b.apply(Op.ADD, count if step == ONE else b.apply(Op.DIV, count, step), ONE)

    def valid() -> Atom:
        advances = directed(first, second, Op.LT) if second else TRUE
        # A distance or a step that wraps round can still give a count that looks right.
        numbers = [count, *[distance] * bool(second or operator == "..."), *[step] * bool(second)]
        fits = [b.apply(Op.LE, ZERO, number) for number in numbers]
        return b.all(advances, directed(first, end, Op.LE), *fits)

    shown: Message = (first, "..", second, operator, end) if second else (first, operator, end)
    (size,) = b.check([count], valid, ("the range ", *shown, " is not valid"))
    stride = (
        b.apply(Op.SUB, second, first)
        if second
        else b.cast(i64(-1 if descends.value else 1), first.prim)
    )

    def element(index: Atom) -> Atom:
        return b.apply(Op.ADD, first, b.apply(Op.MUL, b.cast(index, first.prim), stride))

    return arrays.tabulate(b, b.sizes.counted(size), element)
