"""Awkward's arrays, in and out. Numbers are shared, not copied."""

from typing import Any

import numpy as np

from dpc.runtime import columnar
from dpc.runtime.casting import Misfit
from dpc.runtime.extras import require
from dpc.runtime.layout import Layout

ak = require("awkward", "awkward")


def adopt(value: Any, layout: Layout | None) -> Any:
    if isinstance(value, ak.Record):
        return {name: value[name] for name in value.fields}
    content = ak.to_layout(value)
    if (home := content.backend.name) != "cpu":
        raise Misfit(ValueError, f"the Awkward array is on {home}; use ak.to_backend(x, 'cpu')")
    return _content(content, layout)


def _content(content: Any, layout: Layout | None) -> Any:
    if content.is_numpy:
        return np.asarray(content.data)
    if content.is_unknown:
        return np.empty(0)
    if content.is_record:
        return columnar.records(content.fields, content.content, layout, _content)
    if content.is_regular:
        return columnar.regular(len(content), content.size, content.content, layout, _content)
    if content.is_option:
        for at in np.flatnonzero(content.mask_as_bool(valid_when=False))[:1]:
            raise columnar.null_at(int(at))
        if not content.is_indexed:
            return _content(content.content[: len(content)], layout)
    names_constructors = layout and layout.is_sum and content.parameter("__array__") == "string"
    if isinstance(content, ak.contents.ListOffsetArray) and not names_constructors:
        return columnar.lists(content.offsets.data, content.content, layout, _content)
    if content.is_union:
        raise Misfit(TypeError, f"there is no type for Awkward's {content.form.type}")
    # Awkward gathers the rest, and would trust their indices.
    if fault := ak.validity_error(content):
        raise Misfit(ValueError, f"this is not a valid Awkward array: {fault}")
    if content.is_indexed:
        return _content(content.project(), layout)
    if names_constructors:
        return np.array(content.to_list(), str)
    return _content(content.to_ListOffsetArray64(False), layout)


class Builder:
    def numbers(self, array: Any) -> Any:
        return ak.contents.NumpyArray(array)

    def lists(self, offsets: Any, values: Any) -> Any:
        return ak.contents.ListOffsetArray(ak.index.Index64(offsets), values)

    def regular(self, count: int, size: int, values: Any) -> Any:
        return ak.contents.RegularArray(values, size, zeros_length=count)

    def records(self, fields: dict[str, Any], is_tuple: bool) -> Any:
        return ak.contents.RecordArray(list(fields.values()), None if is_tuple else list(fields))
