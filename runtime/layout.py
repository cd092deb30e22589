"""How a value of each type is laid out for Python: by columns.

A regular array of primitives is a NumPy array. An array of records is a record of arrays. An array
with a ragged dimension is a `Ragged`, whose values are its rows joined end to end. Sum types
have the columns of the records that store them.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from dpc.lang.prims import Prim, Primitive
from dpc.lang.signature import ArrayOf, RecordOf, SumOf, ValueType, leaves

UNIT = RecordOf(())


class Layout:
    """A type, seen as some dimensions around a `base` that is not an array."""

    def __init__(self, type: ValueType) -> None:
        self.type = type
        self.ragged: tuple[bool, ...] = ()
        while isinstance(type, ArrayOf):
            self.ragged += (type.ragged,)
            type = type.element
        self.base: Primitive | RecordOf | SumOf = type
        # An array of `()` is stored as bools, since it has no column to give it a length.
        self.stored_as = type if isinstance(type, Primitive) else None if type.fields else Prim.BOOL
        self.rank = len(self.ragged)
        self.has_offsets = any(self.ragged[1:])
        self.width = len(list(leaves(self.type)))  # The number of leaves.

    @cached_property
    def row(self) -> Layout:
        """One element of an array. With two dimensions or more, also the values of a `Ragged`."""
        assert isinstance(self.type, ArrayOf)
        return Layout(self.type.element)

    @cached_property
    def columns(self) -> dict[str, Layout]:
        """Each field of the base, inside this layout's dimensions."""
        fields = () if isinstance(self.base, Primitive) else self.base.fields
        return {name: self._around(field) for name, field in fields}

    @property
    def is_tuple(self) -> bool:
        return isinstance(self.base, RecordOf) and self.base.is_tuple

    @property
    def is_sum(self) -> bool:
        return isinstance(self.base, SumOf)

    @property
    def is_tabular(self) -> bool:
        """Whether it is an array, or a record of such."""
        columns = self.columns.values()
        return self.rank > 0 or (bool(columns) and all(column.is_tabular for column in columns))

    def split(self, record: Any) -> list[tuple[Any, Layout]]:
        """Each column of a tuple or dict that has this layout, with its own layout."""
        fields = [record[name] for name in self.columns] if isinstance(record, dict) else record
        return list(zip(fields, self.columns.values(), strict=True))

    def _around(self, type: ValueType) -> Layout:
        for ragged in reversed(self.ragged):
            type = ArrayOf(type, ragged)
        return Layout(type)
