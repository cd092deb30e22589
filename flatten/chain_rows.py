"""Chains operations that pass over the same rows one after another, as those of a softmax do.

Fusion cannot merge them, since each needs all of a row from the one before. But it needs only its
own row, so a back end can take a few rows at a time through the whole chain.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dpc.flatten import segmented as seg
from dpc.lang import core
from dpc.lang.core import Stmt, Var
from dpc.lang.traverse import used_by, variables, walk


def chain_rows(program: seg.HostProgram) -> seg.HostProgram:
    return seg.transform(program, _chain_block)


def _chain_block(block: seg.Block) -> seg.Block:
    # A lane has all its buffers to itself already.
    stmts = [
        stmt if isinstance(stmt, seg.PerLane) else seg.map_blocks(stmt, _chain_block)
        for stmt in block.stmts
    ]
    uses = Counter(var for stmt in stmts for var in seg.needed_by(stmt))
    uses.update(variables(block.results))
    chained: list[seg.HostStmt] = []
    ops: list[seg.SegOp] = []
    for stmt in stmts:
        if isinstance(stmt, Stmt) and _made_by(ops).keys().isdisjoint(used_by(stmt.exp)):
            chained.append(stmt)  # The host's own work can as well come before the chain.
        elif ops and isinstance(stmt, seg.SegOp) and (link := _link(ops, stmt)):
            ops.append(link)
        else:
            chained += _closed(ops, uses)
            ops = [stmt] if isinstance(stmt, seg.SegOp) and _is_row_by_row(stmt) else []
            chained += [] if ops else [stmt]
    return seg.Block((*chained, *_closed(ops, uses)), block.results)


def _is_row_by_row(op: seg.SegOp) -> bool:
    reduces_rows = isinstance(op.action, seg.SegRed) and op.action.segmented
    return bool(op.space.rows) and not op.product and (reduces_rows or not op.action)


def _made_by(ops: Sequence[seg.SegOp]) -> dict[Var, bool]:
    """Each output, and whether it has an element for each row rather than for each position."""
    made = {output: True for op in ops for output in op.outputs}
    return made | {save.output: False for op in ops if op.space.rows for save in op.saves}


def _link(ops: Sequence[seg.SegOp], op: seg.SegOp) -> seg.SegOp | None:
    """The operation as the next of a chain, if it can be."""
    first, space, made = ops[0].space, op.space, _made_by(ops)
    if (space.rows, space.total) == (first.rows, first.total) and _is_row_by_row(op):
        allowed = {var: space.row if by_row else space.position for var, by_row in made.items()}
    elif (space.rows, space.total, op.action) == (None, first.row_count, None):
        allowed = {var: space.position for var, by_row in made.items() if by_row}
    elif (space.rows, space.total, op.action) == (None, first.total, None) and not op.per_row:
        return _link(ops, replace(op, space=replace(space, rows=first.rows)))
    else:
        return None
    exps = [stmt.exp for stmt in walk(op.per_row + op.per_element)]
    loads = [exp for exp in exps if isinstance(exp, core.Index) and exp.array in made]
    shared = used_by(op.action.monoid) if isinstance(op.action, seg.SegRed) else []
    is_local = all(allowed.get(load.array) is load.index for load in loads)
    return op if loads and is_local and made.keys().isdisjoint(shared) else None


def _closed(ops: Sequence[seg.SegOp], uses: Counter[Var]) -> Iterator[seg.HostStmt]:
    """A chain pays only up to its last pass over the elements, and if there are two."""
    passes = [number for number, op in enumerate(ops) if op.space.rows]
    links = tuple(ops[: passes[-1] + 1]) if len(passes) > 1 else ()
    if links:
        inside = Counter(var for op in links for var in op.inputs)
        yield seg.RowChain(links, frozenset(v for v in _made_by(links) if uses[v] == inside[v]))
    yield from ops[len(links) :]
