"""Source text as people save it, at the size limits, and with names that look like code."""

import itertools

import numpy as np
import pytest
from process_support import on_linux, printed_by

import dpc
from dpc import api, pipeline
from dpc.lang import traverse
from dpc.lang.elaborate.builder import Builder
from dpc.lang.errors import Source
from dpc.testing import run_file

LIBRARY = "def at (xs: []i64) (i: i64) =\n  xs[i]\n"
PROGRAM = """\
-- Looks up.
-- ==
-- input { [4, 5]
--         1 }
-- output { 7 }

import "lib"

def main (xs: []i64) (i: i64) =
  at xs i + length "ab" -- The end.
"""
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("  ", "\t\t"),
    "comments": lambda text: text + "-- Größe \u2028 大小 🙂\n",
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("manner", SAVED)
def test_a_file_behaves_like_a_clean_one(manner, tmp_path):
    (folder := tmp_path / "mes données").mkdir()
    (folder / "lib.dp").write_bytes(SAVED[manner](LIBRARY).encode())
    (path := folder / "à voir.dp").write_bytes(SAVED[manner](PROGRAM).encode())
    main = dpc.load(path, "cpu").main
    assert main([4, 5], 1) == 7
    with pytest.raises(dpc.RunError) as caught:
        main([4, 5], 2)
    assert str(caught.value).startswith(f"{folder / 'lib.dp'}:2:3: index 2")
    assert f"{path}:10:3" in str(caught.value) and "\r" not in str(caught.value)
    assert [outcome.verdict for outcome in run_file(path, "interp")] == ["passed"]
    assert dpc.compile(SAVED[manner](LIBRARY + "def main = at [3] 0\n"), "interp").main() == 3


MARKED = r"""
def zq_down' (zq_n: i64) : i64 = if zq_n <= 0 then 0 else 1 + zq_down' (zq_n - 1)
entry zq_entry' (lambda: {zq_field': []i64, None: i64}) (zq_i': i64) =
  let zq_text = "zq\"); import os #\n{0} %v1 @zq ; ret void }\\"
  let values = assert (zq_i' < length "zq\"'\n{") (zq_down' zq_i')
  let at zq_x = assert (zq_x < length "zq */ .entry \"") (i64.u8 zq_text[zq_x])
  let zq_tag: #zq_one | #zq = #zq_one
  in {zq_out' = map at lambda.zq_field', class = values + lambda.None, zq_tag}
"""


def test_no_name_or_string_reaches_generated_code(tmp_path):
    (path := tmp_path / "zq\"); '{0}\n.dp").write_text(MARKED)
    program = api.check(api.read_source(path)).elaborate("zq_entry'")
    for stage in "host", "llvm", "ptx":
        code = pipeline.dump(program, stage)
        assert len(code) > 500 and "zq" not in code and "lambda" not in code


def test_names_and_strings_that_look_like_code_are_data(backend):
    entry = getattr(dpc.compile(MARKED, backend), "zq_entry'")
    for _ in range(2):  # The second call takes the shortcut.
        result = entry({"zq_field'": np.array([2, 3]), "None": 4}, 3)
        assert (bytes(result["zq_out'"].tolist()), result["class"]) == (b'")', 7)
    with pytest.raises(dpc.RunError, match=r'assertion failed: zq_x < length "zq \*/ .entry'):
        entry({"zq_field'": np.array([15]), "None": 4}, 3)


def lines(count, line):
    return "".join(line.format(n=n, before=n - 1) + "\n" for n in range(1, count + 1))


def mixed(x, count):
    for n in range(1, count + 1):
        x = (x * 3) ^ n
    return x


XS = np.arange(20)
MAPPED = "def main (xs: []i64) = map (\\x0 -> {}) xs"
LETS = lines(5000, "let x{n} = (x{before} * 3) ^ {n}") + "in x5000"
LARGE = {
    "parentheses": (
        MAPPED.format("(" * 200 + "x0" + lines(200, " * 3 ^ {n})")),
        lambda: mixed(XS, 200),
    ),
    "lets": (f"def main (xs: []i64) = let x0 = xs[7] {LETS}", lambda: mixed(XS, 5000)[7]),
    "lets under a map": (MAPPED.format(LETS), lambda: mixed(XS, 5000)),
    "literal": (
        MAPPED.format(f"{list(range(0, 300_000, 3))}[x0 * 5000]"),
        lambda: XS * 15_000,
    ),
    "branches": (
        MAPPED.format(lines(300, "if x0 * 7 == {n} then xs[{n} % 20] else") + "-1"),
        lambda: np.where(XS > 0, XS * 7 % 20, -1),
    ),
}


