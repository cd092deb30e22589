"""What Arrow, Awkward and pandas have in common: lists, regular lists and records, by columns.

On the way in, a layout says which fields to take, and None takes them all. Its dimensions are
checked later, as those of any argument are.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from dpc.runtime.casting import Misfit
from dpc.runtime.columns import Lists, map_columns, rank_of, with_rank
from dpc.runtime.layout import Layout
from dpc.runtime.offsets import checked

Adopt = Callable[[Any, Layout | None], Any]


def null_at(place: int) -> Misfit:
    return Misfit(ValueError, "this is null; fill in or drop the nulls first", place)


def lists(offsets: Any, values: Any, layout: Layout | None, adopt: Adopt) -> Lists:
    """Only the values that the rows cover are looked at."""
    try:
        own, start = checked(np.asarray(offsets))
    except (TypeError, ValueError) as error:
        raise Misfit(ValueError, str(error)) from None
    total = int(own[-1])
    if (end := start + total) > len(values):
        raise Misfit(ValueError, f"the offsets end at {end}, but there are {len(values)} values")
    try:
        covered = values if total == len(values) else values[start:end]
        return Lists._trusting(own, total, adopt(covered, layout))
    except Misfit as misfit:
        misfit.name_row(own)
        raise


def regular(count: int, size: int, values: Any, layout: Layout | None, adopt: Adopt) -> Any:
    def cut(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return column.reshape(count, size, *column.shape[1:])
        return Lists(np.arange(count + 1) * size, column)

    try:
        flat = adopt(values[: count * size], layout)
    except Misfit as misfit:
        misfit.name_row(np.arange(count + 1) * size)
        raise
    return map_columns(cut, flat, deeper=1)


def chosen(names: Sequence[str], layout: Layout | None) -> Sequence[str]:
    """The columns that make up a value. A lone one may stand for all of it."""
    if layout is None or len(names) == 1:
        return names
    missing = [name for name in layout.columns if name not in names]
    if missing and layout.is_tuple and len(names) == len(layout.columns):
        return names
    if missing or not layout.columns:
        raise _mismatch(names, layout)
    return list(layout.columns)


def _mismatch(names: Sequence[str], layout: Layout) -> Misfit:
    found = f"the columns {', '.join(names)}" if names else "no columns"
    for name in layout.columns:
        if name not in names:
            return Misfit(TypeError, f"the field `{name}` of {layout.base} is missing from {found}")
    return Misfit(TypeError, f"expected {layout.type}, got {found}; choose one of them")


def records(
    names: Sequence[str], column: Callable[[int], Any], layout: Layout | None, adopt: Adopt
) -> Any:
    """`column` gives the field at a position."""

    def field(name: str, layout: Layout | None) -> Any:
        if names.count(name) > 1:
            raise Misfit(ValueError, f"there are several columns called `{name}`")
        try:
            return adopt(column(names.index(name)), layout)
        except Misfit as misfit:
            misfit.name_field(name, 1)
            raise

    if layout is None:
        fields = {name: field(name, None) for name in names}
        is_tuple = len(names) > 1 and list(names) == [str(n) for n in range(len(names))]
        return tuple(fields.values()) if is_tuple else fields
    picked = chosen(names, layout)
    if len(picked) == 1 and list(picked) != list(layout.columns):
        whole = field(picked[0], layout)
        if layout.columns and not layout.is_sum and not _may_hold_records(whole):
            raise _mismatch(names, layout)
        return whole
    parts = zip(layout.columns.items(), picked, strict=True)
    return {own: field(name, part) for (own, part), name in parts}


def _may_hold_records(array: Any) -> bool:
    if isinstance(array, Lists):
        return _may_hold_records(array.values)
    return not isinstance(array, np.ndarray) or array.dtype.hasobject


def concatenate(arrays: Sequence[Any]) -> Any:
    """Joins arrays of one type end to end."""
    first = arrays[0]
    if isinstance(first, dict):
        fields = {name: concatenate([array[name] for array in arrays]) for name in first}
        return with_rank(fields, rank_of(first))
    if isinstance(first, tuple):
        return with_rank(tuple(map(concatenate, zip(*arrays, strict=True))), rank_of(first))
    filled = [array for array in arrays if len(array)]  # An empty one may not know its inner sizes.
    if len(filled) < 2:
        return filled[0] if filled else first
    if not isinstance(first, Lists):
        return np.concatenate(filled)
    offsets, total = [np.zeros(1, np.int64)], 0
    for rows in filled:
        offsets.append(rows.offsets[1:] + total)
        total += rows._total
    values = concatenate([rows.values for rows in filled])
    return first._trusting(np.concatenate(offsets), total, values)


class Builder(Protocol):
    """Makes the arrays of another library."""

    def numbers(self, array: Any) -> Any: ...

    def lists(self, offsets: Any, values: Any) -> Any: ...

    def regular(self, count: int, size: int, values: Any) -> Any: ...

    def records(self, fields: dict[str, Any], is_tuple: bool) -> Any: ...


def export(array: Any, builder: Builder) -> Any:
    """The array is on the host."""
    if isinstance(array, Lists):
        return builder.lists(array.offsets, export(array.values, builder))
    if isinstance(array, list):
        if isinstance(columns := Lists.from_lists([array]).values, list):
            raise TypeError("a list of constructors has no columns; pass it through an entry point")
        return export(columns, builder)
    if isinstance(array, np.ndarray) and array.dtype.names:
        fields = {name: array[name] for name in array.dtype.names}
        return export(with_rank(fields, array.ndim), builder)
    if (array.ndim if isinstance(array, np.ndarray) else rank_of(array)) > 1:
        shapes: list[tuple[int, ...]] = []
        map_columns(lambda column: shapes.append(_outer_shape(column)), array)
        count, size = max(shapes)
        return builder.regular(count, size, export(map_columns(_joined, array, -1), builder))
    if isinstance(array, np.ndarray):
        return builder.numbers(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    return builder.records(export_fields(array, builder), isinstance(array, tuple))


def export_fields(record: tuple[Any, ...] | dict[str, Any], builder: Builder) -> dict[str, Any]:
    """A constructor with no payload has no column."""
    fields = record.items() if isinstance(record, dict) else enumerate(record)
    return {
        str(name): export(field, builder)
        for name, field in fields
        if not isinstance(field, tuple) or field
    }


def _outer_shape(column: Any) -> tuple[int, ...]:
    if isinstance(column, Lists):
        return len(column), column._total // max(1, len(column))
    return tuple(column.shape[:2])


def _joined(column: Any) -> Any:
    if isinstance(column, Lists):
        return column.values
    count, size, *inner = column.shape
    return column.reshape(count * size, *inner)
