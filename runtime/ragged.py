"""Ragged arrays as Python sees them: `Lists` that take other libraries' arrays, and become them.

The adapters of those libraries know only `Lists`, and what they make turns into Raggeds here.
"""

from typing import Any

import numpy as np

from dpc.runtime import columnar, foreign
from dpc.runtime.casting import naming
from dpc.runtime.columns import Lists, map_columns, on_host
from dpc.runtime.layout import Layout


class Ragged(Lists):
    """Rows of any lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    The values are an array, a Ragged, or a tuple or dict of such columns. They are not copied.
    The offsets are checked, and kept as a read-only int64 copy that starts at 0.
    """

    __slots__ = ()

    def __init__(self, offsets: Any, values: Any) -> None:
        super().__init__(adopt_all(offsets, "offsets"), adopt_all(values, "values"))

    def to_arrow(self) -> Any:
        """A large list array that shares the numbers. A tuple is a struct of fields 0, 1, ..."""
        from dpc.runtime import arrow

        return columnar.export(on_host(self), arrow.Builder())

    def to_awkward(self) -> Any:
        """An Awkward array that shares the numbers."""
        from dpc.runtime import awkward

        return awkward.ak.Array(columnar.export(on_host(self), awkward.Builder()))

    def to_scipy(self, shape: tuple[int, int]) -> Any:
        """Rows of (column, value) as a `scipy.sparse.csr_array`."""
        from dpc.runtime import sparse

        return sparse.export(on_host(self), shape)


def adopt(value: Any, layout: Layout | None) -> Any:
    """Another library's array as one of ours, and any other value as it is. Raises Misfit."""
    adopted = foreign.adopt(value, layout)
    return value if adopted is value else _with_raggeds(adopted)


def adopt_all(value: Any, name: str) -> Any:
    """For a value with no type to go by. Raises a TypeError or ValueError that has its name."""
    if type(value) is np.ndarray or isinstance(value, list | Ragged):
        return value
    with naming(name):
        return map_columns(lambda column: adopt(column, None), value)


def _with_raggeds(value: Any) -> Any:
    """What an adapter has made, with a Ragged for each of its Lists."""

    def convert(column: Any) -> Any:
        if type(column) is not Lists:
            return column
        return Ragged._trusting(column.offsets, column._total, _with_raggeds(column.values))

    return map_columns(convert, value)
