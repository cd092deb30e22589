"""Sorts rows that fit the cache: a radix sort from the top digit, down to sorting networks.

A block copies its rows to the stack, which has two *sides*. A piece that is too long for a network
moves to the other side, by the top bits of its own range of keys, so no pass is spent on bits in
which they agree. Neighbouring buckets are then joined into *leaves*, each as long as a network.
"""

from collections.abc import Callable
from dataclasses import dataclass

from dpc.cpu.partition_steps import distribute, tally
from dpc.cpu.sort_network import sorted_vectors
from dpc.cpu.sort_words import (
    bit_length,
    extremes,
    key_of,
    shift_to_fit,
    survey,
    word_of,
    word_prim,
)
from dpc.gpu.block import Values
from dpc.gpu.builder import Cell, Val
from dpc.gpu.kernel import Memory
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import each
from dpc.gpu.team import Team
from dpc.gpu.words import unsigned
from dpc.lang.prims import Prim

LEAF_VECTORS = 8  # Half the registers of AVX2.
_MOST_DIGIT_BITS = 12
_BUCKETS_PER_LEAF = 4  # Enough for the leaves to be nearly full.
_GREATEST_WORD = 2**32 - 1


@dataclass(frozen=True)
class Buffers:
    keys: Memory
    values: Memory
    output: Memory


