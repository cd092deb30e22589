"""Checks the scoping and the types of the segmented IR."""

from collections.abc import Sequence

from dpc.flatten import segmented as seg
from dpc.lang import core
from dpc.lang.checker import FLAG, INDEX, Checker, Types, are_indices, require, same, types_of
from dpc.lang.core import Stmt, Type, Var
from dpc.lang.traverse import variables, walk

_ON_HOST = (core.Apply, core.Check, core.If, core.Index)
_IN_KERNEL = (*_ON_HOST, core.For, core.While)
_NOT_IN_LANE = (seg.Invoke, seg.PerLane, seg.Sort, seg.RowChain)


def check(program: seg.HostProgram) -> None:
    for procedure in (*program.procedures.values(), program.main):
        _HostChecker(program).block(procedure.body, procedure.params)


def _buffers_of(scalars: Types) -> Types:
    return tuple(Type(scalar.prim, (False,)) for scalar in scalars)


def _is_scalar_code(stmts: Sequence[Stmt], allowed: tuple[type, ...]) -> None:
    for stmt in walk(stmts):
        require(isinstance(stmt.exp, allowed), f"{type(stmt.exp).__name__} is not scalar code here")
        require(not any(target.type.rank for target in stmt.targets), "scalar code gives an array")


class _HostChecker(Checker):
    def __init__(self, program: seg.HostProgram) -> None:
        super().__init__({})
        self._procedures = program.procedures

    def block(self, block: seg.Block, params: Sequence[Var] = ()) -> Types:
        with self.scope():
            self.bind(params)
            for stmt in block.stmts:
                self._host_stmt(stmt)
            self.use(block.results)
        return types_of(block.results)

    def _host_stmt(self, stmt: seg.HostStmt) -> None:
        self.use(seg.needed_by(stmt))
        made = types_of(seg.defined_by(stmt))
        require(all(type.rank <= 1 for type in made), "a buffer has one dimension")
        match stmt:
            case Stmt():
                if not isinstance(stmt.exp, core.Constant):
                    _is_scalar_code([stmt], _ON_HOST)
                return self.stmt(stmt)
            case seg.Allocate(_, count):
                are_indices(count)
            case seg.Branch(_, condition, then, otherwise):
                same(types_of([condition]), [FLAG])
                same(self.block(then), made)
                same(self.block(otherwise), made)
            case seg.Repeat(_, initial, params, step):
                same(made[:1], [FLAG])
                for state in (types_of(initial), types_of(params), self.block(step, params)):
                    same(state, made)
            case seg.Invoke(_, name, args):
                same(types_of(args), types_of(self._procedures[name].params))
                same(made, types_of(self._procedures[name].body.results))
            case seg.PerLane(done, outputs, counts, count, lane, body):
                are_indices(count, lane, *counts)
                require(
                    not any(isinstance(s, _NOT_IN_LANE) for s in seg.walk(body)),
                    "a lane cannot run this",
                )
                self.bind([done, *outputs])
                return same(self.block(body, [lane]), types_of(outputs))
            case seg.SegOp():
                self._operation(stmt)
            case seg.Sort(_, _, values):
                same(made, [values.type])
            case seg.RowChain(ops):
                for op in ops:
                    self._host_stmt(op)
                return
        self.bind(seg.defined_by(stmt))

    def _operation(self, op: seg.SegOp) -> None:
        space, action = op.space, op.action
        are_indices(space.total, space.row_count, space.row, space.position)
        _is_scalar_code(op.per_row + op.per_element, _IN_KERNEL)
        with self.scope():
            for index, stmts in (space.row, op.per_row), (space.position, op.per_element):
                self.bind([index])
                for stmt in stmts:
                    self.stmt(stmt)
            self.use(variables(op.element_results))
        for save in op.saves:
            same([save.output.type], _buffers_of(types_of([save.value])))
        if action is None:
            return
        same(types_of(action.outputs), _buffers_of(types_of(action.values)))
        if isinstance(action, seg.SegRed | seg.SegScan | seg.SegHist):
            _is_scalar_code(action.monoid.operator.body.stmts, _IN_KERNEL)
            self.monoid(action.monoid, types_of(action.values))
        if op.product:
            self._product(op.product, types_of(action.values))
        if isinstance(action, seg.SegPartition):
            same(types_of([action.keep, action.index, action.bins]), [FLAG, INDEX, INDEX])
        elif isinstance(action, seg.SegScatter | seg.SegHist):
            same(types_of([action.keep, action.index]), [FLAG, INDEX])
            same(types_of(action.dests), types_of(action.outputs))
            require(isinstance(action, seg.SegHist) or len(action.values) == 1, "a torn scatter")
        else:
            require(space.rows or not action.segmented, "a flat space has no segments")

    def _product(self, product: seg.Product, values: Types) -> None:
        are_indices(*product.indices, *product.counts)
        with self.scope():
            self.bind(product.indices)
            same(self.body(product.code), values)
