"""Runs the `dpc` command in this process."""

import io
import shlex
import sys
from pathlib import Path

import pytest

from dpc import cli

SOURCE = """\
entry main (scale: f32) (rows: [][?]f32) = map (map (* scale)) rows
entry at (xs: []i32) (i: i64) = xs[i]
entry both (n: i64) = (n, iota n)
entry rows (rows: [][?]f32) = rows
"""


@pytest.fixture(name="dpc")
def command(tmp_path, monkeypatch, capsysbinary):
    """Runs a command in a folder that holds p.dp, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DPC_BACKEND", "interp")
    Path("p.dp").write_text(SOURCE)

    def run(command, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = cli.main(shlex.split(command))
        except SystemExit as exit:
            status = exit.code
        out, err = capsysbinary.readouterr()
        return status, out.decode("latin-1"), err.decode()

    return run
