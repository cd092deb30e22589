"""Numbers as unsigned integers in the same order, whose digits a radix sort can take."""

from dpc.gpu.builder import Val
from dpc.gpu.words import unsigned


def ordered_bits(key: Val) -> Val:
    """Keys that a stable sort must not swap get equal bits: both zeros, and every NaN."""
    k, prim = key.builder, unsigned(key.prim)
    sign = k.const(1 << 8 * prim.size - 1, prim)
    if not key.prim.is_float:
        return key.cast(prim) ^ sign if key.prim.is_signed else key.cast(prim)
    bits = key.bitcast(prim)
    in_order = (key < 0).choose(~bits, bits | sign)
    return key.equals(key).choose(in_order, ~k.const(0, prim))
