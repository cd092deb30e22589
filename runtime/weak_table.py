"""A table that does not keep its values alive."""

import weakref
from functools import partial
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class WeakTable(Generic[Key, Value]):
    """Unlike a WeakValueDictionary, it runs no bytecode when a value dies.

    Python would raise a pending KeyboardInterrupt there, and then ignore it.
    """

    def __init__(self) -> None:
        self._references: dict[Key, weakref.ref[Value]] = {}

    def get(self, key: Key) -> Value | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def __setitem__(self, key: Key, value: Value) -> None:
        # The callback is given the reference, which serves as the default of `pop`.
        self._references[key] = weakref.ref(value, partial(self._references.pop, key))
