"""The sizes that plans work with, found among the arguments of a launch without the IR."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dpc.lang.prims import Const


@dataclass(frozen=True, slots=True)
class Size:
    """A number that is either among the arguments, or a constant."""

    place: int | None
    constant: int = 0

    @staticmethod
    def of(atom: object, parameters: Sequence[object]) -> "Size":
        if isinstance(atom, Const):
            return Size(None, int(atom.value))
        return Size(parameters.index(atom))

    def __call__(self, args: Sequence[Any]) -> int:
        return self.constant if self.place is None else int(args[self.place])


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
