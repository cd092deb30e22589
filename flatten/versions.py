"""Adds to flattened code a version in which each lane runs by itself, inside one kernel.

The flat version launches kernels for every step of a loop. In the other, the code is flattened
again as if one lane were the whole program, and a thread, a warp or a block runs that program.
The back end picks the team, or declines. The flat version runs if it declines or gives up.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace

from dpc.flatten import segmented as seg
from dpc.flatten.delayed import (
    Value,
    axes,
    buffers_read,
    regular_sizes,
    substitute,
    terms_of,
    with_shape,
)
from dpc.flatten.frame import Frame, Teams
from dpc.flatten.host import Draft, Host, buffer_var
from dpc.flatten.launch import seg_scatter
from dpc.flatten.levels import ancestry, at_lane
from dpc.flatten.placement import scalar_var
from dpc.flatten.storage import Stored, open_up, store
from dpc.flatten.terms import Term, assertions, reachable
from dpc.flatten.traits import has_parallelism, makes_calls, sorts
from dpc.lang import core
from dpc.lang.core import Stmt, Var
from dpc.lang.prims import TRUE, Prim
from dpc.lang.traverse import nested

Compute = Callable[[Frame], Sequence[Value]]

_THREAD, _WARP, _BLOCK = seg.Version
# The teams that an attribute asks for, and those that it leaves for the loops inside.
_ASKED: dict[str, Teams] = {
    "sequential": (_THREAD,),
    "sequential_inner": (_THREAD,),
    "flattening(sequentialise_nonuniform)": (_THREAD,),
    "flattening(only_intra)": (_BLOCK,),
    "flattening(only_inner)": (),
}
_LEFT: dict[str, Teams] = {
    "flattening(no_outer)": (_WARP, _BLOCK),
    "flattening(no_intra)": (_THREAD,),
    **dict.fromkeys(_ASKED, ()),
}


def _teams(frame: Frame, stmt: Stmt) -> tuple[Teams, bool]:
    """The teams that may run the lanes of a statement, and whether they have been insisted on."""
    inner = [part for code in nested(stmt.exp) for part in code.body.stmts]
    is_loop = isinstance(stmt.exp, core.For | core.While)
    if not (is_loop or stmt.attribute == "sequential" or has_parallelism(inner)):
        return (), False
    # A team cannot invoke a procedure, and a sort has kernels of its own.
    if frame.sequential or frame.host.outer or makes_calls([stmt]) or sorts([stmt]):
        return (), False
    if (asked := _ASKED.get(stmt.attribute, frame.unit.forced)) is not None:
        return asked, True
    return _LEFT.get(stmt.attribute, frame.teams) if is_loop else (), False


def with_versions(
    frame: Frame, stmt: Stmt, used: Sequence[Var], compute: Compute, room: Term | None = None
) -> Sequence[Value]:
    """What `compute` gives for a statement in each lane of the frame, from the `used` variables.

    `room` is how many elements are worth copying into a lane and out again.
    """
    teams, insists = _teams(frame, stmt)
    frame = replace(frame, teams=_LEFT.get(stmt.attribute, frame.teams))
    if not teams:
        return compute(frame)
    host, level = frame.host, frame.level
    with host.block() as flat:
        values = compute(frame)
    if _sizes_depend_on(flat, values):
        host.adopt(flat)  # There would be no place for a lane to write its results to.
        return values
    with host.block(flat):
        flat_results = [stored.buffer for stored in store(host, level, values)]
    opened = open_up(host, level, values)
    layouts = [
        Stored(buffer_var(scalar.prim), inner, len(list(axes(value))))
        for (inner, scalar), value in zip(opened, values, strict=True)
    ]
    lane, done = scalar_var(Prim.I64, "lane"), scalar_var(Prim.BOOL, "done")
    outputs = tuple(layout.buffer for layout in layouts)
    count, extra = host.atoms([level.total, room or host.terms.number(0)])
    sizes = host.atoms([layout.level.total for layout in layouts])
    body = _lane_body(frame, used, compute, lane, layouts)
    host.emit(
        seg.PerLane(done, outputs, sizes, count, lane, body, teams, insists, extra, stmt.span)
    )
    targets = tuple(map(replace, outputs))
    host.emit(seg.Branch(targets, done, seg.Block((), outputs), flat.block(flat_results)))
    results = [replace(layout, buffer=t) for layout, t in zip(layouts, targets, strict=True)]
    return [
        with_shape(new.value, regular_sizes(old)) for new, old in zip(results, values, strict=True)
    ]


def _sizes_depend_on(draft: Draft, values: Sequence[Value]) -> bool:
    lengths = [axis.length for value in values for axis in axes(value)]
    scalars = {term.head for term in reachable(lengths) if isinstance(term.head, Var)}
    made = [var for stmt in draft.code for var in seg.defined_by(stmt)]
    return not (scalars | buffers_read(lengths)).isdisjoint(made)


def _lane_body(
    frame: Frame, used: Sequence[Var], compute: Compute, lane: Var, layouts: Sequence[Stored]
) -> seg.Block:
    """The host program of one lane, which ends by writing its part of each layout."""
    host, number = Host(frame.host.span, frame.host), frame.host.terms.atom(lane)
    in_lane = at_lane(frame.level, number)
    free = {var: substitute(frame.values[var], in_lane) for var in used}
    checks = in_lane.all(assertions(frame.pins))
    host.foreign |= buffers_read([term for value in free.values() for term in terms_of(value)])
    for check in checks:
        host.place(check)
    values = compute(Frame(frame.unit, host, host.root, ChainMap(free)))
    written = []
    for (inner, scalar), layout in zip(open_up(host, host.root, values), layouts, strict=True):
        address = number
        for outer_dim, own_dim in zip(layout.dims, ancestry(inner), strict=True):
            address = outer_dim.cut.start(address) + own_dim.index
        written += seg_scatter(
            host, inner, [layout.buffer], host.terms.atom(TRUE), address, [scalar]
        )
    return host.draft.block(written)
