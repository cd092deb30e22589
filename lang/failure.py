"""What is left of a check in compiled code: the error to raise if it fails."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dpc.lang.errors import RunError, Span
from dpc.lang.prims import Prim

# A failure record is i64s: a claim that is 0 until a thread takes it, the site, and eight values.
FAILURE_WORDS = 10


class GaveUp(RunError):
    """A failure with no message. The work is too large for the kernel, and is for another."""


class Failure(NamedTuple):
    span: Span
    message: tuple[str | Prim, ...]

    def error(self, values: Sequence[Any]) -> RunError:
        """The error to raise, given the values to show. A kernel records each as an i64."""
        shown = iter(values)
        parts = [
            part
            if isinstance(part, str)
            else str(next(shown) % 2**64 if part is Prim.U64 else next(shown))
            for part in self.message
        ]
        return (RunError if parts else GaveUp)("".join(parts), self.span)
