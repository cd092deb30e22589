"""Drops the launches, buffers and scalars that flattening emitted in case they were needed."""

from collections.abc import Sequence
from dataclasses import replace

from dpc.flatten import segmented as seg
from dpc.flatten.segmented import has_checks
from dpc.lang.core import Stmt, Var
from dpc.lang.traverse import used_by, variables


def prune(program: seg.HostProgram) -> seg.HostProgram:
    return seg.transform(program, lambda block: _prune_block(block, set()))


def _prune_block(block: seg.Block, live: set[Var]) -> seg.Block:
    live.update(variables(block.results))
    kept = []
    for old in reversed(block.stmts):
        if stmt := _needed(old, live):
            live.update(seg.needed_by(stmt))
            kept.append(stmt)
    return seg.Block(tuple(reversed(kept)), block.results)


def _needed(stmt: seg.HostStmt, live: set[Var]) -> seg.HostStmt | None:
    wanted = not live.isdisjoint(seg.defined_by(stmt))
    match stmt:
        case Stmt():
            return stmt if wanted or has_checks([stmt]) else None
        case seg.Allocate() | seg.Sort():
            return stmt if wanted else None
        case seg.SegOp():
            if wanted or not stmt.outputs:
                return _trim(stmt, live)
            return _trim(_row_checks(stmt), live) if stmt.checks_sizes else None
        case seg.PerLane():
            return seg.map_blocks(stmt, lambda block: _prune_block(block, set()))
    return seg.map_blocks(stmt, lambda block: _prune_block(block, live))


def _row_checks(op: seg.SegOp) -> seg.SegOp:
    rows = seg.Space(op.space.row_count, None, replace(op.space.row), op.space.row)
    return seg.SegOp(rows, (), op.per_row, (), None, op.span)


def _trim(op: seg.SegOp, live: set[Var]) -> seg.SegOp:
    op = replace(op, saves=tuple(save for save in op.saves if save.output in live))
    used = set(variables(op.element_results))
    per_element = _prune_scalar_code(op.per_element, used)
    return replace(op, per_element=per_element, per_row=_prune_scalar_code(op.per_row, used))


def _prune_scalar_code(stmts: Sequence[Stmt], used: set[Var]) -> tuple[Stmt, ...]:
    kept = []
    for stmt in reversed(stmts):
        if not used.isdisjoint(stmt.targets) or has_checks([stmt]):
            used.update(used_by(stmt.exp))
            kept.append(stmt)
    return tuple(reversed(kept))
