"""Passes a scan's carry from tile to tile within one launch, by decoupled look-back.

A tile publishes its own total at once, combines those of the tiles before it back to the nearest
one that is complete, and then publishes its complete total.

Why it ends: tiles are numbered in the order in which their blocks start, so a block waits only for
blocks that are running, and these publish their own totals without waiting. A failed check skips
only an Attempt, never a publication.

Why it needs no fence: a total is cut into 32-bit pieces, and each travels with the state in one
aligned 64-bit word, by relaxed accesses of device scope. Under the PTX memory model such accesses
are morally strong, so a load sees the whole of one store. A tile writes each state at most once,
so words that agree on the state belong to one total. Nothing else passes between blocks.
"""

from functools import reduce

from dpc.gpu.block import Head, Values, highest_lane
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Memory, Pause
from dpc.gpu.plan import Array, Device
from dpc.gpu.warp import Combiner, warp_reduce
from dpc.gpu.words import from_words, to_words, word_count
from dpc.lang.prims import Op, Prim

_ABSENT, _PARTIAL, _COMPLETE = range(3)


def new_board(device: Device, prims: list[Prim], tiles: int) -> Array:
    """The memory in which tiles meet: a counter, and then the words of each tile."""
    return device.zeros(Prim.U64, 1 + tiles * _words(prims))


def _words(prims: list[Prim]) -> int:
    return sum(map(word_count, prims))


class LookBack:
    """A Carry. Declares the board as the next parameter, and draws the block's `tile` from it."""

    def __init__(self, k: Builder, monoid: Combiner) -> None:
        self._k = k
        self._monoid = monoid
        self._prims = [value.prim for value in monoid.neutral]
        self._board = k.memory_param("board", Prim.U64, writable=True)
        self.tile = draw_tile(k, self._board, k.const(0))

    def __call__(self, total: Values, head: Head) -> Values:
        k, monoid = self._k, self._monoid
        complete = self.tile.equals(0) if head is None else self.tile.equals(0) | head
        leader = k.locate(Coordinate.LANE).equals(0)
        with k.when(leader):
            self._publish(total, complete.choose(k.const(_COMPLETE, Prim.U64), _PARTIAL))
        before, end = Cells(monoid.neutral), Cell(self.tile)
        with k.repeat(lambda: end.get() > 0):
            window, reached = self._window(end.get())
            before.set(monoid.combine(window, before.get()))
            end.set(reached.choose(k.const(0), end.get() - k.lanes))
        with k.when(leader & ~complete):
            self._publish(monoid.combine(before.get(), total), k.const(_COMPLETE, Prim.U64))
        return before.get()

    def _window(self, end: Val) -> tuple[Values, Val]:
        """Combines a warp's worth of tiles before `end`, and tells if one of them was complete."""
        k, monoid = self._k, self._monoid
        lane = k.locate(Coordinate.LANE)
        tile = end - k.lanes + lane.cast(Prim.I64)
        state = Cell((tile < 0).choose(k.const(_COMPLETE, Prim.U64), _ABSENT))
        total = Cells(monoid.neutral)
        with (
            k.repeat(lambda: k.ballot(state.get().equals(_ABSENT)).differs(0)),
            k.when(state.get().equals(_ABSENT)),
        ):
            first = self._first_word(tile)
            words = [k.peek(self._board, first + at) for at in range(_words(self._prims))]
            seen = words[0] >> 32
            agree = ((word >> 32).equals(seen) for word in words[1:])
            with k.when(reduce(Val.__and__, agree, seen.differs(_ABSENT))):
                state.set(seen)
                pieces = (word.cast(Prim.U32) for word in words)
                total.set([from_words(pieces, prim) for prim in self._prims])
            with k.otherwise():
                k.emit(Pause())
        nearest = highest_lane(k, k.ballot(state.get().equals(_COMPLETE)))
        wanted = (lane >= nearest).choose_all(total.get(), monoid.neutral)
        return warp_reduce(k, wanted, monoid), nearest >= 0

    def _first_word(self, tile: Val) -> Val:
        return tile * _words(self._prims) + 1

    def _publish(self, total: Values, state: Val) -> None:
        first = self._first_word(self.tile)
        for at, piece in enumerate(piece for value in total for piece in to_words(value)):
            self._k.poke(self._board, first + at, state << 32 | piece.cast(Prim.U64))


def draw_tile(k: Builder, counter: Memory, index: Val) -> Val:
    """The number of blocks that have started before this one."""
    ticket = k.shared("ticket", Prim.I64, 1)
    with k.when(k.locate(Coordinate.THREAD).equals(0)):
        k.store(ticket, 0, k.atomic(Op.ADD, counter, index, 1).cast(Prim.I64))
    k.barrier()
    return k.load(ticket, 0)
