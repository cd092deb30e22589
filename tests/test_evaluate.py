"""Primitive operations, against Python's unbounded integers and its math module."""

import itertools
import math

import numpy as np
import pytest

from dpc.lang.evaluate import evaluate, fold
from dpc.lang.prims import COMPARISONS, Const, Op, Prim, well_typed

pytestmark = pytest.mark.filterwarnings("error")

INTEGERS = [prim for prim in Prim if prim.is_integer]
FLOATS = [Prim.F32, Prim.F64]
INF, NAN = math.inf, math.nan


def edge_values(prim):
    if prim is Prim.BOOL:
        return [False, True]
    if prim.is_float:
        return [0.0, -0.0, 0.5, -2.5, 3.0, 2.0**100, -INF, NAN]
    low, high = np.iinfo(prim.dtype).min, np.iinfo(prim.dtype).max
    return [x for x in {low, -7, -1, 0, 1, 2, 67, high // 3, high} if x >= low]


def wrap(x, prim):
    low = np.iinfo(prim.dtype).min
    return (x - low) % 2 ** (8 * prim.size) + low


def quotient(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


ON_INTEGERS = {
    Op.ADD: lambda x, y, width: x + y,
    Op.SUB: lambda x, y, width: x - y,
    Op.MUL: lambda x, y, width: x * y,
    Op.DIV: lambda x, y, width: x // (y or 1),
    Op.MOD: lambda x, y, width: x % (y or 1),
    Op.QUOT: lambda x, y, width: quotient(x, y or 1),
    Op.REM: lambda x, y, width: x - (y or 1) * quotient(x, y or 1),
    Op.POW: lambda x, y, width: pow(x, max(y, 0), 2**width),
    Op.SHL: lambda x, y, width: x << y % width,
    Op.SHR: lambda x, y, width: x >> y % width,
    Op.MUL_HI: lambda x, y, width: x * y >> width,
    Op.MIN: lambda x, y, width: min(x, y),
    Op.NEG: lambda x, width: -x,
    Op.ABS: lambda x, width: abs(x),
    Op.NOT: lambda x, width: ~x,
    Op.POPC: lambda x, width: (x % 2**width).bit_count(),
    Op.CLZ: lambda x, width: width - (x % 2**width).bit_length(),
    Op.CTZ: lambda x, width: (x & -x).bit_length() - 1 if x else width,
}


@pytest.mark.parametrize("op", ON_INTEGERS)
def test_integer_operations(op):
    exact = ON_INTEGERS[op]
    for prim in INTEGERS:
        for args in itertools.product(edge_values(prim), repeat=exact.__code__.co_argcount - 1):
            expected = Const(wrap(exact(*args, 8 * prim.size), prim), prim)
            assert fold(op, prim, [Const(arg, prim) for arg in args]) == expected, args


def typings(op):
    for a, b in itertools.product(Prim, repeat=2):
        for operands in {(a,), (a, a), (a, a, a), (a, Prim.I32), (Prim.BOOL, a, a)}:
            if well_typed(op, operands, b) and not (op is Op.BITCAST and Prim.BOOL in (a, b)):
                yield operands, b


@pytest.mark.parametrize("op", Op)
def test_arrays_agree_with_scalars(op):
    assert any(typings(op))
    for operands, result in typings(op):
        rows = itertools.product(*map(edge_values, operands))
        columns = zip(operands, zip(*rows, strict=True), strict=True)
        arrays = [np.array(column, prim.dtype) for prim, column in columns]
        scalars = [evaluate(op, result, *row) for row in zip(*arrays, strict=True)]
        assert {type(scalar) for scalar in scalars} == {result.dtype.type}
        expected = np.array(scalars, result.dtype)
        np.testing.assert_array_equal(evaluate(op, result, *arrays), expected, strict=True)
        assert evaluate(op, result, *(array[:0] for array in arrays)).dtype == result.dtype


@pytest.mark.parametrize("prim", FLOATS)
@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        (Op.DIV, (-1, 0), -INF),
        (Op.MOD, (-7, 2), -1),
        (Op.POW, (-INF, 0.5), INF),
        (Op.MIN, (NAN, 2), 2),
        (Op.MAX, (2, NAN), 2),
        (Op.ROUND, (2.5,), 2),
        (Op.ROUND, (-0.5,), -0.0),
        (Op.TGAMMA, (5,), 24),
        (Op.LGAMMA, (0,), INF),
        (Op.ERFC, (-INF,), 2),
        (Op.LOG, (0,), -INF),
    ],
)
def test_float_operations(prim, op, args, expected):
    assert fold(op, prim, [Const(arg, prim) for arg in args]) == Const(expected, prim)


@pytest.mark.parametrize("prim", FLOATS)
def test_fma_rounds_once(prim):
    ulp = float(np.finfo(prim.dtype).eps)
    args = [Const(x, prim) for x in (1 + ulp, 1 - ulp, -1)]
    assert fold(Op.FMA, prim, args).value == -ulp * ulp


@pytest.mark.parametrize("op", sorted(COMPARISONS, key=str))
def test_only_ne_holds_of_nan(op):
    assert fold(op, Prim.BOOL, [Const(NAN, Prim.F32)] * 2).value == (op is Op.NE)


@pytest.mark.parametrize("to", INTEGERS)
def test_casts_to_integers(to):
    limits = np.iinfo(to.dtype)
    for prim in FLOATS:
        for x in [*edge_values(prim), -(2.0**100), float(limits.max + 1), -0.75, INF]:
            expected = min(max(int(x), limits.min), limits.max) if math.isfinite(x) else 0
            assert fold(Op.CAST, to, [Const(x, prim)]).value == expected, x
    for prim in INTEGERS:
        for x in edge_values(prim):
            assert fold(Op.CAST, to, [Const(x, prim)]).value == wrap(x, to)
