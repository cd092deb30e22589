"""Combines a value into a bin that other threads are updating too.

An operator that is one native atomic per value uses those. Any other on a single value retries a
compare-and-swap. Both touch one word at a time, and the word is all that passes between threads,
so relaxed accesses are enough. Any other operator on a tuple takes a lock.
"""

from collections.abc import Callable, Sequence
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
                self._atomic(op, memory, index, value)
        elif self.locks:
            waiting = Cell(k.const(True, Prim.BOOL))
            with k.repeat(waiting.get):
                self._try_lock(self.locks, index, values, waiting)
        else:
            self._swap(self.memories[0], index, lambda old: self.monoid.combine([old], values)[0])

    def _swap(self, memory: Memory, index: Val, change: Callable[[Val], Val]) -> None:
        waiting = Cell(self.k.const(True, Prim.BOOL))
        with self.k.repeat(waiting.get):
            old = self.k.peek(memory, index)
            waiting.set(~self.k.compare_swap(memory, index, old, change(old)))

    def _atomic(self, op: Op, memory: Memory, index: Val, value: Val) -> None:
        """An f32 addition in global memory flushes subnormal operands and results to zero.

        With an addend of at least 2^-100, such an operand rounds away and no such result arises.
        """
        k = self.k
        if value.prim is not Prim.F32 or memory.size:
            k.atomic(op, memory, index, value)
            return
        size = k.compute(Op.ABS, value)
        with k.when((size > 0) & (size < k.const(2.0**-100, Prim.F32))):
            self._swap(memory, index, lambda old: old + value)
        with k.otherwise(), k.when(value.differs(0)):
            k.atomic(op, memory, index, value)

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
