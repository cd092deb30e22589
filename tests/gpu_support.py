"""Builds segmented operations by hand, and runs them on the back ends that have GPU kernels."""

import numpy as np

from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder
from dpc.gpu.checker import check
from dpc.gpu.kernel import Coordinate, walk
from dpc.lang import core
from dpc.lang.core import Body, Lambda, Monoid, Stmt, Type, Var
from dpc.lang.errors import RunError, Source, Span
from dpc.lang.prims import Const, Op, Prim, i64, result_prim
from dpc.runtime.backend import Buffer
from dpc.runtime.sim import SimBackend

SPAN = Span(Source("test.dp", "main"), 0, 4)


def scalar(prim):
    return Var("x", Type(prim))


def buffer(prim):
    return Var("xs", Type(prim, (False,)))


def part(whole, start, count):
    """A buffer that shares the memory of another."""
    address = whole.address + start * whole.prim.size
    return Buffer(whole.backend, whole.prim, count, address, whole.owner, False)


class Probe(Builder):
    """Two warps that read 128 numbers, and `show` values of any type."""

    def __init__(self):
        super().__init__("probe", threads=64, lanes=32)
        self.input = self.memory_param("input", Prim.I32, writable=False)
        self.output = self.memory_param("output", Prim.F64, writable=True)
        self.thread, self.lane = self.locate(Coordinate.THREAD), self.locate(Coordinate.LANE)
        self.varying = self.load(self.input, self.thread)
        self.uniform = self.load(self.input, self.locate(Coordinate.WARP) + 64)
        self._shown = 0

    def show(self, value):
        self.store(self.output, self.thread + 64 * self._shown, value.cast(Prim.F64))
        self._shown += 1

    def outcome(self, kernel, seed):
        sim = SimBackend()
        numbers = np.random.default_rng(seed).integers(-40, 40, 128, np.int32)
        sim.load(kernel)(1, sim.upload(numbers), output := sim.zeros(Prim.F64, 64 * self._shown))
        try:
            return sim.download(output).tolist()
        except RunError as error:
            return error.problem

    def after(self, rewrite, kind):
        """Checks that a pass keeps the results. Gives the statements of a kind that it leaves."""
        check(before := self.finish())
        check(after := rewrite(before))
        for seed in range(4):
            assert self.outcome(after, seed) == self.outcome(before, seed)
        return [stmt for stmt in walk(after.body) if isinstance(stmt, kind)]


class Code:
    """Scalar code. A Python number takes the type of the first operand."""

    def __init__(self):
        self.stmts = []

    def bind(self, exp, prim):
        self.stmts.append(Stmt((target := scalar(prim),), exp, SPAN))
        return target

    def apply(self, op, first, *rest, to=None):
        args = first, *(x if isinstance(x, Var | Const) else Const(x, first.prim) for x in rest)
        return self.bind(core.Apply(op, args), to or result_prim(op, tuple(a.prim for a in args)))

    def load(self, array, index):
        return self.bind(core.Index(array, index), array.prim)

    def check(self, condition, *message):
        self.stmts.append(Stmt((), core.Check((), condition, message), SPAN))


def monoid(neutral, combine, commutative=False):
    """`combine` takes a Code, and then the left and the right values."""
    code, params = Code(), [scalar(value.prim) for value in neutral * 2]
    results = tuple(combine(code, *params))
    operator = Lambda(tuple(params), Body(tuple(code.stmts), results))
    return Monoid(operator, tuple(neutral), commutative)


def simple(op, prim, neutral=0):
    return monoid([Const(neutral, prim)], lambda code, a, b: [code.apply(op, a, b)], True)


class Operation:
    """A SegOp in the making, over a space of one `kind`.

    That is flat, regular, ragged, or looping, which is regular with a loop in each row.
    """

    def __init__(self, kind):
        self.total, self.count, self.width = (scalar(Prim.I64) for _ in range(3))
        self.offsets = buffer(Prim.I64)
        self.row, self.position = scalar(Prim.I64), scalar(Prim.I64)
        self.per_row, self.per_element = Code(), Code()
        self._rows = {
            "flat": None,
            "regular": seg.Regular(self.count, self.width),
            "looping": seg.Regular(self.count, self.width),
            "ragged": seg.Ragged(self.count, self.offsets),
        }[kind]
        if kind == "looping":
            step = Lambda((scalar(Prim.I64), state := scalar(Prim.I64)), Body((), (state,)))
            self.per_row.bind(core.For(i64(2), (self.row,), step), Prim.I64)

    def element_of(self, prim):
        """A new input buffer, and its element at the position."""
        array = buffer(prim)
        return array, self.per_element.load(array, self.position)

    def column(self):
        """The distance of the position from the start of its row."""
        if isinstance(self._rows, seg.Ragged):
            start = self.per_row.load(self.offsets, self.row)
        else:
            start = self.per_row.apply(Op.MUL, self.row, self.width if self._rows else i64(0))
        return self.per_element.apply(Op.SUB, self.position, start)

    def finish(self, action=None, saves=()):
        space = seg.Space(self.total, self._rows, self.row, self.position)
        code = tuple(self.per_row.stmts), tuple(self.per_element.stmts)
        saves = tuple(seg.Save(buffer(value.prim), value) for value in saves)
        self.op = seg.SegOp(space, *code, saves, action, SPAN)
        self._launchers = {}
        return self

    def launch(self, device, lengths, given):
        """Gives the output buffers. `given` has the inputs, and the start of each destination."""
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
        total, count = int(offsets[-1]), len(lengths)
        width = int(lengths[0]) if count else 3
        values = {self.total: total, self.count: count, self.width: width, self.offsets: offsets}
        values |= given
        for var in self.op.outputs:
            if var not in values:
                values[var] = device.allocate(var.prim, self._size(var, total, count))
        for var in self.op.parameters:
            if isinstance(values[var], np.ndarray):
                values[var] = device.upload(values[var].astype(var.prim.dtype))
        if device not in self._launchers:
            self._launchers[device] = device.launcher(self.op)
        self._launchers[device](*(values[var] for var in self.op.parameters))
        return [values[var] for var in self.op.outputs]

    def run(self, device, lengths, given):
        return [device.download(output) for output in self.launch(device, lengths, given)]

    def _size(self, output, total, count):
        match self.op.action:
            case seg.SegRed(outputs, segmented=segmented) if output in outputs:
                return count if segmented else 1
            case seg.SegScan(outputs, exclusive=True) if output in outputs:
                return total + 1
            case seg.SegFilter(offsets=offsets, segmented=segmented) if output is offsets:
                return count + 1 if segmented else 2
        return total


def outputs_for(*values):
    return tuple(buffer(value.prim) for value in values)
