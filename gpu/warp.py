"""Reduce and scan across a warp, as shuffles. All lanes must take part.

The operator sees only the neutral element and combinations of neighbouring values, in order,
unless it is commutative.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dpc.gpu.builder import Builder, Val
from dpc.gpu.kernel import Coordinate, Route
from dpc.gpu.operation import Operation
from dpc.lang.core import Monoid


@dataclass(frozen=True, slots=True)
class Combiner:
    """A monoid inside a kernel."""

    combine: Callable[[Sequence[Val], Sequence[Val]], list[Val]]
    neutral: Sequence[Val]
    commutative: bool


def combiner(operation: Operation, monoid: Monoid) -> Combiner:
    def combine(left: Sequence[Val], right: Sequence[Val]) -> list[Val]:
        return operation.code.call(monoid.operator, [*left, *right])

    return Combiner(combine, operation.scalars(monoid.neutral), monoid.commutative)


def shuffle_all(k: Builder, route: Route, values: Sequence[Val], amount: Val | int) -> list[Val]:
    return [k.shuffle(route, value, amount) for value in values]


def distances(k: Builder) -> list[int]:
    """1, 2, 4 and so on, below the width of a warp."""
    return [1 << step for step in range(k.lanes.bit_length() - 1)]


def warp_reduce(k: Builder, values: Sequence[Val], monoid: Combiner) -> list[Val]:
    """Gives every lane the combination of all lanes."""
    if not monoid.commutative:
        return shuffle_all(k, Route.INDEX, warp_scan(k, values, monoid), k.lanes - 1)
    for distance in reversed(distances(k)):
        values = monoid.combine(values, shuffle_all(k, Route.XOR, values, distance))
    # The lanes may differ in rounding, so all take the first one's result.
    return shuffle_all(k, Route.INDEX, values, 0)


def warp_scan(
    k: Builder, values: Sequence[Val], monoid: Combiner, reach: Val | None = None
) -> list[Val]:
    """An inclusive scan. It is segmented if `reach` says how many lanes before each are its own."""
    if reach is None:
        reach = k.locate(Coordinate.LANE)
    for distance in distances(k):
        earlier = shuffle_all(k, Route.UP, values, distance)
        values = monoid.combine((reach >= distance).choose_all(earlier, monoid.neutral), values)
    return list(values)
