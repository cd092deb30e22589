"""How a team walks through a stretch of an operation's space, in order.

Each row is a run of whole steps and then one in which some threads are idle. Whatever depends only
on the row is uniform. A CPU's vector sweeps one tile, and a team that has a lane to itself sweeps
all of each operation in the lane.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from dpc.flatten import segmented as seg
from dpc.gpu.access import Access
from dpc.gpu.block import Values, safe_combiner
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Prefetch
from dpc.gpu.operation import Element, Operation
from dpc.gpu.scalar_code import Place
from dpc.gpu.team import Team
from dpc.gpu.warp import Combiner
from dpc.lang.core import Monoid, Var
from dpc.lang.prims import Const, Prim, i64
from dpc.lang.traverse import walk

_MOST_UNROLLED = 8  # Statements. With more, the loop itself costs little.


@dataclass(frozen=True, slots=True)
class Stretch:
    """Positions from `start` up to `stop`, where the rows from `first_row` up to `open_row` end.

    The rows up to `end_row` are entered, which may include the open one.
    """

    first_row: Val
    open_row: Val
    end_row: Val
    start: Val
    stop: Val


@dataclass(frozen=True, slots=True)
class Step:
    """A position for each thread, from `start`. In a row's last step, only some are `present`."""

    start: Val
    present: Val | None

    def guard(self, k: Builder) -> AbstractContextManager[None]:
        return nullcontext() if self.present is None else k.when(self.present)


