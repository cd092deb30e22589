"""The segmented IR: a host program that launches operations over flat buffers.

Its variables are scalars and *buffers*, which are arrays of rank 1. Like the core it is pure, and
each variable is bound once. *Scalar code* is core statements that give scalars only: Apply, If,
For, While, Index into a buffer, and Check, which here has no values and is never dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from dpc.lang import traverse
from dpc.lang.core import Atom, Body, Check, For, Monoid, Stmt, Var, While
from dpc.lang.errors import Span
from dpc.lang.prims import i64
from dpc.lang.signature import Signature
from dpc.lang.traverse import free_in, used_by, variables


@dataclass(frozen=True, slots=True)
class Regular:
    """Row r has the positions from r * width up to (r + 1) * width."""

    count: Atom
    width: Atom


@dataclass(frozen=True, slots=True)
class Ragged:
    """Row r has the positions from offsets[r] up to offsets[r + 1]. The first offset is 0."""

    count: Atom
    offsets: Var


@dataclass(frozen=True, slots=True)
class Space:
    """The positions below `total`, cut into rows. A flat space, with no `rows`, is one row.

    This is what keeps segment structure virtual: `row` is repiota, and the distance of `position`
    from the start of its row is segiota.
    """

    total: Atom
    rows: Regular | Ragged | None
    row: Var
    position: Var

    @property
    def row_count(self) -> Atom:
        return self.rows.count if self.rows else i64(1)

    @property
    def inputs(self) -> list[Var]:
        match self.rows:
            case Ragged(count, cut) | Regular(count, cut):
                return variables([self.total, count, cut])
        return variables([self.total])


# What an operation does with the `values` of each element. One that is `segmented` starts afresh
# in each row; any other runs across the rows as if they were one. Each has an output per value.


@dataclass(frozen=True, slots=True)
class SegRed:
    """Each output has an element for each row, or just one if it is not segmented."""

    outputs: tuple[Var, ...]
    values: tuple[Atom, ...]
    monoid: Monoid
    segmented: bool


@dataclass(frozen=True, slots=True)
class SegScan:
    """An `exclusive` scan, never segmented, gives the neutral element and then the usual scan."""

    outputs: tuple[Var, ...]
    values: tuple[Atom, ...]
    monoid: Monoid
    segmented: bool
    exclusive: bool


@dataclass(frozen=True, slots=True)
class SegFilter:
    """Packs the values to keep, in order, into outputs that have room for all.

    `offsets` gets the offsets of the new rows; if not segmented, 0 and the number kept.
    """

    outputs: tuple[Var, ...]
    values: tuple[Atom, ...]
    keep: Atom
    offsets: Var
    segmented: bool


@dataclass(frozen=True, slots=True)
class SegScatter:
    """The outputs start as `dests`. Where `keep` holds, `index` is in range and is written.

    It has one value, so that of several writes to one index any may win.
    """

    outputs: tuple[Var, ...]
    values: tuple[Atom, ...]
    keep: Atom
    index: Atom
    dests: tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class SegHist:
    """Like a SegScatter into `bins` elements, but combines its values with what is there."""

    outputs: tuple[Var, ...]
    values: tuple[Atom, ...]
    keep: Atom
    index: Atom
    dests: tuple[Var, ...]
    bins: Atom
    monoid: Monoid


@dataclass(frozen=True, slots=True)
class SegPartition:
    """Packs the values to keep into `bins` rows by their `index`, which is in range.

    Each row keeps the order of its elements, and `offsets` gets those of the rows. The scalar code
    may run more than once for an element, so it has no float arithmetic that could round two ways.
    """

    outputs: tuple[Var, ...]
    values: tuple[Atom, ...]
    keep: Atom
    index: Atom
    bins: Atom
    offsets: Var


Action = SegRed | SegScan | SegFilter | SegScatter | SegHist | SegPartition


@dataclass(frozen=True, slots=True)
class Product:
    """The values of a SegRed over regular rows once more, over separate indices.

    The `indices` are (batch, i, j, k), each below its count, and in row-major order they give the
    position. So k runs along a row. Nothing that is loaded depends on all of i, j and k, which lets
    a tile of rows share its loads, as in a matrix product. The code is sorted by the indices that
    it needs, other than the batch, and may use the code that needs fewer.
    """

    indices: tuple[Var, Var, Var, Var]
    counts: tuple[Atom, ...]
    by_j: tuple[Stmt, ...]  # With what needs no index.
    by_ij: tuple[Stmt, ...]  # With what needs only i.
    by_k: tuple[Stmt, ...]
    by_ik: tuple[Stmt, ...]
    by_jk: tuple[Stmt, ...]
    by_ijk: tuple[Stmt, ...]
    values: tuple[Atom, ...]

    @property
    def code(self) -> Body:
        stmts = self.by_j + self.by_ij + self.by_k + self.by_ik + self.by_jk + self.by_ijk
        return Body(stmts, self.values)

    @property
    def inputs(self) -> list[Var]:
        return variables(self.counts) + free_in(self.code, self.indices)

    def taken_from(self, stmts: Sequence[Stmt]) -> list[Var]:
        """The results of some of the code that the innermost code needs."""
        taken = free_in(Body(self.by_ijk, self.values))
        return [var for stmt in stmts for var in stmt.targets if var in taken]


@dataclass(frozen=True, slots=True)
class Save:
    """Writes each element's `value` to `output`, at the element's position."""

    output: Var
    value: Atom


@dataclass(frozen=True)
class SegOp:
    """Scalar code over a space, and what becomes of its values. With no action it is a SegMap.

    `per_row` does not use the position. It runs at least once for each row, even an empty one,
    and `per_element` sees what it binds. A monoid uses only variables of the host.
    """

    space: Space
    per_row: tuple[Stmt, ...]
    per_element: tuple[Stmt, ...]
    saves: tuple[Save, ...]
    action: Action | None
    span: Span
    # The checks in `per_row` vouch for the sizes of its rows, so they outlive its outputs.
    checks_sizes: bool = False
    product: Product | None = None  # A back end may run this instead, if no count is 0.

    @property
    def element_results(self) -> tuple[Atom, ...]:
        """All that the saves and the action take from the scalar code."""
        taken = tuple(save.value for save in self.saves)
        match self.action:
            case SegFilter():
                return (*taken, *self.action.values, self.action.keep)
            case SegScatter() | SegHist() | SegPartition():
                return (*taken, *self.action.values, self.action.keep, self.action.index)
        return (*taken, *self.action.values) if self.action else taken

    @cached_property
    def inputs(self) -> tuple[Var, ...]:
        """The variables of the host that the kernels read. Destinations are not among them."""
        space, action = self.space, self.action
        code = Body(self.per_row + self.per_element, self.element_results)
        used = space.inputs + free_in(code, (space.row, space.position))
        if isinstance(action, SegRed | SegScan | SegHist):
            used += used_by(action.monoid)
        if isinstance(action, SegHist | SegPartition):
            used += variables([action.bins])
        return tuple(dict.fromkeys(used + self.product.inputs if self.product else used))

    @property
    def outputs(self) -> tuple[Var, ...]:
        made = tuple(save.output for save in self.saves)
        if isinstance(self.action, SegFilter | SegPartition):
            made += (self.action.offsets,)
        return made + self.action.outputs if self.action else made

    @property
    def dests(self) -> tuple[Var, ...]:
        return self.action.dests if isinstance(self.action, SegScatter | SegHist) else ()

    @property
    def sizes(self) -> dict[Var, tuple[Atom, int]]:
        """For each output that does not start as a destination, a count and what to add to it."""
        sizes = dict.fromkeys(
            self.outputs[: len(self.outputs) - len(self.dests)], (self.space.total, 0)
        )
        match self.action:
            case SegRed(outputs, _, _, segmented):
                sizes |= dict.fromkeys(outputs, (self.space.row_count if segmented else i64(1), 0))
            case SegScan(outputs, _, _, _, True):
                sizes |= dict.fromkeys(outputs, (self.space.total, 1))
            case SegFilter(_, _, _, offsets, segmented):
                sizes[offsets] = self.space.row_count if segmented else i64(1), 1
            case SegPartition(bins=bins, offsets=offsets):
                sizes[offsets] = bins, 1
        return sizes

    @property
    def parameters(self) -> tuple[Var, ...]:
        """What a launcher takes. The host allocates the outputs."""
        return self.inputs + self.outputs


@dataclass(frozen=True, slots=True)
class Sort:
    """Orders each row of `values` by `keys`, as in the core. The two may be one buffer."""

    output: Var
    keys: Var
    values: Var
    space: Space
    span: Span

    @property
    def inputs(self) -> tuple[Var, ...]:
        return tuple(dict.fromkeys([*self.space.inputs, self.keys, self.values]))

    @property
    def sizes(self) -> dict[Var, tuple[Atom, int]]:
        return {self.output: (self.space.total, 0)}

    @property
    def parameters(self) -> tuple[Var, ...]:
        return (*self.inputs, self.output)


@dataclass(frozen=True)
class RowChain:
    """Operations, in order, in which no row needs what an earlier one made of another row.

    So a row that fits a tile can go through them all while it is on chip. Each is a map or a
    segmented SegRed over the `space`, or a map over a flat space with a position for each row.
    Nothing outside reads the `private` outputs, so they need not be written.
    """

    ops: tuple[SegOp, ...]
    private: frozenset[Var]

    @property
    def space(self) -> Space:
        return self.ops[0].space

    @property
    def span(self) -> Span:
        return self.ops[-1].span

    @cached_property
    def sizes(self) -> dict[Var, tuple[Atom, int]]:
        return {output: size for op in self.ops for output, size in op.sizes.items()}

    @cached_property
    def inputs(self) -> tuple[Var, ...]:
        return tuple({var: 0 for op in self.ops for var in op.inputs if var not in self.sizes})

    @property
    def parameters(self) -> tuple[Var, ...]:
        return (*self.inputs, *self.sizes)


@dataclass(frozen=True, slots=True)
class Allocate:
    """A buffer whose elements are not read before they are written."""

    target: Var
    count: Atom
    span: Span


@dataclass(frozen=True, slots=True)
class Block:
    stmts: tuple[HostStmt, ...]
    results: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Branch:
    targets: tuple[Var, ...]
    condition: Atom
    then: Block
    otherwise: Block


@dataclass(frozen=True, slots=True)
class Repeat:
    """Runs `step` as long as the first value of the state is true. `params` name the state."""

    targets: tuple[Var, ...]
    initial: tuple[Atom, ...]
    params: tuple[Var, ...]
    step: Block


@dataclass(frozen=True, slots=True)
class Invoke:
    targets: tuple[Var, ...]
    procedure: str
    args: tuple[Atom, ...]
    span: Span


class Version(Enum):
    """What runs each lane of a PerLane. On the CPU, a warp and a block are both one vector."""

    THREAD = auto()
    WARP = auto()
    BLOCK = auto()


@dataclass(frozen=True)
class PerLane:
    """Runs `body` for each `lane` below `count`, in one kernel, with one of `teams` as its host.

    The body ends by scattering into the outputs, which have `counts` elements. It has no Invoke,
    and only reads other buffers from outside. If its operations turn out too large for a team,
    `done` is false and the outputs are useless. That limit is higher if the program `insists`, and
    higher by `room` outside loops.
    """

    done: Var
    outputs: tuple[Var, ...]
    counts: tuple[Atom, ...]
    count: Atom
    lane: Var
    body: Block
    teams: tuple[Version, ...]
    insists: bool
    room: Atom
    span: Span

    @cached_property
    def inputs(self) -> tuple[Var, ...]:
        used = variables([self.count, self.room, *self.counts])
        return tuple(dict.fromkeys(used + free_in_block(self.body, (self.lane, *self.outputs))))

    @property
    def parameters(self) -> tuple[Var, ...]:
        return self.inputs + self.outputs


Launch = SegOp | Sort | RowChain | PerLane
# The host runs scalar code without loops, and Constant.
HostStmt = Stmt | Launch | Allocate | Branch | Repeat | Invoke


@dataclass(frozen=True, slots=True)
class Procedure:
    """`alone` names the one that does for one lane what this does for all, which may be itself.

    Where that takes a scalar, a lifted one takes a buffer of them, after the number of lanes. Each
    result is a scalar, or a size and a buffer; lifted, a buffer, or offsets, a total and a buffer.
    """

    params: tuple[Var, ...]
    body: Block
    alone: str | None = None


@dataclass(frozen=True, slots=True)
class HostProgram:
    """`main` takes and gives each scalar leaf as itself, and each array as several values.

    They are the size of each regular dimension or the offsets and the total of each ragged one,
    outermost first, and then the data. A resulting buffer may be longer than its contents.
    """

    signature: Signature
    main: Procedure
    procedures: dict[str, Procedure]


def defined_by(stmt: HostStmt) -> tuple[Var, ...]:
    match stmt:
        case SegOp():
            return stmt.outputs
        case Sort() | RowChain():
            return tuple(stmt.sizes)
        case PerLane():
            return (stmt.done, *stmt.outputs)
        case Allocate():
            return (stmt.target,)
    return stmt.targets


def needed_by(stmt: HostStmt) -> list[Var]:
    """The free variables of a statement, each once."""
    match stmt:
        case Stmt():
            used = used_by(stmt.exp)
        case SegOp():
            used = [*stmt.inputs, *stmt.dests]
        case Sort() | RowChain() | PerLane():
            used = list(stmt.inputs)
        case Allocate():
            used = variables([stmt.count])
        case Branch():
            used = variables([stmt.condition]) + free_in_block(stmt.then)
            used += free_in_block(stmt.otherwise)
        case Repeat():
            used = variables(stmt.initial) + free_in_block(stmt.step, stmt.params)
        case Invoke():
            used = variables(stmt.args)
    return list(dict.fromkeys(used))


def free_in_block(block: Block, params: tuple[Var, ...] = ()) -> list[Var]:
    bound = {*params, *(var for stmt in block.stmts for var in defined_by(stmt))}
    used = [var for stmt in block.stmts for var in needed_by(stmt)] + variables(block.results)
    return [var for var in dict.fromkeys(used) if var not in bound]


def map_blocks(stmt: HostStmt, change: Callable[[Block], Block]) -> HostStmt:
    """The statement with each block directly inside it replaced."""
    match stmt:
        case Branch():
            return replace(stmt, then=change(stmt.then), otherwise=change(stmt.otherwise))
        case Repeat():
            return replace(stmt, step=change(stmt.step))
        case PerLane():
            return replace(stmt, body=change(stmt.body))
    return stmt


def transform(program: HostProgram, change: Callable[[Block], Block]) -> HostProgram:
    """The program with the body of each procedure replaced."""
    procedures = {name: replace(p, body=change(p.body)) for name, p in program.procedures.items()}
    main = replace(program.main, body=change(program.main.body))
    return HostProgram(program.signature, main, procedures)


def walk(block: Block) -> Iterator[HostStmt]:
    """Every statement that the block's own host runs, so none inside a PerLane."""
    for stmt in block.stmts:
        yield stmt
        match stmt:
            case Branch():
                yield from (*walk(stmt.then), *walk(stmt.otherwise))
            case Repeat():
                yield from walk(stmt.step)


