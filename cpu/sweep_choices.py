"""Chooses how a CPU's kernel sweeps an operation: its lanes, its tile, and the manner."""

from collections.abc import Sequence
from dataclasses import replace

from dpc.cpu.target import Target
from dpc.flatten import segmented as seg
from dpc.gpu.access import Access, is_costly
from dpc.gpu.row_use import RowUse, is_segmented, row_use, row_variables
from dpc.gpu.sweep import by_position
from dpc.gpu.words import word_count
from dpc.lang.core import Body, Index, Var
from dpc.lang.traverse import free_in

_MOST_LANES = 16
_LOOPING_TILE = 512  # With a loop in each element, even so few are worth a thread.
_STACK_TILES = 12  # All that a block keeps on the stack is at most this many times a tile's bytes.
_MOST_ROW_WORDS = 8
_SCALAR_UPDATE_STMTS = 8
_MOST_HANDED_BYTES = 8  # For each element, from the rows to the gathers.
_MOST_SHUFFLED_BYTES = 16  # A reduction of 25-byte records took 1.4 times as long in vectors.


def _widths(op: seg.SegOp) -> list[int]:
    values = [*(save.value for save in op.saves), *(op.action.values if op.action else ())]
    return [value.prim.size for value in values]


def lanes_for(ops: Sequence[seg.SegOp], target: Target) -> int:
    if not any(_is_worth_vectors(op, target) for op in ops):
        return 1
    lanes = target.vector_bytes // max([4, *(width for op in ops for width in _widths(op))])
    if any(map(_moves_lanes, ops)):
        lanes = max(lanes, min(8, target.vector_bytes // 4))
    return min(_MOST_LANES, 2 * lanes) if all(map(_waits_for_itself, ops)) else lanes


def _moves_lanes(op: seg.SegOp) -> bool:
    """Then a step has a cost of its own, and with eight lanes most short rows take only one."""
    return row_use(op) is not RowUse.NONE or isinstance(op.action, seg.SegScan | seg.SegFilter)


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
    on_stack = sum(map(_stack_bytes, ops))
    size = min(2 * target.tile_bytes // widest, _STACK_TILES * target.tile_bytes // on_stack)
    looping = any(seg.has_loops(op.per_element + op.per_row) for op in ops)
    return max(_MOST_LANES, min(size, _LOOPING_TILE) if looping else size) & -_MOST_LANES


def _stack_bytes(op: seg.SegOp) -> int:
    """For each item: a head, its values staged and scanned, and the variables of a row."""
    by_row = (
        4 * _row_words(op) if sweeps_flat(op) else _MOST_HANDED_BYTES * bool(before_gathers(op))
    )
    return 1 + 2 * sum(_widths(op)) + by_row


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


def totals_rows(op: seg.SegOp) -> bool:
    action = op.action
    return isinstance(action, seg.SegRed) and is_segmented(op) and action.monoid.commutative


def before_gathers(op: seg.SegOp) -> int:
    """How many statements load from each row's own place, if only gathers come after them.

    A graph's search does that. Its cache misses overlap far better in full vectors.
    """
    access = Access(op)
    if not (access.by_row and access.gathers) or access.writes_in_order:
        return 0
    for count, stmt in enumerate(op.per_element, start=1):
        handed = handed_over(op, count) if isinstance(stmt.exp, Index) else None
        if handed is None or not set(row_variables(op)).isdisjoint(handed):
            continue
        if sum(var.prim.size for var in handed) <= _MOST_HANDED_BYTES:
            return 0 if Access(replace(op, per_element=op.per_element[:count])).gathers else count
    return 0


def handed_over(op: seg.SegOp, count: int) -> list[Var]:
    """What the rest of an element's code takes from its row and from its first statements."""
    bound = {op.space.row, *(v for s in op.per_row + op.per_element[:count] for v in s.targets)}
    return [v for v in free_in(Body(op.per_element[count:], op.element_results)) if v in bound]
