"""Moves the elements of a row to their places by digit, in one launch: a stable partition.

A block ranks a tile and puts it in order in shared memory, so that neighbouring threads write
neighbouring elements. Each thread finds where its digit goes by a decoupled look-back of its own:
it publishes the tile's count, adds those of the tiles before it back to the nearest that has
published an end, and then publishes where its own elements end. The first tile of a row, its
*head*, starts from the totals that an earlier launch has counted.

Why it ends: tiles are numbered in the order in which their blocks start, so a thread waits only for
blocks that are running, and these publish a count or an end before they wait for anything. A failed
check skips only an Attempt, never a publication.

Why it needs no fence: a number travels with its state in one aligned 64-bit word, by relaxed
accesses of device scope. Under the PTX memory model these are morally strong, so a load sees the
whole of one store, and either store of a tile leads to the same sum. No block reads anything else
that another writes in the same launch. The states rise from pass to pass, so what an earlier pass
left on the board counts as absent.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dpc.gpu.block import Values, block_scan, primitive, shared_tuples
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.kernel import Coordinate, Memory, Pause
from dpc.gpu.rank import Ranking
from dpc.gpu.shape import Shape
from dpc.lang.prims import Op, Prim

_NUMBER_BITS = 56
_TILE_BYTES = 34 * 1024  # Of 48 KB. The histograms of warps, shifts and scans take up to 14.


def fitted(shape: Shape, element_bytes: int) -> Shape:
    """The shape, or a smaller one if its elements would not fit in shared memory."""
    while shape.size * element_bytes > _TILE_BYTES:
        threads, items = shape.threads, shape.items
        shape = Shape(threads, items // 2) if items > 1 else Shape(threads // 2, 1)
    return shape


def digit_starts(k: Builder, total: Val) -> Val:
    """Given the total of each thread's digit, that of the lower digits. All must take part."""
    return block_scan(k, primitive(k, Op.ADD, Prim.I64), [total])[0]


@dataclass(frozen=True, slots=True)
class Board:
    """Where tiles meet: an i64 for each tile and digit, which is zero before pass number 0."""

    k: Builder
    words: Memory
    digits: Val
    pass_number: Val

    def place(self, tile: Val, count: Val, is_head: Val, at_head: Callable[[], Val]) -> Val:
        """Where the tile's elements with this thread's digit go.

        All threads of a head run `at_head`, which gives that.
        """
        k, count = self.k, count.cast(Prim.I64)
        digit = k.locate(Coordinate.THREAD, Prim.I64)
        word, has_digit = tile * self.digits + digit, digit < self.digits
        counted = self.pass_number * 2 + 1
        place = Cell(k.const(0))

        def publish(state: Val) -> None:
            with k.when(has_digit):
                k.poke(self.words, word, state << _NUMBER_BITS | place.get() + count)

        with k.when(is_head):
            place.set(at_head())
        publish(is_head.choose(counted + 1, counted))
        with k.when(has_digit & ~is_head):
            place.set(self._look_back(word, counted))
            publish(counted + 1)
        return place.get()

    def _look_back(self, own: Val, counted: Val) -> Val:
        k = self.k
        total, at = Cell(k.const(0)), Cell(own - self.digits)
        with k.repeat(lambda: at.get() >= 0):
            word = k.peek(self.words, at.get())
            state = word >> _NUMBER_BITS
            with k.when(state >= counted):
                total.set(total.get() + (word & (1 << _NUMBER_BITS) - 1))
                at.set(state.equals(counted).choose(at.get() - self.digits, -1))
            with k.otherwise():
                k.emit(Pause())
        return total.get()


class OrderedTile:
    """The values of a tile's items, in shared memory at their ranks."""

    def __init__(self, k: Builder, ranking: Ranking, items: Sequence[Values]) -> None:
        self._k, self._ranking = k, ranking
        self.count = ranking.count
        self._values = shared_tuples(k, "ordered", items[0], k.threads * len(items))
        for rank, values in zip(ranking.ranks, items, strict=True):
            with k.when(rank >= 0):
                k.store_all(self._values, rank, values)

    @contextmanager
    def each_element(
        self, place: Val, digit_of: Callable[[Val], Val]
    ) -> Iterator[tuple[Val, list[Val]]]:
        """A loop over positions and the values that go there. The first value tells the digit."""
        k, ranking, thread = self._k, self._ranking, self._k.locate(Coordinate.THREAD)
        shifts, size = k.shared("shifts", Prim.I64, k.threads), k.shared("size", Prim.I32, 1)
        k.store(shifts, thread, place - ranking.start.cast(Prim.I64))
        with k.when(thread.equals(k.threads - 1)):
            k.store(size, 0, ranking.start + ranking.count)
        k.barrier()
        with k.count(thread, k.load(size, 0), k.threads) as rank:
            values = k.load_all(self._values, rank)
            yield k.load(shifts, digit_of(values[0])) + rank.cast(Prim.I64), values
