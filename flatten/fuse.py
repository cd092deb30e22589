"""Merges operations that run over the same positions, so that memory is walked once.

Delaying arrays has already fused each producer that has one consumer. What is left is horizontal
fusion, of operations that do not depend on each other, and vertical fusion of a stored map with a
consumer that reads it position by position.
"""

from __future__ import annotations

from dataclasses import replace

from dpc.flatten import segmented as seg
from dpc.flatten.dependences import Dependences
from dpc.lang import core
from dpc.lang.core import Atom, Body, Lambda, Monoid, Var
from dpc.lang.prims import Op
from dpc.lang.traverse import rebuild, substitute


def fuse(program: seg.HostProgram) -> seg.HostProgram:
    return seg.transform(program, _fuse_block)


def _fuse_block(block: seg.Block) -> seg.Block:
    stmts = [seg.map_blocks(stmt, _fuse_block) for stmt in block.stmts]
    ops = {number: stmt for number, stmt in enumerate(stmts) if isinstance(stmt, seg.SegOp)}
    pairs = [(a, b) for b in ops for a in reversed(ops) if a < b and _compatible(ops[a], ops[b])]
    if not pairs:
        return seg.Block(tuple(stmts), block.results)

    graph = Dependences(stmts)
    for first, second in pairs:
        if first not in ops or second not in ops or not graph.can_join(first, second):
            continue
        if _compatible(ops[first], ops[second]) and (merged := _merge(ops[first], ops[second])):
            stmts[second] = ops[second] = merged
            del ops[first]
            graph.join(first, second)
    return seg.Block(tuple(stmts[number] for number in graph.order()), block.results)


def _compatible(first: seg.SegOp, second: seg.SegOp) -> bool:
    a, b = first.space, second.space
    if a.total != b.total or (a.rows and b.rows and a.rows != b.rows):
        return False
    if any(op.product or isinstance(op.action, seg.SegPartition) for op in (first, second)):
        return False
    match first.action, second.action:
        case seg.SegRed() as x, seg.SegRed() as y:
            return x.segmented == y.segmented
        case seg.SegScan() as x, seg.SegScan() as y:
            return (x.segmented, x.exclusive) == (y.segmented, y.exclusive)
    return first.action is None or second.action is None


def _merge(first: seg.SegOp, second: seg.SegOp) -> seg.SegOp | None:
    """One operation for both, unless the second needs more of the first than its own position."""
    space = replace(first.space, rows=first.space.rows or second.space.rows)
    renaming: dict[Var, Atom] = {second.space.row: space.row, second.space.position: space.position}
    saved = {core.Index(save.output, space.position): save.value for save in first.saves}
    per_row = substitute(Body(second.per_row, ()), renaming).stmts
    per_element = _forward(substitute(Body(second.per_element, ()), renaming), saved).stmts

    def renamed(atom: Atom) -> Atom:
        return renaming.get(atom, atom) if isinstance(atom, Var) else atom

    saves = tuple(seg.Save(save.output, renamed(save.value)) for save in second.saves)
    action = second.action and replace(
        second.action, values=tuple(map(renamed, second.action.values))
    )
    if isinstance(action, seg.SegFilter | seg.SegScatter | seg.SegHist):
        action = replace(action, keep=renamed(action.keep))
    if isinstance(action, seg.SegScatter | seg.SegHist):
        action = replace(action, index=renamed(action.index))
    merged = seg.SegOp(
        space,
        first.per_row + per_row,
        first.per_element + per_element,
        first.saves + saves,
        _both(first.action, action),
        second.span,
        first.checks_sizes or second.checks_sizes,
    )
    made, consumed = set(first.outputs), set(merged.dests)
    return None if made & consumed or (made | consumed) & set(merged.inputs) else merged


def _forward(body: Body, saved: dict[core.Index, Atom]) -> Body:
    """Replaces loads of what has just been saved by the saved values."""

    def inner(code: Lambda) -> Lambda:
        return Lambda(code.params, _forward(code.body, saved))

    def forwarded(exp: core.Exp) -> core.Exp:
        if isinstance(exp, core.Index) and exp in saved:
            return core.Apply(Op.CAST, (saved[exp],))
        return rebuild(exp, lambda atom: atom, inner)

    return Body(tuple(replace(stmt, exp=forwarded(stmt.exp)) for stmt in body.stmts), body.results)


def _both(first: seg.Action | None, second: seg.Action | None) -> seg.Action | None:
    if not isinstance(first, seg.SegRed | seg.SegScan) or not isinstance(
        second, seg.SegRed | seg.SegScan
    ):
        return first or second
    a, b = first.monoid.operator, second.monoid.operator
    m, n = len(first.values), len(second.values)
    params = a.params[:m] + b.params[:n] + a.params[m:] + b.params[n:]
    body = Body(a.body.stmts + b.body.stmts, a.body.results + b.body.results)
    commutative = first.monoid.commutative and second.monoid.commutative
    monoid = Monoid(Lambda(params, body), first.monoid.neutral + second.monoid.neutral, commutative)
    outputs, values = first.outputs + second.outputs, first.values + second.values
    return replace(first, outputs=outputs, values=values, monoid=monoid)
