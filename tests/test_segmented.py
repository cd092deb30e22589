"""The segmented library against NumPy and plain Python: flat, under map, and from Python."""

import doctest
import re
from functools import cache
from itertools import accumulate, combinations, groupby
from pathlib import Path

import numpy as np
import pytest

import dpc
from dpc.runtime.columns import to_lists
from dpc.testing import run_paths

DOCS = Path(__file__).parents[1] / "docs" / "segmented.md"
NAN = float("nan")


@cache
def entry(text, backend):
    return dpc.compile(f'import "segmented"\n{text}', backend).main


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def check(backend, nested, element, body, reference, rows):
    """`body` is a tuple computed from `xs`. It runs on each row in turn, or once under map."""
    expected = [reference(row) for row in rows]
    function = f"def f (xs: []{element}) = {body}\n"
    if nested:
        main = entry(f"{function}entry main (rows: [][?]{element}) = map f rows", backend)
        assert all(column == [] for column in plain(main([])))
        found = list(zip(*plain(main(rows)), strict=True))
    else:
        main = entry(f"{function}entry main = f", backend)
        found = [plain(main(row)) for row in rows]
    assert repr(found) == repr(expected)  # Text makes NaNs equal, and the two zeros differ.


def random_rows(lengths, high):
    rng = np.random.default_rng(0)
    return [rng.integers(0, high, length).tolist() for length in lengths]


both_ways = pytest.mark.parametrize("nested", [False, True], ids=["flat", "under_map"])


@both_ways
def test_segments_from_counts(backend, nested):
    def reference(counts):
        owners = [i for i, count in enumerate(counts) for _ in range(count)]
        places = [j for count in counts for j in range(count)]
        return (
            list(accumulate(counts)),
            [0, *accumulate(counts)][:-1],
            places,
            owners,
            [place == 0 for place in places],
            [counts[i] for i in owners],
            [list(range(count)) for count in counts],
            counts,
            [count + j for count in counts for j in range(count)],
            [sum(range(count, 2 * count)) for count in counts],
            [10 * x + y for x, y in combinations(counts, 2)],
        )

    body = """
      let rows = segments xs (segiota xs)
      in (prefix_sum xs, offsets xs, segiota xs, repiota xs, flags xs, segmented_replicate xs xs,
          rows, lengths rows, expand id (+) xs, expand_reduce id (+) (+) 0 xs,
          map (\\(x, y) -> 10 * x + y) (pairs xs))"""
    check(backend, nested, "i64", body, reference, [[], [0, 0], [3, 0, 2, 0], [0, 40], [1], []])


@both_ways
def test_segments_from_flags(backend, nested):
    def reference(xs):
        starts = [i for i, x in enumerate(xs) if i == 0 or x > 5]
        parts = [xs[a:b] for a, b in zip(starts, [*starts[1:], len(xs)], strict=False)]
        return (
            [total for part in parts for total in accumulate(part)],
            [next((x for x in reversed(part) if x), 0) for part in parts],
            [[part.count(bin) * bin for bin in range(3)] for part in parts],
        )

    body = """
      let starts = map (> 5) xs
      in (segmented_scan (+) 0 starts xs,
          segmented_reduce (\\a b -> if b == 0 then a else b) 0 starts xs,
          segmented_hist (+) 0 3 starts xs xs)"""
    rows = [[], [1], [0, 0], [7, 7], [1, 2, 6, 2, 0, 9], *random_rows([70, 0], 7)]
    check(backend, nested, "i64", body, reference, rows)


@both_ways
def test_partition_by(backend, nested):
    def reference(classes):
        counts = np.bincount(np.array(classes, int))
        order = np.argsort(classes, kind="stable")
        return counts.tolist(), (counts.cumsum() - counts).tolist(), order.tolist()

    body = "partition_by (reduce i64.max (-1) xs + 1) xs"
    # No pass, one and two, over one block and over several.
    rows = [[], [0, 0], [255, 3, 255], [256, 0, 256], *random_rows([260], 5), []]
    check(backend, nested, "i64", body, reference, rows)


def test_sparse_transpose_under_map(backend):
    """programs/transposed_graph.dp is the flat case."""

    def reference(rows):
        columns = [[r for r, row in enumerate(rows) for c in row if c == k] for k in range(4)]
        return columns, [[k * 10 for _ in column] for k, column in enumerate(columns)]

    body = "unzip (map unzip (sparse_transpose 4 (map (map (\\c -> (c, c * 10))) xs)))"
    body = f"let (rows, values) = {body} in (rows : [][?]i64, values : [][?]i64)"
    matrices = [[], [[], []], [[2, 0], [], [0, 1, 2], []], [[3]]]
    check(backend, True, "[?]i64", body, reference, matrices)


