"""Writes core statements, for passes that make new code."""

from collections.abc import Callable, Sequence

from dpc.lang import core
from dpc.lang.core import Atom, Body, Lambda, RowShape, Stmt, Type, Var, type_of
from dpc.lang.errors import Span
from dpc.lang.prims import Op, Prim, result_prim
from dpc.lang.traverse import substitute

Atoms = Sequence[Atom]
INDEX = Type(Prim.I64)


class Writer:
    def __init__(self, span: Span) -> None:
        self.stmts: list[Stmt] = []
        self._span = span

    def bind(self, exp: core.Exp, types: Sequence[Type]) -> list[Var]:
        targets = [Var("t", type) for type in types]
        self.stmts.append(Stmt(tuple(targets), exp, self._span))
        return targets

    def op(self, op: Op, *args: Atom) -> Var:
        prim = result_prim(op, tuple(arg.prim for arg in args))
        return self.bind(core.Apply(op, args), [Type(prim)])[0]

    def size(self, array: Atom, axis: int = 0) -> Var:
        assert isinstance(array, Var)
        return self.bind(core.Size(array, axis), [INDEX])[0]

    def index(self, arrays: Atoms, *indices: Atom) -> list[Atom]:
        for at in indices:
            variables = [array for array in arrays if isinstance(array, Var)]
            arrays = [self.bind(core.Index(array, at), [array.type.row])[0] for array in variables]
        return list(arrays)

    def inline(self, code: Lambda, args: Atoms) -> list[Atom]:
        body = substitute(code.body, dict(zip(code.params, args, strict=True)))
        self.stmts += body.stmts
        return list(body.results)

    def code(self, types: Sequence[Type], make: Callable[..., Atoms]) -> Lambda:
        params, outer, self.stmts = tuple(Var("x", type) for type in types), self.stmts, []
        results = tuple(make(*params))
        body, self.stmts = Body(tuple(self.stmts), results), outer
        return Lambda(params, body)

    def branch(
        self, condition: Atom, then: Callable[[], Atoms], otherwise: Callable[[], Atoms]
    ) -> list[Var]:
        first, second = self.code([], then).body, self.code([], otherwise).body
        return self.bind(core.If(condition, first, second), list(map(type_of, first.results)))

    def tabulate(
        self, count: Atom, shapes: Sequence[RowShape], row: Callable[[Var], Atoms]
    ) -> list[Var]:
        element = self.code([INDEX], row)
        prims = [result.prim for result in element.body.results]
        types = [
            Type(p, (False, *(n is None for n in s))) for p, s in zip(prims, shapes, strict=True)
        ]
        return self.bind(core.Tabulate(count, element, tuple(shapes)), types)

    def repeat(self, state: Atoms, step: Callable[..., Atoms]) -> list[Var]:
        types = list(map(type_of, state))
        return self.bind(core.While(tuple(state), self.code(types, step)), types)

    def shape(self, value: Atom, skip: int = 0) -> RowShape:
        ragged = list(enumerate(type_of(value).ragged))[skip:]
        return tuple(None if is_ragged else self.size(value, axis) for axis, is_ragged in ragged)
