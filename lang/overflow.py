"""The check that a `Concat` or a `Flatten` needs: an unstored array can have any size."""

from collections.abc import Callable
from typing import NamedTuple

from dpc.lang.core import Atom
from dpc.lang.prims import Op, i64


class Growth(NamedTuple):
    """A size that is the sum or the product of two others."""

    op: Op
    first: Atom
    second: Atom

    def fits(self, apply: Callable[..., Atom]) -> Atom:
        """`apply` emits an operation."""
        if self.op is Op.ADD:
            # Each operand has a limit of its own, which can be proved of a row's length.
            are_short = [apply(Op.LT, size, i64(2**62)) for size in (self.first, self.second)]
            return apply(Op.AND, *are_short)
        has_one_word = apply(Op.EQ, apply(Op.MUL_HI, self.first, self.second), i64(0))
        return apply(Op.AND, has_one_word, apply(Op.LE, i64(0), apply(*self)))

    @property
    def message(self) -> tuple[str | Atom, ...]:
        joint = " and " if self.op is Op.ADD else " rows of "
        return (self.first, joint, self.second, " elements are too many")
