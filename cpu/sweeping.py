"""Chooses how a CPU's kernel sweeps an operation: with how many lanes, and in which manner."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from dpc.cpu.flat_sweep import FlatSweep, Heads
from dpc.cpu.row_totals import RowTotals
from dpc.cpu.target import Target
from dpc.flatten import segmented as seg
from dpc.gpu.access import Access, is_costly
from dpc.gpu.block import Values
from dpc.gpu.builder import Cells
from dpc.gpu.operation import Operation
from dpc.gpu.row_use import RowUse, is_segmented, row_use, row_variables
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import Stretch, Sweep, by_position
from dpc.gpu.team import Team
from dpc.gpu.words import word_count
from dpc.lang.core import Index, Stmt, Type, Var

_MOST_LANES = 16
_LOOPING_TILE = 512  # With a loop in each element, even so few are worth a thread.
_STACK_TILES = 12  # All that a block keeps on the stack is at most this many times a tile's bytes.
_MOST_ROW_WORDS = 8
# A tile is swept flat if its mean row is shorter than this. A row's ends cannot be streamed.
_SHORT_ROW, _SHORT_STREAMED_ROW = 32, 512
_SCALAR_UPDATE_STMTS = 8
_MOST_SHUFFLED_BYTES = 16  # A reduction of 25-byte records took 1.4 times as long in vectors.


def _widths(op: seg.SegOp) -> list[int]:
    values = [*(save.value for save in op.saves), *(op.action.values if op.action else ())]
    return [value.prim.size for value in values]


def lanes_for(ops: Sequence[seg.SegOp], target: Target) -> int:
    if not any(_is_worth_vectors(op, target) for op in ops):
        return 1
    lanes = target.vector_bytes // max([4, *(width for op in ops for width in _widths(op))])
    if any(row_use(op) is not RowUse.NONE for op in ops):
        lanes = max(lanes, min(8, target.vector_bytes // 4))  # Most short rows then take one step.
    return min(_MOST_LANES, 2 * lanes) if all(map(_waits_for_itself, ops)) else lanes


def _is_worth_vectors(op: seg.SegOp, target: Target) -> bool:
    """Where lanes have to go one by one anyway, vectors pay only if there is other work."""
    action, access = op.action, Access(op)
    if access.searches and target.register_bytes < 64:
        return False
    if isinstance(action, seg.SegRed) and not action.monoid.commutative:
        # Going one by one, the end of each ragged row is a branch that cannot be predicted.
        has_rows = row_use(op) is RowUse.RAGGED
        return is_costly(op) or (has_rows and sum(_widths(op)) <= _MOST_SHUFFLED_BYTES)
    if not isinstance(action, seg.SegScatter | seg.SegHist):
        return True
    is_busy = is_costly(op) or len(op.per_element) > _SCALAR_UPDATE_STMTS
    return is_busy or row_use(op) is not RowUse.NONE or access.writes_in_order


def _waits_for_itself(op: seg.SegOp) -> bool:
    """Whether each instruction needs the one before, so two registers' worth take no longer."""
    totals = isinstance(op.action, seg.SegRed) and op.action.monoid.commutative
    return seg.has_loops(op.per_element) or (not op.space.rows and (totals or is_costly(op)))


