"""The host's side of a sort."""

from dataclasses import dataclass
from typing import Any

from dpc.cpu.launches import Tiling
from dpc.cpu.plan import Machine, Plan, Routine
from dpc.lang.prims import Prim


@dataclass(frozen=True)
class SortPlan(Plan):
    tiling: Tiling
    routine: Routine

    @property
    def routines(self) -> list[Routine]:
        return [self.routine]

    def launch(self, machine: Machine, *args: Any) -> None:
        if total := self.tiling.total(args):
            orders = machine.allocate(Prim.I64, 2 * total)
            self.routine.launch(machine, self.tiling.count(args), *args, orders)
