"""How a body uses its variables, which decides what may stay delayed and so be fused."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress

from dpc.lang import core
from dpc.lang.core import Body, Stmt, Var
from dpc.lang.prims import Const
from dpc.lang.traverse import nested, operands, used_by, variables, walk


class Usage:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._users: dict[Var, list[int]] = defaultdict(list)
        for number, stmt in enumerate(body.stmts):
            for var in used_by(stmt.exp):
                self._users[var].append(number)

    def live_after(self, number: int) -> list[Var]:
        later = [var for var, users in self._users.items() if users[-1] > number]
        return list(dict.fromkeys(later + variables(self._body.results)))

    def is_used(self, var: Var) -> bool:
        return var in self._users or var in self._body.results

    def is_used_under_map(self, var: Var) -> bool:
        users = [self._body.stmts[number].exp for number in self._users.get(var, ())]
        return any(isinstance(exp, core.Parallel) for exp in users)

    def is_shared(self, var: Var) -> bool:
        """Whether leaving a variable delayed might compute it, or an element of it, repeatedly."""
        users = [self._body.stmts[number] for number in self._users.get(var, ())]
        if not var.type.rank:
            return not all(map(is_scalar_code, users))
        users = [stmt for stmt in users if _reads_elements(stmt, var)]
        if len(users) + (var in self._body.results) > 1:
            return True
        return not all(_reads_once(stmt.exp, var) for stmt in users)


def _reads_elements(stmt: Stmt, array: Var) -> bool:
    inner = walk([stmt])
    returned = any(array in code.body.results for s in walk([stmt]) for code in nested(s.exp))
    return returned or any(array in operands(s.exp) and type(s.exp) is not core.Size for s in inner)


def _reads_once(exp: core.Exp, array: Var) -> bool:
    """Whether an expression reads each element of an array at most once."""
    inside = [code.body for code in nested(exp)]
    if isinstance(exp, core.If):
        return not any(Usage(arm).is_shared(array) for arm in inside)
    readers = [stmt for body in inside for stmt in body.stmts if _reads_elements(stmt, array)]
    if (
        any(array in body.results for body in inside)
        or len(readers) + operands(exp).count(array) > 1
    ):
        return False
    if not readers:
        return True
    return isinstance(exp, core.Parallel) and readers[0].exp == core.Index(
        array, exp.element.params[0]
    )


def is_scalar_code(stmt: Stmt) -> bool:
    """Whether a statement gives only scalars, and one lane can run it by itself."""
    return not any(target.type.rank for target in stmt.targets) and not has_parallelism([stmt])


def has_parallelism(stmts: Iterable[Stmt]) -> bool:
    return any(isinstance(s.exp, core.Parallel) or needs_kernels(s) for s in walk(stmts))


def makes_calls(stmts: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt.exp, core.Call) for stmt in walk(stmts))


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
    return isinstance(
        stmt.exp, core.Filter | core.Scan | core.Scatter | core.Hist | core.Segments | core.Call
    )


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