@both_ways
def test_numbers_in_order(backend, nested):
    def reference(row):
        xs = np.array(row, np.float32)
        ordered, numbers = np.sort(xs, kind="stable"), np.flatnonzero(xs == xs)
        return (
            ordered.tolist(),
            np.searchsorted(ordered, xs).tolist(),
            [len(list(run)) for _, run in groupby(row, lambda x: None if x != x else x)],
            int(min(numbers, key=lambda i: xs[i], default=-1)),
            int(max(numbers, key=lambda i: xs[i], default=-1)),
        )

    body = "let s = sort xs in (s, search_sorted s xs, (run_lengths xs).1, argmin xs, argmax xs)"
    pool = [NAN, 0.0, -0.0, np.inf, -np.inf, *map(float, range(-9, 9))]
    rows = [[pool[i] for i in row] for row in random_rows([0, 1, 64, 65, 131], len(pool))]
    rows += [[NAN, NAN], [NAN, np.inf], [NAN, -np.inf], []]
    check(backend, nested, "f32", body, reference, rows)


def test_sorts_are_stable_under_map(backend):
    def reference(xs):
        return sorted(xs, key=lambda x: x // 16), sorted(xs, key=lambda x: -(x // 16))

    body = "(sort_by_key (/ 16) xs, sort_by (\\x y -> x / 16 >= y / 16) xs)"
    check(backend, True, "u8", body, reference, random_rows([0, 5, 70, 0], 256))


def test_sorting_rows_by_a_strict_comparison(backend):
    text = "entry main (rows: [][?]i32) = sort_by (\\a b -> length a < length b) rows"
    rows = [[1, 2], [], [3], [4, 5], [6]]
    assert entry(text, backend)(rows).tolist() == sorted(rows, key=len)


def test_a_comparison_that_is_no_order_reads_nothing_out_of_bounds():
    text = "entry main (xs: []i32) = sort_by (\\x y -> (x - y) % 3 == 1) xs"
    assert set(entry(text, "sim")(list(range(150))).tolist()) <= set(range(150))


def test_many_blocks_and_skewed_rows():
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 127, 128, 129, 0, 100_001, *rng.integers(0, 9, 2000)])
    xs = rng.integers(0, 70_000, offsets[-1])
    text = """entry main (k: i64) (xs: []i64) (rows: [][?]i64) =
      ((partition_by k xs).2, map (\\row -> unique row) rows)"""
    order, distinct = entry(text, "cpu")(70_000, xs, dpc.Ragged(offsets, xs))
    assert np.array_equal(order, np.argsort(xs, kind="stable"))
    assert distinct.tolist() == [np.unique(row).tolist() for row in np.split(xs, offsets[1:-1])]


@pytest.mark.parametrize("bad", [-1, 3])
def test_a_class_out_of_range_is_an_error(backend, bad):
    main = entry("entry main (k: i64) (classes: []i64) = (partition_by k classes).0", backend)
    with pytest.raises(dpc.RunError, match=f"index {bad} is out of bounds"):
        main(3, [0, bad, 2])


@pytest.mark.parametrize("element", ["(i32, i32)", "bool", "[2]i32"])
def test_only_numbers_have_an_order(element):
    with pytest.raises(dpc.CompileError, match="number"):
        entry(f"entry main (xs: []{element}) = sort xs", "interp")


TABLE = re.findall(r"^\| `(\w+)` \| `(.*?)` \| `(.*?)` \| `(.*?)` \|", DOCS.read_text(), re.M)


def test_every_function_is_documented():
    library = Path(dpc.lang.__file__).parent / "library" / "segmented.dp"
    defined = re.findall(r"^def (\w+)", library.read_text(), re.M)
    assert sorted(name for name, *_ in TABLE) == sorted(defined)


@pytest.mark.parametrize(("name", "type", "example", "result"), TABLE, ids=[r[0] for r in TABLE])
def test_documented_example(name, type, example, result):
    assert entry(f"entry main = ({example}) == {result}", "interp")()
    is_first_order = not re.match(r"\(\w ->", type)
    assert hasattr(dpc.segmented, name) == is_first_order


def test_documented_program(tmp_path):
    path = tmp_path / "example.dp"
    path.write_text(re.search(r"```futhark\n(.*?)```", DOCS.read_text(), re.S)[1])
    assert run_paths([path], "interp")


@pytest.fixture
def library(monkeypatch):
    """The interpreter has no kernels to compile, and the conversions are the same."""
    monkeypatch.setenv("DPC_BACKEND", "interp")
    return dpc.segmented


def test_documented_python(library):
    outcome = doctest.testfile(str(DOCS), module_relative=False)
    assert outcome.attempted and not outcome.failed


