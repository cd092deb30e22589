"""Runs the grammar, and says in plain words what it expected where it fails."""

import re
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from parsimonious.exceptions import ParseError
from parsimonious.expressions import Expression, Literal
from parsimonious.grammar import Grammar
from parsimonious.nodes import Node

from dpc.lang.errors import CompileError, Source, Span
from dpc.lang.syntax import tree
from dpc.lang.syntax.declarations import DeclarationReader

# Names, characters and strings are matched so that a quote or `--` inside them is passed over.
_COMMENT = re.compile(r"""\w[\w']*|'(?:[^'\\\n]|\\.)'|"(?:[^"\\\n]|\\.)*"|(--[^\n]*|\A\ufeff)""")
_TOKEN = re.compile(r"[\w']+|[-+*/%=!><|&^]+|.")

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
_HINTS = {
    "in": "a chain of `let`s ends with `in` and its result",
    "else": "every `if` needs an `else`, since it gives a value",
}
# By the token that was found.
_HABITS = {
    "#": "a comment starts with `--`",
    "->": "the type of a result follows a colon, as in `def f (x: i32) : i32 = x`",
    ",": "arguments are separated by spaces, as in `f x y`",
}

Attempts = defaultdict[int, dict[int, Node | None]]


def parse_file(source: Source) -> tree.Structure:
    return DeclarationReader(source).structure(_match("file", source, 0))


def parse_declaration(source: Source, start: int) -> tree.Declaration:
    """The one declaration that begins at `start`."""
    (declaration,) = (
        DeclarationReader(source).structure(_match("_declaration", source, start)).declarations
    )
    return declaration


@cache
def _grammar() -> Grammar:
    return Grammar((Path(__file__).parents[1] / "grammar.peg").read_text(encoding="utf-8"))


@lru_cache(maxsize=16)
def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: " " * len(found[1]) if found[1] else found[0], text)


def _match(rule: str, source: Source, start: int) -> Node:
    text = _without_comments(source.text)
    attempts: Attempts = defaultdict(dict)
    expression: Any = _grammar()[rule]
    parsed: Node | None = expression.match_core(text, start, attempts, ParseError(text))
    if parsed is None:
        raise _syntax_error(source, text, attempts)
    return parsed


def _syntax_error(source: Source, text: str, attempts: Attempts) -> CompileError:
    """Reads from the packrat table everything that was tried at the furthest token reached."""
    failures: defaultdict[int, set[str]] = defaultdict(set)
    for expression in _expressions():
        name = expression.literal if isinstance(expression, Literal) else expression.name
        is_token = isinstance(expression, Literal) and name in _PUNCTUATION
        if is_token or (expression.name and name in (*_PHRASES, "name", "_declaration", "string")):
            for position, parsed in attempts[id(expression)].items():
                if parsed is None:
                    failures[position].add(name)
    position = max(failures)
    tried = failures[position]
    expected = [phrase for rule, phrase in _PHRASES.items() if rule in tried][:1]
    expected += [f"`{token}`" for token in _PUNCTUATION if token in tried]
    if "_declaration" in tried:
        expected.insert(0, "a declaration")
    wanted = _either(expected or ["a name" if "name" in tried else "a string"])
    hint = next((hint for token, hint in _HINTS.items() if token in tried), "")
    if token := _TOKEN.match(text, position):
        found, span = f"`{token[0]}`", Span(source, position, token.end())
        hint = hint or _HABITS.get(token[0], "")
        if token[0] == '"' and "string" in tried:
            return CompileError("this string does not end on its line", span)
    else:
        end = len(text.rstrip())
        found, span = "the end of the file", Span(source, end, end)
    return CompileError(f"syntax error: expected {wanted}, but found {found}", span, hint)


def _either(options: list[str]) -> str:
    return f"{', '.join(options[:-1])} or {options[-1]}" if options[1:] else options[0]


def _expressions() -> list[Expression]:
    found: dict[int, Expression] = {}
    stack: list[Expression] = [_grammar()["file"]]
    while stack:
        expression = stack.pop()
        if id(expression) not in found:
            found[id(expression)] = expression
            stack.extend(getattr(expression, "members", ()))
    return list(found.values())
