"""Compiles LLVM modules to machine code, and loads that into this process."""

import llvmlite.binding as llvm

from dpc.cpu.target import Target


def assembly(source: str, target: Target) -> str:
    machine = target.machine()
    text: str = machine.emit_assembly(_optimised(source, machine))
    return text


def object_file(source: str, target: Target) -> bytes:
    machine = target.machine()
    code: bytes = machine.emit_object(_optimised(source, machine))
    return code


class NativeCode:
    """A loaded object file. The addresses of its functions are valid as long as it lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _optimised(source: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    from dpc.gpu.emitter import optimise  # Loading code needs no IR.

    module = llvm.parse_assembly(source)
    optimise(module, machine)
    return module
