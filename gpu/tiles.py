"""How a block sees a tile of a space: its elements, the rows that they are in, and its rows.

A tile is a range of positions, and a range of rows that *finish* in it. Each element and each row
belongs to one tile. Thread t takes the elements from `start + t * items`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from dpc.flatten.segmented import SegOp
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Memory
from dpc.gpu.operation import Element, Operation
from dpc.gpu.plan import LANES
from dpc.gpu.shape import Shape
from dpc.lang.prims import Prim


@dataclass(frozen=True, slots=True)
class Tile:
    number: Val
    first_row: Val
    end_row: Val
    start: Val
    stop: Val
    position: Val  # Of this thread's first item.
    count: Val  # An i32: this thread has the items below it, which may be all or none.

    def store(self, memories: Sequence[Memory], items: Sequence[Values]) -> None:
        """Writes the values of this thread's items at their positions."""
        k = self.count.builder
        for item, values in enumerate(items if memories else ()):
            with k.when(self.count > item):
                k.store_all(memories, self.position + item, values)


@dataclass(frozen=True, slots=True)
class Items:
    """A thread's results. An item that is absent or has failed gives padding, and is not kept."""

    elements: list[Element]
    heads: list[Val] | None

    @property
    def values(self) -> list[Values]:
        return [element.values for element in self.elements]


def run_of_tiles(count: Val) -> tuple[Val, Val]:
    length = count.builder.scalar_param(Prim.I64)
    first = count.builder.locate(Coordinate.BLOCK, Prim.I64) * length
    return first, (first + length).min(count)


@contextmanager
def share_rows(thread: Val, first: Val, end: Val) -> Iterator[Val]:
    """A loop that shares some of a tile's rows among the threads."""
    k = thread.builder
    with k.count(thread, (end - first).cast(Prim.I32), k.threads) as index:
        yield first + index.cast(Prim.I64)


class Tiles(ABC):
    """Starts a kernel, whose first parameters are the operation's and the number of tiles."""

    def __init__(self, name: str, op: SegOp, shape: Shape) -> None:
        self.k = k = Builder(name, shape.threads, LANES)
        self.op = op
        self.shape = shape
        self.operation = Operation(k, op)
        self.count = k.scalar_param(Prim.I64)
        self.thread = k.locate(Coordinate.THREAD)
        self.first_item = self.thread * shape.items

    @abstractmethod
    def _boundary(self, number: Val) -> Values:
        """The rows that are finished before a tile, and its first position."""

    @abstractmethod
    def _evaluate(self, tile: Tile, slots: Sequence[Slot]) -> list[Val] | None:
        """Fills the slots of the items that this thread has. Gives the heads, if they matter."""

    def tile(self, number: Val) -> Tile:
        (first_row, start), (end_row, stop) = self._boundary(number), self._boundary(number + 1)
        position = start + self.first_item.cast(Prim.I64)
        count = (stop - start).cast(Prim.I32) - self.first_item
        return Tile(number, first_row, end_row, start, stop, position, count)

    def run(self) -> tuple[Val, Val]:
        """The range of tiles that this block walks. The length of a run is the next parameter."""
        return run_of_tiles(self.count)

    def evaluate(self, tile: Tile, padding: Values | None = None) -> Items:
        """Runs the scalar code for a tile, and writes the saves. All threads must take part."""
        slots = [Slot(self.k, self.op, padding) for _ in range(self.shape.items)]
        heads = self._evaluate(tile, slots)
        elements = [slot.get() for slot in slots]
        tile.store(self.operation.saves, [element.saved for element in elements])
        return Items(elements, heads)

    def each_row(self, first: Val, end: Val) -> AbstractContextManager[Val]:
        return share_rows(self.thread, first, end)

    def is_last(self, tile: Tile) -> Val:
        """True in the one thread that knows the value of a scan at the end of the space."""
        return tile.number.equals(self.count - 1) & self.thread.equals(self.shape.threads - 1)


class FlatTiles(Tiles):
    """For a space that is one row, or whose rows make no difference."""

    def _boundary(self, number: Val) -> Values:
        return self.k.const(0), (number * self.shape.size).min(self.operation.total)

    def _evaluate(self, tile: Tile, slots: Sequence[Slot]) -> None:
        with self.k.attempt():
            self.operation.enter_row(self.k.const(0))
            for item, slot in enumerate(slots):
                with self.k.when(tile.count > item):
                    slot.set(self.operation.element(tile.position + item))


class Slot:
    """Variables that carry an item's results out of the branch that computes them."""

    def __init__(self, k: Builder, op: SegOp, padding: Values | None) -> None:
        zeros = [k.const(0, value.prim) for value in op.action.values] if op.action else []
        self._saved = Cells([k.const(0, save.value.prim) for save in op.saves])
        self._values = Cells(padding or zeros)
        self._keep, self._index = Cell(k.const(False, Prim.BOOL)), Cell(k.const(0))

    def set(self, element: Element) -> None:
        self._saved.set(element.saved)
        self._values.set(element.values)
        self._keep.set(element.keep)
        self._index.set(element.index)

    def get(self) -> Element:
        return Element(self._saved.get(), self._values.get(), self._keep.get(), self._index.get())