@pytest.mark.parametrize(
    "name", [n if n == "parentheses" else pytest.param(n, marks=pytest.mark.slow) for n in LARGE]
)
def test_a_large_program_runs_on_the_cpu(name):
    source, expected = LARGE[name]
    np.testing.assert_array_equal(dpc.compile(source, "cpu").main(XS), expected())


def test_a_long_chain_of_branches_is_not_walked_again_at_each_level(monkeypatch):
    def visits(arms):
        source = MAPPED.format(lines(arms, "if x0 == {n} then {n} else") + "0")
        program, seen = api.check(Source("chain", source)).elaborate("main"), itertools.count()
        with monkeypatch.context() as patch:
            operands = traverse.operands
            patch.setattr(traverse, "operands", lambda node: (next(seen), operands(node))[1])
            pipeline.segmented(program)
        return next(seen)

    assert visits(80) < 2.5 * visits(40)


DOUBLING = {
    "point-free": "def f0 (x: i64) = x + 1\n{}def main (x: i64) (k: i64) =",
    "local": "def main (x: i64) (k: i64) = let f0 (y: i64) = y + k\n{}in",
    "local and point-free": "def main (x: i64) (k: i64) = let f0 = (+ k)\n{}in",
}
LINKS = {
    "point-free": "def f{n} = f{before} >-> f{before}",
    "local": "let f{n} y = f{before} (f{before} y)",
    "local and point-free": "let f{n} = f{before} >-> f{before}",
}


@pytest.mark.slow
@pytest.mark.parametrize("style", DOUBLING)
def test_functions_that_each_call_the_one_before_twice(style):
    uses = " if x < 0 then [f40 x] else map f12 [x, 2 * x]"
    main = dpc.compile(DOUBLING[style].format(lines(40, LINKS[style])) + uses, "cpu").main
    assert main(5, 1).tolist() == [5 + 2**12, 10 + 2**12]


TWICE = "def twice f = f >-> f\ndef main (xs: []i64) = ({} (map (+ 1))) xs"


def test_an_exponential_program_is_refused_without_being_expanded(monkeypatch):
    spend, steps = Builder.spend, itertools.count()
    monkeypatch.setattr(Builder, "spend", lambda b: (next(steps), spend(b)))
    with pytest.raises(dpc.CompileError, match="200,000 operations"):
        dpc.compile(TWICE.format("twice <| " * 40), "interp").main([1])
    assert next(steps) < 20_000


def test_a_program_whose_size_was_forecast_still_runs_in_full():
    main = dpc.compile(TWICE.format("twice <| " * 11), "interp").main
    assert main([1]).tolist() == [1 + 2**11]


MODULES = "module type t = { val x: i32 }\nmodule f0 (M: t) = { def x = M.x + 1 }\n"
TOO_LARGE = {
    "8,000,000 characters": "-- " + "x" * 8_000_000,
    "400,000 tokens": "def a = 1 + 1\n" * 70_000,
    "nested too deeply": "def main = " + "([" * 50_000 + "1" + "])" * 50_000,
    "10,000 parts": "def main (a0: i32) ="
    + lines(60, " let a{n} = (a{before}, a{before})")
    + "in a60",
    "3,000,000 characters": MODULES
    + lines(60, "module f{n} (M: t) = f{before} (f{before} M)")
    + "module m = f60 { def x = 0i32 }",
    "200,000 operations": "def twice f = f >-> f\ndef main (x: i64) = ("
    + "twice <| " * 40
    + "(* 3)) x",
    "pass on its function arguments": "def f (g: i64 -> i64) (n: i64) : i64 ="
    " if n == 0 then g 0 else f (g >-> (+ 1)) (n - 1)\ndef main (n: i64) = f id n",
}


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("limit", TOO_LARGE)
def test_a_program_past_a_limit_is_refused_within_2_gb(limit, tmp_path):
    (path := tmp_path / "large.dp").write_text(TOO_LARGE[limit])
    script = "cap(2 << 30); print(problem(lambda: dpc.load(sys.argv[1], 'cpu').main(1)))"
    assert limit in printed_by(script, path)[0]


@pytest.mark.slow
def test_loops_of_the_host_nest_twenty_deep(monkeypatch):
    monkeypatch.setenv("DPC_VERSION", "flat")

    def nest(depth):
        loops = "loop x for _ < n do " * depth
        return dpc.compile(f"def main (x: i64) (n: i64) = {loops} i64.sum (iota x)", "cpu").main

    assert nest(20)(5, 1) == 10
    with pytest.raises(dpc.CompileError, match="over 20 loops"):
        nest(21)(5, 1)