class Sweep:
    """The outputs among `streams` are written past the caches."""

    def __init__(
        self,
        team: Team,
        operation: Operation,
        stretch: Stretch | None = None,
        streams: Container[Var] = (),
    ) -> None:
        self._team, self._k, self._operation, self._code = team, team.k, operation, operation.code
        zero, rows = team.k.const(0), operation.row_count
        self._stretch = stretch or Stretch(zero, rows, rows, zero, operation.total)
        self._streams, self._is_whole = streams, stretch is None
        self.ahead: Val | None = None  # How far on the elements are that a CPU's thread reads next.
        self.kept = zero  # By a filter that has been `run`.

    def _combiner(self, monoid: Monoid) -> Combiner:
        trying = partial(self._team.trying, monoid.operator.body.stmts)
        return safe_combiner(self._k, self._operation, monoid, trying)

    def run(self, in_order: bool = False) -> None:
        """Does all of an operation. A filter may write a step's worth past what it keeps."""
        team, code, zero = self._team, self._code, self._k.const(0)
        match action := self._operation.op.action:
            case None:
                self.map()
            case seg.SegRed(outputs):
                for output, total in zip(outputs, self.reduce(action), strict=True):
                    if not action.segmented:
                        with nullcontext() if output in code.cells else team.once():
                            code.store([output], zero, [total])
            case seg.SegScan(outputs):
                self.scan(action)
                if action.exclusive:
                    with team.once():
                        code.store(outputs, zero, code.scalars(action.monoid.neutral))
            case seg.SegFilter(outputs):
                self.kept = self.filter(action, [code.places[output] for output in outputs])
                with team.once():
                    code.store([action.offsets], zero, [zero])
                    if not action.segmented:
                        code.store([action.offsets], zero + 1, [self.kept])
            case seg.SegScatter():
                self.scatter(action, in_order)
            case seg.SegHist(outputs):
                self.hist(action, [code.places[output] for output in outputs], in_order)

    def map(self) -> None:
        with self._rows() as (_, start, stop):
            self._steps(start, stop, self._evaluate)

    def reduce(self, action: seg.SegRed) -> Values:
        """Stores the result of each row that ends. Gives that of the open row, or of all."""
        team, monoid = self._team, self._combiner(action.monoid)
        sums, left = Cells(monoid.neutral), Cells(monoid.neutral)

        def add(step: Step) -> None:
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

    def scan(self, action: seg.SegScan, before: Values | None = None) -> None:
        """`before` is the scan's value before the stretch."""
        monoid = self._combiner(action.monoid)
        carry = Cells(before or monoid.neutral, per_lane=self._team.spills)

        def scan(step: Step) -> None:
            scanned, total = self._team.scan(self._evaluate(step, monoid.neutral).values, monoid)
            results = monoid.combine(carry.get(), scanned)
            self._write(action.outputs, step, results, action.exclusive)
            carry.set(monoid.combine(carry.get(), total))

        with self._rows() as (_, start, stop):
            self._steps(start, stop, scan)
            if action.segmented:
                carry.set(monoid.neutral)

    def filter(self, action: seg.SegFilter, packed: Sequence[Place]) -> Val:
        """Packs, and notes where rows end, as if the stretch were the first. Gives the count."""
        count = Cell(self._k.const(0))

        def pack(step: Step) -> None:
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

    def scatter(self, action: seg.SegScatter, in_order: bool = False) -> None:
        """`in_order` says that neighbouring elements of a row write to neighbouring places."""
        place = self._code.places[action.outputs[0]]
        at_once = in_order or not self._team.spills
        self._update(lambda write: self._team.put(place, *write), at_once)

    def hist(self, action: seg.SegHist, bins: Sequence[Place], in_order: bool = False) -> None:
        monoid = self._combiner(action.monoid)

        def add(write: Values) -> None:
            index, values = write[0].cast(Prim.I64), write[1:]
            combined = monoid.combine([place.load(index) for place in bins], values)
            for place, value in zip(bins, combined, strict=True):
                place.store(index, value)

        self._update(add, in_order)

    def _update(self, act: Callable[[Values], None], at_once: bool) -> None:
        """Acts on the index and values of each kept element: by all threads at once, or in turn."""
        action = self._operation.op.action
        assert action

        def act_now(element: Element) -> None:
            with self._k.when(element.keep):
                act([element.index, *element.values])

        if at_once:
            with self._rows() as (_, start, stop):
                self._steps(start, stop, lambda step: self._evaluate(step, act=act_now))
            return
        bins = action.bins if isinstance(action, seg.SegHist) else None
        index_prim = Prim.I32 if isinstance(bins, Const) and bins.value < 2**31 else Prim.I64
        prims = [index_prim, *(value.prim for value in action.values)]
        with self._team.in_turn(prims, act) as offer, self._rows() as (_, start, stop):

            def take_turns(step: Step) -> None:
                element = self._evaluate(step)
                offer(element.keep, [element.index.cast(index_prim), *element.values])

            self._steps(start, stop, take_turns)

    @contextmanager
    def _rows(self) -> Iterator[tuple[Val, Val, Val]]:
        """Enters each row that the stretch touches. Gives it, and its positions in the stretch."""
        operation, stretch, start = self._operation, self._stretch, Cell(self._stretch.start)
        with self._k.count(stretch.first_row, stretch.end_row) as row:
            stop = operation.row_start(row + 1).min(stretch.stop)
            self._code.bind([operation.op.space.row], [row])
            self._team.run(self._code, operation.op.per_row)
            with self._team.unless_failed():
                yield row, start.get(), stop
            start.set(stop)

    def _steps(self, start: Val, stop: Val, visit: Callable[[Step], object]) -> None:
        team, op = self._team, self._operation.op
        is_simple = len(list(walk(op.per_element))) <= _MOST_UNROLLED and not op.space.rows
        if team.unrolls > 1 and is_simple and op.space.total != i64(1):
            stride = team.unrolls * team.size
            first, start = start, start + (stop - start & -stride)
            with self._k.count(first, start, stride) as at:
                for ahead in range(0, stride, team.size):
                    visit(Step(at + ahead, None))
        steps(team, start, stop, visit, any(out in self._streams for out in by_position(op)))

    def _streams_to(self, buffer: Var, step: Step) -> bool:
        return buffer in self._streams and step.present is None

    def _evaluate(
        self, step: Step, blank: Values = (), act: Callable[[Element], None] | None = None
    ) -> Element:
        """Runs the elements' code, and saves. Idle and failed threads have `blank` for values."""
        k, op = self._k, self._operation.op
        saved = Cells([k.const(0, save.value.prim) for save in op.saves])
        values = Cells(
            blank or [k.const(0, v.prim) for v in (op.action.values if op.action else ())]
        )
        if self.ahead is not None and step.present is None:
            places = [self._code.places[buffer] for buffer in Access(op).streams]
            for place in (place for place in places if place.base is None):
                k.emit(Prefetch(place.memory, (step.start + self.ahead).operand))
        target = Cells([k.const(False, Prim.BOOL), k.const(0)])
        with step.guard(k), self._team.trying(op.per_element):
            element = self._operation.element(step.start + self._team.rank)
            if act:
                act(element)
            saved.set(element.saved)
            values.set(element.values)
            target.set([element.keep, element.index])
        self._write([save.output for save in op.saves], step, saved.get())
        return Element(saved.get(), values.get(), *target.get())

    def _write(self, buffers: Sequence[Var], step: Step, values: Values, shift: int = 0) -> None:
        """Stores by position. A CPU's masked stores are slow, so a vector spills where it can."""
        k, team = self._k, self._team
        index = step.start + int(shift) + team.rank

        def store() -> None:
            for buffer, value in zip(buffers, values, strict=True):
                self._code.places[buffer].store(index, value, self._streams_to(buffer, step))

        if team.spills and self._is_whole:  # Every new buffer has room for a step past its end.
            store()
        elif step.present is not None and team.spills and buffers:
            with k.when(step.start + team.size <= self._stretch.stop):
                store()
            with k.otherwise(), step.guard(k):
                store()
        else:
            with step.guard(k):
                store()


