"""Precedence: turns a flat chain of operands and infix operators into a tree."""

from collections.abc import Sequence

from dpc.lang.errors import CompileError, Span
from dpc.lang.syntax import tree
from dpc.lang.syntax.tree import Exp, Name, Subscript, joined, node

# From the loosest to the tightest. An operator binds like the longest of these that it starts with.
_LEVELS = (
    "..",
    "`",
    "with",
    "|>",
    "<|",
    "||",
    "&&",
    "<= >= < > == != ! =",
    "& ^ |",
    "<< >>",
    "+ -",
    "* / %",
    "**",
)
_PRECEDENCE = {prefix: level for level, row in enumerate(_LEVELS) for prefix in row.split()}
_RIGHT_ASSOCIATIVE = _PRECEDENCE["<|"]


@node
class Infix:
    """An operator, without its module path in `symbol`; or `with`, its path and its `=`."""

    span: Span
    symbol: str
    function: Exp | None = None
    path: tuple[Name | Subscript, ...] = ()

    @property
    def precedence(self) -> int:
        prefixes = (self.symbol, self.symbol[:2], self.symbol[:1])
        return next(_PRECEDENCE[prefix] for prefix in prefixes if prefix in _PRECEDENCE)


def resolve(first: Exp, rest: Sequence[tuple[Infix, Exp]]) -> Exp:
    operands = [first]
    pending: list[Infix] = []

    def reduce() -> None:
        operator, right, left = pending.pop(), operands.pop(), operands.pop()
        if operator.symbol == "..":
            hint = "`a..<b` leaves out b, `a...b` includes it, and `a..next...b` sets a step"
            raise CompileError("this range has no end", operator.span, hint)
        if operator.symbol.startswith(".."):
            second = None
            if pending and pending[-1].symbol == "..":
                pending.pop()
                second, left = left, operands.pop()
            span = joined(left.span, right.span)
            operands.append(tree.Range(span, left, second, operator.symbol, right))
        else:
            operands.append(combine(operator, left, right))

    for operator, operand in rest:
        level = operator.precedence
        # A range waits for its end, so that it sees its second element too.
        waits = level == _RIGHT_ASSOCIATIVE or operator.symbol.startswith("..")
        while pending and pending[-1].precedence >= level + waits:
            reduce()
        pending.append(operator)
        operands.append(operand)
    while pending:
        reduce()
    return operands[0]


def combine(operator: Infix, left: Exp, right: Exp) -> Exp:
    span = joined(left.span, right.span)
    if operator.function is None:
        return tree.Update(span, left, operator.path, right)
    if operator.symbol in ("&&", "||"):
        return tree.Logical(span, operator.symbol, left, right)
    return tree.Apply(span, operator.function, (left, right))
