"""Keys as *words*: unsigned integers of at least 32 bits, in the order of the sort."""

from collections.abc import Callable

from dpc.gpu.block import primitive
from dpc.gpu.builder import Cell, Val
from dpc.gpu.sort_keys import from_ordered_bits, ordered_bits
from dpc.gpu.team import Team
from dpc.gpu.words import unsigned
from dpc.lang.prims import Op, Prim


def word_prim(key: Prim) -> Prim:
    return Prim.U64 if key.size == 8 else Prim.U32


def word_of(key: Val) -> Val:
    return ordered_bits(key).cast(word_prim(key.prim))


def key_of(word: Val, prim: Prim) -> Val:
    return from_ordered_bits(word.cast(unsigned(prim)), prim)


def bit_length(number: Val) -> Val:
    k = number.builder
    return k.const(8 * number.prim.size) - k.compute(Op.CLZ, number).cast(Prim.I64)


def shift_to_fit(spread: Val, bits: Val | int) -> Val:
    """How many low bits must go for the rest of `spread` to have only so many."""
    return (bit_length(spread) - bits).max(0).cast(spread.prim)


def extremes(team: Team, low: Val, high: Val) -> tuple[Val, Val]:
    (low,) = team.reduce([low], primitive(team.k, Op.MIN, low.prim))
    (high,) = team.reduce([high], primitive(team.k, Op.MAX, high.prim))
    return low, high


def survey(team: Team, start: Val, stop: Val, word: Callable[[Val], Val]) -> tuple[Val, Val, Val]:
    """The least and greatest of more than a vector of words, and whether they are in order."""
    k = team.k
    low, high = Cell(word(stop - 1)), Cell(word(start))
    falls = Cell(k.const(False, Prim.BOOL))
    with k.count(start, stop - 1, team.size) as first:
        at = first.min(stop - 1 - team.size) + team.rank
        own, following = word(at), word(at + 1)
        low.set(low.get().min(own))
        high.set(high.get().max(following))
        falls.set(falls.get() | (following < own))
    return *extremes(team, low.get(), high.get()), k.ballot(falls.get()).equals(0)
