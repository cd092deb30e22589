"""Apache Arrow's arrays and tables, in and out. Numbers are shared, not copied."""

from itertools import accumulate
from typing import Any

import numpy as np

from dpc.lang.nested import offsets_of
from dpc.runtime import columnar
from dpc.runtime.casting import Misfit
from dpc.runtime.extras import require
from dpc.runtime.layout import Layout

pa = require("pyarrow", "arrow")


def adopt(value: Any, layout: Layout | None) -> Any:
    """Takes anything that has Arrow's C array or stream interface."""
    try:
        if isinstance(value, pa.Table | pa.RecordBatch):
            return columnar.records(value.column_names, value.column, layout, adopt)
        if not isinstance(value, pa.Array | pa.ChunkedArray):
            is_array = hasattr(value, "__arrow_c_array__")
            value = pa.array(value) if is_array else pa.chunked_array(value)
        value.validate()  # The sizes of its buffers. Offsets are checked as they are copied.
        return (
            _chunks(value, layout) if isinstance(value, pa.ChunkedArray) else _array(value, layout)
        )
    except (pa.ArrowInvalid, pa.ArrowIndexError) as error:
        raise Misfit(ValueError, f"this is not valid Arrow data: {error}") from None


def _chunks(column: Any, layout: Layout | None) -> Any:
    """Arrow's own concatenation would trust the offsets, and copy the fields that are not used."""
    chunks, parts = column.chunks or [pa.nulls(0, column.type)], []
    for chunk, start in zip(chunks, accumulate(map(len, chunks), initial=0), strict=False):
        try:
            parts.append(_array(chunk, layout))
        except Misfit as misfit:
            if misfit.place and isinstance(at := misfit.place[0], int):
                misfit.place[0] = start + at
            raise
    return columnar.concatenate(parts)


def _array(array: Any, layout: Layout | None) -> Any:
    type, kinds = array.type, pa.types
    if isinstance(array, pa.ExtensionArray):
        return _array(array.storage, layout)
    if array.null_count:
        raise columnar.null_at(array.is_null().index(True).as_py())
    if kinds.is_integer(type) or kinds.is_floating(type):
        return _buffer(array, np.dtype(type.to_pandas_dtype()), len(array))
    if kinds.is_boolean(type):
        bits = np.unpackbits(np.frombuffer(array.buffers()[1] or b"", np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(bool)
    if kinds.is_null(type):
        return np.empty(0)
    if kinds.is_struct(type):
        return columnar.records([field.name for field in type], array.field, layout, _array)
    if kinds.is_fixed_size_list(type):
        values = array.values[array.offset * type.list_size :]
        return columnar.regular(len(array), type.list_size, values, layout, _array)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        return columnar.lists(
            _offsets(array, kinds.is_large_list(type)), array.values, layout, _array
        )
    large = type in (pa.large_string(), pa.large_binary())
    if (large or type in (pa.string(), pa.binary())) and not (layout and layout.is_sum):
        text = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        return columnar.lists(_offsets(array, large), text, layout, lambda text, _: text)
    return _decoded(array, layout)


def _decoded(array: Any, layout: Layout | None) -> Any:
    """The encodings that only Arrow itself can undo, which it does without checking them."""
    array.validate(full=True)
    if isinstance(array, pa.DictionaryArray):
        return _array(array.dictionary_decode(), layout)
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        return columnar.lists(offsets_of(np.asarray(array.sizes)), array.flatten(), layout, _array)
    if array.type in (pa.string_view(), pa.binary_view()):
        return _array(array.cast(pa.large_binary()), layout)
    if array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return np.array(array.cast(pa.large_string()).to_pylist(), str)  # Names of constructors.
    raise Misfit(TypeError, f"there is no type for Arrow's {array.type}; cast it to numbers first")


def _buffer(array: Any, dtype: Any, count: int) -> Any:
    """Unlike `to_numpy`, this does not import pandas."""
    if not len(array):
        return np.zeros(count, dtype)  # It may have no buffer.
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize)


def _offsets(array: Any, large: bool) -> Any:
    return _buffer(array, np.dtype(np.int64 if large else np.int32), len(array) + 1)


class Builder:
    def numbers(self, array: Any) -> Any:
        return pa.array(array)

    def lists(self, offsets: Any, values: Any) -> Any:
        return pa.LargeListArray.from_arrays(offsets, values)

    def regular(self, count: int, size: int, values: Any) -> Any:
        if not size:  # Arrow cannot read such fixed-size lists back from Parquet.
            return self.lists(np.zeros(count + 1, np.int64), values)
        return pa.FixedSizeListArray.from_arrays(values, size)

    def records(self, fields: dict[str, Any], is_tuple: bool) -> Any:
        return pa.StructArray.from_arrays(list(fields.values()), list(fields))
