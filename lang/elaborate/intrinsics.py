"""The array operations that the prelude is written over. It gives them their types."""

from collections.abc import Callable, Sequence

from dpc.lang import core
from dpc.lang.core import Atom
from dpc.lang.elaborate import arrays, control
from dpc.lang.elaborate.builder import Builder, split
from dpc.lang.elaborate.halves import widen
from dpc.lang.elaborate.values import (
    Array,
    Function,
    Layout,
    Rows,
    Value,
    as_rows,
    layout_of,
    leaves_of,
    row_shapes,
    tuple_of,
)
from dpc.lang.overflow import Growth
from dpc.lang.prims import Op, Prim, i64
from dpc.lang.syntax.tree import Unsized
from dpc.lang.types.terms import ANY, RAGGED


class Intrinsics:
    """Each public method is `intrinsics.<its name>` in the library."""

    def __init__(self, b: Builder, apply: Callable[[Value, Sequence[Value]], Value]) -> None:
        self._b = b
        self._apply = apply

    def tabulate(self, count: Atom, function: Function) -> Value:
        return arrays.tabulate(self._b, self._b.count(count), lambda i: self._apply(function, [i]))

    def count(self, size: Atom) -> Value:
        return self._b.count(size)

    def at(self, array: Array, index: Atom) -> Value:
        return arrays.row(self._b, array, index)

    def zip(self, *columns: Array) -> Value:
        """The columns have been checked to have one size."""
        row: Layout = {str(position): column.row for position, column in enumerate(columns)}
        return Array(columns[0].size, row, tuple(leaf for c in columns for leaf in c.leaves))

    def unzip(self, array: Array) -> Value:
        assert isinstance(array.row, dict)
        fields = split(array.row, array.leaves)
        return {label: Array(array.size, row, tuple(leaves)) for label, row, leaves in fields}

    def transpose(self, array: Array) -> Value:
        assert isinstance(array.row, Rows)
        exps = [core.Transpose(leaf) for leaf in array.leaves]
        return arrays.leafwise(self._b, exps, array.row.size, Rows(array.size, array.row.row))

    def flatten(self, array: Array) -> Value:
        b = self._b
        assert isinstance(array.row, Rows)
        inner, row = array.row
        if isinstance(inner, Unsized):
            return arrays.leafwise(b, [*map(core.Flatten, array.leaves)], ANY, row)
        size, leaves = b.grow(Growth(Op.MUL, array.size, inner), array.leaves)
        return arrays.leafwise(b, [*map(core.Flatten, leaves)], size, row)

    def unflatten(self, outer: Atom, inner: Atom, array: Array) -> Value:
        """The array has been checked to have `outer * inner` rows, but that may have wrapped."""
        b = self._b
        height, width = b.count(outer), b.count(inner)

        def fits() -> Atom:
            is_exact = b.apply(Op.EQ, b.apply(Op.QUOT, array.size, width), height)
            return b.apply(Op.OR, b.apply(Op.EQ, width, i64(0)), is_exact)

        message = ("cannot cut ", array.size, " elements into ", height, " rows of ", width)
        (count,) = b.check([height], fits, message)

        def row(index: Atom) -> Value:
            return arrays.window(b, array, b.apply(Op.MUL, index, width), width, i64(1))

        return arrays.tabulate(b, count, row)

    def segments(self, lengths: Array, array: Array) -> Value:
        b, size = self._b, array.size

        def length(index: Atom) -> Value:
            (found,) = leaves_of(arrays.row(b, lengths, index))
            message = ("segment ", index, " cannot have length ", found, " in an array of ", size)
            bounds = ((i64(0), found), (found, size))

            def fits() -> Atom:
                return b.all(*(b.apply(Op.LE, *pair) for pair in bounds))

            return b.check([found], fits, message)[0]

        sum_of = core.Reduce(lengths.size, arrays.element_code(b, length), b.monoid(Op.ADD, i64(0)))
        (total,) = b.emit(sum_of, [core.Type(Prim.I64)])
        message = ("the lengths add up to ", total, ", but the array has size ", size)
        (checked,) = b.check(lengths.leaves, lambda: b.apply(Op.EQ, total, size), message)
        assert isinstance(checked, core.Var)
        exps = [core.Segments(checked, leaf) for leaf in array.leaves]
        return arrays.leafwise(b, exps, lengths.size, Rows(RAGGED, array.row))

    def concat(self, first: Array, second: Array) -> Value:
        b = self._b
        row = arrays.widest(first.row, second.row)
        first, second = arrays.with_rows(b, first, row), arrays.with_rows(b, second, row)
        size, leaves = b.grow(Growth(Op.ADD, first.size, second.size), first.leaves)
        exps = [core.Concat(*pair) for pair in zip(leaves, second.leaves, strict=True)]
        return arrays.leafwise(b, exps, size, row)

    def sort(self, keys: Array, values: Array) -> Value:
        """The keys are numbers, and each value is one scalar."""
        if isinstance(keys.row, dict):
            b, halves = self._b, keys
            keys = arrays.tabulate(b, keys.size, lambda i: widen(b, arrays.row(b, halves, i)))
        (key,) = keys.leaves
        exps = [core.Sort(key, leaf) for leaf in values.leaves]
        return arrays.leafwise(self._b, exps, values.size, values.row)

    def filter(self, keep: Function, array: Array) -> Value:
        def element(index: Atom) -> Value:
            row = arrays.row(self._b, array, index)
            return tuple_of(self._apply(keep, [row]), row)

        exp = core.Filter(array.size, arrays.element_code(self._b, element), row_shapes(array.row))
        return self._b.value(exp, Rows(ANY, array.row))

    def reduce(self, operator: Function, neutral: Value, array: Array) -> Value:
        return self._reduce(operator, neutral, array, commutative=False)

    def reduce_comm(self, operator: Function, neutral: Value, array: Array) -> Value:
        return self._reduce(operator, neutral, array, commutative=True)

    def scan(self, operator: Function, neutral: Value, array: Array) -> Value:
        monoid, layout = self._monoid(operator, neutral, array.row, commutative=False)
        row = as_rows(layout)
        exp = core.Scan(array.size, self._elements(array, layout), monoid, row_shapes(row))
        return self._b.value(exp, Rows(array.size, row))

    def scatter(self, dest: Array, indices: Array, values: Array) -> Value:
        depth = len(indices.leaves)
        cell = arrays.widest(_cell(dest.row, depth), values.row)
        dest, element = self._writes(dest, indices, values, cell)
        exp = core.Scatter(dest.leaves, indices.size, element, depth, distinct=False)
        return self._b.value(exp, Rows(dest.size, dest.row))

    def hist(
        self, dest: Array, operator: Function, neutral: Value, indices: Array, values: Array
    ) -> Value:
        depth = len(indices.leaves)
        cell = arrays.widest(_cell(dest.row, depth), values.row)
        monoid, cell = self._monoid(operator, neutral, cell, commutative=True)
        dest, element = self._writes(dest, indices, values, as_rows(cell))
        exp = core.Hist(dest.leaves, indices.size, element, depth, monoid)
        return self._b.value(exp, Rows(dest.size, dest.row))

    def _reduce(self, operator: Function, neutral: Value, array: Array, commutative: bool) -> Value:
        monoid, layout = self._monoid(operator, neutral, array.row, commutative)
        return self._b.value(core.Reduce(array.size, self._elements(array, layout), monoid), layout)

    def _elements(self, array: Array, layout: Layout) -> core.Lambda:
        b = self._b
        return arrays.element_code(b, lambda i: arrays.coerce(b, arrays.row(b, array, i), layout))

    def _monoid(
        self, operator: Function, neutral: Value, row: Layout, commutative: bool
    ) -> tuple[core.Monoid, Layout]:
        b = self._b

        def step(layout: Layout) -> Value:
            return self._apply(operator, [b.parameters(name, layout) for name in "ab"])

        code, layout = control.settle(b, arrays.widest(row, layout_of(neutral)), step)
        return core.Monoid(code, leaves_of(arrays.coerce(b, neutral, layout)), commutative), layout

    def _writes(
        self, dest: Array, indices: Array, values: Array, cell: Layout
    ) -> tuple[Array, core.Lambda]:
        """The destination with cells of a layout, and the code for each index and value."""
        b = self._b
        values = arrays.with_rows(b, values, cell)

        def element(index: Atom) -> Value:
            return tuple_of(arrays.row(b, indices, index), arrays.row(b, values, index))

        rows = _with_cell(dest.row, len(indices.leaves), cell)
        return arrays.with_rows(b, dest, rows), arrays.element_code(b, element)


def _cell(row: Layout, depth: int) -> Layout:
    """What `depth` indices select from an array that has these rows."""
    if depth == 1:
        return row
    assert isinstance(row, Rows)
    return _cell(row.row, depth - 1)


def _with_cell(row: Layout, depth: int, cell: Layout) -> Layout:
    if depth == 1:
        return cell
    assert isinstance(row, Rows)
    return Rows(row.size, _with_cell(row.row, depth - 1, cell))
