r"""Recognises a filter for each class: `map (\c -> filter (\x -> class x == c) xs) (iota k)`.

As written, that looks at every element k times. A partition looks at it twice, whatever k is.
"""

from collections.abc import Sequence

from dpc.flatten.builtins import extend, ragged_cut
from dpc.flatten.delayed import Value, as_terms
from dpc.flatten.host import Host
from dpc.flatten.launch import seg_partition
from dpc.flatten.levels import Nested, RegularCut
from dpc.flatten.storage import collect, is_costly, materialise
from dpc.flatten.terms import Substitution, Term, reachable
from dpc.lang.prims import Op, Prim


def as_partition(
    host: Host, level: Nested, keep: Term, values: Sequence[Value]
) -> list[Value] | None:
    """The results of a filter of the lanes of a level, if it has that form."""
    classes = level.parent
    if host.outer or not isinstance(classes, Nested) or level.checks or classes.checks:
        return None
    if keep.bare.head is not Op.EQ or classes.index not in keep.bare.args:
        return None
    if not isinstance(classes.cut, RegularCut) or not all(isinstance(v, Term) for v in values):
        return None
    key = keep.bare.args[keep.bare.args[0] is classes.index].after(keep.guards)
    parts = [level.length, key, *as_terms(values)]
    if classes.index in reachable(parts):
        return None
    # Only pins mention the class now, and any value for it removes those.
    length, *unpinned = Substitution({classes.index: host.terms.number(0)}).all(parts)
    # With no classes, the program would not have evaluated any element.
    none = classes.length.equals(0)
    source = extend(host, classes.parent, none.select(host.terms.number(0), length))
    key, *scalars = Substitution({level.index: source.index}).all(unpinned)
    if is_costly(host, key):
        (key,) = as_terms(materialise(host, source, [key]))
    inside = key.cast(Prim.U64) < classes.length.cast(Prim.U64)
    index = classes.cut.start(classes.parent.lane) + key
    offsets, buffers = seg_partition(host, source, inside, index, classes.total, scalars)
    kept = Nested(classes, ragged_cut(host, classes.total, offsets), host.terms.binder())
    return [collect([kept], kept.lane.index_into(buffer)) for buffer in buffers]
