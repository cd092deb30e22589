"""The syntax tree. Tuples are records, and operators and sections are applications and lambdas."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from itertools import accumulate
from typing import Generic, TypeVar, dataclass_transform

from dpc.lang.errors import Span
from dpc.lang.prims import Primitive, Scalar

T = TypeVar("T")


@dataclass_transform(frozen_default=True, eq_default=False)
def node(cls: type[T]) -> type[T]:
    """An immutable dataclass that compares by identity.

    Only the type checker enforces that: generating `__setattr__` for the hundred classes of the
    front end would take a third of its start-up time.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # Else `dataclass` inspects the class to write one.
    return dataclass(eq=False, repr=False)(cls)


@node
class Node:
    span: Span


@node
class Name(Node):
    text: str


Path = tuple[Name, ...]


@node
class Field(Generic[T]):
    label: Name
    value: T


# Types


class Unsized(Enum):
    """The dimensions that name no size."""

    ANY = ""
    RAGGED = "?"


class ParamKind(Enum):
    SIZE = "["
    TYPE = "'"
    LIFTED = "'^"


@node
class TypeParam:
    name: Name
    kind: ParamKind


@node
class Dimension(Node):
    size: Exp | Unsized


@node
class TypeName(Node):
    path: Path
    args: tuple[TypeExp | Dimension, ...]


@node
class ArrayType(Node):
    dimension: Dimension
    element: TypeExp


@node
class RecordType(Node):
    fields: tuple[Field[TypeExp], ...]


@node
class SumType(Node):
    variants: tuple[Field[tuple[TypeExp, ...]], ...]


@node
class ArrowType(Node):
    name: Name | None
    domain: TypeExp
    result: TypeExp


@node
class Existential(Node):
    sizes: tuple[TypeParam, ...]
    body: TypeExp


TypeExp = TypeName | ArrayType | RecordType | SumType | ArrowType | Existential

# Patterns. A name binds, unless it is `_`.


@node
class Literal(Node):
    value: Scalar
    suffix: Primitive | None


@node
class RecordPattern(Node):
    fields: tuple[Field[Pattern], ...]


@node
class ConstructorPattern(Node):
    name: str
    payload: tuple[Pattern, ...]


@node
class AnnotatedPattern(Node):
    pattern: Pattern
    type: TypeExp


Pattern = Name | Literal | RecordPattern | ConstructorPattern | AnnotatedPattern

# Expressions


@node
class String(Node):
    value: bytes


@node
class Hole(Node):
    pass


@node
class Record(Node):
    fields: tuple[Field[Exp], ...]


@node
class Array(Node):
    elements: tuple[Exp, ...]


@node
class Construct(Node):
    name: str
    payload: tuple[Exp, ...]


@node
class Project(Node):
    """A field of a record, or a member of a module."""

    record: Exp
    label: Name


@node
class LocalOpen(Node):
    module: Exp
    body: Exp


@node
class Slice:
    start: Exp | None
    stop: Exp | None
    stride: Exp | None


@node
class Subscript(Node):
    indices: tuple[Exp | Slice, ...]


@node
class Index(Node):
    array: Exp
    subscript: Subscript


@node
class Update(Node):
    target: Exp
    path: tuple[Name | Subscript, ...]
    value: Exp


@node
class Range(Node):
    first: Exp
    second: Exp | None
    operator: str
    end: Exp


@node
class Apply(Node):
    function: Exp
    args: tuple[Exp, ...]


@node
class Logical(Node):
    operator: str
    left: Exp
    right: Exp


@node
class Ascribe(Node):
    value: Exp
    type: TypeExp
    coerces: bool


@node
class Lambda(Node):
    """Also the right side of a definition, which alone may have type parameters or no others."""

    type_params: tuple[TypeParam, ...]
    params: tuple[Pattern, ...]
    returns: TypeExp | None
    body: Exp


@node
class ValueBinding:
    sizes: tuple[TypeParam, ...]
    pattern: Pattern
    value: Exp


@node
class Definition:
    name: Name
    function: Lambda
    is_entry: bool = False


@node
class Let(Node):
    bindings: tuple[ValueBinding | Definition, ...]
    body: Exp


@node
class If(Node):
    condition: Exp
    then: Exp
    otherwise: Exp


@node
class ForBelow:
    index: Name
    count: Exp


@node
class ForIn:
    element: Pattern
    array: Exp


@node
class While:
    condition: Exp


@node
class Loop(Node):
    pattern: Pattern
    initial: Exp
    form: ForBelow | ForIn | While
    body: Exp


@node
class Match(Node):
    subject: Exp
    cases: tuple[tuple[Pattern, Exp], ...]


@node
class Assert(Node):
    condition: Exp
    value: Exp


@node
class Attributed(Node):
    attribute: str
    value: Exp


Data = Literal | String | Hole | Record | Array | Construct | Range
Access = Name | Project | LocalOpen | Index | Update
Control = Apply | Logical | Lambda | Let | If | Loop | Match | Assert
Exp = Data | Access | Control | Ascribe | Attributed

# Modules


@node
class Reference(Node):
    """A module or a module type, by name."""

    path: Path


@node
class TypeBinding:
    name: Name
    params: tuple[TypeParam, ...]
    definition: TypeExp | None


@node
class ValueSpec:
    name: Name
    params: tuple[TypeParam, ...]
    type: TypeExp


@node
class ModuleSpec:
    """Also the parameter of a parametric module."""

    name: Name
    signature: SignatureExp


@node
class Specs(Node):
    """A module type among the specs is included."""

    specs: tuple[TypeBinding | ValueSpec | ModuleSpec | SignatureExp, ...]


@node
class Refinement(Node):
    signature: SignatureExp
    path: Path
    binding: TypeBinding


@node
class FunctorSignature(Node):
    param: ModuleSpec
    result: SignatureExp


SignatureExp = Reference | Specs | Refinement | FunctorSignature


@node
class Structure(Node):
    declarations: tuple[Declaration, ...]


@node
class Import(Node):
    name: str


@node
class Functor(Node):
    param: ModuleSpec
    body: ModuleExp


@node
class ModuleApply(Node):
    functor: ModuleExp
    argument: ModuleExp


@node
class ModuleAscribe(Node):
    module: ModuleExp
    signature: SignatureExp


ModuleExp = Reference | Structure | Import | Functor | ModuleApply | ModuleAscribe


@node
class ModuleBinding:
    name: Name
    module: ModuleExp


@node
class SignatureBinding:
    name: Name
    signature: SignatureExp


@node
class Open:
    module: ModuleExp


@node
class Local:
    declaration: Declaration


Binding = Definition | TypeBinding | ModuleBinding | SignatureBinding
Declaration = Binding | Open | Local


def without_local(declaration: Declaration) -> Binding | Open:
    while isinstance(declaration, Local):
        declaration = declaration.declaration
    return declaration


def text_of(span: Span) -> str:
    """The source text of a span on one line, shortened for use in a message."""
    text = " ".join(span.source.text[span.start : min(span.end, span.start + 200)].split())
    depths = list(accumulate((c == "(") - (c == ")") for c in text))
    if len(text) > 2 and all(depths[:-1]) and not depths[-1]:
        text = text[1:-1]  # One pair of parentheses holds all of it.
    return text if len(text) <= 60 else text[:57] + "..."


def joined(first: Span, last: Span) -> Span:
    return Span(first.source, first.start, last.end)
