"""Kernel IR to LLVM for NVIDIA's GPUs.

After its own parameters, a kernel takes the extents of those that are `measured`, the address of
the device's failure record, and the number of the launch: one more than the earlier launches that
may have failed.

A failing thread claims the record with the number of its launch. A kernel returns at once if the
record has been claimed by another launch. That launch is over, so all threads see its claim and
return together; a claim by their own launch, which only some of them would see, stops none.
"""

from collections.abc import Sequence

from dpc.gpu import kernel as ir
from dpc.gpu.emitter import Emitter
from dpc.gpu.llvm_text import Typed, llvm_type, stored
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Op, Prim

LIBRARY_PREFIX = "__nv_"

_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_ALL_LANES = Typed("i32", "-1")
_ROUTES = {ir.Route.UP: "up", ir.Route.DOWN: "down", ir.Route.XOR: "bfly", ir.Route.INDEX: "idx"}
_PAUSE_NANOSECONDS = 32


def to_llvm(kernel: ir.Kernel) -> str:
    return _NvptxEmitter(kernel).module()


def _scope(memory: ir.Memory) -> str:
    return 'syncscope("block")' if memory.size else 'syncscope("device")'


class _NvptxEmitter(Emitter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self._record = Typed(_GLOBAL, self.f.fresh())
        self._launch = Typed("i64", self.f.fresh())
        self._extents = {
            kernel.params[at]: Typed("i64", self.f.fresh()) for at in ir.measured(kernel)
        }
        self._attempt_ends: list[str] = []

    def module(self) -> str:
        f, kernel = self.f, self.kernel
        params = [self._parameter(param) for param in kernel.params]
        params += map(str, [*self._extents.values(), self._record, self._launch])
        for number, memory in enumerate(kernel.shared):
            self.pointers[memory] = self._shared(memory, Typed(_SHARED, f"@shared{number}"))
        # The load would come before all others of each block, so it is skipped where it can be.
        with f.when(f.let("i1", f"icmp ne {self._launch}, 1")):
            load = f'load atomic i64, {self._record} syncscope("device") monotonic, align 8'
            claim = f.let("i64", load)
            taken, other = (f.let("i1", f"icmp ne {claim}, {n}") for n in ("0", self._launch.name))
            with f.when(f.binary("and", taken, other)):
                f.do("ret void")
                f.start(f.fresh())
        self.code(kernel.body)
        f.do("ret void")
        # Unless it is told that one resident block will do, ptxas may spill to fit one more.
        attributes = f'convergent nounwind "nvvm.reqntid"="{kernel.threads}" "nvvm.minctasm"="1"'
        return f.text(f"define ptx_kernel void @{kernel.name}({', '.join(params)}) {attributes}")

    def _shared(self, memory: ir.Memory, start: Typed) -> Typed:
        array = f"[{memory.size} x {llvm_type(stored(memory.prim))}]"
        copies = self.kernel.threads // self.kernel.lanes if memory.per_warp else 1
        whole = f"[{copies} x {array}]"
        self.f.declare(f"{start.name} = internal addrspace(3) global {whole} undef, align 16")
        if not memory.per_warp:
            return start
        warp = self._locate(ir.Coordinate.WARP)
        return self.f.let(_SHARED, f"getelementptr {array}, {start}, {warp}")

    def _parameter(self, param: ir.Value | ir.Memory) -> str:
        name = self.f.fresh()
        if isinstance(param, ir.Value):
            given = Typed(llvm_type(stored(param.prim)), name)
            self.values[param] = self.from_memory(given, param.prim)
            return str(given)
        self.pointers[param] = Typed(_GLOBAL, name)
        # These give `ld.global.nc`. Written memory is not `noalias`, since that would let LLVM
        # move its accesses across barriers and fences.
        return f"{_GLOBAL} {'' if param.writable else 'noalias readonly '}{name}"

    def library(self, name: str, args: Sequence[Typed]) -> Typed:
        return self.f.call(args[0].type, LIBRARY_PREFIX + name, *args)

    def stmt(self, stmt: ir.Stmt) -> None:
        f = self.f
        match stmt:
            case ir.Locate(target, coordinate):
                self.values[target] = self.arithmetic(Prim.U32).cast(
                    self._locate(coordinate), target.prim
                )
            case ir.Extent(target, memory):
                self.values[target] = self._extents[memory]
            case ir.Aligned(target, memory, index, count):
                address = f.convert("ptrtoint", self._at(memory, index), "i64")
                excess = f.let("i64", f"and {address}, {count * memory.prim.size - 1}")
                self.values[target] = f.let("i1", f"icmp eq {excess}, 0")
            case ir.Store(memory) if memory.per_warp:
                # Lanes need not run in step. `bar.warp.sync` orders their accesses to memory.
                f.call("void", "llvm.nvvm.bar.warp.sync", _ALL_LANES)
                super().stmt(stmt)
                f.call("void", "llvm.nvvm.bar.warp.sync", _ALL_LANES)
            case ir.LoadBlock():
                self._load_block(stmt)
            case ir.StoreBlock():
                self._store_block(stmt)
            case ir.Peek() | ir.Poke() | ir.Atomic() | ir.CompareSwap():
                self._relaxed(stmt)
            case ir.Fence(memory):
                f.do(f"fence {_scope(memory)} acq_rel")
            case ir.Barrier():
                f.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", Typed("i32", "0"))
            case ir.Pause():
                f.call("void", "llvm.nvvm.nanosleep", Typed("i32", str(_PAUSE_NANOSECONDS)))
            case ir.Shuffle(target):
                self.values[target] = self._shuffle(stmt)
            case ir.Ballot(target, condition):
                vote = "llvm.nvvm.vote.ballot.sync"
                self.values[target] = f.call("i32", vote, _ALL_LANES, self.scalar(condition))
            case ir.Attempt(body):
                self._attempt_ends.append(f.fresh())
                self.code(body)
                f.fall_into(self._attempt_ends.pop())
            case ir.Require():
                self._require(stmt)
            case _:
                super().stmt(stmt)

    def _locate(self, coordinate: ir.Coordinate) -> Typed:
        names = {ir.Coordinate.BLOCK: "ctaid", ir.Coordinate.BLOCKS: "nctaid"}
        value = self.f.call("i32", f"llvm.nvvm.read.ptx.sreg.{names.get(coordinate, 'tid')}.x")
        if coordinate in (ir.Coordinate.WARP, ir.Coordinate.LANE):
            instruction = "udiv" if coordinate is ir.Coordinate.WARP else "urem"
            return self.f.let("i32", f"{instruction} {value}, {self.kernel.lanes}")
        return value

    def _at(self, memory: ir.Memory, index: ir.Operand) -> Typed:
        return self.address(memory, self.scalar(index))

    def _to_bits(self, operand: ir.Operand) -> Typed:
        value = self.to_memory(self.scalar(operand), operand.prim)
        return self.f.convert("bitcast", value, f"i{8 * operand.prim.size}")

    def _from_bits(self, bits: Typed, prim: Prim) -> Typed:
        return self.from_memory(self.f.convert("bitcast", bits, llvm_type(stored(prim))), prim)

    def _shuffle(self, stmt: ir.Shuffle) -> Typed:
        """The hardware moves 32 bits, and takes the highest lane, or for UP the lowest."""
        f, bits = self.f, self._to_bits(stmt.value)
        limit = Typed("i32", "0" if stmt.route is ir.Route.UP else str(self.kernel.lanes - 1))
        name = f"llvm.nvvm.shfl.sync.{_ROUTES[stmt.route]}.i32"

        def move(word: Typed) -> Typed:
            word = f.convert("trunc" if word.type == "i64" else "zext", word, "i32")
            moved = f.call("i32", name, _ALL_LANES, word, self.scalar(stmt.amount), limit)
            return f.convert("zext" if bits.type == "i64" else "trunc", moved, bits.type)

        result = move(bits)
        if bits.type == "i64":
            half = Typed("i64", "32")
            high = move(f.binary("lshr", bits, half))
            result = f.binary("or", result, f.binary("shl", high, half))
        return self._from_bits(result, stmt.target.prim)

    def _load_block(self, stmt: ir.LoadBlock) -> None:
        f, prim, count = self.f, stmt.memory.prim, len(stmt.targets)
        element, at = llvm_type(stored(prim)), self._at(stmt.memory, stmt.index)
        type = f"<{count} x {element}>"
        block = f.let(type, f"load {type}, {at}, align {count * prim.size}")
        for place, target in enumerate(stmt.targets):
            value = f.let(element, f"extractelement {block}, i32 {place}")
            self.values[target] = self.from_memory(value, prim)

    def _store_block(self, stmt: ir.StoreBlock) -> None:
        f, prim, count = self.f, stmt.memory.prim, len(stmt.values)
        block = Typed(f"<{count} x {llvm_type(stored(prim))}>", "poison")
        for place, operand in enumerate(stmt.values):
            value = self.to_memory(self.scalar(operand), prim)
            block = f.let(block.type, f"insertelement {block}, {value}, i32 {place}")
        f.do(f"store {block}, {self._at(stmt.memory, stmt.index)}, align {count * prim.size}")

    def _relaxed(self, stmt: ir.Peek | ir.Poke | ir.Atomic | ir.CompareSwap) -> None:
        f, prim, at = self.f, stmt.memory.prim, self._at(stmt.memory, stmt.index)
        bits, order = f"i{8 * prim.size}", f"{_scope(stmt.memory)} monotonic"
        align = f"align {prim.size}"
        match stmt:
            case ir.Peek(target):
                found = f.let(bits, f"load atomic {bits}, {at} {order}, {align}")
                self.values[target] = self._from_bits(found, prim)
            case ir.Poke(_, _, value):
                f.do(f"store atomic {self._to_bits(value)}, {at} {order}, {align}")
            case ir.Atomic(target, op, _, _, value):
                unsigned = op in (Op.MIN, Op.MAX) and not prim.is_signed
                name = f"f{op}" if prim.is_float else f"u{op}" if unsigned else str(op)
                update = f"atomicrmw {name} {at}, {self.scalar(value)} {order}, {align}"
                self.values[target] = f.let(llvm_type(prim), update)
            case ir.CompareSwap(target, _, _, expected, value):
                old, new = self._to_bits(expected), self._to_bits(value)
                if prim.size < 4:
                    at, old, new = self._whole_word(at, old, new, order)
                swap = f"cmpxchg {at}, {old}, {new} {order} monotonic"
                pair = f.let(f"{{{old.type}, i1}}", swap)
                self.values[target] = f.let("i1", f"extractvalue {pair}, 1")

    def _whole_word(self, at: Typed, old: Typed, new: Typed, order: str) -> list[Typed]:
        """Widens a swap to the word that it is in. LLVM would too, but by a load that races."""
        f = self.f
        excess = f.let("i32", f"and {f.convert('ptrtoint', at, 'i32')}, 3")
        at = f.let(at.type, f"getelementptr i8, {at}, {f.let('i32', f'sub i32 0, {excess.name}')}")
        word = f.let("i32", f"load atomic i32, {at} {order}, align 4")
        shift = f.let("i32", f"mul {excess}, 8")

        def placed(part: Typed) -> Typed:
            return f.binary("shl", f.convert("zext", part, "i32"), shift)

        rest = f.binary("xor", word, f.binary("and", word, placed(Typed(old.type, "-1"))))
        return [at, f.binary("or", rest, placed(old)), f.binary("or", rest, placed(new))]

    def _require(self, stmt: ir.Require) -> None:
        """Each check has its own code to record a failure.

        If they shared it, LLVM would move what that code needs onto the path that does not fail.
        """
        if not self._attempt_ends:
            raise InvalidIR("a Require is outside any Attempt")
        f, failed, rest = self.f, self.f.fresh(), self.f.fresh()
        likely = f.call("i1", "llvm.expect.i1", self.scalar(stmt.condition), Typed("i1", "true"))
        f.do(f"br {likely}, label {rest}, label {failed}")
        f.start(failed)
        shown = [self.arithmetic(v.prim).cast(self.scalar(v), Prim.I64) for v in stmt.values]
        self.record_failure(self._record, self._launch, stmt.site, shown)
        f.jump(self._attempt_ends[-1])
        f.start(rest)
