"""The CPU target: its arithmetic, its tiles and threads, and other processors than this one."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dpc
from dpc import api, pipeline
from dpc.cpu import schedule
from dpc.cpu.native import assembly
from dpc.cpu.target import Target, host_target
from dpc.cpu.vectorise import vectorise
from dpc.flatten.segmented import operations
from dpc.runtime.cpu import CpuBackend

SOURCE = """
def compose (a: u32, b: u32) (c: u32, d: u32) = (a * c, b * c + d)
def affine (xs: []u32) = map (\\x -> (2 * x + 1, x)) xs
entry sums (rows: [][?]u32) = (map u32.sum rows, u32.sum (flatten rows))
entry scans (rows: [][?]u32) = (map (scan (+) 0) rows, scan (+) 0 (flatten rows))
entry odds (rows: [][?]u32) = (map (filter (\\x -> x % 2 == 1)) rows, filter (> 9) (flatten rows))
entry ordered (rows: [][?]u32) =
  ( map (\\r -> (reduce compose (1, 0) (affine r)).1) rows
  , map (map (.1) <-< scan compose (1, 0) <-< affine) rows)
entry counts (rows: [][?]u32) =
  let xs = flatten rows in hist (+) 0 100 (map (\\x -> i64.f32 (f32.sqrt (f32.u32 x))) xs) xs
entry places (ns: []i64) = flatten (map (\\n -> map (+ n) (iota n)) ns)
"""


@pytest.fixture(scope="module", params=[16, 32, 64])
def module(request):
    """Three threads, and each width of vector whether or not this processor has it."""
    backend = CpuBackend(replace(host_target(), vector_bytes=request.param))
    backend.threads = 3
    with pytest.MonkeyPatch.context() as patch:
        for user in api, pipeline:
            patch.setattr(user, "get_backend", lambda name: backend)
        yield dpc.compile(SOURCE, "cpu")


def tile_shapes():
    random, tile = np.random.default_rng(1), 1 << 16
    return {
        "short": random.poisson(3, 60_000),
        "giant": np.array([0, 5, 200_000, 0, 0, 3]),
        "empty tiles": np.concatenate([[7], np.zeros(100_000, int), [9, 0]]),
        "ends on tile edges": np.array([tile - 1, tile - 2, tile, tile - 1, 2 * tile - 1, 0]),
    }


@pytest.mark.parametrize("shape", tile_shapes())
def test_rows_that_cross_tiles(module, shape):
    lengths = tile_shapes()[shape]
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    xs = np.random.default_rng(2).integers(0, 20, offsets[-1], dtype=np.uint32)
    rows, starts = dpc.Ragged(offsets, xs), np.repeat(offsets[:-1], lengths)
    running = np.concatenate([[0], np.cumsum(xs, dtype=np.int64)])
    equal = np.testing.assert_array_equal

    per_row, whole = module.sums(rows)
    equal(per_row, np.diff(running[offsets]))
    assert whole == running[-1]
    per_row, whole = module.scans(rows)
    equal(per_row.values, running[1:] - running[starts])
    equal(whole, running[1:])
    per_row, whole = module.odds(rows)
    equal(per_row.values, xs[xs % 2 == 1])
    equal(per_row.offsets, np.concatenate([[0], np.cumsum(xs % 2)])[offsets])
    equal(whole, xs[xs > 9])
    equal(module.counts(rows), np.bincount(np.sqrt(xs).astype(int), xs, 100))
    equal(module.places(lengths), np.arange(len(xs)) - starts + np.repeat(lengths, lengths))

    expected = [0]
    for at, (x, start) in enumerate(zip(xs.tolist(), starts.tolist(), strict=True)):
        expected.append((expected[-1] * (at > start) * (2 * x + 1) + x) % 2**32)
    totals, scans = module.ordered(rows)
    equal(scans.values, expected[1:])
    equal(totals, np.array(expected)[offsets[1:]] * (lengths > 0))


def test_memory_is_reused_only_when_no_view_of_a_result_is_left():
    main = dpc.compile("def main (n: i64) (x: i64) = replicate n x", "cpu").main
    view = main(10**6, 1)[5:].reshape(5, -1)
    address = view.ctypes.data - 5 * 8
    other = main(10**6, 2)
    assert (view == 1).all() and (other == 2).all()
    del view
    assert main(10**6, 3).ctypes.data == address


def test_float_results_repeat_to_the_bit():
    source = """
    def main (xs: []f32) =
      (f32.sum xs, scan (+) 0 xs, hist (+) 0 4 (map (\\x -> i64.f32 (4 * x)) xs) xs)
    """
    main, xs = dpc.compile(source, "cpu").main, np.random.default_rng(3).random(900_000, np.float32)
    assert len({b"".join(part.tobytes() for part in main(xs)) for _ in range(8)}) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    main, xs = dpc.compile("def main xs = scan (+) 0i64 xs", "cpu").main, np.ones(500_000, int)
    assert main(xs)[-1] == len(xs)
    if (child := os.fork()) == 0:
        os._exit(7 if main(xs)[-1] == len(xs) else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.parametrize(
    ("target", "register"),
    [
        (Target("x86_64-unknown-linux-gnu", "x86-64", "", 16), "%xmm"),
        (Target("x86_64-unknown-linux-gnu", "haswell", "", 32), "%ymm"),
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64), "%zmm"),
        (Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16), ".4s"),
    ],
    ids=lambda value: getattr(value, "cpu", ""),
)
def test_other_processors_get_vector_code(target, register):
    programs = Path(__file__).parents[1] / "programs"
    for name in "spmv", "positives", "softmax", "mandelbrot":
        checked = api.check(api.read_source(programs / f"{name}.dp"))
        ops = operations(pipeline.segmented(checked.elaborate(next(iter(checked.entries)))))
        kernels = [r.build() for op in ops for r in schedule.plan_for(op, target).routines]
        code = "".join(assembly(vectorise(kernel, target), target) for kernel in kernels)
        assert register in code or ".2d" in code


@pytest.mark.parametrize("shape", ["short", "giant"])
@pytest.mark.parametrize("shared", [False, True])
def test_gathers_by_row(shape, shared):
    source = """
    def main (cols: [][?]i32) (vals: [][?]i64) (x: []i64) =
      let products = map2 (map2 (\\c v -> v * x[c])) cols vals
      in (map i64.sum products, map (scan (+) 0) products)
    """
    lengths, random = tile_shapes()[shape], np.random.default_rng(4)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    cols, vals, x = random.integers(0, 50, (3, offsets[-1]))
    columns, weights = dpc.Ragged(offsets, cols), dpc.Ragged(offsets, vals)
    if not shared:
        weights = dpc.Ragged._trusting(offsets.copy(), len(vals), vals)
    main, running = (
        dpc.compile(source, "cpu").main,
        np.concatenate([[0], np.cumsum(vals * x[cols])]),
    )
    sums, scans = main(columns, weights, x)
    np.testing.assert_array_equal(sums, np.diff(running[offsets]))
    np.testing.assert_array_equal(
        scans.values, running[1:] - np.repeat(running[offsets[:-1]], lengths)
    )
    with pytest.raises(dpc.RunError, match="index 49 is out of bounds"):
        main(columns, weights, x[:49])
