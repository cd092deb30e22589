"""The threads that work through some elements together, one each at a time.

What a team does together is uniform: all its threads reach it, with the same operands.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from dpc.flatten.segmented import has_checks
from dpc.gpu.block import Values, block_scan, primitive, shared_tuples
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Pack, Route
from dpc.gpu.scalar_code import Place, ScalarCode
from dpc.gpu.warp import Combiner, shuffle_all, warp_reduce, warp_scan
from dpc.lang.core import Stmt
from dpc.lang.prims import Op, Prim

Offer = Callable[[Val, Values], None]

_QUEUE = 512  # Entries, which stay in the first-level cache.


class Team:
    """A team of one thread. A failed check stops all of its work."""

    size = 1
    # Whether a store may run on past the present lanes, into positions that are written later.
    spills = False

    def __init__(self, k: Builder, unrolls: int = 1) -> None:
        """It takes `unrolls` steps at a time through a long and simple loop."""
        self.k, self.unrolls = k, unrolls
        self.rank = k.const(0)

    @property
    def solo(self) -> "Team":
        """A team of one, if work that this team shares may be left to one."""
        return Team(self.k)

    def scan(self, values: Values, monoid: Combiner) -> tuple[Values, Values]:
        """Each thread's inclusive scan, and the total."""
        return values, values

    def reduce(self, values: Values, monoid: Combiner) -> Values:
        return self.scan(values, monoid)[1]

    def pack(self, places: Sequence[Place], index: Val, values: Values, keep: Val) -> Val:
        """Stores the kept values side by side, and counts them. It may overwrite `size` more."""
        for place, value in zip(places, values, strict=True):
            place.store(index, value)
        return keep.cast(Prim.I64)

    @contextmanager
    def in_turn(self, prims: Sequence[Prim], act: Callable[[Values], None]) -> Iterator[Offer]:
        """Acts on what each thread offers and keeps, one after another, by the end."""

        def offer(keep: Val, values: Values) -> None:
            with self.k.when(keep):
                act(values)

        yield offer

    def put(self, place: Place, index: Val, value: Val) -> None:
        """A store that others of the team may make to the same element."""
        place.store(index, value)

    def once(self) -> AbstractContextManager[None]:
        """For a store that all threads would make alike."""
        return nullcontext()

    def synchronise(self) -> None:
        """Orders the team's accesses to memory."""

    def trying(self, stmts: Sequence[Stmt]) -> AbstractContextManager[None]:
        """For code in which some threads may fail one of the statements' checks."""
        return nullcontext()

    def unless_failed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def while_unfailed(self, condition: Val) -> Val:
        return condition

    def run(self, code: ScalarCode, stmts: Sequence[Stmt]) -> None:
        """Runs uniform scalar code. Its results are valid only `unless_failed`."""
        code.run(stmts)

    def require(self, condition: Val, fail: Callable[[], None]) -> None:
        """`fail` makes the Require of a uniform condition."""
        fail()


class VectorTeam(Team):
    """The lanes of a CPU's vector."""

    spills = True

    def __init__(self, k: Builder, unrolls: int = 1) -> None:
        super().__init__(k, unrolls)
        self.size, self.rank = k.lanes, k.locate(Coordinate.LANE, Prim.I64)

    def scan(self, values: Values, monoid: Combiner) -> tuple[Values, Values]:
        scanned = warp_scan(self.k, values, monoid)
        return scanned, shuffle_all(self.k, Route.INDEX, scanned, self.size - 1)

    def reduce(self, values: Values, monoid: Combiner) -> Values:
        return warp_reduce(self.k, values, monoid)

    def pack(self, places: Sequence[Place], index: Val, values: Values, keep: Val) -> Val:
        lanes = self.k.ballot(keep)
        for place, value in zip(places, values, strict=True):
            self.k.emit(Pack(place.memory, place.at(index).operand, value.operand, lanes.operand))
        return self.k.compute(Op.POPC, lanes).cast(Prim.I64)

    @contextmanager
    def in_turn(self, prims: Sequence[Prim], act: Callable[[Values], None]) -> Iterator[Offer]:
        """Values wait in a queue, so that there is no branch for each lane to mispredict."""
        k, count = self.k, Cell(self.k.const(0))
        queue = [k.shared("queue", prim, _QUEUE + self.size) for prim in prims]

        def drain() -> None:
            with k.count(0, count.get()) as index:
                act(k.load_all(queue, index))
            count.set(0)

        def offer(keep: Val, values: Values) -> None:
            count.set(count.get() + self.pack([*map(Place, queue)], count.get(), values, keep))
            with k.when(count.get() > _QUEUE):
                drain()

        yield offer
        drain()


