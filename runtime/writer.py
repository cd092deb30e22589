"""Prints values in Futhark's text format, so that they read back exactly."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from dpc.lang.prims import Primitive
from dpc.lang.signature import TAG, SumOf
from dpc.runtime import variants
from dpc.runtime.columns import map_columns
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.ragged import Ragged
from dpc.runtime.spelling import Speller

_BLOCK = 1 << 16  # Numbers that are spelled at once, which bounds the temporary memory.


def lines(value: Any, layout: Layout) -> Iterator[str]:
    """One line for each component of a tuple, or one for any other value."""
    return (show(*component) for component in _components(value, layout))


def pieces(value: Any, layout: Layout) -> Iterator[str]:
    """The same lines with their ends, a block at a time, so that a long one is never held whole."""
    for component in _components(value, layout):
        yield from _pieces(*component)
        yield "\n"


def show(value: Any, layout: Layout) -> str:
    return "".join(_pieces(value, layout))


def _components(value: Any, layout: Layout) -> Iterator[tuple[Any, Layout]]:
    if not layout.rank and layout.is_tuple:
        for field, column in layout.split(value):
            yield from _components(field, column)
    else:
        yield value, layout


def _pieces(value: Any, layout: Layout) -> Iterator[str]:
    if isinstance(value, np.ndarray) and isinstance(layout.base, Primitive) and not value.size:
        yield _empty(value.shape, layout.base)
    elif layout.rank:
        yield "["
        yield from _blocks(value, layout, Speller(_size(value)))
        yield "]"
    elif isinstance(layout.base, Primitive):
        yield Speller(1).joined(np.ravel(value))
    elif isinstance(layout.base, SumOf):
        name, payload = variants.parts(value, layout)
        payloads = _payload(payload, layout, name) if name in layout.columns else []
        yield _variant(name, [show(*part) for part in payloads])
    else:
        yield _record(layout, [show(field, column) for field, column in layout.split(value)])


def _blocks(array: Any, layout: Layout, speller: Speller) -> Iterator[str]:
    """What stands between the brackets of an array."""
    length, blocks = _outer_shape(array, layout)[0], math.ceil(_size(array) / _BLOCK)
    if blocks > 1 and length > 1:
        step = math.ceil(length / blocks)
        for start in range(0, length, step):
            yield ", " if start else ""
            rows = Ragged([start, min(start + step, length)], array).values
            yield from _blocks(rows, layout, speller)
    elif blocks > 1 and layout.rank > 1:
        row = map_columns(lambda one: one.values if isinstance(one, Ragged) else one[0], array)
        yield from _pieces(row, layout.row)
    elif layout.rank == 1 and isinstance(layout.base, Primitive):
        yield speller.joined(array)
    else:
        yield ", ".join(_elements(array, layout, 1, speller))


def _size(array: Any) -> int:
    """How many numbers and ragged rows it holds."""
    if isinstance(array, Ragged):
        return len(array) + _size(array.values)
    if isinstance(array, tuple | dict):
        return sum(map(_size, array.values() if isinstance(array, dict) else array))
    return int(array.size)


def _elements(array: Any, layout: Layout, depth: int, speller: Speller) -> list[str]:
    """The text of each value that lies `depth` dimensions inside an array, in order."""
    if layout.has_offsets:
        if layout.rank == 2 and depth == 1 and isinstance(layout.base, Primitive):
            return speller.rows(array.values, array.offsets)
        inner = _elements(array.values, layout.row, max(depth - 1, 1), speller)
        return inner if depth > 1 else _rows(inner, array.offsets.tolist(), _no_rows(array, layout))
    shape, unjoined = _outer_shape(array, layout), layout.rank
    if isinstance(layout.base, SumOf):
        texts = _variants(array, layout, layout.base, speller)
    elif layout.columns:
        columns = [_elements(*column, layout.rank, speller) for column in layout.split(array)]
        texts = [_record(layout, fields) for fields in zip(*columns, strict=True)]
    elif layout.base == UNIT:
        texts = ["()"] * array.size
    elif depth < layout.rank and array.size:
        texts = speller.rows(array.ravel(), np.arange(0, array.size + 1, shape[-1]))
        unjoined -= 1
    else:
        texts = speller.each(array.ravel())
    for axis in reversed(range(depth, unjoined)):
        count = math.prod(shape[:axis])
        texts = _rows(texts, [row * shape[axis] for row in range(count + 1)])
        if isinstance(layout.base, Primitive) and not shape[axis] and axis + 1 < layout.rank:
            texts = [_empty(shape[axis:], layout.base)] * count
    return texts


def _variants(array: Any, layout: Layout, type: SumOf, speller: Speller) -> list[str]:
    columns = {
        name: [
            _elements(*part, layout.rank, speller) for part in _payload(array[name], layout, name)
        ]
        for name in type.tags
        if name in layout.columns
    }
    names = [type.variants[tag][0] for tag in array[TAG].ravel().tolist()]
    return [
        _variant(name, [column[at] for column in columns.get(name, ())])
        for at, name in enumerate(names)
    ]


def _payload(value: Any, layout: Layout, name: str) -> list[tuple[Any, Layout]]:
    """Each of the values that a constructor holds, with its layout."""
    assert isinstance(layout.base, SumOf)
    _, types = layout.base.variants[layout.base.tags[name]]
    return layout.columns[name].split(value) if types[1:] else [(value, layout.columns[name])]


def _variant(name: str, payload: list[str]) -> str:
    parts = [f"({p})" if p[0] == "-" or (p[0] == "#" and " " in p) else p for p in payload]
    return " ".join([name, *parts])


def _outer_shape(array: Any, layout: Layout) -> tuple[int, ...]:
    """Starts with the sizes of the layout's dimensions, none of which is ragged."""
    if layout.has_offsets:
        inner = _outer_shape(array.values, layout.row)
        return (len(array), inner[0] // max(len(array), 1), *inner[1:])
    shape: tuple[int, ...] = (
        _outer_shape(*layout.split(array)[0]) if layout.columns else array.shape
    )
    return shape


def _no_rows(array: Any, layout: Layout) -> str:
    """An empty row of a Ragged. With no other to show it, the inner shape is spelled out."""
    values = array.values
    is_hidden = isinstance(values, np.ndarray) and values.ndim > 1 and not len(values)
    if is_hidden and isinstance(layout.base, Primitive):
        return _empty(values.shape, layout.base)
    return "[]"


def _rows(texts: list[str], offsets: list[int], empty: str = "[]") -> list[str]:
    return [f"[{', '.join(texts[a:b])}]" if a < b else empty for a, b in pairwise(offsets)]


def _record(layout: Layout, fields: Any) -> str:
    if layout.is_tuple:
        return f"({', '.join(fields)})"
    return "{" + ", ".join(map("{} = {}".format, layout.columns, fields)) + "}"


def _empty(shape: tuple[int, ...], prim: Primitive) -> str:
    return f"empty({''.join(f'[{size}]' for size in shape)}{prim})"