class InCacheSort:
    """Sorts the positions from `start` up to `stop`, at most `capacity`, one row after another."""

    def __init__(self, team: Team, buffers: Buffers, start: Val, stop: Val, capacity: int) -> None:
        k = self._k = team.k
        self._team, self._buffers, self._base, self._length = team, buffers, start, stop - start
        self._leaf = LEAF_VECTORS * team.size
        self._side = capacity + self._leaf
        # If the keys are the values, they are *bare*: only their words are moved.
        self._bare = buffers.keys is buffers.values
        prims = [word_prim(buffers.keys.prim), *[buffers.values.prim] * (not self._bare)]
        self._sides = [k.shared("sides", prim, 2 * self._side) for prim in prims]
        self._ranked = k.shared("ranked", Prim.U32, self._leaf + team.size)
        self._counters = k.shared("counters", Prim.U32, 1 << _MOST_DIGIT_BITS)
        # Where each unsorted piece ends, on its side, with the next piece on top. Two neighbours
        # of one split are longer than a leaf, and a split leaves out at least one bit.
        self._pending = k.shared("pending", Prim.I64, 2 * capacity // self._leaf + 2 * 64)
        self._depth, self._done = Cell(k.const(0)), Cell(k.const(0))
        self._loses_bits = self._copy_in()

    def _copy_in(self) -> Val:
        """Gives whether some float cannot be told from its word."""
        k, buffers = self._k, self._buffers
        lossy = Cell(k.const(False, Prim.BOOL))

        def copy(at: Val) -> None:
            key, value = k.load_all([buffers.keys, buffers.values], self._base + at)
            word = word_of(key)
            k.store_all(self._sides, at, [word, value][: len(self._sides)])
            if self._bare and key.prim.is_float:
                is_minus_zero = key.bitcast(unsigned(key.prim)).equals(1 << 8 * key.prim.size - 1)
                lossy.set(lossy.get() | is_minus_zero | key.differs(key))

        each(self._team, k.const(0), self._length, copy)
        return k.ballot(lossy.get()).differs(0)

    def sort_row(self, stop: Val) -> None:
        """Sorts from the end of the row before."""
        k, start, end = self._k, self._done.get(), stop - self._base
        with k.when(end - start <= self._team.size):
            self._sort_leaf(start, end - start, self._team.size)
        with k.otherwise():
            self._sort_pieces(end)
        if self._bare and self._buffers.keys.prim.is_float:
            with k.when(self._loses_bits):
                self._restore_zeros_and_nans(self._base + start, stop)

    def _sort_pieces(self, row_end: Val) -> None:
        k, depth, done = self._k, self._depth, self._done
        k.store(self._pending, 0, row_end)
        depth.set(1)
        with k.repeat(lambda: depth.get() > 0):
            depth.set(depth.get() - 1)
            end = k.load(self._pending, depth.get())
            start = (end < self._side).choose(done.get(), done.get() + self._side)
            with k.when(end - start <= self._leaf):
                self._sort_leaf(start, end - start, self._leaf)
            with k.otherwise():
                low, high, in_order = survey(self._team, start, end, self._word)
                with k.when(in_order):
                    self._emit(end - start, end - start, lambda at: self._value(start + at))
                with k.otherwise():
                    self._split(start, end, low, high)

    def _word(self, at: Val) -> Val:
        return self._k.load(self._sides[0], at)

    def _value(self, at: Val) -> Val:
        value = self._k.load(self._sides[-1], at)
        return key_of(value, self._buffers.keys.prim) if self._bare else value

    def _emit(self, count: Val, padded: Val, value: Callable[[Val], Val]) -> None:
        """Outputs the next values. Whole vectors may spill into what the block writes later."""
        k, team, done = self._k, self._team, self._done.get()
        with k.count(0, padded, team.size) as first:
            at = first + team.rank
            vector = value(at)
            with k.when(done + first + team.size <= self._length):
                k.store(self._buffers.output, self._base + done + at, vector)
            with k.otherwise(), k.when(_below(at, count)):
                k.store(self._buffers.output, self._base + done + at, vector)
        self._done.set(done + count)

    # Pieces that are longer than a leaf

    def _split(self, start: Val, end: Val, low: Val, high: Val) -> None:
        k, team = self._k, self._team
        wanted = bit_length((end - start) * _BUCKETS_PER_LEAF // self._leaf)
        shift = shift_to_fit(high - low, wanted.min(_MOST_DIGIT_BITS))
        buckets = (high - low >> shift).cast(Prim.I64) + 1

        def read(at: Val) -> tuple[Val, Values]:
            element = k.load_all(self._sides, at)
            return element[0] - low >> shift, element

        with k.count(0, buckets, team.size) as first:
            k.store(self._counters, first + team.rank, 0)
        tally(Place(self._counters), start, end, read)
        self._push_buckets(buckets, (end < self._side).choose(end + self._side, end - self._side))
        distribute(self._sides, Place(self._counters), start, end, read)

    def _push_buckets(self, buckets: Val, end: Val) -> None:
        """From the last, turns the counts into cursors, and joins the buckets without a branch."""
        k, depth = self._k, self._depth
        boundary, piece_end = Cell(end), Cell(end)
        k.store(self._pending, depth.get(), end)
        depth.set(depth.get() + 1)
        with k.count(0, buckets) as back:
            bucket, stop = buckets - 1 - back, boundary.get()
            start = stop - k.load(self._counters, bucket).cast(Prim.I64)
            k.store(self._counters, bucket, start.cast(Prim.U32))
            # The last bucket is never empty, and so neither is a piece.
            cuts = piece_end.get() > (start + self._leaf).max(stop)
            k.store(self._pending, depth.get(), stop)
            depth.set(depth.get() + cuts.cast(Prim.I64))
            piece_end.set(cuts.choose(stop, piece_end.get()))
            boundary.set(start)

    # Leaves

    def _sort_leaf(self, start: Val, count: Val, most: int) -> None:
        k, lanes = self._k, self._team.size
        padded = k.const(lanes)
        if most > lanes:
            padded = k.const(1) << bit_length((count - 1).max(lanes - 1))
        if self._bare and self._sides[0].prim is Prim.U32:
            self._rank(count, padded, most, lambda at: self._word(start + at))
            prim = self._buffers.keys.prim
            self._emit(count, padded, lambda at: key_of(k.load(self._ranked, at), prim))
            return
        # The network sorts the top bits of each key's distance from the least, and then its index.
        index_bits = self._leaf.bit_length() - 1
        low, high = self._range(start, count, padded)
        shift = shift_to_fit(high - low, 32 - index_bits)

        def tagged(at: Val) -> Val:
            top = (self._word(start + at) - low >> shift).cast(Prim.U32)
            return top << index_bits | at.cast(Prim.U32)

        self._rank(count, padded, most, tagged)
        with k.when(shift > 0):
            self._break_ties(start, count, padded)
        self._emit(count, padded, lambda at: self._value(self._source(start, at)))

    def _source(self, start: Val, rank: Val) -> Val:
        return start + (self._k.load(self._ranked, rank) & self._leaf - 1).cast(Prim.I64)

    def _range(self, start: Val, count: Val, padded: Val) -> tuple[Val, Val]:
        first_word = self._word(start)
        low, high = Cell(first_word), Cell(first_word)
        with self._k.count(0, padded, self._team.size) as first:
            at = first + self._team.rank
            word = _below(at, count).choose(self._word(start + at), first_word)
            low.set(low.get().min(word))
            high.set(high.get().max(word))
        return extremes(self._team, low.get(), high.get())

    def _rank(self, count: Val, padded: Val, most: int, word: Callable[[Val], Val]) -> None:
        """Leaves some words in `ranked`, in order."""
        k, team = self._k, self._team
        with k.count(0, padded, team.size) as first:
            at = first + team.rank
            k.store(self._ranked, at, _below(at, count).choose(word(at), _GREATEST_WORD))

        def run_network(size: int) -> None:
            places = [team.rank + first for first in range(0, size, team.size)]
            with k.when(padded.equals(size)):
                vectors = sorted_vectors([k.load(self._ranked, at) for at in places])
                for at, vector in zip(places, vectors, strict=True):
                    k.store(self._ranked, at, vector)
            if size < most:
                with k.otherwise():
                    run_network(2 * size)

        run_network(team.size)

    def _break_ties(self, start: Val, count: Val, padded: Val) -> None:
        """If two neighbours agree in their top bits, an insertion sort looks at the rest."""
        k, ranked = self._k, self._ranked
        tied = Cell(k.const(False, Prim.BOOL))
        with k.count(0, padded, self._team.size) as first:
            at = first + self._team.rank
            agree = k.load(ranked, at) ^ k.load(ranked, at + 1) < self._leaf
            tied.set(tied.get() | agree & _below(at + 1, count))
        with k.when(k.ballot(tied.get()).differs(0)), k.count(1, count) as rank:
            own, word, hole = (
                k.load(ranked, rank),
                self._word(self._source(start, rank)),
                Cell(rank),
            )

            def is_too_far() -> Val:
                before = self._word(self._source(start, (hole.get() - 1).max(0)))
                return (hole.get() > 0) & (word < before)

            with k.repeat(is_too_far):
                k.store(ranked, hole.get(), k.load(ranked, hole.get() - 1))
                hole.set(hole.get() - 1)
            k.store(ranked, hole.get(), own)

    def _restore_zeros_and_nans(self, start: Val, stop: Val) -> None:
        """Their places are right, but their bits are lost. They go there again, in their order."""
        k, keys = self._k, self._buffers.keys
        zeros, nans = Cell(start), Cell(stop)
        with k.count(start, stop) as at:
            key = k.load(keys, at)
            zeros.set(zeros.get() + (key < 0).cast(Prim.I64))
            nans.set(nans.get() - key.differs(key).cast(Prim.I64))
        with k.count(start, stop) as at:
            key = k.load(keys, at)
            for cursor, belongs in (zeros, key.equals(0)), (nans, key.differs(key)):
                with k.when(belongs):
                    k.store(self._buffers.output, cursor.get(), key)
                    cursor.set(cursor.get() + 1)


def _below(index: Val, count: Val) -> Val:
    """Small numbers are compared in narrow lanes."""
    return index.cast(Prim.I32) < count.cast(Prim.I32)
