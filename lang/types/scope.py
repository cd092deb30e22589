"""What names mean: modules, and scopes, which are modules inside other scopes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum

from dpc.lang.errors import CompileError, Span
from dpc.lang.syntax.tree import Name, Path, node
from dpc.lang.types.terms import Constructor, Scheme, Symbol
from dpc.lang.types.typed import Definition


class Space(Enum):
    """Values and modules share a name space."""

    TERM = "name"
    TYPE = "type"
    SIGNATURE = "module type"


# What those who come from Python write, and what they mean by it.
_HABITS: dict[Space, dict[str, str]] = {
    Space.TERM: {
        **{name: f"f32.{name}" for name in ("sum", "min", "max", "abs", "sqrt", "exp", "log")},
        **{"True": "true", "False": "false", "range": "iota", "arange": "iota"},
    },
    Space.TYPE: {"int": "i32", "long": "i64", "float": "f32", "double": "f64"},
    Space.SIGNATURE: {},
}
_FOREIGN = {
    "return": "there is no `return`: the body of a function is its result",
    "np": "NumPy is not available here; docs/language.md lists what stands in for it",
    "print": "a program only gives results, so there is no `print`",
    **dict.fromkeys(("+=", "-=", "*="), "variables do not change: bind a new one with `let`"),
}


class UnknownName(CompileError):
    pass


@node
class Local:
    symbol: Symbol
    scheme: Scheme


@node
class Builtin:
    """An operator, or any member of the module `intrinsics`."""

    name: str


@node
class Signature:
    """A module type: each use makes a module with new abstract types, and values without code."""

    instantiate: Callable[[], Module | Functor]


@node
class Functor:
    """A parametric module. `apply` takes a module that is already matched with `param`."""

    param: Signature
    apply: Callable[[Module | Functor], Module | Functor]


class Lazy:
    """A library declaration, which is parsed and checked when it is first used."""

    def __init__(self, compute: Callable[[Span], Meaning]) -> None:
        self._compute = compute
        self._meaning: Meaning | None = None

    def force(self, use: Span) -> Meaning:
        if self._meaning is None:
            self._meaning = self._compute(use)
        return self._meaning


class Module:
    def __init__(self, parent: Module | None = None) -> None:
        self.parent = parent
        self.members: dict[tuple[Space, str], Meaning | Lazy] = {}

    def get(self, space: Space, name: Name) -> Meaning | None:
        found = self.members.get((space, name.text))
        if found is None and self.parent:
            return self.parent.get(space, name)
        return found.force(name.span) if isinstance(found, Lazy) else found

    def names(self, space: Space) -> Iterator[str]:
        yield from (name for kind, name in self.members if kind is space)
        if self.parent:
            yield from self.parent.names(space)

    def find(self, space: Space, name: Name, owner: str = "") -> Meaning:
        """`owner` is the name by which the program knows this module, if it is not a scope."""
        found = self.get(space, name)
        if found is None:
            place = f" in the module `{owner}`" if owner else ""
            hint = "" if owner else _explanation(space, name)
            hint = hint or suggestion(name.text, self.names(space))
            raise UnknownName(f"unknown {space.value} `{name.text}`{place}", name.span, hint)
        return found

    def lookup(self, space: Space, path: Path) -> Meaning:
        module, owner = self, ""
        for name in path[:-1]:
            module, owner = as_module(module.find(Space.TERM, name, owner), name.span), name.text
        return module.find(space, path[-1], owner)


class Remembered(Module):
    """A scope for code that is checked again later: a name keeps the meaning that it first had."""

    def get(self, space: Space, name: Name) -> Meaning | None:
        if (found := super().get(space, name)) is not None:
            self.members[space, name.text] = found
        return found


Meaning = Local | Definition | Builtin | Module | Functor | Constructor | Signature


def _explanation(space: Space, name: Name) -> str:
    """Why a name may be unknown, other than by a slip of the finger."""
    span, word = name.span, re.escape(name.text)
    before, after = span.source.text[: span.start], span.source.text[span.end :]
    keyword = "(?:def|entry|module)" if space is Space.TERM else f"{space.value}[~^]?"
    if later := re.search(rf"\b{keyword}\s+{word}(?![\w'])", after):
        line = span.line + after.count("\n", 0, later.start())
        return f"it is defined later, on line {line}, but a definition must come before its uses"
    if habit := _HABITS[space].get(name.text):
        return f"did you mean `{habit}`?"
    if space is Space.TYPE and len(name.text) == 1:
        return f"declare a type parameter after the name of the definition: `def f '{word} ...`"
    if re.search(rf"\blet\s+{word}\s+[\w(](?:(?!\b(?:in|def)\b).)*\Z", before[-500:], re.DOTALL):
        return "only a function that is defined with `def` can call itself"
    if before.endswith("// "):
        return "`//` divides; a comment starts with `--`"
    return _FOREIGN.get(name.text, "")


def as_module(meaning: Meaning | None, span: Span) -> Module:
    if isinstance(meaning, Functor):
        raise CompileError("this parametric module must be applied to a module first", span)
    if not isinstance(meaning, Module):
        raise CompileError("this is a value, but a module is needed here", span)
    return meaning


def suggestion(name: str, known: Iterable[str], form: str = "did you mean `{}`?") -> str:
    import difflib  # Only errors need it.

    close = difflib.get_close_matches(
        name, sorted(k for k in set(known) if " " not in k), n=1, cutoff=0.65
    )
    return form.format(close[0]) if close else ""


def require_distinct(names: Sequence[Name], noun: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name.text in seen and name.text != "_":
            raise CompileError(f"the {noun} `{name.text}` appears twice", name.span)
        seen.add(name.text)
