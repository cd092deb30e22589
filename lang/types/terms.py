"""Types and sizes, as inference sees them.

Sizes here are *hints*. The elaborator reads sizes off values and checks them at run time; it asks
the types only where no value can say, as for `rep`, `unflatten` and empty arrays. So two sizes that
do not unify are no error, unless both are literals.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import assert_never

from dpc.lang.errors import Span
from dpc.lang.prims import PRIMITIVES, Primitive
from dpc.lang.syntax.tree import Unsized, node

ANY = Unsized.ANY  # A regular size that is not known until there is a value.
RAGGED = Unsized.RAGGED
HOLE = "\0{}\0"

# A level is the depth of the scope that a variable belongs to. It decides what may be generalised,
# and which sizes have gone out of scope.


@dataclass(eq=False, repr=False)
class Symbol:
    """A local variable, or a size parameter."""

    name: str
    level: int
    equals: Size | None = None  # What `let` bound it to, if that is plain arithmetic.


@dataclass(eq=False, repr=False)
class SizeVar:
    """A size that has no name. It is solved by setting `link`, unless it is rigid."""

    level: int
    link: Size | None = None
    rigid: bool = False
    observed: bool = False  # A value dictates it: that of a parameter, for example.
    per_row: bool = False  # It met a ragged dimension, and has no one value.


@node
class Slot:
    """A size within the solution of a type variable. It widens if it meets a ragged dimension."""

    cell: list[Size]


@node
class Arithmetic:
    operator: str
    left: Size
    right: Size


class Code:
    """A node of the typed tree. Types carry one for the elaborator, and never look inside it."""


@node
class Formula:
    """Any other expression, with what its local variables stand for.

    Its text has a HOLE for each of those, so formulas of one form have equal texts.
    """

    text: str
    exp: Code
    captures: tuple[tuple[Symbol, Size], ...]


Size = int | Symbol | SizeVar | Slot | Arithmetic | Formula | Unsized


@dataclass(eq=False, repr=False)
class TypeVar:
    """A type parameter if rigid; else a type yet to be inferred, and what is known about it."""

    level: int
    name: str = ""
    rigid: bool = False
    link: Type | None = None
    lifted: bool = True  # Its sizes may be existential, since it is not known to be in an array.
    observed: bool = False  # As of a SizeVar, for each size in its solution.
    prims: frozenset[Primitive] | None = None
    fields: dict[str, Type] = field(default_factory=dict)
    variants: dict[str, tuple[Type, ...]] = field(default_factory=dict)
    comparable: bool = False
    origin: Span | None = None

    @property
    def constrained(self) -> bool:
        return bool(self.prims or self.fields or self.variants or self.comparable)


Parameter = TypeVar | Symbol | SizeVar


@dataclass(eq=False, repr=False)
class Constructor:
    """A named type. Only the elaborator sees the definition of an opaque one."""

    name: str
    params: tuple[Parameter, ...]
    definition: Type | None = None
    opaque: bool = False


@node
class Named:
    constructor: Constructor
    args: tuple[Type | Size, ...]


@node
class Array:
    size: Size
    element: Type


@node
class Record:
    fields: Mapping[str, Type]


@node
class Sum:
    variants: Mapping[str, tuple[Type, ...]]


@node
class Arrow:
    domain: Type
    result: Type
    param: Symbol | None = None  # Set if sizes in the result mention the argument.


Type = Primitive | TypeVar | Named | Array | Record | Sum | Arrow
Substitution = Mapping[Parameter, Type | Size]


@node
class Scheme:
    params: tuple[Parameter, ...]
    type: Type


def is_tuple(labels: Collection[str]) -> bool:
    return len(labels) != 1 and all(str(n) in labels for n in range(len(labels)))


def in_order(labels: Collection[str]) -> list[str]:
    return sorted(labels, key=int) if is_tuple(labels) else sorted(labels)


def as_type(term: Type | Size) -> Type:
    assert isinstance(term, Type)
    return term


def as_size(term: Type | Size) -> Size:
    assert isinstance(term, Size)
    return term


def follow(type: Type) -> Type:
    end = type
    while isinstance(end, TypeVar) and end.link is not None:
        end = end.link
    # Each literal of a long array adds a link, so paths are shortened as they are followed.
    while isinstance(type, TypeVar) and type.link is not None:
        type.link, type = end, type.link
    return end


def resolve(type: Type, reveal: bool = False) -> Type:
    """Follows solved variables and abbreviations; with `reveal`, opaque types too."""
    while True:
        if isinstance(type, TypeVar):
            type = follow(type)
        if not isinstance(type, Named):
            return type
        constructor, args = type.constructor, type.args
        if constructor.definition is None or (constructor.opaque and not reveal):
            return type
        type = constructor.definition
        if args:
            type = substitute(type, dict(zip(constructor.params, args, strict=True)))


def solved(size: Size) -> Size:
    while True:
        if isinstance(size, Slot):
            size = size.cell[0]
        elif isinstance(size, SizeVar) and size.link is not None:
            size = size.link
        else:
            return size


def variables_of(size: Size) -> Iterator[Symbol | SizeVar]:
    match size := solved(size):
        case Symbol() | SizeVar():
            yield size
        case Arithmetic(_, left, right):
            yield from variables_of(left)
            yield from variables_of(right)
        case Formula(captures=captures):
            for _, captured in captures:
                yield from variables_of(captured)


def same_size(first: Size, second: Size) -> bool:
    match solved(first), solved(second):
        case Arithmetic() as a, Arithmetic() as b:
            operands_agree = same_size(a.left, b.left) and same_size(a.right, b.right)
            return a.operator == b.operator and operands_agree
        case Formula() as a, Formula() as b:
            pairs = zip(a.captures, b.captures, strict=False)
            return a.text == b.text and all(same_size(x, y) for (_, x), (_, y) in pairs)
        case a, b:
            return a == b and not isinstance(a, Unsized)


def rebuild(type: Type, on_type: Callable[[Type], Type], on_size: Callable[[Size], Size]) -> Type:
    """A type with its immediate parts replaced."""
    match type:
        case Primitive() | TypeVar():
            return type
        case Array(size, element):
            return Array(on_size(size), on_type(element))
        case Record(fields):
            return Record({label: on_type(item) for label, item in fields.items()})
        case Sum(variants):
            return Sum({name: tuple([on_type(t) for t in ts]) for name, ts in variants.items()})
        case Arrow(domain, result, param):
            return Arrow(on_type(domain), on_type(result), param)
        case Named(constructor, args):
            new = [on_type(arg) if isinstance(arg, Type) else on_size(arg) for arg in args]
            return Named(constructor, tuple(new)) if args else type
        case _:
            assert_never(type)


def parts_of(type: Type) -> list[Type | Size]:
    """The immediate parts of a type. Those of a variable are the types in its constraints."""
    match type:
        case Primitive():
            return []
        case TypeVar(fields=fields, variants=variants):
            return [*fields.values(), *(t for payload in variants.values() for t in payload)]
        case Array(size, element):
            return [size, element]
        case Record(fields):
            return [*fields.values()]
        case Sum(variants):
            return [t for payload in variants.values() for t in payload]
        case Arrow(domain, result):
            return [domain, result]
        case Named(_, args):
            return [*args]
        case _:
            assert_never(type)


def free_variables(type: Type) -> list[Parameter]:
    found: dict[Parameter, None] = {}
    seen: set[int] = set()
    stack: list[Type | Size] = [type]
    while stack:
        term = stack.pop()
        if isinstance(term, Primitive | int):
            continue
        if not isinstance(term, Type):
            found.update(dict.fromkeys(variables_of(term)))
        elif id(term := follow(term)) not in seen:
            seen.add(id(term))
            if isinstance(term, TypeVar):
                found[term] = None
            stack += parts_of(term)
    return list(found)


def substitute_size(size: Size, substitution: Substitution) -> Size:
    match target := solved(size):
        case Symbol() | SizeVar() if target in substitution:
            return as_size(substitution[target])
        case Arithmetic() | Formula() if any(v in substitution for v in variables_of(target)):
            return _substitute_within(target, substitution)
        case _:
            return size


def _substitute_within(size: Arithmetic | Formula, substitution: Substitution) -> Size:
    """An expression over a size that is not known is not known either."""
    result: Size
    if isinstance(size, Arithmetic):
        operands = [substitute_size(operand, substitution) for operand in (size.left, size.right)]
        result = Arithmetic(size.operator, *operands)
    else:
        operands = [substitute_size(captured, substitution) for _, captured in size.captures]
        symbols = [symbol for symbol, _ in size.captures]
        result = Formula(size.text, size.exp, tuple(zip(symbols, operands, strict=True)))
    return next((operand for operand in operands if isinstance(operand, Unsized)), result)


def substitute(type: Type, substitution: Substitution) -> Type:
    def on_type(type: Type) -> Type:
        type = follow(type)
        if isinstance(type, TypeVar):
            return as_type(substitution.get(type, type))
        return rebuild(type, on_type, on_size)

    def on_size(size: Size) -> Size:
        return substitute_size(size, substitution)

    return on_type(type) if substitution else type


def map_dimensions(type: Type, change: Callable[[Size, bool], Size], inner: bool = False) -> Type:
    """Changes the sizes of a value, but not those of the functions in it.

    `change` also learns whether the dimension is inside an array. Abbreviations keep their names
    where nothing in them changes.
    """
    target = resolve(type)
    if isinstance(target, Primitive | TypeVar | Arrow):
        return type
    inside = inner or isinstance(target, Array)
    result = rebuild(
        target, lambda part: map_dimensions(part, change, inside), lambda size: change(size, inner)
    )
    unchanged = all(old is new for old, new in zip(parts_of(target), parts_of(result), strict=True))
    return type if unchanged else result


def holds_function(type: Type) -> bool:
    target = resolve(type)
    parts = [part for part in parts_of(target) if isinstance(part, Type)]
    return isinstance(target, Arrow) or any(holds_function(part) for part in parts)


SCALARS = frozenset(PRIMITIVES.values())
INTEGERS = frozenset(prim for prim in SCALARS if prim.is_integer)
FLOATS = frozenset(prim for prim in SCALARS if prim.is_float)
NUMBERS = INTEGERS | FLOATS
