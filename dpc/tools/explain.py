"""`dpc explain`: what each line of a program is compiled to, read off the compiler's own IRs."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from dpc import pipeline
from dpc.flatten import segmented as seg
from dpc.flatten.liveness import with_liveness
from dpc.lang import core, traverse
from dpc.lang.core import Stmt, Var
from dpc.lang.errors import Span
from dpc.lang.recursion import recursion_limit
from dpc.tools import wording
from dpc.tools.provenance import Provenance, home_of, origin_of, origins, statements

_FRAMES = 100_000
_WIDTH = 100
# What to say of a statement that launched nothing, before the kernels that do its work.
_FUSED: dict[type, str] = {
    **dict.fromkeys([core.Tabulate, core.Filter], "fused into"),
    **dict.fromkeys([core.Transpose, core.Concat, core.Flatten], "a view, read by"),
    **dict.fromkeys([core.Reduce, core.For, core.While], "a sequential loop inside"),
}
# For one expression: under each condition, each remark and the kernels of which it holds.
Remarks = dict[str, dict[str, set[int]]]


@recursion_limit(_FRAMES)
def explain(program: core.Program) -> str:
    host = pipeline.segmented(program)
    notes = _Notes(pipeline.simplified(program), host)
    count, signature = len(seg.operations(host)), program.signature
    title = (
        f"{signature.span.source.path}: `{signature.name}` has {count} kernel{'s' * (count != 1)}"
    )
    return "\n".join([title, *_listing(notes.by_span, signature.span.source.path)])


@dataclass(frozen=True, slots=True)
class _Setting:
    """When the statements of a block run, and which buffers are the caller's."""

    repeats: str = ""
    only: str = ""
    arguments: frozenset[Var] = frozenset()

    @property
    def condition(self) -> str:
        return ", ".join(filter(None, [self.repeats, self.only]))


class _Notes:
    def __init__(self, program: core.Program, host: seg.HostProgram) -> None:
        self.by_span: defaultdict[Span, Remarks] = defaultdict(dict)
        launches = seg.operations(host)
        self._numbers = {id(launch): number for number, launch in enumerate(launches, 1)}
        self._attempts = {op.done: op for op in launches if isinstance(op, seg.PerLane)}
        provenance = Provenance(program, launches)
        for stmt in statements(program):
            self._statement(stmt, provenance)
        for procedure in seg.invoked(host).values():
            self._block(procedure.body, set(), _Setting("at each level of the recursion"))
        self._block(host.main.body, set(), _Setting(arguments=frozenset(host.main.params)))

    def _add(self, span: Span, condition: str, remark: str, *kernels: int) -> None:
        remarks = self.by_span[wording.last_stage(span)].setdefault(condition, {})
        remarks.setdefault(remark, set()).update(kernels)

    def _statement(self, stmt: Stmt, provenance: Provenance) -> None:
        if type(stmt.exp) not in _FUSED:
            return
        inner = traverse.walk(s for code in traverse.nested(stmt.exp) for s in code.body.stmts)
        if any(s.span != stmt.span and s.span in provenance.launching for s in inner):
            if isinstance(stmt.exp, core.Tabulate):
                self._add(stmt.span, "", "flattened: each kernel inside serves all its elements")
        elif stmt.span not in provenance.working and (found := provenance.kernels_computing(stmt)):
            some = "one or more of " * (len(found) > 1)
            self._add(stmt.span, "", f"{_FUSED[type(stmt.exp)]} {some}{_kernels(found)}")

    def _block(self, block: seg.Block, outlive: set[Var], setting: _Setting) -> None:
        unshared: set[Var] = set()  # Buffers that go by no other name.
        for stmt, live in with_liveness(block, outlive):
            match stmt:
                case seg.Branch():
                    self._branch(stmt, live | outlive, setting)
                case seg.Repeat():
                    inside = set(seg.free_in_block(stmt.step, stmt.params))
                    self._block(
                        stmt.step, inside, replace(setting, repeats="at each step of a loop")
                    )
                case seg.Invoke():
                    self._add(
                        stmt.span, setting.condition, "the host makes one call for all elements"
                    )
                case Stmt(exp=core.Index()) if setting.repeats:
                    self._add(stmt.span, setting.condition, "the host waits to read a value")
                case _ if isinstance(stmt, seg.Launch):
                    fate = partial(_fate, live=live, unshared=unshared, arguments=setting.arguments)
                    self._launch(stmt, setting.condition, fate)
            if isinstance(stmt, seg.Launch | seg.Allocate):
                unshared.update(seg.defined_by(stmt))
            elif not isinstance(stmt, Stmt):
                unshared.difference_update(seg.needed_by(stmt))

    def _branch(self, branch: seg.Branch, outlive: set[Var], setting: _Setting) -> None:
        only = setting.only or "if its branch is taken"
        if isinstance(branch.condition, Var) and (attempt := self._attempts.get(branch.condition)):
            only = (
                f"in the flat version, if the sizes do not suit kernel {self._numbers[id(attempt)]}"
            )
        for arm in (branch.then, branch.otherwise):
            self._block(arm, outlive, replace(setting, only=only))

    def _launch(
        self, launch: seg.Launch, condition: str, fate: Callable[[seg.SegOp, Var], str]
    ) -> None:
        def note(span: Span, *clauses: str) -> None:
            self._add(span, condition, "; ".join(clauses), self._numbers[id(launch)])

        if not isinstance(launch, seg.SegOp):
            note(launch.span, f"{wording.kind(launch)} {wording.purpose(launch)}")
        if isinstance(launch, seg.PerLane):
            for op in seg.walk(launch.body):
                for span, buffers in _stored(op).items() if isinstance(op, seg.SegOp) else ():
                    note(span, f"stores {_types(buffers)} in each team's scratch memory")
        for op in wording.parts(launch):
            on_chip = launch.private if isinstance(launch, seg.RowChain) else frozenset()
            home, stored = home_of(op), _stored(op, on_chip)
            for span in origins(op):
                clauses = [f"fused with line {wording.last_stage(home).line}"]
                if span == home:
                    updates = dict.fromkeys(fate(op, dest) for dest in op.dests)
                    clauses = [f"{wording.kind(op)} {wording.purpose(op)}", *updates]
                if span in stored:
                    clauses.append(
                        f"{'copies' if _only_moves(op) else 'stores'} {_types(stored[span])}"
                    )
                note(span, *clauses)
            for stmt in traverse.walk(op.per_element):
                if isinstance(stmt.exp, core.Check):
                    note(stmt.span, "runs a check for each element")


