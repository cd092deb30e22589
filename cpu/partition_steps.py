"""The steps of a counting sort, which partitions and the passes of a radix sort share."""

from collections.abc import Callable, Sequence

from dpc.cpu.target import Target
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.kernel import Memory
from dpc.gpu.scalar_code import Place
from dpc.lang.prims import Prim

Read = Callable[[Val], tuple[Val, Values]]  # The bin and the values at an index.

_UNROLL = 4


def word_lanes(target: Target) -> int:
    """Bins and the words of a network have 32 bits."""
    return max(8, target.vector_bytes // 4)


def _unrolled(k: Builder, start: Val, stop: Val, visit: Callable[[list[Val]], None]) -> None:
    """Visits a few indices of a range at a time."""
    rest = start + (stop - start & -_UNROLL)
    with k.count(start, rest, _UNROLL) as first:
        visit([first + n for n in range(_UNROLL)])
    with k.count(rest, stop) as index:
        visit([index])


def _advance(counters: Place, bin: Val) -> Val:
    count = counters.load(bin.cast(Prim.I64))
    counters.store(bin.cast(Prim.I64), count + 1)
    return count


def tally(counters: Place, start: Val, stop: Val, read: Read) -> None:
    def count(indices: list[Val]) -> None:
        for bin, _ in [read(index) for index in indices]:
            _advance(counters, bin)

    _unrolled(start.builder, start, stop, count)


def accumulate(
    counters: Memory, copies: tuple[Val, Val], stride: Val, bins: Val, start: Val, offsets: Place
) -> None:
    """Turns a range of copies of the counts into where each copy's part of each bin starts."""
    k, total = start.builder, Cell(start)
    offsets.store(k.const(0), start)
    with k.count(0, bins) as bin:
        with k.count(*copies) as copy:
            count = k.load(counters, copy * stride + bin)
            k.store(counters, copy * stride + bin, total.get())
            total.set(total.get() + count)
        offsets.store(bin + 1, total.get())


def distribute(
    targets: Sequence[Memory], cursors: Place, start: Val, stop: Val, read: Read
) -> None:
    """Stores each element at its bin's cursor, which moves on.

    With few bins, a cursor's load waits for the addresses of all the stores before it. So several
    cursors are read first, and an ordered store keeps LLVM from mixing the two again. That made
    rows of 70 to 300 elements 1.3 to 1.5 times as fast to sort.
    """
    k = start.builder

    def move(indices: list[Val]) -> None:
        elements = [read(index) for index in indices]
        positions = [_advance(cursors, bin).cast(Prim.I64) for bin, _ in elements]
        for (_, values), position in zip(elements, positions, strict=True):
            for target, value in zip(targets, values, strict=True):
                k.store(target, position, value, ordered=position is positions[0])

    _unrolled(k, start, stop, move)


def distribute_by_slots(
    targets: Sequence[Memory], cursors: Place, slots: Memory, first: Val, count: Val, read: Read
) -> None:
    """Notes all the positions in `slots` before it fills any, so no load waits for a store."""
    k = first.builder

    def take(indices: list[Val]) -> None:
        for at in indices:
            k.store(slots, at, _advance(cursors, read(first + at)[0]))

    def fill(indices: list[Val]) -> None:
        for at in indices:
            k.store_all(targets, k.load(slots, at).cast(Prim.I64), read(first + at)[1])

    _unrolled(k, k.const(0), count, take)
    _unrolled(k, k.const(0), count, fill)
