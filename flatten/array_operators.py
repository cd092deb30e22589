"""Rewrites reduce, scan and hist whose operators take arrays or need kernels of their own.

Kernels combine scalars. An operator that is a `map2` trades places with the operation. Any other
becomes a loop of maps, of logarithmic length.
"""

from collections.abc import Sequence
from dataclasses import replace

from dpc.flatten.core_writer import INDEX, Atoms, Writer
from dpc.flatten.traits import needs_kernels
from dpc.lang import core
from dpc.lang.core import Atom, Body, Lambda, Monoid, RowShape, Stmt, Type, Var, type_of
from dpc.lang.overflow import Growth
from dpc.lang.prims import TRUE, Op, Prim, i64
from dpc.lang.traverse import free_in, rebuild, transform, variables, walk


def lower_array_operators(program: core.Program) -> core.Program:
    return transform(program, _lower)


def _lower(code: Lambda) -> Lambda:
    stmts: list[Stmt] = []
    for stmt in code.body.stmts:
        exp = rebuild(stmt.exp, lambda atom: atom, _lower)
        if isinstance(exp, core.Reduce | core.Scan | core.Hist) and not _is_scalar(exp.monoid):
            w = Writer(stmt.span)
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


def _rewrite(w: Writer, exp: core.Reduce | core.Scan | core.Hist, types: list[Type]) -> Atoms:
    inner = _elementwise(exp.monoid)
    if isinstance(exp, core.Hist):
        regular = not any(any(type.ragged[exp.depth :]) for type in types)
        return _hist_by_cell(w, exp, inner) if inner and regular else _hist_by_grouping(w, exp)
    if inner and not any(any(type.ragged) for type in types):
        return _by_column(w, exp, inner)
    count = w.op(Op.ADD, exp.count, i64(1))

    def neutral_then_elements(i: Var) -> Atoms:
        def element() -> Atoms:
            return w.inline(exp.element, [w.op(Op.SUB, i, i64(1))])

        return w.branch(w.op(Op.EQ, i, i64(0)), lambda: exp.monoid.neutral, element)

    shapes = exp.shapes if isinstance(exp, core.Scan) else _operand_shapes(w, exp.monoid.neutral)
    values = w.tabulate(count, shapes, neutral_then_elements)
    if isinstance(exp, core.Reduce):
        return w.index(_halve_to_one(w, exp.monoid.operator, count, values, shapes), i64(0))
    scanned = _scan_by_sweeps(w, exp.monoid.operator, count, values)
    return w.tabulate(exp.count, exp.shapes, lambda i: w.index(scanned, w.op(Op.ADD, i, i64(1))))


def _operand_shapes(w: Writer, neutral: Atoms) -> Sequence[RowShape]:
    """The operator may change the outer size of its operands."""
    return [(None, *w.shape(value, 1)) if type_of(value).rank else () for value in neutral]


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


def _by_column(w: Writer, exp: core.Reduce | core.Scan, inner: Lambda) -> Atoms:
    neutral = exp.monoid.neutral
    shapes = [w.shape(value) for value in neutral]
    rows = w.tabulate(exp.count, shapes, lambda i: w.inline(exp.element, [i]))
    inner_shapes = tuple(shape[1:] for shape in shapes)

    def column(j: Var) -> Atoms:
        monoid = Monoid(inner, tuple(w.index(neutral, j)), exp.monoid.commutative)
        element = w.code([INDEX], lambda i: w.index(rows, i, j))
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


def _hist_by_cell(w: Writer, exp: core.Hist, inner: Lambda) -> Atoms:
    neutral, width = exp.monoid.neutral, w.size(exp.dests[0], exp.depth)
    rows = [w.shape(dest, exp.depth) for dest in exp.dests]
    shapes: list[RowShape] = [*[()] * (exp.depth + 1), *(row[1:] for row in rows)]

    def cells(i: Var) -> Atoms:
        write = w.inline(exp.element, [i])
        indices, values = write[: exp.depth], write[exp.depth :]
        return w.tabulate(width, shapes, lambda j: [*indices, j, *w.index(values, j)])

    grids = w.tabulate(exp.count, [(width, *shape) for shape in shapes], cells)
    size = Growth(Op.MUL, exp.count, width)
    grids = w.bind(core.Check(tuple(grids), size.fits(w.op), size.message), [g.type for g in grids])
    writes = [w.bind(core.Flatten(grid), [grid.type.row])[0] for grid in grids]

    def combined() -> Atoms:
        # All columns have one operator, and so one neutral element.
        monoid = Monoid(inner, tuple(w.index(neutral, i64(0))), exp.monoid.commutative)
        count, element = w.size(writes[0]), w.code([INDEX], lambda i: w.index(writes, i))
        hist = core.Hist(exp.dests, count, element, exp.depth + 1, monoid)
        return w.bind(hist, [dest.type for dest in exp.dests])

    return w.branch(w.op(Op.LT, i64(0), width), combined, lambda: exp.dests)