def _stored(op: seg.SegOp, on_chip: frozenset[Var] = frozenset()) -> dict[Span, list[Var]]:
    """The new buffers that have an element for each of its own, by what asked for them."""
    stored = defaultdict(list)
    for save in (save for save in op.saves if save.output not in on_chip):
        stored[origin_of(op, [save.value])].append(save.output)
    if op.action and not isinstance(op.action, seg.SegRed) and not op.dests:
        stored[home_of(op)] += op.action.outputs
    return stored


def _only_moves(op: seg.SegOp) -> bool:
    loaded = {s.targets[0] for s in op.per_element if isinstance(s.exp, core.Index)}
    return not op.action and all(save.value in loaded for save in op.saves)


def _types(buffers: list[Var]) -> str:
    return ", ".join(str(buffer.type) for buffer in buffers)


def _fate(
    op: seg.SegOp, dest: Var, live: set[Var], unshared: set[Var], arguments: frozenset[Var]
) -> str:
    """What the host's `claim` does with a buffer that an operation updates."""
    if dest in live or dest in op.inputs:
        return "copies the array first, as the old one is still needed"
    if dest in arguments:
        return "works on a copy, as an argument never changes"
    if dest in unshared:
        return "in place"
    return "in place, after a copy if the array is an argument or is still needed"


def _kernels(numbers: Iterable[int]) -> str:
    ordered, words = sorted(numbers), []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return f"kernel{'s' * (len(ordered) > 1)} {', '.join(words)}"


def _listing(notes: dict[Span, Remarks], main: str) -> Iterator[str]:
    """Each line that has notes, and under it each expression with its own."""
    spans = sorted(notes, key=lambda s: (s.source.path == main, s.source.path, s.start, -s.end))
    for (source, line), on_line in groupby(spans, lambda span: (span.source, span.line)):
        place = line if source.path == main else f"{source.path}:{line}"
        text = source.text.split("\n")[line - 1].strip()
        yield f"\n{place:>4} | {text}"
        for span in on_line:
            yield f"       `{wording.quote(span)}`"
            for condition, remarks in sorted(notes[span].items(), key=lambda item: bool(item[0])):
                if condition:
                    yield _indented(f"{condition}:", 9)
                for remark, kernels in remarks.items():
                    text = f"{_kernels(kernels)}: {remark}" if kernels else remark
                    yield _indented(text, 11 if condition else 9)


def _indented(text: str, depth: int) -> str:
    indent = " " * depth
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=f"{indent}  ")
