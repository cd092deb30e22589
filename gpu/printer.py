"""The kernel IR as text. Values print as %0, variables as $0, and memory as its name."""

from collections.abc import Iterable, Iterator
from enum import Enum
from textwrap import indent

from dpc.gpu import kernel as ir
from dpc.gpu.traverse import Name, bound_by


def show(kernel: ir.Kernel) -> str:
    printer = _Printer()
    header = f"kernel {kernel.name}({printer.declared(kernel.params)})"
    lines = [f"shared {printer.declared([memory])}" for memory in kernel.shared]
    for site, failure in enumerate(kernel.failures):
        text = "".join(p if isinstance(p, str) else f"{{{p}}}" for p in failure.message)
        lines.append(f"failure {site} at {failure.span}: {text!r}")
    body = _braced([*lines, *printer.lines(kernel.body)])
    return f"{header} threads={kernel.threads} lanes={kernel.lanes} {body}"


def _braced(lines: Iterable[str]) -> str:
    return "{\n" + indent("".join(f"{line}\n" for line in lines), "  ") + "}"


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Name, int] = {}

    def declared(self, names: Iterable[Name]) -> str:
        return ", ".join(f"{self._show(name)}: {_type(name)}" for name in names)

    def lines(self, code: ir.Code) -> Iterator[str]:
        for stmt in code:
            bound = bound_by(stmt)
            yield (f"{self.declared(bound)} = " if bound else "") + self._stmt(stmt)

    def _stmt(self, stmt: ir.Stmt) -> str:
        show = self._show
        match stmt:
            case ir.Compute(_, op, args):
                return f"{op}{show(args)}"
            case ir.Declare(_, source) | ir.Read(_, source):
                return show(source)
            case ir.Write(variable, value):
                return f"{show(variable)} = {show(value)}"
            case ir.Load(_, memory, index, False):
                return f"{show(memory)}[{show(index)}]"
            case ir.Store(memory, index, value, False):
                return f"{show(memory)}[{show(index)}] = {show(value)}"
            case ir.If(condition, then, otherwise):
                text = f"if {show(condition)} {_braced(self.lines(then))}"
                return f"{text} else {_braced(self.lines(otherwise))}" if otherwise else text
            case ir.Loop(head, condition, body):
                test = [*self.lines(head), f"while {show(condition)}"]
                return f"loop {_braced([*test, *self.lines(body)])}"
            case ir.Attempt(body):
                return f"attempt {_braced(self.lines(body))}"
        fields = {f: getattr(stmt, f) for f in stmt.__slots__ if not f.startswith("target")}
        shown = [f if v is True else show(v) for f, v in fields.items() if v is not False]
        return f"{type(stmt).__name__}({', '.join(shown)})"

    def _show(self, part: object) -> str:
        match part:
            case ir.Value() | ir.Variable() | ir.Memory():
                number = self._numbers.setdefault(part, len(self._numbers))
                if isinstance(part, ir.Memory):
                    return f"{part.name}_{number}"
                return f"%{number}" if isinstance(part, ir.Value) else f"${number}"
            case tuple():
                return f"({', '.join(map(self._show, part))})"
            case Enum():
                return part.name.lower()
        return str(part)


def _type(name: Name) -> str:
    if not isinstance(name, ir.Memory):
        return str(name.prim)
    if name.size is not None:
        return f"[{name.size}]{name.prim}{' per warp' * name.per_warp}"
    return f"{'*' * name.writable}[]{name.prim}"
