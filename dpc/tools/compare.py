"""Compares a result with the expected one, allowing for the rounding of floats."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.errors import Error
from dpc.lang.packed import Packed, Rows
from dpc.runtime import variants, writer
from dpc.runtime.arguments import to_leaves
from dpc.runtime.casting import Misfit
from dpc.runtime.device import readable
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.results import Publisher, from_leaves

# As a fraction of an array's largest expected element, or of 1. Futhark's tests assume this value.
_TOLERANCE = 0.002


def compare(result: Any, expected: Any, layout: Layout) -> None:
    """Raises an Error that says where they differ."""
    try:
        wanted = _comparable(expected, layout)
    except Misfit as misfit:
        raise Error(misfit.message("output")) from None
    for got, want in zip(_comparable(result, layout), wanted, strict=True):
        if difference := _difference(got, want):
            shown = [abridged(value, layout) for value in (expected, result)]
            raise Error(f"{difference}\nexpected: {shown[0]}\n     got: {shown[1]}")


def abridged(value: Any, layout: Layout) -> str:
    """The start of the text of any value that an argument of the layout accepts."""
    text = " ".join(writer.lines(_canonical(value, layout), layout))
    return text if len(text) < 400 else f"{text[:400]}..."


def as_lists(value: Any, layout: Layout) -> Any:
    """The value in plain lists, tuples, dicts and numbers."""
    return _lists(_canonical(value, layout), layout)


def _lists(value: Any, layout: Layout) -> Any:
    if layout.has_offsets:
        elements = _lists(value.values, layout.row)
        return [elements[start:end] for start, end in pairwise(value.offsets)]
    if layout.stored_as:
        return () if layout.type == UNIT else value.tolist()
    if layout.is_sum and not layout.rank:
        name = value if isinstance(value, str) else value[0]
        return (name, _lists(value[1], layout.columns[name])) if name in layout.columns else name
    columns = [_lists(*column) for column in layout.split(value)]
    return _zipped(columns, Layout(layout.base), layout.rank)


def _zipped(columns: Sequence[Any], element: Layout, rank: int) -> Any:
    if rank:
        return [_zipped(cells, element, rank - 1) for cells in zip(*columns, strict=True)]
    fields = dict(zip(element.columns, columns, strict=True))
    if element.is_sum:
        return variants.from_fields(fields, element)
    return tuple(columns) if element.is_tuple else fields


def _canonical(value: Any, layout: Layout) -> Any:
    return from_leaves(to_leaves(value, layout), layout, Publisher())


def _comparable(value: Any, layout: Layout) -> Iterator[Packed[Any]]:
    """The leaves, each as an array of the type that the program sees."""
    columns = list(_columns(layout))
    if any(column.is_sum for column in columns):
        value = as_lists(value, layout)  # This forgets the payloads of the absent constructors.
    prims = [column.stored_as for column in columns if column.stored_as]
    for leaf, prim in zip(to_leaves(value, layout), prims, strict=True):
        whole = (
            leaf if isinstance(leaf, Packed) else Packed((), np.array([leaf], prim.stored_as.dtype))
        )
        yield Packed(whole.dims, readable(whole.data).view(prim.dtype))


def _columns(layout: Layout) -> Iterator[Layout]:
    yield layout
    for column in layout.columns.values():
        yield from _columns(column)


def _difference(got: Packed[Any], want: Packed[Any]) -> str | None:
    empty = False
    for dim, wanted in zip(got.dims, want.dims, strict=True):
        if isinstance(dim, Rows) and isinstance(wanted, Rows):
            if not np.array_equal(dim.offsets, wanted.offsets):
                return "the lengths of the rows differ"
            empty = not dim.total
        elif dim != wanted and not (empty and wanted == 0):  # `[]` leaves inner sizes open.
            return f"a dimension has size {dim}, not {wanted}"
        else:
            empty = empty or dim == 0
    for at in np.flatnonzero(~_agree(got.data, want.data))[:1]:
        which = f"element {at}, counted across all rows," if got.dims else "a scalar"
        return f"{which} is {got.data[at]}, not {want.data[at]}"
    return None


def _agree(got: NDArray[Any], want: NDArray[Any]) -> NDArray[np.bool_]:
    if want.dtype.kind != "f":
        return np.asarray(got == want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    with np.errstate(over="ignore"):
        return np.asarray(np.isclose(got, want, rtol=0, atol=_TOLERANCE * scale, equal_nan=True))
