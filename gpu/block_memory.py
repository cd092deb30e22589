"""Merges a thread's accesses to neighbouring elements into accesses of up to 16 bytes.

The pass looks for a *ladder*, which is how an unrolled loop over the first `count` items reads:

    if 0 < count: first rung
    if 1 < count: second rung
    ...

It splits a ladder into a full part, with no guards and with block accesses, and a remainder, which
is the ladder as it was. The full part runs if every rung is to run and every block is aligned, so
a view that starts anywhere gives right results.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from dpc.gpu import kernel as ir
from dpc.gpu.builder import Builder, Val
from dpc.gpu.contiguity import Contiguity, Terms
from dpc.gpu.traverse import bound_by, clone, map_nested
from dpc.lang.prims import Const, Op, Prim


def use_block_accesses(kernel: ir.Kernel) -> ir.Kernel:
    contiguity = Contiguity(kernel)

    def rewrite(code: ir.Code) -> ir.Code:
        result: list[ir.Stmt] = []
        at = 0
        while at < len(code):
            ladder = list(_ladder(code, at))
            if len(ladder) > 1:
                result += _split(Builder(kernel.name, 1, 1), ladder, contiguity)
                at += 2 * len(ladder)
            else:
                result.append(map_nested(code[at], rewrite))
                at += 1
        return tuple(result)

    return replace(kernel, body=rewrite(kernel.body))


@dataclass(frozen=True, slots=True)
class _Rung:
    guard: ir.Compute
    branch: ir.If


@dataclass(frozen=True, slots=True)
class _Block:
    """Accesses to neighbouring elements, in order of address, from `base + offset`."""

    memory: ir.Memory
    base: Terms
    offset: int
    accesses: Sequence[ir.Load | ir.Store]


def _ladder(code: ir.Code, start: int) -> Iterator[_Rung]:
    count = None
    for item, at in enumerate(range(start, len(code) - 1, 2)):
        match code[at], code[at + 1]:
            case ir.Compute(holds, Op.LT, (Const(number), limit)) as guard, ir.If() as branch if (
                number == item
                and limit is (count or limit)
                and branch.condition is holds
                and not branch.otherwise
            ):
                count = limit
                yield _Rung(guard, branch)
            case _:
                return


def _split(k: Builder, ladder: Sequence[_Rung], contiguity: Contiguity) -> ir.Code:
    remainder = tuple(rung.branch for rung in ladder)
    full = tuple(stmt for branch in remainder for stmt in branch.then)
    for rung in ladder:
        k.emit(rung.guard)
    # Alignment may differ between lanes, so the split must not part the lanes of a collective.
    if any(isinstance(stmt, ir.Collective) for stmt in ir.walk(full)):
        return k.finish().body + remainder

    # A check may be all that keeps a later load in bounds, so a block must prove it for itself.
    speculative = ir.may_fail(full)
    blocks = list(_blocks(full, len(ladder), contiguity))
    bases = {block.base: _evaluate(k, block.base) for block in blocks}
    starts = [bases[block.base] + block.offset for block in blocks]
    conditions = [Val(k, ladder[-1].guard.target)]
    aligned = set()
    for block, start in zip(blocks, starts, strict=True):
        if (block.memory, block.base) not in aligned:
            aligned.add((block.memory, block.base))
            conditions.append(_is_aligned(k, block, start))
        if speculative:
            conditions.append(_is_in_bounds(k, block, start))
    condition = reduce(Val.__and__, conditions)
    merged = _merge(full, blocks, [start.operand for start in starts], speculative)
    k.emit(ir.If(condition.operand, merged, remainder))
    return k.finish().body


def _blocks(code: ir.Code, rungs: int, contiguity: Contiguity) -> Iterator[_Block]:
    """Loads will move to the start of the code, and stores to its end."""
    inner = {name for stmt in ir.walk(code) for name in bound_by(stmt)}
    uses = Counter(stmt.memory for stmt in ir.walk(code) if hasattr(stmt, "memory"))
    runs: dict[tuple[ir.Memory, Terms], dict[int, ir.Load | ir.Store]] = defaultdict(dict)
    for stmt in code:
        if isinstance(stmt, ir.Load | ir.Store) and not stmt.ordered:
            base, offset = contiguity.of(stmt.index)
            if not any(value in inner for value, _ in base):
                runs[stmt.memory, base].setdefault(offset, stmt)
    for (memory, base), run in runs.items():
        stores = sum(isinstance(access, ir.Store) for access in run.values())
        if memory.writable and (stores < uses[memory] or ir.may_fail(code)):
            continue
        width = min(ir.BLOCK_ACCESS_BYTES // memory.prim.size, 1 << rungs.bit_length() - 1)
        for first in run:
            window = range(first, first + width)
            if first % width == 0 and all(offset in run for offset in window):
                yield _Block(memory, base, first, [run[offset] for offset in window])


def _evaluate(k: Builder, terms: Terms) -> Val:
    return sum((Val(k, value) * factor for value, factor in terms), k.const(0))


def _is_aligned(k: Builder, block: _Block, start: Val) -> Val:
    memory, count = block.memory, len(block.accesses)
    return k.define(Prim.BOOL, lambda target: ir.Aligned(target, memory, start.operand, count))


def _is_in_bounds(k: Builder, block: _Block, start: Val) -> Val:
    extent = k.define(Prim.I64, lambda target: ir.Extent(target, block.memory))
    return (start >= 0) & (start <= extent - len(block.accesses))


def _merge(
    code: ir.Code, blocks: Sequence[_Block], starts: Sequence[ir.Operand], speculative: bool
) -> ir.Code:
    loads: list[ir.Stmt] = []
    stores: list[ir.Stmt] = []
    for block, start in zip(blocks, starts, strict=True):
        if block.memory.writable:
            values = tuple(a.value for a in block.accesses if isinstance(a, ir.Store))
            stores.append(ir.StoreBlock(block.memory, start, values))
        else:
            targets = tuple(a.target for a in block.accesses if isinstance(a, ir.Load))
            loads.append(ir.LoadBlock(targets, block.memory, start, speculative))
    merged = {id(access) for block in blocks for access in block.accesses}
    return clone((*loads, *(stmt for stmt in code if id(stmt) not in merged), *stores))
