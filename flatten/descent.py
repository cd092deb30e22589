"""Finds the recursions that a thread can run to the end by itself, inside one kernel.

The host pays microseconds for each call, and a lifted call passes over all lanes at each depth.
Once there are lanes enough for the threads, or the work is small, native calls are far cheaper.
"""

from dataclasses import dataclass

from dpc.flatten import segmented as seg
from dpc.lang.errors import Span


@dataclass(frozen=True)
class Descent:
    """A call of `entry`, which a back end may make in place of the host.

    `callees` has, for the name of each procedure that may be invoked, what to run for one lane.
    """

    name: str
    entry: seg.Procedure
    callees: dict[str, seg.Procedure]
    span: Span

    @property
    def is_lifted(self) -> bool:
        return self.entry.alone != self.name


def descent(program: seg.HostProgram, name: str) -> Descent | None:
    entry, spans, pending = program.procedures[name], [], [name]
    callees: dict[str, seg.Procedure] = {}
    while pending:
        if (called := pending.pop()) in callees:
            continue
        alone = program.procedures[called].alone
        if not alone or not _fits_a_kernel(callee := program.procedures[alone]):
            return None
        callees[called] = callee
        calls = [stmt for stmt in seg.walk(callee.body) if isinstance(stmt, seg.Invoke)]
        spans += [c.span for c in calls if program.procedures[c.procedure].alone == entry.alone]
        pending += [call.procedure for call in calls]
    return Descent(name, entry, callees, spans[0]) if spans else None


def _fits_a_kernel(procedure: seg.Procedure) -> bool:
    """An argument is not in the arena, so it cannot be handed on without a copy of it all."""
    foreign = {var for var in procedure.params if var.type.rank}
    actions = [s.action if isinstance(s, seg.SegOp) else s for s in seg.walk(procedure.body)]
    has_own_kernels = any(isinstance(action, seg.Sort | seg.SegPartition) for action in actions)
    return not has_own_kernels and foreign.isdisjoint(seg.handed_on(procedure.body))
