"""Lets processes prepare side by side, and have the GPU to themselves while they are timed."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

LOCK_FILE = "YARDSTICK_LOCK_FILE"


@contextmanager
def alone() -> Iterator[None]:
    if LOCK_FILE not in os.environ:
        yield
        return
    with open(os.environ[LOCK_FILE]) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
