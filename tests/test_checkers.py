"""The checkers of the core and the segmented IR reject what they are there to catch."""

from dataclasses import replace

import pytest

from dpc import pipeline
from dpc.flatten import checker as segmented_checker
from dpc.flatten import segmented as seg
from dpc.lang import checker, core, frontend
from dpc.lang.errors import InvalidIR, Source
from dpc.lang.prims import TRUE

PROGRAM = frontend.load(Source("test.dp", "def main (xs: []f32) = f32.sum xs")).elaborate("main")


def with_body(**changes):
    return replace(PROGRAM, main=replace(PROGRAM.main, body=replace(PROGRAM.main.body, **changes)))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"stmts": PROGRAM.main.body.stmts[::-1]}, "not in scope"),
        ({"stmts": PROGRAM.main.body.stmts * 2}, "bound twice"),
        ({"results": (TRUE,)}, r"expected \(f32\), found \(bool\)"),
    ],
)
def test_broken_core(changes, problem):
    checker.check(PROGRAM)
    with pytest.raises(InvalidIR, match=problem):
        checker.check(with_body(**changes))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda op: replace(op, per_row=op.per_element, per_element=()), "not in scope"),
        (lambda op: replace(op, action=replace(op.action, values=(TRUE,))), "expected"),
        (lambda op: replace(op, action=replace(op.action, segmented=True)), "no segments"),
        (lambda op: replace(op, per_row=PROGRAM.main.body.stmts), "not scalar code|not in scope"),
    ],
)
def test_broken_operations(change, problem):
    def break_block(block):
        stmts = [change(stmt) if isinstance(stmt, seg.SegOp) else stmt for stmt in block.stmts]
        return seg.Block(tuple(stmts), block.results)

    with pytest.raises(InvalidIR, match=problem):
        segmented_checker.check(seg.transform(pipeline.segmented(PROGRAM), break_block))


def test_the_pass_at_fault_is_named(monkeypatch):
    def forget_everything(program: core.Program):
        return with_body(stmts=())

    monkeypatch.setattr(pipeline, "CORE_PASSES", (forget_everything,))
    with pytest.raises(InvalidIR) as caught:
        pipeline.segmented(PROGRAM)
    assert "after the pass forget_everything" in caught.value.__notes__
