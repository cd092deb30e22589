"""Infers the types of expressions."""

from typing import assert_never

from dpc.lang.errors import CompileError, Note, Span
from dpc.lang.prims import Prim, Primitive
from dpc.lang.syntax import tree
from dpc.lang.syntax.expressions import PREFIX
from dpc.lang.syntax.tree import text_of
from dpc.lang.types import advice, sizes, terms, typed, unify
from dpc.lang.types.bindings import Bindings, Typed
from dpc.lang.types.scope import (
    Builtin,
    Functor,
    Local,
    Meaning,
    Module,
    Space,
    as_module,
    require_distinct,
)
from dpc.lang.types.terms import ANY, RAGGED, Arrow, Size, Type
from dpc.lang.types.unify import expect

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# The built-in operators, and the types of their operands. None allows any that can be compared.
OPERATORS: dict[str, frozenset[Primitive] | None] = {
    **dict.fromkeys(("+", "-", "*", "/", "%", "**", PREFIX["-"]), terms.NUMBERS),
    **dict.fromkeys(("//", "%%", "&", "|", "^", "<<", ">>", ">>>"), terms.INTEGERS),
    **dict.fromkeys(("<", "<=", ">", ">="), terms.SCALARS),
    **dict.fromkeys(("&&", "||"), frozenset({Prim.BOOL})),
    **dict.fromkeys(("==", "!=")),
    PREFIX["!"]: terms.INTEGERS | {Prim.BOOL},
}

# The ranges whose size is their end: their first element, any second one, and their operator.
_COUNTING_RANGES = ((0, "", "..<"), (0, 1, "..<"), (1, "", "..."), (1, 2, "..."))

# The library's way to the elaborator's operations. They have no types: the library gives them some.
INTRINSICS = Module()


