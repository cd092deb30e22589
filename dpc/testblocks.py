"""Finds the test cases in a program's `-- ==` comments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from dpc.lang.errors import Error, Source, Span
from dpc.runtime.reader import STRING, Reader

_BLOCK = re.compile(rb"(?m)^--[ \t]*==[ \t]*$((?:\n--(?![ \t]*==[ \t]*$).*)*)")
_TAGS = re.compile(rb"tags\s*\{([^}]*)\}")
_TAG = re.compile(rb"(?!input\b)[\w-]+")
_ENTRIES = re.compile(rb"entry:(.*)")
_PROPERTIES = re.compile(rb"property:(.*)")
_ERROR = re.compile(rb"error:(.*)")
_AUTO_OUTPUT = re.compile(rb"auto\s+output\b")
_FILE = re.compile(rb"@\s*(\S+)")
_TO_NEXT_BRACE = re.compile(rb'(?:[^{}"-]+|--.*|-|' + STRING.pattern + rb")*+")
# These assert things about Futhark's own compiler.
_IGNORED = re.compile(rb"structure\b[^{]*\{[^}]*\}|warning:.*")


class Expect(Enum):
    SUCCESS = auto()
    AS_INTERPRETED = auto()


# Values can only be read once their types are known. Until then they are a file, or the place in
# the suite's `text` just after their opening brace.
Values = Path | int


@dataclass(frozen=True, slots=True)
class Case:
    entry: str
    name: str  # Empty if it was given none.
    tags: frozenset[str]
    inputs: Values
    expected: Values | Expect | re.Pattern[str]  # A pattern is that of an error.
    span: Span


@dataclass(slots=True)
class Suite:
    source: Source
    text: bytes  # The source, with blanks for the `--` of each line of a block.
    tags: set[str] = field(default_factory=set)
    cases: list[Case] = field(default_factory=list)
    properties: list[str] = field(default_factory=list)
    compile_error: re.Pattern[str] | None = None


def programs_in(paths: Sequence[Path]) -> list[Path]:
    """The files among the paths, and the programs anywhere in the folders."""
    programs = []
    for path in paths:
        inside = sorted(file for file in path.rglob("*") if file.suffix in (".dp", ".fut"))
        if path.is_dir() and not inside:
            raise Error(f"there is no .dp or .fut file in {path}")
        programs += inside or [path]
    return programs


def parse(source: Source) -> Suite:
    """Raises a RunError if a block is malformed."""
    text = source.text.encode()
    blocks = [block.span(1) for block in _BLOCK.finditer(text)]
    suite = Suite(source, _BLOCK.sub(lambda block: block[0].replace(b"\n--", b"\n  "), text))
    for start, end in blocks:
        _parse_block(Reader(source.path, suite.text[:end], start), suite)
    return suite


def _parse_block(reader: Reader, suite: Suite) -> None:
    entries = ["main"]
    while not reader.at_end():
        if tags := reader.match(_TAGS):
            suite.tags.update(tags[1].decode().split())
        elif names := reader.match(_ENTRIES):
            entries = names[1].decode().split()
        elif names := reader.match(_PROPERTIES):
            suite.properties += names[1].decode().split()
        elif reader.at(b"error:"):
            suite.compile_error = _error_pattern(reader)
        elif not reader.match(_IGNORED):
            suite.cases += _parse_case(reader, entries, suite.source)


def _parse_case(reader: Reader, entries: list[str], source: Source) -> list[Case]:
    place = reader.span()
    span = Span(source, place.start, place.end)
    name = quoted[1].decode() if (quoted := reader.match(STRING)) else ""
    tags = set()
    while tag := reader.match(_TAG):
        tags.add(tag[0].decode())
    reader.expect(b"input")
    folder = Path(source.path).parent
    inputs = _values(reader, folder)
    expected: Values | Expect | re.Pattern[str] = Expect.SUCCESS
    if reader.match(_AUTO_OUTPUT):
        expected = Expect.AS_INTERPRETED
    elif reader.accept(b"output"):
        expected = _values(reader, folder)
    elif reader.at(b"error:"):
        expected = _error_pattern(reader)
    return [Case(entry, name, frozenset(tags), inputs, expected, span) for entry in entries]


def _values(reader: Reader, folder: Path) -> Values:
    if file := reader.match(_FILE):
        return folder / file[1].decode()
    reader.expect(b"{")
    start = reader.position
    skip_braces(reader)
    return start


def skip_braces(reader: Reader) -> int:
    """Moves past the brace that closes the one it is in, and gives the place of that brace."""
    depth = 1
    while depth:
        reader.match(_TO_NEXT_BRACE)
        end = reader.position
        if reader.accept(b"{"):
            depth += 1
        else:
            reader.expect(b"}")
            depth -= 1
    return end


def _error_pattern(reader: Reader) -> re.Pattern[str]:
    line = _ERROR.match(reader.data, reader.position)
    assert line
    # The wording in a Futhark program's tests is that of Futhark's compiler, so any will do.
    wording = "" if reader.name.endswith(".fut") else line[1].decode().strip()
    try:
        pattern = re.compile(wording)
    except re.error as error:
        reader.fail(f"this is not a regular expression: {error}")
    reader.move_to(line.end())
    return pattern
