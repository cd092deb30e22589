"""Sorts and partitions on the GPU against NumPy, on lengths either side of each threshold."""

import numpy as np
import pytest
from gpu_support import SPAN, Operation, buffer, outputs_for, scalar
from numpy.testing import assert_array_equal as assert_equal

from dpc.flatten.segmented import SegPartition, Sort
from dpc.lang.errors import CompileError, RunError
from dpc.lang.prims import TRUE, Op, Prim

pytestmark = pytest.mark.parametrize("backend", ["sim", "cuda"], indirect=True)

EDGES = [0, 1, 2, 7, 8, 9, 16, 17, 32, 33, 129, 1023, 1025, 2047, 2048, 2049, 4096, 4097]
MANY_TILES = 101_000  # More than one wave of the simulator, and more than a bounded grid.


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def row_of(lengths):
    return np.repeat(np.arange(len(lengths)), lengths)


def check_sort(device, kind, lengths, keys, values=None):
    """With no values, the keys are their own. Results must agree to the bit."""
    o, key_buffer = Operation(kind).finish(), buffer(Prim(keys.dtype.name))
    value_buffer = key_buffer if values is None else buffer(Prim(values.dtype.name))
    values = keys if values is None else values
    op = Sort(buffer(value_buffer.prim), key_buffer, value_buffer, o.op.space, SPAN)
    given = {
        o.total: len(keys),
        o.count: len(lengths),
        o.width: int(lengths[0]) if len(lengths) else 3,
        o.offsets: device.upload(np.cumsum([0, *lengths])),
        key_buffer: device.upload(keys),
        value_buffer: device.upload(values),
        op.output: device.allocate(op.output.prim, len(keys)),
    }
    device.launcher(op)(*(given[var] for var in op.parameters))
    bits, expected = f"u{values.itemsize}", values[np.lexsort((keys, row_of(lengths)))]
    assert_equal(device.download(given[op.output]).view(bits), expected.view(bits))


def check_stable(device, kind, lengths, rng):
    """Each key comes many times, and differs from the others in both of its digits."""
    keys = rng.choice(rng.integers(-(2**15), 2**15, 90, np.int16), sum(lengths))
    check_sort(device, kind, lengths, keys, np.arange(len(keys), dtype=np.int32))


def test_flat_sort(device, rng):
    for length in [0, 1, 33, 2048, 2049, 4096, MANY_TILES]:
        check_stable(device, "flat", [length], rng)


def test_regular_sort(device, rng):
    for count, width in [(0, 3), (3, 0), (1500, 1), (700, 3), (40, 33), (3, 2048), (5, 2049)]:
        check_stable(device, "regular", [width] * count, rng)


def test_ragged_sort(device, rng):
    for lengths in [
        [],
        [0, 0],
        [3, 0, 2, 0, 0],
        [0, 2049, 0],
        EDGES,
        [*EDGES[::-1], *[0] * 9000],
        [2048, 4096, 2049, 2049, 2046, 1, 2048, 1000, 2048, 1000],
        [5, *[0] * 9000, 9000, *[0] * 5000, 1],
        [2048, *[1] * 2100],
        [2048, *[9] * 300],
        rng.poisson(4, 1000),
        (rng.pareto(1.0, 1000) * 3).astype(int).clip(max=5000),
    ]:
        check_stable(device, "ragged", lengths, rng)


def test_digits_that_are_the_same_throughout_some_rows(device, rng):
    low, high = rng.integers(0, 256, (2, 4500), np.int16)
    keys = np.concatenate([low, high << 8, low * 0, np.sort(high << 8) | low])
    check_sort(device, "ragged", [4500] * 4, keys, np.arange(len(keys), dtype=np.int32))


def test_launches_do_not_grow_with_the_data(device, rng):
    if device.name != "sim":
        pytest.skip("only the simulator counts launches")
    for kind, lengths, launches in [
        ("flat", [2048], 1),
        ("flat", [9000], 4),
        ("ragged", [4] * 100, 1),
        ("ragged", [4] * 1000 + [3000], 6),
    ]:
        device.launches = 0
        check_stable(device, kind, lengths, rng)
        assert device.launches == launches


