"""The CPU's kernels. Each sweeps one tile as if it were alone, and then joins it to the others."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpc.cpu.prefetch import prefetch_gathers
from dpc.cpu.staging import is_costly, split
from dpc.cpu.target import Target
from dpc.cpu.tiles import Chain, Tile, team_of
from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel, Memory
from dpc.gpu.lane_program import LaneProgram
from dpc.gpu.operation import Operation
from dpc.gpu.plan import run_passes
from dpc.gpu.scalar_code import Place
from dpc.gpu.sweep import each
from dpc.gpu.warp import combiner
from dpc.lang.prims import Prim

PASSES = (prefetch_gathers,)

# A scan or filter passes over its tile twice, so the tile's values should stay in the L2 cache.
TILE_BYTES = 1 << 17
# With a loop in each element, even a few hundred elements are worth a thread.
_LOOPING_TILE = 256
# Threads take runs of lanes in turn. This many runs each even out lanes of unequal cost.
_RUNS_PER_THREAD = 64


@dataclass(frozen=True, slots=True)
class Schedule:
    """`main` runs once for each tile. If there are several, `finish` then joins their results."""

    tile: int
    may_grow: bool  # Whether a tile can as well be larger.
    main: Kernel
    finish: Kernel | None


def kernels(op: seg.Launch, target: Target) -> list[Kernel]:
    """Every kernel that the operation may launch."""
    if isinstance(op, seg.PerLane):
        return [per_lane(op, target)]
    plan = schedule(op, target)
    return [plan.main, plan.finish] if plan.finish else [plan.main]


def schedule(op: seg.SegOp, target: Target) -> Schedule:
    action, finish = op.action, None
    size = (
        _LOOPING_TILE if seg.has_loops(op.per_element) else TILE_BYTES // max(4, sum(_widths([op])))
    )
    lanes = _lanes([op], target) if _is_worth_vectors(op) else 1
    tile = Tile(Builder(type(action).__name__ if action else "SegMap", lanes, lanes), op)
    if parts := split(op):
        tile.stage(*parts, size)
        action = parts[1].action
    match action:
        case None:
            tile.sweep.map()
        case seg.SegRed():
            _reduce(tile, action)
            finish = _finish_reduce(op, action)
        case seg.SegScan():
            _scan(tile, action)
        case seg.SegFilter():
            _filter(tile, action, size)
        case seg.SegScatter():
            tile.sweep.scatter(action)
        case seg.SegHist():
            _hist(tile, action)
            finish = _finish_hist(op, action)
    main, may_grow = (
        run_passes(tile.k.finish(), PASSES),
        isinstance(action, seg.SegRed) and not parts,
    )
    return Schedule(size, may_grow, main, finish and run_passes(finish, PASSES))


def per_lane(op: seg.PerLane, target: Target) -> Kernel:
    """A block for each thread. After a LaneProgram's parameters, it takes the failure record."""
    ops = [stmt for stmt in seg.walk(op.body) if isinstance(stmt, seg.SegOp)]
    lanes = 1 if op.teams == (seg.Version.THREAD,) else _lanes(ops, target)
    k = Builder("PerLane", lanes, lanes)
    block, blocks = (k.locate(c, Prim.I64) for c in (Coordinate.BLOCK, Coordinate.BLOCKS))
    program = LaneProgram(team_of(k), op, block)
    failure = k.memory_param("failure", Prim.I64, True)
    run = program.count // (blocks * _RUNS_PER_THREAD) + 1
    with k.count(block * run, program.count, blocks * run) as first:
        go_on = k.load(failure, 0, ordered=True).equals(0)
        with k.when(go_on), k.count(first, (first + run).min(program.count)) as lane:
            program.run(lane)
    return run_passes(k.finish(), PASSES)


def _widths(ops: Sequence[seg.SegOp]) -> list[int]:
    values = [save.value for op in ops for save in op.saves]
    values += [value for op in ops if op.action for value in op.action.values]
    return [value.prim.size for value in values]


def _lanes(ops: Sequence[seg.SegOp], target: Target) -> int:
    return target.vector_bytes // max([4, *_widths(ops)])


