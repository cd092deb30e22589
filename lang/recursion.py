"""Room for deep recursion in pure Python, whose frames live on the heap and take no C stack."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# For the compiler. A pair of parentheses takes about 25 of them to parse.
RECURSION_LIMIT = 30_000

DEEPEST_CALL = 100_000  # For compiled programs.
TOO_DEEP = "the recursion is too deep"

# The limit belongs to all threads, so it is the highest that any of them is asking for.
_lock = threading.Lock()
_requests: list[int] = []  # The user's own limit first, while there are any.


@contextmanager
def recursion_limit(frames: int) -> Iterator[None]:
    with _lock:
        _requests.extend([frames] if _requests else [sys.getrecursionlimit(), frames])
        sys.setrecursionlimit(max(_requests))
    try:
        yield
    finally:
        with _lock:
            del _requests[_requests.index(frames, 1)]
            sys.setrecursionlimit(max(_requests))
            if len(_requests) == 1:
                _requests.clear()


@contextmanager
def room_to_compile() -> Iterator[None]:
    """Allows deep recursion, and pauses the collector, which would rescan the growing trees."""
    with recursion_limit(RECURSION_LIMIT):
        collects = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if collects:
                gc.enable()
