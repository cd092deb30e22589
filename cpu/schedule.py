"""The CPU's kernels for each segmented operation. `runtime.cpu` sizes and launches them."""

from collections.abc import Callable
from dataclasses import dataclass

from dpc.cpu.target import Target
from dpc.cpu.tiles import Chain, Step, Tile
from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel, Memory, Pack, Route
from dpc.gpu.operation import Operation
from dpc.gpu.warp import combiner, shuffle_all, warp_reduce, warp_scan
from dpc.lang import core
from dpc.lang.prims import LIBRARY_CALLS, Op, Prim
from dpc.lang.traverse import walk

# A scan or filter passes over its tile twice, so the tile's values should stay in the L2 cache.
_TILE_BYTES = 1 << 17
# With a loop in each element, even a few hundred elements are worth a thread.
_LOOPING_TILE = 256


@dataclass(frozen=True, slots=True)
class Schedule:
    """`main` runs once for each tile. If there are several, `finish` then joins their results."""

    tile: int
    main: Kernel
    finish: Kernel | None

    @property
    def kernels(self) -> list[Kernel]:
        return [self.main, self.finish] if self.finish else [self.main]


def schedule(op: seg.SegOp, target: Target) -> Schedule:
    action, exps = op.action, [stmt.exp for stmt in walk(op.per_element)]
    loops = any(isinstance(exp, core.For | core.While) for exp in exps)
    sizes = [
        atom.prim.size
        for atom in (*(s.value for s in op.saves), *(action.values if action else ()))
    ]
    size = _LOOPING_TILE if loops else _TILE_BYTES // max(4, sum(sizes))
    lanes = target.vector_bytes // max(4, *sizes, 0)
    if isinstance(action, seg.SegRed) and not action.monoid.commutative:
        lanes = 1  # Keeping the order across lanes costs more than it gains.
    if (
        isinstance(action, seg.SegScatter | seg.SegHist)
        and not loops
        and not any(map(_is_slow, exps))
    ):
        lanes = 1  # The writes are scalar anyway.
    tile, finish = (
        Tile(Builder(type(action).__name__ if action else "SegMap", lanes, lanes), op),
        None,
    )
    match action:
        case None:
            with tile.rows() as (_, start, stop):
                tile.elements(start, stop, lambda step: None)
        case seg.SegRed():
            _reduce(tile, action)
            finish = _finish_reduce(op, action)
        case seg.SegScan():
            _scan(tile, action)
        case seg.SegFilter():
            _filter(tile, action, size)
        case seg.SegScatter():
            _scatter(tile)
        case seg.SegHist():
            _hist(tile, action)
            finish = _finish_hist(op, action)
    return Schedule(size, tile.k.finish(), finish)


def _is_slow(exp: core.Exp) -> bool:
    return isinstance(exp, core.Apply) and (exp.op in LIBRARY_CALLS or exp.op is Op.SQRT)


def _partials(k: Builder, action: seg.SegRed) -> tuple[Memory, list[Memory]]:
    """For each tile, the row that is open at its end, and its share of that row's result."""
    open_rows = k.memory_param("open_rows", Prim.I64, True)
    return open_rows, [k.memory_param("partial", value.prim, True) for value in action.values]


def _reduce(tile: Tile, action: seg.SegRed) -> None:
    k, outputs = tile.k, tile.operation.outputs
    open_rows, partials = _partials(k, action)
    monoid = combiner(tile.operation, action.monoid)
    lanes = Cells(monoid.neutral)
    k.store_all(partials, tile.block, monoid.neutral)

    def add(step: Step) -> None:
        lanes.set(monoid.combine(lanes.get(), step.element.values))

    def conclude(row: Val, ends: Val) -> None:
        total = warp_reduce(k, lanes.get(), monoid)
        with k.when(ends):
            k.store_all(outputs, row, total)
        with k.otherwise():
            k.store_all(partials, tile.block, total)
        lanes.set(monoid.neutral)

    with tile.rows() as (row, start, stop):
        tile.elements(start, stop, add, monoid.neutral)
        if action.segmented:
            conclude(row, row < tile.open_row)
    is_last = tile.open_row.equals(tile.operation.row_count)
    if not action.segmented:
        conclude(k.const(0), is_last)
    k.store(open_rows, tile.block, tile.open_row if action.segmented else is_last.cast(Prim.I64))


def _finish_reduce(op: seg.SegOp, action: seg.SegRed) -> Kernel:
    """One block adds to each row what the tiles before the one where it ends have left."""
    k = Builder("FinishSegRed", 1, 1)
    operation, tiles = Operation(k, op), k.scalar_param(Prim.I64)
    open_rows, partials = _partials(k, action)
    monoid = combiner(operation, action.monoid)
    carried = Cells(k.load_all(partials, 0))
    with k.count(1, tiles) as tile:
        row, own = k.load(open_rows, tile - 1), k.load_all(partials, tile)
        with k.when(row < k.load(open_rows, tile)):
            whole = monoid.combine(carried.get(), k.load_all(operation.outputs, row))
            k.store_all(operation.outputs, row, whole)
            carried.set(own)
        with k.otherwise():
            carried.set(monoid.combine(carried.get(), own))
    return k.finish()


