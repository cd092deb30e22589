"""The `dpc` command: its output, its messages and its exit statuses."""

import doctest
import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_support import SOURCE, command  # noqa: F401


@pytest.mark.parametrize(
    ("line", "stdin", "printed"),
    [
        ("run p.dp 2 [[1,2],[]]", b"", "[[2.0f32, 4.0f32], []]\n"),
        ("run p.dp -1e1f32 --backend interp [[1]]", b"", "[[-10.0f32]]\n"),
        ("run p.dp -f32.inf [[1]]", b"", "[[-f32.inf]]\n"),
        ("run p.dp", b"\xef\xbb\xbf2\r\n[[3]]", "[[6.0f32]]\n"),
        ("run p.dp -e both 0", b"", "0i64\nempty([0]i64)\n"),
        ("check p.dp p.dp", b"", ""),
    ],
)
def test_success(dpc, line, stdin, printed):
    assert dpc(line, stdin) == (0, printed, "")


@pytest.mark.parametrize(
    ("line", "stdin", "parts"),
    [
        ("run p.dp -e at [1] 5", b"", ["p.dp:2:", "xs[i]", "^"]),
        ("run p.dp", b"2\n[[1], [true]]", ["p.dp:1:", "`rows`", "<stdin>:2:8: expected f32"]),
        ("run p.dp", b"2", ["`rows`", "the end of the input"]),
        ("run p.dp", b"2 [] 3", ["<stdin>:1:6: expected no more values"]),
        ("run p.dp -e at [1,2147483648] 0", b"", ["p.dp:2:", "xs[1]: 2147483648 does not fit"]),
        ("run p.dp 2", b"", ["p.dp:1:", "expected 2 arguments, got 1"]),
        ("run p.dp 2 absent.npy", b"", ["`rows`", "cannot read absent.npy"]),
        ("run p.dp 2 p.dp", b"", ["p.dp is not a .npy"]),
        ("run p.dp -e nope", b"", ["no entry point `nope`"]),
        ("run p.dp 2 [] -o out.npy", b"", ["one regular array"]),
        ("run p.dp 2 [] -o out.txt", b"", ["must end in"]),
        ("run p.dp 2 [] -o absent/out.json", b"", ["cannot write absent/out.json"]),
        ("check absent.dp p.dp missing.dp", b"", ["absent.dp", "missing.dp"]),
    ],
)
def test_faults(dpc, line, stdin, parts):
    status, out, err = dpc(line, stdin)
    assert (status, out) == (1, "")
    assert [part for part in parts if part not in err] == [], err


@pytest.mark.parametrize(
    "line",
    [
        "",
        "fly",
        "run",
        "run p.dp --backend c",
        "dump p.dp",
        "dump p.dp --stage nope",
        "run p.dp 2 [] --profile",
        "test p.dp -j 0",
        "test p.dp --random 3",
        "bench --json p.dp p.dp",
    ],
)
def test_usage_errors(dpc, line):
    status, _, err = dpc(line)
    assert status == 2
    assert err.startswith("usage: dpc")


def test_a_bug_has_its_own_status(dpc, monkeypatch):
    monkeypatch.setattr("dpc.api.check", lambda source: 1 / 0)
    status, _, err = dpc("check p.dp")
    assert status == 3
    assert "bug in dpc" in err


def test_source_as_windows_saves_it(dpc):
    Path("w.dp").write_bytes("\ufeff-- é\r\nentry main (x: i32) =\r\n\tx + 1".encode())
    assert dpc("run w.dp 1") == (0, "2i32\n", "")
    Path("w.dp").write_bytes("\n-- é".encode("latin-1"))
    assert dpc("check w.dp") == (1, "", "w.dp:2: this is not UTF-8 text\n")


def test_results_read_back(dpc):
    expected = (0, "[[2.0f32], [], [4.0f32, 6.0f32]]\n", "")
    for name in ("out.npz", "out.json"):
        assert dpc(f"run p.dp 2 [[1],[],[2,3]] -o {name}") == (0, "", "")
        assert dpc(f"run p.dp -e rows {name}") == expected
    _, binary, _ = dpc("run p.dp 2 [[1],[],[2,3]] -b")
    assert dpc("run p.dp -e rows", binary.encode("latin-1")) == expected
    dpc("run p.dp -e both 3 -o both.npz")
    dpc("run p.dp -e at both.npz:1 2 -o last.npy")
    assert np.load("last.npy") == 2


def test_a_failed_run_keeps_the_old_output(dpc):
    Path("out.json").write_text("old")
    assert dpc("run p.dp -e at [] 0 -o out.json")[0] == 1
    assert Path("out.json").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["out.json", "p.dp"]


def test_dump(dpc):
    status, out, _ = dpc("dump p.dp --stage core -e at")
    assert status == 0
    assert "xs" in out


