"""What an integer can be: an interval, and a remainder by some modulus.

A bool is 0 or 1. Nothing is known of a float.
"""

from collections.abc import Callable, Sequence
from math import gcd
from typing import NamedTuple

from dpc.lang.prims import Const, Op, Prim


class Range(NamedTuple):
    """The numbers from `low` to `high` that are `remainder` plus a multiple of `modulus`.

    A single number has the modulus 0, which is neutral in `gcd`.
    """

    low: int
    high: int
    modulus: int = 1
    remainder: int = 0

    def within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high

    def is_multiple_of(self, number: int) -> bool:
        return gcd(self.modulus, self.remainder) % number == 0

    def clipped(self, low: int, high: int) -> "Range":
        """The part between two bounds. If there is none, the code is dead and any answer does."""
        part = _tight(max(self.low, low), min(self.high, high), self.modulus, self.remainder)
        return part if part.low <= part.high else self


def exactly(number: int) -> Range:
    return Range(number, number, 0, number)


def _whole(prim: Prim) -> Range:
    if prim.is_float:
        return Range(-(1 << 64), 1 << 64)
    count = 1 << (8 * prim.size if prim.is_integer else 1)
    return Range(-count // 2, count // 2 - 1) if prim.is_signed else Range(0, count - 1)


WHOLE = {prim: _whole(prim) for prim in Prim}
_TRUE, _FALSE, _EITHER = exactly(1), exactly(0), WHOLE[Prim.BOOL]


def of_constant(const: Const) -> Range:
    return WHOLE[const.prim] if const.prim.is_float else exactly(int(const.value))


def of_operation(op: Op, args: Sequence[Range], source: Prim, result: Prim) -> Range:
    """The range of a result. `source` is the type of the last operand."""
    whole = WHOLE[result]
    if source.is_float or result.is_float:
        return whole
    found = unwrapped(op, args, result)
    if found is None:
        return whole
    if not found.within(whole):
        # Wrapping keeps only the remainder by a power of two.
        modulus = gcd(found.modulus, whole.high - whole.low + 1)
        return _tight(whole.low, whole.high, modulus, found.remainder)
    return _tight(*found)


def unwrapped(op: Op, args: Sequence[Range], result: Prim) -> Range | None:
    """The range that an operation on integers or bools would have, if its type had no limits."""
    if rule := _OF_ANY_WIDTH.get(op):
        return rule(*args)
    a, b, bits, whole = args[0], args[-1], 8 * result.size, WHOLE[result]
    match op:
        case Op.CAST:
            return _not_equal(a, _FALSE) if result is Prim.BOOL else a
        case Op.NOT:
            return _subtract(exactly(whole.low + whole.high), a)
        case Op.SHL if not b.modulus:
            return _multiply(a, exactly(1 << b.low % bits))
        case Op.SHR if not b.modulus:
            return _divide(a, exactly(1 << b.low % bits))
        case Op.SHR:
            return Range(min(a.low, 0), max(a.high, 0))
        case Op.POPC | Op.CLZ | Op.CTZ:
            return Range(0, bits)
    return None


def _tight(low: int, high: int, modulus: int, remainder: int) -> Range:
    """Moves the bounds in to the nearest numbers that have the remainder."""
    if modulus > 1:
        low, high = low + (remainder - low) % modulus, high - (high - remainder) % modulus
    if low == high:
        return exactly(low)
    return Range(low, high, modulus, remainder % modulus if modulus else remainder)


def _add(a: Range, b: Range) -> Range:
    modulus = gcd(a.modulus, b.modulus)
    return Range(a.low + b.low, a.high + b.high, modulus, a.remainder + b.remainder)


def _negate(a: Range) -> Range:
    return Range(-a.high, -a.low, a.modulus, -a.remainder)


def _subtract(a: Range, b: Range) -> Range:
    return _add(a, _negate(b))


def _multiply(a: Range, b: Range) -> Range:
    corners = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
    modulus = gcd(a.modulus * b.modulus, a.modulus * b.remainder, b.modulus * a.remainder)
    return Range(min(corners), max(corners), modulus, a.remainder * b.remainder)


def _divide(a: Range, b: Range) -> Range | None:
    if b.low <= 0:
        return Range(0, a.high) if a.low >= 0 and b.low == 0 else None
    corners = a.low // b.low, a.low // b.high, a.high // b.low, a.high // b.high
    if not b.modulus and a.modulus % b.low == 0:
        return Range(min(corners), max(corners), a.modulus // b.low, a.remainder // b.low)
    return Range(min(corners), max(corners))


def _modulo(a: Range, b: Range) -> Range | None:
    if b.low <= 0:
        return Range(0, max(b.high - 1, 0)) if b.low == 0 else None
    high = b.high - 1 if a.low < 0 else min(a.high, b.high - 1)
    return Range(0, high, gcd(a.modulus, b.modulus, b.remainder), a.remainder)


def _one_of(a: Range, b: Range, low: int, high: int) -> Range:
    return Range(low, high, gcd(a.modulus, b.modulus, a.remainder - b.remainder), a.remainder)


def _and(a: Range, b: Range) -> Range | None:
    if not b.modulus and is_power_of_two(b.low + 1):
        return _modulo(a, exactly(b.low + 1))
    # The result has at least the trailing zeros of each operand.
    factors = gcd(a.modulus, a.remainder), gcd(b.modulus, b.remainder)
    modulus = max(1, *(factor & -factor for factor in factors))
    if highs := [operand.high for operand in (a, b) if operand.low >= 0]:
        return Range(0, min(highs), modulus)
    return _same_bits(a, b)._replace(modulus=modulus)


def _same_bits(a: Range, b: Range) -> Range:
    """The numbers that need no more bits than the operands do."""
    limit = 1 << max(a.high, b.high, ~a.low, ~b.low).bit_length()
    return Range(0 if min(a.low, b.low) >= 0 else -limit, limit - 1)


def _less(a: Range, b: Range) -> Range:
    return _TRUE if a.high < b.low else _FALSE if a.low >= b.high else _EITHER


def _not_equal(a: Range, b: Range) -> Range:
    difference = _subtract(a, b)
    if not difference.modulus:
        return exactly(int(difference.low != 0))
    never_zero = difference.remainder % difference.modulus or not _FALSE.within(difference)
    return _TRUE if never_zero else _EITHER


def is_power_of_two(number: int) -> bool:
    return number > 0 and number.bit_count() == 1


_OF_ANY_WIDTH: dict[Op, Callable[..., Range | None]] = {
    Op.ADD: _add,
    Op.SUB: _subtract,
    Op.MUL: _multiply,
    Op.NEG: _negate,
    Op.ABS: lambda a: Range(max(a.low, -a.high, 0), max(a.high, -a.low)),
    Op.DIV: _divide,
    Op.MOD: _modulo,
    Op.QUOT: lambda a, b: _divide(a, b) if a.low >= 0 else None,
    Op.REM: lambda a, b: _modulo(a, b) if a.low >= 0 else None,
    Op.MIN: lambda a, b: _one_of(a, b, min(a.low, b.low), min(a.high, b.high)),
    Op.MAX: lambda a, b: _one_of(a, b, max(a.low, b.low), max(a.high, b.high)),
    Op.SELECT: lambda _, a, b: _one_of(a, b, min(a.low, b.low), max(a.high, b.high)),
    Op.AND: _and,
    Op.OR: _same_bits,
    Op.XOR: _same_bits,
    Op.LT: _less,
    Op.LE: lambda a, b: _subtract(_TRUE, _less(b, a)),
    Op.NE: _not_equal,
    Op.EQ: lambda a, b: _subtract(_TRUE, _not_equal(a, b)),
}
