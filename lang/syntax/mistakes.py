"""Says in plain words what the grammar expected where it failed, and what may have been meant."""

import re
from collections import defaultdict

from parsimonious.expressions import Expression, Literal
from parsimonious.nodes import Node

from dpc.lang.errors import CompileError, Note, Source, Span
from dpc.lang.syntax import grammar
from dpc.lang.syntax.literals import PASSED_OVER

# The packrat table: by the identity of a matcher and by position, what it matched.
Attempts = defaultdict[int, dict[int, Node | None]]

_TOKEN = re.compile(r"[\w']+|[-+*/%=!><|&^]+|.")
_BRACKET = re.compile(PASSED_OVER + r"|([(\[{])|([)\]}])")

# What a failed rule stands for. The first that applies hides the others, which are parts of it.
_PHRASES = {
    "_operand": "an expression",
    "type": "a type",
    "_type_term": "a type",
    "module": "a module",
    "signature": "a module type",
    "pattern": "a pattern",
    "_bare_pattern": "a pattern",
    "label": "a field name",
}
_PUNCTUATION = ("then", "else", "in", "do", "for", "while", "case", "=", "->", ",", ")", "]", "}")

_COMMENTS = "a comment starts with `--`"
_MATCH = "a `match` is written `match x case 0 -> a case _ -> b`"
# Habits from other languages. Each has a pattern for the line, with § before the token that was
# found; something that must have been expected there, if anything; and a hint. The first one wins.
_HABITS = (
    (r"§(#|/\*|//)", "", _COMMENTS),
    (r"§;", "", "there are no statements, and so no `;`"),
    (r"\blambda\b.*§", "", "a lambda is written `\\x -> x + 1`"),
    (r"\belif\b.*§", "", "write `else if`"),
    (r"§\?", "", "a choice is written `if c then a else b`"),
    (r"§~", "", "`!` negates both a bool and the bits of an integer"),
    (r"§'[^']{2,}'|§[\u2018\u201c]", "", 'a string is written in plain double quotes, as in "abc"'),
    (r"\d\.§", "label", "a float needs a digit after its point, as in `1.0`"),
    (r"§\.\d", "_operand", "a float needs a digit before its point, as in `0.5`"),
    (r"§for\b", "]", "there are no comprehensions: write `map (\\x -> x * 2) xs`"),
    (r"§(for|while)\b", "_operand", "a loop names its state: `loop s = 0 for x in xs do s + x`"),
    (r"§=(?!>)", "then", "`==` compares, and `=` only defines"),
    (r"\bif\b((?!then).)*:.*§|\bif\b((?!then).)*§:", "", "write `if c then a else b`"),
    (r"\bwith\s+§case", "", _MATCH),
    (r"§", "case", _MATCH),
    (r"^\s*type\b.*§\|", "", "constructors start with `#`, as in `type t = #a | #b`"),
    (r":\s*\[\w+\]\s*§", "_type_term", "an array type has its brackets first, as in `[]i32`"),
    (r"\)\s*§->", "=", "the type of a result follows a colon, as in `def f (x: i32) : i32 = x`"),
    (r"^\s*def\b[^=]*\):[^=]*§", "=", "a body follows `=`, as in `def f (x: i32) = x`"),
    (r"\{[^}]*§:", "=", "a record is written `{a = 1}`, and its type `{a: i32}`"),
    (r"§\w+\s*:", "pattern", "this word is reserved, so it cannot be a name"),
    (r"§", "in", "a chain of `let`s ends with `in` and its result"),
    (r"§", "else", "every `if` needs an `else`, since it gives a value"),
    (r"§,", "", "arguments are separated by spaces, as in `f x y`"),
    (r"^§\w+[^=]*=", "_declaration", "a definition starts with `def`"),
)


def syntax_error(source: Source, text: str, start: int, attempts: Attempts) -> CompileError:
    """`attempts` is the table of a failed parse, from `start`, of a text with no comments."""
    position, tried = _furthest_failure(attempts)
    if token := _TOKEN.match(text, position):
        found, span = f"`{token[0]}`", Span(source, position, token.end())
        if token[0] == '"' and "string" in tried:
            return CompileError("this string does not end on its line", span)
    else:
        end = len(text.rstrip())
        found, span = "the end of the file", Span(source, end, end)
    note = None
    opened = _innermost_bracket(text, start, position)
    if opened is not None and tried & {")", "]", "}"} and not _is_closed(text, opened):
        note = Note(f"this `{text[opened]}` is not closed", Span(source, opened, opened + 1))
    if opened is None and found in ("`)`", "`]`", "`}`") and "_declaration" in tried:
        return CompileError(f"syntax error: this {found} closes nothing", span)
    problem = f"syntax error: expected {_expectation(tried)}, but found {found}"
    return CompileError(problem, span, _hint(text, span.start, tried), note)


def _furthest_failure(attempts: Attempts) -> tuple[int, set[str]]:
    """The furthest token that was reached, and the rules and punctuation that were tried there."""
    failures: defaultdict[int, set[str]] = defaultdict(set)
    for expression in _expressions():
        name = expression.literal if isinstance(expression, Literal) else expression.name
        is_token = isinstance(expression, Literal) and name in _PUNCTUATION
        if is_token or (expression.name and name in (*_PHRASES, "name", "_declaration", "string")):
            for position, parsed in attempts[id(expression)].items():
                if parsed is None:
                    failures[position].add(name)
    return max(failures), failures[max(failures)]


def _expressions() -> list[Expression]:
    found: dict[int, Expression] = {}
    stack: list[Expression] = [grammar.rules()["file"]]
    while stack:
        expression = stack.pop()
        if id(expression) not in found:
            found[id(expression)] = expression
            stack.extend(getattr(expression, "members", ()))
    return list(found.values())


def _expectation(tried: set[str]) -> str:
    options = ["a declaration"] if "_declaration" in tried else []
    options += [phrase for rule, phrase in _PHRASES.items() if rule in tried][:1]
    options += [f"`{token}`" for token in _PUNCTUATION if token in tried]
    *others, last = options or ["a name" if "name" in tried else "a string"]
    return f"{', '.join(others)} or {last}" if others else last


def _hint(text: str, position: int, tried: set[str]) -> str:
    before = text[max(0, position - 200) : position].rpartition("\n")[2]
    after = text[position : position + 200].partition("\n")[0]
    for pattern, expected, hint in _HABITS:
        if (not expected or expected in tried) and re.search(pattern, f"{before}§{after}"):
            return hint
    return ""


def _innermost_bracket(text: str, start: int, end: int) -> int | None:
    opened = []
    for found in _BRACKET.finditer(text, start, end):
        if found[1]:
            opened.append(found.start())
        elif found[2] and opened:
            opened.pop()
    return opened[-1] if opened else None


def _is_closed(text: str, opened: int) -> bool:
    depth = 0
    for found in _BRACKET.finditer(text, opened):
        depth += bool(found[1]) - bool(found[2])
        if not depth:
            return text[opened] + found[0] in ("()", "[]", "{}")
    return False
