"""Numbers as unsigned integers in the same order, whose digits a radix sort can take."""

from dpc.gpu.builder import Val
from dpc.gpu.words import unsigned
from dpc.lang.prims import Prim


def ordered_bits(key: Val) -> Val:
    """Keys that a stable sort must not swap get equal bits: both zeros, and every NaN."""
    k, prim = key.builder, unsigned(key.prim)
    sign = k.const(1 << 8 * prim.size - 1, prim)
    if not key.prim.is_float:
        return key.cast(prim) ^ sign if key.prim.is_signed else key.cast(prim)
    bits = key.bitcast(prim)
    in_order = (key < 0).choose(~bits, bits | sign)
    return key.equals(key).choose(in_order, ~k.const(0, prim))


def from_ordered_bits(bits: Val, prim: Prim) -> Val:
    """A key with those bits. Of the zeros it gives the positive one, and of the NaNs any."""
    sign = bits.builder.const(1 << 8 * prim.size - 1, bits.prim)
    if not prim.is_float:
        return (bits ^ sign if prim.is_signed else bits).cast(prim)
    return (bits < sign).choose(~bits, bits ^ sign).bitcast(prim)