def _scan(tile: Tile, action: seg.SegScan) -> None:
    """Scans the tile by itself, then goes over its first row again with what came before."""
    k, operation, shift = tile.k, tile.operation, int(action.exclusive)
    chain = Chain(tile, [value.prim for value in action.values])
    monoid = combiner(operation, action.monoid)
    carry = Cells(monoid.neutral)

    def scan(step: Step) -> None:
        local = warp_scan(k, step.element.values, monoid)
        tile.write(
            operation.outputs, step.start, monoid.combine(carry.get(), local), step.present, shift
        )
        carry.set(monoid.combine(carry.get(), shuffle_all(k, Route.INDEX, local, k.lanes - 1)))

    with tile.rows() as (row, start, stop):
        tile.elements(start, stop, scan, monoid.neutral)
        if action.segmented:
            carry.set((row < tile.open_row).choose_all(monoid.neutral, carry.get()))
    fresh, first_stop = k.const(False, Prim.BOOL), tile.stop
    if action.segmented:
        fresh = tile.first_row < tile.open_row
        first_stop = operation.row_start((tile.first_row + 1).min(operation.row_count)).min(
            tile.stop
        )
    with chain.received(monoid.neutral) as before:
        chain.publish(monoid.combine(fresh.choose_all(monoid.neutral, before), carry.get()))

        def add_before(index: Val) -> None:
            own = k.load_all(operation.outputs, index + shift)
            k.store_all(operation.outputs, index + shift, monoid.combine(before, own))

        with k.when(tile.block > 0):
            tile.each(tile.start, first_stop, add_before)
        if action.exclusive:
            with k.when(tile.block.equals(0)):
                k.store_all(operation.outputs, 0, monoid.neutral)


def _filter(tile: Tile, action: seg.SegFilter, size: int) -> None:
    """Packs the tile on the stack, and copies it out once its place is known."""
    k, operation = tile.k, tile.operation
    chain, offsets = Chain(tile, [Prim.I64]), operation.buffer(action.offsets)
    packed = [k.shared("packed", value.prim, size + k.lanes) for value in action.values]
    count = Cell(k.const(0))

    def pack(step: Step) -> None:
        lanes = k.ballot(step.element.keep)
        for memory, value in zip(packed, step.element.values, strict=True):
            k.emit(Pack(memory, count.get().operand, value.operand, lanes.operand))
        count.set(count.get() + k.compute(Op.POPC, lanes).cast(Prim.I64))

    with tile.rows() as (row, start, stop):
        tile.elements(start, stop, pack)
        if action.segmented:
            with k.when(row < tile.open_row):
                k.store(offsets, row + 1, count.get())
    with chain.received([k.const(0)]) as (before,):
        chain.publish([before + count.get()])
        tile.each(
            k.const(0),
            count.get(),
            lambda i: k.store_all(operation.outputs, before + i, k.load_all(packed, i)),
        )
        with k.when(tile.block.equals(0)):
            k.store(offsets, 0, 0)
        if action.segmented:
            tile.each(
                tile.first_row + 1,
                tile.open_row + 1,
                lambda i: k.store(offsets, i, before + k.load(offsets, i)),
            )
        else:
            with k.when(tile.open_row.equals(operation.row_count)):
                k.store(offsets, 1, before + count.get())


def _writes(tile: Tile, write: Callable[[Val, list[Val]], None]) -> None:
    """The lanes take turns, since two of them may hit one element."""
    k = tile.k

    def in_turn(step: Step) -> None:
        element = step.element
        for lane in range(k.lanes):
            keep, index, *values = shuffle_all(
                k, Route.INDEX, [element.keep, element.index, *element.values], lane
            )
            with k.when(keep):
                write(index, values)

    with tile.rows() as (_, start, stop):
        tile.elements(start, stop, in_turn)


def _scatter(tile: Tile) -> None:
    _writes(tile, lambda index, values: tile.k.store_all(tile.operation.outputs, index, values))


def _copies(k: Builder, action: seg.SegHist) -> tuple[Val, list[Memory]]:
    """A histogram for each block, a stride apart. With a stride of 0 they are the outputs."""
    stride = k.scalar_param(Prim.I64)
    return stride, [k.memory_param("copies", value.prim, True) for value in action.values]


def _hist(tile: Tile, action: seg.SegHist) -> None:
    k = tile.k
    stride, copies = _copies(k, action)
    monoid, own = combiner(tile.operation, action.monoid), tile.block * stride
    tile.each(own, own + stride, lambda index: k.store_all(copies, index, monoid.neutral))

    def add(index: Val, values: list[Val]) -> None:
        k.store_all(copies, own + index, monoid.combine(k.load_all(copies, own + index), values))

    _writes(tile, add)


def _finish_hist(op: seg.SegOp, action: seg.SegHist) -> Kernel:
    """Each block adds every copy, in order, to its share of the bins."""
    k = Builder("FinishSegHist", 1, 1)
    operation, count = Operation(k, op), k.scalar_param(Prim.I64)
    stride, copies = _copies(k, action)
    monoid, bins = combiner(operation, action.monoid), operation.scalar(action.bins)
    share = bins // k.locate(Coordinate.BLOCKS, Prim.I64) + 1
    first = k.locate(Coordinate.BLOCK, Prim.I64) * share
    with k.count(0, count) as copy, k.count(first, (first + share).min(bins)) as bin:
        so_far = k.load_all(operation.outputs, bin)
        k.store_all(
            operation.outputs, bin, monoid.combine(so_far, k.load_all(copies, copy * stride + bin))
        )
    return k.finish()
