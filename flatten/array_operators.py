"""Rewrites reduce, scan and hist whose operators take arrays or need kernels of their own.

Kernels combine scalars. An operator that is a `map2` trades places with the operation. Any other
becomes a loop of maps, of logarithmic length except for hist.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dpc.flatten.usage import needs_kernels
from dpc.lang import core
from dpc.lang.core import Atom, Body, Lambda, Monoid, RowShape, Stmt, Type, Var, type_of
from dpc.lang.errors import Span
from dpc.lang.prims import TRUE, Op, Prim, i64, result_prim
from dpc.lang.traverse import free_in, rebuild, substitute, transform, walk

Atoms = Sequence[Atom]
_INDEX = Type(Prim.I64)


def lower_array_operators(program: core.Program) -> core.Program:
    return transform(program, _lower)


def _lower(code: Lambda) -> Lambda:
    stmts: list[Stmt] = []
    for stmt in code.body.stmts:
        exp = rebuild(stmt.exp, lambda atom: atom, _lower)
        if isinstance(exp, core.Reduce | core.Scan | core.Hist) and not _is_scalar(exp.monoid):
            w = _Writer(stmt.span)
            results = _rewrite(w, exp, [target.type for target in stmt.targets])
            # A check that always holds is the core's way to give values new names.
            w.stmts.append(Stmt(stmt.targets, core.Check(tuple(results), TRUE, ()), stmt.span))
            stmts += _lower(Lambda((), Body(tuple(w.stmts), ()))).body.stmts
        else:
            stmts.append(replace(stmt, exp=exp))
    return Lambda(code.params, Body(tuple(stmts), code.body.results))


def _is_scalar(monoid: Monoid) -> bool:
    has_arrays = any(type_of(value).rank for value in monoid.neutral)
    return not has_arrays and not any(map(needs_kernels, walk(monoid.operator.body.stmts)))


class _Writer:
    """Appends core statements."""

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
        return self.bind(core.Size(array, axis), [_INDEX])[0]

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
        element = self.code([_INDEX], row)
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


def _rewrite(w: _Writer, exp: core.Reduce | core.Scan | core.Hist, types: list[Type]) -> Atoms:
    inner = _elementwise(exp.monoid)
    if isinstance(exp, core.Hist):
        regular = not any(any(type.ragged[exp.depth :]) for type in types)
        return _hist_by_cell(w, exp, inner) if inner and regular else _hist_in_turn(w, exp)
    if inner and not any(any(type.ragged) for type in types):
        return _by_column(w, exp, inner)
    # The operator may change the outer size of its operands.
    shapes = [(None, *w.shape(n, 1)) if type_of(n).rank else () for n in exp.monoid.neutral]
    values = w.tabulate(exp.count, shapes, lambda i: w.inline(exp.element, [i]))
    if isinstance(exp, core.Reduce):
        return _reduce_by_halving(w, exp, values, shapes)
    return _scan_by_doubling(w, exp, values, shapes)


def _elementwise(monoid: Monoid) -> Lambda | None:
    """If the operator is a map over its operands, which have equal sizes, the code that it maps."""
    params, body = monoid.operator.params, monoid.operator.body
    if not body.stmts or not isinstance(mapping := body.stmts[-1].exp, core.Tabulate):
        return None
    sizes = {s.targets[0] for s in body.stmts[:-1] if s.exp in [core.Size(p, 0) for p in params]}
    if len(sizes) < len(body.stmts) - 1 or body.results != body.stmts[-1].targets:
        return None
    index = mapping.element.params[0]
    rows = {param: Var("row", param.type.row) for param in params if param.type.rank}
    loads = {core.Index(param, index): row for param, row in rows.items()}
    stmts = [
        replace(s, exp=core.Check((loads[s.exp],), TRUE, ()))
        if isinstance(s.exp, core.Index) and s.exp in loads
        else s
        for s in mapping.element.body.stmts
    ]
    code = Lambda(tuple(rows.values()), Body(tuple(stmts), mapping.element.body.results))
    if len(rows) < len(params) or {index, *params, *sizes} & set(free_in(code.body, code.params)):
        return None
    types = [row.type for row in code.params]
    return code if list(map(type_of, code.body.results)) * 2 == types else None


def _by_column(w: _Writer, exp: core.Reduce | core.Scan, inner: Lambda) -> Atoms:
    neutral = exp.monoid.neutral
    shapes = [w.shape(value) for value in neutral]
    rows = w.tabulate(exp.count, shapes, lambda i: w.inline(exp.element, [i]))
    inner_shapes = tuple(shape[1:] for shape in shapes)

    def column(j: Var) -> Atoms:
        monoid = Monoid(inner, tuple(w.index(neutral, j)), exp.monoid.commutative)
        element = w.code([_INDEX], lambda i: w.index(rows, i, j))
        if isinstance(exp, core.Reduce):
            return w.bind(
                core.Reduce(exp.count, element, monoid), list(map(type_of, monoid.neutral))
            )
        return w.bind(
            core.Scan(exp.count, element, monoid, inner_shapes), list(map(type_of, neutral))
        )

    if isinstance(exp, core.Reduce):
        return w.tabulate(w.size(neutral[0]), inner_shapes, column)
    columns = w.tabulate(w.size(neutral[0]), [(exp.count, *s) for s in inner_shapes], column)
    return [w.bind(core.Transpose(array), [array.type])[0] for array in columns]


def _hist_by_cell(w: _Writer, exp: core.Hist, inner: Lambda) -> Atoms:
    neutral, width = exp.monoid.neutral, w.size(exp.dests[0], exp.depth)
    shapes = [()] * exp.depth + [w.shape(dest, exp.depth) for dest in exp.dests]
    writes = w.tabulate(exp.count, shapes, lambda i: w.inline(exp.element, [i]))

    def cell(position: Var) -> Atoms:
        i = w.op(Op.QUOT, position, width)
        j = w.op(Op.SUB, position, w.op(Op.MUL, i, width))
        return [*w.index(writes[: exp.depth], i), j, *w.index(writes[exp.depth :], i, j)]

    def combined() -> Atoms:
        # All columns have one operator, and so one neutral element.
        monoid = Monoid(inner, tuple(w.index(neutral, i64(0))), exp.monoid.commutative)
        count, element = w.op(Op.MUL, exp.count, width), w.code([_INDEX], cell)
        hist = core.Hist(exp.dests, count, element, exp.depth + 1, monoid)
        return w.bind(hist, [dest.type for dest in exp.dests])

    return w.branch(w.op(Op.LT, i64(0), width), combined, lambda: exp.dests)


def _hist_in_turn(w: _Writer, exp: core.Hist) -> Atoms:
    types = [dest.type for dest in exp.dests]

    def step(i: Var, *dests: Var) -> Atoms:
        parts = w.inline(exp.element, [i])
        indices, values = parts[: exp.depth], parts[exp.depth :]

        def within(slots: Atoms, rest: Atoms) -> Atoms:
            if rest:
                inside = w.op(
                    Op.AND, w.op(Op.LE, i64(0), rest[0]), w.op(Op.LT, rest[0], w.size(slots[0]))
                )
                return w.branch(
                    inside, lambda: within(w.index(slots, rest[0]), rest[1:]), lambda: dests
                )
            new = w.inline(exp.monoid.operator, [*slots, *values])
            write = w.code([_INDEX], lambda _: [*indices, *new])
            return w.bind(core.Scatter(dests, i64(1), write, exp.depth, distinct=True), types)

        return within(dests, indices)

    return w.bind(core.For(exp.count, exp.dests, w.code([_INDEX, *types], step)), types)


def _reduce_by_halving(
    w: _Writer, exp: core.Reduce, values: Atoms, shapes: list[RowShape]
) -> Atoms:
    def combine(left: Atoms, right: Atoms) -> Atoms:
        return w.inline(exp.monoid.operator, [*left, *right])

    def halve(_: Var, count: Var, *old: Var) -> Atoms:
        def pair(i: Var) -> Atoms:
            left = w.op(Op.ADD, i, i)
            right, first = w.op(Op.ADD, left, i64(1)), w.index(old, left)
            paired = w.op(Op.LT, right, count)
            return w.branch(paired, lambda: combine(first, w.index(old, right)), lambda: first)

        half = w.op(Op.QUOT, w.op(Op.ADD, count, i64(1)), i64(2))
        return [w.op(Op.LT, i64(1), half), half, *w.tabulate(half, shapes, pair)]

    _, count, *last = w.repeat([w.op(Op.LT, i64(1), exp.count), exp.count, *values], halve)
    neutral, any_left = exp.monoid.neutral, w.op(Op.LT, i64(0), count)
    return w.branch(any_left, lambda: w.index(last, i64(0)), lambda: neutral)


def _scan_by_doubling(w: _Writer, exp: core.Scan, values: Atoms, shapes: list[RowShape]) -> Atoms:
    def double(_: Var, distance: Var, *old: Var) -> Atoms:
        def extended(i: Var) -> Atoms:
            def combined() -> Atoms:
                earlier = w.index(old, w.op(Op.SUB, i, distance))
                return w.inline(exp.monoid.operator, [*earlier, *own])

            own = w.index(old, i)
            return w.branch(w.op(Op.LE, distance, i), combined, lambda: own)

        further = w.op(Op.ADD, distance, distance)
        return [w.op(Op.LT, further, exp.count), further, *w.tabulate(exp.count, shapes, extended)]

    _, _, *last = w.repeat([w.op(Op.LT, i64(1), exp.count), i64(1), *values], double)
    return w.tabulate(exp.count, exp.shapes, lambda i: w.index(last, i))
