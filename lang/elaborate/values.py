"""What expressions evaluate to at compile time, and how that maps to core atoms, its *leaves*.

A record is a dictionary. So is a value of a sum type: a tag, and a payload for every constructor
that has one. An array of either has one leaf for each primitive in its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from dpc.lang import core
from dpc.lang.core import Atom, RowShape, Var
from dpc.lang.prims import FALSE, Const, Prim, Primitive
from dpc.lang.signature import TAG_TYPE
from dpc.lang.syntax.tree import Unsized, node
from dpc.lang.types.terms import ANY, RAGGED, in_order

TAG = "#"
HALF = "bits of f16"  # The one field of an f16.
FILLER = ""  # The one field of the empty record, which gives an array of them a length.


class Function:
    """A function has no leaves: it exists only at compile time."""


# A size, or ANY for one that is regular but not yet read from the leaves, or RAGGED.
Dim = Atom | Unsized


class Rows(NamedTuple):
    size: Dim
    row: Layout


Layout = Prim | Rows | Function | dict[str, "Layout"]


@node
class Array:
    """No dimension of its `row` is ANY."""

    size: Atom
    row: Layout
    leaves: tuple[Var, ...]


Value = Atom | Array | Function | dict[str, "Value"]


def record(fields: Mapping[str, Value]) -> dict[str, Value]:
    return {label: fields[label] for label in in_order(fields)} or {FILLER: FALSE}


def tuple_of(*items: Value) -> dict[str, Value]:
    return {str(position): item for position, item in enumerate(items)}


def payload_label(tag: int) -> str:
    return f"{TAG}{tag}"


def tag_in(label: str) -> Const | None:
    """The tag for which a field holds the payload, if it holds one."""
    return Const(int(label[1:]), TAG_TYPE) if label.startswith(TAG) and label != TAG else None


def scalar_layout(prim: Primitive) -> Layout:
    return prim if isinstance(prim, Prim) else {HALF: prim.stored_as}


def as_atom(value: Value) -> Atom:
    assert isinstance(value, Var | Const)
    return value


def as_array(value: Value) -> Array:
    assert isinstance(value, Array)
    return value


def as_record(value: Value) -> dict[str, Value]:
    assert isinstance(value, dict)
    return value


def layout_of(value: Value) -> Layout:
    match value:
        case Array(size, row):
            return Rows(size, row)
        case dict():
            return {label: layout_of(field) for label, field in value.items()}
        case Function():
            return value
        case _:
            return value.prim


def leaves_of(value: Value) -> tuple[Atom, ...]:
    match value:
        case Array():
            return value.leaves
        case dict():
            return tuple([leaf for field in value.values() for leaf in leaves_of(field)])
        case Function():
            return ()
        case _:
            return (value,)


def leaf_dims(
    layout: Layout, outer: tuple[Dim, ...] = ()
) -> Iterator[tuple[Prim, tuple[Dim, ...]]]:
    match layout:
        case Prim():
            yield layout, outer
        case Rows(size, row):
            yield from leaf_dims(row, (*outer, size))
        case dict():
            for field in layout.values():
                yield from leaf_dims(field, outer)


def leaf_types(layout: Layout) -> tuple[core.Type, ...]:
    """A value's own length is regular, even if it is a row of a ragged array."""
    return tuple(
        core.Type(prim, tuple(axis > 0 and dim is RAGGED for axis, dim in enumerate(dims)))
        for prim, dims in leaf_dims(layout)
    )


def row_shapes(row: Layout) -> tuple[RowShape, ...]:
    return tuple(
        tuple(None if isinstance(dim, Unsized) else dim for dim in dims)
        for _, dims in leaf_dims(row)
    )


def map_dims(layout: Layout, change: Callable[[Dim], Dim]) -> Layout:
    match layout:
        case Rows(size, row):
            return Rows(change(size), map_dims(row, change))
        case dict():
            return {label: map_dims(field, change) for label, field in layout.items()}
        case _:
            return layout


def merge_dims(first: Layout, second: Layout, merge: Callable[[Dim, Dim], Dim]) -> Layout:
    """The layouts are of one type. A dimension that is ragged in either is ragged."""
    match first, second:
        case Rows() as a, Rows() as b:
            size = RAGGED if a.size is RAGGED or b.size is RAGGED else merge(a.size, b.size)
            return Rows(size, merge_dims(a.row, b.row, merge))
        case dict() as a, dict() as b:
            return {label: merge_dims(field, b[label], merge) for label, field in a.items()}
        case _:
            return first


def without_sizes(layout: Layout) -> Layout:
    return map_dims(layout, lambda dim: RAGGED if dim is RAGGED else ANY)


def as_rows(layout: Layout) -> Layout:
    """The layout that stores many values whose unknown sizes may differ."""
    return map_dims(layout, lambda dim: RAGGED if dim is ANY else dim)


def functions_in(layout: Layout) -> list[Function]:
    match layout:
        case Function():
            return [layout]
        case dict():
            return [function for field in layout.values() for function in functions_in(field)]
        case _:
            return []
