"""Drops the values, variables and branches that no effect depends on."""

from collections import defaultdict
from collections.abc import Hashable

from dpc.gpu import kernel as ir
from dpc.gpu.traverse import bound_by, map_nested, used_by

_PURE = ir.Local | ir.Load | ir.LoadBlock | ir.Shuffle | ir.Ballot
_EFFECTS = object()


def without_dead_code(body: ir.Code) -> ir.Code:
    """A loop stays even if it does nothing, since it may never end."""
    needs: dict[Hashable, list[Hashable]] = defaultdict(list)

    def trace(code: ir.Code, guard: Hashable) -> None:
        """A guard stands for the conditions of all the branches around some code."""
        for stmt in code:
            if isinstance(stmt, ir.Compute):
                needs[stmt.target] += (arg for arg in stmt.args if isinstance(arg, ir.Value))
            elif isinstance(stmt, ir.If):
                needs[inner := object()] = [guard, stmt.condition]
                trace(ir.nested_code(stmt), inner)
            else:
                uses = [*used_by(stmt), guard]
                for product in _products(stmt):
                    needs[product] += uses
                trace(ir.nested_code(stmt), guard)

    trace(body, _EFFECTS)
    live: set[Hashable] = set()
    pending: list[Hashable] = [_EFFECTS]
    while pending:
        live.add(name := pending.pop())
        pending += needs.pop(name, ())

    def sweep(code: ir.Code) -> ir.Code:
        kept = (map_nested(stmt, sweep) for stmt in code if not live.isdisjoint(_products(stmt)))
        return tuple(s for s in kept if not isinstance(s, ir.If | ir.Attempt) or ir.nested_code(s))

    return sweep(body)


def _products(stmt: ir.Stmt) -> tuple[Hashable, ...]:
    if isinstance(stmt, ir.Compute):
        return (stmt.target,)
    if isinstance(stmt, ir.Write):
        return (stmt.variable,)
    is_pure = isinstance(stmt, _PURE) and not (isinstance(stmt, ir.Load) and stmt.ordered)
    return bound_by(stmt) if is_pure else (_EFFECTS,)
