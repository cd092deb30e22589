"""What a newcomer's mistakes look like. diagnostics.txt holds each one-line program's message.

A message quotes its program, so the file is both the input and the expected output.
"""

from pathlib import Path

import pytest

from dpc.lang import frontend
from dpc.lang.errors import CompileError, Source

SNAPSHOTS = Path(__file__).with_name("diagnostics.txt").read_text(encoding="utf-8")
MESSAGES = SNAPSHOTS.strip().split("\n\n")


def program_of(message):
    return message.splitlines()[1].strip()


@pytest.mark.parametrize("message", MESSAGES, ids=map(program_of, MESSAGES))
def test_message(message):
    with pytest.raises(CompileError) as caught:
        frontend.load(Source("t.dp", program_of(message))).elaborate("main")
    assert str(caught.value) == message


def test_a_syntax_error_is_found_deep_in_a_file():
    text = "def one = 1\n\nmodule m = {\n  def f x =\n    map (\\y -> y + ] x\n}\n"
    with pytest.raises(CompileError, match=r"t\.dp:5:20: syntax error"):
        frontend.load(Source("t.dp", text))


def test_a_note_may_be_on_another_line():
    text = "def main =\n  let a = (1 + 2\n  let b = 3\n  in a + b"
    with pytest.raises(CompileError) as caught:
        frontend.load(Source("t.dp", text))
    assert str(caught.value).splitlines() == [
        "t.dp:3:3: syntax error: expected `,` or `)`, but found `let`",
        "    let b = 3",
        "    ^^^",
        "t.dp:2:11: note: this `(` is not closed",
        "    let a = (1 + 2",
        "            ^",
    ]


def test_a_type_that_keeps_doubling_is_refused():
    with pytest.raises(CompileError, match="more than 10,000 parts"):
        frontend.load(Source("t.dp", "def f (x: i32) =\n" + "let x = (x, x)\n" * 60 + "in 0"))
