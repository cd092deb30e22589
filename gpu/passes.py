"""The passes over the kernel IR, in order. DPC_SKIP_PASSES leaves some out, to show their gain."""

import os
from collections.abc import Callable, Iterable

from dpc.gpu.block_memory import use_block_accesses
from dpc.gpu.checker import check
from dpc.gpu.kernel import Kernel
from dpc.gpu.simplify import simplify
from dpc.gpu.unsafe_select import use_selects
from dpc.gpu.warp_shuffles import use_shuffles
from dpc.lang.errors import CompileError, InvalidIR

Pass = Callable[[Kernel], Kernel]

# A branch may become a select once its shuffles are hoisted. All leave work for the simplifier.
SHARED_PASSES: tuple[Pass, ...] = (use_shuffles, use_selects, simplify)
_SWITCHES: dict[str, Pass] = {
    "blocks": use_block_accesses,
    "shuffles": use_shuffles,
    "select": use_selects,
    "simplify": simplify,
}


def run_passes(kernel: Kernel, after: Iterable[Pass] = (), before: Iterable[Pass] = ()) -> Kernel:
    """Runs the shared passes, between those of one target."""
    skipped = _skipped()
    kernel = _checked(kernel, "its schedule")
    for rewrite in (*before, *SHARED_PASSES, *after):
        if rewrite not in skipped:
            kernel = _checked(rewrite(kernel), rewrite.__name__)
    return kernel


def _skipped() -> list[Pass]:
    names = os.environ.get("DPC_SKIP_PASSES", "").replace(",", " ").split()
    if unknown := [name for name in names if name not in _SWITCHES]:
        known = ", ".join(_SWITCHES)
        raise CompileError(f"DPC_SKIP_PASSES has {unknown[0]!r}, which is not one of {known}")
    return [_SWITCHES[name] for name in names]


def _checked(kernel: Kernel, author: str) -> Kernel:
    if os.environ.get("DPC_CHECK") == "1":
        try:
            check(kernel)
        except InvalidIR as error:
            error.add_note(f"after {author}")
            raise
    return kernel