def by_position(op: seg.SegOp) -> list[Var]:
    """The outputs to which each element writes at its own position."""
    is_scan = isinstance(op.action, seg.SegScan) and not op.action.exclusive
    return [
        *(save.output for save in op.saves),
        *(op.action.outputs if op.action and is_scan else ()),
    ]


def steps(
    team: Team, start: Val, stop: Val, visit: Callable[[Step], object], aligned: bool = False
) -> None:
    """Visits each step through a range. If `aligned`, whole ones start at multiples of the size."""
    k = team.k
    if not team.spills:
        with k.count(start, stop, team.size) as at:
            visit(Step(at, at + team.rank < stop if team.size > 1 else None))
        return
    cursor = Cell(start)

    def whole_steps(left_over: int) -> None:
        with k.repeat(lambda: stop - cursor.get() >= team.size + left_over):
            visit(Step(cursor.get(), None))
            cursor.set(cursor.get() + team.size)

    def last_step(limit: Val) -> None:
        visit(Step(cursor.get(), team.rank.cast(Prim.I32) < (limit - cursor.get()).cast(Prim.I32)))

    if not aligned:
        # A row that fits one vector takes no branch that its length could make unpredictable.
        whole_steps(1)
        return last_step(stop)
    with k.repeat(lambda: cursor.get() < stop):
        with k.when((cursor.get() & team.size - 1).equals(0)):
            whole_steps(0)
        # A plain store into a cache line that is being streamed stalls, so none is made idly.
        with k.when(cursor.get() < stop):
            limit = (cursor.get() + team.size & -team.size).min(stop)
            last_step(limit)
            cursor.set(limit)


def each(team: Team, start: Val, stop: Val, visit: Callable[[Val], None]) -> None:
    """Shares the indices of a range among the team."""

    def visit_step(step: Step) -> None:
        with step.guard(team.k):
            visit(step.start + team.rank)

    steps(team, start, stop, visit_step)


def copy(team: Team, source: Place, target: Place, count: Val) -> None:
    """A CPU's vector may write a step's worth past the end."""
    k = team.k

    def move(step: Step) -> None:
        index, value = step.start + team.rank, Cell(k.const(0, source.memory.prim))
        with step.guard(k):
            value.set(source.load(index))
        with nullcontext() if team.spills else step.guard(k):
            target.store(index, value.get())

    steps(team, k.const(0), count, move)
