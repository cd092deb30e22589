"""Values of sum types as Python sees them.

One value is the name of its constructor, such as `"#none"`, or a pair of that and its payload. An
array of them is a dict of columns: the tags, and a payload for every constructor in every place.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dpc.lang.prims import Prim, Primitive
from dpc.lang.signature import TAG, SumOf
from dpc.runtime.casting import Misfit
from dpc.runtime.layout import Layout
from dpc.runtime.ragged import Ragged


def parts(value: Any, layout: Layout, *place: int) -> tuple[str, Any]:
    """The constructor of a value, and its payload or None."""
    assert isinstance(layout.base, SumOf)
    has_payload = isinstance(value, tuple | list) and len(value) == 2
    name, payload = value if has_payload else (value, None)
    if not isinstance(name, str):
        wanted = f"a constructor of {layout.base}, as a string or a pair of that and its payload"
        raise Misfit.expected(wanted, value, *place)
    if name not in layout.base.tags:
        raise Misfit(ValueError, f"`{name}` is not a constructor of {layout.base}", *place)
    if has_payload != (name in layout.columns):
        wanted = "takes no payload" if has_payload else f'needs a payload, as in ("{name}", ...)'
        raise Misfit(TypeError, f"`{name}` {wanted}", *place)
    return name, payload


def as_record(value: Any, layout: Layout) -> dict[str, Any]:
    return {name: column[0] for name, column in _columns([parts(value, layout)], layout).items()}


def as_columns(values: Sequence[Any], layout: Layout) -> dict[str, list[Any]]:
    """`layout` is that of one of the values."""
    return _columns([parts(value, layout, at) for at, value in enumerate(values)], layout)


def _columns(values: Sequence[tuple[str, Any]], layout: Layout) -> dict[str, list[Any]]:
    assert isinstance(layout.base, SumOf)
    columns: dict[str, list[Any]] = {TAG: [layout.base.tags[name] for name, _ in values]}
    for name, column in layout.columns.items():
        if name != TAG:
            blank = _blank(column, [payload for own, payload in values if own == name])
            columns[name] = [payload if own == name else blank for own, payload in values]
    return columns


def _blank(layout: Layout, others: Sequence[Any]) -> Any:
    """What stands in for a payload that is absent. Its regular sizes are those of the `others`.

    These have not been checked yet, so any that is malformed is passed over.
    """
    if layout.rank:
        rows = [row for other in others if (row := _rows(other)) is not None]
        if layout.ragged[0] or not rows:
            return []
        return [_blank(layout.row, [item for row in rows for item in row])] * len(rows[0])
    if isinstance(layout.base, Primitive):
        return False if layout.base is Prim.BOOL else 0
    if isinstance(layout.base, SumOf):
        name = next(iter(layout.base.tags))
        if name not in layout.columns:
            return name
        same = [
            other for other in others if isinstance(own := _part(other, 0), str) and own == name
        ]
        return name, _blank(layout.columns[name], [_part(other, 1) for other in same])
    fields = {
        name: _blank(column, [_part(o, name if isinstance(o, Mapping) else at) for o in others])
        for at, (name, column) in enumerate(layout.columns.items())
    }
    return tuple(fields.values()) if layout.is_tuple else fields


def _rows(value: Any) -> Any:
    if isinstance(value, Ragged):
        return value.tolist()
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    is_array = isinstance(value, np.ndarray) and value.ndim
    return value if is_array or isinstance(value, list | tuple | range | bytes) else None


def _part(value: Any, key: int | str) -> Any:
    if isinstance(value, Mapping):
        return value.get(key)
    is_there = isinstance(value, tuple | list) and isinstance(key, int) and key < len(value)
    return value[key] if is_there else None


def require_known_tags(tags: Any, type: SumOf) -> None:
    for at in np.flatnonzero((tags < 0) | (tags >= len(type.tags)))[:1]:
        known = ", ".join(f"{tag} is {name}" for name, tag in type.tags.items())
        raise Misfit(ValueError, f"no constructor has the tag {tags[at]}: {known}")


def from_fields(fields: Mapping[str, Any], layout: Layout) -> Any:
    """A value or an array of them, given what each of the layout's columns holds."""
    assert isinstance(layout.base, SumOf)
    if layout.rank:
        return {TAG: fields[TAG], **{name: fields.get(name, ()) for name in layout.base.tags}}
    name, _ = layout.base.variants[fields[TAG]]
    return (name, fields[name]) if name in fields else name
