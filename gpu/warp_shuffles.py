"""Keeps warp memory in the lanes' own variables, and turns its loads into shuffles.

A lane can write only its own variables, so the stores decide the *stripe*: how many neighbouring
elements one lane holds. An index that depends only on the lane is worked out for every lane, and
that table shows which shuffle a load is. Any other index, or a rotation, takes an indexed one.

All lanes must reach a shuffle, so a load moves out of divergent control flow. No store can be in
there, so it reads the same. Memory that has no stripe, or a load that cannot move, stays memory.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dpc.gpu import kernel as ir
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.traverse import bound_inside, map_nested
from dpc.gpu.uniformity import Uniformity
from dpc.lang.evaluate import Lanes, evaluate
from dpc.lang.prims import Const, Op, Prim

Table = NDArray[np.int64]  # A number for each lane.


def use_shuffles(kernel: ir.Kernel) -> ir.Kernel:
    return _Lowering(kernel).kernel() if any(m.per_warp for m in kernel.shared) else kernel


@dataclass(frozen=True, slots=True)
class _Layout:
    """Stripes are dealt to the lanes in turn. These take a Table, or a kernel's value."""

    stripe: int
    lanes: int

    def holder(self, index: Lanes) -> Lanes:
        return index // self.stripe & self.lanes - 1

    def slot(self, index: Lanes) -> Lanes:
        return index // (self.stripe * self.lanes) * self.stripe + index % self.stripe


