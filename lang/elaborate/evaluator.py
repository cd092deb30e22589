"""Evaluates the typed tree at compile time. What must wait for run time is emitted as core IR."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import assert_never

from dpc.lang import core
from dpc.lang.core import Atom
from dpc.lang.elaborate import arrays, control, indexing, scalars
from dpc.lang.elaborate.builder import Builder, Message
from dpc.lang.elaborate.calls import Calls
from dpc.lang.elaborate.forecast import Forecast
from dpc.lang.elaborate.frames import Closure, Frame, Hint, Native
from dpc.lang.elaborate.intrinsics import Intrinsics
from dpc.lang.elaborate.patterns import UnknownSize
from dpc.lang.elaborate.values import (
    Array,
    Function,
    Rows,
    Value,
    as_atom,
    as_record,
    layout_of,
    record,
)
from dpc.lang.prims import FALSE, Half, Prim, i64
from dpc.lang.types import terms, typed

# A longer table of constants is cut from one flat array, rather than taking a statement a row.
_MAX_STACKED_ROWS = 16


class Evaluator(Calls):
    def __init__(self, b: Builder, forecast: Forecast | None) -> None:
        super().__init__(b, forecast)
        self._intrinsics = Intrinsics(b, self.apply)
        self._constants: dict[typed.Definition, Value] = {}

    def eval(self, exp: typed.Exp, frame: Frame) -> Value:
        b = self.b
        outer = b.span
        b.move_to(exp.span)
        try:
            return self._eval(exp, frame)
        finally:
            b.span = outer

    def _atom(self, exp: typed.Exp, frame: Frame) -> Atom:
        return as_atom(self.eval(exp, frame))

    def _optional(self, exp: typed.Exp | None, frame: Frame) -> Atom | None:
        return self._atom(exp, frame) if exp else None

    def _named(self, exp: typed.Exp, frame: Frame) -> Value:
        value = self.eval(exp, frame)
        if exp.span and isinstance(value, Closure) and not value.is_named:
            return replace(value, is_named=True)
        return value

    def _delayed(self, exp: typed.Exp, frame: Frame) -> Callable[[], Value]:
        return lambda: self.eval(exp, Frame(frame))

    def _eval(self, exp: typed.Exp, frame: Frame) -> Value:
        b = self.b
        match exp:
            case typed.Variable():
                return self._variable(exp, frame)
            case typed.Apply():
                args = self._arguments(exp, frame)
                return self.apply(self.eval(exp.function, frame), args)
            case typed.Literal():
                return self.literal(exp)
            case typed.Intrinsic():
                return self._intrinsic(exp, frame)
            case typed.Lambda():
                return Closure(exp, frame)
            case typed.Let(_, bindings, body):
                for binding in bindings:
                    value = self._named(binding.value, frame)
                    self.bind_all(binding.sizes, [binding.pattern], [value], frame)
                return self.eval(body, frame)
            case typed.Conform(_, inner, written):
                return self.conform(written, self.eval(inner, frame), frame)
            case typed.Record(_, fields):
                return record({label: self.eval(field, frame) for label, field in fields.items()})
            case typed.Select(_, inner, step):
                value = self.eval(inner, frame)
                if isinstance(step, str):
                    return as_record(value)[step]
                return indexing.select(b, value, self._subscript(step, frame))
            case typed.Update(_, target, path, new):
                steps = [s if isinstance(s, str) else self._subscript(s, frame) for s in path]
                return indexing.update(b, self.eval(target, frame), steps, self.eval(new, frame))
            case typed.If(_, condition, then, otherwise):
                arms = self._delayed(then, frame), self._delayed(otherwise, frame)
                return control.branch(b, self._atom(condition, frame), *arms)
            case typed.Array():
                return self._array(exp, frame)
            case typed.String(_, text):
                return b.value(core.Constant(tuple(text)), Rows(i64(len(text)), Prim.U8))
            case typed.Range(_, first, second, operator, end):
                start, stop = self._atom(first, frame), self._atom(end, frame)
                return indexing.sequence(b, start, self._optional(second, frame), operator, stop)
            case typed.Construct(_, name, payload, type):
                return self.construct(name, [self.eval(v, frame) for v in payload], type, frame)
            case typed.Loop():
                return self._loop(exp, frame)
            case typed.Match(_, subject, cases):
                return self._match(self.eval(subject, frame), cases, frame)
            case typed.Assert(_, condition, text, inner):
                holds = self._atom(condition, frame)
                return self.guard(self.eval(inner, frame), holds, (f"assertion failed: {text}",))
            case typed.Hole(_, type):
                message = ("`???` has been evaluated",)
                return self.guard(arrays.blank(b, self.layout(type, frame)), FALSE, message)
            case typed.Attributed(_, attribute, inner):
                with b.safety(unsafe=True) if attribute == "unsafe" else b.attributed(attribute):
                    return self.eval(inner, frame)
            case _:
                assert_never(exp)

    def _variable(self, exp: typed.Variable, frame: Frame) -> Value:
        target = exp.target
        hints = {param: Hint(term, frame) for param, term in exp.instance.items()}
        if isinstance(target, terms.Symbol):
            value = self.size(target, frame)
            if hints and isinstance(value, Closure):
                value = replace(value, frame=Frame(value.frame))
                value.frame.bindings.update(hints)
            return value
        assert target.code is not None
        inner = Frame()
        for param in target.scheme.params:
            # A recursive use has no instance for its types, which stay as they are.
            if param in hints or isinstance(param, terms.TypeVar):
                inner.bindings[param] = hints.get(param) or Hint(param, frame)
        if target.code.params:
            return Closure(target.code, inner, target)
        if target.scheme.params:
            return self.eval(target.code.body, inner)
        if target not in self._constants:
            with self.b.in_prologue():
                self._constants[target] = self._named(target.code.body, inner)
        return self._constants[target]

    def _array(self, exp: typed.Array, frame: Frame) -> Array:
        b, elements = self.b, exp.elements
        rows = [row for row in elements if isinstance(row, typed.Array)]
        cells = tuple(cell for row in rows for cell in row.elements)
        is_table = len(rows) == len(elements) > _MAX_STACKED_ROWS
        if is_table and cells and all(isinstance(cell, typed.Literal) for cell in cells):
            flat = self._array(replace(rows[0], elements=cells), frame)
            return arrays.cut(b, flat, [len(row.elements) for row in rows])
        items = [self.eval(item, frame) for item in elements]
        row = layout_of(items[0]) if items else self.layout(exp.element_type, frame)
        return arrays.literal(b, items, row)

    def _arguments(self, exp: typed.Apply, frame: Frame) -> list[Value]:
        """An argument that needs a size from a later one, as in `zip (rep 0) ys`, waits for it."""
        values: dict[int, Value] = {}
        waiting = list(range(len(exp.args)))
        while waiting:
            unknown: UnknownSize | None = None
            for position in waiting:
                try:
                    values[position] = self.eval(exp.args[position], frame)
                    self.observe(exp.domains[position], values[position], frame)
                except UnknownSize as error:
                    unknown = unknown or error
            remaining = [position for position in waiting if position not in values]
            if unknown and not any(
                isinstance(values[p], Array | dict) for p in waiting if p in values
            ):
                raise unknown
            waiting = remaining
        return [values[position] for position in range(len(exp.args))]

    def _intrinsic(self, exp: typed.Intrinsic, frame: Frame) -> Value:
        arity, result = 0, exp.type
        while isinstance(arrow := terms.resolve(result), terms.Arrow):
            arity, result = arity + 1, arrow.result

        def run(args: list[Value]) -> Value:
            if method := getattr(self._intrinsics, exp.name, None):
                value: Value = method(*args)
                return value
            layout = self.layout(result, frame)
            prim = layout if isinstance(layout, Prim) else Half.F16
            return scalars.operate(self.b, exp.name, args, prim)

        return Native(arity, run) if arity else run([])

    def _subscript(
        self, indices: Sequence[typed.Exp | typed.Slice], frame: Frame
    ) -> indexing.Subscript:
        return [
            indexing.Bounds(*[self._optional(e, frame) for e in (i.start, i.stop, i.stride)])
            if isinstance(i, typed.Slice)
            else self._atom(i, frame)
            for i in indices
        ]

    def guard(self, value: Value, condition: Atom, message: Message) -> Value:
        """A value that cannot be used, even for its size, unless a condition holds."""
        b = self.b
        match value:
            case dict():
                return {k: self.guard(field, condition, message) for k, field in value.items()}
            case Array():
                size, *leaves = b.check([value.size, *value.leaves], lambda: condition, message)
                return b.assemble(Rows(size, value.row), leaves)
            case Function():
                return Native(
                    1, lambda args: self.guard(self.apply(value, args), condition, message)
                )
            case _:
                return b.check([value], lambda: condition, message)[0]

    def _match(
        self, subject: Value, cases: Sequence[tuple[typed.Pattern, typed.Exp]], frame: Frame
    ) -> Value:
        (pattern, body), *others = cases

        def chosen() -> Value:
            inner = Frame(frame)
            self.bind(pattern, subject, inner)
            return self.eval(body, inner)

        if not others:  # The cases cover every value.
            return chosen()
        condition = self.matches(pattern, subject)
        return control.branch(
            self.b, condition, chosen, lambda: self._match(subject, others, frame)
        )

    def _loop(self, exp: typed.Loop, frame: Frame) -> Value:
        b, item = self.b, exp.item
        initial = self.eval(exp.initial, frame)

        def bound(state: Value) -> tuple[Frame, Value]:
            inner = Frame(frame)
            return inner, self.bind(exp.pattern, state, inner)

        if item is None:

            def tested(state: Value) -> tuple[Value, Value]:
                inner, state = bound(state)
                return self.eval(exp.over, inner), state

            return control.while_loop(
                b, tested(initial), lambda state: tested(self.eval(exp.body, bound(state)[0]))
            )
        over = self.eval(exp.over, frame)

        def step(index: Atom, state: Value) -> Value:
            inner, _ = bound(state)
            self.bind(item, arrays.row(b, over, index) if isinstance(over, Array) else index, inner)
            return bound(self.eval(exp.body, inner))[1]

        count = over.size if isinstance(over, Array) else as_atom(over)
        return control.count_loop(b, count, bound(initial)[1], step)
