"""Compiles LLVM modules to machine code inside this process."""

import llvmlite.binding as llvm

from dpc.cpu.target import Target
from dpc.gpu.emitter import optimise


def assembly(source: str, target: Target) -> str:
    machine = target.machine()
    text: str = machine.emit_assembly(_optimised(source, machine))
    return text


class NativeCode:
    """The addresses of its functions are valid as long as it lives."""

    def __init__(self, source: str, target: Target) -> None:
        machine = target.machine()
        self._engine = llvm.create_mcjit_compiler(_optimised(source, machine), machine)
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))


def _optimised(source: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = llvm.parse_assembly(source)
    optimise(module, machine)
    return module
