"""A PerLane as one kernel, in which each team runs the host program of one lane after another.

The kernel takes the operation's parameters, then the most elements that an operation inside a loop
may have, the most that any other may have, the size of a team's arena, and the arenas by type.
"""

from collections.abc import Sequence

from dpc.flatten import segmented as seg
from dpc.gpu.arena import Arena, Region
from dpc.gpu.builder import Val
from dpc.gpu.lane_sizing import Sizing
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.size import Size
from dpc.gpu.sweep import Sweep
from dpc.gpu.team import Team
from dpc.gpu.team_host import Sweeping, TeamHost, scratch_buffers
from dpc.lang.core import Atom, Var
from dpc.lang.prims import Const, Prim


def _scratch(op: seg.PerLane) -> list[Var]:
    return scratch_buffers(op.body, op.body.results)


def arena_prims(op: seg.PerLane) -> list[Prim]:
    return list(dict.fromkeys(var.prim for var in _scratch(op)))


def sizing_of(op: seg.PerLane) -> Sizing:
    def totals(block: seg.Block) -> list[Atom]:
        return [stmt.space.total for stmt in seg.walk(block) if isinstance(stmt, seg.SegOp)]

    def known(atoms: Sequence[Atom]) -> tuple[Size, ...]:
        outside = [atom for atom in atoms if isinstance(atom, Const) or atom in op.inputs]
        return tuple(Size.of(atom, op.parameters) for atom in outside)

    steps = [stmt.step for stmt in seg.walk(op.body) if isinstance(stmt, seg.Repeat)]
    looped = [total for step in steps for total in totals(step)]
    main, slots = looped or totals(op.body), [var.prim for var in _scratch(op)]
    return Sizing(
        lanes=Size.of(op.count, op.parameters),
        room=Size.of(op.room, op.parameters),
        buffers=tuple(place for place, var in enumerate(op.parameters) if var.type.rank),
        totals=known(totals(op.body)),
        looped=known(looped),
        all_known=len(known(main)) == len(main),
        insists=op.insists,
        prims=tuple(arena_prims(op)),
        slots=max(map(slots.count, slots), default=0),
    )


class LaneProgram:
    """`number` is the team's among all the kernel's teams."""

    def __init__(self, team: Team, op: seg.PerLane, number: Val, sweep: Sweeping = Sweep) -> None:
        k, self._team, self._op, self._code = team.k, team, op, ScalarCode(team.k)
        self._code.declare(op.parameters, op.outputs)
        self.count = self._code.scalar(op.count)
        loop_limit, self._limit, size = (k.scalar_param(Prim.I64) for _ in range(3))
        regions = {
            prim: Region(k.memory_param("arena", prim, True), number * size, (number + 1) * size)
            for prim in arena_prims(op)
        }
        arena = Arena(team, regions, op.span)
        self._host = TeamHost(arena, self._code, op.body, _scratch(op), loop_limit, sweep)

    def run(self, lane: Val) -> None:
        self._code.bind([self._op.lane], [lane])
        with self._team.unless_failed():
            self._host.run(self._op.body, set(), self._limit, lambda: None)
