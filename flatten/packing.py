"""Carries values through the variables of the host: into and out of branches, loops and calls.

A *packed* value is stored in row-major order. It travels as the size of each regular dimension or
the offsets and total of each ragged one, then its buffer. Its form says which is which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dpc.flatten.builtins import flat_level, ragged_cut
from dpc.flatten.delayed import Value, as_array, as_term, axes, size, with_shape
from dpc.flatten.host import Host, buffer_var
from dpc.flatten.launch import seg_map
from dpc.flatten.levels import Level, Nested, RaggedCut, RegularCut, Root
from dpc.flatten.placement import scalar_var
from dpc.flatten.storage import Stored, store
from dpc.lang.core import Atom, Type, Var
from dpc.lang.prims import Prim


@dataclass(frozen=True, slots=True)
class Form:
    """In a level, even a regular dimension is `uneven` if its size differs from lane to lane."""

    type: Type
    uneven: tuple[bool, ...]

    @staticmethod
    def general(level: Level, type: Type) -> Form:
        """The form that fits every value of the type."""
        return Form(type, type.ragged if isinstance(level, Root) else (True,) * type.rank)

    @staticmethod
    def fitting(type: Type, *values: Value) -> Form:
        """The most regular form that fits some values."""
        dims = zip(type.ragged, *map(axes, values), strict=True)
        return Form(type, tuple(r or any(a.length.bare.free for a in at) for r, *at in dims))

    def __or__(self, other: Form) -> Form:
        return Form(self.type, tuple(map(max, self.uneven, other.uneven)))

    @property
    def lane_sizes(self) -> list[int]:
        """The inner axes whose size travels for each lane, as offsets lose it with no rows."""
        return [a for a in range(1, self.type.rank) if self.uneven[a] and not self.type.ragged[a]]


def packed_variables(level: Level, forms: Sequence[Form]) -> tuple[Var, ...]:
    made = []
    for form in forms:
        if isinstance(level, Root) and not form.uneven:
            made.append(scalar_var(form.type.prim))
            continue
        for uneven in form.uneven:
            made += [buffer_var(Prim.I64, "offsets")] * uneven + [scalar_var(Prim.I64, "size")]
        made.append(buffer_var(form.type.prim))
        made += [buffer_var(Prim.I64, "sizes") for _ in form.lane_sizes]
    return tuple(made)


def pack(host: Host, level: Level, values: Sequence[Value], forms: Sequence[Form]) -> list[Atom]:
    parts: list[Value] = []
    for value, form in zip(values, forms, strict=True):
        if form.uneven or isinstance(level, Nested):
            parts += [value, *(size(as_array(value), axis) for axis in form.lane_sizes)]
    stored = iter(store(host, level, parts))
    atoms: list[Atom] = []
    for value, form in zip(values, forms, strict=True):
        if isinstance(level, Root) and not form.uneven:
            atoms.append(host.atom(as_term(value)))
            continue
        whole = next(stored)
        for dim, uneven in zip(whole.dims, form.uneven, strict=True):
            atoms += (
                [_offsets(host, dim), host.atom(dim.total)] if uneven else [host.atom(dim.length)]
            )
        atoms += [whole.buffer, *(next(stored).buffer for _ in form.lane_sizes)]
    return atoms


def _offsets(host: Host, level: Nested) -> Var:
    if isinstance(level.cut, RaggedCut):
        return level.cut.offsets
    edges = flat_level(host, level.parent.total + 1)
    return seg_map(host, edges, [level.cut.start(edges.index)])[0]


def unpack(
    host: Host, level: Level, variables: Sequence[Var], forms: Sequence[Form]
) -> list[Value]:
    rest = iter(variables)
    values: list[Value] = []
    for form in forms:
        if isinstance(level, Root) and not form.uneven:
            values.append(host.terms.atom(next(rest)))
            continue
        inner = level
        for uneven in form.uneven:
            inner = unpack_dim(host, inner, uneven, rest)
        value = Stored(next(rest), inner, form.type.rank).value
        sizes = {axis: level.lane.index_into(next(rest)) for axis in form.lane_sizes}
        values.append(with_shape(value, [sizes.get(axis) for axis in range(form.type.rank)]))
    return values


def unpack_dim(host: Host, level: Level, uneven: bool, variables: Iterator[Var]) -> Nested:
    if uneven:
        cut = ragged_cut(host, level.total, next(variables), host.terms.atom(next(variables)))
        return Nested(level, cut, host.terms.binder())
    width = host.terms.atom(next(variables))
    return Nested(level, RegularCut(level.total, width, level.total * width), host.terms.binder())
