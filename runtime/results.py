"""From the leaves of a result to a Python value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dpc.lang.packed import Packed, Rows
from dpc.lang.prims import Half, Prim, Primitive
from dpc.runtime import variants
from dpc.runtime.columns import with_rank
from dpc.runtime.layout import Layout
from dpc.runtime.ragged import Ragged


class Publisher:
    """Makes the user's arrays out of storage. This one is for NumPy storage that is theirs."""

    def array(self, storage: Any, shape: tuple[int, ...], prim: Primitive) -> Any:
        if prim is Half.F16:
            storage = storage.view(prim.dtype)
        return storage if len(shape) == 1 else storage.reshape(shape)

    def offsets(self, storage: Any, count: int) -> Any:
        """The storage may be a NumPy array on any back end."""
        return self.array(storage, (count,), Prim.I64)


def from_leaves(leaves: Sequence[Any], layout: Layout, publisher: Publisher) -> Any:
    first = leaves[0]
    if layout.has_offsets:
        count, dim = first.dims[:2]
        # A regular dimension outside a ragged one has to be a Ragged too.
        rows = dim if isinstance(dim, Rows) else Rows(np.arange(count + 1) * dim, count * dim)
        offsets = publisher.offsets(rows.offsets, count + 1)
        joined = [Packed((rows.total, *leaf.dims[2:]), leaf.data) for leaf in leaves]
        return Ragged._trusting(offsets, rows.total, from_leaves(joined, layout.row, publisher))
    if layout.columns:
        fields, start = {}, 0
        for name, column in layout.columns.items():
            fields[name] = from_leaves(leaves[start : start + column.width], column, publisher)
            start += column.width
        if layout.is_sum:
            value = variants.from_fields(fields, layout)
            return with_rank(value, layout.rank) if layout.rank else value
        return with_rank(tuple(fields.values()) if layout.is_tuple else fields, layout.rank)
    if layout.rank and layout.stored_as:
        return publisher.array(first.data, first.dims, layout.stored_as)
    if layout.base is Half.F16:
        return np.uint16(first).view(np.float16)
    return layout.base.dtype.type(first) if isinstance(layout.base, Primitive) else ()
