"""A Descent as one kernel, which enters itself again for each call.

The first entry of each block draws runs of lanes and calls the procedure for each. A call takes
its buffers from the rest of its caller's arena, so returning frees them. It leaves each scalar
result in its thread's own place, and pushes each array on a *stack* for that result, where those
of consecutive lanes are packed without further ado.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from dpc.cpu.descent_launch import ANSWER_STRIDE, OUT_OF_STACK, DescentPlan
from dpc.cpu.per_lane import sweep_alone
from dpc.cpu.plan import Plan
from dpc.cpu.planning import routine
from dpc.cpu.sweep_choices import lanes_for
from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, start_kernel
from dpc.flatten import segmented as seg
from dpc.flatten.descent import Descent
from dpc.flatten.host import buffer_var
from dpc.flatten.placement import scalar_var
from dpc.gpu import kernel as ir
from dpc.gpu.arena import Arena, Region
from dpc.gpu.builder import Cell, Val
from dpc.gpu.scalar_code import Place, ScalarCode
from dpc.gpu.sweep import copy
from dpc.gpu.team_host import TeamHost, scratch_buffers
from dpc.lang import core
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.errors import Span
from dpc.lang.prims import Op, Prim
from dpc.lang.recursion import DEEPEST_CALL, TOO_DEEP

# Procedures share the kernel's parameters: whether one is a buffer, its type, and which of those.
Key = tuple[bool, Prim, int]


def _keys(atoms: Sequence[Atom]) -> list[Key]:
    seen: Counter[tuple[bool, Prim]] = Counter()
    keys = []
    for atom in atoms:
        kind = bool(core.type_of(atom).rank), atom.prim
        keys.append((*kind, seen[kind]))
        seen[kind] += 1
    return keys


class _Layout:
    def __init__(self, op: Descent) -> None:
        self.op, self.procedures = op, list({id(p): p for p in op.callees.values()}.values())
        self.params = list({key: 0 for p in self.procedures for key in _keys(p.params)})
        self.results = list({key: 0 for p in self.procedures for key in _keys(p.body.results)})
        self.prims = list({var.prim: 0 for p in self.procedures for var in _scratch(p)})

    def number(self, name: str) -> int:
        return [id(p) for p in self.procedures].index(id(self.op.callees[name])) + 1


def _returned(call: seg.Invoke) -> list[tuple[Var, Var]]:
    """The size and the buffer of each array among the results."""
    return [(size, var) for size, var in pairwise(call.targets) if size.type.rank < var.type.rank]


def _scratch(procedure: seg.Procedure) -> list[Var]:
    """An array from a call stays on its stack, unless it is handed on."""
    stmts, moved = list(seg.walk(procedure.body)), {*seg.handed_on(procedure.body)}
    returned = {var for s in stmts if isinstance(s, seg.Invoke) for _, var in _returned(s)}
    constants = {var for stmt in stmts if isinstance(stmt, Stmt) for var in stmt.targets}
    return scratch_buffers(procedure.body, constants | returned - moved - {*procedure.body.results})


def descent_plan(
    op: Descent, target: Target, plan_for: Callable[[seg.Launch, Target], Plan]
) -> DescentPlan:
    layout, callee = _Layout(op), op.callees[op.name]
    results, ranks = callee.body.results, [var.type.rank for var in callee.params]
    gatherings = {a.prim: _gathering(a.prim, op.span) for a in results if core.type_of(a).rank}
    return DescentPlan(
        is_lifted=op.is_lifted,
        bounds=tuple(at + 1 for at in range(len(ranks)) if ranks[at : at + 3] == [1, 0, 0]),
        data=tuple(atom.prim for atom in (*callee.params, *results) if core.type_of(atom).rank),
        arenas=tuple(layout.prims),
        answers=tuple(key[:2] for key in layout.results),
        results=tuple(map(layout.results.index, _keys(results))),
        blank=tuple(key[0] for key in layout.params),
        tile=target.tile_bytes // 4,
        routine=routine(_kernel, layout, target),
        gatherings={prim: plan_for(gather, target) for prim, gather in gatherings.items()},
    )


def _gathering(prim: Prim, span: Span) -> seg.SegOp:
    """Packs rows. It takes the total, the rows, their offsets, shifts and source, and an output."""
    total, count, row, position, shift, at = (scalar_var(Prim.I64) for _ in range(6))
    offsets, shifts, source = (buffer_var(p) for p in (Prim.I64, Prim.I64, prim))
    per_row, value = (Stmt((shift,), core.Index(shifts, row), span),), scalar_var(prim)
    per_element = (
        Stmt((at,), core.Apply(Op.ADD, (shift, position)), span),
        Stmt((value,), core.Index(source, at), span),
    )
    space = seg.Space(total, seg.Ragged(count, offsets), row, position)
    return seg.SegOp(space, per_row, per_element, (seg.Save(buffer_var(prim), value),), None, span)


class _Kernel:
    """Declares the parameters, in the order in which the plan passes them."""

    def __init__(self, layout: _Layout, lanes: int) -> None:
        self.layout, self.team = layout, start_kernel("Descent", lanes)
        k, op, block = self.team.k, layout.op, block_number(self.team.k)
        self.entry = ScalarCode(k)
        self.entry.declare(op.entry.params, ())
        self.limit, self.run, self.runs, self.room = (k.scalar_param(Prim.I64) for _ in range(4))
        self.order = k.memory_param("order", Prim.I64, False)
        self.tickets = k.memory_param("tickets", Prim.I64, True)
        self.outputs = [
            k.memory_param("output", Prim.I64 if is_array else prim, True)
            for is_array, prim, _ in _keys(op.callees[op.name].body.results)
        ]

        def region(name: str, prim: Prim) -> Region:
            memory, size = k.memory_param(name, prim, True), k.scalar_param(Prim.I64)
            return Region(memory, block * size, (block + 1) * size)

        self.arenas = {prim: region("arena", prim) for prim in layout.prims}
        self.stacks = {key: region("stack", key[1]) for key in layout.results}
        # Each entry has its own of the rest.
        self.procedure, self.depth = k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
        self.free = {prim: k.scalar_param(Prim.I64) for prim in layout.prims}
        self.tops = {key: k.scalar_param(Prim.I64) for key in layout.results if key[0]}
        self.ends = {key: k.scalar_param(Prim.I64) for key in self.tops}
        self.args = {key: self._argument(*key[:2]) for key in layout.params}

    def _argument(self, is_buffer: bool, prim: Prim) -> Val | Place:
        k = self.team.k
        if not is_buffer:
            return k.scalar_param(prim)
        return Place(k.memory_param("argument", prim, False), k.scalar_param(Prim.I64))

    def answer(self, key: Key) -> tuple[ir.Memory, Val]:
        """Where a scalar result is left."""
        return self.stacks[key].memory, block_number(self.team.k) * ANSWER_STRIDE

    def call(
        self,
        name: str,
        code: ScalarCode,
        args: Sequence[Atom],
        lane: Val | None,
        free: Sequence[Val],
        tops: dict[Key, Cell],
        ends: dict[Key, Val],
    ) -> list[Val]:
        """Gives each scalar result, and where each array starts. That stays on its stack."""
        k, callee, passed = self.team.k, self.layout.op.callees[name], dict(self.args)
        for key, arg in zip(_keys(callee.params), args[lane is not None :], strict=True):
            if not isinstance(arg, Var) or not arg.type.rank:
                passed[key] = code.scalar(arg)
            else:
                passed[key] = code.places[arg] if key[0] or lane is None else code.load(arg, lane)
        own: list[Val | ir.Memory] = [k.const(self.layout.number(name)), self.depth + 1, *free]
        own += [*(top.get() for top in tops.values()), *ends.values()]
        for part in passed.values():
            own += [part] if isinstance(part, Val) else [part.memory, part.at(k.const(0))]
        k.require(self.depth < DEEPEST_CALL, self.layout.op.span, [TOO_DEEP])
        k.require(k.define(Prim.BOOL, ir.HasStack), self.layout.op.span, [OUT_OF_STACK])
        k.emit(ir.Reenter(tuple(part.operand if isinstance(part, Val) else part for part in own)))
        k.poll()
        results: list[Val] = []
        for key in _keys(callee.body.results):
            results.append(tops[key].get() if key[0] else k.load(*self.answer(key)))
            if key[0]:
                tops[key].set(results[-1] + results[-2])
        return results


def _kernel(layout: _Layout, target: Target) -> ir.Kernel:
    stmts = [stmt for procedure in layout.procedures for stmt in seg.walk(procedure.body)]
    ops = [op for s in stmts for op in (s.ops if isinstance(s, seg.RowChain) else [s])]
    kernel = _Kernel(layout, lanes_for([op for op in ops if isinstance(op, seg.SegOp)], target))
    k = kernel.team.k
    for number, procedure in enumerate(layout.procedures, start=1):
        with k.when(kernel.procedure.equals(number)):
            _Activation(kernel, procedure).run_to_the_end()
    with k.when(kernel.procedure.equals(0)):
        _take_lanes(kernel)
    return k.finish()


def _take_lanes(kernel: _Kernel) -> None:
    k, op, ticket = kernel.team.k, kernel.layout.op, Cell(kernel.team.k.const(0))
    lanes = kernel.entry.scalar(op.entry.params[0]) if op.is_lifted else k.const(1)
    free = [region.start for region in kernel.arenas.values()]
    tops = {key: Cell(kernel.stacks[key].start) for key in kernel.tops}

    def draw() -> Val:
        """Each run gets the same room, so whether one gives up does not depend on who draws it."""
        has_room = k.const(True, Prim.BOOL)
        for key, top in tops.items():
            has_room &= top.get() + kernel.room <= kernel.stacks[key].stop
        ticket.set(kernel.runs)
        with k.when(has_room):
            ticket.set(k.define(Prim.I64, lambda target: ir.Draw(target, kernel.tickets)))
        return ticket.get() < kernel.runs

    with k.repeat(draw):
        ends = {key: top.get() + kernel.room for key, top in tops.items()}
        first = k.load(kernel.order, ticket.get()) * kernel.run
        with k.count(first, (first + kernel.run).min(lanes)) as lane:
            own = lane if op.is_lifted else None
            results = kernel.call(op.name, kernel.entry, op.entry.params, own, free, tops, ends)
            k.store_all(kernel.outputs, lane, results)


class _Activation(TeamHost):
    def __init__(self, kernel: _Kernel, procedure: seg.Procedure) -> None:
        team, code = kernel.team, ScalarCode(kernel.team.k)
        self._kernel, self._body = kernel, _inlined(procedure.body, code, kernel)
        for param, key in zip(procedure.params, _keys(procedure.params), strict=True):
            if isinstance(arg := kernel.args[key], Place):
                code.places[param] = arg
            else:
                code.bind([param], [arg])
        regions = {p: Region(r.memory, kernel.free[p], r.stop) for p, r in kernel.arenas.items()}
        self._tops = {key: Cell(top) for key, top in kernel.tops.items()}
        steps = [stmt.step for stmt in seg.walk(self._body) if isinstance(stmt, seg.Repeat)]
        self._looped = {id(stmt) for step in steps for stmt in seg.walk(step)}
        arena = Arena(team, regions, kernel.layout.op.span)
        super().__init__(
            arena, code, procedure.body, _scratch(procedure), kernel.limit, sweep_alone
        )

    def run_to_the_end(self) -> None:
        self._k.poll()
        self.run(self._body, set(), self._kernel.limit, self._give_results)

    def _give_results(self) -> None:
        kernel, code, results = self._kernel, self._code, self._body.results
        for number, (key, atom) in enumerate(zip(_keys(results), results, strict=True)):
            if isinstance(atom, Var) and atom.type.rank:
                top, count = kernel.tops[key], code.scalar(results[number - 1])
                self._arena.give_up_unless(count + self._team.size <= kernel.ends[key] - top)
                copy(self._team, code.places[atom], Place(kernel.stacks[key].memory, top), count)
            else:
                self._k.store(*kernel.answer(key), code.scalar(atom))

    def _stmt(self, stmt: seg.HostStmt, live: set[Var], limit: Val) -> None:
        match stmt:
            case seg.Invoke():
                self._invoke(stmt)
            case seg.PerLane(done):
                self._code.bind([done], [self._k.const(False, Prim.BOOL)])
            case seg.RowChain(ops):
                for op in ops:
                    self._operation(op, live, limit)
            case seg.SegOp(action=seg.SegFilter(outputs)) if id(stmt) not in self._looped:
                self._operation(stmt, live, limit)
                for output in reversed(outputs):
                    self._slots[output].trim()
            case _:
                super()._stmt(stmt, live, limit)

    def _invoke(self, stmt: seg.Invoke) -> None:
        kernel, code = self._kernel, self._code
        callee = kernel.layout.op.callees[stmt.procedure]
        keys, starts = _keys(callee.body.results), {key: c.get() for key, c in self._tops.items()}
        if callee.alone == stmt.procedure:
            code.bind(stmt.targets, self._call(stmt, None))
        else:
            self._call_each(stmt, keys, starts)
        arrays = zip(_returned(stmt), (key for key in keys if key[0]), strict=True)
        for (size, target), key in arrays:
            code.bind([size], [self._tops[key].get() - starts[key]])
            code.places[target] = Place(kernel.stacks[key].memory, starts[key])
            if target in self._slots:
                self._slots[target].fill(code.places[target], code.scalar(size))

    def _call(self, stmt: seg.Invoke, lane: Val | None) -> list[Val]:
        free = [cell.get() for cell in self._arena.free.values()]
        kernel, tops = self._kernel, self._tops
        return kernel.call(stmt.procedure, self._code, stmt.args, lane, free, tops, kernel.ends)

    def _call_each(self, stmt: seg.Invoke, keys: Sequence[Key], starts: dict[Key, Val]) -> None:
        """Each scalar that a lane gives fills a column. An array's size makes that its offsets."""
        k, lanes = self._k, self._code.scalar(stmt.args[0])
        arrays = {var for pair in _returned(stmt) for var in pair}
        slots = [self._slots[var] for var in stmt.targets if var not in arrays]
        scalars = [number for number, key in enumerate(keys) if not key[0]]
        sized = {number - 1: key for number, key in enumerate(keys) if key[0]}
        for slot, number in zip(slots, scalars, strict=True):
            slot.resize(lanes + 1)
            if number in sized:
                slot.place.store(k.const(0), k.const(0))
        with k.count(0, lanes) as lane:
            results = self._call(stmt, lane)
            for slot, number in zip(slots, scalars, strict=True):
                if key := sized.get(number):
                    slot.place.store(lane + 1, self._tops[key].get() - starts[key])
                else:
                    slot.place.store(lane, results[number])


def _inlined(block: seg.Block, code: ScalarCode, kernel: _Kernel) -> seg.Block:
    """The block without its constant arrays, which become tables of the kernel."""
    kept: list[seg.HostStmt] = []
    for stmt in block.stmts:
        if isinstance(stmt, Stmt) and isinstance(stmt.exp, core.Constant):
            (target,) = stmt.targets
            contents = np.array([*stmt.exp.values, 0], target.prim.dtype).tobytes()
            code.places[target] = Place(kernel.team.k.table("constant", contents, target.prim))
        elif isinstance(stmt, seg.PerLane):
            kept.append(stmt)
        else:
            kept.append(seg.map_blocks(stmt, lambda inner: _inlined(inner, code, kernel)))
    return seg.Block(tuple(kept), block.results)
