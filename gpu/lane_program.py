"""A PerLane as one kernel, in which each team runs the host program of one lane after another.

The kernel takes the operation's parameters, then the most elements that an operation inside a loop
may have, the most that any other may have, the size of a team's arena, and the arenas by type.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import groupby

from dpc.flatten import segmented as seg
from dpc.flatten.liveness import with_liveness
from dpc.gpu.access import Access
from dpc.gpu.arena import Arena, Slot
from dpc.gpu.builder import Cell, Val
from dpc.gpu.lane_sizing import Sizing
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.size import Size
from dpc.gpu.sweep import Sweep
from dpc.gpu.team import Team
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Const, Prim, i64
from dpc.lang.traverse import variables


def scratch_buffers(op: seg.PerLane) -> list[Var]:
    """The buffers that need slots: all that the lanes make, but for outputs and single values."""
    stmts = list(seg.walk(op.body))
    made = [var for stmt in stmts for var in seg.defined_by(stmt) if var.type.rank]
    made += [var for s in stmts if isinstance(s, seg.Repeat) for var in s.params if var.type.rank]
    elsewhere = {*op.body.results, *_single_values(op)}
    return [var for var in made if var not in elsewhere]


def _single_values(op: seg.PerLane) -> list[Var]:
    """The results of whole reductions that are only ever read, and so can stay in cells."""
    handed_on: set[Atom] = set()
    reduced: list[Var] = []
    for stmt in seg.walk(op.body):
        match stmt:
            case seg.SegOp(action=seg.SegRed(outputs, _, _, False)):
                reduced += outputs
            case seg.SegOp():
                handed_on.update(stmt.dests)
            case seg.Branch(_, _, then, otherwise):
                handed_on.update(then.results + otherwise.results)
            case seg.Repeat(_, initial, _, step):
                handed_on.update(initial + step.results)
    return [var for var in reduced if var not in handed_on]


def arena_prims(op: seg.PerLane) -> list[Prim]:
    return list(dict.fromkeys(var.prim for var in scratch_buffers(op)))


def sizing_of(op: seg.PerLane) -> Sizing:
    def totals(block: seg.Block) -> list[Atom]:
        return [stmt.space.total for stmt in seg.walk(block) if isinstance(stmt, seg.SegOp)]

    def known(atoms: Sequence[Atom]) -> tuple[Size, ...]:
        outside = [atom for atom in atoms if isinstance(atom, Const) or atom in op.inputs]
        return tuple(Size.of(atom, op.parameters) for atom in outside)

    steps = [stmt.step for stmt in seg.walk(op.body) if isinstance(stmt, seg.Repeat)]
    looped = [total for step in steps for total in totals(step)]
    main, slots = looped or totals(op.body), [var.prim for var in scratch_buffers(op)]
    return Sizing(
        lanes=Size.of(op.count, op.parameters),
        room=Size.of(op.room, op.parameters),
        buffers=tuple(place for place, var in enumerate(op.parameters) if var.type.rank),
        totals=known(totals(op.body)),
        looped=known(looped),
        all_known=len(known(main)) == len(main),
        insists=op.insists,
        prims=tuple(arena_prims(op)),
        slots=max(map(slots.count, slots), default=0),
    )


class LaneProgram:
    """`number` is the team's among all the kernel's teams."""

    def __init__(
        self,
        team: Team,
        op: seg.PerLane,
        number: Val,
        sweep: Callable[[Team, Operation], Sweep] = Sweep,
    ) -> None:
        self._sweep = sweep
        k = self._k = team.k
        self._team, self._op, self._code = team, op, ScalarCode(k)
        self._code.declare(op.parameters, op.outputs)
        self.count = self._code.scalar(op.count)
        self._loop_limit, self._limit, size = (k.scalar_param(Prim.I64) for _ in range(3))
        memories = {prim: k.memory_param("arena", prim, True) for prim in arena_prims(op)}
        self._arena = Arena(team, memories, number * size, size, self._give_up_unless)
        self._slots = {var: Slot(self._arena, var.prim) for var in scratch_buffers(op)}
        # A loop's next state goes through these, since it may be a permutation of the last.
        params = [v for s in seg.walk(op.body) if isinstance(s, seg.Repeat) for v in s.params]
        self._spares = {var: Slot(self._arena, var.prim) for var in params if var.type.rank}
        self._code.cells.update({var: Cell(k.const(0, var.prim)) for var in _single_values(op)})

    def run(self, lane: Val) -> None:
        self._code.bind([self._op.lane], [lane])
        with self._team.unless_failed():
            self._block(self._op.body, set(), self._limit, lambda: None)

    def _give_up_unless(self, fits: Val) -> None:
        self._team.require(fits, lambda: self._k.require(fits, self._op.span, []))

    def _block(
        self, block: seg.Block, outlive: set[Var], limit: Val, finish: Callable[[], None]
    ) -> None:
        """`finish` takes the results, if the block has not failed."""
        with ExitStack() as unfailed:
            steps = with_liveness(block, outlive)
            for is_scalar, group in groupby(steps, lambda step: isinstance(step[0], Stmt)):
                if is_scalar:
                    self._team.run(self._code, [s for s, _ in group if isinstance(s, Stmt)])
                    unfailed.enter_context(self._team.unless_failed())
                    continue
                for stmt, live in group:
                    self._stmt(stmt, live, limit)
                    unfailed.enter_context(self._team.unless_failed())
                    self._locate(seg.defined_by(stmt))
            finish()

    def _locate(self, buffers: Sequence[Var]) -> None:
        self._code.places.update({v: self._slots[v].place for v in buffers if v in self._slots})

    def _stmt(self, stmt: seg.HostStmt, live: set[Var], limit: Val) -> None:
        k, code = self._k, self._code
        match stmt:
            case seg.Allocate(target, count):
                self._slots[target].resize(code.scalar(count))
            case seg.SegOp():
                self._operation(stmt, live, limit)
            case seg.Branch(targets, condition, then, otherwise):
                state = self._state(targets, self._slots)
                with k.when(code.scalar(condition)):
                    self._block(then, live, limit, lambda: self._assign(state, then.results, live))
                with k.otherwise():
                    self._block(
                        otherwise, live, limit, lambda: self._assign(state, otherwise.results, live)
                    )
                self._take(targets, state)
            case seg.Repeat(targets, initial, params, step):
                state, kept = self._state(params, self._spares), {*seg.free_in_block(step, params)}
                self._assign(state, initial, live | kept)
                going = state[0]
                assert isinstance(going, Cell)
                with k.repeat(lambda: self._team.while_unfailed(going.get())):
                    k.poll()
                    self._take(params, state)
                    self._locate(params)
                    self._block(
                        step,
                        kept,
                        self._loop_limit,
                        lambda: self._assign(state, step.results, kept),
                    )
                self._take(targets, state)
            case _:
                raise InvalidIR(f"a lane cannot run {type(stmt).__name__}")

    def _state(self, names: Sequence[Var], slots: dict[Var, Slot]) -> list[Cell | Slot]:
        return [slots[v] if v.type.rank else Cell(self._k.const(0, v.prim)) for v in names]

    def _assign(self, state: Sequence[Cell | Slot], atoms: Sequence[Atom], live: set[Var]) -> None:
        for number, (target, atom) in enumerate(zip(state, atoms, strict=True)):
            if isinstance(target, Cell):
                target.set(self._code.scalar(atom))
            elif isinstance(atom, Var):
                shared = atom in live or atom in variables(atoms[number + 1 :])
                (target.copy if shared else target.swap)(self._slots[atom])

    def _take(self, names: Sequence[Var], state: Sequence[Cell | Slot]) -> None:
        for name, source in zip(names, state, strict=True):
            if isinstance(source, Cell):
                self._code.bind([name], [source.get()])
            elif source is not self._slots[name]:
                self._slots[name].swap(source)

    def _operation(self, op: seg.SegOp, live: set[Var], limit: Val) -> None:
        team, code = self._team, self._code
        operation = Operation(self._k, op, code)
        if op.space.total != i64(1):
            self._give_up_unless((operation.total <= limit) & (operation.row_count <= limit))
        if op.dests and op.dests[0] in self._op.outputs:
            code.places[op.outputs[-1]] = code.places[op.dests[0]]
        elif op.dests:
            updated = [self._slots[var] for var in op.outputs[-len(op.dests) :]]
            self._assign(updated, op.dests, live | set(op.inputs))
        for output, (count, extra) in op.sizes.items():
            if output in self._slots:
                self._slots[output].resize(code.scalar(count) + extra)
        with team.unless_failed():
            self._locate(op.outputs)
            team.synchronise()
            sweep = self._sweep(team.solo if op.space.total == i64(1) else team, operation)
            sweep.run(Access(op).writes_in_order)
            for output in op.action.outputs if isinstance(op.action, seg.SegFilter) else ():
                self._slots[output].resize(sweep.kept)
            team.synchronise()
