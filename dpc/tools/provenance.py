"""Which kernels do the work of each core statement.

A kernel keeps the spans of the statements that launched it. A statement that launched nothing
leaves no trace, so its values are followed through the core until they reach one that did.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from dpc.flatten import segmented as seg
from dpc.lang import core, traverse
from dpc.lang.core import Atom, Stmt, Var
from dpc.lang.errors import Span
from dpc.lang.prims import Prim
from dpc.tools.wording import parts

_ACTIONS: dict[type, type] = {
    core.Reduce: seg.SegRed,
    core.Scan: seg.SegScan,
    core.Filter: seg.SegFilter,
    core.Scatter: seg.SegScatter,
    core.Hist: seg.SegHist,
    core.Sort: seg.Sort,
}


def origins(op: seg.SegOp) -> list[Span]:
    """The span of each operation that was merged into this one. A check has a span of its own."""
    code = traverse.walk(op.per_row + op.per_element)
    spans = [stmt.span for stmt in code if not isinstance(stmt.exp, core.Check)]
    return list(dict.fromkeys([*spans, op.span]))


def origin_of(op: seg.SegOp, values: Sequence[Atom]) -> Span:
    """The span of the merged operation that computes some values."""
    makers = (s.span for s in op.per_row + op.per_element if set(s.targets) & set(values))
    return next(makers, op.span)


def home_of(op: seg.SegOp) -> Span:
    """The span of what the operation chiefly does."""
    return origin_of(op, op.action.values) if op.action else op.span


class Provenance:
    """Kernels go by their numbers, which count from 1 in the order of `seg.operations`."""

    def __init__(self, program: core.Program, launches: Sequence[seg.Launch]) -> None:
        self.launching: set[Span] = set()
        self.working: set[Span] = set()  # Those that launch more than a sum for offsets.
        self._stores: defaultdict[tuple[Span, Prim], set[int]] = defaultdict(set)
        self._acts: defaultdict[tuple[Span, type], set[int]] = defaultdict(set)
        for number, launch in enumerate(launches, 1):
            self.launching.add(launch.span)
            if not parts(launch):
                self.working.add(launch.span)
                self._acts[launch.span, type(launch)].add(number)
            for op in parts(launch):
                self.launching.update(origins(op))
                for span in origins(op) if not _sums_offsets(op) else ():
                    self.working.add(span)
                    is_filter = isinstance(op.action, seg.SegPartition)
                    self._acts[span, seg.SegFilter if is_filter else type(op.action)].add(number)
                for save in op.saves:
                    self.working.add(span := origin_of(op, [save.value]))
                    self._stores[span, save.value.prim].add(number)
        # All the statements of a library call have one span. If it has an action, as `hist` does,
        # there is no telling which of its maps a store is for.
        self._acting = {span for span, action in self._acts if issubclass(action, seg.Action)}
        # For each variable, the kernels that take it, and the variables that it flows on to.
        self._takers: defaultdict[Atom, set[int]] = defaultdict(set)
        self._flows: defaultdict[Atom, list[Var]] = defaultdict(list)
        self._functions = program.functions
        self._hand_over(program.main.body.results, program.signature.span)
        for stmt in statements(program):
            self._follow(stmt)

    def kernels_computing(self, stmt: Stmt) -> set[int]:
        """Those that a statement which launched nothing was fused into."""
        kernels: set[int] = set()
        seen, waiting = set(stmt.targets), list(stmt.targets)
        while waiting:
            var = waiting.pop()
            kernels |= self._takers[var]
            waiting += (new := set(self._flows[var]) - seen)
            seen |= new
        return kernels

    def _follow(self, stmt: Stmt) -> None:
        exp, span, targets = stmt.exp, stmt.span, stmt.targets
        results = [code.body.results for code in traverse.nested(exp)]
        match exp:
            case core.Size():
                pass
            case core.Check(values):
                self._pass_on(values, targets, stmt)
            case core.Tabulate(element=element):
                self._pass_on(element.body.results, targets, stmt)
            case core.If(condition):
                for atoms in (*results, (condition,) * len(targets)):
                    self._pass_on(atoms, targets, stmt)
            case core.For(initial=initial, step=step) | core.While(initial=initial, step=step):
                for atoms in (initial, step.body.results):
                    self._pass_on(atoms, targets, stmt)
                    self._pass_on(atoms, step.params[-len(targets) :], stmt)
            case core.Call(name, args):
                self._hand_over([*args, *self._functions[name].code.body.results], span)
            case _ if kernels := self._acts.get((span, _ACTIONS.get(type(exp), object))):
                for atom in chain(*results) if results else traverse.operands(exp):
                    self._takers[atom] |= kernels
                if isinstance(exp, core.Scatter | core.Hist):
                    self._hand_over(exp.dests, span)
            case _:
                for atom in chain(traverse.operands(exp), *results):
                    self._pass_on([atom] * len(targets), targets, stmt)

    def _pass_on(self, atoms: Iterable[Atom], targets: Iterable[Var], stmt: Stmt) -> None:
        """A value flows no further than where it is known to be stored."""
        is_unsure = stmt.span in self._acting
        may_store = not is_unsure or bool(traverse.nested(stmt.exp))
        for atom, target in zip(atoms, targets, strict=True):
            stores = self._stores.get((stmt.span, target.prim), set())
            self._takers[atom] |= stores if may_store else set()
            if is_unsure or not stores:
                self._flows[atom].append(target)

    def _hand_over(self, atoms: Iterable[Atom], span: Span) -> None:
        for atom in atoms:
            self._takers[atom] |= self._stores.get((span, atom.prim), set())


def _sums_offsets(op: seg.SegOp) -> bool:
    return isinstance(op.action, seg.SegScan) and op.action.exclusive


def statements(program: core.Program) -> Iterator[Stmt]:
    for code in (*(function.code for function in program.functions.values()), program.main):
        yield from traverse.walk(code.body.stmts)