class _Lowering:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel = kernel
        self._k = Builder(kernel.name, kernel.threads, kernel.lanes)
        self._uniformity = Uniformity(kernel)
        self._lanes: Table = np.arange(kernel.lanes)
        self._definitions: dict[ir.Operand, ir.Compute | ir.Locate] = {}
        self._stores: dict[ir.Memory, list[ir.Operand]] = defaultdict(list)
        self._tables: dict[ir.Operand, Lanes | None] = {}
        for stmt in ir.walk(kernel.body):
            if isinstance(stmt, ir.Compute | ir.Locate):
                self._definitions[stmt.target] = stmt
            elif isinstance(stmt, ir.Store) and stmt.memory.per_warp:
                self._stores[stmt.memory].append(stmt.index)
        self._layouts: dict[ir.Memory, _Layout] = {}
        self._slots: dict[ir.Memory, dict[int, Cell]] = {}

    def kernel(self) -> ir.Kernel:
        k, stuck = self._k, set(self._stuck(self._kernel.body))
        for memory, indices in self._stores.items():
            if memory not in stuck and (layout := self._layout(indices)):
                slots = [int(layout.slot(self._table(index))[0]) for index in indices]
                self._layouts[memory] = layout
                self._slots[memory] = {s: Cell(k.const(0, memory.prim)) for s in sorted(set(slots))}
        body = k.finish().body + self._rewrite(self._kernel.body)
        shared = tuple(memory for memory in self._kernel.shared if memory not in self._layouts)
        return replace(self._kernel, shared=shared, body=body)

    # Analysis

    def _table(self, index: ir.Operand) -> Lanes | None:
        """The value in each lane, if nothing else decides it."""
        if index not in self._tables:
            table = None
            match self._definitions.get(index, index):
                case Const(value, prim):
                    table = np.full(len(self._lanes), value, prim.dtype)
                case ir.Locate(target, ir.Coordinate.LANE):
                    table = self._lanes.astype(target.prim.dtype)
                case ir.Compute(target, op, args):
                    tables = [self._table(arg) for arg in args]
                    if all(part is not None for part in tables):
                        table = evaluate(op, target.prim, *tables)
            self._tables[index] = table
        return self._tables[index]

    def _layout(self, indices: Sequence[ir.Operand]) -> _Layout | None:
        """One in which each store is to the lane's own variables, and to the same in all lanes."""
        tables = [table for table in map(self._table, indices) if table is not None]
        if len(tables) < len(indices):
            return None
        layout = _Layout(int(np.diff(tables[0]).max(initial=1)), len(self._lanes))
        own = all((layout.holder(table) == self._lanes).all() for table in tables)
        return layout if own and not any(np.ptp(layout.slot(table)) for table in tables) else None

    def _diverges(self, stmt: ir.Stmt) -> bool:
        if isinstance(stmt, ir.If | ir.Loop):
            return not self._uniformity.uniform(stmt.condition)
        return isinstance(stmt, ir.Attempt) and ir.may_fail(stmt.body)

    def _stuck(self, code: ir.Code) -> Iterator[ir.Memory]:
        """The memory of each load whose index can be known only inside divergent control flow."""
        for stmt in filter(ir.nested_code, code):
            if not self._diverges(stmt):
                yield from self._stuck(ir.nested_code(stmt))
            elif loads := _warp_loads(stmt):
                inner = bound_inside((stmt,))
                yield from (load.memory for load in loads if not self._can_move(load.index, inner))

    def _can_move(self, operand: ir.Operand, inner: Container[object]) -> bool:
        definition = self._definitions.get(operand)
        if operand not in inner or isinstance(definition, ir.Locate):
            return True
        return definition is not None and all(self._can_move(a, inner) for a in definition.args)

    # Rewriting

    def _rewrite(self, code: ir.Code) -> ir.Code:
        with self._k.nested() as result:
            for stmt in code:
                if isinstance(stmt, ir.Store) and stmt.memory in self._layouts:
                    slot = self._layouts[stmt.memory].slot(self._table(stmt.index))[0]
                    self._slots[stmt.memory][slot].set(Val(self._k, stmt.value))
                elif isinstance(stmt, ir.Load) and stmt.memory in self._layouts:
                    self._load(stmt, set())
                elif self._diverges(stmt):
                    self._hoist(stmt)
                else:
                    self._k.emit(map_nested(stmt, self._rewrite))
        return tuple(result)

    def _hoist(self, divergent: ir.Stmt) -> None:
        def without_loads(code: ir.Code) -> ir.Code:
            rest = (s for s in code if not (isinstance(s, ir.Load) and s.memory in self._layouts))
            return tuple(map_nested(stmt, without_loads) for stmt in rest)

        if loads := [load for load in _warp_loads(divergent) if load.memory in self._layouts]:
            inner = bound_inside((divergent,))
            for load in loads:
                self._load(load, inner)
            divergent = map_nested(divergent, without_loads)
        self._k.emit(divergent)

    def _recomputed(self, operand: ir.Operand, inner: Container[object]) -> Val:
        if operand not in inner:
            return Val(self._k, operand)
        definition = self._definitions[operand]
        if isinstance(definition, ir.Locate):
            return self._k.locate(definition.coordinate, operand.prim)
        args = [self._recomputed(arg, inner) for arg in definition.args]
        return self._k.compute(definition.op, *args, result=operand.prim)

    def _load(self, load: ir.Load, inner: Container[object]) -> None:
        """Shuffles each slot that some lane may want, and lets each lane pick its own."""
        k, layout, table = self._k, self._layouts[load.memory], self._table(load.index)
        result = None
        for slot, cell in self._slots[load.memory].items():
            route = None
            if table is not None:
                # A lane whose index is out of bounds is not running, so it may get anything.
                readers = (layout.slot(table) == slot) & (table >= 0) & (table < load.memory.size)
                if not readers.any():
                    continue
                route = _route(self._lanes[readers], layout.holder(table)[readers])
            if route:
                value = k.shuffle(route[0], cell.get(), route[1])
            else:
                holder = layout.holder(self._recomputed(load.index, inner))
                value = k.shuffle(ir.Route.INDEX, cell.get(), holder.cast(Prim.I32))
            if result is not None:
                wanted = layout.slot(self._recomputed(load.index, inner)).equals(slot)
                value = wanted.choose(value, result)
            result = value
        loaded = Const(0, load.target.prim) if result is None else result.operand
        k.emit(ir.Compute(load.target, Op.CAST, (loaded,)))


def _route(readers: Table, holders: Table) -> tuple[ir.Route, int] | None:
    """A shuffle by a constant that gives each reader its holder's value, if there is one."""
    amounts = {
        ir.Route.INDEX: holders,
        ir.Route.UP: readers - holders,
        ir.Route.DOWN: holders - readers,
        ir.Route.XOR: readers ^ holders,
    }
    for route, amount in amounts.items():
        if amount[0] >= 0 and (amount == amount[0]).all():
            return route, int(amount[0])
    return None


def _warp_loads(stmt: ir.Stmt) -> list[ir.Load]:
    return [s for s in ir.walk((stmt,)) if isinstance(s, ir.Load) and s.memory.per_warp]
