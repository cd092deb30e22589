"""Entry points: their signatures, and the core programs that they elaborate to."""

from dataclasses import replace

from dpc.lang import core
from dpc.lang.elaborate import arrays
from dpc.lang.elaborate.builder import Builder
from dpc.lang.elaborate.evaluator import Evaluator
from dpc.lang.elaborate.forecast import Forecast
from dpc.lang.elaborate.frames import Closure, Frame
from dpc.lang.elaborate.patterns import fields_of
from dpc.lang.elaborate.values import (
    FILLER,
    TAG,
    Layout,
    Rows,
    Value,
    layout_of,
    leaves_of,
    payload_label,
    scalar_layout,
)
from dpc.lang.errors import CompileError
from dpc.lang.prims import Prim, Primitive
from dpc.lang.signature import (
    TAG_TYPE,
    ArrayOf,
    Parameter,
    RecordOf,
    Signature,
    SumOf,
    ValueType,
    leaves,
)
from dpc.lang.types import terms, typed
from dpc.lang.types.terms import ANY, RAGGED, Type, resolve, solved

MAX_RANK = 64  # That of NumPy.


class Entry:
    def __init__(self, definition: typed.Definition) -> None:
        """Raises an error if no caller could use the definition."""
        self._definition = definition
        self._domains: list[Type] = []
        self._names: list[str | None] = []
        type = definition.scheme.type
        while isinstance(arrow := resolve(type, reveal=True), terms.Arrow):
            self._domains.append(arrow.domain)
            self._names.append(arrow.param.name if arrow.param else None)
            type = arrow.result
        self._result = type
        self._declared = declared = self._signature(None)
        types = [declared.result, *(param.type for param in declared.params)]
        if any(len(axes) > MAX_RANK for type in types for _, axes in leaves(type)):
            raise self._refusal(f"cannot have an array of over {MAX_RANK} dimensions")

    def signature(self) -> Signature:
        # Where the type leaves it open, only elaboration tells whether the result is ragged.
        if any(axis.ragged for _, axes in leaves(self._declared.result) for axis in axes):
            return self.elaborate().signature
        return self._declared

    def elaborate(self) -> core.Program:
        b = Builder(self._definition.span)
        evaluator = Evaluator(b, Forecast(b))
        try:
            signature, main = self._main(evaluator)
        except CompileError:
            if b.is_too_large or not b.skipped:
                raise
        if b.skipped:
            evaluator = Evaluator(Builder(self._definition.span), None)
            signature, main = self._main(evaluator)
        return core.Program(signature, main, evaluator.functions(main.body))

    def _main(self, evaluator: Evaluator) -> tuple[Signature, core.Lambda]:
        b, definition = evaluator.b, self._definition
        with b.block() as block:
            args = [
                b.parameters(param.name, _layout(param.type)) for param in self._declared.params
            ]
            function = evaluator.eval(typed.Variable(None, definition, {}), Frame())
            checks = []
            if isinstance(function, Closure) and len(args) >= len(function.code.params) > 0:
                taken = [*function.args, *args][: len(function.code.params)]
                evaluator.enter(function, taken, at_call=False)
                checks = [stmt for stmt in block.stmts if isinstance(stmt.exp, core.Check)]
            result: Value = evaluator.apply(function, args)
            signature = self._signature(layout_of(result))
            first, *others = leaves_of(arrays.coerce(b, result, _layout(signature.result)))
            # A result depends on the checks of the arguments, so that even unused ones are checked.
            for stmt in checks:
                assert isinstance(stmt.exp, core.Check)
                b.span = stmt.span
                (first,) = b.emit(replace(stmt.exp, values=(first,)), [core.type_of(first)])
        block.stmts[:0] = b.prologue.stmts
        return signature, block.code([first, *others])

    def _signature(self, result: Layout | None) -> Signature:
        definition = self._definition
        assert definition.code is not None
        params = []
        for position, domain in enumerate(self._domains):
            name, span = self._names[position], definition.span
            for pattern in definition.code.params[position : position + 1]:
                variable = typed.bare(pattern)
                name = variable.symbol.name if isinstance(variable, typed.Bind) else None
                span = (isinstance(pattern, typed.Annotated) and pattern.span) or span
            type = self._value_type(domain, is_result=False)
            params.append(Parameter(name if name and name != "_" else f"_{position}", type, span))
        type = self._value_type(self._result, True, result)
        return Signature(definition.name, tuple(params), type, definition.span)

    def _value_type(
        self, type: Type, is_result: bool, layout: Layout | None = None, inner: bool = False
    ) -> ValueType:
        """With no layout, a result is ragged wherever it might be."""
        match target := resolve(type, reveal=True):
            case Primitive():
                return target
            case terms.Array(size, element):
                own, row = layout if isinstance(layout, Rows) else (RAGGED, None)
                if is_result:
                    ragged = own is RAGGED and not self._is_fixed(size)
                else:
                    ragged = solved(size) is RAGGED
                return ArrayOf(self._value_type(element, is_result, row, True), inner and ragged)
            case terms.Arrow():
                raise self._refusal("cannot take or give a function")
            case terms.TypeVar() | terms.Named():
                hint = "annotate the types of its parameters and result"
                raise self._refusal("cannot be polymorphic", hint)
        parts = layout if isinstance(layout, dict) else {}
        fields = {
            label: self._value_type(field, is_result, parts.get(label), inner)
            for label, field in fields_of(target).items()
        }
        if isinstance(target, terms.Record):
            return RecordOf(tuple(fields.items()))
        variants = []
        for tag, name in enumerate(sorted(target.variants)):
            payload = fields.get(payload_label(tag), RecordOf(()))
            assert isinstance(payload, RecordOf)
            variants.append((name, tuple(type for _, type in payload.fields)))
        return SumOf(tuple(variants))

    def _refusal(self, problem: str, hint: str = "") -> CompileError:
        definition = self._definition
        return CompileError(f"the entry point `{definition.name}` {problem}", definition.span, hint)

    def _is_fixed(self, size: terms.Size) -> bool:
        """Whether the arguments determine a size, so that all rows must have it."""
        given = [var for domain in self._domains for var in terms.free_variables(domain)]
        return solved(size) not in (ANY, RAGGED) and all(
            isinstance(var, terms.Symbol) or (var in given and not var.per_row)
            for var in terms.variables_of(size)
        )


def _layout(type: ValueType) -> Layout:
    match type:
        case Primitive():
            return scalar_layout(type)
        case ArrayOf(element, ragged):
            return Rows(RAGGED if ragged else ANY, _layout(element))
        case RecordOf(fields):
            return {label: _layout(field) for label, field in fields} or {FILLER: Prim.BOOL}
        case SumOf(variants):
            payloads: dict[str, Layout] = {
                payload_label(tag): {str(n): _layout(part) for n, part in enumerate(payload)}
                for tag, (_, payload) in enumerate(variants)
                if payload
            }
            return {TAG: TAG_TYPE, **payloads}
