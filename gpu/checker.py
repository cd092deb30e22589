"""Checks the kernel IR: scopes, types, and that all lanes of a warp reach each collective."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from dpc.gpu import kernel as ir
from dpc.gpu.traverse import Name, bound_by, used_by
from dpc.gpu.uniformity import Uniformity
from dpc.lang.checker import require
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Prim, well_typed


def check(kernel: ir.Kernel) -> None:
    try:
        require(kernel.threads % kernel.lanes == 0, "a block is not made of whole warps")
        require(all(memory.size for memory in kernel.shared), "shared memory has no size")
        checker = _Checker(kernel)
        checker.bind(kernel.params + kernel.shared)
        checker.scoped(kernel.body, diverged=False)
    except InvalidIR as error:
        error.add_note(f"in kernel {kernel.name}")
        raise


class _Checker:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel
        self._uniformity = Uniformity(kernel)
        self._visible: dict[Name, None] = {}
        self._bound: set[Name] = set()

    def bind(self, names: Iterable[Name]) -> None:
        for name in names:
            require(name not in self._bound, "a name is bound twice")
            self._bound.add(name)
            self._visible[name] = None

    def scoped(self, code: ir.Code, diverged: bool) -> None:
        size = len(self._visible)
        for stmt in code:
            self._stmt(stmt, diverged)
        while len(self._visible) > size:
            self._visible.popitem()

    def _stmt(self, stmt: ir.Stmt, diverged: bool) -> None:
        if isinstance(stmt, ir.Loop):
            # The scopes and the divergence of a loop are those of its head followed by a branch.
            once = (*stmt.head, ir.If(stmt.condition, stmt.body, ()))
            self.scoped(once, diverged or not self._uniformity.uniform(stmt.condition))
            return
        if problem := self._problem(stmt, diverged):
            raise InvalidIR(f"{type(stmt).__name__} {problem}")
        if isinstance(stmt, ir.If):
            for arm in stmt.then, stmt.otherwise:
                self.scoped(arm, diverged or not self._uniformity.uniform(stmt.condition))
        elif isinstance(stmt, ir.Attempt):
            self.scoped(stmt.body, diverged or ir.may_fail(stmt.body))
        self.bind(bound_by(stmt))

    def _problem(self, stmt: ir.Stmt, diverged: bool) -> str | None:
        if not all(name in self._visible for name in used_by(stmt)):
            return "uses a name that is not in scope"
        if diverged and ir.is_collective(stmt):
            return "is under divergent control flow"
        if isinstance(stmt, ir.Writing) and not stmt.memory.writable:
            return f"writes to {stmt.memory.name}, which is read-only"
        if hasattr(stmt, "memory") and stmt.memory.per_warp and not _is_plain_access(stmt):
            return f"is not for {stmt.memory.name}, which is a warp's own"
        if hasattr(stmt, "index") and stmt.index.prim not in (Prim.I32, Prim.I64):
            return f"has an index of type {stmt.index.prim}"
        return None if self._well_typed(stmt) else "has operands of the wrong types"

    def _well_typed(self, stmt: ir.Stmt) -> bool:
        match stmt:
            case ir.Compute(target, op, args):
                return well_typed(op, tuple(arg.prim for arg in args), target.prim)
            case ir.Locate(target):
                return target.prim.is_integer
            case ir.Declare(variable, value) | ir.Write(variable, value) | ir.Read(value, variable):
                return value.prim is variable.prim
            case ir.Load(value, memory) | ir.Peek(value, memory):
                return value.prim is memory.prim
            case ir.Store(memory, _, value) | ir.Poke(memory, _, value):
                return value.prim is memory.prim
            case ir.LoadBlock(values, memory) | ir.StoreBlock(memory, _, values):
                return _is_block(len(values), memory) and _all_are(memory.prim, values)
            case ir.Aligned(target, memory, _, count):
                return target.prim is Prim.BOOL and _is_block(count, memory)
            case ir.Extent(target, memory):
                return target.prim is Prim.I64 and memory.size is None
            case ir.Atomic(target, op, memory, _, value):
                return ir.has_atomic(op, memory.prim) and _all_are(memory.prim, [target, value])
            case ir.CompareSwap(target, memory, _, expected, value):
                return target.prim is Prim.BOOL and _all_are(memory.prim, [expected, value])
            case ir.Pack(memory, _, value, lanes):
                return value.prim is memory.prim and lanes.prim is Prim.U32
            case ir.Draw(target, memory):
                return _all_are(Prim.I64, [target]) and memory.prim is Prim.I64
            case ir.HasStack(target):
                return target.prim is Prim.BOOL
            case ir.Reenter(args):
                pairs = zip(self._kernel.params[-len(args) :], args, strict=True)
                return all(param.prim is arg.prim for param, arg in pairs)
            case ir.Shuffle(target, _, value, amount):
                return target.prim is value.prim and amount.prim is Prim.I32
            case ir.Ballot(target, condition):
                return target.prim is Prim.U32 and condition.prim is Prim.BOOL
            case ir.If(condition) | ir.Loop(_, condition):
                return condition.prim is Prim.BOOL
            case ir.Require(condition, site, values):
                require(site < len(self._kernel.failures), f"there is no failure {site}")
                shown = [p for p in self._kernel.failures[site].message if isinstance(p, Prim)]
                return condition.prim is Prim.BOOL and shown == [value.prim for value in values]
            case ir.Attempt() | ir.Barrier() | ir.Fence() | ir.Pause() | ir.Poll() | ir.Prefetch():
                return True
            case _:
                assert_never(stmt)


def _is_plain_access(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Load | ir.Store) and not stmt.ordered


def _all_are(prim: Prim, operands: Sequence[ir.Operand]) -> bool:
    return all(operand.prim is prim for operand in operands)


def _is_block(count: int, memory: ir.Memory) -> bool:
    return count.bit_count() == 1 and count * memory.prim.size <= ir.BLOCK_ACCESS_BYTES
