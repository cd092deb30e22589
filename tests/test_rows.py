"""Faults that users of similar compilers have met, each on every back end."""

from functools import cache
from itertools import accumulate

import numpy as np
import pytest

import dpc

compiled = cache(dpc.compile)

PER_ROW = """
entry sums (rows: [][?]i32) = map i32.sum rows
entry scans (rows: [][?]i32) = map (scan (+) 0) rows
entry odds (rows: [][?]i32) = map (filter (\\x -> x % 2 == 1)) rows
entry places (rows: [][?]i32) = map (\\row -> map (+ length row) (indices row)) rows
entry counts (rows: [][?]i32) = map (\\r -> hist (+) 0i32 3 (map i64.i32 r) (map (\\_ -> 1) r)) rows
entry lasts (rows: [][?]i32) = map (reduce (\\a b -> if b < 0 then a else b) (-1)) rows
"""
SHAPES = {
    "no rows": [],
    "only empty rows": [0] * 70,
    "trailing empty rows": [3, 1, 0, 0, 0],
    "one giant row": [0, 2, 5000, 0, 1],
    "around vectors and warps": [n + d for n in (4, 8, 16, 32, 128, 256) for d in (-1, 0, 1)],
}


def rows_of(lengths):
    random = np.random.default_rng(len(lengths))
    return [random.integers(0, 5, length).tolist() for length in lengths]


@pytest.mark.parametrize("shape", SHAPES)
def test_operations_on_each_row(backend, shape):
    module, rows = compiled(PER_ROW, backend), rows_of(SHAPES[shape])
    assert module.sums(rows).tolist() == [sum(row) for row in rows]
    assert module.scans(rows).tolist() == [list(accumulate(row)) for row in rows]
    assert module.odds(rows).tolist() == [[x for x in row if x % 2] for row in rows]
    assert module.places(rows).tolist() == [list(range(len(r), 2 * len(r))) for r in rows]
    assert module.counts(rows).tolist() == [[row.count(n) for n in range(3)] for row in rows]
    assert module.lasts(rows).tolist() == [row[-1] if row else -1 for row in rows]


def test_offsets_that_start_above_zero(backend):
    rows = dpc.Ragged(np.array([2, 3, 3, 5], np.int32), np.arange(7, dtype=np.int32))
    assert compiled(PER_ROW, backend).scans(rows).tolist() == [[2], [], [3, 7]]


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), (3, 2, 0), (70000, 2, 3)])
def test_regular_shapes(backend, shape):
    if backend == "interp":
        shape = (min(shape[0], 700), *shape[1:])  # It has no grid to overflow, and is slow.
    source = "def main (a: [][][]i32) = (map (map i32.sum) a, map transpose a)"
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    sums, transposed = compiled(source, backend).main(array)
    np.testing.assert_array_equal(sums, array.sum(2, dtype=np.int32), strict=True)
    np.testing.assert_array_equal(transposed, array.transpose(0, 2, 1), strict=True)


@pytest.mark.parametrize(
    "code",
    [
        "i64.sum (map (\\_ -> xs[k]) xs[:0])",
        "i64.sum (map (\\x -> i64.sum (map (\\_ -> xs[k]) (iota (x - x)))) xs)",
        "loop total = 0 for _i < k - 9 do total + xs[k]",
        "i64.sum (map (\\x -> loop t = 0 for _i < x - 9 do t + i64.sum xs[:k]) xs)",
        "i64.sum (map (\\x -> if x > 9 then x / (k - 9) + xs[k] else 0) xs)",
        "i64.sum (map (\\x -> if x > 9 then i64.sum (iota (-k)) else 0) xs)",
        "length (flatten (transpose (map (\\_ -> map (\\j -> xs[j]) (iota k)) xs[:0])))",
    ],
)
def test_a_check_that_is_not_reached_does_not_fail(backend, code):
    assert compiled(f"def main (xs: []i64) (k: i64) : i64 = {code}", backend).main([1, 2], 9) == 0


@pytest.mark.parametrize(
    "code",
    [
        "map2 (\\a b -> i32.sum (map2 (*) a b)) xs ys",
        "flatten (map2 (map2 (+)) xs ys)",
        "map2 (\\a b -> length (filter (> 0) (map2 (+) a b)) |> i32.i64) xs ys",
        "map2 (\\a b -> i32.sum (filter (> 0) (map2 (+) a b))) xs ys",
    ],
)
def test_sizes_are_checked_even_in_an_empty_row(backend, code):
    module = compiled(f"def main (xs: [][?]i32) (ys: [][?]i32) : []i32 = {code}", backend)
    with pytest.raises(dpc.RunError, match=r"<source>:1:\d+"):
        module.main([[1], []], [[1], [2]])


def test_a_delayed_read_sees_the_array_before_its_update(backend):
    source = """
    entry main (xs: *[]i64) =
      let (doubled, first) = (map (* 2) xs, xs[0])
      let xs = scatter xs (indices xs) (reverse xs)
      in (doubled, xs with [1] = first)
    """
    argument = np.array([1, 2, 3])
    doubled, updated = compiled(source, backend).main(argument)
    assert (doubled.tolist(), updated.tolist()) == ([2, 4, 6], [3, 1, 1])
    assert argument.tolist() == [1, 2, 3]


@pytest.mark.parametrize("code", ["scan op 0 xs", "hist op 0 2 (map (% 2) xs) xs"])
def test_an_operator_that_fails_leaves_the_module_usable(backend, code):
    source = f"def op (a: i64) (b: i64) = assert (a + b < 9000) (a + b)\ndef main xs = {code}"
    module = compiled(source, backend)
    with pytest.raises(dpc.RunError, match="<source>:1:"):
        module.main(np.full(70_000 if backend == "cpu" else 7000, 3))
    assert module.main([1, 1, 1]).max() == 3


