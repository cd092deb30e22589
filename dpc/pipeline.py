"""The passes, in order.

`lang.frontend` has already turned source into the core IR. Kernels are scheduled and compiled by
their back end when they are first launched.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from dpc.flatten import checker as segmented_checker
from dpc.flatten import printer as segmented_printer
from dpc.flatten.array_operators import lower_array_operators
from dpc.flatten.chain_rows import chain_rows
from dpc.flatten.flatten import Sharing, flatten
from dpc.flatten.fuse import fuse
from dpc.flatten.limit_totals import limit_totals
from dpc.flatten.prune import prune
from dpc.flatten.segmented import HostProgram, Version, operations
from dpc.flatten.simplify import simplify
from dpc.flatten.sink_calls import sink_calls
from dpc.lang import checker, core, printer
from dpc.lang.errors import CompileError, InvalidIR
from dpc.lang.packed import Leaf
from dpc.lang.recursion import recursion_limit
from dpc.runtime.compiled import HostCode
from dpc.runtime.executable import Executable
from dpc.runtime.host_code import host_code
from dpc.runtime.select import get_backend

IR = TypeVar("IR")

# Operators are recognised in simplified code, and rewriting them leaves more to simplify.
CORE_PASSES = (simplify, lower_array_operators, simplify, sink_calls)
# Only live operations are worth fusing, and fusion leaves buffers that nothing reads.
SEGMENTED_PASSES = (prune, fuse, prune, chain_rows, limit_totals)
# Placing a term takes a few frames for each operation in the longest chain that leads to it.
_FRAMES = 1_000_000

STAGES = ("core", "simplified", "segmented", "host", "gpu", "ptx", "cpu", "llvm", "asm")


@recursion_limit(_FRAMES)
def simplified(program: core.Program) -> core.Program:
    return _run(CORE_PASSES, program, "elaborate", checker.check)


@recursion_limit(_FRAMES)
def segmented(program: core.Program, sharing: Sharing = ()) -> HostProgram:
    flat = flatten(simplified(program), _forced_teams(), sharing)
    return _run(SEGMENTED_PASSES, flat, "flatten", segmented_checker.check)


def _forced_teams() -> tuple[Version, ...] | None:
    """DPC_VERSION makes every nest take one version, so that tests reach each with small data."""
    choices = {"": None, "flat": (), **{team.name.lower(): (team,) for team in Version}}
    if (name := os.environ.get("DPC_VERSION", "")) not in choices:
        raise CompileError(f"DPC_VERSION is {name!r}, which is not one of {', '.join(choices)[2:]}")
    return choices[name]


def compile_entry(
    program: core.Program, backend: str
) -> Callable[[list[Leaf[Any]]], list[Leaf[Any]]]:
    if backend == "interp":
        from dpc.lang.interpreter import interpret

        return partial(interpret, _run((), program, "elaborate", checker.check))
    return Executable(program.signature, get_backend(backend), partial(compiled, program))


def compiled(program: core.Program, sharing: Sharing = ()) -> HostCode:
    return host_code(segmented(program, sharing))


def dump(program: core.Program, stage: str) -> str:
    match stage:
        case "core":
            return printer.show(program)
        case "simplified":
            return printer.show(simplified(program))
        case "segmented":
            return segmented_printer.show(segmented(program))
        case "host":
            return compiled(program).source
    return "\n\n".join(_kernel_texts(segmented(program), stage))


def _kernel_texts(program: HostProgram, stage: str) -> Iterable[str]:
    from dpc.cpu.native import assembly
    from dpc.cpu.schedule import plan_for
    from dpc.cpu.target import host_target
    from dpc.cpu.vectorise import vectorise
    from dpc.gpu.printer import show
    from dpc.gpu.ptx import to_ptx
    from dpc.gpu.schedule import kernels

    ops = operations(program)
    if stage in ("gpu", "ptx"):
        return map(show if stage == "gpu" else to_ptx, (k for op in ops for k in kernels(op)))
    target = host_target()
    on_cpu = [routine.build() for op in ops for routine in plan_for(op, target).routines]
    if stage == "cpu":
        return map(show, on_cpu)
    modules = (vectorise(kernel, target) for kernel in on_cpu)
    return modules if stage == "llvm" else (assembly(module, target) for module in modules)


def _run(
    passes: Sequence[Callable[[IR], IR]], program: IR, maker: str, check: Callable[[IR], None]
) -> IR:
    """With DPC_CHECK=1, checks the IR before the passes and after each, and names the culprit."""
    for step in (None, *passes):
        if step:
            program, maker = step(program), step.__name__
        try:
            if os.environ.get("DPC_CHECK") == "1":
                check(program)
        except InvalidIR as error:
            error.add_note(f"after the pass {maker}")
            raise
    return program