def awkward_keys(prim, count, rng):
    """Any bits, which for floats include NaNs of both signs, and many of the extremes."""
    keys = rng.integers(0, 256, count * prim.size, np.uint8).view(prim.dtype)
    if prim.is_float:
        extremes = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf]
    else:
        extremes = [0, 1, np.iinfo(prim.dtype).min, np.iinfo(prim.dtype).max]
    keys[::3] = rng.choice(np.array(extremes, prim.dtype), len(keys[::3]))
    return keys


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (Prim.F32, None),
        (Prim.F64, Prim.I64),
        (Prim.U8, Prim.BOOL),
        *(
            pytest.param(prim, None, marks=pytest.mark.slow)
            for prim in Prim
            if prim not in (Prim.BOOL, Prim.F32)
        ),
    ],
)
def test_key_types(device, rng, key, value):
    lengths = [20, 300, 2500]
    values = value and rng.integers(0, 2 if value is Prim.BOOL else 2**62, 2820).astype(value.dtype)
    check_sort(device, "ragged", lengths, awkward_keys(key, 2820, rng), values)


class Partition:
    """Keeps the elements whose key is not negative, and gives their positions and rows."""

    def __init__(self, kind, checked=False):
        self.o = o = Operation(kind)
        self.bins, code = scalar(Prim.I64), o.per_element
        self.keys, key = o.element_of(Prim.I64)
        if checked:
            code.check(code.apply(Op.LT, key, self.bins), "no bin ", key)
        values = o.position, o.per_row.apply(Op.CAST, o.row, to=Prim.U16)
        keep, offsets = code.apply(Op.LT, code.apply(Op.NOT, key), 0), buffer(Prim.I64)
        action = SegPartition(outputs_for(*values), values, keep, key, self.bins, offsets)
        o.finish(action, saves=[code.apply(Op.ADD, key, 1)])

    def check(self, device, lengths, bins, keys):
        offsets = {self.o.op.action.offsets: device.allocate(Prim.I64, bins + 1)}
        given = {self.bins: bins, self.keys: keys} | offsets
        saved, offsets, positions, rows = self.o.run(device, lengths, given)
        kept = np.flatnonzero(keys >= 0)
        order = kept[np.argsort(keys[kept], kind="stable")]
        assert_equal(saved, keys + 1)
        assert_equal(offsets, [0, *np.bincount(keys[kept], minlength=bins).cumsum()])
        assert_equal(positions[: len(kept)], order)
        assert_equal(rows[: len(kept)], row_of(lengths)[order])


@pytest.mark.parametrize(
    ("kind", "spaces"),
    [
        ("flat", [[0], [1], [256], [257], [1024], [1025], [4097]]),
        ("regular", [[], [0] * 3, [3] * 1500]),
        ("ragged", [[], [3, 0, 2], [0] * 5000, [5, *[0] * 9000, 2500, 0, 1]]),
    ],
)
def test_partition_of_each_space(device, rng, kind, spaces):
    partition = Partition(kind)
    for lengths in spaces:
        for bins in 5, 300:
            partition.check(device, lengths, bins, rng.integers(-1, bins, sum(lengths)))


def test_partition_into_any_number_of_bins(device, rng):
    partition = Partition("flat")
    for bins in 0, 1, 2, 255, 256, 257, 65_536:
        partition.check(device, [3000], bins, rng.integers(-1, bins, 3000))
        partition.check(device, [3000], bins, np.full(3000, bins - 1))
    partition.check(device, [MANY_TILES], 8, rng.integers(-1, 8, MANY_TILES))


def test_a_failing_check_in_a_partition(device, rng):
    partition = Partition("flat", checked=True)
    for length, bins in (40, 5), (9000, 5), (9000, 300):
        keys = rng.integers(0, bins, length)
        with pytest.raises(RunError, match="no bin 777"):
            partition.check(device, [length], bins, np.where(np.arange(length) == 33, 777, keys))
        partition.check(device, [length], bins, keys)


def wide_partition(columns):
    o, bins = Operation("flat"), scalar(Prim.I64)
    keys, key = o.element_of(Prim.I64)
    values = tuple(o.per_element.apply(Op.ADD, o.position, n) for n in range(columns))
    action = SegPartition(outputs_for(*values), values, TRUE, key, bins, buffer(Prim.I64))
    return o.finish(action), keys, bins


def test_wide_elements_take_smaller_blocks(device, rng):
    o, key_buffer, bin_count = wide_partition(20)
    for bins in 128, 129:
        keys, offsets = rng.integers(0, bins, 700), device.allocate(Prim.I64, bins + 1)
        given = {key_buffer: keys, bin_count: bins, o.op.action.offsets: offsets}
        _, *columns = o.run(device, [700], given)
        assert_equal(columns, np.argsort(keys, kind="stable") + np.arange(20)[:, None])
    with pytest.raises(CompileError, match="more than 1 KB"):
        device.launcher(wide_partition(200)[0].op)
