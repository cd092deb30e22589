"""The index spaces that code runs in once the maps around it are flattened.

A *level* has a *lane* for each combination of the enclosing indices. The root has one lane, which
is the host. Each other level is *cut* into a row of lanes for each lane of its parent.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from dpc.flatten.terms import Substitution, Term, Terms
from dpc.lang.core import Var
from dpc.lang.packed import OFFSET_LIMIT
from dpc.lang.prims import Op

# Counts of lanes stop here and do not wrap. No buffer that large can be allocated.
MOST_LANES = OFFSET_LIMIT
TOO_MANY_LANES = "the rows together have too many elements"


@dataclass(frozen=True, slots=True)
class RegularCut:
    rows: Term
    width: Term
    total: Term

    @staticmethod
    def of(rows: Term, width: Term, on_host: bool) -> RegularCut:
        """Off the host, a width is checked only by a kernel. Until then, a negative one is 0."""
        terms = rows.table
        if on_host:
            return RegularCut(rows, width, width)
        most = (width < 0).select(terms.number(0), terms.number(MOST_LANES))
        fits = terms.apply(Op.MUL_HI, rows, width).equals(0) & ~(rows * width < 0)
        return RegularCut(rows, width, fits.select(rows * width, most))

    def start(self, row: Term) -> Term:
        return row * self.width

    def row_of(self, position: Term) -> Term:
        whole = self.rows is position.table.number(1)
        return position.table.number(0) if whole else position // self.width


@dataclass(frozen=True, slots=True)
class RaggedCut:
    """`owners` is the repiota of the lengths. It is dead code unless a kernel has to load from it.

    `proved` are assertions about the kernel's row, which computing the offsets has run.
    A cut from a `flatten` has no owners: it is `joined` from two others, and answers through them.
    """

    rows: Term
    offsets: Var
    total: Term
    owners: Var | None = field(default=None, compare=False)
    proved: frozenset[Term] = field(default=frozenset(), compare=False)
    joined: tuple[Cut, Cut] | None = None

    def start(self, row: Term) -> Term:
        if self.joined:
            return self.joined[1].start(self.joined[0].start(row))
        return row.index_into(self.offsets)

    def row_of(self, position: Term) -> Term:
        if self.joined:
            return self.joined[0].row_of(self.joined[1].row_of(position))
        assert self.owners
        return position.index_into(self.owners)


@dataclass(frozen=True, slots=True)
class ArmCut:
    """One side of a partition: each row has one lane or none.

    `ranks` counts the rows that went to the first side before each row, and `order` lists the rows
    of the first side and then, from `first`, those of the second.
    """

    ranks: Var
    order: Var
    first: Term | None
    total: Term

    def start(self, row: Term) -> Term:
        rank = row.index_into(self.ranks)
        return rank if self.first is None else row - rank

    def row_of(self, position: Term) -> Term:
        return (position if self.first is None else position + self.first).index_into(self.order)


Cut = RegularCut | RaggedCut | ArmCut


@dataclass(frozen=True, slots=True)
class Root:
    terms: Terms

    @property
    def total(self) -> Term:
        return self.terms.number(1)

    @property
    def lane(self) -> Term:
        return self.terms.number(0)

    def indices_at(self, lane: Term) -> dict[Term, Term]:
        return {}


@dataclass(frozen=True, slots=True)
class Nested:
    """`index` counts the lanes of one row. `checks` have to hold in each lane of the parent."""

    parent: Level
    cut: Cut
    index: Term
    checks: tuple[Term, ...] = ()
    count: Term | None = field(default=None, compare=False)  # The length, as the program has it.

    @property
    def total(self) -> Term:
        return self.cut.total

    @property
    def lane(self) -> Term:
        """The lane's number among all of the level's, as a term in the enclosing indices."""
        return self.cut.start(self.parent.lane) + self.index

    @property
    def length(self) -> Term:
        """The number of lanes in the row of the parent's lane."""
        return self.extent(self.parent.lane)

    def extent(self, row: Term) -> Term:
        if isinstance(self.cut, RegularCut):
            return self.cut.width
        return self.cut.start(row + 1) - self.cut.start(row)

    @property
    def unproved(self) -> list[Term]:
        in_row = at_lane(self.parent, self.index.table.row)
        proved = self.cut.proved if isinstance(self.cut, RaggedCut) else ()
        return [check for check in self.checks if in_row(check) not in proved]

    def indices_at(self, lane: Term, row: Term | None = None) -> dict[Term, Term]:
        """The inverse of `lane`: this index is the segiota, and the parent's lane the repiota."""
        row = row or self.cut.row_of(lane)
        return self.parent.indices_at(row) | {self.index: lane - self.cut.start(row)}


Level = Root | Nested


def at_lane(level: Level, lane: Term) -> Substitution:
    return Substitution(level.indices_at(lane))


def ancestry(level: Level) -> list[Nested]:
    """The level and those around it, outermost first, without the root."""
    return [*ancestry(level.parent), level] if isinstance(level, Nested) else []


def home(level: Level, binders: frozenset[Term]) -> Level:
    """The outermost of the levels around, in which the binders have values."""
    while isinstance(level, Nested) and level.index not in binders:
        level = level.parent
    return level
