"""Recursion inside a CPU's kernel, and the ways back to the host's."""

import numpy as np
import pytest

import dpc
from dpc.cpu import entry
from dpc.cpu.descent_launch import DescentPlan
from dpc.runtime.select import get_backend

SOURCE = """
def fib (n: i32) : i64 = if n < 2 then i64.i32 n else fib (n - 1) + fib (n - 2)
entry fibs (ns: []i32) = (fib 25, map fib ns)

def depth (n: i64) : i64 = if n == 0 then 0 else 1 + depth (n - 1)
entry depths (ns: []i64) = map depth ns

def split (xs: []i32) : ([]i32, f32, []i32) =
  if length xs < 2 then (xs, 0.5, [])
  else let (as, x, bs) = split xs[2:] in ([xs[0]] ++ bs, x + 1, [xs[1]] ++ as)
entry splits (rows: [][?]i32) = (split rows[0], unzip3 (map split rows))

def search (table: []i64) (low: i64) (high: i64) (x: i64) : i64 =
  if low == high then low
  else let middle = (low + high) / 2
       in if table[middle] < x then search table (middle + 1) high x else search table low middle x
entry searches (table: []i64) (end: i64) (xs: []i64) = map (search table 0 end) xs

def leaves (n: i64) : []i64 =
  if n < 3 then [n] else flatten (map (\\d -> leaves (n - d)) (map (+ 1) (iota 3)))
entry trees (ns: []i64) = map leaves ns

def doubled (n: i64) : []u8 = if n == 0 then [1] else let xs = doubled (n - 1) in xs ++ xs
entry grown (n: i64) = doubled n
"""


@pytest.fixture(scope="module")
def module():
    return dpc.compile(SOURCE, "cpu")


@pytest.fixture
def outcomes(monkeypatch):
    """For each try at a recursion in a kernel: 'done' or 'gave up'."""
    seen, real = [], DescentPlan._attempt

    def attempt(*args):
        outcome = real(*args)
        seen.append("done" if type(outcome) is list else "gave up")
        return outcome

    monkeypatch.setattr(DescentPlan, "_attempt", attempt)
    return seen


def test_each_call_from_outside_is_one_kernel(module, outcomes):
    single, several = module.fibs([0, 1, 10, 20])
    assert (single, several.tolist(), outcomes) == (75025, [0, 1, 55, 6765], ["done"] * 2)


def test_several_results(module, outcomes):
    rows = [list(range(n)) for n in (7, 0, 1, 2, 40)]
    found, expected = (m.splits(rows) for m in (module, dpc.compile(SOURCE, "interp")))
    assert [p.tolist() for r in found for p in r] == [p.tolist() for r in expected for p in r]
    assert outcomes == ["done"] * 2


def test_a_shared_table_and_a_failed_check(module, outcomes):
    table, xs = np.arange(0, 300_000, 3), np.arange(0, 300_000, 7)
    assert np.array_equal(module.searches(table, len(table), xs), np.searchsorted(table, xs))
    assert outcomes == ["done"]
    with pytest.raises(dpc.RunError, match="index 100000 is out of bounds"):
        module.searches(table, len(table) + 1, xs)
    assert module.searches(table, len(table), [4]).tolist() == [2]


def test_calls_under_a_map_of_the_recursion_itself(module, outcomes):
    def leaves(n):
        return [n] if n < 3 else [leaf for d in (1, 2, 3) for leaf in leaves(n - d)]

    assert module.trees([0, 9, 4]).tolist() == [leaves(0), leaves(9), leaves(4)]
    assert outcomes == ["done"]


def test_what_outgrows_the_arena_goes_to_the_host(module, outcomes):
    assert np.array_equal(module.grown(20), np.ones(1 << 20))
    assert outcomes[0] == "gave up" and outcomes[-1] == "done"


def test_results_near_the_limit_always_go_the_same_way(module, outcomes):
    for lanes in (50, 200, 800):
        outcomes.clear()
        assert {len(module.trees([9] * lanes).values) for _ in range(5)} == {105 * lanes}
        assert outcomes == outcomes[: len(outcomes) // 5] * 5
        assert outcomes[0] == "done" or lanes > 50


def test_a_deep_recursion_gets_the_stack_of_a_lone_thread(module, outcomes):
    assert module.depths([3, 90_000, 0]).tolist() == [3, 90_000, 0]
    assert set(outcomes) == {"done"}


def test_an_endless_recursion_is_found_without_taking_every_lane_that_far(module, monkeypatch):
    module.depths([1])
    device, sizes = get_backend("cpu"), []
    allocate = device.memory.array

    def counted(prim, count):
        sizes.append(count)
        assert len(sizes) < 100
        return allocate(prim, count)

    monkeypatch.setattr(device.memory, "array", counted)
    with pytest.raises(dpc.RunError, match="recursion is too deep"):
        module.depths(np.full(100_000, -1))
    assert module.depths([3]).tolist() == [3]


def test_what_outgrows_the_stack_goes_to_the_host(outcomes, monkeypatch):
    monkeypatch.setattr(entry, "_LONE_BYTES", 1 << 16)
    assert dpc.compile(SOURCE, "cpu").depths([3, 20_000, 0]).tolist() == [3, 20_000, 0]
    assert set(outcomes) == {"gave up"} and len(outcomes) < 60
