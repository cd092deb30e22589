"""Proves the bounds checks of indices that come from an enclosing map, perhaps through a filter.

Once the maps are flattened, such an index is a difference of loads, and no later pass could.
"""

from dpc.flatten.frame import Frame
from dpc.flatten.levels import ancestry
from dpc.flatten.terms import Load, Term
from dpc.lang.prims import TRUE, Op


def without_proved(frame: Frame, condition: Term) -> Term:
    """The condition with TRUE for each of its parts that must hold."""
    terms, head, args = condition.table, condition.bare.head, condition.bare.args
    if head is Op.AND:
        left, right = (without_proved(frame, arg) for arg in args)
        return (left & right).after(condition.guards)
    is_natural = head is Op.LE and args[0] is terms.number(0) and _limits(frame, args[1])
    if is_natural or (head is Op.LT and args[1] in _limits(frame, args[0])):
        return terms.atom(TRUE).after(condition.guards)
    return condition


def _limits(frame: Frame, index: Term) -> list[Term]:
    """Numbers that an index is below. There are none unless it is known not to be negative."""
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
    return counts + [limit for count in counts for limit in _limits(frame, count)]
