"""A block's share of a space on the CPU, and how it hears from the block before it.

Elements and row ends are counted together and cut into equal tiles, so empty rows and giant ones
cost what they should.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dpc.flatten.segmented import Ragged, Regular, SegOp
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Pause
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import Stretch, Sweep
from dpc.gpu.team import Team, VectorTeam
from dpc.lang.prims import Prim


def team_of(k: Builder) -> Team:
    return VectorTeam(k) if k.lanes > 1 else Team(k)


class Tile:
    """The tile of the running block. Its parameters are the operation's, then the tile size."""

    def __init__(self, k: Builder, op: SegOp) -> None:
        self.k, self.team, self.operation = k, team_of(k), Operation(k, op)
        size = k.scalar_param(Prim.I64)
        self.block = k.locate(Coordinate.BLOCK, Prim.I64)
        rows, first = self.operation.row_count, self.block * size
        last = (first + size).min(self.operation.total + rows)
        first_row = self._rows_ended(first, k.const(0), rows)
        open_row = self._rows_ended(last, first_row, rows.min(first_row + size))
        self.stretch = Stretch(first_row, open_row, first - first_row, last - open_row)
        self.sweep = Sweep(self.team, self.operation, self.stretch)
        self.is_last = open_row.equals(rows)

    def stage(self, elements: SegOp, rows: SegOp, size: int) -> None:
        """Computes the elements onto the stack, and leaves only their rows to be swept."""
        k, code, stretch, zero = self.k, self.operation.code, self.stretch, self.k.const(0)
        for save in elements.saves:
            if save.output not in code.places:
                stack = k.shared("stage", save.value.prim, size)
                code.places[save.output] = Place(stack, zero - stretch.start)
        whole = Stretch(zero, zero, stretch.start, stretch.stop)
        Sweep(self.team, Operation(k, elements, code), whole).map()
        self.sweep = Sweep(self.team, Operation(k, rows, code), stretch)

    def _rows_ended(self, items: Val, fewest: Val, most: Val) -> Val:
        """The number of row ends among the first so many items."""
        match self.operation.op.space.rows:
            case Regular(_, width):
                return items // (self.operation.scalar(width) + 1)
            case Ragged():
                low, high = Cell(fewest), Cell(most)
                with self.k.repeat(lambda: low.get() < high.get()):
                    middle = (low.get() + high.get() + 1) >> 1
                    ended = self.operation.row_start(middle) + middle <= items
                    low.set(ended.choose(middle, low.get()))
                    high.set(ended.choose(high.get(), middle - 1))
                return low.get()
        return (items > self.operation.total).cast(Prim.I64)


class Chain:
    """Hands values from each tile to the next, in order, so that results do not depend on timing.

    Blocks start in order, so the one that is waited for is running. One that fails stops without
    publishing, which the others see in the failure record.
    """

    def __init__(self, tile: Tile, prims: Sequence[Prim]) -> None:
        self._k, self._block = tile.k, tile.block
        self._failure = tile.k.memory_param("failure", Prim.I64, True)
        self._ready = tile.k.memory_param("ready", Prim.I64, True)
        self._values = [tile.k.memory_param("handed", prim, True) for prim in prims]

    @contextmanager
    def received(self, first: Sequence[Val]) -> Iterator[list[Val]]:
        """Waits for the values of the tile before. The first tile gets `first`."""
        k, values, is_first = self._k, Cells(first), self._block.equals(0)

        def ready() -> Val:
            return is_first | k.load(self._ready, self._block, ordered=True).equals(1)

        with k.repeat(lambda: ~ready() & k.load(self._failure, 0, ordered=True).equals(0)):
            k.emit(Pause())
        with k.when(ready()):
            with k.when(~is_first):
                values.set(k.load_all(self._values, self._block))
            yield values.get()

    def publish(self, values: Sequence[Val]) -> None:
        self._k.store_all(self._values, self._block + 1, values)
        self._k.store(self._ready, self._block + 1, 1, ordered=True)
