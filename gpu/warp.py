"""Reduce and scan across a warp. All lanes must take part.

Lanes exchange values through warp memory, and `warp_shuffles.py` picks the shuffles.

The operator sees only the neutral element and combinations of neighbouring values, in order,
unless it is commutative.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.kernel import Coordinate, Memory, Route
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


def _posted(k: Builder, value: Val) -> Memory:
    k.store(mailbox := k.mailbox(value.prim), k.locate(Coordinate.LANE), value)
    return mailbox


def from_lane(k: Builder, values: Sequence[Val], source: Val | int) -> list[Val]:
    """The values that another lane has. It must exist."""
    return [k.load(_posted(k, value), source) for value in values]


def from_lane_before(
    k: Builder, values: Sequence[Val], distance: int, reach: Val, otherwise: Sequence[Val]
) -> list[Val]:
    """The values of the lane at a distance, if it is within `reach`, which ends by lane 0."""
    source, reaches, found = k.locate(Coordinate.LANE) - distance, reach >= distance, []
    for value, default in zip(values, otherwise, strict=True):
        mailbox, cell = _posted(k, value), Cell(default)
        with k.when(reaches):
            cell.set(k.load(mailbox, source))
        found.append(cell.get())
    return found


def distances(k: Builder) -> list[int]:
    """1, 2, 4 and so on, below the width of a warp."""
    return [1 << step for step in range(k.lanes.bit_length() - 1)]


def warp_reduce(k: Builder, values: Sequence[Val], monoid: Combiner) -> list[Val]:
    """Gives every lane the combination of all lanes."""
    if not monoid.commutative:
        return from_lane(k, warp_scan(k, values, monoid), k.lanes - 1)
    lane = k.locate(Coordinate.LANE)
    for distance in reversed(distances(k)):
        values = monoid.combine(values, from_lane(k, values, lane ^ distance))
    # The lanes may differ in rounding, so all take the first one's result.
    return from_lane(k, values, 0)


def warp_scan(
    k: Builder, values: Sequence[Val], monoid: Combiner, reach: Val | None = None
) -> list[Val]:
    """An inclusive scan. It is segmented if `reach` says how many lanes before each are its own."""
    if reach is None:
        reach = k.locate(Coordinate.LANE)
    for distance in distances(k):
        earlier = from_lane_before(k, values, distance, reach, monoid.neutral)
        values = monoid.combine(earlier, values)
    return list(values)


def vector_scan(
    k: Builder, values: Sequence[Val], monoid: Combiner, reach: Val | None = None
) -> list[Val]:
    """`warp_scan` for a CPU, where a shuffle is cheaper the nearer it stays.

    Runs of lanes double in length: the second half of each takes in the last lane of the first.
    """
    lane = k.locate(Coordinate.LANE)
    for half in distances(k):
        source = lane & -2 * half | half - 1
        joins = (
            source < lane if reach is None else (source < lane).choose(lane - source, 255) <= reach
        )
        earlier = shuffle_all(k, Route.INDEX, values, source)
        values = monoid.combine(joins.choose_all(earlier, monoid.neutral), values)
    return list(values)
