"""Compiles a kernel to PTX through LLVM, with no part of the CUDA toolkit but libdevice."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from dpc.gpu.architecture import PTX_VERSIONS
from dpc.gpu.emitter import optimise
from dpc.gpu.kernel import Kernel
from dpc.gpu.nvptx import LIBRARY_PREFIX, to_llvm
from dpc.lang.errors import RunError

_LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


def to_ptx(kernel: Kernel, arch: str = "sm_90") -> str:
    machine, source = _machine(arch), to_llvm(kernel)
    module = llvm.parse_assembly(source, context := llvm.create_context())
    if f"@{LIBRARY_PREFIX}" in source:
        _link_libdevice(module, context, machine)
    optimise(module, machine)
    ptx: str = machine.emit_assembly(module)
    return ptx


@cache
def _machine(arch: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    version = PTX_VERSIONS[int(arch.removeprefix("sm_"))]
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(cpu=arch, features=f"+ptx{version}", opt=2)


def _link_libdevice(
    module: llvm.ModuleRef, context: llvm.ContextRef, machine: llvm.TargetMachine
) -> None:
    library = llvm.parse_bitcode(_libdevice(), context)
    for part in module, library:
        part.triple, part.data_layout = machine.triple, str(machine.target_data)
    module.link_in(library)
    for function in module.functions:
        if function.name.startswith("__") and not function.is_declaration:
            function.linkage = "internal"
    # Dropping the unused functions first spares the optimiser hundreds of them.
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


@cache
def _libdevice() -> bytes:
    for root in _toolkits():
        if (root / _LIBDEVICE).is_file():
            return (root / _LIBDEVICE).read_bytes()
    raise RunError(
        "this program's math functions need NVIDIA's libdevice, which was not found",
        hint="install the nvidia-nvvm package, or set CUDA_HOME to a CUDA toolkit",
    )


def _toolkits() -> Iterator[Path]:
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ)
    for folder in sys.path:
        yield from sorted(Path(folder).glob("nvidia/cu*"), reverse=True)
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parents[1]
    yield Path("/usr/local/cuda")
