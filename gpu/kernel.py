"""The kernel IR: structured, imperative code that every thread of a grid of blocks runs.

A block is made of warps, and a warp of lanes that run in step. On the GPU a warp is 32 threads.
On the CPU it is one SIMD vector, and a block is one warp.

A Value is bound once, and is visible in the rest of its own list of statements. A Variable can be
written many times. Each thread has its own of both.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from dpc.lang.failure import Failure
from dpc.lang.prims import Const, Op, Prim

BLOCK_ACCESS_BYTES = 16


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    prim: Prim


Operand = Value | Const


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    """A CPU keeps one that is `per_lane` in a vector, even if all lanes agree on it."""

    prim: Prim
    per_lane: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """A parameter in global memory or, if it has a `size`, an array that each block shares.

    Memory that a kernel writes overlaps no other. If it is `per_warp`, each warp has its own. That
    takes only plain loads and stores, and needs no barrier, as all lanes must store together.
    One with `contents` is a constant table. CPU only.
    """

    name: str
    prim: Prim
    writable: bool
    size: int | None = None
    per_warp: bool = False
    contents: bytes = b""


@dataclass(frozen=True, slots=True)
class Compute:
    target: Value
    op: Op
    args: tuple[Operand, ...]


class Coordinate(Enum):
    BLOCK = auto()
    BLOCKS = auto()  # The size of the grid.
    THREAD = auto()  # Within the block.
    WARP = auto()  # Within the block.
    LANE = auto()


@dataclass(frozen=True, slots=True)
class Locate:
    target: Value
    coordinate: Coordinate


@dataclass(frozen=True, slots=True)
class Declare:
    variable: Variable
    value: Operand


@dataclass(frozen=True, slots=True)
class Read:
    target: Value
    variable: Variable


@dataclass(frozen=True, slots=True)
class Write:
    variable: Variable
    value: Operand


@dataclass(frozen=True, slots=True)
class Load:
    """An `ordered` load acquires what another block released by an ordered store."""

    target: Value
    memory: Memory
    index: Operand
    ordered: bool = False


@dataclass(frozen=True, slots=True)
class Store:
    """A `streaming` store bypasses the caches. It is of a whole, aligned vector, on the CPU."""

    memory: Memory
    index: Operand
    value: Operand
    ordered: bool = False
    streaming: bool = False


@dataclass(frozen=True, slots=True)
class LoadBlock:
    """One access to neighbouring elements: a power of two, in at most 16 bytes, and `Aligned`.

    A `speculative` one may read elements that were never written, if nothing then uses them.
    """

    targets: tuple[Value, ...]
    memory: Memory
    index: Operand
    speculative: bool = False


@dataclass(frozen=True, slots=True)
class StoreBlock:
    memory: Memory
    index: Operand
    values: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Aligned:
    """Whether an element's address is a multiple of the size of `count` elements.

    A shared array starts at a multiple of 16 bytes.
    """

    target: Value
    memory: Memory
    index: Operand
    count: int


@dataclass(frozen=True, slots=True)
class Extent:
    """The number of elements of a parameter, as an i64."""

    target: Value
    memory: Memory


# The next four are atomic and relaxed: they never race with each other, and order nothing.


@dataclass(frozen=True, slots=True)
class Peek:
    target: Value
    memory: Memory
    index: Operand


@dataclass(frozen=True, slots=True)
class Poke:
    memory: Memory
    index: Operand
    value: Operand


@dataclass(frozen=True, slots=True)
class Atomic:
    """Combines `value` into an element, and gives what was there. See `has_atomic`."""

    target: Value
    op: Op
    memory: Memory
    index: Operand
    value: Operand


@dataclass(frozen=True, slots=True)
class CompareSwap:
    """Stores `value` if the element has the bits of `expected`, and gives whether it did.

    On an element of under 4 bytes, it may also fail because another in the same word changed.
    """

    target: Value
    memory: Memory
    index: Operand
    expected: Operand
    value: Operand


def has_atomic(op: Op, prim: Prim) -> bool:
    on_integers = (Op.ADD, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)
    return prim.size >= 4 and (op is Op.ADD if prim.is_float else op in on_integers)


@dataclass(frozen=True, slots=True)
class Fence:
    """Acquires and releases, among all the threads that can reach `memory`."""

    memory: Memory


@dataclass(frozen=True, slots=True)
class Barrier:
    """All threads of the block must reach it. It orders their accesses to any memory."""


@dataclass(frozen=True, slots=True)
class Pack:
    """Stores the values of the lanes whose bit is set in `lanes`, side by side from `index`.

    It may also overwrite what follows them, up to a warp's width from `index`. CPU only.
    """

    memory: Memory
    index: Operand
    value: Operand
    lanes: Operand


class Route(Enum):
    """Which lane a shuffle reads. A lane whose source does not exist reads itself."""

    UP = auto()  # lane - amount
    DOWN = auto()  # lane + amount
    XOR = auto()  # lane ^ amount
    INDEX = auto()  # amount


@dataclass(frozen=True, slots=True)
class Shuffle:
    """All lanes of the warp must reach it together. The amount is an i32."""

    target: Value
    route: Route
    value: Operand
    amount: Operand


@dataclass(frozen=True, slots=True)
class Ballot:
    """A u32 with the bits of the lanes where `condition` holds. All must reach it together."""

    target: Value
    condition: Operand


@dataclass(frozen=True, slots=True)
class Pause:
    """Gives way, in a loop that waits for another block."""


@dataclass(frozen=True, slots=True)
class Prefetch:
    """A hint that the uniform `index` will be read. It may be out of range. CPU only."""

    memory: Memory
    index: Operand


@dataclass(frozen=True, slots=True)
class Poll:
    """Ends the block if the launch has failed or been interrupted. CPU only."""


# The next three are uniform, and for the CPU only.


@dataclass(frozen=True, slots=True)
class Draw:
    """Takes the next number from a counter that all blocks share, at index 0."""

    target: Value
    memory: Memory


@dataclass(frozen=True, slots=True)
class HasStack:
    """Whether the thread's stack has room for a Reenter."""

    target: Value


