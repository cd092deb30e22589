"""The tools of the command: test, bench, explain, the profiler, the operator check and the rest."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from command_support import command  # noqa: F401

from dpc import api
from dpc.runtime.reader import Reader
from dpc.runtime.select import get_backend
from dpc.runtime.sim import SimBackend
from dpc.tools.compare import as_lists
from dpc.tools.random_values import Dice, read_shape


def write(*lines, name="t.dp"):
    Path(name).write_text("\n".join(lines) + "\n")


def test_random_values_have_their_shapes():
    source = "entry main (x: [][?]{id: u8, hits: [?][](f16, bool)}) = 0"
    (layout,) = api.compile(source, "interp").main.params
    shape = read_shape(Reader("", b"[50][?3]{id: u8, hits: [?][2](f16, bool)}"), layout.type)
    rows = as_lists(Dice(np.random.default_rng(0)).value(layout, shape), layout)
    assert (len(rows), {len(row) for row in rows}) == (50, {0, 1, 2, 3})
    pairs = [hit for row in rows for record in row for hit in record["hits"]]
    assert {len(pair) for pair in pairs} == {2}
    assert all(0 <= x < 1 for pair in pairs for x, _ in pair)


def test_halves_and_sums_compare_by_value(dpc):
    write(
        "-- ==",
        "-- input { 1 } output { 1.001 [#none, #some 1] }",
        "-- input { 1 } output { 1.1 [#none, #some 1] }",
        "entry main (x: f16) : (f16, [](#none | #some f16)) = (x, [#none, #some x])",
    )
    assert "1 passed, 1 failed" in dpc("test t.dp")[1]


def test_random_sums(dpc):
    write(
        "-- ==",
        "-- random input { #none [40](#some [3]f16 i8 | #none) } output { true }",
        "type t = #none | #some ([]f16) i8",
        "def size (x: t) = match x case #none -> 0 case #some xs _ -> length xs",
        "entry main (x: t) (xs: []t) = size x == 0 && all (\\n -> any (== n) (map size xs)) [0, 3]",
    )
    assert dpc("test t.dp")[1].startswith("1 passed")


def test_jobs_and_selection(dpc):
    for name in "ab":
        cases = "-- input { 1 } output { 1 }", "-- slow input { 1 } output { 2 }"
        write("-- ==", *cases, "entry main (x: i32) = x", name=f"{name}.dp")
    status, out, _ = dpc("test a.dp b.dp -j 2")
    assert (status, re.findall(r"\w\.dp|\d passed.*", out)) == (
        1,
        ["a.dp", "b.dp", "2 passed, 2 failed, 0 skipped on interp"],
    )
    assert dpc("test a.dp --exclude slow")[:2] == (0, "1 passed, 0 failed, 1 skipped on interp\n")
    assert "no test of an entry point `other`" in dpc("test a.dp -e other")[2]


def test_random_inputs_find_a_difference(dpc):
    write("entry main (xs: []i32) = reduce (\\a b -> a * 3 + b) 1 xs")
    status, out, _ = dpc("test t.dp --backend sim --random 3")
    assert status == 1
    assert "`main` differs from interp on" in out


def test_properties_shrink_their_counterexamples(dpc):
    write(
        "-- ==",
        "-- property: holds small odd",
        "#[prop] entry holds (xs: []i32) = reverse (reverse xs) == xs",
        "#[prop] entry small (rows: [][?]i32) = all (all (< 5)) rows",
        "entry evens (size: i64) (_: u64) = 2 * size + 10",
        "entry less (x: i64) (_: u64) = i64.max 4 (x - 2)",
        "#[prop(gen(evens), shrink(less))]",
        "entry odd (x: i64) = x % 2 == 1",
    )
    _, out, _ = dpc("test t.dp")
    assert re.findall(r"for (.*)", out) == ["[[5i32]]", "4i64"]
    assert "1 passed, 2 failed" in out


def test_bench(dpc, backend, monkeypatch):
    write(
        "-- ==",
        '-- "good" input { [1, 2] } output { [2, 2] }',
        "-- input { [1] } output { [7] }",
        "-- nobench input { [1] }",
        "-- input { [] } error: .",
        "entry main (xs: *[]i32) = xs with [0] = xs[0] + 1",
    )
    uploads = []
    if backend in ("sim", "cuda"):
        upload = get_backend(backend).upload
        monkeypatch.setattr(
            get_backend(backend), "upload", lambda x: uploads.append(x) or upload(x)
        )
    status, out, err = dpc(f"bench t.dp -r 3 --json - --backend {backend}")
    datasets = json.loads(out)["t.dp:main"]["datasets"]
    assert (status, list(datasets)) == (1, ["good", "line 3"])
    assert sorted(datasets["good"]["runtimes"])[1:2] == [datasets["good"]["median"]]
    assert "expected: [7i32]" in err
    assert sum(array.tolist() == [1, 2] for array in uploads) == (backend in ("sim", "cuda"))


@pytest.mark.parametrize(
    ("body", "remarks"),
    [
        ("i64.sum (map (+ 1) xs)", ["`(map (+ 1) xs)` fused into kernel 1"]),
        ("i64.sum xs + i64.maximum xs", ["kernel 1: fused with line 1", "has 1 kernel"]),
        ("hist (+) 0 9 xs (map (* 2) xs)", ["(* 2) xs)` fused into kernel 2", "bins; in place"]),
        ("reverse xs", ["kernel 1: SegMap computes each element; copies []i64"]),
        ("scatter xs [0] [1]", ["works on a copy"]),
        ("let ys = scan (+) 0 xs in (ys, scatter ys xs xs)", ["the old one is still needed"]),
        ("map (\\x -> loop x for _ < x do x / 2) xs", ["a sequential loop inside kernel 1"]),
        ("loop xs for _ < 9 do scan (+) 0 xs", ["PerLane", "at each step of a loop, in the flat"]),
        ("map (\\i -> xs[i]) xs", ["`xs[i]` kernel 1: runs a check for each element"]),
    ],
)
def test_explain(dpc, body, remarks):
    write(f"entry main (xs: []i64) = {body}")
    out = " ".join(dpc("explain t.dp")[1].split())
    assert [remark for remark in remarks if remark not in out] == [], out


def test_profile(dpc, backend):
    if backend == "interp":
        pytest.skip("the interpreter has no kernels")
    write(
        "entry main (xs: []i32) =",
        "  let ys = filter (> 2) xs",
        "  in (ys, scatter (copy ys) [0] [9] |> map (+ 1), let zs = scan (+) 0 xs in (zs,",
        "      zs with [1] = 0))",
    )
    line = f"run t.dp [1,2,3,4] --backend {backend}"
    status, out, err = dpc(f"{line} --profile")
    assert (status, out) == dpc(line)[:2]
    assert re.search(r"t.dp:2:\d+ +kernel \d, SegFilter +1 .* 16 B +24 B", err), err
    assert re.search(r"t.dp:4:\d+ +copy before an update +1 .* 16 B +16 B", err), err
    assert ("copy to the device" in err) == (backend != "cpu")


@pytest.mark.parametrize(
    ("body", "values", "fault"),
    [
        ("reduce (-) 0 xs", "[1,2,3]", "associative: (1.0f32 `op` 2.0f32) `op` 3.0f32 is -4.0f32"),
        ("scan (+) 1 xs", "[]", "does not have 1.0f32 as its neutral element"),
        ("reduce_comm (\\a b -> if a == 0 then b else a) 0 xs", "[1,2]", "not commutative"),
        ("hist (\\a b -> if a == 0 then b else a) 0 2 [0,1,0] xs", "[1,2,3]", "1.0f32 `op` 3.0f32"),
        ("hist (\\a b -> if a == 0 then b else a) 0 2 [0,1,7,7] xs", "[1,2,3,4]", None),
        ("reduce (map2 (*)) [0, 0] [xs, xs]", "[1,2]", "have [0.0f32, 0.0f32] as its neutral"),
        ("map (\\k -> reduce (\\a b -> a + b - k) k xs) xs", "[1,2,3]", None),
        ("reduce (\\a b -> assert (b > 0) (a + b)) 0 xs", "[1]", "fails on 1.0f32 and 0.0f32"),
        ("f32.sum xs", "[1e8,0.1,-1e8,0.3,3e38,3e38,-3e38]", None),
        ("f32.maximum xs", "[1,f32.nan,2]", None),
        ("f16.sum (map f16.f32 xs)", "[1000,0.1,-1000,0.3]", None),
    ],
)
def test_check_operators(dpc, body, values, fault):
    write(f"entry main (xs: []f32) = {body}")
    status, out, err = dpc(f"run t.dp {values} --check-operators")
    if fault:
        assert (status, out) == (1, "")
        assert err.startswith("t.dp:1:26: this operator")
        assert fault in err
    else:
        assert (status, out, err) == dpc(f"run t.dp {values}")


def test_the_repl_outlives_errors(dpc):
    write("def broken = nowhere", name="lib.dp")
    typed = [
        *("let x = 2", "[1, 2][x]", "def x = x +", "1", "x", "1 +", "", ":what"),
        *(
            'import "lib"',
            'import "lib"',
            ":{",
            "let a = x",
            "in a",
            "  * 2",
            ":}",
            "(+ x)",
            ":q",
            "x",
        ),
    ]
    status, out, err = dpc("repl", "\n".join(typed).encode())
    assert (status, out) == (0, "3i32\n6i32\n<function> : i32 -> i32\n")
    assert err.startswith("<input>:1:1: ")
    assert "<input>:1:4: syntax error" in err
    assert "`:what` is not a command" in err
    assert err.count("unknown name `nowhere`") == 2


@pytest.mark.parametrize(
    ("body", "fault"),
    [("def x : i32 = true", "should be `i32`"), (f'def x = "{"long" * 500}"', "too large")],
    ids=["mistyped", "too large"],
)
def test_the_repl_outlives_a_faulty_parametric_module(dpc, monkeypatch, body, fault):
    monkeypatch.setattr("dpc.lang.types.modules.MAX_EXPANSION", 1000)
    typed = f"""
    module bad (X: {{}}) = {{ {body} }}
    module good (X: {{}}) : {{ val x : i32 }} = {{ def x = 1i32 }}
    module m = good {{}}
    m.x
    """
    status, out, err = dpc("repl --backend interp", typed.encode())
    assert (status, out) == (0, "1i32\n")
    assert err.count(fault) == 1


def test_the_doctor_really_runs_a_program(dpc, monkeypatch):
    monkeypatch.setattr("dpc.tools.doctor.BACKENDS", ("sim", "interp"))
    monkeypatch.setattr(SimBackend, "launcher", lambda self, op: lambda *args: None)
    monkeypatch.setenv("DPC_BACKEND", "sim")
    status, out, _ = dpc("doctor")
    assert status == 1
    assert re.search(r"sim +does not work", out)
    assert re.search(r"interp +works", out)


def test_the_doctor_lists_the_extras(dpc, monkeypatch):
    declared = ['pytest>=1; extra == "one"', 'absent.package; extra == "two"', "numpy>=2"]
    monkeypatch.setattr("dpc.tools.doctor.BACKENDS", ("interp",))
    monkeypatch.setattr("importlib.metadata.requires", lambda name: declared)
    assert dpc("doctor")[1].endswith(
        f"  one      has pytest {pytest.__version__}\n"
        "  two      lacks absent.package: pip install 'dpc[two]'\n"
    )
