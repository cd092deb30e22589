"""Prefetches for gathers whose indices are read in order, as in `x[columns[position]]`.

Between two gathers a vector kernel has so many instructions that the processor cannot look far
enough ahead to overlap their cache misses. So the kernel itself reads the indices further on.
"""

from dataclasses import replace

from dpc.gpu import kernel as ir
from dpc.gpu.traverse import map_nested
from dpc.gpu.uniformity import Spread, Uniformity
from dpc.lang.prims import Op

# In elements. On sparse products with rows of 4, this beat 32 and 128, and matched 256.
_DISTANCE = 64


def prefetch_gathers(kernel: ir.Kernel) -> ir.Kernel:
    uniformity = Uniformity(kernel)
    definitions: dict[ir.Operand, ir.Stmt] = {
        stmt.target: stmt for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Compute | ir.Load)
    }

    def indices_of(gather: ir.Load) -> ir.Load | None:
        source = definitions.get(gather.index)
        if isinstance(source, ir.Compute) and source.op is Op.CAST:
            source = definitions.get(source.args[0])
        if not isinstance(source, ir.Load) or source.memory.writable:
            return None
        in_order = uniformity.of(source.index) is Spread.CONSECUTIVE
        return source if in_order and source.memory.prim.is_integer else None

    def rewrite(code: ir.Code) -> ir.Code:
        result: list[ir.Stmt] = []
        for stmt in code:
            if isinstance(stmt, ir.Load) and (indices := indices_of(stmt)):
                result.append(ir.Prefetch(stmt.memory, indices.memory, indices.index, _DISTANCE))
            result.append(map_nested(stmt, rewrite))
        return tuple(result)

    return replace(kernel, body=rewrite(kernel.body))
