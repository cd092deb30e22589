"""Turns small branches into selects, where both arms are safe to run in every thread.

Every scalar operation is total, so an arm is safe if it only computes and assigns. One that touches
memory, checks, loops or holds a collective keeps its guard, which the CPU makes a mask.
"""

from dataclasses import replace

from dpc.gpu import kernel as ir
from dpc.gpu.traverse import map_nested
from dpc.lang.prims import LIBRARY_CALLS, Op

# A warp whose lanes disagree runs both arms anyway. This limits the loss where they agree.
_MOST_OPERATIONS = 16
_SLOW = LIBRARY_CALLS | {Op.DIV, Op.MOD, Op.QUOT, Op.REM, Op.POW, Op.SQRT}


def use_selects(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=_rewrite(kernel.body))


def _rewrite(code: ir.Code) -> ir.Code:
    result: list[ir.Stmt] = []
    for stmt in (map_nested(stmt, _rewrite) for stmt in code):
        if isinstance(stmt, ir.If) and _may_speculate(stmt.then + stmt.otherwise):
            result += _without_branch(stmt)
        else:
            result.append(stmt)
    return tuple(result)


def _may_speculate(code: ir.Code) -> bool:
    if not all(isinstance(stmt, ir.Local) for stmt in code):
        return False
    ops = [stmt.op for stmt in code if isinstance(stmt, ir.Compute)]
    writes = sum(isinstance(stmt, ir.Write) for stmt in code)
    return len(ops) + writes <= _MOST_OPERATIONS and _SLOW.isdisjoint(ops)


def _without_branch(branch: ir.If) -> list[ir.Stmt]:
    """Each arm works on its own copies of the variables that either of them writes."""
    both = branch.then + branch.otherwise
    inner = {stmt.variable for stmt in both if isinstance(stmt, ir.Declare)}
    written = dict.fromkeys(
        stmt.variable for stmt in both if isinstance(stmt, ir.Write) and stmt.variable not in inner
    )
    before = {variable: ir.Value(variable.prim) for variable in written}
    code: list[ir.Stmt] = [ir.Read(value, variable) for variable, value in before.items()]

    def run(arm: ir.Code) -> dict[ir.Variable, ir.Operand]:
        latest: dict[ir.Variable, ir.Operand] = dict(before)
        for stmt in arm:
            match stmt:
                case ir.Write(variable, value) if variable in latest:
                    latest[variable] = value
                case ir.Read(target, variable) if variable in latest:
                    code.append(ir.Compute(target, Op.CAST, (latest[variable],)))
                case _:
                    code.append(stmt)
        return latest

    if_true, if_false = run(branch.then), run(branch.otherwise)
    for variable in written:
        args = branch.condition, if_true[variable], if_false[variable]
        chosen = ir.Value(variable.prim)
        code += ir.Compute(chosen, Op.SELECT, args), ir.Write(variable, chosen)
    return code
