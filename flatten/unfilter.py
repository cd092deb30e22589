"""Fuses a filter into the reduce, scatter or hist that consumes it.

The consumer runs over the filter's input, and ignores the elements that would have been dropped.
If nothing else needs the packed array, the filter is then dead code.
"""

from collections.abc import Sequence

from dpc.flatten.delayed import buffers_read
from dpc.flatten.host import Host
from dpc.flatten.levels import Nested, at_lane
from dpc.flatten.terms import Load, Substitution, Term, assertions, reachable
from dpc.lang.core import Var


def unfilter(
    host: Host,
    level: Nested,
    values: Sequence[Term],
    ignored: Sequence[Term],
    by_row: bool = False,
    dests: Sequence[Var] = (),
) -> tuple[Nested, Sequence[Term]]:
    """The level and values to use instead. In the extra lanes, the values are `ignored`."""
    # Only the first consumer is fused, so that the filter's input is computed at most twice.
    filtered = host.filters.pop(level.total, None)
    if not filtered or level.unproved or (by_row and level.cut != filtered.cut):
        return level, values
    source, position, token = filtered.source, host.terms.position, host.terms.binder()
    if buffers_read([filtered.keep, *filtered.packed.values()]).intersection(dests):
        return level, values
    originals = dict(filtered.packed)
    if isinstance(row := filtered.cut.row_of(position).head, Load):
        originals[row.buffer] = source.parent.lane
    restated = at_lane(level, position).all(values)
    replacements = {position: token}
    for term in reachable(restated):
        if isinstance(term.head, Load) and term.head.buffer in originals:
            index = term.args[0]
            if index.bare is position and not assertions(index.guards):
                replacements[term] = originals[term.head.buffer].after([token])
    restated = Substitution(replacements).all(restated)
    if token in reachable(restated):
        return level, values  # They need to know where in the packed array they are.
    return source, host.terms.choice(filtered.keep, token, restated, tuple(ignored))
