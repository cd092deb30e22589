"""The prelude and the built-in libraries, whose declarations are checked only when they are used.

A library file is indexed, not parsed: each declaration starts a line, and sees those before it.
"""

import re
from functools import cache, partial
from pathlib import Path

from dpc.lang.errors import CompileError, Source, Span
from dpc.lang.prims import PRIMITIVES, Half, Prim, Primitive
from dpc.lang.syntax import tree
from dpc.lang.syntax.parser import parse_declaration
from dpc.lang.types.expressions import INTRINSICS, OPERATORS
from dpc.lang.types.modules import ModuleChecker
from dpc.lang.types.scope import Builtin, Lazy, Meaning, Module, Space, as_module, suggestion
from dpc.lang.types.terms import Constructor

FOLDER = Path(__file__).parents[1] / "library"
_DECLARATION = re.compile(
    r"^(?:#\[.*\]\s+)?(local )?(def|module type|module|type|import|open)[~^]? \(?([^\s():]+)",
    re.MULTILINE,
)
_SPACES = {"type": Space.TYPE, "module type": Space.SIGNATURE}
_DIFFERENTIATION = "jvp jvp2 vjp vjp2 jmp jmp2 mjp mjp2 with_vjp with_vjp_tape"


@cache
def _parse(source: Source, start: int) -> tree.Binding | tree.Open:
    return tree.without_local(parse_declaration(source, start))


@cache
def _source(name: str) -> Source:
    path = FOLDER / f"{name}.dp"
    return Source(str(path), path.read_text(encoding="utf-8"))


def _libraries() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.dp"))


def _named(prim: Primitive) -> Constructor:
    return Constructor(str(prim), (), prim)


def _unsupported(problem: str) -> Lazy:
    def refuse(use: Span) -> Meaning:
        raise CompileError(problem, use)

    return Lazy(refuse)


class Library:
    def __init__(self) -> None:
        self._checker = ModuleChecker(self.load, in_library=True)
        self._loaded: dict[str, Module] = {}
        self.prelude = prelude = Module()
        members = prelude.members
        for name in OPERATORS:
            members[Space.TERM, name] = Builtin(name)
        # A program's `intrinsics` only holds the operators, for where they are shadowed.
        operators = Module()
        operators.members.update(members)
        members[Space.TERM, "intrinsics"] = operators
        for name in _DIFFERENTIATION.split():
            members[Space.TERM, name] = _unsupported("automatic differentiation is not supported")
        for name, prim in PRIMITIVES.items():
            members[Space.TYPE, name] = _named(prim)
            members[Space.TERM, name] = Lazy(partial(self._numeric, prim))
        files = ("functions", "arrays", "parallel", "module_types")
        members.update(self._index([f"prelude/{file}" for file in files], prelude).members)

    def load(self, exp: tree.Import) -> Module:
        if exp.name.startswith("/prelude/"):
            return self.prelude
        if exp.name not in _libraries():
            problem = f"cannot find `{exp.name}.dp` or `{exp.name}.fut` to import"
            has_ending = exp.name.endswith((".dp", ".fut"))
            hint = "leave out the ending" if has_ending else suggestion(exp.name, _libraries())
            raise CompileError(problem, exp.span, hint)
        return self._library(exp.name)

    def exporter(self, name: str) -> str | None:
        """A built-in library that has a name."""
        key = (Space.TERM, name)
        return next((file for file in _libraries() if key in self._library(file).members), None)

    def _library(self, file: str) -> Module:
        if file not in self._loaded:
            self._loaded[file] = self._index([file], self.prelude)
        return self._loaded[file]

    def _numeric(self, prim: Primitive, _use: Span) -> Module:
        """The module of a primitive type: the files for its kind, with `t` standing for it."""
        files = ["floats", "numbers"] if prim.is_float else ["integers", "numbers"]
        private = Module(self.prelude)
        scope = Module(private)
        scope.members[Space.TYPE, "t"] = _named(prim)
        if prim.is_float:
            scope.members[Space.TYPE, "int_t"] = _named(PRIMITIVES[f"u{8 * prim.size}"])
            private.members[Space.TYPE, "wide"] = _named(Prim.F32 if prim is Half.F16 else prim)
        files = [*(files if prim is not Prim.BOOL else ()), "conversions"]
        module = self._index([f"prelude/{file}" for file in files], scope)
        module.members.update(scope.members)
        return module

    def _index(self, files: list[str], outer: Module) -> Module:
        exported = Module()
        for source in map(_source, files):
            scope = Module(outer)
            scope.members[Space.TERM, "intrinsics"] = INTRINSICS
            for found in _DECLARATION.finditer(source.text):
                is_local, keyword, name = found.groups()
                outer_scope, scope = scope, Module(scope)
                if keyword in ("import", "open"):
                    scope.members.update(self._opened(source, found.start(), outer_scope).members)
                else:
                    key = (_SPACES.get(keyword, Space.TERM), name)
                    scope.members[key] = self._lazy(source, found.start(), outer_scope)
                if not is_local and keyword != "import":
                    exported.members.update(scope.members)
        return exported

    def _opened(self, source: Source, start: int, scope: Module) -> Module:
        declaration = _parse(source, start)
        assert isinstance(declaration, tree.Open)
        return as_module(self._checker.module(declaration.module, scope), declaration.module.span)

    def _lazy(self, source: Source, start: int, scope: Module) -> Lazy:
        def check(_use: Span) -> Meaning:
            declaration = _parse(source, start)
            assert not isinstance(declaration, tree.Open)
            return self._checker.binding(declaration, scope)

        return Lazy(check)
