"""Runs GPU kernel IR on NumPy, with an array element for each thread.

A grid runs in waves of blocks, and all threads of a wave take each statement together, under a
mask. That hides a missing barrier from the results, so memory checks for races instead.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dpc.gpu import kernel as ir
from dpc.lang.errors import InvalidIR, RunError
from dpc.lang.evaluate import Lanes, meaning
from dpc.lang.prims import Const, Scalar
from dpc.runtime.sim_memory import BLOCK, EPOCH, Access, Integers, Region

# More than a warp's width, so that a look-back can need a second window.
WAVE_BLOCKS = 48
# Turns of one loop in which threads pause and none leaves it, before that counts as a deadlock.
_PATIENCE = 1000

Mask = NDArray[np.bool_]


def run_grid(kernel: ir.Kernel, blocks: int, args: Sequence[Scalar | Region]) -> RunError | None:
    """Gives the first failure, if there is one. As on a GPU, the launch still runs to its end."""
    failures: list[RunError] = []
    try:
        with np.errstate(all="ignore"):
            for first in range(0, blocks, WAVE_BLOCKS):
                wave = range(first, min(blocks, first + WAVE_BLOCKS))
                _Wave(kernel, blocks, wave, args, failures).run(kernel.body)
    except InvalidIR as error:
        error.add_note(f"in kernel {kernel.name}")
        raise
    return failures[0] if failures else None


class _Wave:
    """A value is an array with an element for each thread, or a scalar if they all agree."""

    def __init__(
        self,
        kernel: ir.Kernel,
        grid: int,
        blocks: range,
        args: Sequence[Scalar | Region],
        failures: list[RunError],
    ) -> None:
        self._kernel = kernel
        self._failures = failures
        self._count = len(blocks) * kernel.threads
        self._everyone = np.arange(self._count)
        block, thread = np.divmod(self._everyone, kernel.threads)
        self._coordinates: dict[ir.Coordinate, Lanes] = {
            ir.Coordinate.BLOCK: block + blocks.start,
            ir.Coordinate.BLOCKS: np.int64(grid),
            ir.Coordinate.THREAD: thread,
            ir.Coordinate.WARP: thread // kernel.lanes,
            ir.Coordinate.LANE: thread % kernel.lanes,
        }
        self._stamps = (block + blocks.start + 1) * BLOCK + thread
        self._mask: Mask = np.ones(self._count, bool)
        self._running = self._count
        self._failed: Mask | None = None  # Threads that skip the rest of the current Attempt.
        self._pauses = 0
        self._values: dict[ir.Value | ir.Variable, Lanes] = {}
        self._regions: dict[ir.Memory, Region] = {}
        for param, arg in zip(kernel.params, args, strict=True):
            if isinstance(param, ir.Memory):
                assert isinstance(arg, Region)
                self._regions[param] = arg
            else:
                self._values[param] = param.prim.dtype.type(arg)
        for memory in kernel.shared:
            assert memory.size
            data = np.empty(self._count // self._sharers(memory) * memory.size, memory.prim.dtype)
            written = np.zeros(len(data), bool)
            self._regions[memory] = Region(memory.name, data, written, memory.size, True)

    def _sharers(self, memory: ir.Memory) -> int:
        return self._kernel.lanes if memory.per_warp else self._kernel.threads

    def run(self, code: ir.Code) -> None:
        for stmt in code:
            if not self._running:
                return
            self._RULES[type(stmt)](self, stmt)

    def _get(self, operand: ir.Operand) -> Lanes:
        if isinstance(operand, Const):
            return operand.prim.dtype.type(operand.value)
        return self._values[operand]

    def _spread(self, operand: ir.Operand) -> NDArray[Any]:
        value: NDArray[Any] = self._get(operand)
        return value if value.ndim else np.full(self._count, value)

    # Values and variables

    def _compute(self, stmt: ir.Compute) -> None:
        self._values[stmt.target] = meaning(stmt.op, stmt.target.prim)(*map(self._get, stmt.args))

    def _locate(self, stmt: ir.Locate) -> None:
        self._values[stmt.target] = self._coordinates[stmt.coordinate].astype(
            stmt.target.prim.dtype
        )

    def _declare(self, stmt: ir.Declare) -> None:
        self._values[stmt.variable] = self._get(stmt.value)

    def _read(self, stmt: ir.Read) -> None:
        self._values[stmt.target] = self._values[stmt.variable]

    def _write(self, stmt: ir.Write) -> None:
        value = self._get(stmt.value)
        if self._running < self._count:
            value = np.where(self._mask, value, self._values[stmt.variable])
        self._values[stmt.variable] = value

    # Control flow

    def _narrow(self, mask: Mask) -> None:
        self._mask = mask if self._failed is None else mask & ~self._failed
        self._running = int(np.count_nonzero(self._mask))

    def _if(self, stmt: ir.If) -> None:
        outer, condition = self._mask, self._get(stmt.condition)
        self._narrow(outer & condition)
        self.run(stmt.then)
        if stmt.otherwise:
            self._narrow(outer & ~condition)
            self.run(stmt.otherwise)
        self._narrow(outer)

    def _loop(self, stmt: ir.Loop) -> None:
        outer, idle_turns = self._mask, 0
        while self._running:
            before = self._running, self._pauses
            self.run(stmt.head)
            if self._running:
                self._narrow(self._mask & self._get(stmt.condition))
            self.run(stmt.body)
            idle = self._running == before[0] and self._pauses > before[1]
            idle_turns = idle_turns + 1 if idle else 0
            if idle_turns > _PATIENCE:
                raise InvalidIR("threads wait for each other for ever")
        self._pauses = 0
        self._narrow(outer)

    def _pause(self, _: ir.Pause) -> None:
        self._pauses += 1

    def _attempt(self, stmt: ir.Attempt) -> None:
        outer, failed = self._mask, self._failed
        self.run(stmt.body)
        self._failed = failed
        self._narrow(outer)

    def _require(self, stmt: ir.Require) -> None:
        failing = self._mask & ~self._get(stmt.condition)
        if failing.any():
            shown = [int(self._spread(value)[failing.argmax()]) for value in stmt.values]
            self._failures.append(self._kernel.failures[stmt.site].error(shown))
            self._failed = failing if self._failed is None else failing | self._failed
            self._narrow(self._mask)

    # Collectives

    def _check_together(self, stmt: ir.Stmt, group: int) -> None:
        if self._running < self._count:
            groups = self._mask.reshape(-1, group)
            if (groups != groups[:, :1]).any():
                raise InvalidIR(f"some threads go round a {type(stmt).__name__}")

    def _barrier(self, stmt: ir.Barrier) -> None:
        self._check_together(stmt, self._kernel.threads)
        self._stamps = self._stamps + EPOCH * self._mask

    def _shuffle(self, stmt: ir.Shuffle) -> None:
        self._check_together(stmt, self._kernel.lanes)
        lane, amount = self._coordinates[ir.Coordinate.LANE], self._get(stmt.amount)
        match stmt.route:
            case ir.Route.UP:
                source = lane - amount
            case ir.Route.DOWN:
                source = lane + amount
            case ir.Route.XOR:
                source = lane ^ amount
            case ir.Route.INDEX:
                source = amount
        distance = np.where((source >= 0) & (source < self._kernel.lanes), source - lane, 0)
        self._values[stmt.target] = self._spread(stmt.value)[self._everyone + distance]

    def _ballot(self, stmt: ir.Ballot) -> None:
        lanes = self._kernel.lanes
        self._check_together(stmt, lanes)
        bits = self._spread(stmt.condition) << self._coordinates[ir.Coordinate.LANE]
        self._values[stmt.target] = bits.reshape(-1, lanes).sum(1, np.uint32).repeat(lanes)

    # Memory. These work on arrays with an element for each running thread.

    def _of_running(self, operand: ir.Operand) -> NDArray[Any]:
        return self._spread(operand)[self._mask]

    def _bind(self, target: ir.Value, running: NDArray[Any]) -> None:
        self._values[target] = value = np.zeros(self._count, target.prim.dtype)
        value[self._mask] = running

    def _reach(
        self, memory: ir.Memory, index: ir.Operand, access: Access, width: int = 1
    ) -> tuple[Region, Integers]:
        """Checks an access, and gives the places of each thread's elements in turn."""
        region, stamps = self._regions[memory], self._stamps[self._mask]
        at = self._of_running(index).astype(np.int64)
        if width > 1:
            if not self._is_aligned(memory, at, width).all():
                raise InvalidIR(f"a block access to {memory.name} is misaligned")
            at, stamps = (at[:, None] + np.arange(width)).ravel(), stamps.repeat(width)
        region.check_bounds(at)
        if memory.size:
            at += (self._everyone[self._mask] // self._sharers(memory) * memory.size).repeat(width)
        if not memory.per_warp:
            region.check_races(access, at, stamps)
        return region, at

    def _is_aligned(self, memory: ir.Memory, index: Lanes, count: int) -> Lanes:
        first = 0 if memory.size else self._regions[memory].data.ctypes.data // memory.prim.size
        return (index + first % count) % count == 0

    def _aligned(self, stmt: ir.Aligned) -> None:
        self._values[stmt.target] = self._is_aligned(stmt.memory, self._get(stmt.index), stmt.count)

    def _extent(self, stmt: ir.Extent) -> None:
        self._values[stmt.target] = np.int64(self._regions[stmt.memory].size)

    def _load(self, stmt: ir.Load | ir.Peek) -> None:
        atomic = isinstance(stmt, ir.Peek) or stmt.ordered
        region, at = self._reach(stmt.memory, stmt.index, Access.ATOMIC if atomic else Access.READ)
        region.check_written(at)
        self._bind(stmt.target, region.data[at])

    def _load_block(self, stmt: ir.LoadBlock) -> None:
        width = len(stmt.targets)
        region, at = self._reach(stmt.memory, stmt.index, Access.READ, width)
        if not stmt.speculative:
            region.check_written(at)
        for offset, target in enumerate(stmt.targets):
            self._bind(target, region.data[at[offset::width]])

    def _store(self, stmt: ir.Store | ir.Poke) -> None:
        if stmt.memory.per_warp:
            self._check_together(stmt, self._kernel.lanes)
        atomic = isinstance(stmt, ir.Poke) or stmt.ordered
        region, at = self._reach(stmt.memory, stmt.index, Access.ATOMIC if atomic else Access.WRITE)
        region.data[at], region.written[at] = self._of_running(stmt.value), True

    def _store_block(self, stmt: ir.StoreBlock) -> None:
        region, at = self._reach(stmt.memory, stmt.index, Access.WRITE, len(stmt.values))
        values = np.column_stack([self._of_running(value) for value in stmt.values])
        region.data[at], region.written[at] = values.ravel(), True

    def _atomic(self, stmt: ir.Atomic) -> None:
        """The threads of one element take turns, and each turn serves all elements at once."""
        region, at = self._reach(stmt.memory, stmt.index, Access.ATOMIC)
        region.check_written(at)
        combine, values = meaning(stmt.op, stmt.target.prim), self._of_running(stmt.value)
        found = np.empty_like(values)
        order = np.argsort(at, kind="stable")
        turns = np.arange(len(at)) - np.searchsorted(at[order], at[order])
        queue = order[np.argsort(turns, kind="stable")]
        for threads in np.split(queue, np.bincount(turns).cumsum()[:-1]):
            found[threads] = region.data[at[threads]]
            region.data[at[threads]] = combine(found[threads], values[threads])
        self._bind(stmt.target, found)

    def _compare_swap(self, stmt: ir.CompareSwap) -> None:
        """Threads that would change nothing go first. Then one of the rest wins each element."""
        region, at = self._reach(stmt.memory, stmt.index, Access.ATOMIC)
        region.check_written(at)
        bits = f"u{stmt.memory.prim.size}"
        expected, values = self._of_running(stmt.expected), self._of_running(stmt.value)
        hopeful = np.flatnonzero(region.data[at].view(bits) == expected.view(bits))
        changes = values[hopeful].view(bits) != expected[hopeful].view(bits)
        rivals = hopeful[changes]
        winners = rivals[np.unique(at[rivals], return_index=True)[1]]
        region.data[at[winners]] = values[winners]
        swapped = np.zeros(len(at), bool)
        swapped[winners] = swapped[hopeful[~changes]] = True
        self._bind(stmt.target, swapped)

    def _fence(self, _: ir.Fence) -> None:
        """Memory here is sequentially consistent already."""

    _RULES: ClassVar[dict[type[ir.Stmt], Callable[[Any, Any], None]]] = {
        ir.Compute: _compute,
        ir.Locate: _locate,
        ir.Declare: _declare,
        ir.Read: _read,
        ir.Write: _write,
        ir.If: _if,
        ir.Loop: _loop,
        ir.Pause: _pause,
        ir.Attempt: _attempt,
        ir.Require: _require,
        ir.Barrier: _barrier,
        ir.Shuffle: _shuffle,
        ir.Ballot: _ballot,
        ir.Aligned: _aligned,
        ir.Extent: _extent,
        ir.Load: _load,
        ir.Peek: _load,
        ir.LoadBlock: _load_block,
        ir.Store: _store,
        ir.Poke: _store,
        ir.StoreBlock: _store_block,
        ir.Atomic: _atomic,
        ir.CompareSwap: _compare_swap,
        ir.Fence: _fence,
    }