@dataclass(frozen=True, slots=True)
class Reenter:
    """Runs this block again, from the start, with `args` for the kernel's last parameters."""

    args: tuple[Operand | Memory, ...]


@dataclass(frozen=True, slots=True)
class If:
    condition: Operand
    then: Code
    otherwise: Code


@dataclass(frozen=True, slots=True)
class Loop:
    """Runs `head`, stops unless `condition` holds, runs `body`, and repeats.

    What the head binds is visible in the condition and the body.
    """

    head: Code
    condition: Operand
    body: Code


@dataclass(frozen=True, slots=True)
class Require:
    """Unless `condition` holds, records failure number `site` of the kernel, with its values.

    On the GPU the thread then skips the rest of the enclosing Attempt, so that it still reaches
    every barrier and shuffle. On the CPU there is no Attempt, and the whole block stops.
    """

    condition: Operand
    site: int
    values: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Attempt:
    body: Code


Local = Compute | Locate | Declare | Read | Write | Aligned | Extent
Reading = Load | LoadBlock | Peek
Writing = Store | StoreBlock | Pack | Poke | Atomic | CompareSwap
Collective = Shuffle | Ballot | Barrier
Control = If | Loop | Require | Attempt
Recursing = Draw | HasStack | Reenter
Stmt = (
    Recursing | Local | Reading | Writing | Collective | Control | Fence | Pause | Poll | Prefetch
)
Code = tuple[Stmt, ...]


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    params: tuple[Value | Memory, ...]
    shared: tuple[Memory, ...]
    threads: int
    lanes: int
    body: Code
    failures: tuple[Failure, ...]


def nested_code(stmt: Stmt) -> Code:
    """The statements directly inside another."""
    if isinstance(stmt, If):
        return stmt.then + stmt.otherwise
    if isinstance(stmt, Loop):
        return stmt.head + stmt.body
    return stmt.body if isinstance(stmt, Attempt) else ()


def walk(code: Code) -> Iterator[Stmt]:
    """Every statement, at any depth, in order."""
    pending = list(reversed(code))
    while pending:
        yield (stmt := pending.pop())
        if type(stmt) in (If, Loop, Attempt):
            pending += reversed(nested_code(stmt))


def is_collective(stmt: Stmt) -> bool:
    """Whether all lanes of a warp must reach it together."""
    return isinstance(stmt, Collective) or (isinstance(stmt, Store) and stmt.memory.per_warp)


def may_fail(code: Code) -> bool:
    return any(isinstance(stmt, Require) for stmt in walk(code))


def measured(kernel: Kernel) -> list[int]:
    """The places of the parameters whose extents the kernel needs."""
    asked = {stmt.memory for stmt in walk(kernel.body) if isinstance(stmt, Extent)}
    return [place for place, param in enumerate(kernel.params) if param in asked]
