"""Walks over the core IR that do not depend on the kind of node."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, get_args

from dpc.lang.core import (
    Apply,
    Atom,
    Body,
    Call,
    Check,
    Exp,
    Lambda,
    Monoid,
    Program,
    Stmt,
    Var,
    View,
)
from dpc.lang.prims import Const

Node = TypeVar("Node", bound=Exp | Monoid)
_COMPOUND = frozenset({*get_args(Exp), Monoid})
_FLAT = frozenset({Apply, Check, Call, *get_args(View)})  # These hold no code.


def _parts(node: Any) -> list[object]:
    """The fields of a node, with tuples and monoids opened."""
    parts: list[object] = []
    for field in node if type(node) is tuple else [getattr(node, name) for name in node.__slots__]:
        if type(field) is tuple or type(field) is Monoid:
            parts += _parts(field)
        else:
            parts.append(field)
    return parts


def operands(node: Exp | Monoid) -> list[Var]:
    """The variables that a node uses itself, outside its nested code."""
    return variables(node.args if type(node) is Apply else _parts(node))


def nested(node: Exp | Monoid) -> list[Lambda]:
    """The code inside a node. The arms of an If come as lambdas with no parameters."""
    if type(node) in _FLAT:
        return []
    parts = [part for part in _parts(node) if isinstance(part, Lambda | Body)]
    return [part if isinstance(part, Lambda) else Lambda((), part) for part in parts]


def walk(stmts: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, at any depth. Nested generators would pass each through all the levels."""
    pending = [*stmts][::-1]
    while pending:
        yield (stmt := pending.pop())
        for code in reversed(nested(stmt.exp)):
            pending += reversed(code.body.stmts)


def variables(atoms: Iterable[object]) -> list[Var]:
    return [atom for atom in atoms if type(atom) is Var]


def used_by(node: Exp | Monoid) -> list[Var]:
    """The free variables of a node, each once, in order of first use."""
    inner = [var for code in nested(node) for var in free_in(code.body, code.params)]
    return list(dict.fromkeys(operands(node) + inner))


def free_in(body: Body, params: Iterable[Var] = ()) -> list[Var]:
    if (free := body.free) is None:
        bound = {target for stmt in body.stmts for target in stmt.targets}
        used = [var for stmt in body.stmts for var in used_by(stmt.exp)] + variables(body.results)
        free = tuple([var for var in dict.fromkeys(used) if var not in bound])
        object.__setattr__(body, "free", free)
    bound = {*params}
    return [var for var in free if var not in bound]


def rebuild(node: Node, atom: Callable[[Atom], Atom], code: Callable[[Lambda], Lambda]) -> Node:
    """A copy of a node with each of its operands, and each piece of nested code, replaced."""

    def visit(part: Any) -> Any:
        if isinstance(part, Var | Const):
            return atom(part)
        if isinstance(part, Lambda):
            return code(part)
        if isinstance(part, Body):
            return code(Lambda((), part)).body
        if type(part) is tuple:
            return tuple(map(visit, part))
        if type(part) in _COMPOUND:
            return type(part)(*(visit(getattr(part, name)) for name in part.__slots__))
        return part

    rebuilt: Node = visit(node)
    return rebuilt


def substitute(body: Body, renaming: dict[Var, Atom]) -> Body:
    """A copy of a body that binds fresh variables, with its free ones replaced as given."""

    def atom(old: Atom) -> Atom:
        return renaming.get(old, old) if isinstance(old, Var) else old

    def fresh(old: tuple[Var, ...]) -> tuple[Var, ...]:
        new = tuple(map(replace, old))
        renaming.update(zip(old, new, strict=True))
        return new

    def code(old: Lambda) -> Lambda:
        return Lambda(fresh(old.params), substitute(old.body, renaming))

    stmts = [
        replace(s, targets=fresh(s.targets), exp=rebuild(s.exp, atom, code)) for s in body.stmts
    ]
    return Body(tuple(stmts), tuple(map(atom, body.results)))


def transform(program: Program, code: Callable[[Lambda], Lambda]) -> Program:
    """The program with the code of its entry point and of each function replaced."""
    functions = {name: replace(f, code=code(f.code)) for name, f in program.functions.items()}
    return Program(program.signature, code(program.main), functions)
