"""How many processors and how much memory this process may use, in a container too."""

import math
import os
from contextlib import suppress
from functools import cache

from dpc.lang.errors import RunError

_NO_LIMIT = 1 << 62  # Version 1 of cgroups writes none as a number above this.
# By version of cgroups: the files of the limit and the use, and the prefix of a total in the stats.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def thread_count(root: str = "") -> int:
    if setting := os.environ.get("DPC_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise RunError(f"DPC_THREADS is {setting!r}, which is not a positive whole number")
        return int(setting)
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    count = len(usable) or os.cpu_count() or 1
    for group in _groups(root, "cpu"):
        match _words(f"{group}/cpu.max") or (
            _words(f"{group}/cpu.cfs_quota_us") + _words(f"{group}/cpu.cfs_period_us")
        ):
            case [quota, period] if quota.isdecimal():
                count = min(count, math.ceil(int(quota) / int(period)))
    return count


def available_memory(root: str = "") -> float:
    """The bytes that can still be written before the system kills a process, if it tells."""
    system = _table(f"{root}/proc/meminfo")
    room = 1024 * (system.get("MemAvailable:", math.inf) + system.get("SwapFree:", 0))
    for group, limit, use, total in _memory_limits(root):
        stats = _table(f"{group}/memory.stat")
        # Cached files count as use, but make way.
        cached = sum(stats.get(f"{total}{kind}_file", 0) for kind in ("active", "inactive"))
        room = min(room, limit - sum(map(int, _words(f"{group}/{use}"))) + cached)
    return room


@cache
def _memory_limits(root: str) -> list[tuple[str, int, str, str]]:
    return [
        (group, int(word), use, total)
        for group in _groups(root, "memory")
        for limit, use, total in _MEMORY_FILES
        for word in _words(f"{group}/{limit}")
        if word.isdecimal() and int(word) < _NO_LIMIT
    ]


def _groups(root: str, controller: str) -> list[str]:
    """The folders of this process's cgroup and of those around it. A container has only some."""
    folders = []
    for line in _text(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            parts = [f"{root}/sys/fs/cgroup/{controllers}", *filter(None, path.split("/"))]
            folders += ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
    return folders


def _table(path: str) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, _text(path).splitlines())}


def _words(path: str) -> list[str]:
    return _text(path).split()


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""
