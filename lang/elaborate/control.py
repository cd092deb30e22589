"""Branches and loops over values, whose layouts must be made to agree."""

from collections.abc import Callable

from dpc.lang import core
from dpc.lang.core import Atom
from dpc.lang.elaborate import arrays, hoisting
from dpc.lang.elaborate.builder import Builder
from dpc.lang.elaborate.values import (
    Dim,
    Layout,
    Value,
    as_record,
    layout_of,
    leaves_of,
    map_dims,
    tuple_of,
    without_sizes,
)
from dpc.lang.prims import Const
from dpc.lang.syntax.tree import Unsized
from dpc.lang.types.terms import ANY


def branch(
    b: Builder, condition: Atom, then: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    if isinstance(condition, Const):
        return then() if condition.value else otherwise()
    arms = []
    for compute in (then, otherwise):
        with b.block() as block:
            arms.append((block, compute()))
    layout = arrays.join(b, layout_of(arms[0][1]), layout_of(arms[1][1]))
    arrays.require_data(b, layout, "the result of a branch")
    bodies = []
    for block, value in arms:
        with b.block(block):
            bodies.append(block.body(leaves_of(arrays.coerce(b, value, without_sizes(layout)))))

    def outside(size: Dim) -> Dim:
        return size if isinstance(size, Unsized) else hoisting.restate(b, size) or ANY

    return b.value(core.If(condition, *bodies), map_dims(layout, outside))


def settle(
    b: Builder, layout: Layout, step: Callable[[Layout], Value]
) -> tuple[core.Lambda, Layout]:
    """Elaborates code that is fed its own results, widening their layout until it holds them.

    `step` declares the parameters. Each size is first assumed to stay as it is.
    """
    arrays.require_data(b, layout, "the state of a loop or reduction")
    while True:
        with b.block() as block:
            result = step(layout)
            widened = arrays.join(b, layout, layout_of(result))
            if widened == layout:
                return block.code(leaves_of(arrays.coerce(b, result, layout))), layout
        layout = widened


def count_loop(
    b: Builder, count: Atom, initial: Value, body: Callable[[Atom, Value], Value]
) -> Value:
    def step(layout: Layout) -> Value:
        index = b.sizes.counted(b.parameter("i", core.type_of(count)))
        return body(index, b.parameters("state", layout))

    code, layout = settle(b, layout_of(initial), step)
    return b.value(core.For(count, leaves_of(arrays.coerce(b, initial, layout)), code), layout)


def while_loop(
    b: Builder, initial: tuple[Value, Value], body: Callable[[Value], tuple[Value, Value]]
) -> Value:
    """The initial value and the body's result are each a condition and a state."""

    def step(layout: Layout) -> Value:
        return tuple_of(*body(as_record(b.parameters("state", layout))["1"]))

    start = tuple_of(*initial)
    code, layout = settle(b, layout_of(start), step)
    exp = core.While(leaves_of(arrays.coerce(b, start, layout)), code)
    return as_record(b.value(exp, layout))["1"]
