"""Partitions: a counting sort, which evaluates the elements once to count and once to place.

Either pass evaluates a small tile onto the stack, in vectors. The counters of a few bins then share
a register. Up to some hundreds of bins are filled in `Runs`, and any more by plain stores.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dpc.cpu import partition_steps as steps
from dpc.cpu.partition_launches import PartitionPlan
from dpc.cpu.partition_runs import Runs, most_bins
from dpc.cpu.plan import Plan
from dpc.cpu.planning import routine, size_of, tiling_of
from dpc.cpu.sweep_choices import tile_size
from dpc.cpu.sweeping import Sweeper
from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, share, start_kernel, tile
from dpc.flatten import segmented as seg
from dpc.gpu.block import Values, primitive
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import Place
from dpc.lang.core import Apply, Atom, Stmt, Type, Var
from dpc.lang.prims import Const, Op, Prim

_STAGED_BYTES = 1 << 13  # A quarter of a first-level cache.
_FEW = 8  # Bins, whose counts are fields of one word.
# The bits of a field, and how many elements it takes in before it is emptied.
_COUNT_BITS, _UNROLL = 4, 8
_RANK_BITS, _RANK_BATCH = 7, 120


def partition_plan(op: seg.SegOp, action: seg.SegPartition, target: Target) -> Plan:
    prims, lanes = [value.prim for value in action.values], steps.word_lanes(target)
    width, least_share = max(4, sum(prim.size for prim in prims)), tile_size([op], target)
    size = min(least_share, max(lanes, _STAGED_BYTES // (4 + width)))
    streamed, shape = most_bins(prims, target), (op, action, lanes, size)
    return PartitionPlan(
        tiling_of(op, size),
        size_of(op, action.bins),
        least_share,
        few_bins=_FEW,
        streamed_bins=streamed,
        streamed_total=32 * target.tile_bytes // width,
        count_few=routine(_count_few_kernel, *shape),
        count=routine(_count_kernel, *shape),
        starts=routine(_starts_kernel, op, action),
        place_few=routine(_place_few_kernel, *shape, False),
        stream_few=routine(_place_few_kernel, *shape, True),
        stream=routine(_place_runs_kernel, *shape, streamed),
        place=routine(_place_kernel, *shape),
    )


class _Pass:
    """A kernel in which each block goes over a run of tiles, with a copy of the counters.

    One that only `counts` needs no values, and leaves the saves to the other.
    """

    def __init__(
        self,
        name: str,
        op: seg.SegOp,
        action: seg.SegPartition,
        lanes: int,
        size: int,
        counts: bool = False,
    ) -> None:
        self.team = start_kernel(name, lanes)
        k = self.k = self.team.k
        self.operation = Operation(k, op)
        self._tiles, self.stride = k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
        counters = k.memory_param("counters", Prim.I64, True)
        self.counters = Place(counters, block_number(k) * self.stride)
        self.bins = self.operation.scalar(action.bins)
        if counts:
            op, action = replace(op, saves=()), replace(action, values=())
        self._op, self._action, self._size = op, action, size

    def _stage(self, prim: Prim) -> Place:
        return Place(self.k.shared("stage", prim, self._size + _UNROLL * self.team.size))

    @contextmanager
    def _sweeper(self) -> Iterator[Sweeper]:
        with self.k.count(*share(self.k, self._tiles)) as number:
            yield Sweeper(self.team, tile(self.operation, number, self._size), self._size)

    @contextmanager
    def kept(self) -> Iterator[tuple[Val, Val, steps.Read]]:
        """For each tile, the range of its elements to keep, and those."""
        k, action = self.k, self._action
        values = action.index, *action.values
        stages = [self._stage(value.prim) for value in values]
        packing = seg.SegFilter((), values, action.keep, action.offsets, segmented=False)
        operation = Operation(k, replace(self._op, action=packing), self.operation.code)

        def read(index: Val) -> tuple[Val, Values]:
            return stages[0].load(index), [stage.load(index) for stage in stages[1:]]

        with self._sweeper() as sweeper:
            (count,) = sweeper.sweep(operation, lambda s: [s.filter(packing, stages)], [k.const(0)])
            yield k.const(0), count, read

    @contextmanager
    def labelled(self, bits: int) -> Iterator[tuple[Val, Place, list[Place]]]:
        """For each tile, its length, labels and values.

        A *label* is where the bin's field starts in a word that has so many bits for each. The
        field after the last is for dropped elements, and for padding.
        """
        k, op, action, code = self.k, self._op, self._action, self.operation.code
        bin, shift, label = (Var(name, Type(Prim.U32)) for name in ("bin", "shift", "label"))
        dropped = Const(_FEW * bits, Prim.U32)
        labelling = (
            Stmt((bin,), Apply(Op.CAST, (action.index,)), op.span),
            Stmt((shift,), Apply(Op.MUL, (bin, Const(bits, Prim.U32))), op.span),
            Stmt((label,), Apply(Op.SELECT, (action.keep, shift, dropped)), op.span),
        )
        values: Sequence[Atom] = label, *action.values
        stages = [self._stage(value.prim) for value in values]
        buffers = [Var("stage", Type(value.prim, (False,))) for value in values]
        saves = op.saves + tuple(map(seg.Save, buffers, values))
        op = replace(op, per_element=op.per_element + labelling, saves=saves, action=None)
        with self._sweeper() as sweeper:
            start, stop = sweeper.stretch.start, sweeper.stretch.stop
            for buffer, stage in zip(buffers, stages, strict=True):
                code.places[buffer] = Place(stage.memory, k.const(0) - start)
            sweeper.sweep(Operation(k, op, code), lambda sweep: sweep.map())
            for at in self.unrolled(stop - start):
                stages[0].store(at, code.scalar(dropped))
            yield stop - start, stages[0], stages[1:]

    def unrolled(self, first: Val) -> list[Val]:
        return [first + n * self.team.size + self.team.rank for n in range(_UNROLL)]


def _count_kernel(op: seg.SegOp, action: seg.SegPartition, lanes: int, size: int) -> Kernel:
    own = _Pass("CountSegPartition", op, action, lanes, size, counts=True)
    with own.kept() as elements:
        steps.tally(own.counters, *elements)
    return own.k.finish()


def _field(counts: Val, label: Val | int, bits: int) -> Val:
    return counts >> label & (1 << bits) - 1


def _count_few_kernel(op: seg.SegOp, action: seg.SegPartition, lanes: int, size: int) -> Kernel:
    own = _Pass("CountSegPartition", op, action, lanes, size, counts=True)
    k, team, zero = own.k, own.team, own.k.const(0, Prim.U32)
    with own.labelled(_COUNT_BITS) as (count, labels, _):
        counts = [Cell(zero) for _ in range(_FEW)]
        with k.count(0, count, _UNROLL * lanes) as first:
            fields = zero
            for label in map(labels.load, own.unrolled(first)):
                fields += (label < _FEW * _COUNT_BITS).choose(zero + 1 << label, 0)
            for bin, part in enumerate(counts):
                part.set(part.get() + _field(fields, bin * _COUNT_BITS, _COUNT_BITS))
        for bin, part in enumerate(counts):
            (total,) = team.reduce([part.get()], primitive(k, Op.ADD, Prim.U32))
            own.counters.store(k.const(bin), own.counters.load(k.const(bin)) + total.cast(Prim.I64))
    return k.finish()


def _starts_kernel(op: seg.SegOp, action: seg.SegPartition) -> Kernel:
    k = Builder("StartSegPartition", 1, 1)
    operation, blocks, stride = Operation(k, op), k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
    counters, bins = k.memory_param("counters", Prim.I64, True), operation.scalar(action.bins)
    offsets = Place(operation.buffer(action.offsets))
    steps.accumulate(counters, (k.const(0), blocks), stride, bins, k.const(0), offsets)
    return k.finish()


def _place_kernel(op: seg.SegOp, action: seg.SegPartition, lanes: int, size: int) -> Kernel:
    own = _Pass("PlaceSegPartition", op, action, lanes, size)
    slots = own.k.shared("slots", Prim.I64, size)
    with own.kept() as elements:
        steps.distribute_by_slots(own.operation.outputs, own.counters, slots, *elements)
    return own.k.finish()


def _place_runs_kernel(
    op: seg.SegOp, action: seg.SegPartition, lanes: int, size: int, bins: int
) -> Kernel:
    own = _Pass("PlaceSegPartition", op, action, lanes, size)
    runs = Runs(own.team, own.operation.outputs, own.counters, own.bins, bins)
    with own.kept() as elements:
        runs.add(*elements)
    runs.finish()
    return own.k.finish()


def _place_few_kernel(
    op: seg.SegOp, action: seg.SegPartition, lanes: int, size: int, streaming: bool
) -> Kernel:
    """Elements are ranked in a register, so none waits for the store to a cursor by another."""
    own = _Pass("PlaceSegPartition", op, action, lanes, size)
    k, shifts = own.k, range(0, _FEW * _RANK_BITS, _RANK_BITS)
    runs = Runs(own.team, own.operation.outputs, own.counters, own.bins, _FEW, size, streaming)
    slots = k.shared("slots", Prim.I64, _FEW * _RANK_BITS + 1)  # By label, for rank 0.
    k.store(slots, _FEW * _RANK_BITS, runs.spare)
    with own.labelled(_RANK_BITS) as (count, labels, stages):
        with k.count(0, own.bins) as bin:
            k.store(slots, bin * _RANK_BITS, k.load(runs.cursors, bin).cast(Prim.I64))
        with k.count(0, count, _RANK_BATCH) as batch:
            ranks = Cell(k.const(0))
            with k.count(batch, (batch + _RANK_BATCH).min(count), _UNROLL) as first:
                for at in (first + n for n in range(_UNROLL)):
                    label = labels.load(at).cast(Prim.I64)
                    slot = k.load(slots, label) + _field(ranks.get(), label, _RANK_BITS)
                    k.store_all(runs.buffers, slot, [stage.load(at) for stage in stages])
                    ranks.set(ranks.get() + (k.const(1) << label))
            for shift in shifts:
                k.store(slots, shift, k.load(slots, shift) + _field(ranks.get(), shift, _RANK_BITS))
        with k.count(0, own.bins) as bin:
            k.store(runs.cursors, bin, k.load(slots, bin * _RANK_BITS).cast(Prim.U32))
            runs.flush(bin)
    runs.finish()
    return k.finish()
