"""The types of entry points as their callers see them, and how they map to core values.

The core IR has no records. A value is its *leaves*: one scalar or array for each primitive in its
type, in field order. The empty record has one leaf, a bool, so that an array of them has a length.
An f16 is the u16 of its bits. A sum type is a record of a tag and of every constructor's payload.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dpc.lang.errors import Span
from dpc.lang.prims import Prim, Primitive

TAG = "tag"
TAG_TYPE = Prim.I32


@dataclass(frozen=True, slots=True)
class ArrayOf:
    element: ValueType
    ragged: bool = False  # Written `[?]`. Never set on an array that no other array contains.

    def __str__(self) -> str:
        return f"[{'?' * self.ragged}]{_atom(self.element)}"


@dataclass(frozen=True, slots=True)
class RecordOf:
    """Fields are sorted by name. A tuple's are named 0, 1, 2 and so on, in that order."""

    fields: tuple[tuple[str, ValueType], ...]

    @property
    def is_tuple(self) -> bool:
        names = [name for name, _ in self.fields]
        return len(names) != 1 and names == [str(n) for n in range(len(names))]

    def __str__(self) -> str:
        if self.is_tuple:
            return f"({', '.join(str(field) for _, field in self.fields)})"
        return "{" + ", ".join(f"{name}: {field}" for name, field in self.fields) + "}"


@dataclass(frozen=True)
class SumOf:
    """Constructors are sorted by name, and the tag of each is its position."""

    variants: tuple[tuple[str, tuple[ValueType, ...]], ...]

    @cached_property
    def tags(self) -> dict[str, int]:
        return {name: tag for tag, (name, _) in enumerate(self.variants)}

    @cached_property
    def fields(self) -> tuple[tuple[str, ValueType], ...]:
        """Those of the record that stores it. A payload of several values is a tuple."""
        fields: list[tuple[str, ValueType]] = [(TAG, TAG_TYPE)]
        for name, payload in self.variants:
            numbered = tuple((str(n), type) for n, type in enumerate(payload))
            if payload:
                fields.append((name, RecordOf(numbered) if payload[1:] else payload[0]))
        return tuple(fields)

    def __str__(self) -> str:
        return " | ".join(" ".join([name, *map(_atom, types)]) for name, types in self.variants)


ValueType = Primitive | ArrayOf | RecordOf | SumOf


def _atom(type: ValueType) -> str:
    return f"({type})" if isinstance(type, SumOf) else str(type)


class Axis(NamedTuple):
    """One dimension of a leaf. Leaves whose axes have equal paths share that dimension."""

    path: tuple[str, ...]
    ragged: bool


def leaves(
    type: ValueType, path: tuple[str, ...] = (), axes: tuple[Axis, ...] = ()
) -> Iterator[tuple[Prim, tuple[Axis, ...]]]:
    match type:
        case Primitive():
            yield type.stored_as, axes
        case ArrayOf(element, ragged):
            yield from leaves(element, (*path, "[]"), (*axes, Axis(path, ragged)))
        case RecordOf() | SumOf():
            for name, field in type.fields or (("", Prim.BOOL),):
                yield from leaves(field, (*path, name), axes)


class Parameter(NamedTuple):
    name: str
    type: ValueType
    span: Span


class Signature(NamedTuple):
    name: str
    params: tuple[Parameter, ...]
    result: ValueType
    span: Span
