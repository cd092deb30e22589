"""Places in source text, and the errors that point at them."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int
    caller: Span | None = None  # For code in an imported file: the program's own call of it.

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's first line, with carets under the span."""
        column = self.column - 1
        text = self.source.text[self.start - column :].partition("\n")[0].rstrip("\r")
        # A long line, such as one of data, is cut down to the neighbourhood of the span.
        first = max(0, column - 80)
        before, rest = text[first:column], text[column : column + 100]
        indent = "".join(c if c == "\t" else " " for c in before)
        width = max(1, min(self.end - self.start, len(rest)))
        return f"  {before}{rest}\n  {indent}{'^' * width}"


class Note:
    """A second place that explains an error."""

    def __init__(self, text: str, span: Span) -> None:
        self.text = text
        self.span = span

    def __str__(self) -> str:
        return f"{self.span}: note: {self.text}\n{self.span.excerpt()}"


class Error(Exception):
    """A fault in the user's program or its input, never a bug in dpc."""

    def __init__(
        self, problem: str, span: Span | None = None, hint: str = "", note: Note | None = None
    ) -> None:
        super().__init__(problem, span, hint)
        self.problem = problem
        self.span = span
        self.hint = hint
        self.note = note or (span and span.caller and Note("called from here", span.caller))

    def __str__(self) -> str:
        text = f"{self.span}: {self.problem}\n{self.span.excerpt()}" if self.span else self.problem
        text = f"{text}\n{self.note}" if self.note else text
        return f"{text}\nhint: {self.hint}" if self.hint else text


class CompileError(Error):
    """The program is not valid, or cannot be compiled."""


class RunError(Error):
    """The program failed while it ran, or its back end cannot run."""


class InvalidIR(Exception):
    """A pass broke the rules of an IR: a bug in dpc."""
