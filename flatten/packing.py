"""Carries values through the variables of the host: into and out of branches, loops and calls.

A *packed* value is stored in row-major order. It travels as the size of each regular dimension or
the offsets and total of each ragged one, then its buffer. Its form says which is which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile

from dpc.flatten.builtins import flat_level, ragged_cut
from dpc.flatten.delayed import Value, as_array, as_term, size, with_shape
from dpc.flatten.host import Host, buffer_var
from dpc.flatten.launch import seg_map
from dpc.flatten.levels import Level, Nested, RaggedCut, RegularCut, Root
from dpc.flatten.placement import scalar_var
from dpc.flatten.storage import Stored, like, store
from dpc.lang.core import Atom, Type, Var
from dpc.lang.prims import Prim


@dataclass(frozen=True, slots=True)
class Form:
    """In a level, even a regular dimension is `uneven` if its size differs from lane to lane.

    The outer dimensions may be `kept`: the same on both sides, so that they need not travel.
    """

    type: Type
    uneven: tuple[bool, ...]
    kept: tuple[Nested, ...] = ()

    @staticmethod
    def general(level: Level, type: Type) -> Form:
        """The form that fits every value of the type."""
        return Form(type, type.ragged if isinstance(level, Root) else (True,) * type.rank)

    def __or__(self, other: Form) -> Form:
        """The tightest form that fits the values of both."""
        pairs = takewhile(
            lambda pair: pair[0].cut == pair[1].cut, zip(self.kept, other.kept, strict=False)
        )
        uneven = tuple(map(max, self.uneven, other.uneven))
        return Form(self.type, uneven, tuple(dim for dim, _ in pairs))

    @property
    def travelling(self) -> tuple[bool, ...]:
        return self.uneven[len(self.kept) :]

    @property
    def lane_sizes(self) -> list[int]:
        """The inner axes whose size travels for each lane, as offsets lose it with no rows."""
        return [a for a in range(1, self.type.rank) if self.uneven[a] and not self.type.ragged[a]]


def settle(
    host: Host, level: Level, values: Sequence[Value], types: Sequence[Type]
) -> tuple[list[Value], list[Form]]:
    """Stores what has to be stored to be packed. Also gives the tightest forms that fit."""
    needed = [bool(type.rank) or isinstance(level, Nested) for type in types]
    stored = iter(store(host, level, list(compress(values, needed))))
    settled, forms = [], []
    for value, type, is_stored in zip(values, types, needed, strict=True):
        whole = next(stored) if is_stored else None
        dims = whole.dims if whole else []
        uneven = [r or isinstance(d.cut, RaggedCut) for r, d in zip(type.ragged, dims, strict=True)]
        settled.append(like(whole.value, value) if whole else value)
        forms.append(Form(type, tuple(uneven), tuple(dims)))
    return settled, forms


def packed_variables(level: Level, forms: Sequence[Form]) -> tuple[Var, ...]:
    made = []
    for form in forms:
        if isinstance(level, Root) and not form.uneven:
            made.append(scalar_var(form.type.prim))
            continue
        for uneven in form.travelling:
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
        for dim, uneven in zip(whole.dims[len(form.kept) :], form.travelling, strict=True):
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
        for dim in form.kept:
            inner = Nested(inner, dim.cut, dim.index)
        for uneven in form.travelling:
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
