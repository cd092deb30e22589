"""The CPU's sorts and partitions, with a cache so small that short inputs take every path."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dpc
from dpc import pipeline
from dpc.cpu.native import assembly
from dpc.cpu.schedule import plan_for
from dpc.cpu.target import Target, host_target
from dpc.cpu.vectorise import vectorise
from dpc.flatten import segmented as seg
from dpc.lang import frontend
from dpc.lang.core import Type, Var
from dpc.lang.errors import Source
from dpc.lang.prims import Prim
from dpc.runtime.cpu import CpuBackend

slow = pytest.mark.slow
GUARD = 80  # Elements after an output, which must stay as they are.


def only(kind, source):
    program = pipeline.segmented(frontend.load(Source("test.dp", source)).elaborate("main"))
    (op,) = [op for op in seg.operations(program) if isinstance(getattr(op, "action", op), kind)]
    return op


@cache
def backend(vector_bytes=32):
    small = CpuBackend(replace(host_target(), vector_bytes=vector_bytes, tile_bytes=1 << 12))
    small.threads = 3
    return small


@cache
def compiled(source, kind=seg.SegPartition):
    only(kind, source)
    with pytest.MonkeyPatch.context() as patch:
        for user in dpc.api, pipeline:
            patch.setattr(user, "get_backend", lambda name: backend())
        return dpc.compile(source, "cpu").main


@cache
def sort_op(key, value):
    op = only(seg.Sort, 'import "segmented"\ndef main (rows: [][?]i32) = map (\\r -> sort r) rows')
    keys = Var("keys", Type(Prim[key.upper()], (False,)))
    values = Var("values", Type(Prim[value.upper()], (False,))) if value else keys
    return replace(op, keys=keys, values=values, output=Var("output", values.type))


@cache
def sort_plan(key, value, vector_bytes):
    return plan_for(sort_op(key, value), backend(vector_bytes).target)


def check_sort(key, value, lengths, keys, vector_bytes=32):
    op, machine, random = sort_op(key, value), backend(vector_bytes), np.random.default_rng(0)
    values = random.permutation(len(keys)).astype(op.values.prim.dtype) if value else keys
    values = random.random(len(keys)) < 0.5 if value == "bool" else values
    output = machine.zeros(op.output.prim, len(keys) + GUARD)
    given = {
        op.space.total: len(keys),
        op.space.rows.count: len(lengths),
        op.space.rows.offsets: machine.upload(np.cumsum([0, *lengths])),
        op.keys: machine.upload(keys),
        op.values: machine.upload(values),
        op.output: output,
    }
    sort_plan(key, value, vector_bytes).launch(machine, *map(given.get, op.parameters))
    order = np.lexsort((keys, np.repeat(np.arange(len(lengths)), lengths)))
    expected = np.concatenate([values[order], np.zeros(GUARD, values.dtype)])
    bits = f"u{values.itemsize}"
    assert_array_equal(machine.download(output).view(bits), expected.view(bits))


def key_patterns(dtype, count):
    random, bits = np.random.default_rng(1), 8 * dtype.itemsize
    anything = random.integers(0, 2**bits, count, f"u{dtype.itemsize}")
    # As floats: both zeros, and NaNs of either sign. As integers: the extremes.
    edges = np.array([0, 1, 2 ** (bits - 1), 2 ** (bits - 1) - 1, 2**bits - 1], anything.dtype)
    rising = np.sort(anything.view(dtype))
    return {
        "any bits": anything,
        "edges": random.choice(edges, count),
        "constant": np.full(count, edges[-1]),
        "one digit": anything % 7,
        "every magnitude": anything >> random.integers(0, bits, count).astype(anything.dtype),
        "close, with outliers": np.where(random.random(count) < 0.1, anything, anything % 50),
        "rising": rising,
        "falling": rising[::-1].copy(),
        "rising in runs": np.resize(rising[:: max(1, count // 400)], count),
    }


@pytest.mark.parametrize(
    ("key", "value", "vector_bytes"),
    [
        ("i32", None, 32),
        ("f32", None, 32),
        ("f64", "i64", 32),
        ("i8", "bool", 32),
        pytest.param("u32", None, 64, marks=slow),
        pytest.param("i64", "u16", 64, marks=slow),
        *(
            pytest.param(str(prim), value, 16, marks=slow)
            for prim in Prim
            if prim is not Prim.BOOL
            for value in (None, "f32")
        ),
    ],
)
def test_rows_of_lengths_round_each_threshold(key, value, vector_bytes):
    plan = sort_plan(key, value, vector_bytes)
    edges = 1, 8, 16, 32, 64, 128, plan.tiling.size, plan.longest, 2 * plan.longest
    lengths = [edge + more for edge in edges for more in (-1, 0, 1)] + [0] * 500 + [30_000]
    lengths = np.random.default_rng(2).permutation(lengths)
    dtype = Prim[key.upper()].dtype
    for keys in key_patterns(dtype, lengths.sum()).values():
        check_sort(key, value, lengths, keys.view(dtype), vector_bytes)


@pytest.mark.parametrize("lengths", [[], [0], [0, 0], [1], [7], [9], [65], [5000], [3, 5000]])
def test_the_last_row_writes_nothing_after_itself(lengths):
    keys = np.random.default_rng(3).integers(1, 2**31, sum(lengths), np.int32)
    check_sort("i32", None, lengths, keys)


def test_a_row_that_is_in_order_but_for_one_place():
    length = 2 * sort_plan("i32", None, 32).longest
    for place in 1, 8, length // 2 - 1, length // 2, length // 2 + 1, length - 1:
        check_sort("i32", None, [length], np.roll(np.arange(length, dtype=np.int32), place))


def test_regular_rows():
    source = 'import "segmented"\ndef main (rows: [][]u16) = map (\\r -> sort r) rows'
    main, random = compiled(source, seg.Sort), np.random.default_rng(6)
    for shape in (0, 5), (5, 0), (900, 3), (40, 100), (3, 7000):
        rows = random.integers(0, 2**16, shape, np.uint16)
        assert_array_equal(main(rows), np.sort(rows))


PARTITION = """
def main (k: i64) (classes: []i32) (xs: [](u8, f64)) =
  let items = map (\\i -> (classes[i], xs[i])) (indices classes)
  in map (\\c -> map (.1) (filter (\\(class, _) -> i64.i32 class == c) items)) (iota k)
