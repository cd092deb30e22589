"""A team that runs a host program by itself, inside a kernel, with its buffers in an arena."""

from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack
from itertools import groupby

from dpc.flatten import segmented as seg
from dpc.flatten.liveness import with_liveness
from dpc.gpu.access import Access
from dpc.gpu.arena import Arena, Slot
from dpc.gpu.builder import Cell, Val
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.sweep import Sweep
from dpc.gpu.team import Team
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import i64
from dpc.lang.traverse import variables

Sweeping = Callable[[Team, Operation], Sweep]


def scratch_buffers(body: seg.Block, elsewhere: Container[Atom]) -> list[Var]:
    """The buffers that need slots: all that a block makes, but for single values."""
    stmts, single = list(seg.walk(body)), _single_values(body)
    made = [var for stmt in stmts for var in seg.defined_by(stmt) if var.type.rank]
    made += [var for s in stmts if isinstance(s, seg.Repeat) for var in s.params if var.type.rank]
    return [var for var in made if var not in elsewhere and var not in single]


def _single_values(body: seg.Block) -> list[Var]:
    """The results of whole reductions that are only ever read, and so can stay in cells."""
    stmts = list(seg.walk(body))
    passed = {arg for stmt in stmts if isinstance(stmt, seg.Invoke) for arg in stmt.args}
    passed |= {*seg.handed_on(body), *body.results}
    actions = [stmt.action for stmt in stmts if isinstance(stmt, seg.SegOp)]
    whole = [a for a in actions if isinstance(a, seg.SegRed) and not a.segmented]
    return [var for action in whole for var in action.outputs if var not in passed]


class TeamHost:
    """It gives up at an operation with more than `limit` elements, or `loop_limit` in a loop."""

    def __init__(
        self,
        arena: Arena,
        code: ScalarCode,
        body: seg.Block,
        scratch: Sequence[Var],
        loop_limit: Val,
        sweep: Sweeping,
    ) -> None:
        self._team, self._k, self._arena, self._code = arena.team, arena.team.k, arena, code
        self._loop_limit, self._sweep = loop_limit, sweep
        self._slots = {var: Slot(arena, var.prim) for var in scratch}
        # A loop's next state goes through these, since it may be a permutation of the last.
        params = [v for s in seg.walk(body) if isinstance(s, seg.Repeat) for v in s.params]
        self._spares = {var: Slot(arena, var.prim) for var in params if var.type.rank}
        code.cells.update({var: Cell(self._k.const(0, var.prim)) for var in _single_values(body)})

    def run(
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
                    self.run(then, live, limit, lambda: self._assign(state, then.results, live))
                with k.otherwise():
                    self.run(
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
                    self.run(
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
            elif isinstance(atom, Var) and atom not in self._slots:
                table = self._code.places[atom]
                target.fill(table, self._k.const(table.memory.size or 0))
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
            self._arena.give_up_unless((operation.total <= limit) & (operation.row_count <= limit))
        if op.dests and op.outputs[-1] not in self._slots:  # It is an output of the kernel.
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
