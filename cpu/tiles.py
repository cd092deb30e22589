"""A block's share of a space on the CPU, and how it hears from the block before it.

Elements and row ends are counted together and cut into equal tiles, so empty rows and giant ones
cost what they should.
"""

from collections.abc import Sequence

from dpc.flatten.segmented import Ragged, Regular
from dpc.gpu.builder import Builder, Cells, Val
from dpc.gpu.kernel import Coordinate, Pause
from dpc.gpu.operation import Operation
from dpc.gpu.sweep import Stretch
from dpc.gpu.team import Team, VectorTeam
from dpc.lang.prims import Prim


def start_kernel(name: str, lanes: int, unrolls: int = 1) -> Team:
    return (VectorTeam if lanes > 1 else Team)(Builder(name, lanes, lanes, polls=True), unrolls)


def block_number(k: Builder) -> Val:
    return k.locate(Coordinate.BLOCK, Prim.I64)


def share(k: Builder, count: Val) -> tuple[Val, Val]:
    """The running block's part of a range, if all blocks take equal parts."""
    blocks = k.locate(Coordinate.BLOCKS, Prim.I64)
    length = (count + blocks - 1) // blocks
    first = (block_number(k) * length).min(count)
    return first, (first + length).min(count)


def tile(operation: Operation, number: Val, size: int) -> Stretch:
    first = number * size
    last = (first + size).min(operation.total + operation.row_count)
    first_row, open_row = _rows_ended(operation, [first, last])
    end_row = (open_row + 1).min(operation.row_count)
    return Stretch(first_row, open_row, end_row, first - first_row, last - open_row)


def _rows_ended(operation: Operation, counts: Sequence[Val]) -> list[Val]:
    """The number of row ends among the first so many items, for each count of items."""
    match operation.op.space.rows:
        case Regular(_, width):
            return [items // (operation.scalar(width) + 1) for items in counts]
        case None:
            return [(items > operation.total).cast(Prim.I64) for items in counts]
        case Ragged():
            # The searches go in step, so that their cache misses overlap.
            k, rows = operation.k, operation.row_count
            found, span = Cells([k.const(0) for _ in counts]), Cells([rows + 1])
            with k.repeat(lambda: span.get()[0] > 1):
                (length,) = span.get()
                middles = [low + (length >> 1) for low in found.get()]
                found.set(
                    [
                        (operation.row_start(middle) + middle <= items).choose(middle, low)
                        for low, middle, items in zip(found.get(), middles, counts, strict=True)
                    ]
                )
                span.set([length - (length >> 1)])
            return found.get()


class Chain:
    """Hands values from each tile to the next, in order, so that results do not depend on timing.

    Blocks start in order, so the one that is waited for is running. One that fails stops without
    publishing, which the others see in the failure record.
    """

    def __init__(self, k: Builder, prims: Sequence[Prim]) -> None:
        self._k, self._block = k, block_number(k)
        self.threads = k.scalar_param(Prim.I64)  # A thread's next tile is most often so many on.
        self._ready = k.memory_param("ready", Prim.I64, True)
        self._values = [k.memory_param("handed", prim, True) for prim in prims]

    def receive(self, blank: Sequence[Val], is_first: Val) -> list[Val]:
        """Waits for the values of the tile before, unless this one is the first to matter."""
        k, values = self._k, Cells(blank)

        with k.when(~is_first):
            with k.repeat(lambda: k.load(self._ready, self._block, ordered=True).equals(0)):
                k.poll()
                k.emit(Pause())
            values.set(k.load_all(self._values, self._block))
        return values.get()

    def publish(self, values: Sequence[Val]) -> None:
        self._k.store_all(self._values, self._block + 1, values)
        self._k.store(self._ready, self._block + 1, 1, ordered=True)
