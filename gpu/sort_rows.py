"""The rows of a sort, as its kernels see them. Nothing else of a program gets into those."""

from collections.abc import Callable
from typing import NamedTuple

from dpc.gpu.builder import Builder, Val
from dpc.gpu.plan import Argument
from dpc.lang.prims import Prim


class Rows(NamedTuple):
    total: int
    number: int
    cut: Argument  # The offsets of ragged rows, or the width of regular ones.


def declare_rows(k: Builder, ragged: bool) -> tuple[Val, Val, Callable[[Val], Val]]:
    """Makes `Rows` the next parameters. Gives the two numbers, and where a row starts."""
    total, number = k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
    if not ragged:
        width = k.scalar_param(Prim.I64)
        return total, number, lambda row: row * width
    offsets = k.memory_param("offsets", Prim.I64, writable=False)
    return total, number, lambda row: k.load(offsets, row)
