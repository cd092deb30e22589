"""Carries an array through the variables of the host without moving it.

A *described* array stays in its buffer. What travels is that buffer, and where each innermost row
starts and ends, which are smaller arrays that are described in turn. So taking a slice costs
nothing, and an array that the lanes share is never replicated.
"""

from collections.abc import Callable, Iterator

from dpc.flatten.delayed import (
    Array,
    Value,
    as_array,
    as_term,
    axes,
    free_binders,
    innermost,
    size,
    tabulate,
)
from dpc.flatten.host import Host, buffer_var
from dpc.flatten.levels import Level, Root, home
from dpc.flatten.placement import scalar_var
from dpc.flatten.storage import materialise, store
from dpc.flatten.terms import Load, Term, assertions
from dpc.lang.core import Atom, Type, Var
from dpc.lang.prims import Prim


def _bounds(type: Type) -> tuple[Type, Type]:
    """The types of the starts and of the ends. Regular rows have one length in place of ends."""
    starts = Type(Prim.I64, type.ragged[:-1])
    return starts, Type(Prim.I64) if type.rank > 1 and not type.ragged[-1] else starts


def description_variables(level: Level, type: Type) -> list[Var]:
    if not type.rank:
        return [(scalar_var if isinstance(level, Root) else buffer_var)(type.prim)]
    bounds = [var for part in _bounds(type) for var in description_variables(level, part)]
    return [buffer_var(type.prim), *bounds]


def describe(host: Host, level: Level, value: Value, type: Type) -> list[Atom]:
    if isinstance(value, Term):
        return [
            host.atom(value) if isinstance(level, Root) else store(host, level, [value])[0].buffer
        ]
    if not (buffer := _contiguous_in(value)) or buffer in host.foreign:
        (value,) = materialise(host, home(level, free_binders(value)), [value])
        return describe(host, level, value, type)
    starts, ends = _bounds(type)
    last = (
        _each_row(value, lambda row: _start(row) + row.length)
        if starts == ends
        else size(value, type.rank - 1)
    )
    return [
        buffer,
        *describe(host, level, _each_row(value, _start), starts),
        *describe(host, level, last, ends),
    ]


def described(level: Level, type: Type, variables: Iterator[Var]) -> Value:
    """The inverse of `describe`."""
    first = next(variables)
    if not type.rank:
        return level.lane.index_into(first) if first.type.rank else level.lane.table.atom(first)
    starts, ends = _bounds(type)

    def rebuild(start: Value, end: Value) -> Array:
        if isinstance(start, Array):
            return tabulate(
                start.length,
                lambda i: rebuild(start[i], as_array(end)[i] if starts == ends else end),
            )
        length = as_term(end) - start if starts == ends else as_term(end)
        return tabulate(length, lambda i: (start + i).index_into(first))

    return rebuild(described(level, starts, variables), described(level, ends, variables))


def _each_row(value: Value, measure: Callable[[Array], Term]) -> Value:
    """The array with each innermost row replaced by a scalar."""
    array = as_array(value)
    if isinstance(array.element, Term):
        return measure(array)
    return Array(array.length, array.index, _each_row(array.element, measure))


def _start(row: Array) -> Term:
    """For a row of loads, where it would start if it were contiguous, with its elements' checks."""
    element = as_term(row.element)
    address = element.bare.args[0]
    checks = assertions(element.guards + address.guards + row.length.guards)
    return (address.bare - row.index).after(checks)


def _contiguous_in(array: Array) -> Var | None:
    *_, row = axes(array)
    head = innermost(row).bare.head
    return head.buffer if isinstance(head, Load) and row.index not in _start(row).free else None
