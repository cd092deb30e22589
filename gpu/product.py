"""A reduction whose rows share their loads, in the manner of a fast matrix product.

A block takes a rectangle of (i, j), and walks along k a few steps at a time. It evaluates what
needs only (i, k), only (j, k) or only k into *panels* in shared memory. Each thread then adds to a
*register tile* of totals, in the order of k, so the operator need not commute.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

from dpc.flatten.segmented import Product, SegOp, SegRed, has_checks, has_loops
from dpc.gpu.block import Attempts
from dpc.gpu.builder import Builder, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.parts import Parts
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.shape import UNROLLED_STATEMENTS, code_size, largest, operator_code
from dpc.gpu.size import Size, ceiling
from dpc.gpu.strides import large_sizes, strides
from dpc.gpu.warp import combiner
from dpc.lang.core import Stmt, Var
from dpc.lang.prims import Prim, i64

# None of these has been tuned by timing.
_THREADS = 256
_TOTAL_BYTES = 256  # Of a thread's registers.
_PANEL_BYTES = 32 * 1024
_DEPTH = 16  # Steps of k in a panel: two sectors of f32.
_GROUP = 4  # The elements that a thread loads from a panel at once.
_BLOCKS_PER_MULTIPROCESSOR = 2  # With fewer, k is cut in parts.
_SHORTEST_PART = 128
# Rough counts of instructions, for choosing a layout.
_TO_FILL = 16  # For an element of a panel.
_TO_REDUCE = 24  # For an element in `seg_red.py`, besides its own code.


@dataclass(frozen=True, slots=True)
class _Axis:
    """Along i or j, item n of thread t is at `n * threads + t`, so that results coalesce.

    In a panel, a thread's items lie side by side in groups, so that they load as blocks.
    """

    threads: int
    items: int

    @property
    def size(self) -> int:
        return self.threads * self.items

    @property
    def group(self) -> int:
        return min(self.items, _GROUP)

    def index_at(self, slot: Val) -> Val:
        item = slot // (self.threads * self.group) * self.group + slot % self.group
        return item * self.threads + slot // self.group % self.threads


_POINT = _Axis(1, 1)


@dataclass(frozen=True, slots=True)
class _Layout:
    down: _Axis
    across: _Axis
    depth: int
    filled: int  # The elements of all panels, for one step.

    def blocks(self, rows: int, columns: int) -> int:
        return ceiling(rows, self.down.size) * ceiling(columns, self.across.size)

    def instructions(self, rows: int, columns: int, work: int) -> int:
        """For one step of k, idle threads included."""
        each = self.down.size * self.across.size * work + self.filled * _TO_FILL
        return self.blocks(rows, columns) * each


def _layouts(op: SegOp, product: Product) -> Iterator[_Layout]:
    """Squares, and ever thinner rectangles for when i or j is short."""
    unrolled = product.by_ij + product.by_ijk + operator_code(op)
    cells = largest(
        _TOTAL_BYTES // max(4, sum(max(4, value.prim.size) for value in product.values)),
        1 if has_loops(unrolled) else UNROLLED_STATEMENTS // max(1, code_size(unrolled)),
    )
    side, strip = largest(isqrt(cells)), min(cells, _GROUP)
    small = min(side, _GROUP)
    pairs = [(_POINT, _Axis(_THREADS, strip)), (_POINT, _Axis(_THREADS, 1))]
    if product.counts[1] != i64(1):
        pairs += [(_Axis(4, small), _Axis(64, small))]
        pairs += [(across, down) for down, across in pairs]
        pairs += [(_Axis(16, items), _Axis(16, items)) for items in (side, small)]
    for down, across in pairs:
        panels = (product.by_ik, down), (product.by_jk, across), (product.by_k, _POINT)
        step_bytes = sum(
            var.prim.size * _pitch(axis)
            for code, axis in panels
            for var in product.taken_from(code)
        )
        if step_bytes <= _PANEL_BYTES:
            deepest = _DEPTH if product.by_ik or product.by_jk else _THREADS
            depth = largest(deepest, _PANEL_BYTES // max(1, step_bytes))
            yield _Layout(down, across, depth, sum(axis.size for code, axis in panels if code))


def _pitch(axis: _Axis) -> int:
    """The padding spreads the steps of one index over the banks."""
    return axis.size + (axis.group if axis.threads > 1 else 0)


class TiledProduct:
    def __init__(self, op: SegOp, product: Product, action: SegRed) -> None:
        if product.counts[1] == i64(1):  # With no i, nothing would share a panel of (j, k).
            product = replace(product, by_jk=(), by_ijk=product.by_jk + product.by_ijk)
        self._counts = [Size.of(count, op.parameters) for count in product.counts]
        self._work = max(1, code_size(product.by_ijk + operator_code(op)))
        self._parts = Parts(op, action)
        self._kernels = {
            layout: Routine(partial(_kernel, op, product, action, layout))
            for layout in _layouts(op, product)
        }
        self.routines = [*self._kernels.values(), *self._parts.routines]

    def launch(self, device: Device, args: Sequence[Argument]) -> bool:
        """False where so much of a block would be idle that a plain reduction is less work."""
        batches, rows, columns, steps = counts = [count(args) for count in self._counts]
        if min(counts) <= 0 or not self._kernels:
            return False
        layout = min(self._kernels, key=lambda it: it.instructions(rows, columns, self._work))
        plain = rows * columns * (self._work + _TO_REDUCE)
        if layout.instructions(rows, columns, self._work) > plain:
            return False
        blocks = batches * layout.blocks(rows, columns)
        wanted = ceiling(_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors, blocks)
        parts = max(1, min(wanted, steps // _SHORTEST_PART))
        self._parts.launch(device, self._kernels[layout], blocks * parts, args, parts)
        return True


class _Side:
    """A block's range of i or j. Beyond the edge, the last index is computed again."""

    def __init__(self, var: Var, axis: _Axis, count: Val, tile: Val, thread: Val) -> None:
        self.var, self.axis, self.count, self.thread = var, axis, count, thread
        self.first = tile * axis.size
        starts = range(0, axis.size, axis.threads)
        self.own = [self.first + (thread + start).cast(Prim.I64) for start in starts]

    def clamp(self, index: Val) -> Val:
        return index.min(self.count - 1)


