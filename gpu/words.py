"""Any scalar as one or two u32s, for code that moves values of all types alike."""

from collections.abc import Iterator

from dpc.gpu.builder import Val
from dpc.lang.prims import Prim

_UNSIGNED = {1: Prim.U8, 2: Prim.U16, 4: Prim.U32, 8: Prim.U64}


def unsigned(prim: Prim) -> Prim:
    """The unsigned type of the same size."""
    return _UNSIGNED[prim.size]


def word_count(prim: Prim) -> int:
    return 1 + (prim.size == 8)


def to_words(value: Val) -> list[Val]:
    prim = unsigned(value.prim)
    bits = value.bitcast(prim) if value.prim.is_float else value.cast(prim)
    return [part.cast(Prim.U32) for part in ([bits, bits >> 32] if prim is Prim.U64 else [bits])]


def from_words(words: Iterator[Val], prim: Prim) -> Val:
    """Takes as many words as it needs."""
    bits = next(words).cast(unsigned(prim))
    if prim.size == 8:
        bits |= next(words).cast(Prim.U64) << 32
    return bits.bitcast(prim) if prim.is_float else bits.cast(prim)
