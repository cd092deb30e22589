"""Builds arrays, takes their rows, and converts them between layouts."""

from collections.abc import Callable, Sequence
from functools import reduce

from dpc.lang import core
from dpc.lang.core import Atom, Var
from dpc.lang.elaborate import hoisting
from dpc.lang.elaborate.builder import Block, Builder, Message, split
from dpc.lang.elaborate.values import (
    TAG,
    Array,
    Dim,
    Function,
    Layout,
    Rows,
    Value,
    as_array,
    as_atom,
    as_rows,
    functions_in,
    layout_of,
    leaf_dims,
    leaf_types,
    leaves_of,
    map_dims,
    merge_dims,
    row_shapes,
    tag_in,
)
from dpc.lang.errors import CompileError
from dpc.lang.overflow import Growth
from dpc.lang.prims import Const, Op, Prim, i64
from dpc.lang.syntax.tree import Unsized
from dpc.lang.types.terms import ANY, RAGGED

Complaint = Callable[[Atom, Atom], Message]  # Given the size that was found, and the one wanted.
Measure = Callable[[Builder, Var], Atom]  # The size that ragged rows must share, or 0 for no rows.


def require_data(b: Builder, layout: Layout, place: str) -> None:
    if functions_in(layout):
        raise CompileError(f"{place} cannot hold a function", b.span)


def row(b: Builder, array: Array, index: Atom) -> Value:
    """The index must be in range."""
    leaves = [b.emit(core.Index(leaf, index), [leaf.type.row])[0] for leaf in array.leaves]
    return b.assemble(array.row, leaves)


def window(b: Builder, array: Array, start: Atom, count: Atom, stride: Atom) -> Array:
    slices = [core.Slice(leaf, start, count, stride) for leaf in array.leaves]
    return leafwise(b, slices, count, array.row)


def leafwise(b: Builder, exps: Sequence[core.Exp], size: Dim, rows: Layout) -> Array:
    """An array that takes one statement for each leaf."""
    layout = Rows(size, rows)
    types = leaf_types(layout)
    leaves = [b.emit(exp, [type])[0] for exp, type in zip(exps, types, strict=True)]
    return as_array(b.assemble(layout, leaves))


def element(b: Builder, compute: Callable[[Atom], Value]) -> tuple[Block, Value]:
    """Evaluates the body of an operation over an index space."""
    with b.block() as block:
        return block, compute(b.sizes.counted(b.parameter("i", core.Type(Prim.I64))))


def element_code(b: Builder, compute: Callable[[Atom], Value]) -> core.Lambda:
    block, value = element(b, compute)
    return block.code(leaves_of(value))


def tabulate(
    b: Builder, count: Atom, compute: Callable[[Atom], Value], rows: Layout | None = None
) -> Array:
    """Unless `rows` says otherwise, a dimension is ragged if its size depends on the index."""
    block, value = element(b, compute)
    if rows is None:
        hoisted: dict[Dim, Dim] = {RAGGED: RAGGED}

        def outside(size: Dim) -> Dim:
            if size not in hoisted and not isinstance(size, Unsized):
                same = hoisting.restate(b, size) or hoisting.recompute(b, size, block, count)
                hoisted[size] = same or RAGGED
            return hoisted[size]

        rows = map_dims(layout_of(value), outside)
    require_data(b, rows, "an array")
    exp = core.Tabulate(count, block.code(leaves_of(value)), row_shapes(rows))
    return as_array(b.value(exp, Rows(count, rows)))


def join(b: Builder, first: Layout, second: Layout) -> Layout:
    """A layout for values of either. It keeps the sizes of the first that are proved the same."""

    def merge(x: Dim, y: Dim) -> Dim:
        known = not isinstance(x, Unsized) and not isinstance(y, Unsized) and b.sizes.same(x, y)
        return x if known else ANY

    return merge_dims(first, second, merge)


def widest(first: Layout, second: Layout) -> Layout:
    """The first layout, but ragged where the second is: for sizes that must agree."""
    return merge_dims(first, second, lambda size, _: size)


