"""Builds parsimonious's matchers from grammar.peg.

Its own `Grammar` gives the same ones, but takes ten times as long, which every run would pay.
"""

import re
from functools import cache
from pathlib import Path

from parsimonious import expressions as peg
from parsimonious.grammar import LazyReference

PATH = Path(__file__).parents[1] / "grammar.peg"

_TOKEN = re.compile(r"""\#.*|(\w+[ ]=|\w+|(?:~r)?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|\S)""")
_QUANTIFIERS = {"?": peg.Optional, "*": peg.ZeroOrMore, "+": peg.OneOrMore}


@cache
def rules() -> dict[str, peg.Expression]:
    tokens = [token for token in _TOKEN.findall(PATH.read_text(encoding="utf-8")) if token]
    tokens.reverse()
    found = {}
    while tokens:
        name = tokens.pop().removesuffix(" =")
        found[name] = _choice(tokens)
        found[name].name = name
    return {name: rule.resolve_refs(found) for name, rule in found.items()}


# Each function takes its part of a rule off the end of the list of tokens.


def _choice(tokens: list[str]) -> peg.Expression:
    options = [_sequence(tokens)]
    while tokens and tokens[-1] == "/":
        tokens.pop()
        options.append(_sequence(tokens))
    return peg.OneOf(*options) if options[1:] else options[0]


def _sequence(tokens: list[str]) -> peg.Expression:
    terms = []
    while tokens and tokens[-1] not in ("/", ")") and not tokens[-1].endswith(" ="):
        terms.append(_term(tokens))
    return peg.Sequence(*terms) if terms[1:] else terms[0]


def _term(tokens: list[str]) -> peg.Expression:
    term: peg.Expression
    match token := tokens.pop():
        case "!" | "&":
            return peg.Lookahead(_term(tokens), negative=token == "!")
        case "(":
            term = _choice(tokens)
            tokens.pop()
        case _ if token.startswith("~r"):
            term = peg.Regex(token[3:-1])
        case _ if token.startswith('"'):
            term = peg.Literal(token[1:-1].replace("\\\\", "\\"))
        case _:
            term = LazyReference(token)  # type: ignore[assignment]  # Until `resolve_refs`.
    return _QUANTIFIERS[tokens.pop()](term) if tokens and tokens[-1] in _QUANTIFIERS else term