def _is_worth_vectors(op: seg.SegOp) -> bool:
    """Where lanes have to go one by one anyway, vectors pay only if the elements are costly."""
    action = op.action
    in_order = isinstance(action, seg.SegRed) and not action.monoid.commutative
    if not in_order and not isinstance(action, seg.SegScatter | seg.SegHist):
        return True
    return is_costly(op)


def _partials(k: Builder, action: seg.SegRed) -> tuple[Memory, list[Memory]]:
    """For each tile, the row that is open at its end, and its share of that row's result."""
    open_rows = k.memory_param("open_rows", Prim.I64, True)
    return open_rows, [k.memory_param("partial", value.prim, True) for value in action.values]


def _reduce(tile: Tile, action: seg.SegRed) -> None:
    k = tile.k
    open_rows, partials = _partials(k, action)
    left = tile.sweep.reduce(action)
    k.store_all(partials, tile.block, left)
    k.store(
        open_rows,
        tile.block,
        tile.stretch.open_row if action.segmented else tile.is_last.cast(Prim.I64),
    )
    if not action.segmented:
        with k.when(tile.is_last):
            k.store_all(tile.operation.outputs, 0, left)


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
    """Goes over the tile's first row again, once it has heard what came before."""
    k, operation, stretch = tile.k, tile.operation, tile.stretch
    chain = Chain(tile, [value.prim for value in action.values])
    monoid, outputs = combiner(operation, action.monoid), operation.outputs
    total = tile.sweep.scan(action)
    fresh, stop = k.const(False, Prim.BOOL), stretch.stop
    if action.segmented:
        fresh = stretch.first_row < stretch.open_row
        stop = operation.row_start((stretch.first_row + 1).min(operation.row_count)).min(stop)
    with chain.received(monoid.neutral) as before:
        chain.publish(monoid.combine(fresh.choose_all(monoid.neutral, before), total))

        def add_before(index: Val) -> None:
            k.store_all(outputs, index, monoid.combine(before, k.load_all(outputs, index)))

        shift = int(action.exclusive)
        with k.when(tile.block > 0):
            each(tile.team, stretch.start + shift, stop + shift, add_before)
        if action.exclusive:
            with k.when(tile.block.equals(0)):
                k.store_all(outputs, 0, monoid.neutral)


def _filter(tile: Tile, action: seg.SegFilter, size: int) -> None:
    """Packs the tile on the stack, and copies it out once its place is known."""
    k, operation, stretch = tile.k, tile.operation, tile.stretch
    chain, offsets = Chain(tile, [Prim.I64]), operation.buffer(action.offsets)
    packed = [k.shared("packed", value.prim, size + k.lanes) for value in action.values]
    count = tile.sweep.filter(action, [Place(memory) for memory in packed])
    with chain.received([k.const(0)]) as (before,):
        chain.publish([before + count])

        def copy_out(index: Val) -> None:
            k.store_all(operation.outputs, before + index, k.load_all(packed, index))

        def add_before(row: Val) -> None:
            k.store(offsets, row + 1, before + k.load(offsets, row + 1))

        each(tile.team, k.const(0), count, copy_out)
        with k.when(tile.block.equals(0)):
            k.store(offsets, 0, 0)
        if action.segmented:
            each(tile.team, stretch.first_row, stretch.open_row, add_before)
        else:
            with k.when(tile.is_last):
                k.store(offsets, 1, before + count)


def _copies(k: Builder, action: seg.SegHist) -> tuple[Val, list[Memory]]:
    """A histogram for each block, a stride apart. With a stride of 0 they are the outputs."""
    stride = k.scalar_param(Prim.I64)
    return stride, [k.memory_param("copies", value.prim, True) for value in action.values]


def _hist(tile: Tile, action: seg.SegHist) -> None:
    k, neutral = tile.k, tile.operation.scalars(action.monoid.neutral)
    stride, copies = _copies(k, action)
    own = tile.block * stride
    each(tile.team, own, own + stride, lambda index: k.store_all(copies, index, neutral))
    tile.sweep.hist(action, [Place(memory, own) for memory in copies])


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
