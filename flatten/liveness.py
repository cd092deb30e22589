"""Which variables of a host program are still needed, which says what may be updated in place."""

from collections.abc import Iterator

from dpc.flatten import segmented as seg
from dpc.lang.core import Var
from dpc.lang.traverse import variables


def with_liveness(block: seg.Block, outlive: set[Var]) -> Iterator[tuple[seg.HostStmt, set[Var]]]:
    """Each statement, and those of the variables that it uses or defines that are needed later."""
    needs = [seg.needed_by(stmt) for stmt in block.stmts]
    last_use = {var: number for number, needed in enumerate(needs) for var in needed}
    last_use |= dict.fromkeys([*outlive, *variables(block.results)], len(needs))
    for number, stmt in enumerate(block.stmts):
        own = [*needs[number], *seg.defined_by(stmt)]
        yield stmt, {var for var in own if last_use.get(var, number) > number}
