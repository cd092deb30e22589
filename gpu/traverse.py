"""Walks over the kernel IR that do not depend on the kind of statement."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from dpc.gpu import kernel as ir

Name = ir.Value | ir.Variable | ir.Memory

_STATEMENTS = frozenset(get_args(ir.Stmt))
_NAMES = frozenset(get_args(Name))


def _fields_used(kind: Any) -> list[str]:
    binding = ["variable"] if kind is ir.Declare else ["target", "targets"]
    return [f for f in kind.__slots__ if f not in binding and kind.__annotations__[f] != "Code"]


_USES = {kind: _fields_used(kind) for kind in _STATEMENTS}


def bound_by(stmt: ir.Stmt) -> tuple[ir.Value | ir.Variable, ...]:
    if isinstance(stmt, ir.Declare):
        return (stmt.variable,)
    if isinstance(stmt, ir.LoadBlock):
        return stmt.targets
    return (stmt.target,) if hasattr(stmt, "target") else ()


def bound_inside(code: ir.Code) -> set[ir.Value | ir.Variable]:
    return {name for stmt in ir.walk(code) for name in bound_by(stmt)}


def used_by(stmt: ir.Stmt) -> list[Name]:
    """The names that a statement uses itself, outside its nested code."""
    parts: list[Any] = []
    for name in _USES[type(stmt)]:
        field = getattr(stmt, name)
        parts += field if type(field) is tuple else [field]
    return [part for part in parts if type(part) in _NAMES]


def map_operands(stmt: ir.Stmt, rewrite: Callable[[ir.Operand], ir.Operand]) -> ir.Stmt:
    """The statement with each value that it uses itself rewritten."""

    def visit(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(visit, part))
        return rewrite(part) if type(part) is ir.Value else part

    kind: Any = type(stmt)
    fields = [(getattr(stmt, name), name in _USES[kind]) for name in kind.__slots__]
    rewritten: ir.Stmt = kind(*[visit(field) if is_use else field for field, is_use in fields])
    return rewritten


def map_nested(stmt: ir.Stmt, rewrite: Callable[[ir.Code], ir.Code]) -> ir.Stmt:
    """The statement with each piece of its nested code rewritten."""
    if isinstance(stmt, ir.If):
        return ir.If(stmt.condition, rewrite(stmt.then), rewrite(stmt.otherwise))
    if isinstance(stmt, ir.Loop):
        return ir.Loop(rewrite(stmt.head), stmt.condition, rewrite(stmt.body))
    return ir.Attempt(rewrite(stmt.body)) if isinstance(stmt, ir.Attempt) else stmt


def clone(code: ir.Code) -> ir.Code:
    """A copy of some code that binds fresh names."""
    renaming: dict[Name, Name] = {}

    def visit(part: Any) -> Any:
        kind = type(part)
        if kind is tuple:
            return tuple(map(visit, part))
        if kind in _STATEMENTS:
            renaming.update((name, replace(name)) for name in bound_by(part))
            return kind(*[visit(getattr(part, field)) for field in part.__slots__])
        return renaming.get(part, part) if kind in _NAMES else part

    return tuple(map(visit, code))
