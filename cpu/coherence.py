"""Gives a branch on the position a way past its masks, for vectors whose lanes all agree.

A concatenation, a rotation or a stencil's edge compares the position with a bound. In all but one
vector of a row, the first and the last lane are then on the same side, which scalars can tell.
"""

from dataclasses import replace

from dpc.gpu import kernel as ir
from dpc.gpu.builder import Builder, Val
from dpc.gpu.traverse import clone, map_nested
from dpc.gpu.uniformity import Spread, Uniformity
from dpc.lang.prims import Op, Prim

_MOST_COPIED = 48  # Statements.


def unmask_coherent_branches(kernel: ir.Kernel) -> ir.Kernel:
    uniformity, k = Uniformity(kernel), Builder(kernel.name, kernel.threads, kernel.lanes)
    bounds = {
        stmt.target: stmt.args
        for stmt in ir.walk(kernel.body)
        if isinstance(stmt, ir.Compute) and stmt.op is Op.LT and stmt.args[0].prim is Prim.I64
        if tuple(map(uniformity.of, stmt.args)) == (Spread.CONSECUTIVE, Spread.UNIFORM)
    }

    def rewrite(code: ir.Code) -> ir.Code:
        """Takes code that all lanes run."""
        with k.nested() as result:
            for stmt in code:
                if not isinstance(stmt, ir.If | ir.Loop):
                    k.emit(stmt)
                elif uniformity.uniform(stmt.condition):
                    k.emit(map_nested(stmt, rewrite))
                elif isinstance(stmt, ir.If) and stmt.condition in bounds and _is_worth_it(stmt):
                    split(stmt, *(Val(k, arg) for arg in bounds[stmt.condition]))
                else:
                    k.emit(stmt)
        return tuple(result)

    def split(branch: ir.If, position: Val, bound: Val) -> None:
        first = k.shuffle(ir.Route.INDEX, position, 0)
        last = first + (k.lanes - 1)
        in_order = first < last
        beyond = in_order & (bound <= first)
        mixed = ir.If(beyond.operand, rewrite(branch.otherwise), clone((branch,)))
        k.emit(ir.If((in_order & (last < bound)).operand, rewrite(branch.then), (mixed,)))

    return replace(kernel, body=rewrite(kernel.body)) if bounds else kernel


def _is_worth_it(branch: ir.If) -> bool:
    stmts = list(ir.walk((branch,)))
    return len(stmts) <= _MOST_COPIED and any(isinstance(stmt, ir.Load) for stmt in stmts)
