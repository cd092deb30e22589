"""Kernel IR to explicit vector code, in which a warp is one SIMD vector.

Uniform values stay scalar, and so does the control flow that depends on them. Other control flow
narrows a mask of running lanes. LLVM's own vectoriser would give up at the first check or loop.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import islice

from dpc.cpu import entry
from dpc.cpu.target import Target
from dpc.cpu.vector_math import vector_call
from dpc.cpu.vectors import Vectors, numbers
from dpc.gpu import kernel as ir
from dpc.gpu.emitter import Emitter
from dpc.gpu.llvm_text import Typed, constant, llvm_type, overload, stored, vector
from dpc.gpu.uniformity import Spread, Uniformity
from dpc.lang.prims import LIBRARY_CALLS, TRUE, Const, Op, Prim, i64

# An arm with more statements is skipped if no lane takes it. Below, the branch costs more.
_BRANCH_FREE_STMTS = 64
# LLVM tests each new condition against those of the arms around it, unless they are hidden.
_PLAIN_ARMS = 4
# LLVM's schedulers take quadratic time in the code between two calls or branches. A call after so
# many statements of mere arithmetic halved the time for a kernel of 5,000 operations.
_LONGEST_STRETCH = 500
# A gather's indices are fetched this many bytes early, as data not to keep, which leaves the caches
# to its table. That gained 8% on PageRank. Prefetching from the table itself only lost time.
_INDICES_AHEAD = 1024
_READ_DATA_ONCE, _READ_DATA_SOON = ([Typed("i32", f) for f in flags] for flags in ("001", "021"))


def vectorise(kernel: ir.Kernel, target: Target) -> str:
    """A module whose entry takes the arguments, the block's number and the number of blocks.

    Each argument has 8 bytes. The address of the failure record comes before the kernel's own,
    and the extents of those that are `measured` come after.
    """
    return _VectorEmitter(kernel, target).module()


class _VectorEmitter(Emitter):
    def __init__(self, kernel: ir.Kernel, target: Target) -> None:
        super().__init__(kernel)
        self._lanes, self._target = kernel.lanes, target
        self._vectors = Vectors(self.f, target)
        self._loaded_from: dict[ir.Operand, tuple[ir.Memory, Typed]] = {}  # Whole, and unchanged.
        self._streams = False
        self._replaced: list[Typed] = []  # The parameters to which a Reenter gives new values.
        self._uniformity = Uniformity(kernel)
        self._first_lanes: dict[ir.Operand, Typed] = {}  # Of the consecutive values.
        measured = [kernel.params[at] for at in ir.measured(kernel)]
        self._extents = {memory: Typed("i64", self.f.fresh()) for memory in measured}
        self._stretch = 0
        self._arms = 0  # Around the statement at hand.
        self._mask: Typed | None = None  # None while all lanes run.
        self._declared_under: dict[ir.Variable, Typed | None] = {}

    def module(self) -> str:
        f, params = self.f, [Typed("ptr", "%record")]
        attributes = {}
        for param in self.kernel.params:
            if isinstance(param, ir.Memory):
                params.append(pointer := Typed("ptr", f.fresh()))
                self.pointers[param] = pointer
                # Other blocks write some of the writable memory, so that is not `noalias`.
                attributes[pointer] = "" if param.writable else "noalias readonly "
            else:
                params.append(value := Typed(llvm_type(param.prim), f.fresh()))
                self.values[param] = value
        params += self._extents.values()
        for memory in self.kernel.shared:
            array = f"[{memory.size} x {llvm_type(stored(memory.prim))}]"
            table = memory.contents and self._vectors.table(memory.contents)
            self.pointers[memory] = table or f.alloca(array, align=64)
        self.code(self.kernel.body)
        if self._streams:  # Streaming stores are not ordered with the pool's own.
            f.call("void", "llvm.x86.sse.sfence")
        f.do("ret void")
        return entry.module(f, params, attributes, [*map(params.index, self._replaced)])

    def library(self, name: str, args: Sequence[Typed]) -> Typed:
        if not args[0].type.startswith("<"):
            return self.f.call(args[0].type, name, *args)
        return vector_call(self._vectors, name, args)

    def stmt(self, stmt: ir.Stmt) -> None:
        uniform = self._uniformity.uniform
        self._limit_stretch(stmt)
        if isinstance(stmt, ir.Writing | ir.Loop):
            self._loaded_from = {v: at for v, at in self._loaded_from.items() if not at[0].writable}
        match stmt:
            case ir.Compute(target) if not uniform(target):
                self._vector_compute(stmt)
            case ir.Locate(target, coordinate):
                self._locate(target, coordinate)
            case ir.Declare(variable, value) if not uniform(variable):
                self.pointers[variable] = self.f.alloca(llvm_type(variable.prim, self._lanes))
                self._declared_under[variable] = self._mask
                self._write(variable, value)
            case ir.Write(variable, value) if not uniform(variable):
                self._write(variable, value)
            case ir.Read(target, variable) if not uniform(variable):
                self.values[target] = self._read(variable)
            case ir.Load(target, memory, index) if not uniform(index):
                self.values[target] = self.from_memory(self._load(stmt), memory.prim, self._lanes)
            case ir.Load(_, _, _, False) if self._mask:
                self._uniform_load(stmt, self._mask)
            case ir.Store(_, index, value) if not uniform(index, value):
                self._store(stmt)
            case ir.Pack():
                self._pack(stmt)
            case ir.Shuffle():
                self.values[stmt.target] = self._shuffle(stmt)
            case ir.Ballot(target, condition):
                self.values[target] = self.f.convert(
                    "zext", self._bits(self._vector(condition)), "i32"
                )
            case ir.Extent(target, memory):
                self.values[target] = self._extents[memory]
            case ir.Prefetch(memory, index):
                at = self.address(memory, self.scalar(index))
                self.f.call("void", "llvm.prefetch.p0", at, *_READ_DATA_SOON)
            case ir.Poll():
                claim = self.f.let("i64", "load atomic i64, ptr %record monotonic, align 8")
                with self.f.when(self._expected(self.f.let("i1", f"icmp ne {claim}, 0"), False)):
                    self._leave()
            case ir.Draw(target, memory):
                draw = f"atomicrmw add {self.pointers[memory]}, i64 1 monotonic"
                self.values[target] = self.f.let("i64", draw)
            case ir.HasStack(target):
                self.values[target] = entry.has_stack(self.f)
            case ir.Reenter():
                self._reenter(stmt)
            case ir.Pause():
                self.f.call("i32", "sched_yield")
            case ir.Require():
                self._require(stmt)
            case ir.If(condition, then, otherwise) if not uniform(condition):
                self._arm(self._vector(condition), then)
                self._arm(self._negated(self._vector(condition)), otherwise)
            case ir.If(condition, then, ()):
                # A schedule's one-armed branches guard its work, so they are usually taken.
                with self.f.when(self._expected(self.scalar(condition), True)):
                    self.code(then)
            case ir.Loop(_, condition) if not uniform(condition):
                self._divergent_loop(stmt)
            case _:
                super().stmt(stmt)

    # Values

    def _vector(self, operand: ir.Operand) -> Typed:
        if isinstance(operand, Const):
            return constant(operand, self._lanes)
        value = self.values[operand]
        return self._splat(value) if self._uniformity.uniform(operand) else value

    def _zero_if_idle(self, operand: ir.Operand) -> Typed:
        value, zero = self._vector(operand), constant(Const(0, operand.prim), self._lanes)
        return self.f.select(self._mask, value, zero) if self._mask else value

    def _splat(self, scalar: Typed) -> Typed:
        return scalar if self._lanes == 1 else self._vectors.splat(scalar, self._lanes)

    def _extract(self, value: Typed, lane: Typed) -> Typed:
        return value if self._lanes == 1 else self._vectors.extract(value, lane)

    def _consecutive(self, target: ir.Value, first: Typed) -> None:
        self._first_lanes[target] = first
        steps = numbers(range(self._lanes), first.type)
        self.values[target] = self.f.binary("add", self._splat(first), steps)

    def _vector_compute(self, stmt: ir.Compute) -> None:
        if self._uniformity.of(stmt.target) is Spread.CONSECUTIVE:
            self.compute(stmt, [self._first_lanes.get(a) or self.scalar(a) for a in stmt.args])
            self._consecutive(stmt.target, self.values[stmt.target])
        elif stmt.op is Op.CAST and stmt.args[0].prim.is_float and stmt.target.prim.is_integer:
            # One NaN, even in an idle lane, would send the conversion down its slow path.
            self.compute(stmt, [self._zero_if_idle(stmt.args[0])], self._lanes)
        else:
            self.compute(stmt, [self._vector(arg) for arg in stmt.args], self._lanes)
        if stmt.op is Op.CAST and stmt.args[0].prim is Prim.U8 and stmt.target.prim is Prim.I32:
            self.values[stmt.target] = self._vectors.kept_wide(self.values[stmt.target])
        widens = stmt.op is Op.CAST and stmt.target.prim is Prim.I64
        if widens and stmt.args[0] in self._loaded_from:
            self._loaded_from[stmt.target] = self._loaded_from[stmt.args[0]]

    def _locate(self, target: ir.Value, coordinate: ir.Coordinate) -> None:
        names = {ir.Coordinate.BLOCK: "%block", ir.Coordinate.BLOCKS: "%blocks"}
        value = self.arithmetic(Prim.I64).cast(
            Typed("i64", names.get(coordinate, "0")), target.prim
        )
        if self._uniformity.uniform(target):
            self.values[target] = value
        else:
            self._consecutive(target, value)

    def _read(self, variable: ir.Variable) -> Typed:
        type = llvm_type(variable.prim, self._lanes)
        return self.f.let(type, f"load {type}, {self.pointers[variable]}")

    def _write(self, variable: ir.Variable, value: ir.Operand) -> None:
        new = self._vector(value)
        if self._mask and self._mask != self._declared_under[variable]:
            new = self.f.select(self._mask, new, self._read(variable))
        self.f.do(f"store {new}, {self.pointers[variable]}")

    def _shuffle(self, stmt: ir.Shuffle) -> Typed:
        if self._uniformity.uniform(stmt.value):
            return self.scalar(stmt.value)
        value, lanes = self._vector(stmt.value), range(self._lanes)
        if stmt.route is ir.Route.INDEX:
            if self._uniformity.uniform(stmt.amount):
                return self._extract(value, self.scalar(stmt.amount))
            return self._vectors.permuted_by(value, self._vector(stmt.amount))
        assert isinstance(stmt.amount, Const)
        by = int(stmt.amount.value)
        sign = -1 if stmt.route is ir.Route.UP else 1
        sources = [lane ^ by if stmt.route is ir.Route.XOR else lane + sign * by for lane in lanes]
        return self._vectors.permuted(
            value, [s if s in lanes else n for n, s in enumerate(sources)]
        )

    # Memory

    def _addresses(self, memory: ir.Memory, index: ir.Operand) -> Typed:
        """A lane that is not running gets element 0, which every buffer can be read at."""
        indices = self._zero_if_idle(index)
        return Typed(vector("ptr", self._lanes), self.address(memory, indices).name)

    def _load(self, load: ir.Load) -> Typed:
        memory, index = load.memory, load.index
        prim, lanes = stored(memory.prim), self._lanes
        type, zeros = llvm_type(prim, lanes), constant(Const(0, prim), lanes)
        align = Typed("i32", str(prim.size))
        if index in self._loaded_from and not self._mask and self._target.register_bytes < 64:
            return self._gather_by_scalars(memory, *self._loaded_from[index])
        if index not in self._first_lanes:
            # Without a mask, a gather that the target has to split up needs no branch per lane.
            name = f"llvm.masked.gather.{overload(prim, lanes)}.v{lanes}p0"
            return self.f.call(
                type, name, self._addresses(memory, index), align, constant(TRUE, lanes), zeros
            )
        at = self.address(memory, self._first_lanes[index])
        if self._mask:
            return self._masked_load(memory, self._first_lanes[index], self._mask)
        if prim.is_integer and (memory.size or not memory.writable):
            self._loaded_from[load.target] = memory, at
        return self.f.let(type, f"load {type}, {at}, align {prim.size}")

    def _extent(self, memory: ir.Memory) -> Typed:
        """0 if it has not been asked for."""
        return self._extents.get(memory) or constant(i64(memory.size or 0))

    def _uniform_load(self, load: ir.Load, mask: Typed) -> None:
        """It runs even if no lane does. Only an index that is out of range waits for the mask."""
        f, index, given = self.f, ir.Value(Prim.I64), self.scalar(load.index)
        given, slot = f.convert("sext", given, "i64"), f.alloca("i64")
        f.do(f"store {given}, {slot}")
        is_beyond = f.let("i1", f"icmp uge {given}, {self._extent(load.memory).name}")
        with f.when(self._expected(is_beyond, False)):
            f.do(f"store {f.select(self._any(mask), given, constant(i64(0)))}, {slot}")
        self.values[index] = f.let("i64", f"load i64, {slot}")
        super().stmt(ir.Load(load.target, load.memory, index))

    def _masked_load(self, memory: ir.Memory, first: Typed, mask: Typed) -> Typed:
        """Loads all lanes if they are in range. An idle one may be before the start, too."""
        f, prim, lanes = self.f, stored(memory.prim), self._lanes
        type, at = llvm_type(prim, lanes), self.address(memory, first)
        starts = f.call("i64", "llvm.usub.sat.i64", self._extent(memory), constant(i64(lanes - 1)))
        fits = f.let("i1", f"icmp ult {f.convert('sext', first, 'i64')}, {starts.name}")
        result = f.alloca(type)
        with f.when(self._expected(fits, True)):
            whole = f.let(type, f"load {type}, {at}, align {prim.size}")
            f.do(f"store {f.let(type, f'freeze {whole}')}, {result}")
        with f.when(self._expected(f.let("i1", f"xor {fits}, true"), False)):
            name, align = f"llvm.masked.load.{overload(prim, lanes)}.p0", Typed("i32", "1")
            some = f.call(type, name, at, align, mask, constant(Const(0, prim), lanes))
            f.do(f"store {some}, {result}")
        return f.let(type, f"load {type}, {result}")

    def _gather_by_scalars(self, memory: ir.Memory, source: ir.Memory, indices: Typed) -> Typed:
        """Reading the indices again is cheaper than taking them out of their vector."""
        prim = stored(source.prim)
        f, type, element = self.f, llvm_type(prim), llvm_type(stored(memory.prim))
        ahead = f.let("ptr", f"getelementptr i8, {indices}, i64 {_INDICES_AHEAD}")
        f.call("void", "llvm.prefetch.p0", ahead, *_READ_DATA_ONCE)
        values = []
        for lane in range(self._lanes):
            at = f.let("ptr", f"getelementptr {type}, {indices}, i64 {lane}")
            index = self.arithmetic(prim).cast(f.let(type, f"load volatile {type}, {at}"), Prim.I64)
            values.append(f.let(element, f"load {element}, {self.address(memory, index)}"))
        return self._vectors.assembled(values)

    def _store(self, store: ir.Store) -> None:
        f, memory, index, value = self.f, store.memory, store.index, store.value
        prim, lanes = stored(memory.prim), self._lanes
        bits, align = (
            self.to_memory(self._vector(value), memory.prim, lanes),
            Typed("i32", str(prim.size)),
        )
        if index not in self._first_lanes:
            name = f"llvm.masked.scatter.{overload(prim, lanes)}.v{lanes}p0"
            self.f.call("void", name, bits, self._addresses(memory, index), align, self._running())
            return
        at = self.address(memory, self._first_lanes[index])
        if self._mask:
            # Some processors take a dozen cycles over a masked store.
            is_whole = f.let("i1", f"icmp eq {self._bits(self._mask)}, -1")
            with f.when(is_whole):
                f.do(f"store {bits}, {at}, align {prim.size}")
            with f.when(f.let("i1", f"xor {is_whole}, true")):
                name = f"llvm.masked.store.{overload(prim, lanes)}.p0"
                f.call("void", name, bits, at, align, self._mask)
        elif store.streaming and self._target.is_x86:
            f.declare("!0 = !{i32 1}")
            f.do(f"store {bits}, {at}, align {min(64, lanes * prim.size)}, !nontemporal !0")
            self._streams = True
        else:
            f.do(f"store {bits}, {at}, align {prim.size}")

    def _pack(self, stmt: ir.Pack) -> None:
        value = self.to_memory(self._vector(stmt.value), stmt.memory.prim, self._lanes)
        at = self.address(stmt.memory, self.scalar(stmt.index))
        self._vectors.pack(at, value, stored(stmt.memory.prim), self.scalar(stmt.lanes))

    # Control flow

    def _limit_stretch(self, stmt: ir.Stmt) -> None:
        is_arithmetic = isinstance(stmt, ir.Compute | ir.If | ir.Declare | ir.Read | ir.Write)
        self._stretch = (self._stretch + 1) * is_arithmetic
        if self._stretch == _LONGEST_STRETCH:
            self._stretch = 0
            body = 'call void asm sideeffect "", ""() ret void'
            self.f.declare(f"define internal void @boundary() noinline {{ {body} }}")
            self.f.do("call void @boundary()")

    def _running(self) -> Typed:
        return self._mask or constant(TRUE, self._lanes)

    def _negated(self, flags: Typed) -> Typed:
        return self.f.binary("xor", flags, constant(TRUE, self._lanes))

    def _bits(self, flags: Typed) -> Typed:
        return self.f.convert("bitcast", flags, f"i{self._lanes}")

    def _any(self, flags: Typed) -> Typed:
        return self.f.let("i1", f"icmp ne {self._bits(flags)}, 0")

    def _expected(self, flag: Typed, usual: bool) -> Typed:
        return self.f.call("i1", "llvm.expect.i1", flag, constant(Const(usual, Prim.BOOL)))

    @contextmanager
    def _masked(self, mask: Typed) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    def _arm(self, condition: Typed, code: ir.Code) -> None:
        mask = self.f.binary("and", self._running(), condition)
        stmts = list(islice(ir.walk(code), _BRANCH_FREE_STMTS + 1))
        skip = len(stmts) > _BRANCH_FREE_STMTS or any(map(self._needs_a_lane, stmts))
        if self._arms >= _PLAIN_ARMS:
            mask = self._vectors.opaque(mask)
        self._arms += 1
        with self.f.when(self._any(mask)) if skip else nullcontext(), self._masked(mask):
            self.code(code)
        self._arms -= 1

    def _needs_a_lane(self, stmt: ir.Stmt) -> bool:
        """Whether a statement is wrong, or slow, to run when no lane is running."""
        match stmt:
            case ir.Store(_, index) | ir.Load(_, _, index, True):
                return self._uniformity.uniform(index)
            case ir.Compute(_, op):
                return op in LIBRARY_CALLS
        return isinstance(stmt, ir.Loop | ir.Pack)

    def _divergent_loop(self, loop: ir.Loop) -> None:
        f, type = self.f, vector("i1", self._lanes)
        remaining, top, end = f.alloca(type), f.fresh(), f.fresh()
        f.do(f"store {self._running()}, {remaining}")
        f.fall_into(top)
        with self._masked(f.let(type, f"load {type}, {remaining}")):
            self.code(loop.head)
            going = f.binary("and", self._running(), self._vector(loop.condition))
        f.do(f"store {going}, {remaining}")
        f.leave_unless(self._any(going), end)
        with self._masked(going):
            self.code(loop.body)
        f.jump(top)
        f.start(end)

    def _require(self, stmt: ir.Require) -> None:
        f = self.f
        failing = f.binary("and", self._running(), self._negated(self._vector(stmt.condition)))
        fails = self._any(failing)
        if self._uniformity.uniform(stmt.condition):
            broken = f.let("i1", f"xor {self.scalar(stmt.condition)}, true")
            fails = f.binary("and", broken, self._any(self._running()))
        with f.when(self._expected(fails, False)):
            bits = self._bits(failing)
            lane = f.call(bits.type, f"llvm.cttz.{bits.type}", bits, Typed("i1", "false"))
            shown = [
                self.arithmetic(value.prim).cast(self._extract(self._vector(value), lane), Prim.I64)
                for value in stmt.values
            ]
            self.record_failure(Typed("ptr", "%record"), constant(i64(1)), stmt.site, shown)
            self._leave()

    def _reenter(self, stmt: ir.Reenter) -> None:
        given: dict[Typed, Typed] = {}
        for param, arg in zip(self.kernel.params[-len(stmt.args) :], stmt.args, strict=True):
            if isinstance(param, ir.Memory) and isinstance(arg, ir.Memory):
                given[self.pointers[param]] = self.pointers[arg]
                if param in self._extents:
                    given[self._extents[param]] = self._extent(arg)
            else:
                assert isinstance(param, ir.Value) and not isinstance(arg, ir.Memory)
                given[self.values[param]] = self.scalar(arg)
        self._replaced = list(given)
        entry.reenter(self.f, list(given.values()))

    def _leave(self) -> None:
        self.f.do("ret void")
        self.f.start(self.f.fresh())
