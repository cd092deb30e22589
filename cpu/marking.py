"""A scatter of one value, as a search makes to mark what it has found."""

from dpc.flatten import segmented as seg
from dpc.gpu.block import Values
from dpc.gpu.builder import Cell
from dpc.gpu.kernel import Extent
from dpc.gpu.sweep import Sweep
from dpc.lang.core import Var
from dpc.lang.prims import Prim

_CROWDED = 4  # Writes for each element, from which on a branch around them can be predicted.


def marks(op: seg.SegOp) -> bool:
    if not isinstance(op.action, seg.SegScatter):
        return False
    (value,) = op.action.values
    return not value.prim.is_float and (not isinstance(value, Var) or value in op.inputs)


class Marking(Sweep):
    """Looks before it writes. Threads that write the same lines pass them back and forth."""

    def scatter(self, action: seg.SegScatter, in_order: bool = False) -> None:
        k, place = self._k, self._code.places[action.outputs[0]]
        size = k.define(Prim.I64, lambda target: Extent(target, place.memory))
        is_crowded = self._operation.total // _CROWDED > size

        def mark(write: Values) -> None:
            index, value = write
            is_new = Cell(k.const(True, Prim.BOOL))
            with k.when(is_crowded):
                is_new.set(place.load(index).differs(value))
            with k.when(is_new.get()):
                place.store(index, value)

        self._update(mark, in_order or not self._team.spills)
