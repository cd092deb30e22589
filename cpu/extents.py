"""Asks for the extent of each buffer that a kernel reads under a mask, other than by gathers.

A masked load does not start the hardware's prefetcher on all processors: summing short rows took
1.8 times as long on a Zen 3. Knowing the extent, the vector code can nearly always load it all.
"""

from collections.abc import Iterator
from dataclasses import replace

from dpc.gpu import kernel as ir
from dpc.gpu.uniformity import Spread, Uniformity
from dpc.lang.prims import Prim


def measure_masked_loads(kernel: ir.Kernel) -> ir.Kernel:
    uniformity = Uniformity(kernel)
    masked = {
        load.memory: None
        for load in _under_masks(kernel.body, uniformity)
        if isinstance(load, ir.Load) and uniformity.of(load.index) is not Spread.VARYING
    }
    reentries = [stmt for stmt in ir.walk(kernel.body) if isinstance(stmt, ir.Reenter)]
    masked |= {arg: None for stmt in reentries for arg in stmt.args if isinstance(arg, ir.Memory)}
    extents = [ir.Extent(ir.Value(Prim.I64), memory) for memory in masked if not memory.size]
    return replace(kernel, body=(*extents, *kernel.body))


def _under_masks(code: ir.Code, uniformity: Uniformity) -> Iterator[ir.Stmt]:
    for stmt in code:
        if isinstance(stmt, ir.If | ir.Loop) and not uniformity.uniform(stmt.condition):
            yield from ir.walk(ir.nested_code(stmt))
        else:
            yield from _under_masks(ir.nested_code(stmt), uniformity)
