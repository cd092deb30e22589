"""Memory that runs out, that must stay level or go back, and sizes at the edge of their types."""

import time

import numpy as np
import pytest
from process_support import PATIENCE, on_linux, printed_by

import dpc
from dpc.lang.prims import Prim
from dpc.runtime import cpu_pool, pool
from dpc.runtime.select import get_backend

SMALLEST, LARGEST = -(2**63), 2**63 - 1
SIZES = """
import "segmented"
entry table (n: i64) (m: i64) = tabulate_2d n m (+)
entry flat (n: i64) (m: i64) = i64.sum (flatten (tabulate_2d n m (+)))
entry cut (n: i64) (m: i64) = (unflatten (iota 4 :> [n * m]i64) : [n][m]i64)[n - 1, m - 1]
entry joined (n: i64) (m: i64) = iota n ++ iota m ++ iota n ++ iota m
entry rows (n: i64) (m: i64) = map iota [n, n, n, n, m]
entry segmented (n: i64) (m: i64) = map i64.sum (segments [n, n, n, n, m] (iota m))
entry bins (n: i64) (m: i64) = map (\\i -> hist (+) 0 m [i] [1i32]) (iota n)
entry lanes (n: i64) (m: i64) =
  map (\\i -> i64.sum (loop xs = iota m for _ < n do scan (+) i xs)) (iota n)
entry range (first: i64) (last: i64) = first...last
entry stepped (second: i64) (last: i64) = -2..second...last
entry divided (xs: []i64) (y: i64) = (xs[0] / y, map (\\x -> [x / y, x % y, x // y, x %% y]) xs)
"""
OVERFLOWS = {  # Arguments that work, and arguments whose size wraps round to a small one.
    "table": ((1, 2), (4, 2**62 + 1), "out of memory"),
    "flat": ((1, 2), (4, 2**62 + 1), "too many"),
    "cut": ((2, 2), (4, 2**62 + 1), "cannot cut 4 elements"),
    "joined": ((1, 2), (2**62, 2**62 + 1), "too many"),
    "rows": ((1, 2), (2**62, 3), "too many"),
    "segmented": ((0, 2), (2**62, 3), "cannot have length"),
    "bins": ((1, 2), (4, 2**62 + 1), "out of memory"),
    "lanes": ((1, 2), (4, 2**62 + 1), "out of memory"),
    "range": ((1, 2), (SMALLEST, LARGEST), "not valid"),
    "stepped": ((1, 2), (LARGEST, 5), "not valid"),
}
native = pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)


@native
@pytest.mark.parametrize("name", OVERFLOWS)
def test_a_size_that_overflows_is_an_error_that_passes(name, backend):
    fine, absurd, message = OVERFLOWS[name]
    entry, reference = (getattr(dpc.compile(SIZES, b), name) for b in (backend, "interp"))
    with pytest.raises(dpc.RunError, match=message):
        entry(*absurd)
    assert entry(*fine).tolist() == reference(*fine).tolist()


GRID, FOUR = "tabulate_2d n n (+)", "iota n ++ iota n ++ iota n ++ iota n"
UNSTORED = {  # An expression in n, its value for n = 3, and an n for which a size in it overflows.
    "flatten": (f"length (flatten ({GRID}))", 9, 2**32),
    "flatten to a small size": (f"length (flatten ({GRID}))", 9, 2**33 + 1),
    "three dimensions": ("length (flatten_3d (tabulate_3d n n n (\\_ _ _ -> 0i8)))", 27, 2**22),
    "indices": (f"length (indices (flatten (transpose ({GRID}))))", 9, 2**32),
    "concat": (f"length ({FOUR})", 12, 2**62),
    "concat, summed": (f"i64.sum ({FOUR})", 12, 2**62),
    "rows of a map": (f"length (transpose (map (\\_ -> flatten ({GRID})) [1, 2]))", 9, 2**32),
    "arms": (f"length (if n > 5 then {FOUR} else reverse ({FOUR}))", 12, 2**62),
    "ragged": ("length (flatten (map iota [n, n, n, n]))", 12, 2**62),
    "regular as ragged": (f"length (flatten ({GRID} :> [][?]i64))", 9, 2**32),
    "segments": ("length (flatten (segments ([n] ++ replicate 4 (n & -4)) (iota n)))", 3, 2**62),
    "lengths": ("(lengths (segments [n] (iota n)))[0]", 3, 2**62 + 1),
}
PLACES = {"host": "def main (n: i64) = [{}]", "map": "def main (n: i64) = map (\\n -> {}) [n]"}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", UNSTORED)
def test_the_size_of_an_array_that_is_never_stored_does_not_wrap(name, place, backend):
    expression, value, absurd = UNSTORED[name]
    main = dpc.compile('import "segmented"\n' + PLACES[place].format(expression), backend).main
    with pytest.raises(dpc.RunError, match=r"too many|out of memory"):
        main(absurd)
    assert main(3).tolist() == [value]


