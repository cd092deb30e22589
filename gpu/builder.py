"""Writes kernel IR in Python's own notation, so that a schedule reads like the kernel it makes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from dpc.gpu import kernel as ir
from dpc.lang.errors import Span
from dpc.lang.failure import Failure
from dpc.lang.prims import Const, Op, Prim, result_prim


@dataclass(frozen=True, slots=True)
class Val:
    """An operand. Its operators append statements, and a Python number takes the operand's type."""

    builder: Builder
    operand: ir.Operand

    @property
    def prim(self) -> Prim:
        return self.operand.prim

    def _with(self, op: Op, other: Val | int, swap: bool = False) -> Val:
        pair = self, self.builder.coerce(other, self.prim)
        return self.builder.compute(op, *(pair[::-1] if swap else pair))

    def __add__(self, other: Val | int) -> Val:
        return self._with(Op.ADD, other)

    def __sub__(self, other: Val | int) -> Val:
        return self._with(Op.SUB, other)

    def __mul__(self, other: Val | int) -> Val:
        return self._with(Op.MUL, other)

    def __floordiv__(self, other: Val | int) -> Val:
        """For operands that are not negative, as is `%`."""
        return self._with(Op.QUOT, other)

    def __mod__(self, other: Val | int) -> Val:
        return self._with(Op.REM, other)

    def __and__(self, other: Val | int) -> Val:
        return self._with(Op.AND, other)

    def __or__(self, other: Val | int) -> Val:
        return self._with(Op.OR, other)

    def __xor__(self, other: Val | int) -> Val:
        return self._with(Op.XOR, other)

    def __lshift__(self, other: Val | int) -> Val:
        return self._with(Op.SHL, other)

    def __rshift__(self, other: Val | int) -> Val:
        return self._with(Op.SHR, other)

    def __invert__(self) -> Val:
        return self.builder.compute(Op.NOT, self)

    def __lt__(self, other: Val | int) -> Val:
        return self._with(Op.LT, other)

    def __le__(self, other: Val | int) -> Val:
        return self._with(Op.LE, other)

    def __gt__(self, other: Val | int) -> Val:
        return self._with(Op.LT, other, swap=True)

    def __ge__(self, other: Val | int) -> Val:
        return self._with(Op.LE, other, swap=True)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while the kernel is built")

    def equals(self, other: Val | int) -> Val:
        return self._with(Op.EQ, other)

    def differs(self, other: Val | int) -> Val:
        return self._with(Op.NE, other)

    def min(self, other: Val | int) -> Val:
        return self._with(Op.MIN, other)

    def max(self, other: Val | int) -> Val:
        return self._with(Op.MAX, other)

    def cast(self, prim: Prim) -> Val:
        return self if prim is self.prim else self.builder.compute(Op.CAST, self, result=prim)

    def bitcast(self, prim: Prim) -> Val:
        return self if prim is self.prim else self.builder.compute(Op.BITCAST, self, result=prim)

    def choose(self, if_true: Val, if_false: Val | int) -> Val:
        other = self.builder.coerce(if_false, if_true.prim)
        return self.builder.compute(Op.SELECT, self, if_true, other)

    def choose_all(self, if_true: Sequence[Val], if_false: Sequence[Val]) -> list[Val]:
        return [self.choose(a, b) for a, b in zip(if_true, if_false, strict=True)]


class Cell:
    """A variable."""

    def __init__(self, initial: Val, per_lane: bool = False) -> None:
        self._builder = initial.builder
        self._variable = ir.Variable(initial.prim, per_lane)
        self._builder.emit(ir.Declare(self._variable, initial.operand))

    def get(self) -> Val:
        variable = self._variable
        return self._builder.define(variable.prim, lambda target: ir.Read(target, variable))

    def set(self, value: Val | int) -> None:
        operand = self._builder.coerce(value, self._variable.prim).operand
        self._builder.emit(ir.Write(self._variable, operand))


