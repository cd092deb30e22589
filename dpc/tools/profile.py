"""`dpc run --profile`: the time and the bytes of each kernel, by source line."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from numpy.typing import NDArray

from dpc import api
from dpc.flatten import segmented as seg
from dpc.flatten.descent import Descent
from dpc.flatten.flatten import Sharing
from dpc.lang import core, traverse
from dpc.lang.errors import Span
from dpc.lang.frontend import CheckedProgram
from dpc.lang.packed import Leaf
from dpc.lang.prims import Const, Prim, Scalar
from dpc.pipeline import segmented
from dpc.runtime.backend import Backend, Buffer, Launcher
from dpc.runtime.compiled import HostCode
from dpc.runtime.host_code import host_code
from dpc.tools import wording
from dpc.tools.units import byte_count, duration


def profile(
    program: CheckedProgram, name: str, backend: str, args: list[Leaf[Any]]
) -> tuple[Any, str]:
    """The result of an entry point, and the report on it."""
    entry = _ProfiledEntry(program, name, backend)
    start = perf_counter()
    entry.run(args)  # Each kernel is compiled when it is first launched.
    entry.meter.costs.clear()
    warm = perf_counter()
    result = entry.run(args)
    seconds = perf_counter() - warm
    title = (
        f"{name} on {backend}: {duration(seconds)},"
        f" after a first call of {duration(warm - start)} that compiled it"
    )
    return result, "\n".join([title, *_table(entry.meter.costs, seconds)])


class _ProfiledEntry(api.Entry):
    def __init__(self, program: CheckedProgram, name: str, backend: str) -> None:
        super().__init__(program, name, backend)
        assert self.device
        self.device = self.meter = _Meter(self.device, self.signature.span)

    def _host_code(self, sharing: Sharing) -> HostCode:
        host = segmented(self._program.elaborate(self.signature.name), sharing)
        self.meter.numbers |= {id(op): n for n, op in enumerate(seg.operations(host), 1)}
        return host_code(host)


@dataclass(slots=True)
class _Cost:
    count: int = 0
    seconds: float = 0
    read: int = 0
    written: int = 0

    def add(self, other: "_Cost") -> None:
        self.count += other.count
        self.seconds += other.seconds
        self.read += other.read
        self.written += other.written


Costs = dict[tuple[Span, str], _Cost]


class _Meter(Backend):
    """Waits for each piece of work on another back end, and records what it cost."""

    def __init__(self, real: Backend, entry: Span) -> None:
        self.name = real.name
        self.costs: Costs = {}
        self.numbers: dict[int, int] = {}  # Of each launch, by its identity.
        self._real, self._entry = real, entry
        self._copies: list[_Cost] = []  # The update that they are for has yet to be launched.

    def active(self) -> AbstractContextManager[object]:
        return self._real.active()

    def allocate(self, prim: Prim, count: int) -> Buffer:
        return self._adopted(self._real.allocate(prim, count))

    def upload(self, array: NDArray[Any]) -> Buffer:
        with self._timed() as cost:
            buffer = self._real.upload(array)
        if buffer.writable:  # Otherwise it is the array itself.
            cost.written = array.nbytes
            self._record(self._entry, "copy to the device", cost)
        return self._adopted(buffer)

    def download(self, buffer: Buffer) -> NDArray[Any]:
        with self._timed() as cost:
            array = self._real.download(buffer)
        if array.size and array.ctypes.data != buffer.address:
            cost.read = array.nbytes
            self._record(self._entry, "copy from the device", cost)
        return array

    def read(self, buffer: Buffer, index: int) -> Scalar:
        return self._real.read(buffer, index)

    def copy(self, buffer: Buffer) -> Buffer:
        with self._timed() as cost:
            copy = self._real.copy(buffer)
        cost.read = cost.written = buffer.count * buffer.prim.size
        self._copies.append(cost)
        return self._adopted(copy)

    def launcher(self, op: seg.Launch) -> Launcher:
        launch, traffic = self._real.launcher(op), _traffic(op)
        label = f"kernel {self.numbers[id(op)]}, {wording.kind(op)}"

        def measured(*args: Any) -> Any:
            self._charge_copies(op.span, "copy before an update")
            with self._timed() as cost:
                done = launch(*args)
            if done is not False:
                cost.read, cost.written = traffic(dict(zip(op.parameters, args, strict=True)))
            self._record(op.span, label + ", not used" * (done is False), cost)
            return done

        return measured

    def descender(self, op: Descent) -> Launcher:
        launch = self._real.descender(op)

        def measured(*args: Any) -> Any:
            with self._timed() as cost:
                outcome = launch(*args)
            if outcome is not False:
                self._record(
                    op.span, "recursion in a kernel" + ", not used" * (outcome is True), cost
                )
            return outcome

        return measured

    def synchronize(self) -> None:
        self._charge_copies(self._entry, "copy of a result")
        self._real.synchronize()

    def _adopted(self, buffer: Buffer) -> Buffer:
        """The host program asks a buffer's own back end to copy it."""
        buffer.backend = self
        return buffer

    @contextmanager
    def _timed(self) -> Iterator[_Cost]:
        cost, start = _Cost(count=1), perf_counter()
        yield cost
        self._real.synchronize()
        cost.seconds = perf_counter() - start

    def _charge_copies(self, span: Span, label: str) -> None:
        while self._copies:
            self._record(span, label, self._copies.pop())

    def _record(self, span: Span, label: str, cost: _Cost) -> None:
        self.costs.setdefault((span, label), _Cost()).add(cost)


