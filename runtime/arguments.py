"""From a Python value to the leaves of a parameter, copying only what its layout forces."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.nested import offsets_of
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.prims import Half, Prim, Primitive
from dpc.lang.signature import SumOf
from dpc.runtime import variants
from dpc.runtime.casting import Misfit, cast_array, cast_list, cast_scalar, stored, unmasked
from dpc.runtime.device import DeviceArray, Storage, readable
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.ragged import Ragged, adopt

Dim = int | Rows[Storage]

_NATIVE = (int, float, np.generic, np.ndarray, tuple, dict, list, str, Ragged, DeviceArray)


def to_leaves(value: Any, layout: Layout) -> list[Leaf[Storage]]:
    """Raises Misfit if the value does not have the layout's type."""
    if layout.rank:
        return [*_array(value, layout)]
    value = _native(value, layout)
    if isinstance(layout.base, Primitive):
        scalar = cast_scalar(value, layout.base)
        return [int(np.float16(scalar).view(np.uint16)) if layout.base is Half.F16 else scalar]
    if layout.is_sum:
        value = variants.as_record(value, layout)
    leaves: list[Leaf[Storage]] = []
    for (name, column), field in zip(layout.columns.items(), _fields(value, layout), strict=True):
        try:
            leaves += to_leaves(field, column)
        except Misfit as misfit:
            misfit.name_field(name, 0)
            raise
    return leaves or [False]


def _native(value: Any, layout: Layout) -> Any:
    if isinstance(value, _NATIVE) and not hasattr(value, "tocsr"):  # A DOK matrix is a dict.
        return value
    return adopt(value, layout)


def _array(value: Any, layout: Layout) -> list[Packed[Storage]]:
    if type(value) is not np.ndarray:
        value = _native(value, layout)
    if isinstance(value, np.ndarray):
        return _from_numpy(value, layout)
    if isinstance(value, Ragged) and layout.rank > 1:
        offsets = value.offsets
        storage = offsets.buffer if isinstance(offsets, DeviceArray) else offsets
        return _from_offsets(Rows(storage, value._total), len(value), value.values, layout)
    if isinstance(value, DeviceArray):
        if not layout.stored_as or value.ndim != layout.rank:
            raise Misfit.expected(layout.type, value)
        if value.prim is not layout.stored_as:
            value = DeviceArray.holding(value.peek(), layout.stored_as, value.buffer.backend)
        return [Packed(_regular_dims(value.shape, layout), value.ready())]
    if isinstance(value, Mapping if layout.is_sum else tuple | Mapping) and layout.columns:
        return _from_columns(value, layout)
    if isinstance(value, list | tuple | range):
        return _from_rows(value, layout)
    if isinstance(value, str | bytes) and (layout.rank, layout.base) == (1, Prim.U8):
        return _from_numpy(_bytes(value), layout)
    if isinstance(value, Ragged):
        raise Misfit(TypeError, f"expected {layout.type}, got an array of lists or strings")
    raise Misfit.expected(layout.type, value)


def _bytes(text: str | bytes) -> NDArray[np.uint8]:
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return np.frombuffer(data, np.uint8)


def _from_numpy(array: NDArray[Any], layout: Layout) -> list[Packed[Storage]]:
    array = unmasked(array)
    if array.ndim == layout.rank and layout.stored_as and not array.dtype.hasobject:
        elements = stored(cast_array(array, layout.stored_as), layout.stored_as)
        return [Packed(_regular_dims(array.shape, layout), elements)]
    if array.dtype.names and layout.columns:
        fields = {name: array[name] for name in array.dtype.names}
        return _from_columns(tuple(fields.values()) if layout.is_tuple else fields, layout)
    if array.shape == (0,) or (array.ndim and array.dtype.kind in ("OU" if layout.is_sum else "O")):
        return _from_rows(list(array), layout)
    raise Misfit.expected(layout.type, array)


def _regular_dims(shape: tuple[int, ...], layout: Layout) -> tuple[Dim, ...]:
    if not layout.has_offsets:
        return shape
    dims: list[Dim] = [shape[0]]
    count = shape[0]
    for size, ragged in zip(shape[1:], layout.ragged[1:], strict=True):
        dims.append(Rows(np.arange(count + 1) * size, count * size) if ragged else size)
        count *= size
    return tuple(dims)


def _from_offsets(
    rows: Rows[Storage], count: int, values: Any, layout: Layout
) -> list[Packed[Storage]]:
    dim = rows if layout.ragged[1] else _common_length(rows, count)
    try:
        leaves = _array(values, layout.row)
    except Misfit as misfit:
        misfit.name_row(readable(rows.offsets))
        raise
    if (found := leaves[0].dims[0]) != rows.total:
        raise Misfit(ValueError, f"the offsets end at {rows.total}, but there are {found} values")
    return [Packed((count, dim, *leaf.dims[1:]), leaf.data) for leaf in leaves]


