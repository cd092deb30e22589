"""Gives each step of the compiler a stack that LLVM's recursion and Python's do not overflow."""

import resource
import threading
from collections.abc import Callable
from typing import TypeVar

from dpc.lang.recursion import room_to_compile
from dpc.runtime.forking import compiling

Value = TypeVar("Value")

_USUAL_BYTES, _OWN_BYTES = 7 << 20, 32 << 20


class _Roomy(threading.Thread):
    """One with a stack of our own choosing."""


def run_step(step: Callable[[], Value]) -> Value:
    """One step runs at a time, and may take steps of its own."""
    if not _has_room():
        return _on_own_thread(lambda: run_step(step))
    with compiling, room_to_compile():
        return step()


def _has_room() -> bool:
    if (thread := threading.current_thread()) is not threading.main_thread():
        return isinstance(thread, _Roomy)  # Python does not tell the size of another's stack.
    size, _ = resource.getrlimit(resource.RLIMIT_STACK)
    return size >= _USUAL_BYTES or size == resource.RLIM_INFINITY


def _on_own_thread(step: Callable[[], Value]) -> Value:
    values: list[Value] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            values.append(step())
        except BaseException as error:
            errors.append(error)

    users_size = threading.stack_size(_OWN_BYTES)
    try:
        (thread := _Roomy(target=run, name="dpc compiler", daemon=True)).start()
    finally:
        threading.stack_size(users_size)
    thread.join()
    if errors:
        raise errors.pop()
    return values.pop()
