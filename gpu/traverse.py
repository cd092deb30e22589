"""Walks over the kernel IR that do not depend on the kind of statement."""

from collections.abc import Callable
from typing import Any, get_args

from dpc.gpu import kernel as ir

Name = ir.Value | ir.Variable | ir.Memory

_STATEMENTS = frozenset(get_args(ir.Stmt))
_NAMES = frozenset(get_args(Name))


def bound_by(stmt: ir.Stmt) -> tuple[ir.Value | ir.Variable, ...]:
    if isinstance(stmt, ir.Declare):
        return (stmt.variable,)
    if isinstance(stmt, ir.LoadBlock):
        return stmt.targets
    return (stmt.target,) if hasattr(stmt, "target") else ()


def used_by(stmt: ir.Stmt) -> list[Name]:
    """The names that a statement uses itself, outside its nested code."""
    binding = "variable" if isinstance(stmt, ir.Declare) else "target"
    fields = [getattr(stmt, name) for name in stmt.__slots__ if not name.startswith(binding)]
    parts = [part for field in fields for part in (field if type(field) is tuple else [field])]
    return [part for part in parts if type(part) in _NAMES]


def map_nested(stmt: ir.Stmt, rewrite: Callable[[ir.Code], ir.Code]) -> ir.Stmt:
    """The statement with each piece of its nested code rewritten."""
    match stmt:
        case ir.If(condition, then, otherwise):
            return ir.If(condition, rewrite(then), rewrite(otherwise))
        case ir.Loop(head, condition, body):
            return ir.Loop(rewrite(head), condition, rewrite(body))
        case ir.Attempt(body):
            return ir.Attempt(rewrite(body))
    return stmt


def clone(code: ir.Code) -> ir.Code:
    """A copy of some code that binds fresh names."""
    renaming: dict[Name, Name] = {}

    def visit(part: Any) -> Any:
        kind = type(part)
        if kind is tuple:
            return tuple(map(visit, part))
        if kind in _STATEMENTS:
            renaming.update((name, type(name)(name.prim)) for name in bound_by(part))
            return kind(*[visit(getattr(part, field)) for field in part.__slots__])
        return renaming.get(part, part) if kind in _NAMES else part

    return tuple(map(visit, code))
