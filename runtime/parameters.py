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
    def words(self) -> str:
        """The numbers that the kernel takes, each followed by a comma."""
        own = [f"a{place}{'' if prim else '.address'}, " for place, prim in enumerate(self.prims)]
        return "".join(own + [f"a{place}.count, " for place in self.measured])

    @property
    def word_prims(self) -> list[Prim]:
        return [prim or Prim.U64 for prim in self.prims] + [Prim.I64] * len(self.measured)
