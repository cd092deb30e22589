"""Writes one LLVM function as text, which LLVM parses faster than llvmlite.ir can build it.

Every name in the text is a number of ours, so nothing that a user wrote becomes code.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dpc.lang.prims import Const, Prim


@dataclass(frozen=True, slots=True)
class Typed:
    """An LLVM operand, which prints with its type."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def llvm_type(prim: Prim, lanes: int = 1) -> str:
    names = {Prim.BOOL: "i1", Prim.F32: "float", Prim.F64: "double"}
    return vector(names.get(prim) or f"i{8 * prim.size}", lanes)


def stored(prim: Prim) -> Prim:
    """A bool is a byte in memory."""
    return Prim.U8 if prim is Prim.BOOL else prim


def overload(prim: Prim, lanes: int = 1) -> str:
    """How the name of an intrinsic spells a type."""
    element = f"f{8 * prim.size}" if prim.is_float else llvm_type(prim)
    return element if lanes == 1 else f"v{lanes}{element}"


def constant(const: Const, lanes: int = 1) -> Typed:
    # LLVM spells floats of both widths as the bits of a double.
    is_float = const.prim.is_float
    text = f"0x{struct.pack('>d', const.value).hex()}" if is_float else const.text.lower()
    scalar = Typed(llvm_type(const.prim), text)
    return scalar if lanes == 1 else Typed(vector(scalar.type, lanes), f"splat ({scalar})")


class Function:
    def __init__(self) -> None:
        self._count = 0
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._globals: dict[str, None] = {}

    def text(self, header: str) -> str:
        lines = [*self._globals, f"{header} {{", *self._allocas, *self._lines, "}"]
        return "\n".join(lines) + "\n"

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def declare(self, line: str) -> None:
        self._globals[line] = None

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def let(self, type: str, instruction: str) -> Typed:
        name = self.fresh()
        self.do(f"{name} = {instruction}")
        return Typed(type, name)

    def alloca(self, type: str, align: int | None = None) -> Typed:
        name = self.fresh()
        self._allocas.append(f"  {name} = alloca {type}" + (f", align {align}" if align else ""))
        return Typed("ptr", name)

    def call(self, type: str, function: str, *args: Typed) -> Typed:
        self.declare(f"declare {type} @{function}({', '.join(arg.type for arg in args)})")
        instruction = f"call {type} @{function}({', '.join(map(str, args))})"
        if type == "void":
            self.do(instruction)
            return Typed(type, "")
        return self.let(type, instruction)

    def binary(self, instruction: str, left: Typed, right: Typed) -> Typed:
        return self.let(left.type, f"{instruction} {left}, {right.name}")

    def select(self, condition: Typed, if_true: Typed, if_false: Typed) -> Typed:
        """Without the hint, LLVM turns many a scalar select back into a branch."""
        choice = f"select {condition}, {if_true}, {if_false}"
        return self.let(if_true.type, choice + ", !unpredictable !{}")

    def convert(self, instruction: str, value: Typed, type: str) -> Typed:
        return value if value.type == type else self.let(type, f"{instruction} {value} to {type}")

    def start(self, label: str) -> None:
        self._lines.append(f"{label[1:]}:")

    def jump(self, label: str) -> None:
        self.do(f"br label {label}")

    def leave_unless(self, condition: Typed, label: str) -> None:
        """Goes to `label` if the condition is false, and carries on if it is true."""
        rest = self.fresh()
        self.do(f"br {condition}, label {rest}, label {label}")
        self.start(rest)

    def fall_into(self, label: str) -> None:
        self.jump(label)
        self.start(label)

    @contextmanager
    def when(self, condition: Typed) -> Iterator[None]:
        end = self.fresh()
        self.leave_unless(condition, end)
        yield
        self.fall_into(end)