def test_the_longest_array_rotates():
    main = dpc.compile("def main (n: i64) = (rotate (-1) (iota n))[n - 1]", "cpu").main
    assert main(LARGEST) == LARGEST - 2


def test_offsets_are_refused_where_sums_of_lengths_could_wrap():
    with pytest.raises(ValueError, match="out of range"):
        dpc.Ragged([0, 2**62], np.empty((2**62, 0), bool))


def test_the_smallest_integer_over_minus_one_wraps(backend):
    first, rows = dpc.compile(SIZES, backend).divided([SMALLEST] * 9, -1)
    assert (first, rows.tolist()) == (SMALLEST, [[SMALLEST, 0, SMALLEST, 0]] * 9)


RUNAWAY = """
def deep (n: i64) : i64 = if n == 0 then 1 else 1 + deep (n + 1)
def wide (n: i64) : i64 = if n == 0 then 1 else i64.sum (map wide [n + 1, n + 1])
entry direct (n: i64) = deep n
entry mapped (n: i64) = i64.sum (map deep [n, n - 1])
entry growing (n: i64) = i64.sum (map wide [n, n - 1])
"""


@pytest.mark.parametrize("name", ["direct", pytest.param("mapped", marks=pytest.mark.slow)])
def test_endless_recursion_is_an_error_that_passes(name):
    entry = getattr(dpc.compile(RUNAWAY, "cpu"), name)
    with pytest.raises(dpc.RunError, match="recursion is too deep"):
        entry(2)
    assert entry(-3) == {"direct": 4, "mapped": 9}[name]


@on_linux
@pytest.mark.parametrize("backend", ["cpu", "interp"])
def test_memory_may_run_out_at_any_point_of_a_recursion_on_the_host(backend):
    source = """
    def down (xs: *[]i64) (d: i64) : i64 =
      if d == 0 then 0 else let xs[0] = d in xs[1] + down (copy xs) (d - 1)
    entry main (n: i64) (d: i64) = i64.sum (map (\\i -> down (replicate 2 i) d) (iota n))
    """
    script = """
    main = dpc.compile(*sys.argv[1:]).main
    main(3, 4)
    for megabytes in range(1, 6):
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (megabytes << 20), -1))
        found = problem(main, 3, -1)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(found.startswith("out of memory"), main(3, 4))
    """
    assert printed_by(script, source, backend) == ["True 12"] * 5


@on_linux
@pytest.mark.parametrize(
    "limit",
    [
        "cap(int(open('/proc/self/statm').read().split()[0]) * 4096 + (200 << 20))",
        # As in a container, where no allocation fails, and the process is killed instead.
        "cap(4 << 30); cpu_pool.available_memory = lambda: start + (200 << 20) - resident()",
    ],
    ids=["address space", "container"],
)
def test_lanes_that_multiply_run_out_of_memory_and_leave_none_held(limit):
    script = f"""
    from dpc.runtime import cpu_pool, select
    growing = dpc.compile(sys.argv[1], "cpu").growing
    growing(-17)
    start = resident()
    {limit}
    try:
        growing(2)
    except dpc.RunError as error:
        kept = error  # As a notebook does.
    select.get_backend("cpu").memory.release()
    # Unlike getrusage's, this peak is not inherited from the process that runs the tests.
    peak = int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) << 10
    print(kept.problem[:13], peak - start < 220 << 20, resident() - start < 60 << 20, growing(-3))
    """
    assert printed_by(script, RUNAWAY, DPC_THREADS="2") == ["out of memory True True 24"]


def test_outputs_that_fit_only_one_at_a_time_are_refused(monkeypatch):
    monkeypatch.setattr(cpu_pool, "available_memory", lambda: 1 << 30)
    writes = [0]
    memory = cpu_pool.Pool(lambda: writes[0])
    memory.array(Prim.I8, 600 << 20)
    writes[0] += 1  # The system now counts it.
    memory.array(Prim.I8, 600 << 20)
    with pytest.raises(MemoryError):
        memory.array(Prim.I8, 600 << 20)
    assert len(memory.array(Prim.I8, 600 << 20)[0]) == 600 << 20