class Cells:
    """A variable for each value of a tuple."""

    def __init__(self, initial: Sequence[Val], per_lane: bool = False) -> None:
        self._cells = [Cell(value, per_lane) for value in initial]

    def get(self) -> list[Val]:
        return [cell.get() for cell in self._cells]

    def set(self, values: Sequence[Val]) -> None:
        for cell, value in zip(self._cells, values, strict=True):
            cell.set(value)


class Builder:
    def __init__(self, name: str, threads: int, lanes: int, polls: bool = False) -> None:
        self._polls = polls
        self.threads = threads
        self.lanes = lanes
        self._name = name
        self._params: list[ir.Value | ir.Memory] = []
        self._shared: list[ir.Memory] = []
        self._mailboxes: dict[Prim, ir.Memory] = {}
        self._failures: dict[Failure, int] = {}
        self._code: list[ir.Stmt] = []

    def finish(self) -> ir.Kernel:
        params, shared, body = tuple(self._params), tuple(self._shared), tuple(self._code)
        failures = tuple(self._failures)
        return ir.Kernel(self._name, params, shared, self.threads, self.lanes, body, failures)

    # Parameters and memory

    def scalar_param(self, prim: Prim) -> Val:
        self._params.append(value := ir.Value(prim))
        return Val(self, value)

    def memory_param(self, name: str, prim: Prim, writable: bool) -> ir.Memory:
        self._params.append(memory := ir.Memory(name, prim, writable))
        return memory

    def shared(self, name: str, prim: Prim, size: int, per_warp: bool = False) -> ir.Memory:
        self._shared.append(memory := ir.Memory(name, prim, True, size, per_warp))
        return memory

    def table(self, name: str, contents: bytes, prim: Prim = Prim.U8) -> ir.Memory:
        size = len(contents) // prim.size
        self._shared.append(ir.Memory(name, prim, False, size, contents=contents))
        return self._shared[-1]

    def mailbox(self, prim: Prim) -> ir.Memory:
        """Warp memory with an element for each lane. Each use is over before the next begins."""
        if prim not in self._mailboxes:
            self._mailboxes[prim] = self.shared("mailbox", prim, self.lanes, per_warp=True)
        return self._mailboxes[prim]

    # Straight-line code

    def emit(self, stmt: ir.Stmt) -> None:
        self._code.append(stmt)

    def define(self, prim: Prim, make: Callable[[ir.Value], ir.Stmt]) -> Val:
        target = ir.Value(prim)
        self.emit(make(target))
        return Val(self, target)

    def const(self, value: float, prim: Prim = Prim.I64) -> Val:
        return Val(self, Const(value, prim))

    def coerce(self, value: Val | int, prim: Prim) -> Val:
        return value if isinstance(value, Val) else self.const(value, prim)

    def compute(self, op: Op, *args: Val, result: Prim | None = None) -> Val:
        prim = result or result_prim(op, tuple(arg.prim for arg in args))
        operands = tuple(arg.operand for arg in args)
        return self.define(prim, lambda target: ir.Compute(target, op, operands))

    def locate(self, coordinate: ir.Coordinate, prim: Prim = Prim.I32) -> Val:
        return self.define(prim, lambda target: ir.Locate(target, coordinate))

    def load(self, memory: ir.Memory, index: Val | int, ordered: bool = False) -> Val:
        at = self.coerce(index, Prim.I64).operand
        return self.define(memory.prim, lambda target: ir.Load(target, memory, at, ordered))

    def store(
        self, memory: ir.Memory, index: Val | int, value: Val | int, ordered: bool = False
    ) -> None:
        at, stored = self.coerce(index, Prim.I64), self.coerce(value, memory.prim)
        self.emit(ir.Store(memory, at.operand, stored.operand, ordered))

    def load_all(self, memories: Sequence[ir.Memory], index: Val | int) -> list[Val]:
        return [self.load(memory, index) for memory in memories]

    def store_all(
        self, memories: Sequence[ir.Memory], index: Val | int, values: Sequence[Val]
    ) -> None:
        for memory, value in zip(memories, values, strict=True):
            self.store(memory, index, value)

    def load_block(self, memory: ir.Memory, index: Val, count: int) -> list[Val]:
        """A power of two of neighbouring elements, from an index that is a multiple of it."""
        targets = tuple(ir.Value(memory.prim) for _ in range(count))
        width = ir.BLOCK_ACCESS_BYTES // memory.prim.size
        for at in range(0, count, width):
            self.emit(ir.LoadBlock(targets[at : at + width], memory, (index + at).operand))
        return [Val(self, target) for target in targets]

    def store_block(self, memory: ir.Memory, index: Val, values: Sequence[Val]) -> None:
        operands = tuple(value.operand for value in values)
        width = ir.BLOCK_ACCESS_BYTES // memory.prim.size
        for at in range(0, len(values), width):
            self.emit(ir.StoreBlock(memory, (index + at).operand, operands[at : at + width]))

    def peek(self, memory: ir.Memory, index: Val) -> Val:
        return self.define(memory.prim, lambda target: ir.Peek(target, memory, index.operand))

    def poke(self, memory: ir.Memory, index: Val, value: Val | int) -> None:
        self.emit(ir.Poke(memory, index.operand, self.coerce(value, memory.prim).operand))

    def atomic(self, op: Op, memory: ir.Memory, index: Val, value: Val | int) -> Val:
        at, operand = index.operand, self.coerce(value, memory.prim).operand
        return self.define(memory.prim, lambda target: ir.Atomic(target, op, memory, at, operand))

    def compare_swap(
        self, memory: ir.Memory, index: Val, expected: Val | int, value: Val | int
    ) -> Val:
        at = index.operand
        old, new = (self.coerce(x, memory.prim).operand for x in (expected, value))
        return self.define(Prim.BOOL, lambda target: ir.CompareSwap(target, memory, at, old, new))

    def barrier(self) -> None:
        self.emit(ir.Barrier())

    def poll(self) -> None:
        """For each turn of a loop that may take long."""
        if self._polls:
            self.emit(ir.Poll())

    def shuffle(self, route: ir.Route, value: Val, amount: Val | int) -> Val:
        by = self.coerce(amount, Prim.I32).operand
        return self.define(value.prim, lambda target: ir.Shuffle(target, route, value.operand, by))

    def ballot(self, condition: Val) -> Val:
        return self.define(Prim.U32, lambda target: ir.Ballot(target, condition.operand))

    def require(self, condition: Val, span: Span, message: Sequence[str | Val]) -> None:
        failure = Failure(span, tuple(p.prim if isinstance(p, Val) else p for p in message))
        site = self._failures.setdefault(failure, len(self._failures))
        values = tuple(part.operand for part in message if isinstance(part, Val))
        self.emit(ir.Require(condition.operand, site, values))

    # Control flow

    @contextmanager
    def nested(self) -> Iterator[list[ir.Stmt]]:
        """Collects statements apart from the current code."""
        outer, self._code = self._code, []
        yield self._code
        self._code = outer

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        with self.nested() as code:
            yield
        self.emit(ir.If(condition.operand, tuple(code), ()))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly follows a `when`."""
        branch = self._code.pop()
        assert isinstance(branch, ir.If) and not branch.otherwise
        with self.nested() as code:
            yield
        self.emit(replace(branch, otherwise=tuple(code)))

    @contextmanager
    def repeat(self, condition: Callable[[], Val]) -> Iterator[None]:
        with self.nested() as head:
            again = condition()
        with self.nested() as body:
            yield
        self.emit(ir.Loop(tuple(head), again.operand, tuple(body)))

    @contextmanager
    def count(self, start: Val | int, stop: Val, step: Val | int = 1) -> Iterator[Val]:
        """A loop over Python's range(start, stop, step), for a positive step."""
        counter = Cell(self.coerce(start, stop.prim))
        with self.repeat(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with self.nested() as code:
            yield
        self.emit(ir.Attempt(tuple(code)))
