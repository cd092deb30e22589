"""Tells early that a program would expand past the limit, by not inlining the same thing again.

Only repetition takes a short text that far. An elaboration that has skipped anything is good for
nothing but its count of the work, and is done again in full if that turns out low enough.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from dpc.lang import core
from dpc.lang.elaborate.builder import MAX_WORK, Builder
from dpc.lang.elaborate.frames import Closure
from dpc.lang.elaborate.values import (
    Layout,
    Value,
    functions_in,
    layout_of,
    leaf_dims,
    leaves_of,
    tuple_of,
    without_sizes,
)

_PATIENCE = MAX_WORK // 20  # A smaller program is elaborated only once.
_LEAST_WORK = 200  # A smaller inlining is not remembered.


class _Inlining(NamedTuple):
    work: int
    array_operations: int
    result: Layout


class Forecast:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._frames: set[object] = set()  # Those of the functions in `_seen`, for a quick test.
        # Nothing after one inlining, since only the first evaluates the constants that it uses.
        self._seen: dict[Hashable, _Inlining | None] = {}

    def skip(self, closure: Closure, args: Sequence[Value]) -> Value | None:
        """A stand-in for the result of a function, if the work of inlining it is known."""
        b = self._b
        if b.work < _PATIENCE or closure.frame not in self._frames:
            return None
        if not (known := self._seen.get(self._key(closure, args))):
            return None
        b.skipped += known.work
        b.work += known.work
        b.array_operations += known.array_operations
        return b.value(core.Call("skipped", ()), known.result)

    def note(
        self, closure: Closure, args: Sequence[Value], result: Value, work: int, operations: int
    ) -> None:
        """For an inlining that changed nothing in how later ones will go."""
        if work >= _LEAST_WORK and not functions_in(layout := layout_of(result)):
            self._frames.add(closure.frame)
            key = self._key(closure, args)
            inlining = _Inlining(work, operations, without_sizes(layout))
            self._seen[key] = inlining if key in self._seen else None

    def _key(self, closure: Closure, args: Sequence[Value]) -> Hashable:
        """All that decides the code which a function becomes. Constants may choose a branch."""
        layout = layout_of(passed := tuple_of(*args))
        dims = [dim for _, own in leaf_dims(layout) for dim in own]
        data = [x.type if isinstance(x, core.Var) else x for x in (*leaves_of(passed), *dims)]
        return closure.code, closure.frame, self._b.unsafe, *functions_in(layout), *data