"""
BY_ROW = """
def main (k: i64) (rows: [][?]i32) =
  let items = flatten (map2 (\\r -> map (\\x -> (x, r))) (indices rows) rows)
  in map (\\c -> map (.1) (filter (\\(x, _) -> i64.i32 x == c) items)) (iota k)
"""


def stable_order(bins, classes):
    kept = np.flatnonzero((classes >= 0) & (classes < bins))
    counts = np.bincount(classes[kept], minlength=bins)
    return np.cumsum([0, *counts]), kept[np.argsort(classes[kept], kind="stable")]


@pytest.mark.parametrize("bins", [0, 1, 7, 8, 9, 10, 40, 50_000])
@pytest.mark.parametrize("count", [0, 1, 121, 3000, 20_000])
def test_partitions(bins, count):
    random = np.random.default_rng(4)
    small, wide = random.integers(0, 256, count, np.uint8), random.random(count)
    spread = random.integers(-1, bins + 2, count, np.int32)
    for classes in spread, np.sort(spread), spread * (random.random(count) < 0.01), spread * 0 - 1:
        offsets, order = stable_order(bins, classes)
        rows = compiled(PARTITION)(bins, classes, (small, wide))
        assert_array_equal(rows.offsets, offsets)
        assert_array_equal(rows.values, (small[order], wide[order]))


@pytest.mark.parametrize("bins", [3, 50])
def test_a_check_fails_in_a_partition(bins):
    classes, xs = np.zeros(500, np.int32), (np.zeros(499, np.uint8), np.zeros(499))
    with pytest.raises(dpc.RunError, match="index 499 is out of bounds"):
        compiled(PARTITION)(bins, classes, xs)


@pytest.mark.parametrize("bins", [5, pytest.param(12, marks=slow)])
def test_a_partition_of_values_that_depend_on_their_row(bins):
    random = np.random.default_rng(5)
    lengths = np.concatenate([random.poisson(2, 3000), [0] * 900, [12_000]])
    classes = random.integers(0, bins + 1, lengths.sum(), np.int32)
    rows = compiled(BY_ROW)(bins, dpc.Ragged(np.cumsum([0, *lengths]), classes))
    offsets, order = stable_order(bins, classes)
    assert_array_equal(rows.offsets, offsets)
    assert_array_equal(rows.values, np.repeat(np.arange(len(lengths)), lengths)[order])


@slow
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64), "vpminud\t%zmm"),
        (Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16), "umin\tv"),
    ],
    ids=["avx512", "aarch64"],
)
def test_other_processors_get_vector_networks(target, instruction):
    ops = sort_op("f32", "i64"), only(seg.SegPartition, PARTITION)
    kernels = [routine.build() for op in ops for routine in plan_for(op, target).routines]
    assert instruction in "".join(assembly(vectorise(kernel, target), target) for kernel in kernels)
