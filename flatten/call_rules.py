"""Flattening rules for calls, which remain only where a function is recursive or large.

Under a map, all lanes call one *lifted* copy of the function together, and a recursion ends when
no lane is left. Arguments are described, so that they are not moved.
"""

from collections import ChainMap
from dataclasses import replace

from dpc.flatten.builtins import flat_level
from dpc.flatten.delayed import Value
from dpc.flatten.frame import Frame, Unit
from dpc.flatten.host import Host
from dpc.flatten.launch import seg_map
from dpc.flatten.levels import Level, Root
from dpc.flatten.packing import Form, pack, packed_variables, unpack
from dpc.flatten.placement import scalar_var
from dpc.flatten.segmented import Branch, Invoke, Procedure
from dpc.flatten.traits import has_updates
from dpc.lang import core
from dpc.lang.core import Atom, Var
from dpc.lang.errors import Span
from dpc.lang.prims import Const, Prim, i64


def flatten_call(frame: Frame, exp: core.Call) -> list[Value]:
    host, level, unit = frame.host, frame.level, frame.unit
    function, lifted = unit.functions[exp.function], not isinstance(level, Root)
    name = _defined(unit, host.span, exp.function, lifted)
    takes, gives = _forms(level, function)
    args = [host.atom(level.total)] * lifted + pack(host, level, frame.all(exp.args), takes)
    targets = packed_variables(level, gives)
    host.emit(Invoke(targets, name, tuple(args), host.span))
    return unpack(host, level, targets, gives)


def _defined(unit: Unit, span: Span, function: str, lifted: bool) -> str:
    """The name of a function's procedure."""
    name, code = function + " lifted" * lifted, unit.functions[function]
    if name not in unit.procedures:
        unit.procedures[name] = None
        host = Host(span)
        host.may_repeat = True
        procedure = (_define_lifted if lifted else _define_plain)(unit, host, code)
        is_simple = all(type.rank <= 1 for type in code.returns)
        if unit.is_recursive and is_simple and not has_updates(code.code.body.stmts):
            procedure = replace(procedure, alone=_defined(unit, span, function, False))
        unit.procedures[name] = procedure
    return name


def _forms(level: Level, function: core.Function) -> tuple[list[Form], list[Form]]:
    """Of the arguments and of the results. Only a packed argument can be updated in place."""
    in_place = isinstance(level, Root) and has_updates(function.code.body.stmts)
    takes = [Form.general(level, param.type, not in_place) for param in function.code.params]
    return takes, [Form.general(level, type) for type in function.returns]


def _run(frame: Frame, function: core.Function, params: tuple[Var, ...]) -> list[Atom]:
    host, level, (takes, gives) = frame.host, frame.level, _forms(frame.level, function)
    return pack(host, level, frame.call(function.code, unpack(host, level, params, takes)), gives)


def _define_plain(unit: Unit, host: Host, function: core.Function) -> Procedure:
    params = packed_variables(host.root, _forms(host.root, function)[0])
    results = _run(Frame(unit, host, host.root, ChainMap()), function, params)
    return Procedure(params, host.draft.block(results))


def _define_lifted(unit: Unit, host: Host, function: core.Function) -> Procedure:
    lanes = scalar_var(Prim.I64, "lanes")
    level = flat_level(host, host.terms.atom(lanes))
    params, targets = (packed_variables(level, forms) for forms in _forms(level, function))
    with host.block() as some:
        results = _run(Frame(unit, host, host.root, ChainMap()).at(level), function, params)
    with host.block() as none:
        nothing = [_zero(host, target) for target in targets]
    is_empty = host.atom(level.total.equals(0))
    host.emit(Branch(targets, is_empty, none.block(nothing), some.block(results)))
    return Procedure((lanes, *params), host.draft.block(targets))


def _zero(host: Host, var: Var) -> Atom:
    """With no lanes, every total is 0, and all that is read from any buffer is a first offset."""
    if not var.type.rank:
        return i64(0)
    return seg_map(host, host.root, [host.terms.atom(Const(0, var.prim))])[0]
