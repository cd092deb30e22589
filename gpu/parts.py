"""For reductions with a thread for each regular row: cuts the rows in parts if they are too few."""

from collections.abc import Sequence
from dataclasses import replace

from dpc.flatten.segmented import Regular, SegOp, SegRed, Space
from dpc.gpu.plan import Argument, Device, Routine
from dpc.gpu.seg_red import Reduce
from dpc.gpu.shape import widest_shape
from dpc.gpu.size import Size
from dpc.gpu.tiling import Tiling
from dpc.lang.core import Index, Stmt, Type, Var
from dpc.lang.prims import Prim


class Parts:
    """A kernel writes part p of row r at `r * parts + p`. A usual reduction then joins them."""

    def __init__(self, op: SegOp, action: SegRed) -> None:
        self._op, self._outputs = op, action.outputs
        self.rows = Size.of(op.space.row_count, op.parameters)
        self._total, self._parts = (Var(name, Type(Prim.I64)) for name in ("total", "parts"))
        self._partials = [replace(output, name="partials") for output in action.outputs]
        values = tuple(Var("partial", Type(output.prim)) for output in action.outputs)
        row, position = op.space.row, op.space.position
        space = Space(self._total, Regular(op.space.row_count, self._parts), row, position)
        pairs = zip(values, self._partials, strict=True)
        loads = tuple(Stmt((value,), Index(array, position), op.span) for value, array in pairs)
        action = replace(action, values=values)
        join = SegOp(space, (), loads, (), action, op.span)
        self._join = Reduce(Tiling(join, widest_shape(join)), action)
        self.routines = self._join.routines

    def launch(
        self, device: Device, routine: Routine, blocks: int, args: Sequence[Argument], parts: int
    ) -> None:
        """After the operation's parameters, the kernel takes the number of parts."""
        if parts == 1:
            return routine.launch(device, blocks, *args, parts)
        given, total = dict(zip(self._op.parameters, args, strict=True)), self.rows(args) * parts
        partials = [device.allocate(output.prim, total) for output in self._outputs]
        redirected = given | dict(zip(self._outputs, partials, strict=True))
        routine.launch(device, blocks, *redirected.values(), parts)
        given |= {self._total: total, self._parts: parts}
        given.update(zip(self._partials, partials, strict=True))
        tiling = self._join.tiling
        self._join.launch(device, tiling.cut(device, [given[v] for v in tiling.op.parameters]))
