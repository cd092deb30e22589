"""A checked program whose front end runs only for what the disk cache does not hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING

from dpc.lang import frontend
from dpc.lang.errors import Source
from dpc.lang.files import Imports, still_found
from dpc.lang.frontend import CheckedProgram
from dpc.lang.signature import Signature
from dpc.runtime.cache import digest, memoised

if TYPE_CHECKING:
    from dpc.lang import core


def check(source: Source) -> CheckedProgram:
    fresh: list[CheckedProgram] = []

    def outline() -> tuple[Imports, list[str]]:
        fresh.append(program := frontend.load(source))
        return program.imports, list(program.entries)

    key = "outline", source.path, source.text
    imports, names = memoised(key, outline, lambda stored: still_found(source, stored[0]))
    return _stored(source, imports, names, *fresh)


def restored(source: Source, imports: Imports) -> CheckedProgram:
    """Checks a program from the text of its files, in a process that may not have those files."""
    program = frontend.load(source, imports)
    return _stored(source, imports, program.entries, program)


def _stored(
    source: Source, imports: Imports, names: Iterable[str], fresh: CheckedProgram | None = None
) -> CheckedProgram:
    checked = cache(lambda: fresh or frontend.load(source, imports))
    identity = _identity(source, imports)
    entries = {name: _Entry(checked, identity, name) for name in names}
    return CheckedProgram(source, imports, entries, identity)


def _identity(source: Source, imports: Imports) -> str:
    files = [file and (file.path, file.text) for file in (source, *imports.values())]
    return digest(ascii((list(imports), files)).encode())


class _Entry:
    def __init__(self, checked: Callable[[], CheckedProgram], identity: str, name: str) -> None:
        self._checked, self._identity, self._name = checked, identity, name

    def signature(self) -> Signature:
        key = "signature", self._identity, self._name
        return memoised(key, lambda: self._checked().entries[self._name])

    def elaborate(self) -> core.Program:
        return self._checked().elaborate(self._name)
