"""Carries values through the variables of the host: into and out of branches, loops and calls.

A *packed* value is stored in row-major order. It travels as the size of each regular dimension or
the offsets and total of each ragged one, then its buffer. Its form says which is which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from dpc.flatten import describing
from dpc.flatten.builtins import flat_level, ragged_cut, require_exact
from dpc.flatten.delayed import Value, as_array, size, with_shape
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
    described: bool = False  # And so not packed at all. A scalar of the host describes itself.

    @staticmethod
    def general(level: Level, type: Type, is_view: bool = False) -> Form:
        """A form that fits every value of the type."""
        on_host = isinstance(level, Root)
        uneven = type.ragged if on_host else (True,) * type.rank
        return Form(type, uneven, described=is_view if type.rank else on_host)

    def __or__(self, other: Form) -> Form:
        """The tightest form that fits the values of both."""
        pairs = takewhile(
            lambda pair: pair[0].cut == pair[1].cut, zip(self.kept, other.kept, strict=False)
        )
        uneven = tuple(map(max, self.uneven, other.uneven))
        return replace(self, uneven=uneven, kept=tuple(dim for dim, _ in pairs))

    @property
    def travelling(self) -> tuple[bool, ...]:
        return self.uneven[len(self.kept) :]

    @property
    def lane_sizes(self) -> list[int]:
        """The inner axes whose size travels for each lane, as offsets lose it with no rows."""
        return [a for a in range(1, self.type.rank) if self.uneven[a] and not self.type.ragged[a]]


def settle(
    host: Host, level: Level, values: Sequence[Value], general: Sequence[Form]
) -> tuple[list[Value], list[Form]]:
    """Stores the values that are to be packed, and tightens their general forms to fit them."""
    stored = iter(
        store(host, level, [v for v, f in zip(values, general, strict=True) if not f.described])
    )
    settled, forms = list(values), list(general)
    for number, (type, described) in enumerate((form.type, form.described) for form in general):
        if not described:
            whole = next(stored)
            dims = zip(type.ragged, whole.dims, strict=True)
            uneven = tuple(ragged or isinstance(dim.cut, RaggedCut) for ragged, dim in dims)
            settled[number] = like(whole.value, values[number])
            forms[number] = Form(type, uneven, tuple(whole.dims))
    return settled, forms


def packed_variables(level: Level, forms: Sequence[Form]) -> tuple[Var, ...]:
    made = []
    for form in forms:
        if form.described:
            made += describing.description_variables(level, form.type)
            continue
        for uneven in form.travelling:
            made += [buffer_var(Prim.I64, "offsets")] * uneven + [scalar_var(Prim.I64, "size")]
        made.append(buffer_var(form.type.prim))
        made += [buffer_var(Prim.I64, "sizes") for _ in form.lane_sizes]
    return tuple(made)


def pack(host: Host, level: Level, values: Sequence[Value], forms: Sequence[Form]) -> list[Atom]:
    parts: list[Value] = []
    for value, form in zip(values, forms, strict=True):
        if not form.described:
            parts += [value, *(size(as_array(value), axis) for axis in form.lane_sizes)]
    stored = iter(store(host, level, parts))
    atoms: list[Atom] = []
    for value, form in zip(values, forms, strict=True):
        if form.described:
            atoms += describing.describe(host, level, value, form.type)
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
    require_exact(host, level)
    edges = flat_level(host, level.parent.total + 1)
    return seg_map(host, edges, [level.cut.start(edges.index)])[0]


def unpack(
    host: Host, level: Level, variables: Sequence[Var], forms: Sequence[Form]
) -> list[Value]:
    rest = iter(variables)
    values: list[Value] = []
    for form in forms:
        if form.described:
            values.append(describing.described(level, form.type, rest))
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
    regular = RegularCut.of(level.total, host.terms.atom(next(variables)), isinstance(level, Root))
    return Nested(level, regular, host.terms.binder())