def _common_length(rows: Rows[Storage], count: int) -> int:
    if not count:
        return 0
    lengths = np.diff(readable(rows.offsets))
    if at := int((lengths != lengths[0]).argmax()):
        raise Misfit(
            ValueError,
            f"this row has length {lengths[at]}, but the first has length {lengths[0]}; "
            "rows may differ only where the type has [?]",
            at,
        )
    return int(lengths[0])


def _from_rows(rows: Sequence[Any], layout: Layout) -> list[Packed[Storage]]:
    if layout.rank > 1:
        rows = [
            row if type(row) is list else _row(row, layout.row, at) for at, row in enumerate(rows)
        ]
        offsets = offsets_of([len(row) for row in rows])
        return _from_offsets(Rows(offsets, int(offsets[-1])), len(rows), _join(rows), layout)
    if isinstance(layout.base, Primitive):
        return [Packed((len(rows),), stored(cast_list(rows, layout.base), layout.base))]
    if layout.is_sum:
        return _from_columns(variants.as_columns(rows, layout.row), layout)
    if layout.base == UNIT:
        flags = [False if isinstance(row, tuple) and not row else row for row in rows]
        return [Packed((len(rows),), cast_list(flags, Prim.BOOL))]
    records = [_fields(row, layout.row, at) for at, row in enumerate(rows)]
    columns = {name: [fields[n] for fields in records] for n, name in enumerate(layout.columns)}
    return _from_columns(columns, layout)


def _row(row: Any, layout: Layout, at: int) -> Any:
    """One element of a list that stands for an array, as something with a length and elements."""
    if isinstance(row, str | bytes) and (layout.rank, layout.base) == (1, Prim.U8):
        return _bytes(row)
    try:
        row = _native(row, layout)
    except Misfit as misfit:
        misfit.place.insert(0, at)
        raise
    if isinstance(row, Ragged | DeviceArray):
        return row.tolist()
    if isinstance(row, tuple | range) and not layout.columns:
        return row
    if isinstance(row, list) or (isinstance(row, np.ndarray) and row.ndim):
        return row
    raise Misfit.expected(f"a list or NumPy array for {layout.type}", row, at)


def _join(rows: Sequence[Any]) -> Any:
    """Arrays that are alike join in NumPy, which also keeps the inner shape of empty ones."""
    arrays = all(type(row) is np.ndarray for row in rows)
    if arrays and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
        return np.concatenate(rows)
    return [*chain.from_iterable(rows)]


def _fields(record: Any, layout: Layout, *place: int) -> Sequence[Any]:
    """The fields of a record, or the columns of an array of them, in the layout's order."""
    if layout.is_tuple and isinstance(record, tuple | list) and len(record) == len(layout.columns):
        return record
    if not isinstance(record, Mapping):
        raise Misfit.expected(layout.type, record, *place)
    for name in layout.columns:
        if name not in record:
            raise Misfit(TypeError, f"the field `{name}` of {layout.base} is missing", *place)
    return [record[name] for name in layout.columns]


def _from_columns(value: Any, layout: Layout) -> list[Packed[Storage]]:
    leaves: list[Packed[Storage]] = []
    for (name, column), field in zip(layout.columns.items(), _fields(value, layout), strict=True):
        try:
            found = _array(field, column)
            leaves += _sharing_dims(found, leaves[0], layout) if leaves else found
        except Misfit as misfit:
            misfit.name_field(name, layout.rank)
            raise
    if isinstance(layout.base, SumOf):
        variants.require_known_tags(readable(leaves[0].data), layout.base)
    return leaves


def _sharing_dims(
    leaves: list[Packed[Storage]], first: Packed[Storage], layout: Layout
) -> list[Packed[Storage]]:
    """The compiled code trusts that all the fields of an array have its dimensions."""
    shared = first.dims[: layout.rank]
    for expected, dim in zip(shared, leaves[0].dims, strict=False):
        _check_agreement(dim, expected, next(iter(layout.columns)))
    if not layout.has_offsets:
        return leaves
    return [Packed(shared + leaf.dims[layout.rank :], leaf.data) for leaf in leaves]


def _check_agreement(dim: Dim, expected: Dim, first: str) -> None:
    if isinstance(dim, Rows) and isinstance(expected, Rows):
        if dim.offsets is not expected.offsets and not np.array_equal(
            readable(dim.offsets), readable(expected.offsets)
        ):
            raise Misfit(ValueError, f"its rows differ in length from those of field `{first}`")
    elif dim != expected:
        raise Misfit(ValueError, f"it has length {dim} where field `{first}` has {expected}")
