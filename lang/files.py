"""Finds the user's files that a program imports, and remembers what it found."""

import os

from dpc.lang.errors import CompileError, Source

# For the path of a file and a name that it imports: the file meant, or None for a built-in library.
Imports = dict[tuple[str, str], Source | None]


class Files:
    """Looks on disk only for what is not among the `imports` already."""

    def __init__(self, program: Source | None = None, imports: Imports | None = None) -> None:
        self.imports = dict(imports or {})
        self._read = {os.path.realpath(program.path): program} if program else {}

    def find(self, importer: str, name: str) -> Source | None:
        if (importer, name) not in self.imports:
            self.imports[importer, name] = self._on_disk(importer, name)
        return self.imports[importer, name]

    def _on_disk(self, importer: str, name: str) -> Source | None:
        stem = os.path.join(os.path.dirname(importer), name)
        path = next((stem + end for end in (".dp", ".fut") if os.path.isfile(stem + end)), None)
        # A file may share its name with the library that it imports.
        if path is None or (real := os.path.realpath(path)) == os.path.realpath(importer):
            return None
        if real not in self._read:
            try:
                with open(path, encoding="utf-8-sig") as file:
                    self._read[real] = Source(os.path.normpath(path), file.read())
            except (OSError, UnicodeDecodeError) as error:
                raise CompileError(f"cannot read {path}: {error}") from None
        return self._read[real]


def still_found(program: Source, imports: Imports) -> bool:
    """Whether every import would find the same text again."""
    files = Files(program)
    try:
        return all(files.find(*wanted) == found for wanted, found in imports.items())
    except CompileError:
        return False
