"""A PerLane on the CPU, where each thread runs one lane after another, in an arena of its own."""

from dpc.cpu.row_totals import RowTotals
from dpc.cpu.sweep_choices import lanes_for, totals_rows
from dpc.cpu.target import RUNS_PER_THREAD, Target
from dpc.cpu.tiles import block_number, start_kernel
from dpc.flatten import segmented as seg
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.lane_program import LaneProgram
from dpc.gpu.operation import Operation
from dpc.gpu.sweep import Sweep
from dpc.gpu.team import Team
from dpc.lang.prims import Prim


def lane_kernel(op: seg.PerLane, target: Target) -> Kernel:
    """A block for each thread."""
    ops = [stmt for stmt in seg.walk(op.body) if isinstance(stmt, seg.SegOp)]
    lanes = 1 if op.teams == (seg.Version.THREAD,) else lanes_for(ops, target)
    team = start_kernel("PerLane", lanes, unrolls=4)
    k = team.k
    block, blocks = block_number(k), k.locate(Coordinate.BLOCKS, Prim.I64)
    program = LaneProgram(team, op, block, sweep_alone)
    run = program.count // (blocks * RUNS_PER_THREAD) + 1
    with (
        k.count(block * run, program.count, blocks * run) as first,
        k.count(first, (first + run).min(program.count)) as lane,
    ):
        k.poll()
        program.run(lane)
    return k.finish()


def sweep_alone(team: Team, operation: Operation) -> Sweep:
    return (RowTotals if team.size > 1 and totals_rows(operation.op) else Sweep)(team, operation)
