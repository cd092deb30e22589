"""Where types meet values: sizes flow from one to the other, and annotations become checks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

from dpc.lang.core import Atom
from dpc.lang.elaborate import arrays, scalars
from dpc.lang.elaborate.builder import Builder
from dpc.lang.elaborate.frames import Frame, Hint, Known, Native
from dpc.lang.elaborate.values import (
    FILLER,
    TAG,
    Array,
    Dim,
    Layout,
    Rows,
    Value,
    as_atom,
    as_record,
    layout_of,
    payload_label,
    scalar_layout,
    tuple_of,
)
from dpc.lang.errors import CompileError
from dpc.lang.prims import TRUE, Const, Op, Prim, Primitive, i64
from dpc.lang.signature import TAG_TYPE
from dpc.lang.syntax.tree import Unsized
from dpc.lang.types import terms, typed
from dpc.lang.types.terms import ANY, RAGGED, Size, Symbol, Type, resolve, solved


class UnknownSize(CompileError):
    """No value in scope tells a size that is needed."""


class Patterns(ABC):
    def __init__(self, b: Builder) -> None:
        self.b = b

    @abstractmethod
    def eval(self, exp: typed.Exp, frame: Frame) -> Value: ...

    # From types to values

    def size(self, size: Size, frame: Frame) -> Value:
        """The value of a size, or of any variable: both are found in the same way."""
        match size := solved(size):
            case int():
                return i64(size)
            case terms.Arithmetic(operator, left, right):
                operands = [self.size(operand, frame) for operand in (left, right)]
                return scalars.operate(self.b, operator, operands, Prim.I64)
            case terms.Formula(_, exp, captures):
                assert isinstance(exp, typed.Exp)
                inner = Frame(frame)
                inner.bindings = {symbol: Hint(value, frame) for symbol, value in captures}
                return self.eval(exp, inner)
            case Symbol() | terms.SizeVar():
                found = frame.get(size)
                if isinstance(found, Hint):
                    return self.size(terms.as_size(found.term), found.frame)
                if found is not None and not isinstance(found, Known):
                    return found
        hint = "annotate the array that it belongs to, as in `xs :> [n * m]f32`"
        raise UnknownSize("a size that is needed here cannot be inferred", self.b.span, hint)

    def layout(self, type: Type, frame: Frame, with_sizes: bool = True) -> Layout:
        """The layout for a value of which only the type is known. Sizes that are not are ANY."""
        match target := resolve(type, reveal=True):
            case Primitive():
                return scalar_layout(target)
            case terms.TypeVar():
                found = frame.get(target)
                if isinstance(found, Hint):
                    return self.layout(terms.as_type(found.term), found.frame, with_sizes)
                return found.layout if isinstance(found, Known) else Prim.BOOL
            case terms.Array(size, element):
                dim = self._hinted(size, frame) if with_sizes else ANY
                row = self.layout(element, frame, with_sizes)
                return Rows(RAGGED if solved(size) is RAGGED else dim, row)
            case terms.Arrow():
                return Native(1, lambda _: arrays.blank(self.b, self.layout(target.result, frame)))
            case _:
                assert isinstance(target, terms.Record | terms.Sum)
                fields = {
                    k: self.layout(t, frame, with_sizes) for k, t in fields_of(target).items()
                }
                return fields or {FILLER: Prim.BOOL}

    def _hinted(self, size: Size, frame: Frame) -> Dim:
        try:
            return self.b.clamp(as_atom(self.size(size, frame)))
        except UnknownSize:
            return ANY

    def literal(self, literal: typed.Literal) -> Value:
        prim = resolve(literal.type, reveal=True)
        assert isinstance(prim, Primitive)
        return scalars.constant(literal.value, prim)

    # From values to types

    def observe(self, type: Type, value: Value, frame: Frame, again: bool = False) -> None:
        """Notes the values of the unnamed sizes in a type; those already known too, if `again`."""
        if isinstance(value, Array | dict):
            for size, atom, _ in _sizes(type, layout_of(value)):
                if isinstance(size, terms.SizeVar) and (again or frame.get(size) is None):
                    frame.bindings[size] = atom

    def bind_all(
        self,
        sizes: Sequence[Symbol],
        patterns: Sequence[typed.Pattern],
        values: Sequence[Value],
        frame: Frame,
        at_call: bool = False,
    ) -> None:
        """Binds size parameters and patterns. Errors point at annotations, unless `at_call`."""
        pairs = list(zip(patterns, values, strict=True))
        if sizes:
            self._measure(sizes, [part for pair in pairs for part in _annotations(*pair)], frame)
        for pattern, value in pairs:
            self.bind(pattern, value, frame, sizes, at_call)

    def bind(
        self,
        pattern: typed.Pattern,
        value: Value,
        frame: Frame,
        sizes: Sequence[Symbol] = (),
        at_call: bool = False,
    ) -> Value:
        """Gives the value as its annotations leave it."""
        match pattern:
            case typed.Bind(symbol, type):
                frame.bindings[symbol] = value
                self.observe(type, value, frame, again=True)
            case typed.Annotated(span, inner, written):
                outer = self.b.span
                self.b.move_to(None if at_call else span)
                value = self.conform(written, value, frame, sizes)
                self.b.span = outer
                self._measure(sizes, [(written, value)], frame)
                return self.bind(inner, value, frame, sizes, at_call)
            case typed.Fields() | typed.Variant():
                fields = dict(as_record(value))
                for label, field in _subpatterns(pattern).items():
                    fields[label] = self.bind(field, fields[label], frame, sizes, at_call)
                return fields
        return value

    def _measure(
        self, sizes: Collection[Symbol], annotated: Sequence[tuple[Type, Value]], frame: Frame
    ) -> None:
        """Binds each size parameter to the first dimension that it is written for.

        Payloads count last, and then by the largest, since one that is absent may be empty.
        """
        in_payloads: dict[Symbol, Atom] = {}
        for written, value in annotated if sizes else ():
            for size, atom, in_payload in _sizes(written, layout_of(value)):
                if not isinstance(size, Symbol) or size not in sizes or size in frame.bindings:
                    continue
                if not in_payload:
                    frame.bindings[size] = atom
                elif not self.b.sizes.same(other := in_payloads.setdefault(size, atom), atom):
                    in_payloads[size] = self.b.sizes.counted(self.b.apply(Op.MAX, other, atom))
        for size, atom in in_payloads.items():
            frame.bindings.setdefault(size, atom)

    def conform(
        self, written: Type, value: Value, frame: Frame, sizes: Collection[Symbol] = ()
    ) -> Value:
        """Checks a value against an annotation. Those of `sizes` that are unbound match any."""
        if not isinstance(value, Array | dict):
            return value

        def demand(type: Type, own: Layout) -> Layout:
            target = resolve(type, reveal=True)
            if isinstance(target, terms.Array) and isinstance(own, Rows):
                size = solved(target.size)
                if size in sizes and size not in frame.bindings:
                    size = ANY
                dim = size if isinstance(size, Unsized) else as_atom(self.size(size, frame))
                return Rows(dim, demand(target.element, own.row))
            if isinstance(target, terms.Record | terms.Sum) and isinstance(own, dict):
                return {**own, **{k: demand(t, own[k]) for k, t in fields_of(target).items()}}
            return own

        return arrays.coerce(self.b, value, demand(written, layout_of(value)))

    def matches(self, pattern: typed.Pattern, value: Value) -> Atom:
        b = self.b
        match pattern := typed.bare(pattern):
            case typed.Literal():
                return scalars.equal(b, value, self.literal(pattern))
            case typed.Fields() | typed.Variant():
                fields = as_record(value)
                tests = [self.matches(p, fields[k]) for k, p in _subpatterns(pattern).items()]
                if isinstance(pattern, typed.Variant):
                    tag = Const(tag_of(pattern.name, pattern.type), TAG_TYPE)
                    tests.insert(0, b.apply(Op.EQ, as_atom(fields[TAG]), tag))
                return b.all(*tests)
            case _:
                return TRUE

    def construct(self, name: str, payload: Sequence[Value], type: Type, frame: Frame) -> Value:
        sum_type = resolve(type)
        assert isinstance(sum_type, terms.Sum)
        tag = tag_of(name, sum_type)
        given: dict[str, Value] = {
            TAG: Const(tag, TAG_TYPE),
            payload_label(tag): tuple_of(*payload),
        }
        return {
            label: given[label] if label in given else arrays.blank(self.b, self.layout(t, frame))
            for label, t in fields_of(sum_type).items()
        }


def tag_of(name: str, type: Type) -> int:
    sum_type = resolve(type)
    assert isinstance(sum_type, terms.Sum)
    return sorted(sum_type.variants).index(name)


def fields_of(type: terms.Record | terms.Sum) -> dict[str, Type]:
    """The fields of the record that represents a value."""
    if isinstance(type, terms.Record):
        return {label: type.fields[label] for label in terms.in_order(type.fields)}
    fields: dict[str, Type] = {TAG: TAG_TYPE}
    for tag, name in enumerate(sorted(type.variants)):
        if payload := type.variants[name]:
            fields[payload_label(tag)] = terms.Record({str(n): t for n, t in enumerate(payload)})
    return fields


def _subpatterns(pattern: typed.Fields | typed.Variant) -> dict[str, typed.Pattern]:
    if isinstance(pattern, typed.Fields):
        return pattern.fields
    payload = typed.Fields({str(position): p for position, p in enumerate(pattern.payload)})
    return {payload_label(tag_of(pattern.name, pattern.type)): payload} if pattern.payload else {}


def _annotations(pattern: typed.Pattern, value: Value) -> Iterator[tuple[Type, Value]]:
    if isinstance(pattern, typed.Annotated):
        yield pattern.written, value
        yield from _annotations(pattern.pattern, value)
    elif isinstance(pattern, typed.Fields | typed.Variant):
        for label, field in _subpatterns(pattern).items():
            yield from _annotations(field, as_record(value)[label])


def _sizes(
    type: Type, layout: Layout, in_payload: bool = False
) -> Iterator[tuple[Size, Atom, bool]]:
    """The regular dimensions of a value, each as its type has it and as an atom."""
    if isinstance(layout, Rows | dict):
        target = resolve(type, reveal=True)
        if isinstance(target, terms.Array) and isinstance(layout, Rows):
            if not isinstance(layout.size, Unsized):
                yield solved(target.size), layout.size, in_payload
            yield from _sizes(target.element, layout.row, in_payload)
        elif isinstance(target, terms.Record | terms.Sum) and isinstance(layout, dict):
            for label, field in fields_of(target).items():
                yield from _sizes(field, layout[label], in_payload or TAG in layout)
