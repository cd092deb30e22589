"""Checks a program and the files that it imports, each once."""

import os

from dpc.lang.errors import CompileError, Source
from dpc.lang.syntax import tree
from dpc.lang.syntax.parser import parse_file
from dpc.lang.types.library import Library
from dpc.lang.types.modules import ModuleChecker
from dpc.lang.types.scope import Module, UnknownName
from dpc.lang.types.typed import Definition


class Importer:
    def __init__(self) -> None:
        self.sources: list[Source] = []
        self._library = Library()
        self._checker = ModuleChecker(self._import, in_library=False)
        self._modules: dict[str, Module | None] = {}  # None while the file is being checked.

    def check(self, source: Source, entries: dict[str, Definition] | None = None) -> Module:
        key = os.path.realpath(source.path)
        self.sources.append(source)
        self._modules[key] = None
        try:
            module = self._checker.structure(parse_file(source), self._library.prelude, entries)
        except UnknownName as error:
            if error.span and (library := self._library.exporter(tree.text_of(error.span))):
                error.hint = f'it is in a built-in library: add `import "{library}"`'
            raise
        self._modules[key] = module
        return module

    def _import(self, exp: tree.Import) -> Module:
        stem = os.path.join(os.path.dirname(exp.span.source.path), exp.name)
        path = next((stem + end for end in (".dp", ".fut") if os.path.isfile(stem + end)), None)
        # A file may share its name with the library that it imports.
        if path is None or os.path.realpath(path) == os.path.realpath(exp.span.source.path):
            return self._library.load(exp)
        key = os.path.realpath(path)
        if key not in self._modules:
            try:
                with open(path, encoding="utf-8-sig") as file:
                    text = file.read()
            except (OSError, UnicodeDecodeError) as error:
                raise CompileError(f"cannot read {path}: {error}", exp.span) from None
            return self.check(Source(os.path.normpath(path), text))
        module = self._modules[key]
        if module is None:
            raise CompileError(f"`{exp.name}` imports itself, directly or not", exp.span)
        return module
