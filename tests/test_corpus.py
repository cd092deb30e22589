"""Every case of every program in programs/, on every back end."""

from pathlib import Path

import pytest

from dpc.testing import run_file

PROGRAMS = sorted((Path(__file__).parent.parent / "programs").glob("*.dp"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_program(program, backend):
    outcomes = list(run_file(program, backend))
    if failures := [outcome.report for outcome in outcomes if outcome.verdict == "failed"]:
        pytest.fail("\n\n".join(failures), pytrace=False)
    assert any(outcome.verdict == "passed" for outcome in outcomes)