def handed_on(block: Block) -> list[Atom]:
    """What is updated in a block, or goes into the state or the results of a statement there."""
    atoms: list[Atom] = []
    for stmt in walk(block):
        match stmt:
            case SegOp():
                atoms += stmt.dests
            case Branch(_, _, then, otherwise):
                atoms += then.results + otherwise.results
            case Repeat(_, initial, _, step):
                atoms += initial + step.results
    return atoms


def invoked(program: HostProgram) -> dict[str, Procedure]:
    """The procedures that the host may call. The others are only for a Descent."""
    found: set[str] = set()
    pending = [program.main]
    while pending:
        names = {stmt.procedure for stmt in walk(pending.pop().body) if isinstance(stmt, Invoke)}
        pending += [program.procedures[name] for name in names - found]
        found |= names
    return {name: procedure for name, procedure in program.procedures.items() if name in found}


def operations(program: HostProgram) -> list[Launch]:
    bodies = [procedure.body for procedure in (*invoked(program).values(), program.main)]
    return [stmt for body in bodies for stmt in walk(body) if isinstance(stmt, Launch)]


def has_checks(stmts: Sequence[Stmt]) -> bool:
    return any(isinstance(stmt.exp, Check) for stmt in traverse.walk(stmts))


def has_loops(stmts: Sequence[Stmt]) -> bool:
    return any(isinstance(stmt.exp, For | While) for stmt in traverse.walk(stmts))
