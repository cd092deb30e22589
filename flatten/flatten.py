"""Flattens a core program into segmented operations.

It evaluates the program symbolically. A scalar becomes a term, and an array a function of its
index; a map adds a level instead of a loop. A kernel is launched only where lanes have to
cooperate, as in a reduction, or where a value is worth storing.

Assumes that every operator combines scalars without launching anything: see `array_operators`.
"""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from dpc.flatten import array_rules, delayed
from dpc.flatten.bounds import without_proved
from dpc.flatten.branch_rules import flatten_if
from dpc.flatten.call_rules import flatten_call
from dpc.flatten.delayed import Array, Value, as_terms, guarded, tabulate, with_shape
from dpc.flatten.frame import Frame, Teams, Unit
from dpc.flatten.host import Host
from dpc.flatten.levels import Level
from dpc.flatten.loop_rules import flatten_loop
from dpc.flatten.packing import Form, pack, packed_variables, unpack_dim
from dpc.flatten.segmented import HostProgram, Procedure
from dpc.flatten.storage import Stored
from dpc.flatten.terms import Term, assertions
from dpc.flatten.traits import recurses
from dpc.flatten.update_rules import flatten_hist, flatten_scatter
from dpc.flatten.versions import with_versions
from dpc.lang import core
from dpc.lang.core import Stmt, Var, type_of
from dpc.lang.prims import Const
from dpc.lang.signature import Signature, leaves
from dpc.lang.traverse import used_by

# Leaves of the arguments, each with an earlier one and the number of outer dimensions they share.
Sharing = tuple[tuple[int, int, int], ...]


def flatten(
    program: core.Program, forced: Teams | None = None, sharing: Sharing = ()
) -> HostProgram:
    """Given `forced` teams, every nest has those versions and no other that it could choose."""
    unit = Unit(_rule, program.functions, {}, forced, recurses(program.functions))
    host = Host(program.signature.span)
    params, args = _arguments(host, program.signature, sharing)
    values = Frame(unit, host, host.root, ChainMap()).call(program.main, args)
    forms = [Form.general(host.root, type_of(atom)) for atom in program.main.body.results]
    results = tuple(pack(host, host.root, values, forms))
    main = Procedure(tuple(params), host.draft.block(results))
    return HostProgram(program.signature, main, {n: p for n, p in unit.procedures.items() if p})


def _arguments(host: Host, signature: Signature, sharing: Sharing) -> tuple[list[Var], list[Value]]:
    """Leaves that share a dimension take it from the first of them."""
    params: list[Var] = []
    values: list[Value] = []
    levels: list[list[Level]] = []
    shared: dict[tuple[int, tuple[str, ...]], Level] = {}
    twins = {(leaf, depth): earlier for leaf, earlier, depth in sharing}
    for number, parameter in enumerate(signature.params):
        for prim, axes in leaves(parameter.type):
            type = core.Type(prim, tuple(axis.ragged for axis in axes))
            variables = packed_variables(host.root, [Form.general(host.root, type)])
            own: list[Level] = [host.root]
            rest = iter(variables)
            for axis in axes:
                level = unpack_dim(host, own[-1], axis.ragged, rest)
                twin = twins.get((len(values), len(own)))
                first = shared.setdefault((number, axis.path), level)
                own.append(first if twin is None else levels[twin][len(own)])
            data = next(rest)
            values.append(Stored(data, own[-1], type.rank).value if axes else host.terms.atom(data))
            params += variables
            levels.append(own)
    return params, values


def _rule(frame: Frame, stmt: Stmt) -> Sequence[Value]:
    if stmt.attribute == "sequential" and isinstance(stmt.exp, core.Parallel):
        plain = replace(stmt, attribute="")
        return with_versions(frame, stmt, used_by(stmt.exp), lambda at: _rule(at, plain))
    match exp := stmt.exp:
        case core.Apply(op, args):
            operands, prim = as_terms(frame.all(args)), stmt.targets[0].prim
            return [frame.host.terms.apply(op, *operands, result=prim)]
        case core.Check():
            return _check(frame, exp)
        case core.If():
            return flatten_if(frame, stmt, exp)
        case core.For() | core.While():
            return flatten_loop(frame, stmt, exp)
        case core.Call():
            return flatten_call(frame, exp)
        case core.Size(array, axis):
            return [delayed.size(frame.array(array), axis)]
        case core.Index(array, index):
            return [_index(frame, frame.array(array), frame.term(index))]
        case core.Slice():
            return [_slice(frame, exp)]
        case core.Transpose(array):
            return [delayed.transpose(frame.array(array))]
        case core.Flatten():
            return [array_rules.flatten_flatten(frame, exp)]
        case core.Segments():
            return [array_rules.flatten_segments(frame, exp)]
        case core.Concat(first, second):
            return [_concat(frame, first, second)]
        case core.Sort():
            return [array_rules.flatten_sort(frame, exp)]
        case core.Constant(values):
            buffer = frame.host.constant(exp, stmt.targets[0].prim)
            return [tabulate(frame.host.terms.number(len(values)), lambda i: i.index_into(buffer))]
        case core.Stack():
            return [_stack(frame, exp, stmt.targets[0])]
        case core.Tabulate():
            return array_rules.flatten_tabulate(frame, stmt, exp)
        case core.Filter():
            return array_rules.flatten_filter(frame, exp)
        case core.Reduce():
            return array_rules.flatten_reduce(frame, exp)
        case core.Scan():
            return array_rules.flatten_scan(frame, exp)
        case core.Scatter():
            return flatten_scatter(frame, exp)
        case core.Hist():
            return flatten_hist(frame, exp)
        case _:
            assert_never(exp)


def _check(frame: Frame, exp: core.Check) -> list[Value]:
    host = frame.host
    condition = without_proved(frame, frame.term(exp.condition)).after(frame.pins)
    message = [part if isinstance(part, str) else frame.term(part) for part in exp.message]
    assertion = host.terms.assertion(condition, message, host.span)
    if frame.on_host:
        host.place(assertion)
        return frame.all(exp.values)
    return [guarded(value, [assertion]) for value in frame.all(exp.values)]


def _index(frame: Frame, array: Array, index: Term) -> Value:
    pins = frame.pins
    if index.bare in pins:
        # An index of the nest is valid wherever it has a value, whatever the indices before it.
        pins = (*assertions(pins), *pins[pins.index(index.bare) + 1 :])
    # The element may not mention its index, and the checks have to run all the same.
    checks = [c for c in assertions(index.guards + array.length.guards) if c not in pins]
    return guarded(array[index.after(pins)], checks)


def _slice(frame: Frame, exp: core.Slice) -> Array:
    array = frame.array(exp.array)
    start, count, stride = as_terms(frame.all([exp.start, exp.count, exp.stride]))
    length = count.after(assertions(array.length.guards + start.guards + stride.guards))
    return tabulate(length, lambda index: array[start + index * stride])


def _concat(frame: Frame, first: Var, second: Var) -> Value:
    joined = delayed.concat(frame.array(first), frame.array(second))
    return delayed.keep_regular(joined, frame.array(first), first.type)


def _stack(frame: Frame, exp: core.Stack, target: Var) -> Array:
    terms, rows = frame.host.terms, frame.all(exp.rows)
    if not rows:
        blank: Value = terms.atom(Const(0, target.prim))
        for _ in exp.shape:
            blank = Array(terms.number(0), terms.binder(), blank)
        rows = [blank]
    shape = frame.shape(exp.shape)
    return tabulate(
        terms.number(len(exp.rows)), lambda i: with_shape(delayed.stack(rows, i), shape)
    )
