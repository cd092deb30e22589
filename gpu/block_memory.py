"""Merges a thread's accesses to neighbouring elements into accesses of up to 16 bytes.

The pass looks for a loop that counts in ones, or for a *ladder*, which is how an unrolled loop over
the first `count` items reads:

    if 0 < count: first rung
    if 1 < count: second rung
    ...

It splits either into a full part, with no guards and with block accesses, and a remainder, which is
the code as it was. Alignment is tested at run time, for each array by itself, so a view may start
anywhere and slows only its own accesses. A loop takes single steps until one array is aligned.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from dpc.gpu import kernel as ir
from dpc.gpu.builder import Builder, Cells, Val
from dpc.gpu.contiguity import Contiguity, Terms
from dpc.gpu.loops import Assignments, Counted, counted
from dpc.gpu.traverse import bound_inside, clone, map_nested, used_by
from dpc.lang.prims import Const, Op, Prim, i64

_Access = ir.Load | ir.Store

# Of the full part of a loop. A longer one has too few accesses to pay for its compilation.
_UNROLLED_STATEMENTS = 400
# While some lanes step towards alignment and others take blocks, a warp runs both. With no such
# minimum, a thread for each row of about 4 elements ran 1.8 times the instructions.
_FEWEST_BLOCKS = 4


def use_block_accesses(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=_Splitter(kernel).rewrite(kernel.body))


@dataclass(frozen=True, slots=True)
class _Rung:
    guard: ir.Compute
    branch: ir.If


@dataclass(frozen=True, slots=True)
class _Run:
    """Blocks of `width` accesses to neighbouring elements, by their distance from `base`.

    They are stores if the memory is writable, and loads if it is not.
    """

    memory: ir.Memory
    base: Terms
    width: int
    blocks: dict[int, list[_Access]]


class _Splitter:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._k = Builder(kernel.name, kernel.threads, kernel.lanes)
        self._contiguity = Contiguity(kernel.body)
        self._assignments = Assignments()

    def rewrite(self, code: ir.Code) -> ir.Code:
        with self._k.nested() as result:
            at = 0
            while at < len(code):
                stmt, ladder = code[at], list(_ladder(code, at))
                if len(ladder) > 1:
                    self._split_ladder(ladder)
                    at += 2 * len(ladder)
                else:
                    if isinstance(stmt, ir.Loop):
                        self._run_ahead_of(stmt)
                    self._k.emit(map_nested(stmt, self.rewrite))
                    at += 1
        return tuple(result)

    def _split_ladder(self, ladder: Sequence[_Rung]) -> None:
        k, remainder = self._k, tuple(rung.branch for rung in ladder)
        full = tuple(stmt for branch in remainder for stmt in branch.then)
        for rung in ladder:
            k.emit(rung.guard)
        # Alignment may differ between lanes, so the split must not part the lanes of a collective.
        if any(map(ir.is_collective, ir.walk(full))):
            for branch in remainder:
                k.emit(branch)
            return
        runs = list(self._runs(full, len(ladder)))
        # For a lone array, the remainder serves as the path that is not aligned.
        anchor = runs[0] if len(runs) == 1 else None
        self._split(Val(k, ladder[-1].guard.target), full, remainder, runs, anchor)

    def _run_ahead_of(self, loop: ir.Loop) -> None:
        """Emits the full part of a long loop, which leaves the loop itself as the remainder."""
        k, counting = self._k, counted(loop, self._assignments)
        if not counting or (steps := self._steps_at_once(counting)) < 2:
            return
        stop = Val(k, counting.stop)

        def counter() -> Val:
            return k.define(Prim.I64, lambda target: ir.Read(target, counting.counter))

        with k.nested() as body:
            first = counter()
            with k.nested() as full:
                for step in range(steps):
                    index = ir.Compute(counting.index, Op.ADD, (first.operand, i64(step)))
                    full += clone((index, *counting.work))
                k.emit(ir.Write(counting.counter, (first + steps).operand))
            self._contiguity.add(tuple(full))
            if not (runs := list(self._runs(tuple(full), steps))):
                return
            self._split(k.const(True, Prim.BOOL), tuple(full), clone(loop.body), runs, runs[0])
        is_long = (counter() < stop) & (stop - counter() >= _FEWEST_BLOCKS * steps)
        with k.when(is_long), k.repeat(lambda: stop - counter() >= steps):
            for stmt in body:
                k.emit(stmt)

    def _steps_at_once(self, loop: Counted) -> int:
        """Enough to fill a block of the narrowest array that the loop walks through."""
        stmts = list(ir.walk(loop.work))
        if loop.step != i64(1) or any(
            isinstance(stmt, ir.Loop) or ir.is_collective(stmt) or loop.counter in used_by(stmt)
            for stmt in stmts
        ):
            return 1
        sizes = [
            stmt.memory.prim.size
            for stmt in loop.work
            if isinstance(stmt, _Access) and (loop.index, 1) in self._contiguity.of(stmt.index)[0]
        ]
        if not sizes:
            return 1
        return _block_width(min(sizes), _UNROLLED_STATEMENTS // len(stmts))

    def _runs(self, code: ir.Code, steps: int) -> Iterator[_Run]:
        """Loads will move to the start of the code, and stores to its end."""
        inner = bound_inside(code)
        uses = Counter(stmt.memory for stmt in ir.walk(code) if hasattr(stmt, "memory"))
        groups: dict[tuple[ir.Memory, Terms], dict[int, _Access]] = defaultdict(dict)
        for stmt in code:
            if isinstance(stmt, _Access) and not stmt.ordered:
                base, offset = self._contiguity.of(stmt.index)
                if not any(value in inner for value, _ in base):
                    groups[stmt.memory, base].setdefault(offset, stmt)
        for (memory, base), group in groups.items():
            stores = sum(isinstance(access, ir.Store) for access in group.values())
            if memory.writable and (stores < uses[memory] or not _keeps_no_order(code)):
                continue
            width = _block_width(memory.prim.size, steps)
            windows = [range(at, at + width) for at in group if at % width == 0]
            whole = [window for window in windows if group.keys() >= set(window)]
            if blocks := {window.start: [group[at] for at in window] for window in whole}:
                yield _Run(memory, base, width, blocks)

    def _split(
        self,
        enough: Val,
        full: ir.Code,
        remainder: ir.Code,
        runs: Sequence[_Run],
        anchor: _Run | None,
    ) -> None:
        """The full part runs only if its `anchor` is aligned."""
        # A check may be all that keeps a later load in bounds, so a block must prove it for itself.
        k, speculative, conditions = self._k, ir.may_fail(full), [enough]
        loads: list[ir.Stmt] = []
        stores: list[ir.Stmt] = []
        for run in runs:
            base = sum((Val(k, value) * factor for value, factor in run.base), k.const(0))
            aligned = _is_aligned(run, base)
            conditions += [aligned] if run is anchor else []
            conditions += [_is_in_bounds(run, base)] if speculative else []
            with k.nested() as code:
                guard = None if run is anchor else aligned
                if run.memory.writable:
                    _store(run, base, guard)
                else:
                    _load(run, base, guard, speculative)
            (stores if run.memory.writable else loads).extend(code)
        merged = {id(access) for run in runs for block in run.blocks.values() for access in block}
        rest = [stmt for stmt in full if id(stmt) not in merged]
        condition = reduce(Val.__and__, conditions)
        k.emit(ir.If(condition.operand, clone((*loads, *rest, *stores)), remainder))


def _ladder(code: ir.Code, start: int) -> Iterator[_Rung]:
    count = None
    for item, at in enumerate(range(start, len(code) - 1, 2)):
        match code[at + 1], code[at]:
            case ir.If() as branch, ir.Compute(holds, Op.LT, (Const(number), limit)) as guard if (
                number == item
                and limit is (count or limit)
                and branch.condition is holds
                and not branch.otherwise
            ):
                count = limit
                yield _Rung(guard, branch)
            case _:
                return


def _block_width(size: int, most: int) -> int:
    return min(ir.BLOCK_ACCESS_BYTES // size, 1 << max(1, most).bit_length() - 1)


def _keeps_no_order(code: ir.Code) -> bool:
    """Whether a store may wait until the end: nothing can stop the code, or publish the store."""
    return not any(
        isinstance(stmt, ir.Require | ir.Fence) or (isinstance(stmt, ir.Store) and stmt.ordered)
        for stmt in ir.walk(code)
    )


def _is_aligned(run: _Run, base: Val) -> Val:
    k = base.builder
    return k.define(Prim.BOOL, lambda t: ir.Aligned(t, run.memory, base.operand, run.width))


def _is_in_bounds(run: _Run, base: Val) -> Val:
    extent = base.builder.define(Prim.I64, lambda target: ir.Extent(target, run.memory))
    return (base >= -min(run.blocks)) & (base <= extent - (max(run.blocks) + run.width))


def _load(run: _Run, base: Val, aligned: Val | None, speculative: bool) -> None:
    k, prim = base.builder, run.memory.prim

    def load(width: int) -> list[Val]:
        values: list[Val] = []
        for start in run.blocks:
            for at in range(start, start + run.width, width):
                targets = tuple(ir.Value(prim) for _ in range(width))
                k.emit(ir.LoadBlock(targets, run.memory, (base + at).operand, speculative))
                values += [Val(k, target) for target in targets]
        return values

    loads = [load for block in run.blocks.values() for load in block if isinstance(load, ir.Load)]
    if aligned is None:
        values = load(run.width)
    else:
        cells = Cells([k.const(0, prim)] * len(loads))
        with k.when(aligned):
            cells.set(load(run.width))
        with k.otherwise():
            cells.set(load(1))
        values = cells.get()
    for original, value in zip(loads, values, strict=True):
        k.emit(ir.Compute(original.target, Op.CAST, (value.operand,)))


def _store(run: _Run, base: Val, aligned: Val | None) -> None:
    k = base.builder

    def in_blocks() -> None:
        for start, block in run.blocks.items():
            values = [Val(k, store.value) for store in block if isinstance(store, ir.Store)]
            k.store_block(run.memory, base + start, values)

    if aligned is None:
        return in_blocks()
    with k.when(aligned):
        in_blocks()
    with k.otherwise():
        for block in run.blocks.values():
            for store in block:
                k.emit(store)
