"""Sweeps a tile of short rows in full vectors, each of which may span several rows.

Row by row, most lanes would be idle and each row's length would be a branch to mispredict. Here
a first pass marks the first few elements of each row, and packs the variables of the rows that
have any elements. Elements then find their rows by counting heads, and a segmented scan stops at
them. A last pass picks each row's result from where the row ends. All of that stays on the stack.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from dpc.cpu.vectors import MOST_TABLE_LANES
from dpc.flatten import segmented as seg
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Memory, Route
from dpc.gpu.operation import Operation
from dpc.gpu.row_use import row_variables
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import Step, Stretch, Sweep, each, steps
from dpc.gpu.team import Team
from dpc.gpu.warp import Combiner, shuffle_all, vector_scan
from dpc.gpu.words import from_words, to_words, word_count
from dpc.lang.core import Var
from dpc.lang.prims import Op, Prim

_UNROLLED = 4


class Heads:
    """Where the rows of a stretch start, other than its first. It has at most `size` elements.

    Each element is marked with its *reach*: its distance from the head of its row, up to a vector.
    """

    def __init__(self, team: Team, stretch: Stretch, size: int) -> None:
        k = team.k
        self.size, self.stretch, self._team = size + (_UNROLLED + 1) * k.lanes, stretch, team
        self._marks = Place(k.shared("heads", Prim.U8, self.size), k.const(0) - stretch.start)
        self._marked = Cell(k.const(False, Prim.BOOL))

    def mark(self, operation: Operation) -> None:
        """Operations over the same rows share the marks."""
        with operation.k.when(~self._marked.get()):
            self._mark(operation)
            self._marked.set(True)

    def _mark(self, operation: Operation) -> None:
        k, stretch = operation.k, self.stretch
        rank = self._team.rank
        with k.count(stretch.start, stretch.stop + k.lanes, _UNROLLED * k.lanes) as at:
            for ahead in range(_UNROLLED):
                self._marks.store(at + ahead * k.lanes + rank, k.const(k.lanes, Prim.U8))
        # Each row overwrites what the one before has marked beyond its end. An empty row marks the
        # start of the next, or the end of the stretch.
        first = stretch.first_row + 1
        unrolled = first + ((stretch.end_row - first).max(0) & -_UNROLLED)
        for start, stop, count in (first, unrolled, _UNROLLED), (unrolled, stretch.end_row, 1):
            with k.count(start, stop, count) as row:
                for ahead in range(count):
                    self._marks.store(operation.row_start(row + ahead) + rank, rank.cast(Prim.U8))

    def reach(self, step: Step) -> Val:
        return self._marks.load(step.start + self._team.rank).cast(Prim.I32)


class FlatSweep(Sweep):
    def __init__(
        self, team: Team, operation: Operation, heads: Heads, streams: Container[Var] = ()
    ) -> None:
        super().__init__(team, operation, heads.stretch, streams)
        self._heads = heads
        self._variables = row_variables(operation.op)
        words = sum(word_count(var.prim) for var in self._variables)
        self._packed = [self._k.shared("rows", Prim.U32, heads.size) for _ in range(words)]

    def reduce(self, action: seg.SegRed) -> Values:
        if not action.segmented:
            return super().reduce(action)
        monoid, stretch = self._combiner(action.monoid), self._stretch
        scanned = self._stack(monoid.neutral)
        total = self._scan(monoid, monoid.neutral, partial(self._put, scanned))

        def finish(step: Step) -> None:
            with step.guard(self._k):
                row = step.start + self._team.rank
                last = self._at_end(scanned, row)
                results = self._has_elements(row).choose_all(last, monoid.neutral)
                for output, result in zip(action.outputs, results, strict=True):
                    self._code.places[output].store(row, result, self._streams_to(output, step))

        steps(self._team, stretch.first_row, stretch.open_row, finish, bool(self._streams))
        return self._of_open_row(total, monoid)

    def scan(self, action: seg.SegScan, before: Values | None = None) -> None:
        if not action.segmented:
            return super().scan(action, before)
        monoid = self._combiner(action.monoid)
        self._scan(monoid, before or monoid.neutral, partial(self._write, action.outputs))

    def filter(self, action: seg.SegFilter, packed: Sequence[Place]) -> Val:
        if not action.segmented:
            return super().filter(action, packed)
        k, team, stretch = self._k, self._team, self._stretch
        count, ranks = Cell(k.const(0)), self._stack([k.const(0, Prim.I32)])

        def pack(step: Step) -> None:
            element, before = self._evaluate(step), count.get()
            count.set(before + team.pack(packed, before, element.values, element.keep))
            kept = _running_count(k, k.ballot(element.keep))
            self._put(ranks, step, [kept + before.cast(Prim.I32)])

        def finish(row: Val) -> None:
            (rank,) = self._at_end(ranks, row)
            self._code.store([action.offsets], row + 1, [rank.cast(Prim.I64)])

        with self._rows() as (_, start, stop):
            self._steps(start, stop, pack)
        each(team, stretch.first_row, stretch.open_row, finish)
        return count.get()

    @contextmanager
    def _rows(self) -> Iterator[tuple[Val, Val, Val]]:
        """Enters all rows, a vector at a time, and then gives the stretch as if it were one."""
        k, stretch, operation = self._k, self._stretch, self._operation
        count = Cell(k.const(1))

        def enter(step: Step) -> None:
            words = Cells([k.const(0, Prim.U32) for _ in self._packed])
            has_elements = Cell(k.const(False, Prim.BOOL))
            with step.guard(k):
                row = step.start + self._team.rank
                operation.enter_row(row)
                words.set(
                    [w for value in operation.scalars(self._variables) for w in to_words(value)]
                )
                has_elements.set(self._has_elements(row))
            places, before = [Place(memory) for memory in self._packed], count.get()
            count.set(before + self._team.pack(places, before, words.get(), has_elements.get()))

        if operation.op.per_row or self._variables:
            steps(self._team, stretch.first_row, stretch.end_row, enter)
        yield stretch.first_row, stretch.start, stretch.stop

    def _steps(self, start: Val, stop: Val, visit: Callable[[Step], object]) -> None:
        # The packed rows count from 1, and the first row has no mark to be counted by.
        k, stretch, seen = self._k, self._stretch, Cell(self._k.const(0))
        with k.when(stretch.first_row < stretch.end_row):
            seen.set(self._has_elements(stretch.first_row).cast(Prim.I64))

        def with_row_variables(step: Step) -> None:
            is_head = self._heads.reach(step).equals(0)
            heads = k.ballot(is_head if step.present is None else is_head & step.present)
            first = seen.get() + (heads & 1).cast(Prim.I64)
            seen.set(seen.get() + k.compute(Op.POPC, heads).cast(Prim.I64))
            nearby = k.load_all(self._packed, first + self._team.rank)
            own = _running_count(k, heads & ~1)
            words = iter(shuffle_all(k, Route.INDEX, nearby, own))
            self._code.bind(self._variables, [from_words(words, v.prim) for v in self._variables])
            visit(step)

        super()._steps(start, stop, with_row_variables if self._variables else visit)

    def _scan(
        self, monoid: Combiner, before: Values, take: Callable[[Step, Values], None]
    ) -> Values:
        """Gives the scan's value at the last element."""
        k, carry = self._k, Cells(before)

        def last() -> Values:
            return shuffle_all(k, Route.INDEX, carry.get(), k.lanes - 1)

        def scan(step: Step) -> None:
            reach = self._heads.reach(step)
            values = vector_scan(k, self._evaluate(step, monoid.neutral).values, monoid, reach)
            goes_on = reach > k.locate(Coordinate.LANE)
            carry.set(monoid.combine(goes_on.choose_all(last(), monoid.neutral), values))
            take(step, carry.get())
            if step.present is not None:
                count = k.compute(Op.POPC, k.ballot(step.present)).cast(Prim.I32)
                carry.set(shuffle_all(k, Route.INDEX, carry.get(), (count - 1).max(0)))

        with self._rows() as (_, start, stop):
            self._steps(start, stop, scan)
        return last()

    def _of_open_row(self, total: Values, monoid: Combiner) -> Values:
        begun = self._operation.row_start(self._stretch.open_row) < self._stretch.stop
        return begun.choose_all(total, monoid.neutral)

    def _has_elements(self, row: Val) -> Val:
        return self._operation.row_start(row).differs(self._operation.row_start(row + 1))

    def _stack(self, blank: Values) -> list[Memory]:
        """Room for values of each element, after a `blank` for a row that ends before any."""
        memories = [self._k.shared("scanned", value.prim, self._heads.size) for value in blank]
        self._k.store_all(memories, self._k.lanes - 1, blank)
        return memories

    def _put(self, memories: Sequence[Memory], step: Step, values: Values) -> None:
        first = step.start - self._stretch.start + self._k.lanes
        self._k.store_all(memories, first + self._team.rank, values)

    def _at_end(self, memories: Sequence[Memory], row: Val) -> Values:
        """What was put for the last element up to the end of a row."""
        stop = self._operation.row_start(row + 1).cast(Prim.I32)
        return self._k.load_all(
            memories, stop - (self._stretch.start - self._k.lanes + 1).cast(Prim.I32)
        )


def _running_count(k: Builder, ballot: Val) -> Val:
    """For each lane, the number of bits that are set up to its own."""
    if k.lanes > MOST_TABLE_LANES:
        own = (k.const(2, Prim.U32) << k.locate(Coordinate.LANE, Prim.U32)) - 1
        return k.compute(Op.POPC, ballot & own).cast(Prim.I32)
    row = ballot.cast(Prim.I64) * k.lanes + k.locate(Coordinate.LANE, Prim.I64)
    return k.load(k.table("counts", _running_counts(k.lanes)), row).cast(Prim.I32)


@cache
def _running_counts(lanes: int) -> bytes:
    sets = range(1 << lanes)
    return bytes((bits & (2 << lane) - 1).bit_count() for bits in sets for lane in range(lanes))