class Checker(Bindings):
    """Checks one declaration."""

    def __init__(self, scope: Module, in_library: bool, is_entry: bool = False) -> None:
        super().__init__(scope, in_library)
        self._is_entry = is_entry

    def infer(self, exp: tree.Exp) -> Typed:
        site = self.site(exp.span)
        match exp:
            case tree.Name() | tree.Project():
                return self._qualified(exp)
            case tree.Apply():
                return self._apply(exp)
            case tree.Literal():
                literal = self.literal(exp)
                return literal, literal.type
            case tree.Let():
                return self.let(exp)
            case tree.If():
                return self.conditional(exp)
            case tree.Loop():
                return self.loop(exp)
            case tree.Match():
                return self.match(exp)
            case tree.Lambda():
                return self.function(exp)[:2]
            case tree.Array():
                return self._array(exp)
            case tree.Range():
                return self._range(exp)
            case tree.Update():
                return self._update(exp)
            case tree.Index(_, array, subscript):
                value, type = self.infer(array)
                step, type = self._step(type, subscript, array.span)
                return typed.Select(site, value, step), type
            case tree.Record(_, fields):
                require_distinct([field.label for field in fields], "field")
                items = {field.label.text: self.infer(field.value) for field in fields}
                record = typed.Record(site, {label: item for label, (item, _) in items.items()})
                return record, terms.Record({label: type for label, (_, type) in items.items()})
            case tree.Construct(span, name, payload):
                values = [self.infer(item) for item in payload]
                sum_type = self.fresh(span)
                sum_type.variants[name] = tuple(type for _, type in values)
                return typed.Construct(site, name, tuple(v for v, _ in values), sum_type), sum_type
            case tree.String(_, text):
                return typed.String(site, text), terms.Array(len(text), Prim.U8)
            case tree.Hole():
                type = self.fresh()
                return typed.Hole(site, type), type
            case tree.Logical(_, operator, left, right):
                first = self.check(left, Prim.BOOL, f"the left operand of `{operator}`")
                second = self.check(right, Prim.BOOL, f"the right operand of `{operator}`")
                decided = typed.Literal(site, operator == "||", Prim.BOOL)
                arms = (decided, second) if decided.value else (second, decided)
                return typed.If(site, first, *arms), Prim.BOOL
            case tree.Ascribe(_, inner, annotation, coerces):
                return self._ascribe(exp.span, inner, self.type(annotation), coerces)
            case tree.Assert(_, condition, inner):
                holds = self.check(condition, Prim.BOOL, "the condition")
                value, type = self.infer(inner)
                return typed.Assert(site, holds, text_of(condition.span), value), type
            case tree.Attributed(_, attribute, inner):
                value, type = self.infer(inner)
                return typed.Attributed(site, attribute, value), type
            case tree.LocalOpen(_, path, body):
                module = as_module(self._head(path)[0], path.span)
                with self.nested(0):
                    self.scope.members.update(module.members)
                    return self.infer(body)
            case _:
                assert_never(exp)

    # Names

    def _head(self, exp: tree.Exp) -> tuple[Meaning | None, tree.Exp, list[tree.Project]]:
        """Splits `m.x.a.b` into what `m.x` means, if it is a name, `m.x` itself, and the rest."""
        projections = []
        while isinstance(exp, tree.Project):
            projections.append(exp)
            exp = exp.record
        if not isinstance(exp, tree.Name):
            return None, exp, projections[::-1]
        if exp.text.startswith("_"):
            problem = f"`{exp.text}` cannot be used, since its name starts with an underscore"
            raise CompileError(problem, exp.span)
        meaning, owner = self.scope.find(Space.TERM, exp), exp.text
        while projections and isinstance(meaning, Module | Functor):
            module = as_module(meaning, exp.span)
            exp = projections.pop()
            name = exp.label
            meaning = (
                Builtin(name.text) if module is INTRINSICS else module.find(Space.TERM, name, owner)
            )
            owner = name.text
        return meaning, exp, projections[::-1]

    def _qualified(self, exp: tree.Name | tree.Project) -> Typed:
        meaning, head, projections = self._head(exp)
        value, type = self._name(meaning, head.span) if meaning else self.infer(head)
        for projection in projections:
            type = self._field(type, projection.label, projection.record.span)
            value = typed.Select(self.site(projection.span), value, projection.label.text)
        return value, type

    def _name(self, meaning: Meaning, span: Span) -> Typed:
        site = self.site(span)
        match meaning:
            case Local(symbol, scheme):
                instance, type = self.instantiate(scheme)
                return typed.Variable(site, symbol, instance), type
            case typed.Definition():
                instance, type = self.instantiate(meaning.scheme)
                if meaning is self.current:
                    meaning.recursive = True
                    type = _any_sizes(type, meaning.scheme)
                return typed.Variable(site, meaning, instance), self.opened(type, span)
            case Builtin(name):
                type = self._operator(name, span) if name in OPERATORS else self.fresh()
                return typed.Intrinsic(site, name, type), type
            case _:
                raise CompileError(f"`{text_of(span)}` is a module, not a value", span)

    def _operator(self, name: str, span: Span) -> Type:
        prims = OPERATORS[name]
        operand: Type = Prim.BOOL
        if prims != frozenset({Prim.BOOL}):
            operand = self.fresh(span, prims)
            operand.comparable = prims is None
        if name in PREFIX.values():
            return Arrow(operand, operand)
        return Arrow(operand, Arrow(operand, Prim.BOOL if name in _COMPARISONS else operand))

    # Annotations

    def size(self, exp: tree.Exp) -> Size:
        if isinstance(exp, tree.Name) and not self.scope.get(Space.TERM, exp):
            hint = f"declare it after the name of the definition, as in `def f [{exp.text}] ...`"
            raise CompileError(f"unknown size `{exp.text}`", exp.span, hint)
        return sizes.size_of(self.check(exp, Prim.I64, "a size"))

    def _ascribe(self, span: Span, inner: tree.Exp, written: Type, coerces: bool) -> Typed:
        value, found = self.infer(inner)
        rule = unify.link_unobserved if coerces else unify.unify_sizes
        type = self.annotate(written, found, inner.span, "as its annotation says, this", rule)
        return typed.Conform(self.site(span), value, written), self.opened(type, span)

    # Functions

    def _apply(self, exp: tree.Apply) -> Typed:
        function, type = self.infer(exp.function)
        args, domains, types = [], [], []
        for position, arg in enumerate(exp.args):
            arrow = terms.resolve(type)
            if not isinstance(arrow, Arrow):
                arrow = Arrow(self.fresh(), self.fresh())
                try:
                    unify.unify(arrow, type)
                except unify.Mismatch:
                    raise advice.not_a_function(exp, position, type) from None
            value, found = self.infer(arg)
            types.append(found)
            try:
                unify.unify(arrow.domain, found)
            except unify.Mismatch as mismatch:
                error = mismatch.error(
                    arrow.domain, found, arg.span, advice.argument(exp, position)
                )
                raise advice.bad_argument(error, exp, function, types) from None
            type = arrow.result
            if arrow.param:
                as_size = (
                    sizes.size_of if terms.resolve(arrow.domain) is Prim.I64 else sizes.formula
                )
                type = terms.substitute(type, {arrow.param: as_size(value)})
            args.append(value)
            domains.append(arrow.domain)
        applied = typed.Apply(self.site(exp.span), function, tuple(args), tuple(domains))
        return applied, self.opened(type, exp.span)

    # Arrays and records

    def _array(self, exp: tree.Array) -> Typed:
        # The sizes of an entry point's arguments unify, as they decide whether a result is ragged.
        rule = unify.link_sizes if self._is_entry else unify.link_unobserved
        elements: list[typed.Exp] = []
        type: Type = self.fresh_array().element
        note = Note("this is the first element", exp.elements[0].span) if exp.elements else None
        for element in exp.elements:
            checked, found = self.infer(element)
            if elements:
                expect(type, found, element.span, "like the first element, this", rule, note)
            type = unify.join(type, found, RAGGED) if elements else found
            elements.append(checked)
        self.forbid_functions(type, exp.span, "an element of an array")
        array = typed.Array(self.site(exp.span), tuple(elements), type)
        return array, terms.Array(len(elements), type)

    def _range(self, exp: tree.Range) -> Typed:
        type = self.fresh(exp.span, terms.INTEGERS)
        first = self.check(exp.first, type, "the start of a range")
        second = self._optional(exp.second, type, "the second element of the range")
        end = self.check(exp.end, type, "the end of the range")
        form = (sizes.arithmetic(first), sizes.arithmetic(second) if second else "", exp.operator)
        is_counted = form in _COUNTING_RANGES and terms.resolve(type) is Prim.I64
        size = sizes.size_of(end) if is_counted else ANY
        checked = typed.Range(self.site(exp.span), first, second, exp.operator, end)
        return checked, self.opened(terms.Array(size, type), exp.span)

    def _update(self, exp: tree.Update) -> Typed:
        target, target_type = self.infer(exp.target)
        path, type = [], target_type
        for step in exp.path:
            checked, type = self._step(type, step, exp.target.span)
            path.append(checked)
        value, found = self.infer(exp.value)
        labels = [step for step in path if isinstance(step, str)]
        # A field may change its size, unless it is in an array.
        replaces = len(labels) == len(path)
        rule = unify.link_unobserved if replaces else unify.unify_sizes
        expect(type, found, exp.value.span, "like the value that it replaces, this", rule)
        result = _with_field(target_type, labels, found) if replaces else target_type
        return typed.Update(self.site(exp.span), target, tuple(path), value), result

    def _step(
        self, type: Type, step: tree.Name | tree.Subscript, span: Span
    ) -> tuple[typed.Step, Type]:
        """Selects from a value, of which the type and the span are given."""
        if isinstance(step, tree.Name):
            return step.text, self._field(type, step, span)
        indices: list[typed.Exp | typed.Slice] = []
        kept = []
        row = type
        for position, index in enumerate(step.indices):
            array = terms.resolve(row)
            if not isinstance(array, terms.Array):
                array = self.fresh_array()
                try:
                    unify.unify(array, row)
                except unify.Mismatch:
                    raise advice.not_an_array(type, step, position) from None
            row = array.element
            if isinstance(index, tree.Slice):
                checked, size = self._slice(index, array.size)
                indices.append(checked)
                kept.append(size)
            else:
                indices.append(
                    self.check(index, self.fresh(index.span, terms.INTEGERS), "an index")
                )
        for size in reversed(kept):
            row = terms.Array(size, row)
        return tuple(indices), self.opened(row, span)

    def _slice(self, exp: tree.Slice, whole: Size) -> tuple[typed.Slice, Size]:
        bounds = (exp.start, exp.stop, exp.stride)
        start, stop, stride = (self._optional(e, Prim.I64, "a part of a slice") for e in bounds)
        first = sizes.size_of(start) if start else 0
        size = sizes.size_of(stop) if stop else whole
        step = sizes.arithmetic(stride) if stride else 1
        is_ragged = terms.solved(size) is RAGGED
        if step == 1 and first != 0 and not is_ragged:
            size = terms.Arithmetic("-", size, first)
        elif step != 1 and (step != -1 or start or stop):
            size = RAGGED if is_ragged else ANY
        return typed.Slice(start, stop, stride), size

    def _optional(self, exp: tree.Exp | None, expected: Type, subject: str) -> typed.Exp | None:
        return self.check(exp, expected, subject) if exp else None

    def _field(self, type: Type, label: tree.Name, span: Span) -> Type:
        record = terms.resolve(type)
        if isinstance(record, terms.Record) and label.text in record.fields:
            return record.fields[label.text]
        wanted = self.fresh(span)
        field = wanted.fields[label.text] = self.fresh()
        try:
            unify.unify(wanted, type)
        except unify.Mismatch:
            raise advice.no_such_field(type, label, span) from None
        return field


def _any_sizes(type: Type, scheme: terms.Scheme) -> Type:
    """The type of a recursive call, whose sizes are its own even where they are not written."""
    unwritten = [var for var in terms.free_variables(scheme.type) if isinstance(var, terms.SizeVar)]
    return terms.substitute(type, dict.fromkeys(unwritten, ANY))


def _with_field(type: Type, labels: list[str], new: Type) -> Type:
    record = terms.resolve(type)
    if not labels or not isinstance(record, terms.Record):
        return type if labels else new
    field = _with_field(record.fields[labels[0]], labels[1:], new)
    has_sizes = not isinstance(terms.resolve(field), Primitive | terms.TypeVar)
    return terms.Record({**record.fields, labels[0]: field}) if has_sizes else type
