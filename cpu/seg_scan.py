"""Scans and filters, which read memory once: a tile waits in its cache for the one before it."""

from dataclasses import replace

from dpc.cpu.sweeping import Sweeper
from dpc.cpu.tiles import Chain, block_number
from dpc.flatten import segmented as seg
from dpc.gpu.access import Access, is_costly
from dpc.gpu.builder import Val
from dpc.gpu.operation import Operation
from dpc.gpu.row_use import RowUse, is_segmented, row_use
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import Step, Sweep, each, steps
from dpc.gpu.warp import combiner
from dpc.lang.prims import Prim


def scan_tile(sweeper: Sweeper, operation: Operation) -> None:
    """Totals what the next tile needs, which with short rows is next to nothing, and then scans."""
    k, stretch, op, access = operation.k, sweeper.stretch, operation.op, Access(operation.op)
    spans_rows = row_use(op) is not RowUse.NONE and not is_segmented(op)
    if is_costly(op) or access.gathers or access.by_row or spans_rows:
        operation = sweeper.staged(operation)
    action = operation.op.action
    assert isinstance(action, seg.SegScan)
    chain = Chain(k, [value.prim for value in action.values])
    monoid, last = combiner(operation, action.monoid), stretch
    is_first, goes_through = block_number(k).equals(0), k.const(True, Prim.BOOL)
    if action.segmented:
        start = operation.row_start(stretch.open_row).max(stretch.start)
        last = replace(stretch, first_row=stretch.open_row, start=start)
        is_first = operation.row_start(stretch.first_row).equals(stretch.start)
        goes_through = stretch.first_row.equals(stretch.open_row)
    unsaved = Operation(k, replace(operation.op, saves=()), operation.code)
    totalling = seg.SegRed((), action.values, action.monoid, segmented=False)
    total = Sweeper(sweeper.team, last, None).sweep(unsaved, lambda s: s.reduce(totalling))
    with k.when(~goes_through):
        chain.publish(total)
    before = chain.receive(monoid.neutral, is_first)
    with k.when(goes_through):
        chain.publish(monoid.combine(before, total))

    def scan(sweep: Sweep) -> None:
        # While it writes, it fetches its next tile. That took a third off a prefix sum.
        sweep.ahead = chain.threads * (stretch.stop - stretch.start)
        sweep.scan(action, before)

    sweeper.sweep(operation, scan)
    if action.exclusive:
        with k.when(is_first):
            k.store_all(operation.outputs, 0, monoid.neutral)


def filter_tile(sweeper: Sweeper, operation: Operation, size: int) -> None:
    """Packs the tile on the stack, and copies it out once its place is known."""
    k, team, stretch = operation.k, sweeper.team, sweeper.stretch
    action = operation.op.action
    assert isinstance(action, seg.SegFilter)
    chain, offsets = Chain(k, [Prim.I64]), operation.buffer(action.offsets)
    packed = [Place(k.shared("packed", value.prim, size + k.lanes)) for value in action.values]
    (count,) = sweeper.sweep(operation, lambda s: [s.filter(action, packed)], [k.const(0)])
    is_first = block_number(k).equals(0)
    (before,) = chain.receive([k.const(0)], is_first)
    chain.publish([before + count])

    def copy_out(step: Step) -> None:
        with step.guard(k):
            index = step.start + team.rank
            for output, place in zip(action.outputs, packed, strict=True):
                streaming = output in sweeper.streams and step.present is None
                operation.code.places[output].store(index, place.load(index - before), streaming)

    def add_before(row: Val) -> None:
        k.store(offsets, row + 1, before + k.load(offsets, row + 1))

    steps(team, before, before + count, copy_out, aligned=bool(sweeper.streams))
    with k.when(is_first):
        k.store(offsets, 0, 0)
    if action.segmented:
        each(team, stretch.first_row, stretch.open_row, add_before)
    else:
        with k.when(stretch.open_row.equals(operation.row_count)):
            k.store(offsets, 1, before + count)
