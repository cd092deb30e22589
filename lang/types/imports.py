"""Checks a program and the files that it imports, each once."""

from dpc.lang.errors import CompileError, Source
from dpc.lang.files import Files
from dpc.lang.syntax import tree
from dpc.lang.syntax.parser import parse_file
from dpc.lang.types.library import Library
from dpc.lang.types.modules import ModuleChecker
from dpc.lang.types.scope import Module, UnknownName
from dpc.lang.types.typed import Definition


class Importer:
    def __init__(self, files: Files | None = None) -> None:
        self._files = files or Files()
        self._library = Library()
        self._checker = ModuleChecker(self._import, in_library=False)
        self._modules: dict[Source, Module | None] = {}  # None while the file is being checked.

    def check(self, source: Source, entries: dict[str, Definition] | None = None) -> Module:
        self._modules[source] = None
        try:
            module = self._checker.structure(parse_file(source), self._library.prelude, entries)
        except UnknownName as error:
            if error.span and (library := self._library.exporter(tree.text_of(error.span))):
                error.hint = f'it is in a built-in library: add `import "{library}"`'
            raise
        self._modules[source] = module
        return module

    def _import(self, exp: tree.Import) -> Module:
        try:
            source = self._files.find(exp.span.source.path, exp.name)
        except CompileError as error:
            raise CompileError(error.problem, exp.span) from None
        if source is None:
            return self._library.load(exp)
        if source not in self._modules:
            return self.check(source)
        module = self._modules[source]
        if module is None:
            raise CompileError(f"`{exp.name}` imports itself, directly or not", exp.span)
        return module
