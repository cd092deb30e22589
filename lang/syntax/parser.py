"""Runs the grammar over a source, within limits that keep its memory bounded."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

from parsimonious.exceptions import ParseError
from parsimonious.nodes import Node

from dpc.lang.errors import CompileError, Source, Span
from dpc.lang.syntax import grammar, tree
from dpc.lang.syntax.declarations import DeclarationReader
from dpc.lang.syntax.literals import PASSED_OVER, STRING
from dpc.lang.syntax.mistakes import Attempts, syntax_error

MAX_CHARACTERS = 8_000_000
MAX_TOKENS = 400_000  # If they are all in one declaration, they take about 1 GB to parse.

_COMMENT = re.compile(PASSED_OVER + r"|(--[^\n]*|\A\ufeff)")
# A constant in a list costs little, so it counts as one token with its sign and punctuation.
_TOKEN = re.compile(STRING + r"|(?<=[\[(,])\s*+-?(?:\d[\w.]*+|true|false)[\])]?,|[\w.']+|\S")


def parse_file(source: Source) -> tree.Structure:
    """Each declaration is parsed by itself, so that its packrat table can be freed."""
    text = _within_limits(source)
    declarations = []
    previous = start = len(text) - len(text.lstrip())
    while start < len(text):
        parsed = _declaration(source, start)
        if parsed is None:
            # The declaration before may have ended early, where it could not go on.
            attempts: Attempts = defaultdict(dict)
            _match("file", text, previous, attempts)
            raise syntax_error(source, text, previous, attempts)
        declaration, end = parsed
        declarations.append(declaration)
        previous, start = start, end
    return tree.Structure(Span(source, 0, len(text)), tuple(declarations))


def parse_declaration(source: Source, start: int) -> tree.Declaration:
    """The one declaration that begins at `start` of a library."""
    parsed = _declaration(source, start)
    if parsed is None:
        parse_file(source)  # Says what is wrong.
    assert parsed is not None
    return parsed[0]


def nested_too_deeply(span: Span) -> CompileError:
    hint = "name some of its parts with `let` or `def`"
    return CompileError("the program is nested too deeply", span, hint)


def _declaration(source: Source, start: int) -> tuple[tree.Declaration, int] | None:
    try:
        node = _match("_declaration", _without_comments(source.text), start, defaultdict(dict))
        if node is None:
            return None
        (declaration,) = DeclarationReader(source).structure(node).declarations
    except RecursionError:
        raise nested_too_deeply(Span(source, start, start)) from None
    return declaration, node.end


def _match(rule: str, text: str, start: int, attempts: Attempts) -> Node | None:
    expression: Any = grammar.rules()[rule]
    parsed: Node | None = expression.match_core(text, start, attempts, ParseError(text))
    return parsed


@lru_cache(maxsize=16)
def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: " " * len(found[1]) if found[1] else found[0], text)


def _within_limits(source: Source) -> str:
    """The text that the grammar sees."""
    if len(source.text) > MAX_CHARACTERS:
        raise _too_large(source, f"{MAX_CHARACTERS:,} characters")
    text = _without_comments(source.text)
    if len(text) > MAX_TOKENS and _TOKEN.subn("", text, count=MAX_TOKENS + 1)[1] > MAX_TOKENS:
        raise _too_large(source, f"{MAX_TOKENS:,} tokens")
    return text


def _too_large(source: Source, limit: str) -> CompileError:
    hint = "split it with `import`, and pass data as arguments"
    return CompileError(f"this file is too large: it has over {limit}", Span(source, 0, 0), hint)
