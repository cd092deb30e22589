"""Each GPU schedule against NumPy, on lengths either side of a warp, a block and a tile."""

from itertools import pairwise, product

import numpy as np
import pytest
from gpu_support import Operation, buffer, monoid, outputs_for, part, scalar, simple
from numpy.testing import assert_array_equal as assert_equal

from dpc.flatten.segmented import SegFilter, SegHist, SegRed, SegScan, SegScatter
from dpc.lang.errors import CompileError, RunError
from dpc.lang.prims import TRUE, Const, Op, Prim, i64

pytestmark = pytest.mark.parametrize("backend", ["sim", "cuda"], indirect=True)

KINDS = ["flat", "regular", "looping", "ragged"]
EDGES = [0, 1, 31, 32, 33, 255, 256, 257, 2040, 2041, 2047, 2048, 2049, 4097]
MANY_TILES = 110_000  # More than one wave of the simulator, and more than a bounded grid.


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def spaces(kind, rng):
    """The row lengths to try."""
    if kind == "flat":
        return [[length] for length in [*EDGES, MANY_TILES]]
    if kind != "ragged":
        shapes = [(0, 3), (3, 0), (5000, 0), (1, 1), (2049, 1), (700, 3), (9, 256), (3, 2047)]
        return [[width] * count for count, width in [*shapes, (2, 2048), (3, 30_001)]]
    return [
        [],
        [0],
        [0] * 9000,
        [3, 0, 2, 0, 0],
        [200, 0, 57, 255],
        EDGES,
        [*EDGES[::-1], *[0] * 20_000],
        [5, *[0] * 17_000, 2500, *[0] * 9000, 1],
        [0, 2, MANY_TILES, 0, 1],
        rng.poisson(4, 3000),
        (rng.pareto(1.2, 3000) * 3).astype(int).clip(max=9000),
    ]


def cut(values, lengths, segmented=True):
    bounds = np.cumsum([0, *lengths]) if segmented else [0, len(values)]
    return [values[start:stop] for start, stop in pairwise(bounds)]


def row_of(lengths):
    return np.repeat(np.arange(len(lengths)), lengths)


def column_of(lengths):
    return np.concatenate([[], *map(np.arange, lengths)])


def joining():
    """Joins (first, end, row) intervals, and fails unless they touch and are of one row.

    So it finds any operand that is out of order, repeated, missing, garbage or from another row.
    """

    def join(code, first, middle, row, next_first, end, next_row):
        left, right = code.apply(Op.LT, first, 0), code.apply(Op.LT, next_first, 0)
        touch = code.apply(Op.EQ, middle, next_first), code.apply(Op.EQ, row, next_row)
        fine = code.apply(Op.OR, code.apply(Op.OR, left, right), code.apply(Op.AND, *touch))
        code.check(fine, "gap between ", middle, " and ", next_first)
        choices = (left, next_first, first), (right, middle, end), (left, next_row, row)
        return [code.apply(Op.SELECT, *choice) for choice in choices]

    return monoid([Const(-1, Prim.I32), Const(-1, Prim.I32), Const(0, Prim.U16)], join)


def intervals(o, segmented):
    first = o.per_element.apply(Op.CAST, o.position, to=Prim.I32)
    row = o.per_row.apply(Op.CAST, o.row, to=Prim.U16) if segmented else Const(0, Prim.U16)
    return first, o.per_element.apply(Op.ADD, first, 1), row


@pytest.mark.parametrize("kind", KINDS)
def test_map_knows_each_element_s_row_and_column(device, rng, kind):
    o = Operation(kind)
    xs, x = o.element_of(Prim.I16)
    o.finish(saves=[o.row, o.column(), x])
    for lengths in spaces(kind, rng):
        data = rng.integers(-99, 99, sum(lengths))
        rows, columns, copy = o.run(device, lengths, {xs: data})
        assert_equal(rows, row_of(lengths))
        assert_equal(columns, column_of(lengths))
        assert_equal(copy, data)


