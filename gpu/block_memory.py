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

_Access = ir.Load | ir.Store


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
class _Run:
    """Blocks of `width` accesses to neighbouring elements, by their distance from `base`."""

    memory: ir.Memory
    base: Terms
    width: int
    blocks: dict[int, list[_Access]]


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
    runs = list(_runs(full, len(ladder), contiguity))
    bases = {run.base: _evaluate(k, run.base) for run in runs}
    conditions = [Val(k, ladder[-1].guard.target)]
    for run in runs:
        conditions.append(_is_aligned(k, run, bases[run.base]))
        if speculative:
            conditions.append(_is_in_bounds(k, run, bases[run.base]))
    blocks = [(bases[run.base] + at, block) for run in runs for at, block in run.blocks.items()]
    condition = reduce(Val.__and__, conditions)
    k.emit(ir.If(condition.operand, _merge(full, blocks, speculative), remainder))
    return k.finish().body


def _runs(code: ir.Code, rungs: int, contiguity: Contiguity) -> Iterator[_Run]:
    """Loads will move to the start of the code, and stores to its end."""
    inner = {name for stmt in ir.walk(code) for name in bound_by(stmt)}
    uses = Counter(stmt.memory for stmt in ir.walk(code) if hasattr(stmt, "memory"))
    groups: dict[tuple[ir.Memory, Terms], dict[int, _Access]] = defaultdict(dict)
    for stmt in code:
        if isinstance(stmt, _Access) and not stmt.ordered:
            base, offset = contiguity.of(stmt.index)
            if not any(value in inner for value, _ in base):
                groups[stmt.memory, base].setdefault(offset, stmt)
    for (memory, base), group in groups.items():
        stores = sum(isinstance(access, ir.Store) for access in group.values())
        if memory.writable and (stores < uses[memory] or ir.may_fail(code)):
            continue
        width = min(ir.BLOCK_ACCESS_BYTES // memory.prim.size, 1 << rungs.bit_length() - 1)
        windows = [range(at, at + width) for at in group if at % width == 0]
        if blocks := {w.start: [group[at] for at in w] for w in windows if group.keys() >= set(w)}:
            yield _Run(memory, base, width, blocks)


def _evaluate(k: Builder, terms: Terms) -> Val:
    return sum((Val(k, value) * factor for value, factor in terms), k.const(0))


def _is_aligned(k: Builder, run: _Run, base: Val) -> Val:
    return k.define(Prim.BOOL, lambda t: ir.Aligned(t, run.memory, base.operand, run.width))


def _is_in_bounds(k: Builder, run: _Run, base: Val) -> Val:
    extent = k.define(Prim.I64, lambda target: ir.Extent(target, run.memory))
    return (base >= -min(run.blocks)) & (base <= extent - (max(run.blocks) + run.width))


def _merge(
    code: ir.Code, blocks: Sequence[tuple[Val, Sequence[_Access]]], speculative: bool
) -> ir.Code:
    loads: list[ir.Stmt] = []
    stores: list[ir.Stmt] = []
    for start, block in blocks:
        memory = block[0].memory
        if memory.writable:
            values = tuple(access.value for access in block if isinstance(access, ir.Store))
            stores.append(ir.StoreBlock(memory, start.operand, values))
        else:
            targets = tuple(access.target for access in block if isinstance(access, ir.Load))
            loads.append(ir.LoadBlock(targets, memory, start.operand, speculative))
    merged = {id(access) for _, block in blocks for access in block}
    return clone((*loads, *(stmt for stmt in code if id(stmt) not in merged), *stores))