def _traffic(op: seg.Launch) -> Callable[[Mapping[core.Var, Any]], tuple[int, int]]:
    """The bytes read and written: whole buffers, less what the launch cannot have reached."""
    outputs = seg.defined_by(op)
    # Code with no loop runs each load at most once for each element or row.
    loads: Counter[core.Var] = Counter()
    if isinstance(op, seg.SegOp) and not seg.has_loops(code := op.per_row + op.per_element):
        loads.update(s.exp.array for s in traverse.walk(code) if isinstance(s.exp, core.Index))

    def traffic(args: Mapping[core.Var, Any]) -> tuple[int, int]:
        def size(atom: core.Atom) -> int:
            return int(atom.value if isinstance(atom, Const) else args[atom])

        counts = {var: arg.count for var, arg in args.items() if isinstance(arg, Buffer)}
        if isinstance(op, seg.RowChain):
            counts |= dict.fromkeys(op.private, 0)
        if isinstance(op, seg.SegOp):
            total = size(op.space.total)
            most = {var: n * max(total, size(op.space.row_count) + 1) for var, n in loads.items()}
            if isinstance(action := op.action, seg.SegFilter):
                offsets = args[action.offsets]
                kept = offsets.backend.read(offsets, offsets.count - 1)
                most |= dict.fromkeys(action.outputs, kept)
            elif action and op.dests:
                most |= dict.fromkeys(action.outputs, total)
            counts |= {var: min(counts[var], limit) for var, limit in most.items()}
        written = sum(n * var.prim.size for var, n in counts.items() if var in outputs)
        return sum(n * var.prim.size for var, n in counts.items()) - written, written

    return traffic


def _table(costs: Costs, seconds: float) -> Iterator[str]:
    def time(spent: float) -> list[str]:
        return [duration(spent), f"{spent / seconds:.0%}"]

    rows = [["place", "work", "times", "time", "share", "read", "written", "source"]]
    stages = [(wording.last_stage(span), label, cost) for (span, label), cost in costs.items()]
    for span, label, cost in sorted(stages, key=lambda row: (row[0].source.path, row[0].line)):
        traffic = byte_count(cost.read), byte_count(cost.written)
        row = [str(span), label, str(cost.count), *time(cost.seconds), *traffic]
        rows.append([*row, wording.quote(span)])
    rest = seconds - sum(cost.seconds for cost in costs.values())
    rows.append(["", "host, and measuring", "", *time(rest), "", "", ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<>>>>><", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()
