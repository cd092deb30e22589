"""The meaning of every primitive operation, on NumPy scalars and on NumPy arrays alike."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from dpc.lang.prims import Const, Op, Prim

# A NumPy scalar or array, of the dtype of a Prim. The operands of one operation broadcast.
Lanes = Any
Meaning = Callable[..., Lanes]


def evaluate(op: Op, result: Prim, *operands: Lanes) -> Lanes:
    """A scalar if all the operands are. An array that it gives may be one of the operands."""
    with np.errstate(all="ignore"):
        return meaning(op, result)(*operands)


def fold(op: Op, result: Prim, args: Sequence[Const]) -> Const:
    operands = (arg.prim.dtype.type(arg.value) for arg in args)
    return Const(evaluate(op, result, *operands).item(), result)


@cache
def meaning(op: Op, result: Prim) -> Meaning:
    """`evaluate` for one operation, for callers that silence NumPy's warnings themselves."""
    if op is Op.CAST:
        return lambda x: _cast(x, result)
    if op is Op.BITCAST:
        return lambda x: x.view(result.dtype)
    if op in _IN_C:
        return _c_function(op, result)
    if op in _IN_DOUBLE and result.is_float:
        # NumPy's f32 routines can be several ulps off, by an amount that depends on the CPU.
        return lambda *xs: _IN_DOUBLE[op](*xs, dtype=np.float64).astype(result.dtype)
    return (_ON_FLOATS if result.is_float else _ON_INTEGERS).get(op) or _ON_ANY[op]


def _select(condition: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
    chosen: Lanes = np.where(condition, if_true, if_false)
    return chosen[()]


def _cast(x: Lanes, to: Prim) -> Lanes:
    if x.dtype.kind != "f" or not to.is_integer:
        return x.astype(to.dtype)
    limits = np.iinfo(to.dtype)
    x = _select(np.isfinite(x), x, 0)
    # A float holds max + 1, a power of two, exactly. It may not hold max.
    too_big = x >= float(limits.max + 1)
    return _select(too_big, to.dtype.type(limits.max), np.maximum(x, limits.min).astype(to.dtype))


def _c_function(op: Op, prim: Prim) -> Meaning:
    single = prim is Prim.F32
    function = ctypes.CDLL(None)[f"{op}{'f' * single}"]
    function.restype = c_type = ctypes.c_float if single else ctypes.c_double
    function.argtypes = [c_type] * _IN_C[op]
    lanewise = np.vectorize(lambda *xs: function(*xs), otypes=[prim.dtype])
    return lambda *xs: lanewise(*xs)[()]


def _width(x: Lanes) -> int:
    return 8 * int(x.itemsize)


def _unsigned(x: Lanes) -> Lanes:
    return x.view(f"u{x.itemsize}")


def _divisor(y: Lanes) -> Lanes:
    return y + (y == 0)


def _rem(x: Lanes, y: Lanes) -> Lanes:
    return np.fmod(x, _divisor(y))


def _popc(x: Lanes) -> Lanes:
    return np.bitwise_count(_unsigned(x)).astype(x.dtype)


def _clz(x: Lanes) -> Lanes:
    # Once every bit below the highest one is set, only the leading zeros are clear.
    for step in range(_width(x).bit_length() - 1):
        x = x | x >> (1 << step)
    return _popc(~x)


def _mul_hi(x: Lanes, y: Lanes) -> Lanes:
    # Schoolbook multiplication in half words, of which the upper ones carry the signs.
    half = _width(x) // 2
    mask = (1 << half) - 1
    x_low, x_high, y_low, y_high = x & mask, x >> half, y & mask, y >> half
    first = x_high * y_low + ((x_low * y_low) >> half & mask)
    second = x_low * y_high + (first & mask)
    return x_high * y_high + (first >> half) + (second >> half)


_ON_ANY: dict[Op, Meaning] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.ABS: operator.abs,
    Op.MIN: np.fmin,
    Op.MAX: np.fmax,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.NOT: operator.invert,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.SELECT: _select,
}

_ON_INTEGERS: dict[Op, Meaning] = {
    Op.DIV: lambda x, y: x // _divisor(y),
    Op.MOD: lambda x, y: x % _divisor(y),
    Op.POW: lambda x, y: np.power(x, np.maximum(y, 0)),
    Op.QUOT: lambda x, y: (x - _rem(x, y)) // _divisor(y),
    Op.REM: _rem,
    Op.SHL: lambda x, y: x << (y & _width(x) - 1),
    Op.SHR: lambda x, y: x >> (y & _width(x) - 1),
    Op.MUL_HI: _mul_hi,
    Op.POPC: _popc,
    Op.CLZ: _clz,
    Op.CTZ: lambda x: _popc(~x & (x - 1)),
}

_ON_FLOATS: dict[Op, Meaning] = {
    Op.DIV: operator.truediv,
    Op.MOD: np.fmod,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.ROUND: np.rint,
    Op.COPYSIGN: np.copysign,
    Op.SQRT: np.sqrt,
    Op.NEXTAFTER: np.nextafter,
    Op.LDEXP: np.ldexp,
}

_IN_DOUBLE: dict[Op, np.ufunc] = {
    Op.POW: np.float_power,
    Op.CBRT: np.cbrt,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.LOG2: np.log2,
    Op.LOG10: np.log10,
    Op.LOG1P: np.log1p,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ASIN: np.arcsin,
    Op.ACOS: np.arccos,
    Op.ATAN: np.arctan,
    Op.SINH: np.sinh,
    Op.COSH: np.cosh,
    Op.TANH: np.tanh,
    Op.ASINH: np.arcsinh,
    Op.ACOSH: np.arccosh,
    Op.ATANH: np.arctanh,
    Op.ATAN2: np.arctan2,
    Op.HYPOT: np.hypot,
}

# What NumPy lacks comes from C's math library. The numbers count operands.
_IN_C = {Op.FMA: 3, Op.ERF: 1, Op.ERFC: 1, Op.TGAMMA: 1, Op.LGAMMA: 1}
