"""Applies functions: by inlining, or by calling a specialisation if one is recursive or huge."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from dpc.lang import core, traverse
from dpc.lang.elaborate import arrays
from dpc.lang.elaborate.builder import Builder
from dpc.lang.elaborate.forecast import Forecast
from dpc.lang.elaborate.frames import Closure, Frame, Known, Native
from dpc.lang.elaborate.patterns import Patterns, UnknownSize
from dpc.lang.elaborate.values import (
    Layout,
    Value,
    as_record,
    functions_in,
    layout_of,
    leaf_types,
    leaves_of,
    tuple_of,
    without_sizes,
)
from dpc.lang.errors import CompileError
from dpc.lang.types import terms, typed

# A function that took more work than this to inline is called from then on, so that functions
# which each call the one before twice do not grow exponentially. No example comes near it.
INLINE_LIMIT = 5_000
INLINE_ARRAY_LIMIT = 100  # The same for array operations, which cost far more to compile.
# Inside more blocks than this, even its first use is a call: passes take time by size times depth.
INLINE_DEPTH = 12
# Specialisations of one function within itself. More mean a new function argument at every call.
MAX_SPECIALISATIONS = 12


@dataclass(eq=False)
class Specialisation:
    name: str
    result: Layout
    captured: list[core.Var] = field(default_factory=list)  # Passed after the arguments.
    function: core.Function | None = None  # None while it is being elaborated.


class Calls(Patterns):
    def __init__(self, b: Builder, forecast: Forecast | None) -> None:
        super().__init__(b)
        self._forecast = forecast
        self._specialisations: dict[str, Specialisation] = {}
        self._latest: dict[Hashable, Specialisation] = {}
        self._unfinished: list[typed.Definition | None] = []
        # Functions, each with its function arguments, and the layout that inlining it gave.
        self._huge: dict[Hashable, Layout] = {}

    def apply(self, function: Value, args: Sequence[Value]) -> Value:
        while args:
            assert isinstance(function, Closure | Native)
            arity = function.arity if isinstance(function, Native) else len(function.code.params)
            given = [*function.args, *args]
            if len(given) < arity:
                return replace(function, args=tuple(given))
            taken, args = given[:arity], given[arity:]
            if isinstance(function, Native):
                function = function.run(taken)
            else:
                function = self._saturated(function, taken)
        return function

    def functions(self, main: core.Body) -> dict[str, core.Function]:
        """The specialisations that some code calls, directly or not."""
        called: dict[str, core.Function] = {}
        bodies = [main]
        while bodies:
            for stmt in traverse.walk(bodies.pop().stmts):
                if isinstance(call := stmt.exp, core.Call) and call.function not in called:
                    function = self._specialisations[call.function].function
                    assert function is not None
                    called[call.function] = function
                    bodies.append(function.code.body)
        return called

    def enter(self, closure: Closure, args: Sequence[Value], at_call: bool = True) -> Frame:
        frame = Frame(closure.frame)
        self.bind_all(closure.code.sizes, closure.code.params, args, frame, at_call)
        return frame

    def _saturated(self, closure: Closure, args: list[Value]) -> Value:
        b, definition = self.b, closure.definition
        b.spend()
        function = definition or (closure.code, closure.frame)
        use = (function, *functions_in(layout_of(tuple_of(*args))))
        if (definition and definition.recursive) or use in self._huge:
            return self._call(use, closure, args)
        if self._forecast and (stand_in := self._forecast.skip(closure, args)) is not None:
            return stand_in
        work, operations, emitted = b.work, b.array_operations, b.emitted
        decisions = len(self._huge), len(self._specialisations)
        frame = self.enter(closure, args)
        result = self.eval(closure.code.body, frame)
        work, operations = b.work - work, b.array_operations - operations
        if self._forecast and decisions == (len(self._huge), len(self._specialisations)):
            self._forecast.note(closure, args, result, work, operations)
        if work <= INLINE_LIMIT and operations <= INLINE_ARRAY_LIMIT:
            return result
        if not _can_be_called(closure, frame, result):
            return result
        self._huge[use] = layout_of(result)
        if b.depth <= INLINE_DEPTH:
            return result
        b.retract(emitted)
        return self._call(use, closure, args)

    def _call(self, use: Hashable, closure: Closure, args: list[Value]) -> Value:
        if closure.definition:
            return self._call_definition(closure.definition, closure, args)
        b, passed = self.b, tuple_of(*args)
        self.enter(closure, args)  # It is the caller that checks the sizes of the arguments.
        params = without_sizes(layout_of(passed))
        key = use, b.unsafe, leaf_types(params)
        known = self._known(key) or self._specialise(key, closure, params, [], self._huge[use])
        return b.value(core.Call(known.name, (*leaves_of(passed), *known.captured)), known.result)

    def _known(self, key: Hashable) -> Specialisation | None:
        known = self._latest.get(key)
        return known if known and all(map(self.b.in_scope, known.captured)) else None

    def _call_definition(
        self, definition: typed.Definition, closure: Closure, args: list[Value]
    ) -> Value:
        b = self.b
        frame = self.enter(closure, args)
        sizes = self._hinted_sizes(closure, frame)
        types = {
            param: without_sizes(self.layout(param, frame, with_sizes=False))
            for param in definition.scheme.params
            if isinstance(param, terms.TypeVar)
        }
        passed = tuple_of(*args, *sizes.values())
        params = without_sizes(layout_of(passed))
        type_key = [leaf_types(layout) for layout in types.values()]
        # An error in an imported function names the call that led to it.
        site = b.call_site if definition.recursive and b.is_imported(definition.span) else None
        key = (
            definition,
            site,
            b.unsafe,
            leaf_types(params),
            *functions_in(params),
            *type_key,
            *sizes,
        )
        if (known := self._known(key)) is None:
            inner = Frame()
            inner.bindings.update({param: Known(layout) for param, layout in types.items()})
            layout = self._result_layout(definition, len(args), inner)
            known = self._specialise(key, replace(closure, frame=inner), params, [*sizes], layout)
        result = b.value(core.Call(known.name, (*leaves_of(passed), *known.captured)), known.result)
        if isinstance(body := closure.code.body, typed.Conform):
            with b.safety(unsafe=True):  # The function has checked the sizes of its result itself.
                return self.conform(body.written, result, frame)
        return result

    def _hinted_sizes(self, closure: Closure, frame: Frame) -> dict[terms.Symbol, Value]:
        """The size parameters that only the caller's types tell. They are passed as arguments."""
        sizes = {}
        for size in closure.code.sizes:
            if size not in frame.bindings:
                try:
                    sizes[size] = self.size(size, frame)
                except UnknownSize:
                    continue
        return sizes

    def _result_layout(self, definition: typed.Definition, arity: int, frame: Frame) -> Layout:
        result_type = definition.scheme.type
        for _ in range(arity):
            arrow = terms.resolve(result_type)
            assert isinstance(arrow, terms.Arrow)
            result_type = arrow.result
        result = self.layout(result_type, frame, with_sizes=False)
        arrays.require_data(self.b, result, "the result of a recursive function")
        return result

    def _specialise(
        self,
        key: Hashable,
        closure: Closure,
        params: Layout,
        sizes: list[terms.Symbol],
        result: Layout,
    ) -> Specialisation:
        """Elaborates a function until its result's layout and its captured variables settle."""
        b, definition, arity = self.b, closure.definition, len(closure.code.params)
        name = definition.name if definition else "local"
        recursive = definition and definition.recursive
        if recursive and self._unfinished.count(definition) >= MAX_SPECIALISATIONS:
            problem = f"a recursive call of `{name}` must pass on its function arguments unchanged"
            raise CompileError(problem, b.span)
        own = Specialisation(f"{name}.{len(self._specialisations)}", result)
        self._specialisations[own.name] = own
        earlier = {**self._latest, key: own}
        self._unfinished.append(definition)
        while own.function is None:
            # Those made in an earlier round may call this one in a way that no longer holds.
            self._latest = dict(earlier)
            with b.block() as block:
                values = list(as_record(b.parameters("arg", params)).values())
                closure.frame.bindings.update(zip(sizes, values[arity:], strict=True))
                value = self.eval(closure.code.body, self.enter(closure, values[:arity], False))
                result = without_sizes(arrays.join(b, own.result, layout_of(value)))
                body = block.body(leaves_of(arrays.coerce(b, value, result)))
            free = traverse.free_in(body, [*block.params, *own.captured])
            is_settled = not free and leaf_types(result) == leaf_types(own.result)
            own.result = result
            own.captured += free
            if is_settled or not recursive:
                code = core.Lambda((*block.params, *own.captured), body)
                own.function = core.Function(code, leaf_types(result))
        self._unfinished.pop()
        return own


def _can_be_called(closure: Closure, frame: Frame, result: Value) -> bool:
    """Whether, by one inlining of it, a function gives only data and needs no size from a type."""
    definition = closure.definition
    if not (closure.is_named or (definition and closure.code.span)):
        return False
    if not definition:  # With no type at hand, the sizes of an array would be lost.
        layout = layout_of(result)
        return not functions_in(layout) and not any(type.rank for type in leaf_types(layout))
    unnamed = [param for param in definition.scheme.params if isinstance(param, terms.SizeVar)]
    return not functions_in(layout_of(result)) and all(size in frame.bindings for size in unnamed)
