"""Identities of the scalar operations. Each holds for all operands, NaN and overflow included."""

from collections.abc import Sequence
from typing import TypeVar

from dpc.lang.evaluate import fold
from dpc.lang.prims import FALSE, TRUE, Const, Op, Prim

Operand = TypeVar("Operand")

# For integers and booleans only: x + 0.0 is not x where x is -0.0.
_RIGHT_IDENTITY = {Op.ADD: 0, Op.SUB: 0, Op.OR: 0, Op.XOR: 0, Op.SHL: 0, Op.SHR: 0} | {
    Op.MUL: 1,
    Op.DIV: 1,
    Op.QUOT: 1,
}
_ON_ITSELF = {Op.EQ: TRUE, Op.LE: TRUE, Op.NE: FALSE, Op.LT: FALSE}


def reduce_op(
    op: Op, args: Sequence[Operand | Const], prims: Sequence[Prim], result: Prim
) -> Operand | Const | None:
    """The operand or constant that an operation equals, if that can be seen."""
    if len(constants := [arg for arg in args if isinstance(arg, Const)]) == len(args):
        return fold(op, result, constants)
    if op is Op.SELECT:
        condition, if_true, if_false = args
        if isinstance(condition, Const) or if_true == if_false:
            return if_false if condition == FALSE else if_true
        return condition if (if_true, if_false) == (TRUE, FALSE) else None
    if op in (Op.CAST, Op.BITCAST):
        return args[0] if prims[0] is result else None
    if len(args) != 2 or prims[0].is_float:
        return None
    left, right = args
    if left == right:
        return left if op in (Op.MIN, Op.MAX, Op.AND, Op.OR) else _ON_ITSELF.get(op)
    if isinstance(left, Const) and op in (Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR):
        left, right = right, left
    if not isinstance(right, Const):
        return None
    if right.value == _RIGHT_IDENTITY.get(op) or (op, right) == (Op.AND, TRUE):
        return left
    absorbs = (op in (Op.MUL, Op.AND) and right.value == 0) or (op, right) == (Op.OR, TRUE)
    return right if absorbs else None
