"""The primitive operations in LLVM, for scalars and vectors alike.

LLVM leaves division by zero, wide shifts and some conversions undefined, so those are guarded.
"""

from collections.abc import Callable, Sequence

from dpc.gpu.llvm_text import Function, Typed, constant, llvm_type, overload
from dpc.lang.prims import COMPARISONS, LIBRARY_CALLS, Const, Op, Prim

# Calls a function of C's math library, such as `powf`, on scalars or on each lane of vectors.
Library = Callable[[str, Sequence[Typed]], Typed]

_FLOAT_INSTRUCTIONS = {
    Op.ADD: "fadd contract",
    Op.SUB: "fsub contract",
    Op.MUL: "fmul contract",
    Op.DIV: "fdiv",
}
_FLOAT_INTRINSICS = {Op.ABS: "fabs", Op.MIN: "minnum", Op.MAX: "maxnum", Op.ROUND: "roundeven"}
_FLOAT_PREDICATES = {Op.EQ: "oeq", Op.NE: "une", Op.LT: "olt", Op.LE: "ole"}
_BIT_COUNTS = {Op.CLZ: "ctlz", Op.CTZ: "cttz"}


class Arithmetic:
    """Operations whose operands, a condition aside, have the type `prim` in `lanes` lanes."""

    def __init__(self, function: Function, library: Library, prim: Prim, lanes: int) -> None:
        self._f = function
        self._library = library
        self._prim = prim
        self._lanes = lanes
        self._sign = "s" if prim.is_signed else "u"

    def apply(self, op: Op, args: Sequence[Typed], result: Prim) -> Typed:
        if op is Op.SELECT:
            return self._f.select(*args)
        if op is Op.CAST:
            return self.cast(args[0], result)
        if op is Op.BITCAST:
            return self._f.convert("bitcast", args[0], llvm_type(result, self._lanes))
        if op in COMPARISONS:
            return self._compare(op, *args)
        return self._float(op, args) if self._prim.is_float else self._integer(op, args)

    def cast(self, value: Typed, target: Prim) -> Typed:
        f, source, type = self._f, self._prim, llvm_type(target, self._lanes)
        if target is Prim.BOOL:
            return self._compare(Op.NE, value, self._number(0))
        if source.is_float and target.is_float:
            return f.convert("fpext" if target.size > source.size else "fptrunc", value, type)
        if source.is_float:
            return (self._truncate_lanes if self._lanes > 1 else self._saturate)(value, target)
        if target.is_float:
            return f.convert(f"{self._sign}itofp", value, type)
        return f.convert("trunc" if target.size < source.size else self._extension, value, type)

    def _truncate_lanes(self, value: Typed, target: Prim) -> Typed:
        """Most vector units convert only to i32, and none saturates as the language does."""
        f, type, words = self._f, llvm_type(target, self._lanes), llvm_type(Prim.I32, self._lanes)
        # A lane that is not running may hold poison, and branching on that is undefined.
        value = f.let(value.type, f"freeze {value}")
        limit = self._number(2.0 ** min(31, 8 * target.size - target.is_signed))
        fits = self._compare(Op.LT, self._intrinsic("fabs", value), limit)
        if not target.is_signed:
            fits = f.binary("and", fits, self._compare(Op.LE, self._number(0), value))
        whole, result = f.convert("fptosi", value, words), f.alloca(type)
        f.do(f"store {f.convert('sext' if target.size > 4 else 'trunc', whole, type)}, {result}")
        with f.when(f.let("i1", f"icmp ne {f.convert('bitcast', fits, f'i{self._lanes}')}, -1")):
            f.do(f"store {self._saturate(value, target)}, {result}")
        return f.let(type, f"load {type}, {result}")

    def _saturate(self, value: Typed, target: Prim) -> Typed:
        f, type = self._f, llvm_type(target, self._lanes)
        types = f"{overload(target, self._lanes)}.{overload(self._prim, self._lanes)}"
        whole = f.call(type, f"llvm.fpto{str(target)[0].replace('i', 's')}i.sat.{types}", value)
        finite = self._compare(Op.LT, self._intrinsic("fabs", value), self._number(float("inf")))
        return f.select(finite, whole, constant(Const(0, target), self._lanes))

    @property
    def _extension(self) -> str:
        return "sext" if self._prim.is_signed else "zext"

    def _number(self, value: float) -> Typed:
        return constant(Const(value, self._prim), self._lanes)

    def _intrinsic(self, name: str, *args: Typed) -> Typed:
        return self._f.call(args[0].type, f"llvm.{name}.{overload(self._prim, self._lanes)}", *args)

    def _compare(self, op: Op, left: Typed, right: Typed) -> Typed:
        if self._prim.is_float:
            test = f"fcmp {_FLOAT_PREDICATES[op]}"
        else:
            test = f"icmp {op}" if op in (Op.EQ, Op.NE) else f"icmp {self._sign}{op}"
        return self._f.let(llvm_type(Prim.BOOL, self._lanes), f"{test} {left}, {right.name}")

    def _float(self, op: Op, args: Sequence[Typed]) -> Typed:
        if op in _FLOAT_INSTRUCTIONS:
            return self._f.binary(_FLOAT_INSTRUCTIONS[op], *args)
        if op is Op.NEG:
            return self._f.let(args[0].type, f"fneg {args[0]}")
        # LLVM's own `frem` is inexact in PTX, and its `sin` and kin do not exist there.
        if op in LIBRARY_CALLS or op in (Op.POW, Op.MOD):
            name = "fmod" if op is Op.MOD else str(op)
            return self._library(name + "f" * (self._prim is Prim.F32), args)
        return self._intrinsic(_FLOAT_INTRINSICS.get(op, str(op)), *args)

    def _integer(self, op: Op, args: Sequence[Typed]) -> Typed:
        f, x, bits = self._f, args[0], 8 * self._prim.size
        match op:
            case Op.NEG:
                return f.binary("sub", self._number(0), x)
            case Op.NOT:
                return f.binary("xor", x, self._number(-1))
            case Op.ABS:
                return self._intrinsic("abs", x, Typed("i1", "false")) if self._sign == "s" else x
            case Op.MIN | Op.MAX:
                return self._intrinsic(f"{self._sign}{op}", *args)
            case Op.POPC:
                return self._intrinsic("ctpop", x)
            case Op.CLZ | Op.CTZ:
                return self._intrinsic(_BIT_COUNTS[op], x, Typed("i1", "false"))
            case Op.SHL | Op.SHR:
                shift = "shl" if op is Op.SHL else "ashr" if self._prim.is_signed else "lshr"
                return f.binary(shift, x, f.binary("and", args[1], self._number(bits - 1)))
            case Op.DIV | Op.MOD | Op.QUOT | Op.REM:
                return self._divide(op, *args)
            case Op.MUL_HI:
                wide = x.type.replace(f"i{bits}", f"i{2 * bits}")
                a, b, by = (
                    f.convert(self._extension, v, wide) for v in (*args, self._number(bits))
                )
                return f.convert("trunc", f.binary("lshr", f.binary("mul", a, b), by), x.type)
        return f.binary(str(op), *args)

    def _divide(self, op: Op, x: Typed, y: Typed) -> Typed:
        f, zero, one = self._f, self._number(0), self._number(1)
        # A lane that is not running may hold poison, and dividing by that is undefined.
        x, y = f.let(x.type, f"freeze {x}"), f.let(y.type, f"freeze {y}")
        y = f.select(self._compare(Op.EQ, y, zero), one, y)
        if not self._prim.is_signed:
            return f.binary("udiv" if op in (Op.DIV, Op.QUOT) else "urem", x, y)
        # The smallest integer over -1 traps. Negating both operands gives the wrapped result.
        negate = self._compare(Op.EQ, y, self._number(-1))
        x, y = f.select(negate, f.binary("sub", zero, x), x), f.select(negate, one, y)
        quotient, remainder = f.binary("sdiv", x, y), f.binary("srem", x, y)
        if op in (Op.QUOT, Op.REM):
            return quotient if op is Op.QUOT else remainder
        opposite = self._compare(Op.LT, f.binary("xor", remainder, y), zero)
        rounded_up = f.binary("and", self._compare(Op.NE, remainder, zero), opposite)
        if op is Op.DIV:
            return f.select(rounded_up, f.binary("sub", quotient, one), quotient)
        return f.select(rounded_up, f.binary("add", remainder, y), remainder)
