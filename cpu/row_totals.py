"""Reduces short rows with a commutative operator, a vector's worth of rows at a time.

Each row leaves one vector of partial results, which for most rows is a single masked load. Then
as many of those as there are lanes are reduced together, so that each shuffle serves several rows.
"""

from collections.abc import Sequence
from dataclasses import replace

from dpc.flatten import segmented as seg
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Route
from dpc.gpu.sweep import Step, Sweep, steps
from dpc.gpu.warp import Combiner, distances, shuffle_all

_BATCH = 64  # Rows, whose vectors stay in the first-level cache.


class RowTotals(Sweep):
    def reduce(self, action: seg.SegRed) -> Values:
        k, team, stretch, operation = self._k, self._team, self._stretch, self._operation
        monoid, start = self._combiner(action.monoid), Cell(stretch.start)
        partials = [
            k.shared("partials", v.prim, (_BATCH + k.lanes) * k.lanes) for v in action.values
        ]

        def slot(number: Val) -> Val:
            return number * k.lanes + team.rank

        def sum_row(row: Val) -> Values:
            sums, stop = Cells(monoid.neutral), operation.row_start(row + 1)

            def add(step: Step) -> None:
                sums.set(monoid.combine(sums.get(), self._evaluate(step, monoid.neutral).values))

            operation.enter_row(row)
            self._steps(start.get(), stop, add)
            start.set(stop)
            return sums.get()

        def finish(step: Step, first: Val) -> None:
            rows = [k.load_all(partials, slot(step.start - first + n)) for n in range(k.lanes)]
            totals = _reduce_each(k, rows, monoid)
            with step.guard(k):
                for output, total in zip(action.outputs, totals, strict=True):
                    streaming = self._streams_to(output, step)
                    self._code.places[output].store(step.start + team.rank, total, streaming)

        with k.count(stretch.first_row & -_BATCH, stretch.open_row, _BATCH) as boundary:
            first, stop = boundary.max(stretch.first_row), (boundary + _BATCH).min(stretch.open_row)
            with k.count(first, stop) as row:
                k.store_all(partials, slot(row - first), sum_row(row))
            for beyond in range(k.lanes):
                k.store_all(partials, slot(stop - first + beyond), monoid.neutral)
            streamed = any(output in self._streams for output in action.outputs)
            steps(team, first, stop, lambda step: finish(step, first), streamed)
        still_open = replace(stretch, first_row=stretch.open_row, start=start.get())
        whole = replace(action, segmented=False)
        return Sweep(team, operation, still_open, self._streams).reduce(whole)


def _reduce_each(k: Builder, vectors: Sequence[Values], monoid: Combiner) -> Values:
    """Gives lane n the combination of all lanes of vector n."""
    for distance in distances(k):
        odd = (k.locate(Coordinate.LANE) & distance).differs(0)
        vectors = [
            monoid.combine(
                odd.choose_all(second, first),
                shuffle_all(k, Route.XOR, odd.choose_all(first, second), distance),
            )
            for first, second in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]
