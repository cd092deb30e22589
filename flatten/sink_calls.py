"""Moves recursive calls as late as they can go.

Whatever is still needed after a call is held for all of the recursion below it. Work that does not
need the call's result is done first, so that only its result is held and not its input.
"""

from dataclasses import replace

from dpc.flatten.traits import makes_calls, updated_by
from dpc.lang import core
from dpc.lang.core import Body, Lambda, Stmt, Var
from dpc.lang.traverse import rebuild, transform, used_by


def sink_calls(program: core.Program) -> core.Program:
    return transform(program, _sink) if program.functions else program


def _sink(code: Lambda) -> Lambda:
    early: list[Stmt] = []
    late: list[Stmt] = []
    waiting: set[Var] = set()
    for old in code.body.stmts:
        stmt = replace(old, exp=rebuild(old.exp, lambda atom: atom, _sink))
        # An update stays behind the calls, which may read the array that it would overwrite.
        if makes_calls([stmt]) or (late and (updated_by(stmt) or waiting & {*used_by(stmt.exp)})):
            late.append(stmt)
            waiting.update(stmt.targets)
        else:
            early.append(stmt)
    return Lambda(code.params, Body((*early, *late), code.body.results))
