"""Ranks the elements of a tile by a digit, stably. There is a digit for each thread of the block.

A warp takes a range of the tile, in rows of one element for each lane. Ballots tell each lane which
others of its row have its digit, and the first of them counts them all in the warp's histogram.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from dpc.gpu.block import block_scan, primitive
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Route
from dpc.lang.prims import Op, Prim


@dataclass(frozen=True, slots=True)
class Ranking:
    ranks: list[Val]  # Of this thread's items, or -1 for one that is left out.
    start: Val  # The first rank of this thread's digit.
    count: Val  # Of the elements with this thread's digit.


def striped(k: Builder, items: int) -> list[Val]:
    """Where in the tile the items are that this thread must give to `rank`."""
    first = k.locate(Coordinate.WARP) * (k.lanes * items) + k.locate(Coordinate.LANE)
    return [first + item * k.lanes for item in range(items)]


def rank(k: Builder, digits: Sequence[Val], bits: Val) -> Ranking:
    """A digit is an i32 of so many bits, or -1 for an element to leave out.

    All threads must take part, and pass a barrier before they rank again.
    """
    thread, warps = k.locate(Coordinate.THREAD), k.threads // k.lanes
    histograms = k.shared("histograms", Prim.I32, warps * k.threads)
    column = [thread + warp * k.threads for warp in range(warps)]
    for slot in column:
        k.store(histograms, slot, 0)
    k.barrier()
    own = k.locate(Coordinate.WARP) * k.threads
    lower_lanes = (k.const(1, Prim.U32) << k.locate(Coordinate.LANE, Prim.U32)) - 1
    in_warp = []
    for digit, peers in zip(digits, _peers(k, digits, bits), strict=True):
        in_row, before_row = _bits(Op.POPC, peers & lower_lanes), Cell(k.const(0, Prim.I32))
        with k.when((digit >= 0) & in_row.equals(0)):
            before_row.set(k.atomic(Op.ADD, histograms, own + digit, _bits(Op.POPC, peers)))
        # No lane passes the shuffle until every atomic of the row has given its result. So those
        # of the next row come later, whichever lanes make them.
        in_warp.append(k.shuffle(Route.INDEX, before_row.get(), _bits(Op.CTZ, peers)) + in_row)
    k.barrier()
    *before_warp, count = accumulate(
        (k.load(histograms, slot) for slot in column), initial=k.const(0, Prim.I32)
    )
    (start,) = block_scan(k, primitive(k, Op.ADD, Prim.I32), [count])
    for slot, before in zip(column, before_warp, strict=True):
        k.store(histograms, slot, start + before)
    k.barrier()
    ranks = [
        (digit >= 0).choose(k.load(histograms, own + digit.max(0)) + within, -1)
        for digit, within in zip(digits, in_warp, strict=True)
    ]
    return Ranking(ranks, start, count)


def _peers(k: Builder, digits: Sequence[Val], bits: Val) -> list[Val]:
    """For each item, the lanes that have the same digit."""
    peers = Cells([k.ballot(digit >= 0) for digit in digits])
    with k.count(0, bits) as place:
        bit, narrowed = k.const(1, Prim.I32) << place, []
        for digit, lanes in zip(digits, peers.get(), strict=True):
            is_set = (digit & bit).differs(0)
            with_bit = k.ballot(is_set)
            narrowed.append(lanes & is_set.choose(with_bit, ~with_bit))
        peers.set(narrowed)
    return peers.get()


def _bits(count: Op, lanes: Val) -> Val:
    return lanes.builder.compute(count, lanes).cast(Prim.I32)