def test_a_closed_pipe_ends_quietly(dpc):
    words = [sys.executable, "-m", "dpc", "run", "p.dp", "-e", "both", "30000"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"30000i64\n"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_start_up_imports_little():
    script = "import sys, dpc.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    slow = {"scipy", "networkx", "parsimonious", "llvmlite.binding", "tqdm", "dpc.tools"}
    assert not slow & set(modules)


@pytest.mark.parametrize(
    ("block", "tally", "message"),
    [
        ("input { 2 [[1]] } output { [[2.0001]] }", "1 passed, 0 failed", ""),
        ("input { 2 [[1]] } output { [[2.1]] }", "1 failed", "got: [[2.0f32]]"),
        ("input { 2 [[1], []] } output { [[], [2]] }", "1 failed", "lengths of the rows"),
        ("input { 2 [[1]] } output { [[2]] 3 }", "1 failed", "t.dp:2:37: expected `}`"),
        ("input { 2 [[1]] } error: x", "1 failed", "the program succeeded"),
        ("entry: at\ninput { [] 8 } error: [7-9]", "1 passed", ""),
        ("entry: at\ninput { [] 8 } error: zero", "1 failed", "an error like `zero`"),
        ("entry: at\ninput { true 8 } error: .", "1 failed", "bad argument for `xs`"),
        ('entry: at at\n"named" input { [5] -- }\n0 }\noutput { 5 }', "2 passed", ""),
        ("entry: both\ninput { 1 } output { 2 [0] }", "1 failed", "expected: 2i64 [0i64]"),
        ("entry: nope\ninput { }", "1 failed", "no entry point `nope`"),
        ("random input { f32 [3][4]f32 } auto output", "1 passed", ""),
        ("entry: at\nrandom input { [3]i32 3i64 } error: 3", "1 passed", ""),
        ("input @ in.gz output @ out", "1 passed", ""),
        ("random input { f32 [30][?3]f32 } auto output", "1 passed", ""),
        ("random input { f32 [?][3]f32 }", "1 failed", "t.dp:2:23: expected a size"),
        ("random input { f32 [3][?]f64 }", "1 failed", "expected f32, found `f64`"),
        ("entry: at\ninput { [4294967297] 0 } output { -4294967295 }", "1 passed", ""),
        ("entry: at\ninput { [0x1, 2147483648] 1 } output { -2147483648 }", "1 passed", ""),
        ('"mine" input { 2 [[1]] } output { [] }', "1 failed", 'failed the case "mine"'),
        ("script input { (2, rows [[1], []]) } output { [[2], []] }", "1 passed", ""),
        ('script input { $loaddata "in.gz" } output @ out', "1 passed", ""),
        ("no_interp input { }\nnobench input { 1 [] }", "1 passed, 0 failed, 1 skipped", ""),
        ("input @ absent", "1 failed", "cannot read cases/absent"),
        ("compiled input { 1 [] }\nstructure gpu { SegMap 1 }", "0 failed, 1 skipped", ""),
        ("tags { disable }\ninput { }", "0 failed, 1 skipped", ""),
        ("error: anything", "1 failed", "the program compiles"),
        ("input { 2 [[1]]", "1 failed", "expected `}`"),
        ("", "1 passed", ""),
    ],
)
def test_blocks(dpc, block, tally, message):
    Path("cases").mkdir()
    Path("cases/in.gz").write_bytes(gzip.compress(b"3 [[1]]"))
    Path("cases/out").write_text("[[3]]")
    lines = "".join(f"-- {line}\n" for line in ["==", *block.splitlines()])
    Path("cases/t.dp").write_text(f"{lines}\n{SOURCE}")
    status, out, _ = dpc("test cases")
    assert status == ("1 failed" in tally)
    assert tally in out
    assert message in out


def test_an_expected_compile_error(dpc):
    Path("t.dp").write_text("-- ==\n-- error: nowhere\nentry main (x: i32) = nowhere")
    assert dpc("test t.dp") == (0, "1 passed, 0 failed, 0 skipped on interp\n", "")


def test_the_manual(dpc):
    """Runs each `console` example, in a folder with the page's programs."""
    page = (Path(__file__).parents[1] / "docs" / "command.md").read_text()
    for text, name in re.findall(r"```futhark\n(-- (\S+)\n.*?)```", page, re.S):
        Path(name).write_text(text)
    sessions = "".join(re.findall(r"```console\n(.*?)```", page, re.S))
    examples = re.findall(r"^\$ (?:echo '(.*)' \| )?dpc (.*)\n((?:[^$\n].*\n|\n)*)", sessions, re.M)
    assert len(examples) == sessions.count("$ ")
    for piped, line, shown in examples:
        typed = "".join(re.findall(r"(?m)^[>|] (.*\n)", shown))
        _, out, err = dpc(line, (piped + typed).encode())
        expected = re.sub(r"(?m)^[>|] .*\n", "", shown)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(expected, out + err, flags), out + err