def test_python_uses_the_default_back_end(backend, monkeypatch):
    monkeypatch.setenv("DPC_BACKEND", backend)
    counts = np.array([3, 0, 2])
    given = counts if backend == "interp" else dpc.to_device(counts, backend)
    assert dpc.segmented.segiota(given).tolist() == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("prefix_sum", [np.array([3, 2], np.uint8)], [3, 5]),
        ("offsets", [[]], []),
        ("repiota", [[2, 0, 1]], [0, 0, 2]),
        ("flags", [[2, 0, 1]], [True, False, True]),
        ("segments", [[0, 1], np.array([[1, 2]])], [[], [[1, 2]]]),
        ("lengths", [[[1], [], [2, 3]]], [1, 0, 2]),
        ("lengths", [[]], []),
        ("segmented_replicate", [[2, 0], {"b": [1, 2], "a": [0.5, 1]}], [{"a": 0.5, "b": 1}] * 2),
        ("partition_by", [2, [1, 0, 1]], [[1, 2], [0, 1], [1, 0, 2]]),
        ("group_by", [2, [1, 1], [[1], [2, 3]]], [[], [[1], [2, 3]]]),
        ("sparse_transpose", [2, [[], [(1, 0.5)]]], [[], [(1, 0.5)]]),
        ("sparse_transpose", [1, [[]]], [[]]),
        ("sort", [[]], []),
        ("argsort", [[2.5, NAN, 1]], [2, 0, 1]),
        ("unique", [[2, 1, 2]], [1, 2]),
        ("run_lengths", [[5, 5, 6]], [[5, 6], [2, 1]]),
        ("argmin", [[]], -1),
        ("argmax", [range(3)], 2),
        ("search_sorted", [[0.5, 1.5], [1]], [1]),
        ("pairs", [[1, 2, 3]], [[1, 1, 2], [2, 3, 3]]),
    ],
)
def test_python_call(library, name, args, expected):
    result = getattr(library, name)(*args)
    found = to_lists(result) if isinstance(result, dict) else plain(result)
    assert (list(found) if isinstance(found, tuple) else found) == expected


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
def test_python_keeps_the_element_type(library, dtype):
    limits = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype)
    xs = np.array([limits.max, 1, limits.min], dtype)
    result = library.sort(xs)
    assert (result.dtype, result.tolist()) == (xs.dtype, xs[::-1].tolist())
    assert (library.argmin(xs[:1]), library.argmax(xs[2:])) == (0, 0)


def test_python_compiles_once_for_each_type(library):
    library.sort(np.arange(3))
    compiled = library._entry.cache_info().misses
    library.sort(np.arange(5))
    assert library._entry.cache_info().misses == compiled


def test_python_transposes_a_scipy_matrix(library):
    sparse = pytest.importorskip("scipy.sparse")
    dense = np.array([[0, 1.5, 0], [2, 3, 0]])
    result = library.sparse_transpose(3, sparse.coo_array(dense))
    assert result.tolist() == [[(1, 2)], [(0, 1.5), (1, 3)], []]


def test_python_ignores_a_library_in_the_working_directory(library, tmp_path, monkeypatch):
    (tmp_path / "segmented.dp").write_text("def segiota (counts: []i64) = counts")
    monkeypatch.chdir(tmp_path)
    library._entry.cache_clear()
    assert library.segiota([2]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "args", "error", "message"),
    [
        ("segiota", [[1.5]], TypeError, "argument counts"),
        ("segiota", [[1, -2]], dpc.RunError, "^segiota: .*negative size -2$"),
        ("segments", [[1], [7, 8]], dpc.RunError, "add up to 1"),
        ("group_by", [2, [0], [7, 8]], (dpc.RunError, ValueError), "size|length"),
        ("partition_by", [2, [2]], dpc.RunError, "index 2 is out of bounds"),
        ("sort", [3], TypeError, "argument xs: expected an array"),
        ("sort", [np.zeros((2, 2))], TypeError, "flat array of numbers"),
        ("sort", [[True]], TypeError, "flat array of numbers"),
        ("sort", [np.zeros(1, complex)], TypeError, "complex128"),
        ("pairs", [[[1], 2]], TypeError, "not all of one type"),
        ("pairs", [{"a b": [1]}], ValueError, "name of a field"),
        ("lengths", [[1]], TypeError, "array of rows"),
        ("sparse_transpose", [1, [[1]]], TypeError, r"rows of \(column, value\)"),
        ("search_sorted", [[1], [0.5]], TypeError, "argument queries"),
    ],
)
def test_python_bad_input(library, name, args, error, message):
    with pytest.raises(error, match=message):
        getattr(library, name)(*args)
