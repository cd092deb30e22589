"""A compiled kernel's parameters, as the Python that launches it spells them.

Each launch is written out, as a loop over the arguments would take longer than a small kernel.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from dpc.lang.prims import Prim

if TYPE_CHECKING:
    from dpc.gpu.kernel import Kernel


class Parameters(NamedTuple):
    prims: tuple[Prim | None, ...]  # None for a buffer.
    measured: list[int]  # The buffers whose counts follow the parameters.

    @staticmethod
    def of(kernel: Kernel) -> Parameters:
        from dpc.gpu.kernel import Memory, measured

        prims = tuple(None if isinstance(param, Memory) else param.prim for param in kernel.params)
        return Parameters(prims, measured(kernel))

    @property
    def names(self) -> str:
        return ", ".join(f"a{place}" for place in range(len(self.prims)))

    @property
    def words(self) -> list[tuple[str, Prim]]:
        """The expression and the type of each number that the kernel takes."""
        own = [
            (f"a{place}", prim) if prim else (f"a{place}.address", Prim.U64)
            for place, prim in enumerate(self.prims)
        ]
        return own + [(f"a{place}.count", Prim.I64) for place in self.measured]
