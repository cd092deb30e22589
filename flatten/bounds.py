"""Proves the bounds checks of indices that come from an enclosing map, perhaps through a filter.

Such an index may have a constant added, and the branches around may have compared it, as in a
stencil. Once the maps are flattened it is a difference of loads, and no later pass could tell.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from dpc.flatten.frame import Frame
from dpc.flatten.levels import MOST_LANES, ancestry
from dpc.flatten.terms import Load, Term
from dpc.lang.prims import TRUE, Const, Op, Prim

# Adding such constants to an index into a short array does not wrap.
_LARGEST_SHIFT, _SHORT = 2**32, 2**62


@dataclass(slots=True)
class _Bounds:
    """An index is at least `least`. For each of `limits`, it is below the term less the number.

    That holds if `proviso` does, which is the same for all the values of the index.
    """

    is_short: Term  # Whether its range is far from wrapping.
    proviso: Term
    least: int
    limits: list[tuple[Term, int]]

    def rule_out_wrapping(self, shift: int) -> None:
        """An array that is never stored may be of any length, so only adding 1 is always safe."""
        if shift > 1:
            self.proviso &= self.is_short


def without_proved(frame: Frame, condition: Term) -> Term:
    """The condition without the parts that must hold. An array too long to store may fail it."""
    return _residue(frame, condition.bare).after(condition.guards)


def _residue(frame: Frame, condition: Term) -> Term:
    head = condition.head
    if head is Op.AND:
        return _residue(frame, condition.args[0]) & _residue(frame, condition.args[1])
    if head not in (Op.LE, Op.LT) or condition.args[0].prim is not Prim.I64:
        return condition
    left, right = condition.args
    if isinstance(right.head, Const) and _magnitude(frame, left) < right.head.value:
        return condition.table.atom(TRUE)
    index, shift = _split(right if head is Op.LE else left)
    if not (known := _bounds(frame, index)):
        return condition
    known.rule_out_wrapping(shift)
    if head is Op.LE:
        holds = isinstance(left.head, Const) and left.head.value <= known.least + shift
        return known.proviso if holds else condition
    for limit, margin in known.limits:
        if (excess := _constant(right - limit)) is not None and shift - margin <= excess:
            # A number that is above a limit may have wrapped, unless it is a limit too.
            is_sure = excess <= 0 or any(right is other for other, _ in known.limits)
            return known.proviso if is_sure else known.proviso & ~(right < -(2**62))
    return condition


def _bounds(frame: Frame, index: Term) -> _Bounds | None:
    if not (counts := _counts(frame, index)):
        return None
    true = index.table.atom(TRUE)
    known = _Bounds(_is_short(frame, counts[-1]), true, 0, [(count, 0) for count in counts])
    for op, left, right in (part for taken in frame.taken for part in _comparisons(*taken)):
        for own, other, is_lesser in (left, right, True), (right, left, False):
            if (split := _split(own))[0] is index:
                _narrow(known, op, split[1], other, is_lesser)
    for count in counts:
        outer, shift = _split(count)
        if around := _bounds(frame, outer):
            known.proviso &= around.proviso
            known.limits += [(limit, margin + 1 - shift) for limit, margin in around.limits]
    return known


def _narrow(known: _Bounds, op: Op, shift: int, other: Term, is_lesser: bool) -> None:
    """Takes in a comparison of the index, plus a shift, with another term."""
    number = _constant(other)
    if op is Op.NE:
        known.least += number == known.least + shift
        known.limits += [
            (limit, margin + 1)
            for limit, margin in known.limits
            if _constant(limit - other) == margin + 1 - shift
        ]
    elif is_lesser:
        known.rule_out_wrapping(shift)
        known.limits.append((other, shift - (op is Op.LE)))
    elif number is not None:
        known.least = max(known.least, number - shift + (op is Op.LT))


def _comparisons(condition: Term, holds: bool) -> Iterator[tuple[Op, Term, Term]]:
    """What follows for i64s, as LT, LE and NE."""
    head, args = condition.head, condition.args
    if head is Op.NOT or head is (Op.AND if holds else Op.OR):
        for arg in args:
            yield from _comparisons(arg, holds != (head is Op.NOT))
    elif isinstance(head, Op) and len(args) == 2 and args[0].prim is Prim.I64:
        opposites = {Op.LT: Op.LE, Op.LE: Op.LT, Op.EQ: Op.NE}
        if holds and head in opposites.values():
            yield head, args[0], args[1]
        elif not holds and head in opposites:
            yield opposites[head], args[1], args[0]


def _counts(frame: Frame, index: Term) -> list[Term]:
    """Expressions for the length of the range that a term counts through, if it is an index."""
    levels = ancestry(frame.level)
    counted = [level for level in levels if level.index is index]
    if isinstance(index.head, Load):
        counted = [
            source
            for made in frame.host.filters.values()
            if made.packed.get(index.head.buffer) is (source := made.source).index
            and ancestry(source.parent) == levels[: len(ancestry(source.parent))]
        ]
    counts = [count for level in counted for count in (level.length, level.count) if count]
    # If `max 0 n` has an index below it, it is n.
    zero = index.table.number(0)
    floored = [count.args for count in counts if count.head is Op.MAX and zero in count.args]
    return counts + [args[args[0] is zero] for args in floored]


def _is_short(frame: Frame, count: Term) -> Term:
    return count.table.atom(TRUE) if _magnitude(frame, count) < _SHORT else count < _SHORT


def _magnitude(frame: Frame, term: Term) -> float:
    """A bound on the absolute value of a sum of offsets, such as the length of some rows."""
    summands, constant = term.summands()
    for head in (summand.head for summand in summands):
        cut = frame.host.cuts.get(head.buffer) if isinstance(head, Load) else None
        if not cut or Load(cut.offsets) != head:
            return inf
    return abs(constant) + MOST_LANES * sum(map(abs, summands.values()))


def _split(term: Term) -> tuple[Term, int]:
    """A term without its small constant, and that."""
    shift = term.summands()[1]
    return (term - shift, shift) if abs(shift) <= _LARGEST_SHIFT else (term, 0)


def _constant(term: Term) -> int | None:
    summands, constant = term.summands()
    return None if summands or abs(constant) > _LARGEST_SHIFT else constant
