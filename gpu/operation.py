"""A segmented operation as a schedule sees it: sizes, buffers, and code to place in a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpc.flatten.segmented import (
    Ragged,
    Regular,
    SegFilter,
    SegHist,
    SegOp,
    SegPartition,
    SegScatter,
)
from dpc.gpu.builder import Builder, Val
from dpc.gpu.kernel import Memory
from dpc.gpu.scalar_code import ScalarCode
from dpc.lang.core import Atom, Var
from dpc.lang.prims import Prim


@dataclass(frozen=True, slots=True)
class Element:
    """What the scalar code gives for one position. `keep` and `index` are as in the action."""

    saved: list[Val]
    values: list[Val]
    keep: Val
    index: Val


class Operation:
    """Declares `op.parameters` as the next parameters of a kernel, unless `code` knows them."""

    def __init__(self, k: Builder, op: SegOp, code: ScalarCode | None = None) -> None:
        self.k, self.op = k, op
        self.code = code or ScalarCode(k)
        if code is None:
            self.code.declare(op.parameters, op.outputs)
        self.total = self.scalar(op.space.total)
        self.row_count = self.scalar(op.space.row_count)

    @property
    def saves(self) -> list[Memory]:
        return [self.buffer(save.output) for save in self.op.saves]

    @property
    def outputs(self) -> list[Memory]:
        return [self.buffer(var) for var in self.op.action.outputs] if self.op.action else []

    def scalar(self, atom: Atom) -> Val:
        return self.code.scalar(atom)

    def scalars(self, atoms: Sequence[Atom]) -> list[Val]:
        return self.code.scalars(atoms)

    def buffer(self, parameter: Var) -> Memory:
        return self.code.places[parameter].memory

    def row_start(self, row: Val) -> Val:
        """The first position of a row. The row after the last starts at the total."""
        match self.op.space.rows:
            case Ragged(_, offsets):
                return self.code.load(offsets, row)
            case Regular(_, width):
                return row * self.scalar(width)
            case None:
                return row * self.total

    def enter_row(self, row: Val) -> None:
        self.code.bind([self.op.space.row], [row])
        self.code.run(self.op.per_row)

    def element(self, position: Val) -> Element:
        """Evaluates one position of the row that was entered last."""
        op, action = self.op, self.op.action
        self.code.bind([op.space.position], [position])
        self.code.run(op.per_element)
        keep, index = self.k.const(True, Prim.BOOL), position
        if isinstance(action, SegFilter | SegScatter | SegHist | SegPartition):
            keep = self.scalar(action.keep)
        if isinstance(action, SegScatter | SegHist | SegPartition):
            index = self.scalar(action.index)
        saved = [self.scalar(save.value) for save in op.saves]
        return Element(saved, self.scalars(action.values) if action else [], keep, index)