def test_an_operator_sees_no_padding(backend):
    source = """
    def op (a: i32) (b: i32) = assert (a > 0 && b > 0) (i32.max a b)
    def main (rows: [][?]i32) = (map (reduce op 1) rows, map (scan op 1) rows)
    """
    totals, scans = compiled(source, backend).main([[3, 2], [], [1] * 36 + [7]])
    assert (totals.tolist(), scans.tolist()) == ([3, 1, 7], [[3, 3], [], [1] * 36 + [7]])


def test_an_operator_may_depend_on_its_row(backend):
    source = """
    def main (ms: []i64) (rows: [][?]i64) =
      let add m a b = (a + b) % m
      let all m r = (reduce (add m) 0 r, scan (add m) 0 r, hist (add m) 0 1 (map (* 0) r) r)
      in map2 all ms rows
    """
    totals, scans, bins = compiled(source, backend).main([5, 9, 7], [[3, 4, 4], [], [6, 6]])
    assert totals.tolist() == [1, 0, 5]
    assert (scans.tolist(), bins.tolist()) == ([[3, 2, 1], [], [6, 5]], [[1], [0], [5]])


def test_hist_of_mixed_widths(backend):
    source = """
    def op (a: u8, b: f64, c: bool) (d, e, f) = (a + d, f64.max b e, c || f)
    def main (keys: []i64) =
      hist op (0, 0, false) 3 keys (map (\\k -> (100, f64.i64 k / 2, k == 1)) keys)
    """
    small, wide, flags = compiled(source, backend).main([1, 0, 1, 1, 5, -1])
    assert (small.tolist(), wide.tolist()) == ([100, 44, 0], [0, 0.5, 0])
    assert flags.tolist() == [False, True, False]


def test_a_histogram_keeps_subnormal_sums(backend):
    source = "def main (keys: []i64) (xs: []f32) = hist (+) 0 100000 keys xs"
    tiny = np.finfo(np.float32).smallest_subnormal
    bins = compiled(source, backend).main([0, 0, 1, 1], np.array([tiny, tiny, 1, tiny], np.float32))
    assert bins[:3].tolist() == [2 * tiny, 1, 0]


def test_min_and_max_skip_nan(backend):
    source = "def main (rows: [][?]f32) = (map f32.minimum rows, map f32.maximum rows)"
    low, high = compiled(source, backend).main([[np.nan, 2, 1], [3, np.nan] * 20, [np.nan]])
    assert (low.tolist(), high.tolist()) == ([1, 3, np.inf], [2, 3, -np.inf])


def test_a_scatter_stays_in_its_own_row(backend):
    source = "def main (rows: [][?]i64) = map (\\r -> scatter r [-1, 1, 2] [7, 8, 9]) rows"
    result = compiled(source, backend).main([[0, 0], [], [0], [0, 0, 0]])
    assert result.tolist() == [[0, 8], [], [0], [0, 8, 9]]


def test_duplicate_indices_write_one_whole_value(backend):
    source = """
    def main (n: i64) =
      let values = tabulate n (\\i -> (i, [-i, 2 * i]))
      in scatter (replicate 3 (0, [0, 0])) (tabulate n (% 3)) values
    """
    winners, rows = compiled(source, backend).main(100_000 if backend == "cpu" else 1000)
    assert (winners % 3).tolist() == [0, 1, 2]
    assert rows.tolist() == [[-i, 2 * i] for i in winners]


@pytest.mark.parametrize(
    "code",
    [
        "flatten (map iota [n, n + 1, n, n])",
        "flatten (tabulate_2d n 4 (+))",
        "flatten (map iota [n, n, n, n])",
    ],
)
def test_a_size_that_would_wrap_is_an_error(backend, code):
    if backend == "interp":
        pytest.skip("the interpreter builds rows one by one, so no size wraps")
    with pytest.raises(dpc.RunError, match=r"out of memory|too many"):
        compiled(f"def main (n: i64) = {code}", backend).main(2**62)


def test_an_array_that_is_only_indexed_may_be_of_any_size(backend):
    if backend == "interp":
        pytest.skip("the interpreter builds every array")
    main = compiled("def main (k: i64) (cs: []i64) = map (\\c -> (iota k)[c]) cs", backend).main
    assert main(2**62, [0, 5, 2]).tolist() == [0, 5, 2]


def test_operators_over_arrays(backend):
    source = """
    def join (a: []i64) (b: []i64) : []i64 = a ++ b
    def flip (a: [2]i64) (b: [2]i64) : [2]i64 = [b[0] + a[0], i64.max a[1] b[1]]
    entry joined (rows: [][?]i64) : ([]i64, [][?]i64) = (reduce join [] rows, scan join [] rows)
    entry grid (xs: []i64) =
      reduce_by_index_2d (replicate 2 (replicate 3 [10, 0])) flip [0, 0]
        (map (\\x -> (x / 3, x % 3)) xs) (map (\\x -> [1, x]) xs)
    """
    module, rows = compiled(source, backend), [[n] * (n % 3) for n in range(12)]
    total, running = module.joined(rows)
    assert running.tolist() == list(accumulate(rows))
    assert total.tolist() == running.tolist()[-1]
    expected = [[[10, 0], [12, 1], [10, 0]], [[10, 0], [10, 0], [11, 5]]]
    assert module.grid([1, 5, 1, 6, -1]).tolist() == expected