class _Panel:
    """What the innermost code takes from some other `stmts`, for `depth` steps along one side."""

    def __init__(
        self, k: Builder, product: Product, stmts: Sequence[Stmt], side: _Side | None, depth: int
    ) -> None:
        self._k, self._product, self._stmts = k, product, stmts
        self._side, self._depth = side, depth
        self._axis = side.axis if side else _POINT
        self.variables = product.taken_from(stmts)
        size = depth * _pitch(self._axis)
        self._memories = [k.shared("panel", var.prim, size) for var in self.variables]

    def fill(self, code: ScalarCode, first: Val, stop: Val) -> None:
        """Neighbouring threads take neighbouring steps, unless that would spread their loads."""
        k, product, side, axis, depth = self._k, self._product, self._side, self._axis, self._depth
        if not self._stmts:
            return
        moving, sizes = {product.indices[3]: 1}, large_sizes(product.inputs)
        along = strides((*product.by_k, *self._stmts), moving, sizes)
        with k.count(0, k.const(depth * axis.size, Prim.I32), k.threads) as lead:
            at = lead + k.locate(Coordinate.THREAD)
            step, slot = at % depth, at // depth
            if any(stride and stride > Prim.I64.size for stride in along):
                step, slot = at // axis.size, at % axis.size
            with k.when(at < depth * axis.size):
                own = code.fork()
                own.bind([product.indices[3]], [(first + step.cast(Prim.I64)).min(stop - 1)])
                if side:
                    index = side.first + axis.index_at(slot).cast(Prim.I64)
                    own.bind([side.var], [side.clamp(index)])
                own.run(product.by_j + product.by_ij + product.by_k)
                own.run(self._stmts if side else ())
                k.store_all(self._memories, step * _pitch(axis) + slot, own.scalars(self.variables))

    def load(self, step: Val) -> list[list[Val]]:
        """For each of this thread's items, the values of the variables."""
        k, axis, items = self._k, self._axis, list[list[Val]]()
        own = step * _pitch(axis) + (self._side.thread * axis.group if self._side else 0)
        for start in range(0, axis.size, axis.threads * axis.group):
            blocks = [k.load_block(memory, own + start, axis.group) for memory in self._memories]
            items += ([block[at] for block in blocks] for at in range(axis.group))
        return items


