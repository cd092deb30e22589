"""Compiles LLVM modules to machine code, and loads that into this process."""

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from dpc.cpu.target import Target


def assembly(source: str, target: Target) -> str:
    with target.machine() as machine, _optimised(source, machine) as module:
        text: str = machine.emit_assembly(module)
    return text


def object_file(source: str, target: Target) -> bytes:
    with target.machine() as machine, _optimised(source, machine) as module:
        code: bytes = machine.emit_object(module)
    return code


class NativeCode:
    """A loaded object file. The addresses of its symbols are valid as long as it lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))


@contextmanager
def _optimised(source: str, machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    from dpc.gpu.emitter import optimise  # Loading code needs no IR.

    # A context keeps every constant that it has seen, so the global one would grow without end.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        optimise(module, machine)
        yield module
