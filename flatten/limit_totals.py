"""Makes it an error for the lengths of ragged rows to add up to `MOST_LANES`.

Their offsets stop there. If no buffer is allocated for the rows, nothing else would notice, and
their lengths would be wrong. A check of the host keeps its operands alive and holds back fusion, so
this pass comes last.
"""

from dpc.flatten import segmented as seg
from dpc.flatten.core_writer import INDEX, Writer
from dpc.flatten.levels import MOST_LANES, TOO_MANY_LANES
from dpc.lang import core
from dpc.lang.core import Stmt
from dpc.lang.prims import Op, i64


def limit_totals(program: seg.HostProgram) -> seg.HostProgram:
    return seg.transform(program, _limit_block)


def _limit_block(block: seg.Block) -> seg.Block:
    """Checks a total where the host reads it anyway, as a read waits for the device."""
    reads = {s.exp for s in block.stmts if isinstance(s, Stmt) and isinstance(s.exp, core.Index)}
    totals: set[core.Index] = set()
    stmts: list[seg.HostStmt] = []

    def add(stmt: seg.HostStmt) -> None:
        stmts.append(stmt)
        match stmt:
            case seg.SegOp(action=seg.SegScan(outputs, exclusive=True)):
                for offsets in outputs:
                    totals.add(total := core.Index(offsets, stmt.space.total))
                    if total not in reads:
                        add(Stmt((core.Var("total", INDEX),), total, stmt.span))
            case Stmt(targets, core.Index() as read, span) if read in totals:
                w = Writer(span)
                fits = w.op(Op.LT, targets[0], i64(MOST_LANES))
                w.bind(core.Check((), fits, (TOO_MANY_LANES,)), [])
                stmts.extend(w.stmts)

    for stmt in block.stmts:
        add(seg.map_blocks(stmt, _limit_block))
    return seg.Block(tuple(stmts), block.results)
