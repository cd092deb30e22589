"""Room for deep recursion in pure Python, whose frames live on the heap and take no C stack."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()  # The limit belongs to all threads.


@contextmanager
def recursion_limit(frames: int) -> Iterator[None]:
    with _lock:
        previous = sys.getrecursionlimit()
        sys.setrecursionlimit(max(previous, frames))
        try:
            yield
        finally:
            sys.setrecursionlimit(previous)
