"""The core IR: first-order, monomorphic, in A-normal form, with arrays of primitives only.

It is pure. An error is raised only by a `Check`, which passes values through, so a check lives
exactly as long as one of its results is used. Every other node may assume that its operands are
valid: counts are not negative, sizes fit an i64, indices are in range and shapes agree.

Each variable of a function is bound once. Array operations range over an index space: a `count`,
and an `element` lambda from an index below it to values.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dpc.lang.errors import Span
from dpc.lang.prims import Const, Op, Prim, Scalar
from dpc.lang.signature import Signature


@dataclass(frozen=True, slots=True)
class Type:
    """A primitive under any number of dimensions.

    A dimension is regular if it has one size throughout the value, as the outermost always has.
    """

    prim: Prim
    ragged: tuple[bool, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.ragged)

    @property
    def row(self) -> Type:
        """The type of one element of an array."""
        return Type(self.prim, (False, *self.ragged[2:]) if self.rank > 1 else ())

    def __str__(self) -> str:
        return "".join("[?]" if ragged else "[]" for ragged in self.ragged) + str(self.prim)


@dataclass(frozen=True, slots=True, eq=False)
class Var:
    """Variables compare by identity. The name is only a hint for printers."""

    name: str
    type: Type

    @property
    def prim(self) -> Prim:
        return self.type.prim


Atom = Var | Const

# The dimensions of each row of a new array: a size that all rows have, or None where it is ragged.
# The sizes are bound outside the operation, so they hold even when there are no rows.
RowShape = tuple[Atom | None, ...]


def type_of(atom: Atom) -> Type:
    return atom.type if isinstance(atom, Var) else Type(atom.prim)


# These say how to compile a statement, and change no result.
ATTRIBUTES = frozenset(
    {
        "sequential",
        "sequential_inner",
        "flattening(sequentialise_nonuniform)",
        "flattening(only_intra)",
        "flattening(only_inner)",
        "flattening(no_outer)",
        "flattening(no_intra)",
    }
)


@dataclass(frozen=True, slots=True)
class Stmt:
    targets: tuple[Var, ...]
    exp: Exp
    span: Span
    attribute: str = ""  # One of ATTRIBUTES, if any.


@dataclass(frozen=True, slots=True)
class Body:
    stmts: tuple[Stmt, ...]
    results: tuple[Atom, ...]
    # `traverse` notes the free variables here, or a nest would be walked again at each level.
    free: tuple[Var, ...] | None = field(default=None, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[object, ...]:
        return Body, (self.stmts, self.results)


@dataclass(frozen=True, slots=True)
class Lambda:
    params: tuple[Var, ...]
    body: Body


# Scalars and control flow


@dataclass(frozen=True, slots=True)
class Apply:
    op: Op
    args: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Check:
    """Gives `values` if `condition` holds. Else fails, with the message's parts joined."""

    values: tuple[Atom, ...]
    condition: Atom
    message: tuple[str | Atom, ...]  # At most eight atoms, all integers.


@dataclass(frozen=True, slots=True)
class If:
    """The arms give equal types, but their sizes may differ."""

    condition: Atom
    then: Body
    otherwise: Body


@dataclass(frozen=True, slots=True)
class For:
    """`step` takes an index below `count`, of its type, and the state, and gives the next state.

    The state keeps its types, but its sizes may change. The count may be negative.
    """

    count: Atom
    initial: tuple[Atom, ...]
    step: Lambda


@dataclass(frozen=True, slots=True)
class While:
    """Takes steps as long as the first value of the state, a bool, is true."""

    initial: tuple[Atom, ...]
    step: Lambda


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    args: tuple[Atom, ...]


# Views and rearrangements


@dataclass(frozen=True, slots=True)
class Size:
    """The size of a regular dimension."""

    array: Var
    axis: int


@dataclass(frozen=True, slots=True)
class Index:
    array: Var
    index: Atom


@dataclass(frozen=True, slots=True)
class Slice:
    array: Var
    start: Atom
    count: Atom
    stride: Atom


@dataclass(frozen=True, slots=True)
class Transpose:
    """Swaps the two outer dimensions, which are regular."""

    array: Var


@dataclass(frozen=True, slots=True)
class Flatten:
    """Joins the two outer dimensions. The second may be ragged."""

    array: Var


@dataclass(frozen=True, slots=True)
class Segments:
    """Cuts an array into ragged rows. The lengths are not negative, and add up to its size."""

    lengths: Var
    array: Var


@dataclass(frozen=True, slots=True)
class Concat:
    """The arrays have equal types, and equal sizes in their regular inner dimensions."""

    first: Var
    second: Var


@dataclass(frozen=True, slots=True)
class Sort:
    """`values` in the ascending order of the numbers `keys`: stable, and with NaN last.

    Both have one dimension, of the same size.
    """

    keys: Var
    values: Var


@dataclass(frozen=True, slots=True)
class Constant:
    """A one-dimensional array of known scalars, of its target's type."""

    values: tuple[Scalar, ...]


@dataclass(frozen=True, slots=True)
class Stack:
    """An array of the given rows, of which there may be none."""

    rows: tuple[Atom, ...]
    shape: RowShape


# Operations over an index space. Where they take a RowShape for each result, a row may be regular
# where the shape says ragged, and ragged where it gives a size if it is known to have that size.
# A Tabulate therefore also converts between regular and ragged arrays.


@dataclass(frozen=True, slots=True)
class Tabulate:
    count: Atom
    element: Lambda
    shapes: tuple[RowShape, ...]


@dataclass(frozen=True, slots=True)
class Filter:
    """`element` gives a bool, then the values to keep if it is true."""

    count: Atom
    element: Lambda
    shapes: tuple[RowShape, ...]


@dataclass(frozen=True, slots=True)
class Monoid:
    """An associative `operator`, which takes all the left values and then all the right ones."""

    operator: Lambda
    neutral: tuple[Atom, ...]
    commutative: bool


@dataclass(frozen=True, slots=True)
class Reduce:
    count: Atom
    element: Lambda
    monoid: Monoid


@dataclass(frozen=True, slots=True)
class Scan:
    """An inclusive scan."""

    count: Atom
    element: Lambda
    monoid: Monoid
    shapes: tuple[RowShape, ...]


@dataclass(frozen=True, slots=True)
class Scatter:
    """`dests` with some elements replaced. An update is a scatter whose indices are `distinct`.

    `element` gives `depth` indices, then a value for each destination. A value is dropped if one
    of its indices is out of range. The destinations agree in their outer `depth` dimensions.
    """

    dests: tuple[Var, ...]
    count: Atom
    element: Lambda
    depth: int
    distinct: bool


@dataclass(frozen=True, slots=True)
class Hist:
    """Like a Scatter, but each value is combined with the one that is already there."""

    dests: tuple[Var, ...]
    count: Atom
    element: Lambda
    depth: int
    monoid: Monoid


View = Size | Index | Slice | Transpose | Flatten | Segments | Concat | Sort | Constant | Stack
Parallel = Tabulate | Filter | Reduce | Scan | Scatter | Hist
Exp = Apply | Check | If | For | While | Call | View | Parallel


@dataclass(frozen=True, slots=True)
class Function:
    """A closed lambda. The types of its results are spelled out, since it may call itself."""

    code: Lambda
    returns: tuple[Type, ...]


@dataclass(frozen=True, slots=True)
class Program:
    """One entry point, with the functions that it calls.

    `main` takes the leaves of the signature's parameters, and gives the leaves of its result.
    It checks the sizes of its arguments itself.
    """

    signature: Signature
    main: Lambda
    functions: Mapping[str, Function]
