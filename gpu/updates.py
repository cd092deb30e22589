"""Combines a value into a bin that other threads are updating too.

An operator that is one native atomic per value uses those. Any other on a single value retries a
compare-and-swap. Both touch one word at a time, and the word is all that passes between threads,
so relaxed accesses are enough. Any other operator on a tuple takes a lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.kernel import Fence, Memory, Pause, has_atomic
from dpc.gpu.warp import Combiner
from dpc.lang.core import Apply, Atom, Exp, Monoid
from dpc.lang.prims import Op, Prim

LOCK = Prim.I32


def native_atomics(monoid: Monoid) -> list[Op] | None:
    operator, width = monoid.operator, len(monoid.neutral)
    stmts = operator.body.stmts
    if not all(isinstance(stmt.exp, Apply) for stmt in stmts):
        return None
    definitions: dict[Atom, Exp] = {stmt.targets[0]: stmt.exp for stmt in stmts}
    ops = []
    for at, result in enumerate(operator.body.results):
        match definitions.get(result):
            case Apply(op, args) if has_atomic(op, result.prim):
                if set(args) == set(operator.params[at::width]):
                    ops.append(op)
    return ops if len(ops) == width else None


def needs_locks(monoid: Monoid) -> bool:
    return len(monoid.neutral) > 1 and not native_atomics(monoid)


@dataclass(frozen=True, slots=True)
class Bins:
    """If the operator needs locks, a bin has the one at its index modulo `lock_count`."""

    k: Builder
    monoid: Combiner
    atomics: list[Op] | None
    memories: Sequence[Memory]
    locks: Memory | None
    lock_count: int

    def update(self, index: Val, values: Values) -> None:
        k = self.k
        if self.atomics:
            for op, memory, value in zip(self.atomics, self.memories, values, strict=True):
                k.atomic(op, memory, index, value)
            return
        waiting = Cell(k.const(True, Prim.BOOL))
        with k.repeat(waiting.get):
            if self.locks:
                self._try_lock(self.locks, index, values, waiting)
            else:
                (memory,) = self.memories
                old = k.peek(memory, index)
                (new,) = self.monoid.combine([old], values)
                waiting.set(~k.compare_swap(memory, index, old, new))

    def _try_lock(self, locks: Memory, index: Val, values: Values, waiting: Cell) -> None:
        """A thread drops its lock in the turn in which it took it, and holds only one.

        Under the PTX memory model, a fence and then a relaxed store is a release, and a relaxed
        read that sees that store and then a fence is an acquire. So each holder of a lock sees
        what the one before it wrote. An operator that fails still gives a value, so the lock is
        dropped.
        """
        k, lock = self.k, index % self.lock_count
        with k.when(k.compare_swap(locks, lock, 0, 1)):
            k.emit(Fence(locks))
            old = [k.peek(memory, index) for memory in self.memories]
            for memory, new in zip(self.memories, self.monoid.combine(old, values), strict=True):
                k.poke(memory, index, new)
            k.emit(Fence(locks))
            k.poke(locks, lock, 0)
            waiting.set(False)
        with k.otherwise():
            k.emit(Pause())
