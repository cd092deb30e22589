"""What kind of work a core statement holds, which decides the rule that flattens it."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import compress

from dpc.lang import core
from dpc.lang.core import Stmt, Var
from dpc.lang.prims import Const
from dpc.lang.traverse import nested, operands, used_by, walk


def is_scalar_code(stmt: Stmt) -> bool:
    """Whether a statement gives only scalars, and one lane can run it by itself."""
    return not any(target.type.rank for target in stmt.targets) and not has_parallelism([stmt])


def has_parallelism(stmts: Iterable[Stmt]) -> bool:
    return any(isinstance(s.exp, core.Parallel) or needs_kernels(s) for s in walk(stmts))


def makes_calls(stmts: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt.exp, core.Call) for stmt in walk(stmts))


def recurses(functions: Mapping[str, core.Function]) -> bool:
    callees = {
        name: [s.exp.function for s in walk(f.code.body.stmts) if isinstance(s.exp, core.Call)]
        for name, f in functions.items()
    }
    try:
        TopologicalSorter(callees).prepare()
    except CycleError:
        return True
    return False


def sorts(stmts: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt.exp, core.Sort) for stmt in walk(stmts))


def has_updates(stmts: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt.exp, core.Scatter | core.Hist) for stmt in walk(stmts))


def gives_views(exp: core.If | core.For | core.While) -> list[bool]:
    """For each result, whether it may be a part of an array that there is no need to copy."""
    bodies = [code.body for code in nested(exp)]
    stmts = [stmt for body in bodies for stmt in body.stmts]
    views: set[core.Atom] = set()
    for stmt in stmts if not has_updates(stmts) else ():
        match stmt.exp:
            case core.Slice(stride=Const(1)) | core.Index():
                views.update(stmt.targets)
            case core.Check(values):
                views.update(compress(stmt.targets, map(views.__contains__, values)))
            case core.If() | core.For() | core.While() as inner:
                views.update(compress(stmt.targets, gives_views(inner)))
    return [not views.isdisjoint(atoms) for atoms in zip(*(b.results for b in bodies), strict=True)]


def needs_kernels(stmt: Stmt) -> bool:
    """Whether a statement itself has to store arrays. Any other can be evaluated by one lane."""
    match stmt.exp:
        case core.Flatten(array):
            return array.type.ragged[1]
        case core.For() | core.While() | core.Reduce():
            return any(target.type.rank for target in stmt.targets)
    storing = core.Filter | core.Scan | core.Scatter | core.Hist | core.Segments | core.Sort
    return isinstance(stmt.exp, storing | core.Call)


def updated_by(stmt: Stmt) -> list[Var]:
    """The arrays, bound outside a statement, that it may want to update in place."""
    updated: list[Var] = []
    for inner in walk([stmt]):
        if isinstance(inner.exp, core.Scatter | core.Hist):
            updated += inner.exp.dests
    if not updated or isinstance(stmt.exp, core.Scatter | core.Hist):
        return [var for var in updated if var in operands(stmt.exp)]
    return [var for var in used_by(stmt.exp) if var.type.rank and _may_flow(stmt, var, updated)]


def _may_flow(stmt: Stmt, array: Var, dests: list[Var]) -> bool:
    """Whether an array is a destination, or the initial state of a loop, inside a statement."""
    loops = [s.exp for s in walk([stmt]) if isinstance(s.exp, core.For | core.While)]
    return array in dests or any(array in loop.initial for loop in loops)
