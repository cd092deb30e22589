"""Scans across a block of threads, and across the items of each thread.

A scan is segmented if it is given *heads*: flags on the values that start a row. The operator is
then never given values of two rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import reduce

from dpc.flatten.segmented import has_checks
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Memory
from dpc.gpu.operation import Operation
from dpc.gpu.warp import Combiner, combiner, from_lane, from_lane_before, warp_scan
from dpc.lang.core import Monoid
from dpc.lang.prims import Op, Prim

Values = Sequence[Val]
Head = Val | None
# Runs in the first warp. Takes the total of the block since its last head, and whether it has a
# head, and gives what comes before the block.
Carry = Callable[[Values, Head], Values]


class Attempts:
    """For work in phases, with barriers between them, that relies on the checks of earlier ones.

    Once an attempt has failed, the block skips those after the next barrier.
    """

    def __init__(self, k: Builder, may_fail: bool) -> None:
        self._k = k
        self._failed = k.shared("failed", Prim.I32, 1) if may_fail else None
        if self._failed:
            k.poke(self._failed, k.const(0), 0)
            k.barrier()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        k = self._k
        if not self._failed:
            yield
            return
        passed = Cell(k.const(False, Prim.BOOL))
        with k.when(k.peek(self._failed, k.const(0)).equals(0)), k.attempt():
            yield
            passed.set(True)
        with k.when(~passed.get()):
            k.poke(self._failed, k.const(0), 1)


def safe_combiner(
    k: Builder,
    operation: Operation,
    monoid: Monoid,
    attempt: Callable[[], AbstractContextManager[None]] | None = None,
) -> Combiner:
    """An operator that gives the neutral element where it fails, so that its thread goes on."""
    plain = combiner(operation, monoid)
    if not has_checks(monoid.operator.body.stmts):
        return plain

    def combine(left: Values, right: Values) -> list[Val]:
        result = Cells(plain.neutral)
        with (attempt or k.attempt)():
            result.set(plain.combine(left, right))
        return result.get()

    return Combiner(combine, plain.neutral, plain.commutative)


def primitive(k: Builder, op: Op, prim: Prim) -> Combiner:
    """A commutative operation whose neutral element is zero."""
    return Combiner(lambda a, b: [k.compute(op, a[0], b[0])], [k.const(0, prim)], True)


def shared_tuples(k: Builder, name: str, like: Values, size: int) -> list[Memory]:
    return [k.shared(name, value.prim, size) for value in like]


def extend(monoid: Combiner, before: Values, values: Values, head: Head) -> list[Val]:
    """One step of a scan."""
    if head is not None:
        before = head.choose_all(monoid.neutral, before)
    return monoid.combine(before, values)


def highest_lane(k: Builder, lanes: Val) -> Val:
    """The highest bit that is set in a ballot, or -1."""
    return k.const(31, Prim.I32) - k.compute(Op.CLZ, lanes).cast(Prim.I32)


class RunningTotal:
    """A Carry for a block that walks its tiles in order. Only the first warp knows the total."""

    def __init__(self, monoid: Combiner) -> None:
        self._monoid = monoid
        self.total = Cells(monoid.neutral)

    def __call__(self, total: Values, head: Head) -> Values:
        before = self.total.get()
        self.total.set(extend(self._monoid, before, total, head))
        return before


class _LaneScan:
    """A scan of one value from each lane."""

    def __init__(self, k: Builder, monoid: Combiner, values: Values, head: Head) -> None:
        self._monoid = monoid
        reach = lane = k.locate(Coordinate.LANE)
        self.any_head: Head = None
        self._earlier_head: Head = None
        if head is not None:
            heads, own = k.ballot(head), k.const(1, Prim.U32) << lane.cast(Prim.U32)
            earlier = heads & (own - 1)
            self.any_head, self._earlier_head = heads.differs(0), earlier.differs(0)
            reach = lane - highest_lane(k, earlier | heads & own | 1)
        self.inclusive = warp_scan(k, values, monoid, reach)
        self._exclusive = from_lane_before(k, self.inclusive, 1, lane, monoid.neutral)

    def before_lane(self, before_warp: Values) -> list[Val]:
        return extend(self._monoid, before_warp, self._exclusive, self._earlier_head)


def block_scan(
    k: Builder, monoid: Combiner, values: Values, head: Head = None, carry: Carry | None = None
) -> list[Val]:
    """Gives each thread the scan's value at the thread before it. All threads must take part.

    It may stand in a loop with no further barrier: each of its arrays is written on one side of
    its two barriers and read on the other.
    """
    warps = k.threads // k.lanes
    lane, warp = k.locate(Coordinate.LANE), k.locate(Coordinate.WARP)
    own = _LaneScan(k, monoid, values, head)
    flag = [] if own.any_head is None else [own.any_head]
    totals = shared_tuples(k, "warp_totals", [*values, *flag], warps)
    prefixes = shared_tuples(k, "warp_prefixes", values, warps)
    with k.when(lane.equals(k.lanes - 1)):
        k.store_all(totals, warp, [*own.inclusive, *flag])
    k.barrier()
    with k.when(warp.equals(0)):
        padding = [*monoid.neutral, *(k.const(False, Prim.BOOL) for _ in flag)]
        found = (lane < warps).choose_all(k.load_all(totals, lane.min(warps - 1)), padding)
        across = _LaneScan(k, monoid, found[: len(values)], found[-1] if flag else None)
        before: Values = monoid.neutral
        if carry:
            before = carry(from_lane(k, across.inclusive, warps - 1), across.any_head)
        prefix = across.before_lane(before)
        with k.when(lane < warps):
            k.store_all(prefixes, lane, prefix)
    k.barrier()
    return own.before_lane(k.load_all(prefixes, warp))


def tile_scan(
    k: Builder,
    monoid: Combiner,
    items: Sequence[Values],
    heads: Sequence[Val] | None,
    carry: Carry | None = None,
) -> list[Values]:
    """Gives each thread the scan's value before its items, and then at each of them."""
    steps = [(values, heads[item] if heads else None) for item, values in enumerate(items)]
    total = items[0]
    for values, head in steps[1:]:
        total = extend(monoid, total, values, head)
    any_head = reduce(Val.__or__, heads) if heads else None
    scanned: list[Values] = [block_scan(k, monoid, total, any_head, carry)]
    for values, head in steps:
        scanned.append(extend(monoid, scanned[-1], values, head))
    return scanned
