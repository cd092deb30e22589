"""The type f16, which the core IR does not have. A value is a record of one field: its bits.

An operation widens its operands, which is exact, and rounds its result. For `+`, `-`, `*`, `/` and
`sqrt` that is the correctly rounded result, since f32 has over twice the digits of f16.
"""

import numpy as np

from dpc.lang.core import Atom
from dpc.lang.elaborate.builder import Builder
from dpc.lang.elaborate.values import HALF, Value, as_atom, as_record
from dpc.lang.prims import Const, Op, Prim, Scalar

_FRACTION_BITS, _BIAS = 10, 15
_SIGN, _INFINITY, _NAN = 0x8000, 0x7C00, 0x7E00
_LEAST, _LEAST_NORMAL, _OVERFLOW = 2.0**-24, 2.0**-14, 2.0**16


def is_half(value: Value) -> bool:
    return isinstance(value, dict) and HALF in value


def from_bits(bits: Atom) -> Value:
    return {HALF: bits}


def to_bits(half: Value) -> Atom:
    return as_atom(as_record(half)[HALF])


def constant(value: Scalar) -> Value:
    return from_bits(Const(int(np.float16(value).view(np.uint16)), Prim.U16))


def _with(b: Builder, op: Op, atom: Atom, number: Scalar) -> Atom:
    return b.apply(op, atom, Const(number, atom.prim))


def widen(b: Builder, half: Value) -> Atom:
    """The f32 of the same value."""
    bits = to_bits(half)
    if isinstance(bits, Const):
        return Const(float(np.uint16(bits.value).view(np.float16)), Prim.F32)
    bits = b.cast(bits, Prim.U32)
    magnitude = _with(b, Op.AND, bits, _SIGN - 1)
    is_finite = _with(b, Op.LT, magnitude, _INFINITY)
    # The exponent takes the bias of f32, or stays all ones.
    rebias = [Const(exponent << 23, Prim.U32) for exponent in (127 - _BIAS, 255 - 31)]
    shifted = _with(b, Op.SHL, magnitude, 23 - _FRACTION_BITS)
    normal = b.apply(Op.ADD, shifted, b.apply(Op.SELECT, is_finite, *rebias))
    subnormal = b.cast(_with(b, Op.MUL, b.cast(magnitude, Prim.F32), _LEAST), Prim.U32, Op.BITCAST)
    is_subnormal = _with(b, Op.LT, magnitude, 1 << _FRACTION_BITS)
    sign = _with(b, Op.SHL, _with(b, Op.AND, bits, _SIGN), 16)
    wide = b.apply(Op.OR, sign, b.apply(Op.SELECT, is_subnormal, subnormal, normal))
    return b.cast(wide, Prim.F32, Op.BITCAST)


def narrow(b: Builder, x: Atom) -> Value:
    """The nearest f16 to an f32 or f64, with ties to even. It is rounded only once."""
    info = np.finfo(x.prim.dtype)
    word = Prim[f"U{info.bits}"]
    dropped, bias = info.nmant - _FRACTION_BITS, info.maxexp - 1

    def bits_of(number: Atom) -> Atom:
        return b.cast(number, word, Op.BITCAST)

    size = b.apply(Op.ABS, x)
    # Just under half of the last place is added, and a little more if that place is odd.
    is_odd = _with(b, Op.AND, _with(b, Op.SHR, bits_of(size), dropped), 1)
    rebiased = _with(b, Op.SUB, bits_of(size), (bias - _BIAS) << info.nmant)
    nudged = b.apply(Op.ADD, _with(b, Op.ADD, rebiased, (1 << dropped - 1) - 1), is_odd)
    normal = _with(b, Op.SHR, nudged, dropped)
    # The hardware rounds a subnormal, if it is added to a number whose last place is the least f16.
    anchor = Const(_LEAST * 2**info.nmant, x.prim)
    subnormal = b.apply(Op.SUB, bits_of(b.apply(Op.ADD, size, anchor)), bits_of(anchor))
    finite = b.apply(Op.SELECT, _with(b, Op.LT, size, _LEAST_NORMAL), subnormal, normal)
    other = b.apply(Op.SELECT, b.apply(Op.EQ, x, x), Const(_INFINITY, word), Const(_NAN, word))
    magnitude = b.apply(Op.SELECT, _with(b, Op.LT, size, _OVERFLOW), finite, other)
    sign = _with(b, Op.AND, _with(b, Op.SHR, bits_of(x), info.bits - 16), _SIGN)
    return from_bits(b.cast(b.apply(Op.OR, sign, magnitude), Prim.U16))


def next_after(b: Builder, start: Value, goal: Value) -> Value:
    x, y = widen(b, start), widen(b, goal)
    outwards = b.apply(Op.EQ, b.apply(Op.LT, x, y), b.apply(Op.LT, Const(0, Prim.F32), x))
    steps = [_with(b, op, to_bits(start), 1) for op in (Op.ADD, Op.SUB)]
    least = _with(b, Op.OR, _with(b, Op.AND, to_bits(goal), _SIGN), 1)
    moved = b.apply(Op.SELECT, _with(b, Op.EQ, x, 0), least, b.apply(Op.SELECT, outwards, *steps))
    stays = b.apply(Op.SELECT, b.apply(Op.EQ, x, y), to_bits(goal), Const(_NAN, Prim.U16))
    differs = b.apply(Op.OR, b.apply(Op.LT, x, y), b.apply(Op.LT, y, x))
    return from_bits(b.apply(Op.SELECT, differs, moved, stays))
