"""Expressions in the form that types can mention."""

import re

from dpc.lang.syntax.tree import text_of
from dpc.lang.types import terms, typed
from dpc.lang.types.terms import Arithmetic, Size, Symbol

_OPERATORS = ("+", "-", "*", "/", "%", "//", "%%", "**", "<<", ">>")
# Deeper arithmetic is kept whole, or a chain of `let`s could make a size exponentially large.
_MAX_DEPTH = 5


def size_of(exp: typed.Exp, depth: int = _MAX_DEPTH) -> Size:
    """An expression of type i64."""
    match exp:
        case typed.Literal(value=int(value)):
            return value
        case typed.Variable(target=Symbol() as symbol):
            return symbol if symbol.equals is None else symbol.equals
        case typed.Apply(_, typed.Intrinsic(name=name), (a, b)) if name in _OPERATORS and depth:
            return Arithmetic(name, size_of(a, depth - 1), size_of(b, depth - 1))
        case _:
            return formula(exp)


def formula(exp: typed.Exp) -> Size:
    """An expression of any type, which may be the argument of a function that sizes mention."""
    if isinstance(exp, typed.Variable) and isinstance(exp.target, Symbol):
        return exp.target
    symbols = _symbols(exp)
    holes = {symbol.name: terms.HOLE.format(n) for n, symbol in enumerate(symbols)}
    text = text_of(exp.span) if exp.span else ""
    template = re.sub(r"(?<![\w'.])\w[\w']*", lambda word: holes.get(word[0], word[0]), text)
    return terms.Formula(template, exp, tuple((symbol, symbol) for symbol in symbols))


def arithmetic(exp: typed.Exp) -> Size | None:
    """An expression as a size, if that is only a few operators on literals and variables."""
    return (
        size if _is_plain(exp, _MAX_DEPTH) and _depth(size := size_of(exp)) <= _MAX_DEPTH else None
    )


def _is_plain(exp: typed.Exp, depth: int) -> bool:
    match exp:
        case typed.Literal(value=int()) | typed.Variable(target=Symbol()):
            return True
        case typed.Apply(_, typed.Intrinsic(name=name), (a, b)) if name in _OPERATORS and depth:
            return _is_plain(a, depth - 1) and _is_plain(b, depth - 1)
        case _:
            return False


def _depth(size: Size) -> int:
    return 1 + max(_depth(size.left), _depth(size.right)) if isinstance(size, Arithmetic) else 0


def _symbols(exp: typed.Exp) -> list[Symbol]:
    """The local variables that an expression uses, in the order of their first use."""
    found: dict[Symbol, None] = {}
    stack: list[object] = [exp]
    while stack:
        match part := stack.pop():
            case typed.Variable(target=target):
                if isinstance(target, Symbol):
                    found[target] = None
            case typed.Node() | typed.Binding() | typed.Slice():
                stack += reversed(vars(part).values())
            case tuple():
                stack += reversed(part)
            case dict():
                stack += reversed(part.values())
    return list(found)