def literal(b: Builder, items: Sequence[Value], rows: Layout) -> Array:
    """`rows` is the layout of any one of the items, if there are some."""
    rows = as_rows(reduce(lambda layout, item: join(b, layout, layout_of(item)), items, rows))
    require_data(b, rows, "an array")
    columns = list(zip(*map(leaves_of, items), strict=True))
    exps: list[core.Exp] = []
    for position, shape in enumerate(row_shapes(rows)):
        column = columns[position] if items else ()
        constants = tuple(leaf.value for leaf in column if isinstance(leaf, Const))
        is_constant = not shape and len(constants) == len(column)
        exps.append(core.Constant(constants) if is_constant else core.Stack(column, shape))
    return leafwise(b, exps, i64(len(items)), rows)


def cut(b: Builder, flat: Array, lengths: Sequence[int]) -> Array:
    """Rows of known lengths, which add up to the size of the array."""
    count, width = i64(len(lengths)), i64(lengths[0])
    if len(set(lengths)) == 1:
        return tabulate(
            b, count, lambda i: window(b, flat, b.apply(Op.MUL, i, width), width, i64(1))
        )
    (sizes,) = b.emit(core.Constant(tuple(lengths)), [core.Type(Prim.I64, (False,))])
    return leafwise(
        b, [core.Segments(sizes, leaf) for leaf in flat.leaves], count, Rows(RAGGED, flat.row)
    )


def blank(b: Builder, layout: Layout) -> Value:
    """A value that is never looked at, such as the payload of another constructor."""
    match layout:
        case Prim():
            return Const(0, layout)
        case Function():
            return layout
        case dict():
            return {label: blank(b, field) for label, field in layout.items()}
        case Rows(size, rows):
            if isinstance(size, Unsized):
                return literal(b, [], rows)
            return tabulate(b, size, lambda _: blank(b, rows), as_rows(rows))


def _mismatch(found: Atom, wanted: Atom) -> Message:
    return ("size mismatch: expected an array of size ", wanted, ", but it has size ", found)


def _row_mismatch(found: Atom, wanted: Atom) -> Message:
    sizes = ("expected rows of size ", wanted, ", but they have size ", found)
    return ("size mismatch: ", *sizes, "; ragged rows need `[?]`")


def coerce(b: Builder, value: Value, target: Layout, complain: Complaint = _mismatch) -> Value:
    """The value in another layout of its type, with checks for what is not proved."""
    if isinstance(value, dict) and isinstance(target, dict):
        return {label: _coerce_field(b, value, label, target[label], complain) for label in value}
    if not isinstance(value, Array):
        return value
    assert isinstance(target, Rows)
    own = Rows(value.size, value.row)
    outer = value.size if target.size is RAGGED else target.size
    layout, leaves = _check_regular(b, own, Rows(outer, target.row), value.leaves, complain)
    array = as_array(b.assemble(layout, leaves))
    rows = _converted(b, array.row, target.row, array.leaves, 1, _first_size)
    if rows == array.row:
        return array

    def convert(index: Atom) -> Value:
        def uneven(found: Atom, wanted: Atom) -> Message:
            sizes = ("row ", index, " has size ", found, ", not ", wanted)
            return ("these rows must have one size, but ", *sizes, "; ragged rows need `[?]`")

        return coerce(b, row(b, array, index), rows, uneven)

    return tabulate(b, array.size, convert, rows)


def _coerce_field(
    b: Builder, record: dict[str, Value], label: str, target: Layout, complain: Complaint
) -> Value:
    """The payload of another constructor is not checked, but replaced by one that fits."""
    tag = tag_in(label)
    if tag is None or _is_proved(b, layout_of(record[label]), target):
        return coerce(b, record[label], target, complain)
    target = map_dims(target, lambda size: size if isinstance(size, Unsized) else b.clamp(size))
    with b.block() as present:
        kept = present.body(leaves_of(coerce(b, record[label], target, complain)))
    with b.block() as absent:
        replaced = absent.body(leaves_of(coerce(b, blank(b, target), target)))
    return b.value(core.If(b.apply(Op.EQ, as_atom(record[TAG]), tag), kept, replaced), target)


