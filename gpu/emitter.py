"""Kernel IR to LLVM, one thread at a time: what the PTX and the vector emitters have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import llvmlite.binding as llvm

from dpc.gpu import kernel as ir
from dpc.gpu.arithmetic import Arithmetic
from dpc.gpu.llvm_text import Function, Typed, constant, llvm_type, stored
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Const, Op, Prim


class Emitter(ABC):
    """A subclass binds the parameters, and handles the statements that depend on the target."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.f = Function()
        self.values: dict[ir.Value, Typed] = {}
        self.pointers: dict[ir.Memory | ir.Variable, Typed] = {}

    @abstractmethod
    def library(self, name: str, args: Sequence[Typed]) -> Typed:
        """Calls the function that C's math library has under this name."""

    def arithmetic(self, prim: Prim, lanes: int = 1) -> Arithmetic:
        return Arithmetic(self.f, self.library, prim, lanes)

    def scalar(self, operand: ir.Operand) -> Typed:
        return constant(operand) if isinstance(operand, Const) else self.values[operand]

    def compute(self, stmt: ir.Compute, args: Sequence[Typed], lanes: int = 1) -> None:
        arithmetic = self.arithmetic(stmt.args[stmt.op is Op.SELECT].prim, lanes)
        self.values[stmt.target] = arithmetic.apply(stmt.op, args, stmt.target.prim)

    def address(self, memory: ir.Memory, index: Typed) -> Typed:
        pointer, element = self.pointers[memory], llvm_type(stored(memory.prim))
        return self.f.let(pointer.type, f"getelementptr {element}, {pointer}, {index}")

    def from_memory(self, value: Typed, prim: Prim, lanes: int = 1) -> Typed:
        return self.arithmetic(stored(prim), lanes).cast(value, prim)

    def to_memory(self, value: Typed, prim: Prim, lanes: int = 1) -> Typed:
        return self.f.convert("zext", value, llvm_type(stored(prim), lanes))

    def record_failure(self, record: Typed, claim: Typed, site: int, shown: list[Typed]) -> None:
        """Fills in the record with i64s, unless another thread has claimed it."""
        f = self.f
        exchange = f.let("{i64, i1}", f"cmpxchg {record}, i64 0, {claim} monotonic monotonic")
        with f.when(f.let("i1", f"extractvalue {exchange}, 1")):
            for word, value in enumerate([Typed("i64", str(site)), *shown], start=1):
                at = f.let(record.type, f"getelementptr i64, {record}, i64 {word}")
                f.do(f"store {value}, {at}, align 8")

    def code(self, code: ir.Code) -> None:
        for stmt in code:
            self.stmt(stmt)

    def stmt(self, stmt: ir.Stmt) -> None:
        f = self.f
        match stmt:
            case ir.Compute(_, _, args):
                self.compute(stmt, [self.scalar(arg) for arg in args])
            case ir.Declare(variable, value):
                self.pointers[variable] = f.alloca(llvm_type(variable.prim))
                f.do(f"store {self.scalar(value)}, {self.pointers[variable]}")
            case ir.Write(variable, value):
                f.do(f"store {self.scalar(value)}, {self.pointers[variable]}")
            case ir.Read(target, variable):
                type = llvm_type(target.prim)
                self.values[target] = f.let(type, f"load {type}, {self.pointers[variable]}")
            case ir.Load(target, memory, index, ordered):
                type, at = llvm_type(stored(memory.prim)), self.address(memory, self.scalar(index))
                load = f"load atomic {type}, {at} acquire" if ordered else f"load {type}, {at}"
                loaded = f.let(type, f"{load}, align {memory.prim.size}")
                self.values[target] = self.from_memory(loaded, memory.prim)
            case ir.Store(memory, index, value, ordered):
                at = self.address(memory, self.scalar(index))
                bits = self.to_memory(self.scalar(value), memory.prim)
                store = f"store atomic {bits}, {at} release" if ordered else f"store {bits}, {at}"
                f.do(f"{store}, align {memory.prim.size}")
            case ir.If(condition, then, otherwise):
                skipped, end = f.fresh(), f.fresh()
                f.leave_unless(self.scalar(condition), skipped)
                self.code(then)
                f.jump(end)
                f.start(skipped)
                self.code(otherwise)
                f.fall_into(end)
            case ir.Loop(head, condition, body):
                top, end = f.fresh(), f.fresh()
                f.fall_into(top)
                self.code(head)
                f.leave_unless(self.scalar(condition), end)
                self.code(body)
                f.jump(top)
                f.start(end)
            case _:
                raise InvalidIR(f"this target has no rule for {stmt.__class__.__name__}")


def optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Schedules have vectorised and unrolled already, so LLVM spends no time on that."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    manager = passes.getModulePassManager()
    manager.run(module, passes)
    # llvmlite's own `close` reaches a base class that frees nothing, and leaks the whole pipeline.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
