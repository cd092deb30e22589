"""The simplifier's rules, beyond the identities of `flatten.algebra`. The first that applies wins.

A pattern is an operation and its operands, which match in either order if it commutes. A number
matches that constant. A letter matches one operand wherever it stands:

    x, y, z   any       c, d   a constant       u   uniform       v   not uniform

Each rule holds for all operands that meet its condition, however they wrap.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from dpc.gpu.builder import Val
from dpc.gpu.ranges import WHOLE, Range, is_power_of_two, unwrapped
from dpc.gpu.uniformity import Spread
from dpc.gpu.words import unsigned
from dpc.lang.prims import Op, Prim

Pattern = str | int | tuple[Op, *tuple["Pattern", ...]]


@dataclass(frozen=True, slots=True)
class Term(Val):
    """An operand, with what is known of it."""

    range: Range
    spread: Spread
    widened: bool  # Whether it is a cast from at most 32 bits.


class Match(Protocol):
    """The letters of a pattern, and what is known of its result."""

    prim: Prim
    source: Prim  # The type of the last operand.
    range: Range
    spread: Spread

    def __getattr__(self, letter: str) -> Term: ...


class Rule(NamedTuple):
    sources: Iterable[Prim]  # The types that the last operand may have.
    pattern: tuple[Op, *tuple[Pattern, ...]]
    result: Callable[[Match], Val]
    condition: Callable[[Match], bool] = lambda _: True
    if_varying: bool = False  # Whether it is only for results that are not uniform.


ADD, SUB, MUL, DIV, MOD, QUOT, REM = Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.QUOT, Op.REM
AND, OR, XOR, NOT, SHL, SHR = Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SHL, Op.SHR
MIN, MAX, ABS, SELECT, CAST = Op.MIN, Op.MAX, Op.ABS, Op.SELECT, Op.CAST
EQ, NE, LT, LE = Op.EQ, Op.NE, Op.LT, Op.LE

_BOOL, _I64, _WIDE = [Prim.BOOL], [Prim.I64], [Prim.I64, Prim.U64]
_FLOATS = [prim for prim in Prim if prim.is_float]
_INTEGERS = [prim for prim in Prim if prim.is_integer]
_SIGNED = [prim for prim in _INTEGERS if prim.is_signed]
_NARROW = WHOLE[Prim.I32]
# The low bits of their results depend only on the low bits of their operands.
_BITWISE_OR_RING = ADD, SUB, MUL, AND, OR, XOR


def _apply(op: Op, *args: Val) -> Val:
    return args[0].builder.compute(op, *args)


def _zero(like: Val) -> Val:
    return like.builder.const(0, like.prim)


def _natural(*terms: Term) -> bool:
    return all(term.range.low >= 0 for term in terms)


# Sums. Lane-affine values cancel through these: (a + lane) - (b + lane) is uniform. So does a
# reduction of a uniform value, whose steps are x + x or min(x, x) once its shuffles are gone.
_ALGEBRA = [
    Rule(_INTEGERS, (SUB, "x", "x"), lambda m: _zero(m.x)),
    Rule(_INTEGERS, (XOR, "x", "x"), lambda m: _zero(m.x)),
    Rule(_SIGNED, (SUB, "x", "c"), lambda m: m.x + _apply(Op.NEG, m.c)),
    Rule(_INTEGERS, (SUB, (ADD, "x", "y"), "x"), lambda m: m.y),
    Rule(_INTEGERS, (SUB, "x", (SUB, "x", "y")), lambda m: m.y),
    Rule(_INTEGERS, (SUB, (ADD, "x", "y"), (ADD, "x", "z")), lambda m: m.y - m.z),
    Rule(_INTEGERS, (ADD, (SUB, "x", "y"), "y"), lambda m: m.x),
    Rule(_INTEGERS, (ADD, (ADD, "x", "c"), "d"), lambda m: m.x + (m.c + m.d)),
    Rule(_INTEGERS, (ADD, "x", "x"), lambda m: m.x * 2),
    Rule(_INTEGERS, (MUL, (MUL, "x", "c"), "d"), lambda m: m.x * (m.c * m.d)),
    Rule(_FLOATS, (MIN, "x", "x"), lambda m: m.x),
    Rule(_FLOATS, (MAX, "x", "x"), lambda m: m.x),
]

_LOGIC = [
    Rule(_BOOL, (NOT, (NOT, "x")), lambda m: m.x),
    Rule(_BOOL, (NOT, (EQ, "x", "y")), lambda m: m.x.differs(m.y)),
    Rule(_BOOL, (NOT, (LT, "x", "y")), lambda m: m.y <= m.x, lambda m: m.x.prim.is_integer),
    Rule(_BOOL, (SELECT, "x", "y", 0), lambda m: m.x & m.y),
    Rule(_BOOL, (SELECT, "x", 1, "y"), lambda m: m.x | m.y),
    Rule(Prim, (SELECT, (NOT, "x"), "y", "z"), lambda m: m.x.choose(m.z, m.y)),
]


def _is_mask(term: Term) -> bool:
    return is_power_of_two(term.range.low + 1)


_BOUNDS_AND_ALIGNMENT = [
    Rule(_INTEGERS, (MIN, "x", "y"), lambda m: m.x, lambda m: m.x.range.high <= m.y.range.low),
    Rule(_INTEGERS, (MAX, "x", "y"), lambda m: m.y, lambda m: m.x.range.high <= m.y.range.low),
    Rule(_INTEGERS, (ABS, "x"), lambda m: m.x, lambda m: _natural(m.x)),
    Rule(
        _INTEGERS,
        (AND, "x", "c"),
        lambda m: m.x,
        lambda m: _is_mask(m.c) and m.x.range.within(Range(0, m.c.range.low)),
    ),
    Rule(
        _SIGNED,
        (AND, "x", "c"),
        lambda m: m.x,
        lambda m: is_power_of_two(-m.c.range.low) and m.x.range.is_multiple_of(-m.c.range.low),
    ),
    Rule(
        _INTEGERS,
        (AND, (ADD, "x", "y"), "c"),
        lambda m: m.x & m.c,
        lambda m: _is_mask(m.c) and m.y.range.is_multiple_of(m.c.range.low + 1),
    ),
]


def _by_power_of_two(m: Match) -> bool:
    return is_power_of_two(m.c.range.low)


def _is_reduced(m: Match) -> bool:
    return m.x.range.within(Range(0, m.y.range.low - 1))


def _unsigned(op: Op, m: Match) -> Val:
    return _apply(op, *(term.cast(unsigned(m.prim)) for term in (m.x, m.y))).cast(m.prim)


_DIVISION = [
    Rule(
        _INTEGERS, (QUOT, "x", "y"), lambda m: _apply(DIV, m.x, m.y), lambda m: _natural(m.x, m.y)
    ),
    Rule(_INTEGERS, (REM, "x", "y"), lambda m: _apply(MOD, m.x, m.y), lambda m: _natural(m.x, m.y)),
    Rule(_INTEGERS, (DIV, "x", "c"), lambda m: m.x >> _apply(Op.CTZ, m.c), _by_power_of_two),
    Rule(_INTEGERS, (MOD, "x", "c"), lambda m: m.x & m.c - 1, _by_power_of_two),
    Rule(_INTEGERS, (MOD, "x", "y"), lambda m: m.x, _is_reduced),
]

# Unsigned division needs no guard against overflow, and no correction of its rounding.
_UNSIGNED_DIVISION = [
    Rule(_SIGNED, (op, "x", "y"), partial(_unsigned, op), lambda m: _natural(m.x, m.y))
    for op in (DIV, MOD)
]


def _is_needless_step(m: Match) -> bool:
    """Whether a cast by way of `source` is the same as a direct one, and no cheaper."""
    if m.x.prim.is_float:
        return False
    if m.prim.is_integer:
        return m.prim.size <= m.source.size or m.x.range.within(WHOLE[m.source])
    return m.x.prim.size <= m.source.size and m.x.range.within(WHOLE[m.source])


def _widens_a_ramp(m: Match) -> bool:
    """Whether a run of consecutive values is sure not to wrap, and so is one in any type."""
    total = unwrapped(ADD, [m.u.range, m.v.range], m.source)
    is_ramp = m.v.spread is Spread.CONSECUTIVE and m.prim.is_integer and m.prim.size > m.source.size
    return is_ramp and total is not None and total.within(WHOLE[m.source])


_CASTS = [
    Rule(_INTEGERS, (CAST, (CAST, "x")), lambda m: m.x.cast(m.prim), _is_needless_step),
    Rule(
        _INTEGERS,
        (CAST, (ADD, "u", "v")),
        lambda m: m.u.cast(m.prim) + m.v.cast(m.prim),
        _widens_a_ramp,
    ),
]


# Narrowing to 32 bits. A GPU takes two instructions for most 64-bit operations. So does a vector
# that is filled by 32-bit lanes, and AVX2 has no 64-bit product, minimum or conversion at all.


def _is_free(term: Term) -> bool:
    """Whether its low 32 bits can be had with no work on a whole vector."""
    return term.widened or term.spread is not Spread.VARYING


def _are_narrow(*terms: Term) -> bool:
    return all(_is_free(term) and term.range.within(_NARROW) for term in terms)


def _in_32_bits(op: Op, m: Match) -> Val:
    return _apply(op, m.x.cast(Prim.I32), m.y.cast(Prim.I32)).cast(m.prim)


def _stays_narrow(op: Op, m: Match) -> bool:
    """Consecutive results stay wide: they are worked out in scalars, and make vector accesses."""
    if m.spread is not Spread.VARYING or not m.range.within(_NARROW):
        return False
    if op in (SHL, SHR) and not m.y.range.within(Range(0, 31)):
        return False
    return _is_free(m.x) and _is_free(m.y) if op in _BITWISE_OR_RING else _are_narrow(m.x, m.y)


def _is_truncated(m: Match) -> bool:
    is_narrow = m.prim.is_integer and m.prim.size <= 4
    return is_narrow and m.spread is Spread.VARYING and (_is_free(m.x) or _is_free(m.y))


def _truncated_first(op: Op, m: Match) -> Val:
    return _apply(op, m.x.cast(m.prim), m.y.cast(m.prim))


def _is_below(index: Val, size: Val) -> Val:
    """`0 <= index < size` as one comparison, since a negative index is huge when unsigned."""
    prim = unsigned(index.prim)
    if size.prim.size > index.prim.size:
        size = size.min(WHOLE[index.prim].high + 1)
    return index.cast(prim) < size.max(0).cast(prim)


def _has_room(m: Match) -> bool:
    return _are_narrow(m.v) and _NARROW.low < m.v.range.low and m.v.range.high < _NARROW.high


def _against_clamped(op: Op, letters: str, m: Match) -> Val:
    """All numbers beyond one end of a range compare alike with those in it."""
    sides = {"u": m.u.max(m.v.range.low - 1).min(m.v.range.high + 1), "v": m.v}
    return _apply(op, *(sides[letter].cast(Prim.I32) for letter in letters))


_NARROWING = [
    *(
        Rule(_WIDE, (op, "x", "y"), partial(_in_32_bits, op), partial(_stays_narrow, op))
        for op in (*_BITWISE_OR_RING, MIN, MAX, SHL, SHR, DIV, MOD, EQ, NE, LT, LE)
    ),
    *(
        Rule(_WIDE, (CAST, (op, "x", "y")), partial(_truncated_first, op), _is_truncated)
        for op in _BITWISE_OR_RING
    ),
    Rule(
        _WIDE,
        (SELECT, "v", "x", "y"),
        lambda m: m.v.choose(m.x.cast(Prim.I32), m.y.cast(Prim.I32)).cast(m.prim),
        lambda m: _are_narrow(m.x, m.y) and (m.x.widened or m.y.widened),
    ),
    Rule(
        _WIDE,
        (CAST, "v"),
        lambda m: m.v.cast(Prim.I32).cast(m.prim),
        lambda m: m.prim.is_float and _are_narrow(m.v),
    ),
    *(
        Rule(_I64, (op, letters[0], letters[1]), partial(_against_clamped, op, letters), _has_room)
        for op, letters in [(EQ, "uv"), (NE, "uv"), (LT, "uv"), (LT, "vu"), (LE, "uv"), (LE, "vu")]
    ),
    Rule(
        _I64,
        (LT, "v", "u"),
        lambda m: _is_below(m.v.cast(Prim.I32), m.u),
        lambda m: _are_narrow(m.v) and _natural(m.v),
    ),
]

_BOUNDS_CHECKS = [
    Rule(
        _BOOL,
        (AND, (LE, 0, "v"), (LT, "v", "u")),
        lambda m: _is_below(m.v, m.u),
        lambda m: m.v.prim.is_signed,
    ),
    Rule(
        _BOOL,
        (AND, (LE, 0, "v"), (LT, (CAST, "v"), "u")),
        lambda m: _is_below(m.v, m.u),
        lambda m: m.v.prim.is_signed and m.u.prim is Prim.I64,
    ),
]

RULES = [
    *_ALGEBRA,
    *_LOGIC,
    *_BOUNDS_AND_ALIGNMENT,
    *_DIVISION,
    *_CASTS,
    *(rule._replace(if_varying=True) for rule in _NARROWING),
    *_UNSIGNED_DIVISION,
    *_BOUNDS_CHECKS,
]
