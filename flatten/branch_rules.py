"""Flattening rules for `if`."""

from collections.abc import Sequence
from dataclasses import replace

from dpc.flatten.builtins import partition
from dpc.flatten.delayed import (
    Array,
    Value,
    as_array,
    as_term,
    as_terms,
    guarded,
    merge,
    size,
    substitute,
    with_shape,
)
from dpc.flatten.frame import Frame
from dpc.flatten.packing import Form, pack, packed_variables, settle, unpack
from dpc.flatten.segmented import Branch
from dpc.flatten.storage import materialise
from dpc.flatten.terms import Substitution, Term, assertions
from dpc.flatten.traits import gives_views, has_parallelism, is_scalar_code, makes_calls
from dpc.lang import core
from dpc.lang.prims import Const


def flatten_if(frame: Frame, stmt: core.Stmt, exp: core.If) -> Sequence[Value]:
    condition, arms = frame.term(exp.condition), (exp.then, exp.otherwise)
    types = [target.type for target in stmt.targets]
    if isinstance(known := condition.bare.head, Const):
        return [guarded(v, assertions(condition.guards)) for v in frame.arm(arms[not known.value])]
    if frame.on_host and not is_scalar_code(stmt):
        forms = [
            Form.general(frame.level, *pair) for pair in zip(types, gives_views(exp), strict=True)
        ]
        return _branch_on_host(frame, condition, arms, forms)
    token = frame.host.terms.binder()
    if frame.sequential or not has_parallelism([stmt]):
        then, otherwise = (
            replace(frame, taken=(*frame.taken, (condition.bare, holds))).inside(token).arm(arm)
            for holds, arm in zip((True, False), arms, strict=True)
        )
    else:
        condition, then, otherwise = _arms_on_own_lanes(frame, condition, arms, token)
    return _join(condition, token, then, otherwise, types)


def _branch_on_host(
    frame: Frame, condition: Term, arms: Sequence[core.Body], general: Sequence[Form]
) -> list[Value]:
    host, level, flag = frame.host, frame.level, frame.host.atom(condition)
    settled = []
    for arm in arms:
        with host.block() as draft:
            settled.append((draft, *settle(host, level, frame.arm(arm), general)))
    forms = [a | b for a, b in zip(settled[0][2], settled[1][2], strict=True)]
    blocks = []
    for draft, values, _ in settled:
        with host.block(draft):
            blocks.append(draft.block(pack(host, level, values, forms)))
    targets = packed_variables(frame.level, forms)
    host.emit(Branch(targets, flag, *blocks))
    return unpack(host, frame.level, targets, forms)


def _arms_on_own_lanes(
    frame: Frame, condition: Term, arms: Sequence[core.Body], token: Term
) -> tuple[Term, list[Value], list[Value]]:
    """Runs each arm on the lanes that take it. The results stay where the arms left them.

    Where an arm makes a call, nothing that is given, the condition included, reads the lanes'
    inputs. It would hold on to them for all of the recursion.
    """
    host, results = frame.host, {}
    levels = partition(host, frame.level, condition)
    calls = [makes_calls(arm.stmts) for arm in arms]
    for side in sorted(range(2), key=calls.__getitem__):
        values = frame.at(levels[side]).arm(arms[side])
        if any(calls) and not calls[side]:
            values = materialise(host, levels[side], values)
        only_lane = Substitution({levels[side].index: host.terms.number(0).after([token])})
        results[side] = [substitute(value, only_lane) for value in values]
    return levels[0].length.equals(1) if any(calls) else condition, results[0], results[1]


def _join(
    condition: Term,
    token: Term,
    then: Sequence[Value],
    otherwise: Sequence[Value],
    types: Sequence[core.Type],
) -> list[Value]:
    # The scalars share one branch, so that what they have in common is computed once.
    scalars = (as_terms([v for v in arm if isinstance(v, Term)]) for arm in (then, otherwise))
    joined = iter(condition.table.choice(condition, token, *scalars))

    def array(first: Array, second: Array, type: core.Type) -> Value:
        def inner_size(axis: int) -> Term:
            return as_term(merge(condition, token, size(first, axis), size(second, axis)))

        shape = [None if type.ragged[axis] else inner_size(axis) for axis in range(1, type.rank)]
        return with_shape(merge(condition, token, first, second), [None, *shape])

    return [
        array(as_array(a), as_array(b), type) if type.rank else next(joined)
        for a, b, type in zip(then, otherwise, types, strict=True)
    ]
