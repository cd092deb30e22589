"""How `dpc explain` and `--profile` speak of launches, and of places in the source."""

import re
from typing import assert_never

from dpc.flatten import segmented as seg
from dpc.lang.errors import Span
from dpc.lang.prims import i64

_PIPE_OR_BRACKET = re.compile(r"--.*|[(\[{]|[)\]}]|\|>\s*")
_KEYWORD = re.compile(r"(?:let|if|loop|match)\b")
_LONGEST_QUOTE = 44


def kind(launch: seg.Launch) -> str:
    match launch:
        case seg.SegOp(action=action):
            return type(action).__name__ if action else "SegMap"
    return type(launch).__name__


def purpose(launch: seg.Launch) -> str:
    match launch:
        case seg.SegOp():
            return _operation(launch)
        case seg.Sort():
            return "sorts each row" if launch.space.rows else "sorts all elements"
        case seg.RowChain():
            return (
                f"takes rows through all of this on chip: {'; '.join(map(_operation, launch.ops))}"
            )
        case seg.PerLane():
            teams = " or ".join(team.name.lower() for team in launch.teams)
            lanes = "" if launch.count == i64(1) else " for each element of the maps around it"
            return f"runs all of this in one launch, on a {teams}{lanes}"
        case _:
            assert_never(launch)


def parts(launch: seg.Launch) -> tuple[seg.SegOp, ...]:
    """The operations that make up a launch, and that no other launch stands in for."""
    match launch:
        case seg.SegOp():
            return (launch,)
        case seg.RowChain():
            return launch.ops
        case seg.Sort() | seg.PerLane():
            return ()
        case _:
            assert_never(launch)


def _operation(op: seg.SegOp) -> str:
    rows = "ragged row" if isinstance(op.space.rows, seg.Ragged) else "regular row"
    match action := op.action:
        case None:
            work = "computes each element" if op.saves else "only runs checks"
            return f"{work} of each {rows}" if op.space.rows and op.saves else work
        case seg.SegScan(exclusive=True):
            return "adds up counts into offsets"
        case seg.SegRed() | seg.SegScan() | seg.SegFilter():
            verb = {seg.SegRed: "reduces", seg.SegScan: "scans", seg.SegFilter: "filters"}
            return f"{verb[type(action)]} {f'each {rows}' if action.segmented else 'all elements'}"
        case seg.SegScatter():
            return "writes elements at their indices"
        case seg.SegPartition():
            return "puts each element in the row of its class"
        case seg.SegHist():
            return "combines elements into bins"
        case _:
            assert_never(action)


def last_stage(span: Span) -> Span:
    """The span of `xs |> f |> g` stands for the call of `g`, which may be on another line."""
    text, start, depth = span.source.text, span.start, 0
    if _KEYWORD.match(text, start):
        return span
    for token in _PIPE_OR_BRACKET.finditer(text, span.start, span.end):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0].startswith("|>") and not depth:
            start = token.end()
    return Span(span.source, start, span.end)


def quote(span: Span) -> str:
    text = " ".join(re.sub("--.*", "", span.source.text[span.start : span.end]).split())
    return text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 3]}..."
