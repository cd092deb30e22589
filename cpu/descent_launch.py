"""Decides whether threads take the lanes of a call through its recursion, and launches that.

A lane's *weight* is the length of its arguments, which is all that shows before the launch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.cpu.plan import Array, Machine, Plan, Routine
from dpc.cpu.target import RUNS_PER_THREAD
from dpc.gpu.size import ceiling
from dpc.lang.errors import RunError
from dpc.lang.failure import GaveUp
from dpc.lang.prims import Prim

ANSWER_STRIDE = 64  # So that no two threads answer in one cache line.
OUT_OF_STACK = "out of stack"  # A failure that the plan deals with.
_LANES_PER_THREAD = 4  # No lane may weigh more than one of so many equal ones.
# An arena's size over the heaviest lane's, for the types of its data and for others. A quicksort
# with bad pivots holds about 8 times its input.
_DATA_ROOM, _OTHER_ROOM = 12, 2
_LEAST_ROOM, _MOST_ROOM = 1 << 13, 1 << 27


@dataclass(frozen=True)
class DescentPlan(Plan):
    """Gives the results of the call, or else whether it has tried and given up."""

    is_lifted: bool
    bounds: tuple[int, ...]  # Where the start of each array is among a lane's arguments.
    data: tuple[Prim, ...]
    arenas: tuple[Prim, ...]
    answers: tuple[tuple[bool, Prim], ...]  # Whether each is an array.
    results: tuple[int, ...]  # Their places among the answers.
    blank: tuple[bool, ...]  # Whether each argument of an entry is a buffer.
    tile: int
    routine: Routine
    gatherings: dict[Prim, Plan]

    @property
    def routines(self) -> list[Routine]:
        return [self.routine, *(r for plan in self.gatherings.values() for r in plan.routines)]

    def launch(self, machine: Machine, *args: Any) -> bool | list[Any]:
        if not (lanes := args[0] if self.is_lifted else 1):
            return False
        weights = self._weights(machine, lanes, args)
        share = int(weights.sum()) // (_LANES_PER_THREAD * machine.threads)
        if weights.max() > max(self.tile // 8, share):
            return False
        return self._attempt(machine, args, weights, machine.threads)

    def _attempt(
        self, machine: Machine, args: Sequence[Any], weights: NDArray[np.int64], threads: int
    ) -> bool | list[Any]:
        lanes, heaviest, total = len(weights), int(weights.max()), int(weights.sum())
        run = ceiling(lanes, RUNS_PER_THREAD * threads)
        runs = np.add.reduceat(weights, np.arange(0, lanes, run))
        threads, arrays = min(threads, len(runs)), sum(array for array, _ in self.answers)
        # A thread's stack has a share for the results of finished runs, and room for one more.
        share = _padded(3 * arrays * total // (2 * threads))
        room = _padded(int(runs.max()) + heaviest)
        factors = {prim: _DATA_ROOM if prim in self.data else _OTHER_ROOM for prim in self.arenas}
        sizes = [(prim, _padded(factor * heaviest)) for prim, factor in factors.items()]
        sizes += [(prim, share + room if array else ANSWER_STRIDE) for array, prim in self.answers]
        try:
            regions = [(machine.allocate(prim, size * threads), size) for prim, size in sizes]
        except RunError:  # The flat version may need less.
            return True
        kinds = [self.answers[place] for place in self.results]
        outputs = [machine.allocate(Prim.I64 if array else prim, lanes) for array, prim in kinds]
        order, tickets = (
            machine.upload(np.argsort(-runs, kind="stable")),
            machine.zeros(Prim.I64, 1),
        )
        shared = max(self.tile, 4 * heaviest), run, len(runs), room, order, tickets
        own: list[Any] = [0] * (2 + len(self.arenas) + 2 * arrays)
        own += [part for is_buffer in self.blank for part in [tickets] * is_buffer + [0]]
        try:
            flat = [part for region in regions for part in region]
            self.routine.launch(machine, threads, *args, *shared, *outputs, *flat, *own)
        except GaveUp:
            return True
        except RunError as error:
            if error.problem != OUT_OF_STACK:
                raise
            # A lone thread has the stack to find that a recursion is endless. The host would take
            # every lane that far, and hold them all at each depth.
            return threads == 1 or self._attempt(machine, args, weights, 1)
        if machine.download(tickets)[0] < len(runs):
            return True
        # Results beyond all shares fit only by luck, and the flat version may round differently.
        lengths = [outputs[at - 1] for at, (is_array, _) in enumerate(kinds) if is_array]
        if threads > 1 and sum(machine.download(each).sum() for each in lengths) > share * threads:
            return True
        return self._packed(machine, outputs, [stack for stack, _ in regions[len(self.arenas) :]])

    def _weights(self, machine: Machine, lanes: int, args: Sequence[Any]) -> NDArray[np.int64]:
        weights = np.zeros(lanes, np.int64)
        if not self.is_lifted:  # One lane is tried whatever it weighs, since it may use little.
            return weights + min(self.tile // 8, sum(args[at + 1] - args[at] for at in self.bounds))
        for at in self.bounds:
            starts, stops = (machine.download(arg)[:lanes] for arg in args[at + 1 : at + 3])
            weights += stops - starts
        return weights

    def _packed(self, machine: Machine, outputs: list[Array], stacks: list[Array]) -> list[Any]:
        """An array's output has where each lane's starts, and the one before has the lengths."""
        results: list[Any] = []
        for number, (place, output) in enumerate(zip(self.results, outputs, strict=True)):
            is_array, prim = self.answers[place]
            if not is_array:
                results.append(output if self.is_lifted else machine.download(output).item(0))
                continue
            offsets = machine.zeros(Prim.I64, output.count + 1)
            edges, shifts = machine.download(offsets), machine.download(output)
            np.cumsum(machine.download(outputs[number - 1]), out=edges[1:])
            shifts -= edges[:-1]
            data = machine.allocate(prim, total := int(edges[-1]))
            rows = total, output.count, offsets
            self.gatherings[prim].launch(machine, *rows, output, stacks[place], data)
            results[-1:] = [offsets, total, data] if self.is_lifted else [total, data]
        return results


def _padded(size: int) -> int:
    return min(size + _LEAST_ROOM, _MOST_ROOM) & -ANSWER_STRIDE
