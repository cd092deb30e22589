"""Sorts each row of a space: short rows on chip, and long ones by radix.

The host knows the length of regular rows, and launches one of the two. For ragged rows it launches
both, unless the space is too small for a long row, and each passes over the other's rows.
"""

from dpc.flatten.segmented import Ragged, Sort
from dpc.gpu.plan import Argument, Device
from dpc.gpu.size import Size
from dpc.gpu.sort_radix import radix_sort
from dpc.gpu.sort_rows import Rows
from dpc.gpu.sort_short import LONGEST, short_sort


class SortPlan:
    def __init__(self, op: Sort) -> None:
        self._op = op
        self._ragged = isinstance(op.space.rows, Ragged)
        self._columns = tuple(dict.fromkeys([op.keys, op.values]))
        self._short = short_sort(op.keys.prim, op.values.prim, self._ragged)
        self._long = radix_sort(tuple(column.prim for column in self._columns), self._ragged)
        self.routines = self._short.routines + self._long.routines

    def launch(self, device: Device, *args: Argument) -> None:
        """Takes the values of `op.parameters`."""
        op, space = self._op, self._op.space
        given = dict(zip(op.parameters, args, strict=True))

        total, count = (Size.of(n, op.parameters)(args) for n in (space.total, space.row_count))
        if not total:
            return
        if isinstance(space.rows, Ragged):
            rows = Rows(total, count, given[space.rows.offsets])
            shortest_long, has_short, has_long = LONGEST + 1, True, total > LONGEST
        else:
            rows = Rows(total, count, width := total // count)
            shortest_long, has_short, has_long = width, width <= LONGEST, width > LONGEST
        if has_short:
            self._short.launch(device, rows, given[op.keys], given[op.values], given[op.output])
        if has_long:
            columns, bits = [given[column] for column in self._columns], 8 * op.keys.prim.size
            self._long.launch(device, rows, shortest_long, bits, columns, [given[op.output]])
