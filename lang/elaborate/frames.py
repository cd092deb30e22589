"""Environments and function values."""

from __future__ import annotations

from collections.abc import Callable

from dpc.lang.elaborate.values import Function, Layout, Value
from dpc.lang.syntax.tree import node
from dpc.lang.types import typed
from dpc.lang.types.terms import Parameter, Size, Type


@node
class Hint:
    """What inference found for a parameter of a type, to be read in the frame where it found it."""

    term: Type | Size
    frame: Frame


class Frame:
    """The bindings of one function call or one block, none of whose atoms outlive it."""

    def __init__(self, parent: Frame | None = None) -> None:
        self.parent = parent
        self.bindings: dict[Parameter, Value | Hint | Known] = {}

    def get(self, key: Parameter) -> Value | Hint | Known | None:
        frame: Frame | None = self
        while frame is not None:
            if (found := frame.bindings.get(key)) is not None:
                return found
            frame = frame.parent
        return None


@node
class Known:
    """The layout that a type parameter stands for."""

    layout: Layout


@node
class Closure(Function):
    code: typed.Lambda
    frame: Frame
    definition: typed.Definition | None = None
    args: tuple[Value, ...] = ()
    is_named: bool = False  # By the program, with a `let` or a `def` that has no parameters.


@node
class Native(Function):
    arity: int
    run: Callable[[list[Value]], Value]
    args: tuple[Value, ...] = ()