@pytest.mark.parametrize("segmented", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_sum_with_a_save(device, rng, kind, segmented):
    o = Operation(kind)
    xs, x = o.element_of(Prim.F32)
    o.finish(SegRed(outputs_for(x), (x,), simple(Op.ADD, Prim.F32), segmented), [x])
    for lengths in spaces(kind, rng):
        data = rng.integers(-9, 9, sum(lengths))
        saved, sums = o.run(device, lengths, {xs: data})
        assert_equal(saved, data)
        assert_equal(sums, [row.sum() for row in cut(data, lengths, segmented)])


ORDERED = [("flat", False), ("regular", True), ("ragged", True), ("ragged", False)]


@pytest.mark.parametrize(("kind", "segmented"), ORDERED)
def test_reduce_combines_only_neighbours_of_one_row(device, rng, kind, segmented):
    o = Operation(kind)
    values = intervals(o, segmented)
    o.column()  # Makes the kernel walk the rows even where it is not segmented.
    o.finish(SegRed(outputs_for(*values), values, joining(), segmented))
    for lengths in spaces(kind, rng):
        firsts, ends, _ = o.run(device, lengths, {})
        rows = cut(np.arange(sum(lengths)), lengths, segmented)
        assert_equal(firsts, [row[0] if len(row) else -1 for row in rows])
        assert_equal(ends, [row[-1] + 1 if len(row) else -1 for row in rows])


@pytest.mark.parametrize(("kind", "segmented"), ORDERED)
def test_scan_combines_only_neighbours_of_one_row(device, rng, kind, segmented):
    o = Operation(kind)
    values = intervals(o, segmented)
    o.column()
    o.finish(SegScan(outputs_for(*values), values, joining(), segmented, exclusive=False))
    for lengths in spaces(kind, rng):
        firsts, ends, _ = o.run(device, lengths, {})
        positions = np.arange(sum(lengths))
        assert_equal(firsts, (positions - column_of(lengths)) * segmented)
        assert_equal(ends, positions + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_exclusive_scan(device, rng, kind):
    o = Operation(kind)
    x = o.column()
    o.finish(SegScan(outputs_for(x), (x,), simple(Op.ADD, Prim.I64), False, exclusive=True))
    for lengths in spaces(kind, rng):
        assert_equal(o.run(device, lengths, {})[0], np.cumsum([0, *column_of(lengths)]))


@pytest.mark.parametrize("segmented", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_filter(device, rng, kind, segmented):
    o = Operation(kind)
    xs, x = o.element_of(Prim.F32)
    keep, values = o.per_element.apply(Op.LT, x, 0), (x, o.position if segmented else o.row)
    o.finish(SegFilter(outputs_for(*values), values, keep, buffer(Prim.I64), segmented))
    for number, lengths in enumerate(spaces(kind, rng)):
        data = rng.integers(-9, 9, sum(lengths)) + [0, -9, 0, 9][number % 4]
        offsets, kept, places = o.run(device, lengths, {xs: data})
        counts = [(row < 0).sum() for row in cut(data, lengths, segmented)]
        assert_equal(offsets, np.cumsum([0, *counts]))
        assert_equal(kept[: offsets[-1]], data[data < 0])
        expected = np.arange(len(data)) if segmented else row_of(lengths)
        assert_equal(places[: offsets[-1]], expected[data < 0])


def test_every_type_goes_through_shuffles_and_look_back(device, rng):
    for prims in list(Prim)[:5], list(Prim)[5:]:
        o = Operation("ragged")
        arrays, values = zip(*map(o.element_of, prims), strict=True)
        ops = [Op.XOR if prim is Prim.BOOL else Op.ADD for prim in prims]

        def add(code, *operands, ops=ops):
            return [code.apply(op, *operands[at :: len(ops)]) for at, op in enumerate(ops)]

        adding = monoid([Const(0, prim) for prim in prims], add)
        o.finish(SegScan(outputs_for(*values), values, adding, segmented=True, exclusive=False))
        lengths = [40, 0, 5000, 3]
        given = {xs: rng.integers(-2, 2, sum(lengths)).astype(xs.prim.dtype) for xs in arrays}
        for found, data in zip(o.run(device, lengths, given), given.values(), strict=True):
            step = np.logical_xor if data.dtype == bool else np.add
            rows = [step.accumulate(row, dtype=data.dtype) for row in cut(data, lengths)]
            assert_equal(found, np.concatenate(rows))


def test_a_tuple_too_wide_for_a_full_block(device):
    o = Operation("ragged")
    values = tuple(o.per_element.apply(Op.MUL, o.position, factor) for factor in range(20))

    def add(code, *operands):
        return [code.apply(Op.ADD, *operands[at::20]) for at in range(20)]

    o.finish(SegRed(outputs_for(*values), values, monoid([i64(0)] * 20, add), segmented=True))
    lengths = [3, 0, 700, 1]
    sums = [row.sum() for row in cut(np.arange(704), lengths)]
    assert_equal(o.run(device, lengths, {}), np.outer(range(20), sums))


def test_a_tuple_too_wide_for_one_warp_is_an_error(device):
    o = Operation("flat")
    values = (o.position,) * 200
    o.finish(SegFilter(outputs_for(*values), values, TRUE, buffer(Prim.I64), segmented=False))
    with pytest.raises(CompileError, match="more than 1 KB"):
        device.launcher(o.op)


def test_a_reduction_by_more_blocks_than_a_block_has_threads(device, monkeypatch):
    monkeypatch.setattr(device, "multiprocessors", 600)
    o = Operation("ragged")
    values = intervals(o, segmented=True)
    o.finish(SegRed(outputs_for(*values), values, joining(), segmented=True))
    firsts, ends, _ = o.run(device, [40_000, 50_000, 0, 7], {})
    assert_equal([firsts, ends], [[0, 40_000, -1, 90_000], [40_000, 90_000, -1, 90_007]])


def test_a_view_may_start_anywhere(device):
    o = Operation("flat")
    xs, x = o.element_of(Prim.I32)
    o.finish(saves=[x])
    whole = device.upload(np.arange(5000, dtype=np.int32))
    for start in range(5):
        (copy,) = o.run(device, [4500], {xs: part(whole, start, 4500)})
        assert_equal(copy, np.arange(4500) + start)


def test_a_float_sum_repeats_exactly(device, rng):
    o = Operation("ragged")
    xs, x = o.element_of(Prim.F32)
    o.finish(SegRed(outputs_for(x), (x,), simple(Op.ADD, Prim.F32), segmented=True))
    lengths, data = [5, 30_000, 9], rng.normal(size=30_014)
    first, second = (o.run(device, lengths, {xs: data})[0] for _ in range(2))
    assert first.tobytes() == second.tobytes()
    assert first == pytest.approx([row.sum() for row in cut(data, lengths)], abs=1e-2)


def keyed(o, width):
    """Keys that are dropped if they are negative, and a value of each type in `width`."""
    keys, key = o.element_of(Prim.I64)
    keep = o.per_element.apply(Op.LE, i64(0), key)
    count = o.per_element.apply(Op.AND, o.position, 63)
    values = tuple(o.per_element.apply(Op.CAST, count, to=prim) for prim in width)
    return keys, (outputs_for(*values), values, keep, key, outputs_for(*values))


@pytest.mark.parametrize("prims", [[Prim.I8], [Prim.F64]])
@pytest.mark.parametrize("kind", ["flat", "ragged"])
def test_scatter_writes_one_whole_value_to_each_index(device, rng, kind, prims):
    o = Operation(kind)
    keys, parts = keyed(o, prims)
    o.finish(SegScatter(*parts), [o.row])
    for lengths in spaces(kind, rng)[::2]:
        data = rng.integers(-50, 900, sum(lengths))
        given = {keys: data} | {output: np.full(1000, 99) for output in parts[0]}
        rows, first = o.run(device, lengths, given)
        assert_equal(rows, row_of(lengths))
        assert_equal(np.flatnonzero(first != 99), np.unique(data[data >= 0]))
        offered = set(zip(data, np.arange(len(data)) & 63, strict=True))
        assert all(pair in offered for pair in enumerate(first) if pair[1] != 99)


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param([(Op.ADD, Prim.I32)], id="atomic"),
        pytest.param([(Op.ADD, Prim.F32), (Op.MAX, Prim.U64), (Op.ADD, Prim.F64)], id="atomics"),
        pytest.param([(Op.MAX, Prim.F32)], id="swap"),
        pytest.param([(Op.ADD, Prim.U8)], id="swap-byte"),
        pytest.param([(Op.ADD, Prim.I16), (Op.MAX, Prim.F64), (Op.ADD, Prim.U8)], id="locks"),
    ],
)
def test_histogram(device, rng, columns):
    o, bins = Operation("flat"), scalar(Prim.I64)
    keys, parts = keyed(o, [prim for _, prim in columns])

    def combine(code, *operands):
        return [code.apply(op, *operands[at :: len(columns)]) for at, (op, _) in enumerate(columns)]

    o.finish(SegHist(*parts, bins, monoid([Const(0, prim) for _, prim in columns], combine, True)))
    sizes = (0, 9), (3, 0), (1, 300), (7, 33), (61, 4097), (1500, 9000), (40_000, 4097)
    for (count, total), hot in [*product(sizes, [0]), *product(sizes[-2:], [0.3, 1])]:
        data = np.where(rng.random(total) < hot, count // 2, rng.integers(-1, count, total))
        given = {keys: data, bins: count} | {output: np.full(count, 5) for output in parts[0]}
        for found, (op, prim) in zip(o.run(device, [total], given), columns, strict=True):
            expected, values = np.full(count, 5, prim.dtype), np.arange(total) & 63
            step = np.add if op is Op.ADD else np.maximum
            step.at(expected, data[data >= 0], values[data >= 0].astype(prim.dtype))
            assert_equal(found, expected)


@pytest.mark.parametrize("kind", ["regular", "ragged"])
def test_histogram_of_rows(device, rng, kind):
    o, one = Operation(kind), Const(1, Prim.I32)
    (counts,), adding = outputs_for(one), simple(Op.ADD, Prim.I32)
    o.finish(SegHist((counts,), (one,), TRUE, o.row, outputs_for(one), o.count, adding))
    for lengths in spaces(kind, rng)[:-3]:
        assert_equal(o.run(device, lengths, {counts: np.zeros(len(lengths))})[0], lengths)


@pytest.mark.parametrize("kind", KINDS)
def test_the_check_of_a_row_runs_even_if_the_row_is_empty(device, kind):
    o, bad = Operation(kind), scalar(Prim.I64)
    o.per_row.check(o.per_row.apply(Op.NE, o.row, bad), "row ", o.row, " is bad")
    o.finish(saves=[o.position])
    cases = {"flat": [[0], [700]], "ragged": [[900, 0, 0]]}
    for lengths in cases.get(kind, [[0] * 3000, [2] * 3000]):
        for row in 0, len(lengths) - 1:
            with pytest.raises(RunError, match=f"row {row} is bad"):
                o.run(device, lengths, {bad: row})
        assert_equal(o.run(device, lengths, {bad: len(lengths)})[0], np.arange(sum(lengths)))
    if kind != "flat":
        assert o.run(device, [], {bad: 0})[0].size == 0


@pytest.mark.parametrize("kind", KINDS)
def test_no_element_runs_in_a_row_that_has_failed(device, kind):
    o, xs = Operation(kind), buffer(Prim.I32)
    o.per_row.check(o.per_row.apply(Op.LT, o.row, 0), "no row may run")
    o.finish(saves=[o.per_element.load(xs, o.per_element.apply(Op.MUL, o.position, 1 << 20))])
    with pytest.raises(RunError, match="no row may run"):
        o.run(device, [3000] if kind == "flat" else [1000] * 3, {xs: np.zeros(1)})


@pytest.mark.parametrize("action", ["reduce", "scan", "swap", "locks"])
def test_a_failing_operator_hangs_nothing_and_the_next_call_works(device, action):
    o = Operation("ragged")
    xs, x = o.element_of(Prim.I64)
    values = (x, x) if action == "locks" else (x,)

    def add(code, *operands):
        code.check(code.apply(Op.LE, i64(0), operands[-1]), "cannot add ", operands[-1])
        return [code.apply(Op.ADD, *operands[at :: len(values)]) for at in range(len(values))]

    adding, outputs, given = monoid([i64(0)] * len(values), add, True), outputs_for(*values), {}
    if action == "reduce":
        o.finish(SegRed(outputs, values, adding, segmented=True))
    elif action == "scan":
        o.finish(SegScan(outputs, values, adding, segmented=True, exclusive=False))
    else:
        o.finish(SegHist(outputs, values, TRUE, i64(0), outputs_for(*values), i64(1), adding))
        given = {output: np.zeros(1) for output in outputs}
    data = np.ones(4200)
    data[1001] = -7
    with pytest.raises(RunError, match="cannot add -7"):
        o.run(device, [4200], given | {xs: data})
    assert o.run(device, [4200], given | {xs: np.ones(4200)})[0][-1] == 4200


def test_nothing_runs_after_a_failure(device):
    failing, later = Operation("flat"), Operation("flat")
    code, xs = failing.per_element, buffer(Prim.I32)
    code.check(code.apply(Op.LT, failing.position, 3001), "index ", failing.position)
    failing.finish(saves=[code.load(xs, failing.position)])
    (output,) = later.finish(saves=[later.position]).op.outputs
    failing.launch(device, [3002], {xs: np.zeros(3001)})
    (untouched,) = later.launch(device, [40], {output: np.zeros(40)})
    with pytest.raises(RunError, match="index 3001"):
        device.synchronize()
    assert not device.download(untouched).any()


def test_too_much_memory_is_an_error_that_passes(device):
    for count in 1 << 46, (1 << 63) - 1:
        with pytest.raises(RunError, match="out of memory"):
            device.allocate(Prim.I64, count)
    assert device.read(device.copy(device.upload(np.array([4, 5], np.int8))), 1) == 5
    assert device.download(device.copy(device.upload(np.zeros(0)))).shape == (0,)
