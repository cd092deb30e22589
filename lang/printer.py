"""The core IR as text."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from textwrap import indent

from dpc.lang.core import Apply, Body, Index, Lambda, Program, Stmt, Var
from dpc.lang.errors import Span


def show(program: Program) -> str:
    printer = Printer()
    code = {name: function.code for name, function in program.functions.items()}
    parts = [f"def {name} = {printer.show(body)}" for name, body in code.items()]
    parts.append(f"entry {program.signature.name} = {printer.show(program.main)}")
    return "\n\n".join(parts)


class Printer:
    """Prints a node as its class and fields, so the IRs that build on the core need few rules."""

    def __init__(self) -> None:
        self._numbers: dict[Var, int] = {}

    def show(self, node: object) -> str:
        match node:
            case Var(name):
                return f"{name}_{self._numbers.setdefault(node, len(self._numbers))}"
            case Stmt(targets, exp, _, attribute):
                return self.binding(targets) + f"#[{attribute}] " * bool(attribute) + self.show(exp)
            case Body(stmts, results):
                return self.block(stmts, results)
            case Lambda(params, body):
                return f"\\({self.declared(params)}) {self.show(body)}"
            case Apply(op, args):
                return f"{op}{self.show(args)}"
            case Index(array, index):
                return f"{self.show(array)}[{self.show(index)}]"
            case tuple():
                return f"({', '.join(map(self.show, node))})"
            case None:
                return "?"
            case str():
                return repr(node)
        if is_dataclass(node) and type(node).__str__ is object.__str__:
            parts = {field.name: getattr(node, field.name) for field in fields(node)}
            shown = [f"{k}={self.show(v)}" for k, v in parts.items() if not isinstance(v, Span)]
            return f"{type(node).__name__}({', '.join(shown)})"
        return str(node)

    def declared(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.show(var)}: {var.type}" for var in variables)

    def binding(self, targets: tuple[Var, ...]) -> str:
        return f"{self.declared(targets)} = " if targets else ""

    def block(self, stmts: Iterable[object], results: tuple[object, ...] = ()) -> str:
        lines = [self.show(stmt) for stmt in stmts]
        lines += [f"give {self.show(results)}"] if results else []
        return "{\n" + indent("".join(f"{line}\n" for line in lines), "  ") + "}"
