"""The typed tree: what the checker gives to the elaborator.

Names are resolved and modules are gone. A span is None in the library, so that errors there are
reported at the user's call. A `written` type is an annotation, which values are checked against.
"""

from __future__ import annotations

from dataclasses import dataclass

from dpc.lang.errors import Span
from dpc.lang.prims import Scalar
from dpc.lang.syntax.tree import node
from dpc.lang.types.terms import Code, Scheme, Substitution, Symbol, Type


@node
class Node(Code):
    span: Span | None


@node
class Literal(Node):
    value: Scalar
    type: Type


# Patterns


@node
class Bind:
    symbol: Symbol
    type: Type


@node
class Fields:
    fields: dict[str, Pattern]


@node
class Variant:
    name: str
    payload: tuple[Pattern, ...]
    type: Type


@node
class Annotated(Node):
    pattern: Pattern
    written: Type


Pattern = Bind | Literal | Fields | Variant | Annotated

# Expressions


@node
class Variable(Node):
    """A use of a name, with what the parameters of its type stand for here."""

    target: Symbol | Definition
    instance: Substitution


@node
class Intrinsic(Node):
    name: str
    type: Type


@node
class String(Node):
    value: bytes


@node
class Hole(Node):
    type: Type


@node
class Record(Node):
    fields: dict[str, Exp]


@node
class Array(Node):
    elements: tuple[Exp, ...]
    element_type: Type


@node
class Construct(Node):
    name: str
    payload: tuple[Exp, ...]
    type: Type


@node
class Range(Node):
    first: Exp
    second: Exp | None
    operator: str
    end: Exp


@node
class Slice:
    start: Exp | None
    stop: Exp | None
    stride: Exp | None


@node
class Select(Node):
    """A field, or a subscript."""

    value: Exp
    step: Step


@node
class Update(Node):
    target: Exp
    path: tuple[Step, ...]
    value: Exp


@node
class Apply(Node):
    function: Exp
    args: tuple[Exp, ...]
    domains: tuple[Type, ...]


@node
class Conform(Node):
    value: Exp
    written: Type


@node
class Lambda(Node):
    """Its result's annotation is a Conform around the body."""

    sizes: tuple[Symbol, ...]
    params: tuple[Pattern, ...]
    body: Exp


@node
class Binding:
    sizes: tuple[Symbol, ...]
    pattern: Pattern
    value: Exp


@node
class Let(Node):
    bindings: tuple[Binding, ...]
    body: Exp


@node
class If(Node):
    condition: Exp
    then: Exp
    otherwise: Exp


@node
class Loop(Node):
    """`over` is a count or an array if there is an `item` to bind, and else a condition."""

    pattern: Pattern
    initial: Exp
    item: Pattern | None
    over: Exp
    body: Exp


@node
class Match(Node):
    subject: Exp
    cases: tuple[tuple[Pattern, Exp], ...]


@node
class Assert(Node):
    condition: Exp
    text: str
    value: Exp


@node
class Attributed(Node):
    attribute: str
    value: Exp


Step = str | tuple["Exp | Slice", ...]
Data = Literal | String | Hole | Record | Array | Construct | Range
Control = Apply | Lambda | Let | If | Loop | Match | Assert
Exp = Data | Control | Variable | Intrinsic | Select | Update | Conform | Attributed


@dataclass(eq=False, repr=False)
class Definition:
    """A value in a module. One that a module type specifies has no code until it is matched."""

    name: str
    span: Span
    scheme: Scheme
    code: Lambda | None = None
    recursive: bool = False


def bare(pattern: Pattern) -> Pattern:
    while isinstance(pattern, Annotated):
        pattern = pattern.pattern
    return pattern
