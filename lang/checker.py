"""Checks the scoping and the types of the core IR."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import assert_never

from dpc.lang import core
from dpc.lang.core import Atom, Body, Lambda, RowShape, Stmt, Type, Var, type_of
from dpc.lang.errors import InvalidIR
from dpc.lang.prims import Op, Prim, result_prim, well_typed
from dpc.lang.signature import ValueType, leaves
from dpc.lang.traverse import operands, variables

INDEX = Type(Prim.I64)
FLAG = Type(Prim.BOOL)
Types = tuple[Type, ...]


def check(program: core.Program) -> None:
    for function in program.functions.values():
        params = types_of(function.code.params)
        same(Checker(program.functions).code(function.code, params), function.returns)
    signature = program.signature
    params = tuple(leaf for param in signature.params for leaf in _leaf_types(param.type))
    same(Checker(program.functions).code(program.main, params), _leaf_types(signature.result))


def _leaf_types(type: ValueType) -> Types:
    return tuple(Type(prim, tuple(axis.ragged for axis in axes)) for prim, axes in leaves(type))


def types_of(atoms: Iterable[Atom]) -> Types:
    return tuple(map(type_of, atoms))


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidIR(problem)


def same(found: Sequence[Type], expected: Sequence[Type]) -> None:
    if tuple(found) != tuple(expected):
        wrong, right = (", ".join(map(str, types)) for types in (found, expected))
        raise InvalidIR(f"expected ({right}), found ({wrong})")


def are_indices(*atoms: Atom) -> None:
    same(types_of(atoms), (INDEX,) * len(atoms))


class Checker:
    def __init__(self, functions: Mapping[str, core.Function]) -> None:
        self._functions = functions
        self._visible: dict[Var, None] = {}
        self._bound: set[Var] = set()

    @contextmanager
    def scope(self) -> Iterator[None]:
        size = len(self._visible)
        yield
        while len(self._visible) > size:
            self._visible.popitem()

    def bind(self, new: Iterable[Var]) -> None:
        for var in new:
            require(var not in self._bound, f"{var.name} is bound twice")
            require(not any(var.type.ragged[:1]), f"{var.name} has a ragged outer dimension")
            self._bound.add(var)
            self._visible[var] = None

    def use(self, atoms: Iterable[object]) -> None:
        for var in variables(atoms):
            require(var in self._visible, f"{var.name} is not in scope")

    def code(self, code: Lambda, params: Sequence[Type]) -> Types:
        same(types_of(code.params), params)
        with self.scope():
            self.bind(code.params)
            return self.body(code.body)

    def body(self, body: Body) -> Types:
        with self.scope():
            for stmt in body.stmts:
                self.stmt(stmt)
            self.use(body.results)
        return types_of(body.results)

    def stmt(self, stmt: Stmt) -> None:
        try:
            self.use(operands(stmt.exp))
            same(types_of(stmt.targets), self._exp(stmt.exp, stmt.targets))
            self.bind(stmt.targets)
        except InvalidIR as error:
            error.add_note(f"in {type(stmt.exp).__name__} at {stmt.span}")
            raise

    def monoid(self, monoid: core.Monoid, values: Types) -> Types:
        same(types_of(monoid.neutral), values)
        same(self.code(monoid.operator, values * 2), values)
        return values

    def _exp(self, exp: core.Exp, targets: tuple[Var, ...]) -> Types:
        match exp:
            case core.Apply(op, args):
                require(not any(type.rank for type in types_of(args)), "arithmetic on an array")
                prims = tuple(arg.prim for arg in args)
                prim = targets[0].prim if op in (Op.CAST, Op.BITCAST) else result_prim(op, prims)
                require(well_typed(op, prims, prim), f"{op} does not take {prims}")
                return (Type(prim),)
            case core.Check(values, condition, message):
                same([type_of(condition)], [FLAG])
                shown = [type_of(part) for part in message if not isinstance(part, str)]
                require(len(shown) <= 8, "a message shows too many values")
                require(all(t.prim.is_integer and not t.rank for t in shown), "not an integer")
                return types_of(values)
            case core.If(condition, then, otherwise):
                same([type_of(condition)], [FLAG])
                results = self.body(then)
                same(self.body(otherwise), results)
                return results
            case core.For(count, initial, step):
                require(count.prim.is_integer, "a loop counts in integers")
                same(self.code(step, types_of((count, *initial))), types_of(initial))
                return types_of(initial)
            case core.While(initial, step):
                same(types_of(initial[:1]), [FLAG])
                same(self.code(step, types_of(initial)), types_of(initial))
                return types_of(initial)
            case core.Call(name, args):
                require(name in self._functions, f"{name} is not defined")
                same(types_of(args), types_of(self._functions[name].code.params))
                return self._functions[name].returns
            case core.Constant():
                return (Type(targets[0].prim, (False,)),)
            case core.Stack(rows, shape):
                row = targets[0].type.row
                require(all(_rank_and_prim(type_of(r)) == _rank_and_prim(row) for r in rows), "row")
                return _arrays([row], [shape])
            case core.Size() | core.Index() | core.Slice() | core.Transpose():
                return (_view(exp),)
            case core.Flatten(array):
                require(array.type.rank > 1, "nothing to flatten")
                return (array.type.row,)
            case core.Segments(lengths, array):
                same([lengths.type], [Type(Prim.I64, (False,))])
                return (Type(array.prim, (False, True, *array.type.ragged[1:])),)
            case core.Sort(keys, values):
                require(keys.type.rank == values.type.rank == 1, "sorting takes one dimension")
                return (values.type,)
            case core.Concat(first, second):
                same([second.type], [first.type])
                return (first.type,)
            case _:
                return self._parallel(exp)

    def _parallel(self, exp: core.Parallel) -> Types:
        are_indices(exp.count)
        values = self.code(exp.element, [INDEX])
        match exp:
            case core.Tabulate():
                return _arrays(values, exp.shapes)
            case core.Filter():
                same(values[:1], [FLAG])
                return _arrays(values[1:], exp.shapes)
            case core.Reduce():
                return self.monoid(exp.monoid, values)
            case core.Scan():
                return _arrays(self.monoid(exp.monoid, values), exp.shapes)
            case core.Scatter() | core.Hist():
                slots = types_of(exp.dests)
                for _ in range(exp.depth):
                    require(all(slot.rank for slot in slots), "too many indices")
                    slots = tuple(slot.row for slot in slots)
                same(values, (INDEX,) * exp.depth + slots)
                if isinstance(exp, core.Hist):
                    self.monoid(exp.monoid, slots)
                return types_of(exp.dests)
            case _:
                assert_never(exp)


def _rank_and_prim(type: Type) -> tuple[int, Prim]:
    return type.rank, type.prim


def _view(exp: core.Size | core.Index | core.Slice | core.Transpose) -> Type:
    type = exp.array.type
    require(type.rank, "not an array")
    match exp:
        case core.Size(_, axis):
            require(axis < type.rank and not type.ragged[axis], "no such regular dimension")
            return INDEX
        case core.Index(_, index):
            are_indices(index)
            return type.row
        case core.Slice(_, start, count, stride):
            are_indices(start, count, stride)
        case core.Transpose():
            require(type.ragged[:2] == (False, False), "needs two regular dimensions")
    return type


def _arrays(rows: Sequence[Type], shapes: Sequence[RowShape]) -> Types:
    require([row.rank for row in rows] == [len(shape) for shape in shapes], "wrong row shapes")
    are_indices(*(size for shape in shapes for size in shape if size is not None))
    return tuple(
        Type(row.prim, (False, *(size is None for size in shape)))
        for row, shape in zip(rows, shapes, strict=True)
    )