def _hist_by_grouping(w: Writer, exp: core.Hist) -> Atoms:
    """Groups the elements by their first index, and then handles each group under a map."""
    shapes = [*[()] * exp.depth, *_operand_shapes(w, exp.monoid.neutral)]
    keys, *rest = w.tabulate(exp.count, shapes, lambda i: w.inline(exp.element, [i]))
    bins = w.size(exp.dests[0])
    groups = _group(w, keys, bins)

    def combined(slots: Atoms, group: Atoms) -> Atoms:
        count, types = w.size(group[0]), list(map(type_of, slots))
        element = w.code([INDEX], lambda i: w.index(rest, *w.index(group, i)))
        if exp.depth > 1:
            return w.bind(
                core.Hist(tuple(variables(slots)), count, element, exp.depth - 1, exp.monoid), types
            )
        total = w.bind(core.Reduce(count, element, exp.monoid), types)
        return w.inline(exp.monoid.operator, [*slots, *total])

    def new_bin(key: Var) -> Atoms:
        slots, group = w.index(exp.dests, key), w.index([groups], key)
        return w.branch(
            w.op(Op.LT, i64(0), w.size(group[0])), lambda: combined(slots, group), lambda: slots
        )

    return w.tabulate(bins, [w.shape(dest, 1) for dest in exp.dests], new_bin)


def _group(w: Writer, keys: Var, bins: Atom) -> Var:
    """For each bin, the positions that have its key."""

    def in_range(i: Var) -> Atoms:
        (key,) = w.index([keys], i)
        return [w.op(Op.AND, w.op(Op.LE, i64(0), key), w.op(Op.LT, key, bins)), key, i]

    kept = core.Filter(w.size(keys), w.code([INDEX], in_range), ((), ()))
    (order,) = w.bind(core.Sort(*w.bind(kept, [keys.type] * 2)), [keys.type])
    add = Monoid(w.code([INDEX] * 2, lambda a, b: [w.op(Op.ADD, a, b)]), (i64(0),), True)
    zeros = tuple(w.tabulate(bins, [()], lambda _: [i64(0)]))
    ones = w.code([INDEX], lambda i: [*w.index([keys], i), i64(1)])
    (counts,) = w.bind(core.Hist(zeros, w.size(keys), ones, 1, add), [keys.type])
    return w.bind(core.Segments(counts, order), [Type(Prim.I64, (False, True))])[0]


def _halve_to_one(
    w: Writer, operator: Lambda, count: Atom, values: Atoms, shapes: Sequence[RowShape]
) -> Atoms:
    def halve(_: Var, remaining: Var, *old: Var) -> Atoms:
        def pair(i: Var) -> Atoms:
            left = w.op(Op.ADD, i, i)
            right, first = w.op(Op.ADD, left, i64(1)), w.index(old, left)

            def combined() -> Atoms:
                return w.inline(operator, [*first, *w.index(old, right)])

            return w.branch(w.op(Op.LT, right, remaining), combined, lambda: first)

        half = w.op(Op.QUOT, w.op(Op.ADD, remaining, i64(1)), i64(2))
        return [w.op(Op.LT, i64(1), half), half, *w.tabulate(half, shapes, pair)]

    return w.repeat([w.op(Op.LT, i64(1), count), count, *values], halve)[2:]


def _scan_by_sweeps(w: Writer, operator: Lambda, count: Atom, values: Atoms) -> Atoms:
    """Brent and Kung's scan: up a tree of partial results and down again, in place."""

    def sweep(old: Atoms, distance: Atom, first: Atom) -> Atoms:
        """Combines each element `first`, and every other `distance` after, with the one before."""
        stride = w.op(Op.ADD, distance, distance)

        def write(k: Var) -> Atoms:
            i = w.op(Op.SUB, w.op(Op.ADD, first, w.op(Op.MUL, k, stride)), i64(1))
            return [
                i,
                *w.inline(operator, [*w.index(old, w.op(Op.SUB, i, distance)), *w.index(old, i)]),
            ]

        writes = w.op(Op.QUOT, w.op(Op.ADD, w.op(Op.SUB, count, first), stride), stride)
        dests = tuple(variables(old))
        return w.bind(
            core.Scatter(dests, writes, w.code([INDEX], write), 1, True), [d.type for d in dests]
        )

    def up(_: Var, distance: Var, *old: Var) -> Atoms:
        double = w.op(Op.ADD, distance, distance)
        return [w.op(Op.LT, double, count), double, *sweep(old, distance, double)]

    def down(_: Var, double: Var, *old: Var) -> Atoms:
        distance = w.op(Op.SHR, double, i64(1))
        return [
            w.op(Op.LT, i64(1), distance),
            distance,
            *sweep(old, distance, w.op(Op.ADD, double, distance)),
        ]

    several = w.op(Op.LT, i64(1), count)
    _, top, *partial = w.repeat([several, i64(1), *values], up)
    return w.repeat([several, top, *partial], down)[2:]
