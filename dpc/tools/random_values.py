"""Random values of an entry point's types: of given sizes, or small ones for finding faults."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.nested import offsets_of
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.prims import Prim, Primitive
from dpc.lang.signature import TAG, ArrayOf, RecordOf, SumOf, ValueType
from dpc.runtime.casting import stored
from dpc.runtime.layout import Layout
from dpc.runtime.reader import Reader
from dpc.runtime.results import Publisher, from_leaves

# What tells a type from a literal: after any brackets, sizes and constructors, there is the name of
# a type or a `|`.
_TYPE = re.compile(
    rb"(?:\[[?\d_]*\]|\(\s*#[\w']+|[(\s]|\{\s*[\w']+\s*:)*(?:(?:[iuf]\d+|bool)\b(?!\.)|\|)"
)
_DIMENSION = re.compile(rb"\[(\??)(\d[\d_]*)?\]")
_NAME = re.compile(rb"[\w']+")
_CONSTRUCTOR = re.compile(rb"#[\w']+")
_LONGEST_ROW = 16  # For a plain `[?]`.


@dataclass(frozen=True, slots=True)
class Shape:
    """The sizes of a layout's dimensions, and then the shapes of the fields of its base."""

    dims: tuple[int | range, ...]  # Each row picks its own length from a range.
    fields: dict[str, "Shape"] = field(default_factory=dict)


def at_type(reader: Reader) -> bool:
    return _TYPE.match(reader.data, reader.position) is not None


def read_shape(reader: Reader, type: ValueType) -> Shape:
    """Reads the type with its sizes written in, such as `[10][?5](i32, [3]f32)`."""
    match type:
        case ArrayOf(element, ragged):
            found = _DIMENSION.match(reader.data, reader.position)
            if not found or not (ragged if found[1] else found[2]):
                reader.expected("a size, as in `[10]`" + ", `[?]` or `[?10]`" * ragged)
            reader.move_to(found.end())
            size = int(found[2].replace(b"_", b"")) if found[2] else _LONGEST_ROW
            row = read_shape(reader, element)
            return Shape((range(size + 1) if found[1] else size, *row.dims), row.fields)
        case RecordOf():
            return Shape((), _read_fields(reader, type))
        case SumOf():
            return Shape((), _read_payloads(reader, type))
    if not reader.accept(str(type).encode()):
        reader.expected(type)
    return Shape(())


def _read_fields(reader: Reader, record: RecordOf) -> dict[str, Shape]:
    missing, shapes = dict(record.fields), {}
    reader.expect(b"(" if record.is_tuple else b"{")
    while missing:
        name = next(iter(missing))
        if not record.is_tuple:
            found = _NAME.match(reader.data, reader.position)
            if not found or (name := found[0].decode()) not in missing:
                reader.expected(f"another field of {record}")
            reader.move_to(found.end())
            reader.expect(b":")
        shapes[name] = read_shape(reader, missing.pop(name))
        if missing:
            reader.expect(b",")
    reader.expect(b")" if record.is_tuple else b"}")
    return shapes


def _read_payloads(reader: Reader, type: SumOf) -> dict[str, Shape]:
    missing, shapes = dict(type.variants), {TAG: Shape(())}
    reader.expect(b"(")
    while missing:
        found = _CONSTRUCTOR.match(reader.data, reader.position)
        if not found or (name := found[0].decode()) not in missing:
            reader.expected(f"another constructor of {type}")
        reader.move_to(found.end())
        parts = {str(n): read_shape(reader, part) for n, part in enumerate(missing.pop(name))}
        shapes[name] = parts["0"] if len(parts) == 1 else Shape((), parts)
        reader.expect(b"|" if missing else b")")
    return shapes


def even_shape(layout: Layout, size: int) -> Shape:
    """Every regular dimension has the one size, so that any two which have to agree do."""
    fields = () if isinstance(layout.base, Primitive) else layout.base.fields
    return Shape(
        tuple(range(size + 1) if ragged else size for ragged in layout.ragged),
        {name: even_shape(Layout(type), size) for name, type in fields},
    )


@dataclass(frozen=True, slots=True)
class Dice:
    """Integers span their type and floats lie in [0, 1), unless all numbers are `within` bounds."""

    random: np.random.Generator
    within: tuple[int, int] | None = None

    def value(self, layout: Layout, shape: Shape) -> Any:
        return from_leaves([*self._leaves(layout, shape, (), 1)], layout, Publisher())

    def _leaves(
        self, layout: Layout, shape: Shape, dims: tuple[int | Rows[Any], ...], count: int
    ) -> Iterator[Leaf[Any]]:
        """The leaves of `count` values, which lie inside the dimensions."""
        for size in shape.dims:
            dim = self._rows(count, size) if isinstance(size, range) else size
            dims, count = (*dims, dim), dim.total if isinstance(dim, Rows) else count * dim
        base = layout.base
        if layout.stored_as:
            data = stored(self._scalars(layout.stored_as, count), layout.stored_as)
            yield Packed(dims, data) if dims else data.item()
        for name, type in () if isinstance(base, Primitive) else base.fields:
            dice = self
            if isinstance(base, SumOf) and name == TAG:
                dice = Dice(self.random, (0, len(base.tags) - 1))
            yield from dice._leaves(Layout(type), shape.fields[name], dims, count)

    def _rows(self, count: int, lengths: range) -> Rows[NDArray[np.int64]]:
        # Empty rows are where segmented code goes wrong, so a fifth more are.
        filled = self.random.random(count) > 0.2
        offsets = offsets_of(self.random.integers(lengths.stop, size=count) * filled)
        return Rows(offsets, int(offsets[-1]))

    def _scalars(self, prim: Primitive, count: int) -> NDArray[Any]:
        if prim is Prim.BOOL:
            return self.random.random(count) < 0.5
        if prim.is_float:
            low, high = self.within or (0, 1)
            floats = self.random.uniform(low, high, count).astype(prim.dtype)
            floats[floats == high] = low  # They were rounded up.
            return floats
        limits = np.iinfo(prim.dtype)
        low, high = self.within or (limits.min, limits.max)
        low, high = max(low, limits.min), min(high, limits.max)
        return self.random.integers(low, high, count, prim.dtype, endpoint=True)
