"""A sample of the generated programs that `differential.py` runs in bulk, and its own verdicts."""

import os
import signal

import differential
import numpy as np
import pytest
from differential import Case, Disagreement
from generator import Program, Type
from generator_types import I64

from dpc.runtime.sim import SimBackend


@pytest.mark.parametrize("seed", range(24))
def test_generated_programs(backend, seed):
    if backend == "interp":
        pytest.skip("it is the reference")
    assert differential.check(Case.of(seed), [backend]) in ("agreed", "failed alike")


def test_a_wrong_result_is_noticed(monkeypatch):
    program = Program("entry main (x: i64) = [x, x + 1]", [Type(I64, 0)])
    monkeypatch.setattr(SimBackend, "download", lambda _, buffer: np.zeros(buffer.count, np.int64))
    with pytest.raises(Disagreement):
        differential.check(Case(0, program, Case.of(0).settings), ["sim"])


@pytest.mark.parametrize(("factor", "right"), [(1, []), (0, [5])])
def test_only_a_check_that_makes_no_difference_may_be_dropped(factor, right):
    program = Program(f"entry main (x: i64) = 5 + {factor} * <|x != 0|1 / x|>", [Type(I64, 0)])
    settings = Case.of(0).settings
    reference = differential.entries(program.source, ["interp"], settings)["interp"]
    expected = [differential.FAILS, *(("int64", (), value) for value in right)]
    assert differential.allowed(program, reference, [0], settings) == expected


def test_the_seeds_after_a_crash_or_a_hang_still_run(monkeypatch):
    def check(case, backends):
        if case.seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        while case.seed == 2:
            pass
        return "agreed"

    monkeypatch.setattr(differential, "check", check)
    monkeypatch.setattr(differential, "CPU_SECONDS", 0.3)
    found = [verdict for _, verdict, _, _ in differential.verdicts(range(4), [], jobs=1)]
    assert found == ["agreed", "CRASHED", "HUNG", "agreed"]
