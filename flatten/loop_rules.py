"""Flattening rules for loops.

A loop of scalar code stays inside its lane. Any other becomes a loop of the host around the
flattened body. If lanes take different numbers of steps, those that finish are retired, and cost
nothing more.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from dpc.flatten.builtins import flat_level, partition
from dpc.flatten.delayed import (
    Value,
    as_term,
    as_terms,
    axes,
    regular_sizes,
    substitute,
    with_shape,
)
from dpc.flatten.frame import Frame
from dpc.flatten.host import Host
from dpc.flatten.launch import seg_reduce
from dpc.flatten.levels import Level, Root, at_lane
from dpc.flatten.monoids import Operator
from dpc.flatten.packing import Form, pack, packed_variables, settle, unpack
from dpc.flatten.placement import scalar_var
from dpc.flatten.retirement import Retired
from dpc.flatten.segmented import Repeat
from dpc.flatten.storage import open_up
from dpc.flatten.terms import Loop, Term
from dpc.flatten.traits import gives_views, is_scalar_code
from dpc.flatten.versions import with_versions
from dpc.lang import core
from dpc.lang.core import Type, type_of
from dpc.lang.prims import TRUE, Const, Prim
from dpc.lang.traverse import used_by

# A loop that runs in one kernel has its state copied in and out. This many elements take about as
# long as the launch that it saves in each step.
_COPIES_PER_STEP = 4096

Step = Callable[[Frame, Sequence[Value]], Sequence[Value]]
# Takes and gives scalars of the host, the first of which says whether to go on, and the state.
HostStep = Callable[[Sequence[Term], Sequence[Value]], tuple[Sequence[Term], Sequence[Value]]]


def flatten_loop(frame: Frame, stmt: core.Stmt, exp: core.For | core.While) -> Sequence[Value]:
    if frame.sequential or is_scalar_code(stmt):
        return _loop_in_lane(frame, exp)
    # Both versions need the shape of the state, so it is worked out before them.
    room = frame.host.terms.number(0)
    for level, _ in open_up(frame.host, frame.level, frame.all(exp.initial)):
        room += level.total if frame.on_host else 0
    if isinstance(exp, core.For) and frame.on_host:
        room = room.min(frame.term(exp.count).cast(Prim.I64).max(0).min(2**40) * _COPIES_PER_STEP)
    elif frame.host.may_repeat:
        room = frame.host.terms.number(0)
    # A lane has to know the size of what it gives, but not of the state that nothing wants.
    wanted = [not frame.usage or frame.usage.is_used(target) for target in stmt.targets]

    def results(at: Frame) -> list[Value]:
        return list(compress(_loop_on_host(at, exp), wanted))

    found = iter(with_versions(frame, stmt, used_by(exp), results, room))
    return [next(found) if w else v for w, v in zip(wanted, frame.all(exp.initial), strict=True)]


def _loop_on_host(frame: Frame, exp: core.For | core.While) -> Sequence[Value]:
    initial, kinds = frame.all(exp.initial), zip(exp.initial, gives_views(exp), strict=True)
    general = [Form.general(frame.level, type_of(atom), is_view) for atom, is_view in kinds]
    if isinstance(exp, core.While):
        if isinstance(frame.level, Root):
            return _while_all(frame, initial, general, lambda at, state: at.call(exp.step, state))
        return _while_each(frame, exp, initial, general, lambda at, state: at.call(exp.step, state))
    count = frame.term(exp.count)
    zero = frame.host.terms.atom(Const(0, count.prim))
    if not count.free:

        def host_step(
            scalars: Sequence[Term], state: Sequence[Value]
        ) -> tuple[Sequence[Term], Sequence[Value]]:
            index = scalars[1]
            return [index + 1 < count, index + 1], frame.call(exp.step, [index, *state])

        return _repeat(frame.host, frame.level, [zero < count, zero], initial, general, host_step)

    def step(at: Frame, state: Sequence[Value]) -> list[Value]:
        index = as_term(state[1])
        return [index + 1 < at.term(exp.count), index + 1, *at.call(exp.step, state[1:])]

    own = [Form.general(frame.level, Type(prim)) for prim in (Prim.BOOL, count.prim)]
    return _while_each(frame, exp, [zero < count, zero, *initial], own + general, step)[2:]


def _loop_in_lane(frame: Frame, exp: core.For | core.While) -> list[Term]:
    terms, initial = frame.host.terms, as_terms(frame.all(exp.initial))
    counted = isinstance(exp, core.For)
    count = frame.term(exp.count) if isinstance(exp, core.For) else terms.number(0)
    head = Loop(terms.binder(count.prim), tuple(terms.binder(v.prim) for v in initial), counted)
    following = frame.inside(head.token).call(exp.step, [head.token] * counted + [*head.state])
    return terms.loop(head, count.after(frame.pins), initial, as_terms(following))


def _repeat(
    host: Host,
    level: Level,
    scalars: Sequence[Term],
    state: Sequence[Value],
    general: Sequence[Form],
    step: HostStep,
) -> list[Value]:
    """A loop of the host, in which all lanes take the same steps."""
    state, forms = settle(host, level, state, general)
    while True:
        own, params = tuple(scalar_var(s.prim) for s in scalars), packed_variables(level, forms)
        with host.block(repeats=True) as draft:
            before = unpack(host, level, params, forms)
            next_scalars, after = step([host.terms.atom(var) for var in own], before)
            # A dimension is taken as unchanging, and then as regular, until a step shows otherwise.
            after, found = settle(host, level, after, general)
            if (needed := [a | b for a, b in zip(forms, found, strict=True)]) == forms:
                packed = pack(host, level, after, forms)
                body = draft.block([*host.atoms(next_scalars), *packed])
                break
        forms = needed
    initial = (*host.atoms(scalars), *pack(host, level, state, forms))
    targets = tuple(map(replace, own + params))
    host.emit(Repeat(targets, initial, own + params, body))
    return unpack(host, level, targets[len(own) :], forms)


def _while_all(
    frame: Frame, state: Sequence[Value], general: Sequence[Form], step: Step
) -> list[Value]:
    """Takes steps as long as the first value is true in every lane."""

    def host_step(_: Sequence[Term], before: Sequence[Value]) -> tuple[list[Term], list[Value]]:
        flag, *rest = step(frame, before)
        if not frame.on_host:
            flag, *rest = settle(frame.host, frame.level, [flag, *rest], general)[0]
        return [_in_all_lanes(frame, as_term(flag))], [flag, *rest]

    start = as_term(state[0]) if frame.on_host else ~frame.level.total.equals(0)
    return _repeat(frame.host, frame.level, [start], state, general, host_step)


def _in_all_lanes(frame: Frame, flag: Term) -> Term:
    if frame.on_host:
        return flag
    host, lanes = frame.host, flat_level(frame.host, frame.level.total)
    both = Operator(lambda a, b, _: [a[0] & b[0]], [host.terms.atom(TRUE)]).compile(host)
    (result,) = seg_reduce(host, lanes, [at_lane(frame.level, lanes.index)(flag)], both)
    return host.root.lane.index_into(result)


def _while_each(
    frame: Frame, exp: core.Exp, state: Sequence[Value], general: Sequence[Form], step: Step
) -> list[Value]:
    """Each round retires the lanes that are done, and steps the rest until another one is."""
    host = frame.host
    # The last value of the state is the number that the lane has in the frame's level.
    forms = [*general, Form.general(frame.level, Type(Prim.I64))]
    retired = Retired(host, frame.level.total, [form.type for form in forms])

    def step_active(at: Frame, before: Sequence[Value]) -> list[Value]:
        original = at_lane(frame.level, as_term(before[-1]).after(at.pins))
        free = {var: substitute(frame.values[var], original) for var in used_by(exp)}
        return [*step(replace(at, values=ChainMap(free)), before[:-1]), before[-1]]

    own = scalar_var(Prim.BOOL), scalar_var(Prim.I64, "active")
    params = packed_variables(frame.level, forms)
    start = host.atoms([~frame.level.total.equals(0), frame.level.total])
    initial = (*start, *pack(host, frame.level, [*state, frame.level.lane], forms), *retired.atoms)
    # A size that all lanes start with is taken to last, until a step shows otherwise.
    shapes = [_common_shape(value, form.type) for value, form in zip(state, general, strict=True)]
    while True:
        streams = retired.rebind()
        with host.block(repeats=True) as draft:
            active = flat_level(host, host.terms.atom(own[1]))
            before = unpack(host, active, params, forms)
            going, done = partition(host, active, as_term(before[0]))
            retired.add(done, before)
            # The lanes that go on become a level of their own, with no trace of the others.
            rest = flat_level(host, going.total)
            moved = [substitute(value, at_lane(going, rest.index)) for value in before]
            inner = replace(frame, level=host.root, pins=()).at(rest)
            moved, _ = settle(host, rest, [*map(with_shape, moved, [*shapes, []])], forms)
            stepped = _while_all(inner, moved, forms, step_active)
            after = pack(host, rest, stepped, forms)
            results = (*host.atoms([~going.total.equals(0), going.total]), *after, *retired.atoms)
        if (lasting := [*map(_lasting, shapes, stepped)]) == shapes:
            break
        shapes = lasting
    targets = (*map(replace, own + params), *retired.rebind())
    host.emit(Repeat(targets, initial, own + params + streams, draft.block(results)))
    finals = zip(retired.in_order(frame.level), state, moved, stepped, strict=False)
    return [with_shape(final, _unchanged(*sizes)) for final, *sizes in finals]


def _common_shape(value: Value, type: Type) -> list[Term | None]:
    pairs = zip(axes(value), type.ragged, strict=True)
    return [None if ragged or axis.length.bare.free else axis.length.bare for axis, ragged in pairs]


def _lasting(shape: Sequence[Term | None], value: Value) -> list[Term | None]:
    pairs = zip(shape, axes(value), strict=True)
    return [size if size is axis.length.bare else None for size, axis in pairs]


def _unchanged(initial: Value, before: Value, after: Value) -> list[Term | None]:
    """The initial size of each dimension that all rows share, and that no step changes."""
    sizes = zip(regular_sizes(initial), axes(before), axes(after), strict=True)
    return [first if old.length is new.length else None for first, old, new in sizes]
