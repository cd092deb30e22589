"""What flattening and fusion make of a program: which kernels, and which buffers."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import dpc
from dpc import pipeline
from dpc.flatten.segmented import SegOp, defined_by, operations
from dpc.lang import frontend
from dpc.lang.errors import Source
from dpc.runtime.select import get_backend


def core_of(source):
    return frontend.load(Source("test.dp", source)).elaborate("main")


def kind(op):
    if not isinstance(op, SegOp):
        return type(op).__name__
    return type(op.action).__name__ if op.action else "SegMap"


def kernels(source):
    """For each operation, its kind, the shape of its space and the number of buffers it makes."""
    return [
        (kind(op), type(op.space.rows).__name__, len(defined_by(op)))
        for op in operations(pipeline.segmented(core_of(source)))
    ]


FLAT, RAGGED, REGULAR = "NoneType", "Ragged", "Regular"
ROWS, XS = "(rows: [][?]f32)", "(xs: []f32)"


@pytest.mark.parametrize(
    ("params", "body", "expected"),
    [
        (ROWS, "map f32.sum rows", [("SegRed", RAGGED, 1)]),
        (ROWS, "map (scan (+) 0) rows", [("SegScan", RAGGED, 1)]),
        (ROWS, "map (filter (> 0)) rows", [("SegFilter", RAGGED, 2)]),
        (ROWS, "map (map (* 2)) rows", [("SegMap", FLAT, 1)]),
        (ROWS, "flatten rows", []),
        (ROWS, "f32.sum (flatten rows)", [("SegRed", FLAT, 1)]),
        (ROWS, "map (\\r -> (f32.minimum r, f32.maximum r)) rows", [("SegRed", RAGGED, 2)]),
        (ROWS, "map (\\r -> f32.sum (filter (> 0) r)) rows", [("SegRed", RAGGED, 1)]),
        (
            ROWS,
            "map (\\r -> let ys = map f32.exp r in map (/ f32.sum ys) ys) rows",
            [("RowChain", RAGGED, 3)],
        ),
        (
            "(cols: [][?]i32) (vals: [][?]f32) (x: []f32)",
            "map2 (\\cs vs -> f32.sum (map2 (\\c v -> v * x[c]) cs vs)) cols vals",
            [("SegRed", RAGGED, 1)],
        ),
        ("(ns: []i64)", "flatten (map iota ns)", [("SegScan", FLAT, 1), ("SegMap", RAGGED, 1)]),
        ("(m: [][]f32)", "map f32.sum (transpose m)", [("SegRed", REGULAR, 1)]),
        ("(m: [][]f32)", "unflatten (flatten m)", []),
        (XS, "f32.sum (map f32.sqrt (map (+ 1) xs))", [("SegRed", FLAT, 1)]),
        (XS, "(map (+ 1) xs, map (* 2) xs, f32.sum xs)", [("SegRed", FLAT, 3)]),
        (XS, "(scan (+) 0 xs, scan (*) 1 xs)", [("SegScan", FLAT, 2)]),
        (XS, "map (/ f32.sum xs) xs", [("SegRed", FLAT, 1), ("SegMap", FLAT, 1)]),
        (XS, "map (\\x -> loop x while x > 1 do x / 2) xs", [("SegMap", FLAT, 1)]),
        (XS, "length (scan (+) 0 xs)", []),
        (
            "(k: i64) (xs: []i64)",
            "map (\\c -> filter (\\x -> x & 7 == c) xs) (iota k)",
            [("SegPartition", FLAT, 2)],
        ),
    ],
)
def test_kernels(params, body, expected):
    assert kernels(f"def main {params} = {body}") == expected


def peak_bytes(entry, *args):
    """The most memory that a warm call on the CPU holds at once."""
    entry(*args)
    get_backend("cpu").memory.release()
    tracemalloc.start()
    entry(*args)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def test_row_sums_store_nothing_for_each_element():
    main = dpc.compile(f"def main {ROWS} = map f32.sum rows", "cpu").main
    rows = dpc.Ragged(np.arange(0, 1_000_001, 1000), np.ones(1_000_000, np.float32))
    assert peak_bytes(main, rows) < 50_000


def test_pairs_are_never_stored():
    source = """
    def gaps [n] (xs: [n]i64) =
      tabulate n (\\i -> map (\\x -> (xs[i], x)) xs[i + 1:]) |> flatten
      |> filter (\\(a, b) -> a != b) |> map (\\(a, b) -> b - a)
    def main (rows: [][?]i64) =
      let all = flatten (map gaps rows) in hist (+) 0i64 3 all (map (const 1) all)
    """
    main, rows = dpc.compile(source, "cpu").main, dpc.Ragged([0, 1000, 2000], np.arange(2000))
    assert main(rows).tolist() == [0, 2 * 999, 2 * 998]
    assert peak_bytes(main, rows) < 200_000


def test_updates_in_a_loop_copy_the_argument_once():
    source = """
    def main [n] (xs: *[n]i64) =
      loop xs for i < 20 do let x = xs[i] let xs[i] = xs[n - 1 - i] in xs with [n - 1 - i] = x
    """
    main, xs = dpc.compile(source, "cpu").main, np.arange(500_000)
    assert main(xs)[[0, 19, 20, -1]].tolist() == [499_999, 499_980, 20, 0]
    assert peak_bytes(main, xs) < 1.2 * xs.nbytes


def test_a_shared_table_is_not_replicated_by_a_recursive_call():
    source = """
    def chase (table: []i64) (i: i64) (n: i64) : i64 =
      if n == 0 then i else chase table table[i] (n - 1)
    def main (table: []i64) = map (\\i -> chase table i 3) (indices table)
    """
    main, table = dpc.compile(source, "cpu").main, np.roll(np.arange(100_000), 1)
    assert np.array_equal(main(table), table[table[table]])
    assert peak_bytes(main, table) < 25 * table.nbytes


def test_row_sums_compile_to_shuffles_wide_loads_and_vectors():
    program = core_of(f"def main {ROWS} = map f32.sum rows")
    ptx, vectors = pipeline.dump(program, "ptx"), pipeline.dump(program, "llvm")
    assert "shfl.sync" in ptx
    assert re.search(r"ld\.global\S*\.(v4\.[bf]32|v2\.b64)", ptx)
    assert re.search(r"fadd contract <\d+ x float>", vectors)


@pytest.mark.parametrize("stage", pipeline.STAGES)
def test_each_stage_prints_the_same_every_time(stage):
    source = f"def main {ROWS} = map (\\r -> if length r > 2 then scan (+) 0 r else r) rows"
    first, second = (pipeline.dump(core_of(source), stage) for _ in range(2))
    assert first == second
    assert len(first.splitlines()) > 10


def test_recursion_holds_little_and_launches_by_depth():
    path, random = Path(__file__).parents[1] / "programs/quicksort.dp", np.random.default_rng(0)
    xs = random.integers(0, 2**31, 100_000, dtype=np.int32)
    main = dpc.load(path, "cpu").main
    assert np.array_equal(main(xs), np.sort(xs))
    assert peak_bytes(main, xs) < 10 * xs.nbytes
    main, sim = dpc.load(path, "sim").main, get_backend("sim")
    sim.launches = 0
    assert main(np.arange(1023)).tolist() == list(range(1023))
    assert sim.launches < 30 * 10


def test_a_long_chain_of_branches_on_the_host():
    arms = "".join(f"if k == {n} then xs[{n % 2}] + {n} else " for n in range(120))
    main = dpc.compile(f"def main (xs: []i64) (k: i64) = {arms} -1", "cpu").main
    assert [main([1000, 2000], k) for k in (0, 57, 119, 120)] == [1000, 2057, 2119, -1]


@pytest.mark.parametrize(
    "body",
    [
        "(loop ys = xs while length ys > 1 do ys[length ys / 2:])[0]",
        "i64.maximum (map (\\n -> (loop ys = xs for _i < 3 do ys[n:])[0]) [0, 333333, 5])",
        "halve xs",
    ],
)
def test_slices_move_no_data_through_loops_and_calls(body, monkeypatch):
    monkeypatch.setenv("DPC_VERSION", "flat")
    source = f"""
    def halve (xs: []i64) : i64 = if length xs == 1 then xs[0] else halve xs[length xs / 2:]
    def main (xs: []i64) = {body}
    """
    main, xs = dpc.compile(source, "cpu").main, np.arange(1_000_000)
    assert main(xs) == xs[-1]
    assert peak_bytes(main, xs) < xs.nbytes / 10


def test_columns_with_the_same_offsets_are_indexed_by_one_position():
    program = core_of("def main (a: [][?]f32) (b: [][?]f32) = map2 (map2 (+)) a b")
    (apart,), (together,) = (operations(pipeline.segmented(program, s)) for s in ((), ((1, 0, 2),)))
    assert apart.space.rows and apart.per_row
    assert not together.space.rows and not together.per_row
