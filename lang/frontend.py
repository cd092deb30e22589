"""The front end: from source text to a core program for each entry point.

Its stages are imported when they are needed, since a program from the cache needs none of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from dpc.lang.errors import Source, Span
from dpc.lang.files import Files, Imports
from dpc.lang.recursion import room_to_compile
from dpc.lang.signature import Signature

if TYPE_CHECKING:
    from dpc.lang import core
    from dpc.lang.types.typed import Definition


@contextmanager
def _compiling(source: Source) -> Iterator[None]:
    with room_to_compile():
        try:
            yield
        except RecursionError:
            from dpc.lang.syntax.parser import nested_too_deeply

            raise nested_too_deeply(Span(source, 0, 0)) from None


class EntryPoint(Protocol):
    def signature(self) -> Signature: ...

    def elaborate(self) -> core.Program: ...


class _Signatures(Mapping[str, Signature]):
    """Each is worked out when it is asked for, since that can take an elaboration."""

    def __init__(self, source: Source, entries: Mapping[str, EntryPoint]) -> None:
        self._source = source
        self._entries = entries

    def __getitem__(self, name: str) -> Signature:
        with _compiling(self._source):
            return self._entries[name].signature()

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


class CheckedProgram:
    def __init__(
        self,
        source: Source,
        imports: Imports,
        entries: Mapping[str, EntryPoint],
        identity: str | None = None,
    ) -> None:
        self.source = source
        self.imports = imports
        self.identity = identity  # In the cache, if it is kept there.
        self.entries: Mapping[str, Signature] = _Signatures(source, entries)
        self._entries = entries

    def elaborate(self, entry: str) -> core.Program:
        with _compiling(self.source):
            return self._entries[entry].elaborate()


def load(source: Source, imports: Imports | None = None) -> CheckedProgram:
    """Parses and type-checks a program. Imports that are not given are found beside its path."""
    with _compiling(source):
        from dpc.lang.elaborate.entry import Entry
        from dpc.lang.types.imports import Importer

        files = Files(source, imports)
        definitions: dict[str, Definition] = {}
        Importer(files).check(source, definitions)
        entries = {name: Entry(definition) for name, definition in definitions.items()}
        return CheckedProgram(source, files.imports, entries)
