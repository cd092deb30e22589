"""Collects the results of a loop's lanes, in the order in which the lanes finish.

Each value goes into several streams: the lengths at each depth, its scalars, and the regular
inner sizes. A stream doubles when it is full, so a result is copied a constant number of times.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dpc.flatten.builtins import allocate, extend, flat_level
from dpc.flatten.delayed import Array, Value, as_array, as_term, size, substitute, with_shape
from dpc.flatten.host import Host, buffer_var
from dpc.flatten.launch import seg_scatter
from dpc.flatten.levels import Level
from dpc.flatten.placement import scalar_var
from dpc.flatten.segmented import Block, Branch
from dpc.flatten.storage import Stored
from dpc.flatten.terms import Substitution, Term
from dpc.lang.core import Atom, Type, Var
from dpc.lang.prims import TRUE, Prim


@dataclass(frozen=True, slots=True)
class _Stream:
    buffer: Var
    capacity: Term
    used: Term

    def append(self, host: Host, level: Level, value: Term) -> "_Stream":
        always, needed = host.terms.atom(TRUE), self.used + level.total
        full = host.atom(self.capacity < needed)
        with host.block() as growing:
            old, blank = flat_level(host, self.used), allocate(host, value.prim, needed * 2)
            kept = old.index.index_into(self.buffer)
            grown = (
                *seg_scatter(host, old, [blank], always, old.index, [kept]),
                host.atom(needed * 2),
            )
        roomy, capacity = buffer_var(value.prim), scalar_var(Prim.I64, "capacity")
        unchanged = Block((), (self.buffer, host.atom(self.capacity)))
        host.emit(Branch((roomy, capacity), full, growing.block(grown), unchanged))
        (buffer,) = seg_scatter(host, level, [roomy], always, self.used + level.lane, [value])
        return _Stream(buffer, host.terms.atom(capacity), needed)


def _regular_axes(type: Type) -> list[int]:
    return [axis for axis in range(1, type.rank) if not type.ragged[axis]]


class Retired:
    """The last value of each lane is its number among the `lanes` that there are in all."""

    def __init__(self, host: Host, lanes: Term, types: Sequence[Type]) -> None:
        self._host, self._types = host, types
        prims = [
            prim
            for type in types
            for prim in [Prim.I64] * (len(_regular_axes(type)) + type.rank) + [type.prim]
        ]
        self._streams = [_Stream(allocate(host, p, lanes), lanes, host.root.lane) for p in prims]

    @property
    def atoms(self) -> list[Atom]:
        """The streams, as state for a loop of the host."""
        return [
            a for s in self._streams for a in (s.buffer, *self._host.atoms([s.capacity, s.used]))
        ]

    def rebind(self) -> tuple[Var, ...]:
        """Gives new variables, in the order of `atoms`, which hold the streams from now on."""
        groups = [
            (replace(s.buffer), scalar_var(Prim.I64), scalar_var(Prim.I64)) for s in self._streams
        ]
        self._streams = [_Stream(b, *map(self._host.terms.atom, sizes)) for b, *sizes in groups]
        return tuple(var for group in groups for var in group)

    def add(self, level: Level, values: Sequence[Value]) -> None:
        parts: list[tuple[Level, Term]] = []
        for value, type in zip(values, self._types, strict=True):
            parts += [(level, size(as_array(value), axis)) for axis in _regular_axes(type)]
            inner = level
            while isinstance(value, Array):
                parts.append((inner, value.length))
                inner = extend(self._host, inner, value.length)
                value = value[inner.index]
            parts.append((inner, value))
        pairs = zip(self._streams, parts, strict=True)
        self._streams = [stream.append(self._host, *part) for stream, part in pairs]

    def in_order(self, level: Level) -> list[Value]:
        """The values, each in the lane of `level` that it came from."""
        host, buffers = self._host, iter([stream.buffer for stream in self._streams])
        finished = flat_level(host, level.total)
        values = []
        for type in self._types:
            sizes = {axis: finished.lane.index_into(next(buffers)) for axis in _regular_axes(type)}
            inner = finished
            for _ in range(type.rank):
                inner = extend(host, inner, inner.lane.index_into(next(buffers)))
            value = Stored(next(buffers), inner, type.rank).value
            values.append(with_shape(value, [sizes.get(axis) for axis in range(type.rank)]))
        blank, lane = allocate(host, Prim.I64, level.total), as_term(values[-1])
        (places,) = seg_scatter(
            host, finished, [blank], host.terms.atom(TRUE), lane, [finished.index]
        )
        own = Substitution({finished.index: level.lane.index_into(places)})
        return [substitute(value, own) for value in values]
