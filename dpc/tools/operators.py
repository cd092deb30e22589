"""`dpc run --check-operators`: interprets a program, and tests each operator on what it combines.

An operator may be lawful only on the values that can reach it. So the tests regroup and swap only
neighbours, as a parallel run does, and invent no values.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dpc.lang import core, interpreter, nested, traverse
from dpc.lang.errors import RunError, Span
from dpc.lang.interpreter import Closure, Code, Frame, Functions, Values
from dpc.lang.packed import Leaf
from dpc.lang.prims import BY_DTYPE, Op, Prim
from dpc.runtime import writer
from dpc.runtime.layout import Layout

Combine = Callable[[Values, Values], Values]
_HINT = "the result may then change with the back end, the sizes and the number of threads"


def check_operators(program: core.Program, args: Sequence[Leaf[Any]]) -> None:
    """Raises a RunError with a counterexample for each operator that breaks a law."""
    faults: dict[Span, str] = {}
    try:
        interpreter.execute(program, args, partial(_Watcher, faults=faults))
    except RunError:
        if not faults:  # Otherwise they may well be its cause.
            raise
    if faults:
        reports = (str(RunError(problem, span)) for span, problem in faults.items())
        raise RunError("\n".join(reports), hint=_HINT)


class _Watcher(interpreter.Translator):
    """Keeps the elements of each reduce, scan and hist, and tests its operator when it is done."""

    def __init__(self, functions: Functions, faults: dict[Span, str]) -> None:
        super().__init__(functions)
        self._faults = faults
        # For the code of an operation's elements, by identity, the slot of the list of them.
        self._logs: dict[int, int] = {}

    def closure(self, code: core.Lambda) -> Closure:
        plain, log = super().closure(code), self._logs.get(id(code))
        if log is None:
            return plain

        def logged(frame: Frame, args: Values) -> Values:
            values = plain(frame, args)
            frame[log].append(values.copy())
            return values

        return logged

    def expression(self, stmt: core.Stmt, dying: set[core.Var]) -> Code:
        exp = stmt.exp
        if not isinstance(exp, core.Reduce | core.Scan | core.Hist):
            return super().expression(stmt, dying)
        log = self._logs[id(exp.element)] = self.bind([core.Var("log", core.Type(Prim.BOOL))]).start
        operation = super().expression(stmt, dying)
        read_neutral, operator = self.read(exp.monoid.neutral), self.closure(exp.monoid.operator)

        # The core holds an f16 as the u16 of its bits, from which it assembles an f32.
        code = [inner.exp for inner in traverse.walk(exp.monoid.operator.body.stmts)]
        has_halves = any(isinstance(e, core.Apply) and e.op is Op.BITCAST for e in code)

        def view(values: Values, old: type = np.uint16, new: type = np.float16) -> Values:
            return [v.view(new) if has_halves and _is_plain(v, old) else v for v in values]

        def combine(frame: Frame, left: Values, right: Values) -> Values:
            try:
                return view(operator(frame, view(left + right, np.float16, np.uint16)))
            except RunError as error:
                operands = f"{_show(left)} and {_show(right)}"
                raise _Broken(f"fails on {operands}, which may meet: {error.problem}") from None

        def run(frame: Frame) -> Values:
            neutral, frame[log] = view(read_neutral(frame)), []
            results = operation(frame)
            elements, frame[log] = frame[log], None
            rows = (
                _by_bin(elements, exp.depth, results[0])
                if isinstance(exp, core.Hist)
                else [elements]
            )
            rows = [[view(element) for element in row] for row in rows]
            try:
                if stmt.span not in self._faults:
                    _test(partial(combine, frame), neutral, exp.monoid.commutative, rows)
            except _Broken as broken:
                self._faults[stmt.span] = f"this operator {broken}"
            return results

        return run


def _is_plain(value: Any, dtype: type) -> bool:
    return not isinstance(value, nested.Nested) and value.dtype == dtype


def _by_bin(elements: list[Values], depth: int, dest: nested.Array) -> list[list[Values]]:
    bins = defaultdict(list)
    for element in elements:
        if interpreter.value_at(dest, element[:depth]) is not None:
            bins[tuple(element[:depth])].append(element[depth:])
    return list(bins.values())


class _Broken(Exception):
    """Says what an operator does wrong."""


def _test(op: Combine, neutral: Values, commutative: bool, rows: list[list[Values]]) -> None:
    for row in rows:
        total = row[0] if row else neutral
        for n in range(1, len(row) - 1):
            _associative(op, total, row[n], row[n + 1])
            if n > 1:
                _associative(op, *row[n - 1 : n + 2])
            total = op(total, row[n])
        for left, right in zip(row, row[1:] if commutative else (), strict=False):
            _commutative(op, left, right)
    for value in (*(value for row in rows for value in row), neutral):
        _neutral(op, neutral, value)


def _associative(op: Combine, a: Values, b: Values, c: Values) -> None:
    ab, bc = op(a, b), op(b, c)
    left, right = op(ab, c), op(a, bc)
    if not _differ(left, right, [a, b, c, ab, bc]):
        return
    # One order may overflow where the other does not.
    if not _has_nan(a + b + c) and _is_finite(ab + left) != _is_finite(bc + right):
        return
    x, y, z = map(_show, (a, b, c))
    raise _Broken(
        f"is not associative: ({x} `op` {y}) `op` {z} is {_show(left)},"
        f" but {x} `op` ({y} `op` {z}) is {_show(right)}"
    )


def _commutative(op: Combine, a: Values, b: Values) -> None:
    if _differ(ab := op(a, b), ba := op(b, a), [a, b]):
        x, y = _show(a), _show(b)
        raise _Broken(
            f"is not commutative: {x} `op` {y} is {_show(ab)}, but {y} `op` {x} is {_show(ba)}"
        )


def _neutral(op: Combine, neutral: Values, value: Values) -> None:
    for left, right in ((neutral, value), (value, neutral)):
        # `min` and `max` skip a NaN, so nothing is neutral for one.
        if _differ(result := op(left, right), value, []) and not _has_nan(value):
            raise _Broken(
                f"does not have {_show(neutral)} as its neutral element:"
                f" {_show(left)} `op` {_show(right)} is {_show(result)}, not {_show(value)}"
            )


def _differ(first: Values, second: Values, operands: list[Values]) -> bool:
    """Whether two results differ by more than the rounding of numbers as large as any at hand."""
    xs, ys = list(_scalars(first)), list(_scalars(second))
    if xs == ys:
        return False
    if len(xs) != len(ys):
        return True
    unequal = [(x, y) for x, y in zip(xs, ys, strict=True) if x != y and (x == x or y == y)]
    floats = [(x, y) for x, y in unequal if isinstance(x, np.floating)]
    # Where floats differ, the integers that were chosen by comparing them may differ too.
    if not floats:
        return bool(unequal)
    sizes = [abs(float(x)) for values in (first, second, *operands) for x in _floats(values)]
    scale = max(filter(np.isfinite, sizes), default=0)
    # Half of the digits have to agree, since an operator may round many times.
    return not all(abs(float(x - y)) <= float(np.finfo(x).eps) ** 0.5 * scale for x, y in floats)


def _scalars(values: Values | nested.Array) -> Iterator[Any]:
    """The numbers in order, with the length of each array before its own."""
    for value in values:
        if isinstance(value, np.generic):
            yield value
        else:
            yield len(value)
            yield from _scalars(value)


def _floats(values: Values) -> list[Any]:
    return [x for x in _scalars(values) if isinstance(x, np.floating)]


def _has_nan(values: Values) -> bool:
    return bool(np.isnan(_floats(values)).any())


def _is_finite(values: Values) -> bool:
    return bool(np.isfinite(_floats(values)).all())


def _show(values: Values) -> str:
    """The core has no records, so one shows as a tuple of its leaves."""
    text = ", ".join(map(_show_leaf, values))
    return f"({text})" if len(values) > 1 else text


def _show_leaf(value: Any) -> str:
    if isinstance(value, np.generic):
        return writer.show(value, Layout(BY_DTYPE[value.dtype.name]))
    return f"[{', '.join([*map(_show_leaf, value[:8]), *['...'] * (len(value) > 8)])}]"