class _RegisterTile:
    """A thread's totals, for each of its i and j."""

    def __init__(
        self, operation: Operation, product: Product, action: SegRed, down: _Side, across: _Side
    ) -> None:
        self._operation, self._product, self._down, self._across = operation, product, down, across
        self._monoid = combiner(operation, action.monoid)
        self._totals = [[Cells(self._monoid.neutral) for _ in across.own] for _ in down.own]

    def add(self, panels: Sequence[_Panel], first: Val, steps: Val) -> None:
        product = self._product
        codes = [[self._enter(i, j) for j in self._across.own] for i in self._down.own]
        taken = [product.indices[3], *(var for panel in panels for var in panel.variables)]
        with self._operation.k.count(0, steps) as step:
            index = first + step.cast(Prim.I64)
            (of_k,), by_i, by_j = (panel.load(step) for panel in panels)
            for of_i, row, totals in zip(by_i, codes, self._totals, strict=True):
                for of_j, code, total in zip(by_j, row, totals, strict=True):
                    code.bind(taken, [index, *of_k, *of_i, *of_j])
                    code.run(product.by_ijk)
                    total.set(self._monoid.combine(total.get(), code.scalars(product.values)))

    def _enter(self, i: Val, j: Val) -> ScalarCode:
        code, product = self._operation.code.fork(), self._product
        code.bind(product.indices[1:3], [self._down.clamp(i), self._across.clamp(j)])
        code.run(product.by_j + product.by_ij)
        return code

    def store(self, batch: Val, part: Val, parts: Val) -> None:
        k, down, across = self._operation.k, self._down, self._across
        for i, totals in zip(down.own, self._totals, strict=True):
            with k.when(i < down.count):
                start = (batch * down.count + i) * across.count * parts + part
                for j, total in zip(across.own, totals, strict=True):
                    with k.when(j < across.count):
                        k.store_all(self._operation.outputs, start + j * parts, total.get())


def _kernel(op: SegOp, product: Product, action: SegRed, layout: _Layout) -> Kernel:
    operation = Operation(k := Builder("product", _THREADS, LANES), op)
    code, parts = operation.code, k.scalar_param(Prim.I64)
    batch, part, down, across = _locate(operation, product, layout, parts)
    code.bind(product.indices[:3], [batch, down.first, across.first])
    sides = (product.by_k, None), (product.by_ik, down), (product.by_jk, across)
    panels = [_Panel(k, product, stmts, side, layout.depth) for stmts, side in sides]
    tile = _RegisterTile(operation, product, action, down, across)
    attempt = Attempts(k, has_checks(product.code.stmts + operator_code(op)))
    steps = code.scalar(product.counts[3])
    length = (steps + parts - 1) // parts
    stop = ((part + 1) * length).min(steps)
    with k.count(part * length, stop, layout.depth) as first:
        with attempt():
            for panel in panels:
                panel.fill(code, first, stop)
        k.barrier()
        with attempt():
            tile.add(panels, first, (stop - first).min(layout.depth).cast(Prim.I32))
        k.barrier()
    tile.store(batch, part, parts)
    return k.finish()


def _locate(
    operation: Operation, product: Product, layout: _Layout, parts: Val
) -> tuple[Val, Val, _Side, _Side]:
    """This block's batch, its part of k, and its ranges of i and j."""
    k, sides = operation.k, []
    block, thread = k.locate(Coordinate.BLOCK, Prim.I64), k.locate(Coordinate.THREAD)
    for at, axis in (2, layout.across), (1, layout.down):
        count = operation.scalar(product.counts[at])
        tiles = (count + (axis.size - 1)) // axis.size
        sides.append(_Side(product.indices[at], axis, count, block % tiles, thread % axis.threads))
        block, thread = block // tiles, thread // axis.threads
    return block // parts, block % parts, sides[1], sides[0]