def _is_proved(b: Builder, own: Layout, target: Layout) -> bool:
    """Whether a value has all the sizes that a target gives."""
    return all(
        isinstance(wanted, Unsized)
        or (not isinstance(size, Unsized) and b.sizes.same(size, wanted))
        for (_, sizes), (_, targets) in zip(leaf_dims(own), leaf_dims(target), strict=True)
        for size, wanted in zip(sizes, targets, strict=True)
    )


def _check_regular(
    b: Builder, own: Layout, target: Layout, leaves: Sequence[Atom], complain: Complaint
) -> tuple[Layout, Sequence[Atom]]:
    """Checks the dimensions to which both layouts give a size. Payloads wait for their tags."""
    if isinstance(own, dict) and isinstance(target, dict) and TAG not in own:
        fields = {
            label: _check_regular(b, field, target[label], part, complain)
            for label, field, part in split(own, leaves)
        }
        layout: Layout = {label: field for label, (field, _) in fields.items()}
        return layout, [leaf for _, part in fields.values() for leaf in part]
    if not (isinstance(own, Rows) and isinstance(target, Rows)):
        return own, leaves
    found, wanted = own.size, target.size
    size = found
    if not (
        isinstance(found, Unsized) or isinstance(wanted, Unsized) or b.sizes.same(found, wanted)
    ):
        message = complain(found, wanted)
        size, *leaves = b.check([wanted, *leaves], lambda: b.apply(Op.EQ, found, wanted), message)
        b.sizes.counted(size)
    inner = _row_mismatch if complain is _mismatch else complain
    rows, leaves = _check_regular(b, own.row, target.row, leaves, inner)
    return Rows(size, rows), leaves


def _converted(
    b: Builder, own: Layout, target: Layout, leaves: Sequence[Var], axis: int, measure: Measure
) -> Layout:
    """A row layout that is ragged exactly where the target is, and has the sizes that it gives."""
    if isinstance(own, dict) and isinstance(target, dict):
        measure = _largest_size if TAG in own else measure  # An absent payload may be empty.
        fields = split(own, leaves)
        return {k: _converted(b, f, target[k], part, axis, measure) for k, f, part in fields}
    if not (isinstance(own, Rows) and isinstance(target, Rows)):
        return own
    size, wanted = own.size, target.size
    if wanted is RAGGED:
        size = RAGGED
    elif isinstance(wanted, Unsized):
        if size is RAGGED:
            size = b.sizes.counted(measure(b, _rows_along(b, leaves[0], axis)))
    elif isinstance(size, Unsized) or not b.sizes.same(size, wanted):
        size = b.clamp(wanted)
    return Rows(size, _converted(b, own.row, target.row, leaves, axis + 1, measure))


def _rows_along(b: Builder, leaf: Var, axis: int) -> Var:
    for _ in range(axis - 1):
        if not leaf.type.ragged[1]:
            _, (leaf,) = b.grow(Growth(Op.MUL, b.size(leaf, 0), b.size(leaf, 1)), [leaf])
        (leaf,) = b.emit(core.Flatten(leaf), [leaf.type.row])
    return leaf


def _row_size(b: Builder, rows: Var, index: Atom) -> Atom:
    return b.size(b.emit(core.Index(rows, index), [rows.type.row])[0], 0)


def _first_size(b: Builder, rows: Var) -> Atom:
    with b.block() as block:
        size = _row_size(b, rows, i64(0))
    has_rows = b.apply(Op.LT, i64(0), b.size(rows, 0))
    exp = core.If(has_rows, block.body([size]), core.Body((), (i64(0),)))
    return b.emit(exp, [core.Type(Prim.I64)])[0]


def _largest_size(b: Builder, rows: Var) -> Atom:
    maximum = b.monoid(Op.MAX, i64(0))
    exp = core.Reduce(b.size(rows, 0), element_code(b, lambda i: _row_size(b, rows, i)), maximum)
    return b.emit(exp, [core.Type(Prim.I64)])[0]


def with_rows(b: Builder, array: Array, rows: Layout) -> Array:
    return as_array(coerce(b, array, Rows(ANY, rows)))
