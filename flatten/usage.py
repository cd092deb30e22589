"""How a body uses its variables, which decides what may stay delayed and so be fused."""

from collections import defaultdict

from dpc.flatten.traits import is_scalar_code
from dpc.lang import core
from dpc.lang.core import Body, Stmt, Var
from dpc.lang.traverse import nested, operands, used_by, variables, walk

# Each map rebuilds the element of a delayed one before it, so a chain would take quadratic time.
_LONGEST_CHAIN = 48


class Usage:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._users: dict[Var, list[int]] = defaultdict(list)
        self._maps: dict[Var, int] = {}  # How many in a row have led to each array.
        for number, stmt in enumerate(body.stmts):
            for var in (used := used_by(stmt.exp)):
                self._users[var].append(number)
            if isinstance(stmt.exp, core.Tabulate):
                before = max((self._maps.get(var, 0) for var in used), default=0)
                self._maps |= dict.fromkeys(stmt.targets, before % _LONGEST_CHAIN + 1)

    def ends_long_chain(self, var: Var) -> bool:
        return self._maps.get(var) == _LONGEST_CHAIN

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
    exps = [inner.exp for inner in walk([stmt]) if not isinstance(inner.exp, core.Size)]
    returned = any(array in code.body.results for exp in exps for code in nested(exp))
    return returned or any(array in operands(exp) for exp in exps)


def _reads_once(exp: core.Exp, array: Var) -> bool:
    """Whether an expression reads each element of an array at most once."""
    inside = [code.body for code in nested(exp)]
    if isinstance(exp, core.If):
        return not any(Usage(arm).is_shared(array) for arm in inside)
    readers = [stmt for body in inside for stmt in body.stmts if _reads_elements(stmt, array)]
    returned = any(array in body.results for body in inside)
    if returned or len(readers) + operands(exp).count(array) > 1:
        return False
    own = core.Index(array, exp.element.params[0]) if isinstance(exp, core.Parallel) else None
    return all(reader.exp == own for reader in readers)