def tile_size(ops: Sequence[seg.SegOp], target: Target) -> int:
    """In items. A tile is passed over several times, so its values should stay in the L2 cache."""
    widest = max(4, *(sum(_widths(op)) for op in ops))
    on_stack = sum(1 + 2 * sum(_widths(op)) + 4 * _row_words(op) * sweeps_flat(op) for op in ops)
    size = min(2 * target.tile_bytes // widest, _STACK_TILES * target.tile_bytes // on_stack)
    looping = any(seg.has_loops(op.per_element + op.per_row) for op in ops)
    return max(_MOST_LANES, min(size, _LOOPING_TILE) if looping else size) & -_MOST_LANES


def _row_words(op: seg.SegOp) -> int:
    return sum(word_count(var.prim) for var in row_variables(op))


def sweeps_flat(op: seg.SegOp) -> bool:
    """Whether a tile of short rows is better off with vectors that span them."""
    access = Access(op)
    # Row by row, a load that starts afresh in each row is no gather.
    is_plain = access.by_row <= is_costly(op) and not access.writes_in_order
    return row_use(op) is not RowUse.NONE and is_plain and _row_words(op) <= _MOST_ROW_WORDS


def streamable(op: seg.SegOp, lanes: int) -> list[Var]:
    """The outputs that are written in whole vectors, in order."""
    if lanes == 1 or (row_use(op) is not RowUse.NONE and not sweeps_flat(op)):
        return []
    reduces_rows = isinstance(op.action, seg.SegRed) and op.action.segmented
    packs = isinstance(op.action, seg.SegFilter)
    return by_position(op) + list(
        op.action.outputs if op.action and (reduces_rows or packs) else ()
    )


class Sweeper:
    """Sweeps operations over one stretch, flat if it has at most `size` elements in short rows."""

    def __init__(
        self, team: Team, stretch: Stretch, size: int | None, streams: Collection[Var] = ()
    ) -> None:
        self.team, self.stretch, self._size, self.streams = team, stretch, size, streams
        self._heads: Heads | None = None

    def sweep(
        self, operation: Operation, run: Callable[[Sweep], Values | None], blank: Values = ()
    ) -> Values:
        """Gives what `run` does, which has the types of `blank`."""
        k, team, stretch, op = self.team.k, self.team, self.stretch, operation.op
        if op.space.rows and row_use(op) is RowUse.NONE:
            zero, rowless = k.const(0), replace(op, space=replace(op.space, rows=None))
            one_row = Stretch(zero, zero, zero + 1, stretch.start, stretch.stop)
            return (
                run(Sweep(team, Operation(k, rowless, operation.code), one_row, self.streams)) or ()
            )
        if not self._size or k.lanes == 1 or not sweeps_flat(op):
            return run(Sweep(team, operation, stretch, self.streams)) or ()
        streamed = any(output in self.streams for output in by_position(op))
        rows = stretch.open_row - stretch.first_row
        short = stretch.stop - stretch.start < rows * (
            _SHORT_STREAMED_ROW if streamed else _SHORT_ROW
        )
        results = Cells(blank)
        self._heads = self._heads or Heads(team, stretch, self._size)
        with k.when(short):
            self._heads.mark(operation)
            results.set(run(FlatSweep(team, operation, self._heads, self.streams)) or ())
        with k.otherwise():
            results.set(run(Sweep(team, operation, stretch, self.streams)) or ())
        return results.get()

    def reduce(self, operation: Operation) -> Values:
        """Gives the total in the open row."""
        op, action = operation.op, operation.op.action
        assert isinstance(action, seg.SegRed)
        if not (self._size and self.team.size > 1 and totals_rows(op)):
            blank = operation.scalars(action.monoid.neutral)
            return self.sweep(operation, lambda sweep: sweep.reduce(action), blank)
        if (is_costly(op) or op.saves or Access(op).gathers) and sweeps_flat(op):
            return self.reduce(self.staged(operation))
        return RowTotals(self.team, operation, self.stretch, self.streams).reduce(action)

    def staged(self, operation: Operation) -> Operation:
        """Computes the elements onto the stack, in full vectors. Gives the action on those."""
        k, op, code = operation.k, operation.op, operation.code
        assert op.action and self._size
        saved = {save.value: save.output for save in op.saves if save.output not in self.streams}
        saves = list(op.saves)
        for value in (value for value in op.action.values if value not in saved):
            saved[value] = stage = Var("stage", Type(value.prim, (False,)))
            memory = k.shared("stage", value.prim, self._size)
            code.places[stage] = Place(memory, k.const(0) - self.stretch.start)
            saves.append(seg.Save(stage, value))
        self.sweep(Operation(k, replace(op, saves=tuple(saves), action=None), code), Sweep.map)
        values = tuple(Var("staged", Type(value.prim)) for value in op.action.values)
        loads = tuple(
            Stmt((new,), Index(saved[old], op.space.position), op.span)
            for new, old in zip(values, op.action.values, strict=True)
        )
        action = replace(op.action, values=values)
        return Operation(k, seg.SegOp(op.space, (), loads, (), action, op.span), code)


def totals_rows(op: seg.SegOp) -> bool:
    action = op.action
    return isinstance(action, seg.SegRed) and is_segmented(op) and action.monoid.commutative
