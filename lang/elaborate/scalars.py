"""The built-in operators, and the operations behind the numeric modules."""

import math

import numpy as np

from dpc.lang import core
from dpc.lang.core import Atom
from dpc.lang.elaborate import arrays, control, halves
from dpc.lang.elaborate.builder import Builder
from dpc.lang.elaborate.sizes import wrap
from dpc.lang.elaborate.values import (
    FILLER,
    TAG,
    Array,
    Value,
    as_array,
    as_atom,
    as_record,
    leaves_of,
    scalar_layout,
    tag_in,
)
from dpc.lang.prims import FALSE, TRUE, Const, Op, Prim, Primitive, Scalar
from dpc.lang.syntax.expressions import PREFIX

_SYMBOLS = {
    "+": Op.ADD,
    "-": Op.SUB,
    "*": Op.MUL,
    "/": Op.DIV,
    "%": Op.MOD,
    "//": Op.QUOT,
    "%%": Op.REM,
    "**": Op.POW,
    "&": Op.AND,
    "|": Op.OR,
    "^": Op.XOR,
    "&&": Op.AND,
    "||": Op.OR,
    "<<": Op.SHL,
    ">>": Op.SHR,
    "<": Op.LT,
    "<=": Op.LE,
    PREFIX["-"]: Op.NEG,
    PREFIX["!"]: Op.NOT,
}


def constant(value: Scalar, prim: Primitive) -> Value:
    if not isinstance(prim, Prim):
        return halves.constant(value)
    if prim.is_integer:
        return Const(wrap(int(value), prim), prim)
    return Const(float(np.float32(value)) if prim is Prim.F32 else value, prim)


def _signed(prim: Prim, signed: bool) -> Prim:
    return Prim[f"{'I' if signed else 'U'}{8 * prim.size}"]


def operate(b: Builder, name: str, args: list[Value], result: Primitive) -> Value:
    """An operator or an intrinsic."""
    match name:
        case "==" | "!=":
            return _compare(b, args[0], args[1], Op.EQ if name == "==" else Op.NE)
        case "highest" | "lowest" | "nan" | "epsilon":
            return constant(_limit(name, result), result)
        case "width":
            return constant(8 * leaves_of(args[0])[0].prim.size, result)
        case "bitcast":
            bits = b.cast(leaves_of(args[0])[0], result.stored_as, Op.BITCAST)
            return b.assemble(scalar_layout(result), [bits])
    if isinstance(result, Prim):
        return _on_atoms(b, name, [_widened(b, arg) for arg in args], result)
    return _giving_half(b, name, args)


def _widened(b: Builder, value: Value) -> Atom:
    return halves.widen(b, value) if halves.is_half(value) else as_atom(value)


def _giving_half(b: Builder, name: str, args: list[Value]) -> Value:
    if name == "nextafter":
        return halves.next_after(b, *args)
    atoms = [_widened(b, arg) for arg in args]
    # In f32, these would be rounded twice.
    if name == "fma" or atoms[0].prim is Prim.F64:
        return halves.narrow(b, _on_atoms(b, name, [b.cast(a, Prim.F64) for a in atoms], Prim.F64))
    return halves.narrow(b, _on_atoms(b, name, atoms, Prim.F32))


def _on_atoms(b: Builder, name: str, atoms: list[Atom], result: Prim) -> Atom:
    """One of the operations below, or else one of the core IR, unchecked."""
    match name:
        case ">" | ">=":
            return b.apply(Op.LT if name == ">" else Op.LE, atoms[1], atoms[0])
        case ">>>" | "shift_in_sign":
            carrier = _signed(result, name != ">>>")
            return b.cast(b.apply(Op.SHR, *(b.cast(atom, carrier) for atom in atoms)), result)
        case "convert":
            return _convert(b, atoms[0], result)
        case _ if name in _SYMBOLS:
            return b.apply(_SYMBOLS[name], *atoms[:-1], _checked(b, _SYMBOLS[name], atoms[-1]))
        case _:
            return b.apply(Op[name.upper()], *atoms)


def _convert(b: Builder, x: Atom, result: Prim) -> Atom:
    """On the way to an unsigned type, an integer extends with zeros and a negative float wraps."""
    if not result.is_integer or result.is_signed or x.prim is Prim.BOOL:
        return b.cast(x, result)
    if x.prim.is_integer:
        return b.cast(b.cast(x, _signed(x.prim, False)), result)
    wrapped = b.cast(b.cast(x, Prim.I64), result)
    return b.apply(Op.SELECT, b.apply(Op.LT, x, Const(0, x.prim)), wrapped, b.cast(x, result))


def _limit(name: str, prim: Primitive) -> Scalar:
    if prim.is_integer:
        return int(np.iinfo(prim.dtype).max if name == "highest" else np.iinfo(prim.dtype).min)
    if name == "epsilon":
        return float(np.finfo(prim.dtype).eps)
    return {"highest": math.inf, "lowest": -math.inf, "nan": math.nan}[name]


def _checked(b: Builder, op: Op, operand: Atom) -> Atom:
    """The right operand of an operator, which may be a divisor or an exponent."""
    zero = Const(0, operand.prim)
    if operand.prim.is_integer and op in (Op.DIV, Op.MOD, Op.QUOT, Op.REM):
        return b.check([operand], lambda: b.apply(Op.NE, operand, zero), ("division by zero",))[0]
    if operand.prim.is_signed and op is Op.POW:
        message = ("an integer cannot be raised to the negative power ", operand)
        return b.check([operand], lambda: b.apply(Op.LE, zero, operand), message)[0]
    return operand


def _compare(b: Builder, left: Value, right: Value, op: Op) -> Atom:
    if isinstance(left, dict | Array):
        same = equal(b, left, right)
        return same if op is Op.EQ else b.apply(Op.NOT, same)
    return b.apply(op, as_atom(left), as_atom(right))


def equal(b: Builder, left: Value, right: Value) -> Atom:
    if isinstance(left, Array):
        return _equal_arrays(b, left, as_array(right))
    if not isinstance(left, dict) or halves.is_half(left):
        return b.apply(Op.EQ, _widened(b, left), _widened(b, right))
    conditions = []
    for label, field in left.items():
        same = TRUE if label == FILLER else equal(b, field, as_record(right)[label])
        if tag := tag_in(label):
            same = b.apply(Op.OR, b.apply(Op.NE, as_atom(left[TAG]), tag), same)
        conditions.append(same)
    return b.all(*conditions)


def _equal_arrays(b: Builder, left: Array, right: Array) -> Atom:
    def rows_equal() -> Value:
        code = arrays.element_code(
            b, lambda i: equal(b, arrays.row(b, left, i), arrays.row(b, right, i))
        )
        return b.value(core.Reduce(left.size, code, b.monoid(Op.AND, TRUE)), Prim.BOOL)

    same_size = b.sizes.same(left.size, right.size)
    condition = TRUE if same_size else b.apply(Op.EQ, left.size, right.size)
    return as_atom(control.branch(b, condition, rows_equal, lambda: FALSE))
