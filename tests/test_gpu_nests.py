"""The GPU's schedules for chains of rows, products and reads across rows, against NumPy."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal as assert_equal

import dpc
from dpc.runtime.select import get_backend

pytestmark = pytest.mark.parametrize("backend", ["sim", "cuda"], indirect=True)

# `last` is the last value that is not 0, by an operator that does not commute.
SOURCE = """
def last (xs: []i32) = reduce (\\a b -> if b == 0 then a else b) 0 xs
def passes (xs: []i32) =
  let shift = last xs + i32.i64 (length xs)
  let ys = map (\\x -> (x + shift) / 3) xs
  let total = i32.sum ys
  in (shift, total, map (\\y -> y * total) ys)
entry ragged (rows: [][?]i32) = unzip3 (map passes rows)
entry regular [n][m] (rows: [n][m]i32) = unzip3 (map passes rows)
entry looked_up (table: []i64) (rows: [][?]i64) =
  map (\\r -> let top = i64.maximum (map (\\x -> table[x]) r) in map (\\x -> table[x] - top) r) rows

entry product [b][n][m][p] (xs: [b][n][p]i32) (ys: [b][m][p]i32) =
  map2 (\\x y -> map (\\u -> map (\\v -> last (map2 (*) u v)) y) x) xs ys
entry matmul [n][m][p] (a: [n][p]f32) (b: [p][m]f32) =
  map (\\u -> map (\\v -> f32.sum (map2 (*) u v)) (transpose b)) a
entry all_pairs (xs: []i32) (ys: []i32) = map (\\x -> i32.sum (map (\\y -> x / y) ys)) xs

entry turned [b][n][m] (xs: [b][n][m]i32) = map transpose xs
entry column_sums [n][m] (xs: [n][m]i32) = map i32.sum (transpose xs)
entry column_lasts [b][n][m] (xs: [b][n][m]i32) = map (\\x -> map last (transpose x)) xs
"""


@cache
def compiled(backend):
    return dpc.compile(SOURCE, backend=backend)


@pytest.fixture
def module(backend):
    return compiled(backend)


@pytest.fixture
def launched(backend, monkeypatch):
    """The names of the kernels that a test launches."""
    from dpc.gpu.plan import Routine

    names, launch = [], Routine.launch

    def note(routine, *args):
        names.append(routine.kernel.name)
        launch(routine, *args)

    monkeypatch.setattr(Routine, "launch", note)
    monkeypatch.setattr(get_backend(backend), "multiprocessors", 2)
    return names


def numbers(*shape):
    return np.random.default_rng(3).integers(-4, 5, shape, np.int32)


def ragged(lengths, values):
    return dpc.Ragged(np.cumsum([0, *lengths]), values)


def last(xs):
    padded = np.concatenate([np.zeros((*xs.shape[:-1], 1), xs.dtype), xs], -1)[..., ::-1]
    return np.take_along_axis(padded, (padded != 0).argmax(-1)[..., None], -1)[..., 0]


def check_passes(found, rows, values):
    shifts = [last(row) + len(row) for row in rows]
    ys = [(row + shift) // 3 for row, shift in zip(rows, shifts, strict=True)]
    assert_equal(found[0], shifts)
    assert_equal(found[1], [y.sum(dtype=np.int32) for y in ys])
    expected = np.concatenate([[], *(y * y.sum() for y in ys)]).astype(np.int64)
    assert_equal(values, expected.astype(np.int32))


@pytest.mark.parametrize(
    "lengths",
    [
        [],
        [0] * 3000,
        [3, 0, 2, 0, 0, 251],
        [2048],
        [1, 2047, 2048, 5, 2041, 2042, 2049, 0, 2040, 2043, 2049, 2050, 3],
        [1] * 4000 + [700] * 9,
        [5, *[0] * 9000, 4500, *[0] * 9000, 1],
        [0, 2, 80_000, 30_001, 0, 1, 9000],
        np.random.default_rng(1).poisson(4, 3000),
    ],
    ids=len,
)
def test_a_chain_over_ragged_rows(module, launched, lengths):
    rows = ragged(lengths, numbers(sum(lengths)))
    found = module.ragged(rows)
    check_passes(found, np.split(rows.values, rows.offsets[1:])[:-1], found[2].values)
    assert launched.count("row_chain") == 1
    assert len(launched) <= (2 if sum(lengths) <= 2048 else 6)


@pytest.mark.parametrize(
    ("count", "width"),
    [(0, 3), (3000, 0), (5, 7), (2500, 1), (700, 13), (3, 2041), (3, 2048), (2, 2049)],
)
def test_a_chain_over_regular_rows(module, launched, count, width):
    found = module.regular(rows := numbers(count, width))
    check_passes(found, rows, found[2].ravel())
    assert (launched == ["row_chain"]) == (width <= 2048)


@pytest.mark.parametrize("bad", [20, 3000])
def test_a_chain_stops_at_a_failed_check(module, bad):
    keys, lengths = np.arange(5100) % 7, [50, 50, 5000]
    assert_equal(module.looked_up(np.arange(7), ragged(lengths, keys)).values, keys - 6)
    keys[bad] = 1 << 40
    with pytest.raises(dpc.RunError, match=str(1 << 40)):
        module.looked_up(np.arange(7), ragged(lengths, keys))


@pytest.mark.parametrize(
    ("batches", "n", "m", "steps", "tiled"),
    [(2, 61, 50, 19, True), (1, 250, 13, 3, True), (1, 40, 60, 300, True), (90, 3, 3, 3, False)],
)
def test_a_product_keeps_the_order_of_its_steps(module, launched, batches, n, m, steps, tiled):
    xs, ys = numbers(batches, n, steps), numbers(batches, m, steps)[..., ::-1]
    assert_equal(module.product(xs, ys), last(xs[:, :, None] * ys[:, None]))
    assert ("product" in launched) == tiled


@pytest.mark.parametrize(("n", "m"), [(120, 250), (1, 1000), (14, 200), (0, 9)])
def test_matrix_product(module, launched, n, m):
    a, b = numbers(n, 37).astype(np.float32), numbers(37, m).astype(np.float32)
    assert_equal(module.matmul(a, b), a @ b)
    assert "product" in launched or n < 2


def test_all_pairs_with_a_check(module, launched):
    xs, ys = numbers(1000), np.arange(700) % 3 + 1
    assert_equal(module.all_pairs(xs, ys), (xs[:, None] // ys).sum(1))
    assert "product" in launched
    ys[650] = 0
    with pytest.raises(dpc.RunError, match="zero"):
        module.all_pairs(xs, ys)


@pytest.mark.parametrize(
    "shape", [(1, 64, 32), (1, 131, 67), (3, 21, 45), (1, 3, 900), (1, 900, 3)]
)
def test_reading_across_rows(module, launched, shape):
    turned = (xs := numbers(*shape)).transpose(0, 2, 1)
    assert_equal(module.turned(xs), turned)
    assert ("transpose" in launched) == (min(shape[1:]) > 3)
    assert_equal(module.column_sums(xs[0]), xs[0].sum(0))
    assert_equal(module.column_lasts(xs), last(turned))
    assert launched.count("column_reduce") == 2
