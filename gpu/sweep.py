"""How a team walks through a stretch of an operation's space, in order.

Each row is a run of whole steps and then one in which some threads are idle. Whatever depends only
on the row is uniform. A CPU's vector sweeps one tile, and a team that has a lane to itself sweeps
all of each operation in the lane.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from dpc.flatten import segmented as seg
from dpc.gpu.block import Values, safe_combiner
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.operation import Element, Operation
from dpc.gpu.scalar_code import Place
from dpc.gpu.team import Team
from dpc.gpu.warp import Combiner
from dpc.lang.core import Monoid, Var
from dpc.lang.prims import Prim


@dataclass(frozen=True, slots=True)
class Stretch:
    """Positions from `start` up to `stop`, where the rows from `first_row` up to `open_row` end."""

    first_row: Val
    open_row: Val
    start: Val
    stop: Val


@dataclass(frozen=True, slots=True)
class _Step:
    """A position for each thread, from `start`. In a row's last step, only some are `present`."""

    start: Val
    present: Val | None


class Sweep:
    def __init__(self, team: Team, operation: Operation, stretch: Stretch | None = None) -> None:
        self._team, self._k, self._operation, self._code = team, team.k, operation, operation.code
        zero = team.k.const(0)
        self._stretch = stretch or Stretch(zero, operation.row_count, zero, operation.total)

    def _combiner(self, monoid: Monoid) -> Combiner:
        trying = partial(self._team.trying, monoid.operator.body.stmts)
        return safe_combiner(self._k, self._operation, monoid, trying)

    def map(self) -> None:
        with self._rows() as (_, start, stop):
            self._steps(start, stop, self._evaluate)

    def reduce(self, action: seg.SegRed) -> Values:
        """Stores the result of each row that ends. Gives that of the open row, or of all."""
        team, monoid = self._team, self._combiner(action.monoid)
        sums, left = Cells(monoid.neutral), Cells(monoid.neutral)

        def add(step: _Step) -> None:
            values: Values = self._evaluate(step, monoid.neutral).values
            in_order = values if monoid.commutative else team.reduce(values, monoid)
            sums.set(monoid.combine(sums.get(), in_order))

        def total() -> Values:
            return team.reduce(sums.get(), monoid) if monoid.commutative else sums.get()

        with self._rows() as (row, start, stop):
            self._steps(start, stop, add)
            if action.segmented:
                left.set(total())
                sums.set(monoid.neutral)
                with self._k.when(row < self._stretch.open_row):
                    with team.once():
                        self._code.store(action.outputs, row, left.get())
                    left.set(monoid.neutral)
        return left.get() if action.segmented else total()

    def scan(self, action: seg.SegScan) -> Values:
        """Scans as if the stretch began a row. Gives the total of the open row, or of all."""
        monoid = self._combiner(action.monoid)
        carry = Cells(monoid.neutral)

        def scan(step: _Step) -> None:
            scanned, total = self._team.scan(self._evaluate(step, monoid.neutral).values, monoid)
            self._write(
                action.outputs, step, monoid.combine(carry.get(), scanned), action.exclusive
            )
            carry.set(monoid.combine(carry.get(), total))

        with self._rows() as (row, start, stop):
            self._steps(start, stop, scan)
            if action.segmented:
                carry.set((row < self._stretch.open_row).choose_all(monoid.neutral, carry.get()))
        return carry.get()

    def filter(self, action: seg.SegFilter, packed: Sequence[Place]) -> Val:
        """Packs, and notes where rows end, as if the stretch were the first. Gives the count."""
        count = Cell(self._k.const(0))

        def pack(step: _Step) -> None:
            element = self._evaluate(step)
            count.set(
                count.get() + self._team.pack(packed, count.get(), element.values, element.keep)
            )

        with self._rows() as (row, start, stop):
            self._steps(start, stop, pack)
            if action.segmented:
                with self._k.when(row < self._stretch.open_row), self._team.once():
                    self._code.store([action.offsets], row + 1, [count.get()])
        return count.get()

    def scatter(self, action: seg.SegScatter) -> None:
        def write(element: Element) -> None:
            with self._k.when(element.keep):
                self._team.put(self._code.places[action.outputs[0]], element.index, *element.values)

        with self._rows() as (_, start, stop):
            self._steps(start, stop, lambda step: self._evaluate(step, act=write))

    def hist(self, action: seg.SegHist, bins: Sequence[Place]) -> None:
        monoid = self._combiner(action.monoid)

        def add(write: Values) -> None:
            index, *values = write
            combined = monoid.combine([place.load(index) for place in bins], values)
            for place, value in zip(bins, combined, strict=True):
                place.store(index, value)

        def in_turn(step: _Step) -> None:
            element = self._evaluate(step)
            self._team.in_turn(element.keep, [element.index, *element.values], add)

        with self._rows() as (_, start, stop):
            self._steps(start, stop, in_turn)

    @contextmanager
    def _rows(self) -> Iterator[tuple[Val, Val, Val]]:
        """Enters each row that the stretch touches. Gives it, and its positions in the stretch."""
        operation, stretch, start = self._operation, self._stretch, Cell(self._stretch.start)
        last = (stretch.open_row + 1).min(operation.row_count)
        with self._k.count(stretch.first_row, last) as row:
            stop = operation.row_start(row + 1).min(stretch.stop)
            self._code.bind([operation.op.space.row], [row])
            self._team.run(self._code, operation.op.per_row)
            with self._team.unless_failed():
                yield row, start.get(), stop
            start.set(stop)

    def _steps(self, start: Val, stop: Val, visit: Callable[[_Step], object]) -> None:
        steps(self._team, start, stop, lambda at, present: visit(_Step(at, present)))

    def _evaluate(
        self, step: _Step, blank: Values = (), act: Callable[[Element], None] | None = None
    ) -> Element:
        """Runs the elements' code, and saves. Idle and failed threads have `blank` for values."""
        k, op = self._k, self._operation.op
        saved = Cells([k.const(0, save.value.prim) for save in op.saves])
        values = Cells(
            blank or [k.const(0, v.prim) for v in (op.action.values if op.action else ())]
        )
        target = Cells([k.const(False, Prim.BOOL), k.const(0)])
        with _when(k, step.present), self._team.trying(op.per_element):
            element = self._operation.element(step.start + self._team.rank)
            if act:
                act(element)
            saved.set(element.saved)
            values.set(element.values)
            target.set([element.keep, element.index])
        self._write([save.output for save in op.saves], step, saved.get())
        return Element(saved.get(), values.get(), *target.get())

    def _write(self, buffers: Sequence[Var], step: _Step, values: Values, shift: int = 0) -> None:
        """Stores by position. A CPU's masked stores are slow, so a vector spills where it can."""
        k, team = self._k, self._team
        index = step.start + int(shift) + team.rank
        if step.present is not None and team.spills and buffers:
            with k.when(step.start + team.size <= self._stretch.stop):
                self._code.store(buffers, index, values)
            with k.otherwise(), k.when(step.present):
                self._code.store(buffers, index, values)
        else:
            with _when(k, step.present):
                self._code.store(buffers, index, values)


def steps(team: Team, start: Val, stop: Val, visit: Callable[[Val, Val | None], object]) -> None:
    """Visits the first index of each step through a range, and which threads are present."""
    k = team.k
    if not team.spills:
        with k.count(start, stop, team.size) as at:
            visit(at, at + team.rank < stop if team.size > 1 else None)
        return
    # A row that fits one vector takes no branch that its length could make unpredictable.
    cursor = Cell(start)
    with k.repeat(lambda: stop - cursor.get() > team.size):
        visit(cursor.get(), None)
        cursor.set(cursor.get() + team.size)
    visit(cursor.get(), team.rank.cast(Prim.I32) < (stop - cursor.get()).cast(Prim.I32))


def each(team: Team, start: Val, stop: Val, visit: Callable[[Val], None]) -> None:
    """Shares the indices of a range among the team."""

    def step(at: Val, present: Val | None) -> None:
        with _when(team.k, present):
            visit(at + team.rank)

    steps(team, start, stop, step)


def _when(k: Builder, present: Val | None) -> AbstractContextManager[None]:
    return nullcontext() if present is None else k.when(present)
