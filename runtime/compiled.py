"""An entry point as the runtime takes it, and as the cache holds it. This module imports no IR."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dpc.lang.prims import Prim, Scalar
from dpc.runtime.cache import digest

if TYPE_CHECKING:
    from dpc.flatten.descent import Descent
    from dpc.flatten.segmented import Launch


class Operations:
    """The segmented IR of the launches, which is unpickled only if one has to be compiled.

    Whatever is compiled from it is stored under its `identity`, so kernels always fit the host code
    that launches them, whichever process made each.
    """

    def __init__(self, ops: Sequence[Launch | Descent] | None, pickled: bytes = b"") -> None:
        self._ops, self._pickled = ops, pickled
        self.identity = digest(pickled) if pickled else None

    @staticmethod
    def of(ops: Sequence[Launch | Descent]) -> Operations:
        try:
            return Operations(ops, pickle.dumps(ops))
        except RecursionError:  # They are nested too deeply to be stored.
            return Operations(ops)

    def __reduce__(self) -> tuple[Any, ...]:
        return Operations, (None, self._pickled)

    def __getitem__(self, number: int) -> Launch | Descent:
        if self._ops is None:
            self._ops = pickle.loads(self._pickled)
        return self._ops[number]


class Operation(NamedTuple):
    number: int


class Table(NamedTuple):
    """A constant array."""

    prim: Prim
    values: Sequence[Scalar]


class HostCode(NamedTuple):
    """Defines `main`. A procedure takes a list, which it empties so as to own what was in it.

    One that calls others is a generator, which yields each call and is sent its list of results.
    """

    source: str
    objects: list[object]
    operations: Operations
