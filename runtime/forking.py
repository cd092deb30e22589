"""A forked child has only the thread that forked, so a lock that another held would stay held.

A fork therefore waits for the compiler, which imports modules and takes locks. It does not wait for
a running program, which may never end: a back end starts afresh in the child.
"""

import os
import threading

compiling = threading.RLock()
_locks = [compiling]  # In the order in which they nest.


def hold_over_fork(lock: "threading.RLock") -> None:
    """For a lock that is taken inside `compiling`, or by itself."""
    with compiling:
        _locks.append(lock)


def _acquire() -> None:
    for lock in _locks:
        lock.acquire()


def _release() -> None:
    for lock in reversed(_locks):
        lock.release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)