class BlockTeam(Team):
    """All threads of a GPU's block, which may be one warp.

    A thread that fails has to go on reaching barriers, so it only lowers its flag. The team pools
    the flags before it relies on any result, and then skips the rest of its work together.
    """

    def __init__(self, k: Builder) -> None:
        super().__init__(k)
        self.size, self.rank = k.threads, k.locate(Coordinate.THREAD, Prim.I64)
        self._own_success = Cell(k.const(True, Prim.BOOL))
        self._success = Cell(k.const(True, Prim.BOOL))
        self._unpooled = False

    @property
    def solo(self) -> Team:
        return self

    def scan(self, values: Values, monoid: Combiner) -> tuple[Values, Values]:
        k = self.k
        if self.size == k.lanes:
            scanned = warp_scan(k, values, monoid)
            return scanned, shuffle_all(k, Route.INDEX, scanned, self.size - 1)
        scanned = monoid.combine(block_scan(k, monoid, values), values)
        total = shared_tuples(k, "team_total", values, 1)
        with k.when(self.rank.equals(self.size - 1)):
            k.store_all(total, 0, scanned)
        k.barrier()
        return scanned, k.load_all(total, 0)

    def pack(self, places: Sequence[Place], index: Val, values: Values, keep: Val) -> Val:
        (rank,), (count,) = self.scan([keep.cast(Prim.I32)], primitive(self.k, Op.ADD, Prim.I32))
        with self.k.when(keep):
            super().pack(places, index + rank.cast(Prim.I64) - 1, values, keep)
        return count.cast(Prim.I64)

    @contextmanager
    def in_turn(self, prims: Sequence[Prim], act: Callable[[Values], None]) -> Iterator[Offer]:
        def offer(keep: Val, values: Values) -> None:
            counting = primitive(self.k, Op.ADD, Prim.I32)
            (turn,), (turns,) = self.scan([keep.cast(Prim.I32)], counting)
            with self.k.count(0, turns) as now:
                with self.k.when(keep & turn.equals(now + 1)):
                    act(values)
                self.k.barrier()

        yield offer

    def put(self, place: Place, index: Val, value: Val) -> None:
        self.k.poke(place.memory, place.at(index), value)

    def once(self) -> AbstractContextManager[None]:
        return self.k.when(self.rank.equals(0))

    def synchronise(self) -> None:
        self.k.barrier()

    @contextmanager
    def trying(self, stmts: Sequence[Stmt]) -> Iterator[None]:
        if not has_checks(stmts):
            yield
            return
        so_far, self._unpooled = self._own_success.get(), True
        self._own_success.set(False)
        with self.k.attempt():
            yield
            self._own_success.set(so_far)

    def unless_failed(self) -> AbstractContextManager[None]:
        return self.k.when(self.while_unfailed(self.k.const(True, Prim.BOOL)))

    def while_unfailed(self, condition: Val) -> Val:
        if self._unpooled:
            (failed,) = self.reduce([~self._own_success.get()], primitive(self.k, Op.OR, Prim.BOOL))
            self._success.set(self._success.get() & ~failed)
            self._unpooled = False
        return self._success.get() & condition

    def run(self, code: ScalarCode, stmts: Sequence[Stmt]) -> None:
        if not has_checks(stmts):
            return code.run(stmts)
        targets = [target for stmt in stmts for target in stmt.targets]
        results = Cells([self.k.const(0, prim) for prim in (Prim.BOOL, *(t.prim for t in targets))])
        with self.k.attempt():
            code.run(stmts)
            results.set([self.k.const(True, Prim.BOOL), *code.scalars(targets)])
        # All threads agree, which the broadcast makes plain to the uniformity analysis.
        succeeded, *values = shuffle_all(self.k, Route.INDEX, results.get(), 0)
        self._success.set(self._success.get() & succeeded)
        code.bind(targets, values)

    def require(self, condition: Val, fail: Callable[[], None]) -> None:
        with self.k.attempt():
            fail()
        self._success.set(self._success.get() & condition)
