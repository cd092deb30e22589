"""Primitive types and the scalar operations on them, shared by every IR.

Every operation is total, so any of them may run speculatively. Where the language has an error,
such as division by zero, the elaborator puts a check before the operation.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

Scalar = bool | int | float


class Primitive(Enum):
    """A primitive type of the language. A member's value is its name in NumPy."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and every pass hashes these.

    def __str__(self) -> str:
        return self.name.lower()

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self.value))

    @cached_property
    def size(self) -> int:
        """Bytes in memory."""
        return self.dtype.itemsize

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @cached_property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @cached_property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    @cached_property
    def stored_as(self) -> "Prim":
        return self if isinstance(self, Prim) else Prim.U16


class Prim(Primitive):
    """The primitive types that the IRs have."""

    BOOL = "bool"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F32 = "float32"
    F64 = "float64"


class Half(Primitive):
    """The one that they lack. Elaboration turns it into its bits."""

    F16 = "float16"


PRIMITIVES: dict[str, Primitive] = {str(prim): prim for prim in (*Prim, *Half)}
BY_DTYPE = {prim.dtype.name: prim for prim in PRIMITIVES.values()}


@dataclass(frozen=True, slots=True)
class Const:
    """A scalar that its type can hold exactly."""

    value: Scalar = field(compare=False)
    prim: Prim
    # Constants compare by their text, so that -0.0 differs from 0.0 and NaN equals itself.
    text: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        kind = float if self.prim.is_float else int if self.prim.is_integer else bool
        object.__setattr__(self, "value", kind(self.value))
        object.__setattr__(self, "text", repr(self.value))

    def __str__(self) -> str:
        return self.text.lower() if self.prim is Prim.BOOL else f"{self.text}{self.prim}"


def i64(value: int) -> Const:
    return Const(value, Prim.I64)


TRUE = Const(True, Prim.BOOL)
FALSE = Const(False, Prim.BOOL)


class Op(Enum):
    """Operands and result have one type, unless a comment says otherwise."""

    __hash__ = object.__hash__

    # Numbers. Integers wrap, and an integer divisor of 0 acts as 1.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # Integers round down.
    MOD = auto()  # Integers take the sign of the divisor; floats that of the dividend.
    POW = auto()  # A negative integer exponent acts as 0.
    NEG = auto()
    ABS = auto()
    MIN = auto()  # Skips NaN.
    MAX = auto()
    # Integers and booleans.
    AND = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    # Integers.
    QUOT = auto()  # Rounds towards zero.
    REM = auto()
    SHL = auto()  # Counts are taken modulo the width.
    SHR = auto()  # Arithmetic on signed types, logical on unsigned ones.
    MUL_HI = auto()
    POPC = auto()
    CLZ = auto()  # The width, for 0.
    CTZ = auto()
    # Any type, giving bool. Only NE holds of a NaN, and false is less than true.
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    # A bool, then the values for true and for false.
    SELECT = auto()
    # From any type to any other. Integers extend by the sign of the source, and all but 0 is true.
    # Floats go towards zero and saturate, but NaN and the infinities become 0.
    CAST = auto()
    BITCAST = auto()  # Between numbers of one width.
    # Floats. Those below SQRT are named as in C's math library.
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()  # Ties go to even.
    FMA = auto()
    COPYSIGN = auto()
    SQRT = auto()
    CBRT = auto()
    EXP = auto()
    LOG = auto()
    LOG2 = auto()
    LOG10 = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    ERFC = auto()
    TGAMMA = auto()
    LGAMMA = auto()
    ATAN2 = auto()
    HYPOT = auto()
    NEXTAFTER = auto()
    LDEXP = auto()  # The exponent is an i32.

    def __str__(self) -> str:
        return self.name.lower()


def _between(first: Op, last: Op) -> frozenset[Op]:
    return frozenset(op for op in Op if first.value <= op.value <= last.value)


COMPARISONS = _between(Op.EQ, Op.LE)
LIBRARY_CALLS = _between(Op.CBRT, Op.LDEXP)
COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE})
_UNARY = {Op.NEG, Op.ABS, Op.NOT, Op.SQRT}.union(
    _between(Op.POPC, Op.CTZ), _between(Op.FLOOR, Op.ROUND), _between(Op.CBRT, Op.LGAMMA)
)


def result_prim(op: Op, operands: tuple[Prim, ...]) -> Prim:
    """The type that an operation gives. A CAST or BITCAST gives the type of its target."""
    return Prim.BOOL if op in COMPARISONS else operands[op is Op.SELECT]


def well_typed(op: Op, operands: tuple[Prim, ...], result: Prim) -> bool:
    if op is Op.CAST:
        return len(operands) == 1
    if op is Op.BITCAST:
        are_numbers = Prim.BOOL not in (*operands, result)
        return are_numbers and [prim.size for prim in operands] == [result.size]
    if op is Op.SELECT:
        return operands == (Prim.BOOL, result, result)
    if op in COMPARISONS:
        return result is Prim.BOOL and len(operands) == 2 and operands[0] is operands[1]
    if op is Op.LDEXP:
        return result.is_float and operands == (result, Prim.I32)
    if op.value >= Op.FLOOR.value:
        allowed = result.is_float
    elif op.value >= Op.QUOT.value:
        allowed = result.is_integer
    elif op.value >= Op.AND.value:
        allowed = not result.is_float
    else:
        allowed = result is not Prim.BOOL
    return allowed and operands == (result,) * (1 if op in _UNARY else 3 if op is Op.FMA else 2)
