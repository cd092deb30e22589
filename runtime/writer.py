"""Prints values in Futhark's text format, so that they read back exactly."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import BY_DTYPE, Half, Prim, Primitive
from dpc.lang.signature import TAG, SumOf
from dpc.runtime import variants
from dpc.runtime.layout import UNIT, Layout

_BLOCK = 1 << 16  # Numbers that are spelled at once, which bounds the temporary memory.
# The one f32 whose shortest digits give its neighbour if they are read as an f64 and then rounded.
_MISREAD = np.float32(7.0385307e-26)


def lines(value: Any, layout: Layout) -> Iterator[str]:
    """One line for each component of a tuple, or one for any other value."""
    if not layout.rank and layout.is_tuple:
        for field, column in layout.split(value):
            yield from lines(field, column)
    else:
        yield show(value, layout)


def show(value: Any, layout: Layout) -> str:
    if isinstance(value, np.ndarray) and isinstance(layout.base, Primitive) and not value.size:
        return _empty(value.shape, layout.base)
    if layout.rank == 1 and isinstance(layout.base, Primitive):
        blocks = (value[start : start + _BLOCK] for start in range(0, len(value), _BLOCK))
        return f"[{', '.join(', '.join(_scalars(block)) for block in blocks)}]"
    if layout.rank:
        return f"[{', '.join(_elements(value, layout, 1))}]"
    if isinstance(layout.base, Primitive):
        return _scalars(np.ravel(value))[0]
    if isinstance(layout.base, SumOf):
        name, payload = variants.parts(value, layout)
        payloads = _payload(payload, layout, name) if name in layout.columns else []
        return _variant(name, [show(*part) for part in payloads])
    return _record(layout, [show(field, column) for field, column in layout.split(value)])


def _elements(array: Any, layout: Layout, depth: int) -> list[str]:
    """The text of each value that lies `depth` dimensions inside an array, in order."""
    if layout.has_offsets:
        inner = _elements(array.values, layout.row, max(depth - 1, 1))
        return inner if depth > 1 else _rows(inner, array.offsets.tolist(), _no_rows(array, layout))
    if isinstance(layout.base, SumOf):
        texts = _variants(array, layout, layout.base)
    elif layout.columns:
        columns = [_elements(*column, layout.rank) for column in layout.split(array)]
        texts = [_record(layout, fields) for fields in zip(*columns, strict=True)]
    else:
        texts = ["()"] * array.size if layout.base == UNIT else _scalars(array.ravel())
    shape = _outer_shape(array, layout)
    for axis in reversed(range(depth, layout.rank)):
        count = int(np.prod(shape[:axis]))
        texts = _rows(texts, [row * shape[axis] for row in range(count + 1)])
        if isinstance(layout.base, Primitive) and not shape[axis] and axis + 1 < layout.rank:
            texts = [_empty(shape[axis:], layout.base)] * count
    return texts


def _variants(array: Any, layout: Layout, type: SumOf) -> list[str]:
    columns = {
        name: [_elements(*part, layout.rank) for part in _payload(array[name], layout, name)]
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


def _scalars(array: NDArray[Any]) -> list[str]:
    prim = BY_DTYPE[array.dtype.name]
    if prim is Prim.BOOL:
        return ["true" if item else "false" for item in array.tolist()]
    suffix = str(prim)
    if prim in (Half.F16, Prim.F32):
        # NumPy finds the shortest digits, unless its printing options say otherwise.
        with np.printoptions(legacy=False):
            texts = [digits + suffix for digits in array.astype(str).tolist()]
        for at in np.flatnonzero(np.abs(array) == _MISREAD):
            texts[at] = f"{array[at]:.8e}{suffix}"
    else:
        texts = [f"{item!r}{suffix}" for item in array.tolist()]
    for at in np.flatnonzero(~np.isfinite(array)):
        name = "nan" if np.isnan(array[at]) else "inf"
        texts[at] = f"{'-' if array[at] < 0 else ''}{suffix}.{name}"
    return texts
