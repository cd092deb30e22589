"""Flattening rules for calls, which remain only where a function is recursive.

Under a map, all lanes call one *lifted* copy of the function together, and the recursion ends
when no lane is left. An array argument is *described*: it stays in its buffer, and each lane
passes where its rows start and end. So an array that the lanes share is never replicated.
"""

from collections import ChainMap
from collections.abc import Callable

from dpc.flatten.builtins import flat_level
from dpc.flatten.delayed import (
    Array,
    Value,
    as_array,
    as_term,
    axes,
    free_binders,
    innermost,
    size,
    tabulate,
)
from dpc.flatten.frame import Frame, Unit
from dpc.flatten.host import Host, buffer_var
from dpc.flatten.launch import seg_map
from dpc.flatten.levels import Level, Root, home
from dpc.flatten.packing import Form, pack, packed_variables, unpack
from dpc.flatten.placement import scalar_var
from dpc.flatten.segmented import Branch, Invoke, Procedure
from dpc.flatten.storage import materialise, store
from dpc.flatten.terms import Load, Term, assertions
from dpc.lang import core
from dpc.lang.core import Atom, Type, Var, type_of
from dpc.lang.prims import Const, Prim, i64


def flatten_call(frame: Frame, exp: core.Call) -> list[Value]:
    host, level, unit = frame.host, frame.level, frame.unit
    function, values = unit.functions[exp.function], frame.all(exp.args)
    types = [type_of(arg) for arg in exp.args]
    if isinstance(level, Root):
        name, define = exp.function, _define_plain
        args = pack(host, level, values, [Form.general(level, type) for type in types])
    else:
        name, define = f"{exp.function} lifted", _define_lifted
        args = [host.atom(level.total)]
        for value, type in zip(values, types, strict=True):
            args += _describe(host, level, value, type)
    if name not in unit.procedures:
        unit.procedures[name] = None
        inner = Host(host.span)
        inner.may_repeat = True
        unit.procedures[name] = define(unit, inner, function)
    forms = [Form.general(level, type) for type in function.returns]
    targets = packed_variables(level, forms)
    host.emit(Invoke(targets, name, tuple(args), host.span))
    return unpack(host, level, targets, forms)


def _define_plain(unit: Unit, host: Host, function: core.Function) -> Procedure:
    root = host.root
    forms = [Form.general(root, param.type) for param in function.code.params]
    params = packed_variables(root, forms)
    values = Frame(unit, host, root, ChainMap()).call(
        function.code, unpack(host, root, params, forms)
    )
    results = pack(host, root, values, [Form.general(root, type) for type in function.returns])
    return Procedure(params, host.draft.block(results))


def _define_lifted(unit: Unit, host: Host, function: core.Function) -> Procedure:
    params = [scalar_var(Prim.I64, "lanes")]
    level = flat_level(host, host.terms.atom(params[0]))
    args = [_described(level.lane, param.type, params) for param in function.code.params]
    forms = [Form.general(level, type) for type in function.returns]
    targets = packed_variables(level, forms)
    with host.block() as some:
        values = Frame(unit, host, host.root, ChainMap()).at(level).call(function.code, args)
        results = pack(host, level, values, forms)
    with host.block() as none:
        nothing = [_zero(host, target) for target in targets]
    blocks = none.block(nothing), some.block(results)
    host.emit(Branch(targets, host.atom(level.total.equals(0)), *blocks))
    return Procedure(tuple(params), host.draft.block(targets))


def _zero(host: Host, var: Var) -> Atom:
    """With no lanes, every total is 0, and all that is read from any buffer is a first offset."""
    if not var.type.rank:
        return i64(0)
    return seg_map(host, host.root, [host.terms.atom(Const(0, var.prim))])[0]


def _describe(host: Host, level: Level, value: Value, type: Type) -> list[Atom]:
    """The buffer of an array, then the starts and the ends of its innermost rows, described."""
    if isinstance(value, Term):
        return [store(host, level, [value])[0].buffer]
    if not _is_contiguous(value):
        (value,) = materialise(host, home(level, free_binders(value)), [value])
    load = innermost(value).bare.head
    assert isinstance(load, Load)
    rows = Type(Prim.I64, type.ragged[:-1])
    atoms = [load.buffer, *_describe(host, level, _each_row(value, _start), rows)]
    if type.rank > 1 and not type.ragged[-1]:
        return atoms + _describe(host, level, size(as_array(value), type.rank - 1), Type(Prim.I64))
    return atoms + _describe(host, level, _each_row(value, lambda r: _start(r) + r.length), rows)


def _described(lane: Term, type: Type, params: list[Var]) -> Value:
    """The inverse of `_describe`. It adds the variables that it reads to the parameters."""
    params.append(buffer := buffer_var(type.prim))
    if not type.rank:
        return lane.index_into(buffer)
    rows, regular = Type(Prim.I64, type.ragged[:-1]), type.rank > 1 and not type.ragged[-1]
    starts = _described(lane, rows, params)
    ends = _described(lane, Type(Prim.I64) if regular else rows, params)

    def rebuild(start: Value, end: Value) -> Array:
        if isinstance(start, Array):
            return tabulate(
                start.length, lambda i: rebuild(start[i], end if regular else as_array(end)[i])
            )
        length = as_term(end) if regular else as_term(end) - start
        return tabulate(length, lambda i: (start + i).index_into(buffer))

    return rebuild(starts, ends)


def _each_row(value: Value, measure: Callable[[Array], Term]) -> Value:
    """The array with each innermost row replaced by a scalar."""
    array = as_array(value)
    if isinstance(array.element, Term):
        return measure(array)
    return Array(array.length, array.index, _each_row(array.element, measure))


def _start(row: Array) -> Term:
    """For a row of loads, where it would start if it were contiguous, with its elements' checks."""
    element = as_term(row.element)
    address = element.bare.args[0]
    checks = assertions(element.guards + address.guards + row.length.guards)
    return (address.bare - row.index).after(checks)


def _is_contiguous(array: Array) -> bool:
    *_, row = axes(array)
    return isinstance(innermost(row).bare.head, Load) and row.index not in _start(row).free