def test_idle_blocks_are_freed_without_a_further_call(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    freed = []
    idle = pool.IdleBlocks(freed.append)
    assert idle.take(1) is None
    for count, block in enumerate("ab", 1):  # The second comes after the shelves were empty.
        pool.Lease(block, 1, 0, idle)
        wait_until(lambda: len(freed) == count)  # noqa: B023
        time.sleep(0.03)
    assert (freed, idle.take(1)) == (["a", "b"], None)


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@on_linux
def test_the_cpu_gives_memory_back():
    script = """
    from dpc.runtime import pool
    pool.IDLE_SECONDS = 0.05
    main = dpc.compile("def main (n: i64) = replicate n 1i8", "cpu").main
    result = main(100 << 20)
    held = resident()
    del result
    while resident() > held - (90 << 20):
        time.sleep(0.01)
    print(main(100 << 20).all())
    """
    assert printed_by(script) == ["True"]


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_the_gpu_gives_memory_back(backend, monkeypatch):
    from pycuda import driver

    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    with (device := get_backend(backend)).active():
        buffer = device.allocate(Prim.I8, 100 << 20)
        free, _ = driver.mem_get_info()
        del buffer
        wait_until(lambda: driver.mem_get_info()[0] > free + (90 << 20))


@on_linux
@pytest.mark.slow
def test_many_calls_leave_memory_level():
    script = """
    source = "def main (rows: [][?]i64) i = map (\\\\r -> scan (+) 0 (filter (> r[i]) r)) rows"
    main = dpc.compile(source, "cpu").main
    rows = dpc.Ragged.from_lists([[1, 2, 3], [4, 5]])
    def calls(count):
        return sum("out of bounds" in problem(lambda: len(main(rows, n % 3))) for n in range(count))
    calls(3000)
    start = resident()
    print(calls(100_000), (resident() - start) >> 20)
    """
    failed, grown = printed_by(script)[0].split()
    assert failed == "33333" and int(grown) < 1


@on_linux
@pytest.mark.slow
def test_many_modules_leave_memory_level():
    script = """
    import gc
    def modules(numbers):
        for n in numbers:
            main = dpc.compile(f"def main (xs: []i64) = i64.sum (map (^ {n}) xs)", "cpu").main
            assert main(np.zeros(3, int)) == 3 * n
        gc.collect()
    modules(range(100))
    start = resident()
    modules(range(100, 1100))
    print((resident() - start) >> 10)
    """
    assert int(printed_by(script)[0]) < 4000


HUGE = """
def bytes (n: i64) = map i8.i64 (iota n)
entry mapped (n: i64) = bytes n
entry summed (xs: []i8) = i64.sum (map i64.i8 xs)
entry counted (n: i64) = i64.maximum (iota n)
entry scanned (n: i64) = scan (+) 0 (replicate n 1i8)
entry filtered (xs: []i8) (i: i8) = filter (!= i) xs
entry binned (xs: []i8) = hist (+) 0 256 (map (i64.u8 <-< u8.i8) xs) (map (const 1i64) xs)
entry far_bin (n: i64) = hist (+) 0 n [n - 1, n - 1] [3i8, 4]
entry scattered (n: i64) = scatter (replicate n 0i8) (map (\\i -> n - 1 - i) (iota n)) (bytes n)
entry row_sums (rows: [][?]i8) = map (map (const 1i64) >-> i64.sum) rows
entry row_lasts (rows: [][?]i8) = map last rows
entry row_scans (rows: [][?]i8) = map (map (const 1i8) >-> scan (+) 0) rows
entry row_filters (rows: [][?]i8) = map (filter (!= 0)) rows
entry rows_made (ns: []i64) = map bytes ns
"""


@pytest.mark.slow
def test_arrays_and_rows_of_over_two_to_the_31_elements():
    """It takes 5 GB."""
    m, periods = dpc.compile(HUGE, "cpu"), 2**23 + 2**16
    n, period = periods * 256, np.arange(256).astype(np.int8)

    def repeats(array, pattern, times=periods):
        rows = array.reshape(times, len(pattern))
        return (rows[::4099] == pattern).all() and (rows[-(2**17) :] == pattern).all()

    assert m.counted(2**32 + 5) == 2**32 + 4
    assert repeats(m.scanned(n), period + 1)
    assert repeats(m.scattered(n), period[::-1])
    assert m.far_bin(n)[-2:].tolist() == [0, 7]
    assert repeats(m.rows_made([2, n]).values[2:], period)
    xs = m.mapped(n)
    assert repeats(xs, period)
    assert m.summed(xs) == -128 * periods
    assert repeats(m.filtered(xs, 0), period[1:])
    assert (m.binned(xs) == periods).all()
    rows = dpc.Ragged(np.array([0, 256, n - 256, n]), xs)
    assert m.row_sums(rows).tolist() == [256, n - 512, 256]
    assert m.row_lasts(rows).tolist() == [-1] * 3
    assert repeats(m.row_scans(rows).values, period + 1)
    kept = m.row_filters(rows)
    assert kept.offsets.tolist() == [0, 255, 255 * (periods - 1), 255 * periods]
    assert repeats(kept.values, period[1:])
