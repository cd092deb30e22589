"""Operators on scalars, in the form that kernels take: the same in every row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dpc.flatten.host import Host
from dpc.flatten.levels import Level, at_lane
from dpc.flatten.placement import Scope, scalar_var
from dpc.flatten.terms import Term
from dpc.lang.core import Lambda, Monoid
from dpc.lang.prims import FALSE, TRUE, Const

# Takes the left values, the right values, and the token to pin what may fail to.
Combine = Callable[[Sequence[Term], Sequence[Term], Term], Sequence[Term]]


@dataclass(frozen=True, slots=True)
class Operator:
    combine: Combine
    neutral: Sequence[Term]
    commutative: bool = False

    def _binders(self) -> tuple[list[Term], list[Term], Term]:
        terms = self.neutral[0].table
        left, right = ([terms.binder(value.prim) for value in self.neutral] for _ in "lr")
        return left, right, terms.binder()

    @property
    def is_invariant(self) -> bool:
        left, right, token = self._binders()
        used = [*self.combine(left, right, token), *(value.unpinned for value in self.neutral)]
        return all(term.free <= {*left, *right, token} for term in used)

    def compile(self, host: Host) -> Monoid:
        left, right, token = self._binders()
        results = tuple(self.combine(left, right, token))
        # Terms sort the operands of commutative operations, so symmetry shows as identity.
        commutative = self.commutative or results == tuple(self.combine(right, left, token))
        bound = {binder: scalar_var(binder.prim, "operand") for binder in (*left, *right, token)}
        code = Lambda(tuple(bound.values())[:-1], Scope(host, bound, host.span).body(results))
        return Monoid(code, host.atoms([value.unpinned for value in self.neutral]), commutative)


class Invariant:
    """An operator that may depend on the lane of a level, restated as one that does not.

    If it does depend on it, each value carries its lane, and a flag that the new neutral element
    lacks. The operator's own neutral element is combined in afterwards.
    """

    def __init__(self, host: Host, level: Level, operator: Operator) -> None:
        self._terms, self._level, self._operator = host.terms, level, operator
        self.is_original = operator.is_invariant
        if not self.is_original:
            blank = [host.terms.atom(Const(0, value.prim)) for value in operator.neutral]
            neutral = [host.terms.atom(FALSE), host.terms.number(0), *blank]
            operator = Operator(self._combine, neutral, operator.commutative)
        self.neutral = operator.neutral
        self.monoid = operator.compile(host)

    def wrap(self, values: Sequence[Term]) -> Sequence[Term]:
        return values if self.is_original else [self._terms.atom(TRUE), self._level.lane, *values]

    def unwrap(self, values: Sequence[Term], start: Sequence[Term]) -> Sequence[Term]:
        """The result of combining `start` with what the new operator gave."""
        if self.is_original:
            return values
        token = self._terms.binder()
        combined = self._operator.combine(start, values[2:], token)
        return self._terms.choice(values[0], token, tuple(combined), tuple(start))

    def _combine(self, left: Sequence[Term], right: Sequence[Term], outer: Term) -> list[Term]:
        token = self._terms.binder()
        in_lane = at_lane(self._level, right[1].after([token]))
        both = in_lane.all(self._operator.combine(left[2:], right[2:], token))
        one = [right[0].select(b, a) for a, b in zip(left[1:], right[1:], strict=True)]
        values = self._terms.choice(left[0] & right[0], token, both, tuple(one[1:]))
        return [left[0] | right[0], one[0], *values]
