"""Nests whose lanes run by themselves, in a thread, a warp or a block."""

from pathlib import Path

import numpy as np
import pytest

import dpc
from dpc import pipeline
from dpc.flatten.segmented import PerLane, operations
from dpc.lang import frontend
from dpc.lang.errors import Source
from dpc.runtime.select import get_backend
from dpc.testing import run_file

PROGRAMS = Path(__file__).parents[1] / "programs"
VERSIONS = ["flat", "thread", "warp", "block"]

EVERYTHING = """
def compose (a: i64, b: i64) (c: i64, d: i64) = (a * c, b * c + d)
def main (rows: [][?]i64) =
  map (\\xs ->
    let (ys, _) =
      loop (ys, zs) = (scan (+) 0 xs, reverse xs) for i < length xs % 3 do
        (if i == 0 then zs with [0] = ys[length ys - 1] else map2 (-) zs ys, ys)
    let odd = filter (\\y -> y % 2 == 1) ys
    let bins = hist i64.max 0 3 (map (% 3) ys) ys
    let cells = flatten (map (\\y -> iota (y % 3)) ys)
    in (ys, bins, (reduce compose (1, 0) (zip odd odd)).1 + i64.sum cells / xs[0]))
  rows
"""


@pytest.fixture
def compiled_backend(backend):
    if backend == "interp":
        pytest.skip("the interpreter has no versions")
    return backend


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_of_every_operation(compiled_backend, version, monkeypatch):
    monkeypatch.setenv("DPC_VERSION", version)
    random = np.random.default_rng(0)
    rows = [random.integers(1, 9, n).tolist() for n in (1, 2, 7, 8, 9, 31, 32, 34, 256, 257, 299)]
    main = dpc.compile(EVERYTHING, compiled_backend).main
    expected = [part.tolist() for part in dpc.compile(EVERYTHING, "interp").main(rows)]
    assert [part.tolist() for part in main(rows)] == expected
    with pytest.raises(dpc.RunError, match="index 0 is out of bounds"):
        main([*rows, []])
    assert [part.tolist() for part in main(rows)] == expected


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("program", ["insertion_sort", "softmax", "checks"])
def test_programs_in_each_version(compiled_backend, program, version, monkeypatch):
    monkeypatch.setenv("DPC_VERSION", version)
    outcomes = list(run_file(PROGRAMS / f"{program}.dp", compiled_backend))
    assert {outcome.verdict for outcome in outcomes} == {"passed"}


def launches(source, *args):
    """The result on sim, and the number of kernels that it took."""
    main, sim = dpc.compile(source, "sim").main, get_backend("sim")
    sim.launches = 0
    return main(*args), sim.launches


STEPS = "loop xs for _i < 30 do let total = i64.sum xs in map (\\x -> (x + total) % 11) xs"


def stepped(xs):
    for _ in range(30):
        xs = (xs + xs.sum()) % 11
    return xs.tolist()


def test_a_loop_of_small_steps_is_one_kernel():
    result, count = launches(f"def main (xs: []i64) = {STEPS}", xs := np.arange(300))
    assert (result.tolist(), count) == (stepped(xs), 1)


def test_a_loop_of_updates_is_one_kernel():
    source = "def main (xs: *[]i64) = loop xs for i < 48 do xs with [i + 2] = xs[i] + xs[i + 1]"
    result, count = launches(source, np.ones(50, int))
    assert (result[-1], count) == (12586269025, 1)


@pytest.mark.parametrize(("longest", "is_flat"), [(9, False), (700, True)])
def test_skewed_rows_go_to_the_flat_version(longest, is_flat):
    rows = [np.arange(n) for n in [3] * 200 + [longest]]
    source = f"def main (rows: [][?]i64) = map (\\xs -> {STEPS}) rows"
    result, count = launches(source, dpc.Ragged.from_lists(rows))
    assert result.tolist() == [stepped(row) for row in rows]
    assert count > 30 if is_flat else count == 1


def test_the_cpu_gives_up_on_a_loop_whose_steps_grow_large():
    source = """
    def main (n: i64) =
      loop (total, size) = (0, 1) while size < n do (total + i64.sum (iota size), 4 * size)
    """
    assert dpc.compile(source, "cpu").main(10**6)[0] == sum(sum(range(4**k)) for k in range(10))


@pytest.mark.parametrize(
    ("body", "teams"),
    [
        ("map f32.sum rows", []),
        ("#[sequential_inner] map f32.sum rows", [["THREAD"]]),
        ("#[flattening(only_intra)] map f32.sum rows", [["BLOCK"]]),
        ("#[flattening(sequentialise_nonuniform)] map f32.sum rows", [["THREAD"]]),
        ("map (\\r -> #[sequential] f32.sum r) rows", [["THREAD"]]),
        ("#[sequential] map f32.sum rows", [["THREAD"]]),
        ("map twice rows", [["THREAD", "WARP", "BLOCK"]]),
        ("#[flattening(only_inner)] map twice rows", []),
        ("#[flattening(no_outer)] map twice rows", [["WARP", "BLOCK"]]),
        ("#[flattening(no_intra)] map twice rows", [["THREAD"]]),
    ],
)
def test_attributes_choose_the_versions(body, teams):
    source = f"""
    def twice (r: []f32) = loop total = 0 for _i < 2 do f32.sum (map (+ total * 0) r)
    def main (rows: [][?]f32) = {body}
    """
    program = frontend.load(Source("test.dp", source)).elaborate("main")
    lanes = [op for op in operations(pipeline.segmented(program)) if isinstance(op, PerLane)]
    assert [[team.name for team in op.teams] for op in lanes] == teams
    assert dpc.compile(source, "sim").main([[1, 2], [], [4]]).tolist() == [3, 0, 4]


def test_a_state_of_one_size_lets_rows_of_any_length_loop_in_one_kernel():
    source = """
    def main (rows: [][?]i64) (weights: []i64) =
      let step sums x = map2 (\\w s -> s + w * x) weights sums
      in map (foldl step (map (const 0) weights)) rows
    """
    result, count = launches(source, [[1, 2, 3], [], [4]], [1, 10])
    assert (result.tolist(), count) == ([[6, 60], [0, 0], [4, 40]], 1)
