"""Infers the types of expressions."""

from typing import assert_never

from dpc.lang.errors import CompileError, Span
from dpc.lang.prims import Prim
from dpc.lang.syntax import tree
from dpc.lang.syntax.expressions import PREFIX
from dpc.lang.syntax.tree import text_of
from dpc.lang.types import terms, typed, unify
from dpc.lang.types.annotations import count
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
    suggestion,
)
from dpc.lang.types.show import describe
from dpc.lang.types.terms import ANY, RAGGED, Arrow, Size, Symbol, Type
from dpc.lang.types.unify import expect

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# The built-in operators, and the types of their operands. None allows any that can be compared.
OPERATORS: dict[str, frozenset[Prim] | None] = {
    **dict.fromkeys(("+", "-", "*", "/", "%", "**", PREFIX["-"]), terms.NUMBERS),
    **dict.fromkeys(("//", "%%", "&", "|", "^", "<<", ">>", ">>>"), terms.INTEGERS),
    **dict.fromkeys(("<", "<=", ">", ">="), frozenset(Prim)),
    **dict.fromkeys(("&&", "||"), frozenset({Prim.BOOL})),
    **dict.fromkeys(("==", "!=")),
    PREFIX["!"]: terms.INTEGERS | {Prim.BOOL},
}

# The library's way to the elaborator's operations. They have no types: the library gives them some.
INTRINSICS = Module()

# Beyond this many variables, arithmetic is not worth keeping as a size, and could grow without end.
_MAX_SIZE_TERMS = 16


class Checker(Bindings):
    """Checks one declaration."""

    def __init__(self, scope: Module, in_library: bool, is_entry: bool = False) -> None:
        super().__init__(scope, in_library)
        self._is_entry = is_entry
        self._uses: list[Symbol] = []

    def infer(self, exp: tree.Exp) -> Typed:
        site = self.site(exp.span)
        match exp:
            case tree.Name() | tree.Project():
                return self._name(exp)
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
                characters = tuple(typed.Literal(site, byte, Prim.U8) for byte in text)
                return typed.Array(site, characters, Prim.U8), terms.Array(len(text), Prim.U8)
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
                return typed.Unsafe(site, value) if attribute == "unsafe" else value, type
            case tree.LocalOpen(_, path, body):
                module = as_module(self._meaning(path), path.span)
                with self.nested(0):
                    self.scope.members.update(module.members)
                    return self.infer(body)
            case _:
                assert_never(exp)

    # Names

    def _meaning(self, exp: tree.Exp) -> Meaning | None:
        """What an expression names, if it is a name or a member of a module."""
        if isinstance(exp, tree.Name):
            if exp.text.startswith("_"):
                problem = f"`{exp.text}` cannot be used, since its name starts with an underscore"
                raise CompileError(problem, exp.span)
            return self.scope.find(Space.TERM, exp)
        if isinstance(exp, tree.Project):
            module = self._meaning(exp.record)
            if module is INTRINSICS:
                return Builtin(exp.label.text)
            if isinstance(module, Module | Functor):
                owner = exp.record.text if isinstance(exp.record, tree.Name) else ""
                module = as_module(module, exp.record.span)
                return module.find(Space.TERM, exp.label, owner or text_of(exp.record.span))
        return None

    def _name(self, exp: tree.Name | tree.Project) -> Typed:
        site = self.site(exp.span)
        match meaning := self._meaning(exp):
            case None:
                assert isinstance(exp, tree.Project)
                record, type = self.infer(exp.record)
                step, type = self._step(type, exp.label, exp.record.span)
                return typed.Select(site, record, step), type
            case Local(symbol, scheme):
                self._uses.append(symbol)
                instance, type = self.instantiate(scheme)
                return typed.Variable(site, symbol, instance), type
            case typed.Definition():
                instance, type = self.instantiate(meaning.scheme)
                if meaning is self.current:
                    meaning.recursive = True
                    type = _any_sizes(type, meaning.scheme)
                return typed.Variable(site, meaning, instance), self.opened(type)
            case Builtin(name):
                type = self._operator(name, exp.span) if name in OPERATORS else self.fresh()
                return typed.Intrinsic(site, name, type), type
            case _:
                raise CompileError(f"`{text_of(exp.span)}` is a module, not a value", exp.span)

    def _operator(self, name: str, span: Span) -> Type:
        var = self.fresh(span, OPERATORS[name])
        var.comparable = var.prims is None
        operand = Prim.BOOL if name in ("&&", "||") else var
        var.link = None if operand is var else operand
        if name in PREFIX.values():
            return Arrow(operand, operand)
        return Arrow(operand, Arrow(operand, Prim.BOOL if name in _COMPARISONS else operand))

    # Sizes

    def size(self, exp: tree.Exp) -> Size:
        return self._sized(exp, Prim.I64, "a size")[1]

    def _sized(self, exp: tree.Exp, expected: Type, subject: str) -> tuple[typed.Exp, Size]:
        """Checks an expression, and also gives it in the form that types can mention."""
        first_use = len(self._uses)
        checked = self.check(exp, expected, subject)
        size = self.arithmetic(checked) if terms.resolve(expected) is Prim.I64 else None
        if size is None and isinstance(checked, typed.Variable):
            size = checked.target if isinstance(checked.target, Symbol) else None
        if size is None:
            captures = tuple((symbol, symbol) for symbol in dict.fromkeys(self._uses[first_use:]))
            size = terms.Formula(text_of(exp.span), checked, captures)
        return checked, size

    def arithmetic(self, exp: typed.Exp, depth: int = 4) -> Size | None:
        match exp:
            case typed.Literal(value=int(value)):
                return value
            case typed.Variable(target=Symbol() as symbol):
                return symbol if symbol.equals is None else symbol.equals
            case typed.Apply(_, typed.Intrinsic(name="+" | "-" | "*" as name), (a, b)) if depth:
                left, right = self._operand(a, depth - 1), self._operand(b, depth - 1)
                if left is not None and right is not None:
                    size = terms.Arithmetic(name, left, right)
                    return size if _weight(size) <= _MAX_SIZE_TERMS else None
        return None

    def _operand(self, exp: typed.Exp, depth: int) -> Size | None:
        size = self.arithmetic(exp, depth)
        if size is not None or isinstance(exp, typed.Literal):
            return size
        symbols = _mentioned(exp)
        if symbols is None:
            return None
        text = text_of(exp.span) if exp.span else ""
        return terms.Formula(text, exp, tuple((symbol, symbol) for symbol in symbols))

    def _ascribe(self, span: Span, inner: tree.Exp, written: Type, coerces: bool) -> Typed:
        value, found = self.infer(inner)
        type = self.infer_anonymous(written)
        rule = _only_anonymous(type, written) if coerces else unify.unify_sizes
        expect(type, found, inner.span, "as its annotation says, this", rule)
        return typed.Conform(self.site(span), value, written), self.opened(type)

    # Functions

    def _apply(self, exp: tree.Apply) -> Typed:
        function, type = self.infer(exp.function)
        name = text_of(exp.function.span).strip("`")
        args, domains = [], []
        for position, arg in enumerate(exp.args):
            arrow = terms.resolve(type)
            if not isinstance(arrow, Arrow):
                arrow = Arrow(self.fresh(), self.fresh())
                try:
                    unify.unify(arrow, type)
                except unify.Mismatch:
                    raise _not_a_function(exp, name, position, type) from None
            subject = _argument(exp, name, position)
            if arrow.param:
                value, size = self._sized(arg, arrow.domain, subject)
                type = terms.substitute(arrow.result, {arrow.param: size})
            else:
                value, type = self.check(arg, arrow.domain, subject), arrow.result
            args.append(value)
            domains.append(arrow.domain)
        applied = typed.Apply(self.site(exp.span), function, tuple(args), tuple(domains))
        return applied, self.opened(type)

    # Arrays and records

    def _array(self, exp: tree.Array) -> Typed:
        # The sizes of an entry point's arguments unify, as they decide whether a result is ragged.
        rule = unify.link_sizes if self._is_entry else unify.link_unobserved
        elements = []
        type: Type = self.fresh_array().element
        for element in exp.elements:
            checked, found = self.infer(element)
            if elements:
                expect(type, found, element.span, "like the first element, this", rule)
            type = unify.join(type, found, RAGGED) if elements else found
            elements.append(checked)
        self.forbid_functions(type, exp.span, "an element of an array")
        array = typed.Array(self.site(exp.span), tuple(elements), type)
        return array, terms.Array(len(elements), type)

    def _range(self, exp: tree.Range) -> Typed:
        type = self.fresh(exp.span, terms.INTEGERS)
        first = self.check(exp.first, type, "the start of a range")
        second = exp.second and self.check(exp.second, type, "the second element of the range")
        end, bound = self._sized(exp.end, type, "the end of the range")
        start = self.arithmetic(first)
        counts = (start, exp.operator) in ((0, "..<"), (1, "...")) and isinstance(start, int)
        steps_by_one = second is None or (counts and self.arithmetic(second) == (start or 0) + 1)
        size = bound if counts and steps_by_one and terms.resolve(type) is Prim.I64 else ANY
        checked = typed.Range(self.site(exp.span), first, second, exp.operator, end)
        return checked, self.opened(terms.Array(size, type))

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
        sizes = []
        row = type
        for position, index in enumerate(step.indices):
            array = terms.resolve(row)
            if not isinstance(array, terms.Array):
                array = self.fresh_array()
                try:
                    unify.unify(array, row)
                except unify.Mismatch:
                    raise _not_an_array(type, step, position) from None
            row = array.element
            if isinstance(index, tree.Slice):
                checked, size = self._slice(index, array.size)
                indices.append(checked)
                sizes.append(size)
            else:
                indices.append(
                    self.check(index, self.fresh(index.span, terms.INTEGERS), "an index")
                )
        for size in reversed(sizes):
            row = terms.Array(size, row)
        return tuple(indices), self.opened(row)

    def _slice(self, exp: tree.Slice, whole: Size) -> tuple[typed.Slice, Size]:
        subject = "a bound of a slice"
        start = exp.start and self.check(exp.start, Prim.I64, subject)
        stop, size = self._sized(exp.stop, Prim.I64, subject) if exp.stop else (None, whole)
        stride = exp.stride and self.check(exp.stride, Prim.I64, "the stride of a slice")
        first = self.arithmetic(start) if start else 0
        step = self.arithmetic(stride) if stride else 1
        if step == 1 and first not in (0, None) and not isinstance(size, tree.Unsized):
            assert first is not None
            size = terms.Arithmetic("-", size, first)
        elif not ((step == 1 and first == 0) or (step == -1 and not (start or stop))):
            size = RAGGED if terms.solved(whole) is RAGGED else ANY
        return typed.Slice(start, stop, stride), size

    def _field(self, type: Type, label: tree.Name, span: Span) -> Type:
        record = terms.resolve(type)
        if isinstance(record, terms.Record) and label.text in record.fields:
            return record.fields[label.text]
        wanted = self.fresh(span)
        field = wanted.fields[label.text] = self.fresh()
        try:
            unify.unify(wanted, type)
        except unify.Mismatch:
            hint = suggestion(label.text, record.fields) if isinstance(record, terms.Record) else ""
            problem = f"{describe(type)} has no field `{label.text}`"
            raise CompileError(problem, label.span, hint) from None
        return field


def _weight(size: Size) -> int:
    return _weight(size.left) + _weight(size.right) if isinstance(size, terms.Arithmetic) else 1


def _mentioned(exp: typed.Exp, depth: int = 3) -> list[Symbol] | None:
    """The local variables of a short expression of names, fields and calls."""
    match exp:
        case typed.Variable(target=target):
            return [target] if isinstance(target, Symbol) else []
        case typed.Literal() | typed.Intrinsic():
            return []
        case typed.Select(value=value, step=str()) if depth:
            return _mentioned(value, depth - 1)
        case typed.Apply(_, function, args) if depth:
            parts = [_mentioned(part, depth - 1) for part in (function, *args)]
            return None if None in parts else [s for symbols in parts for s in symbols or ()]
        case _:
            return None


def _any_sizes(type: Type, scheme: terms.Scheme) -> Type:
    """The type of a recursive call, whose sizes are its own even where they are not written."""
    sizes = [var for var in terms.free_variables(scheme.type) if isinstance(var, terms.SizeVar)]
    return terms.substitute(type, dict.fromkeys(sizes, ANY))


def _only_anonymous(type: Type, written: Type) -> unify.SizeRule:
    """The rule for `:>`: a size that is left out is inferred, and the others are not compared."""
    anonymous = set(terms.free_variables(type)) - set(terms.free_variables(written))

    def rule(expected: Size, found: Size) -> None:
        if expected in anonymous:
            unify.link_sizes(expected, found)
        else:
            unify.link_unobserved(expected, found)

    return rule


def _with_field(type: Type, labels: list[str], new: Type) -> Type:
    record = terms.resolve(type)
    if not labels or not isinstance(record, terms.Record):
        return type if labels else new
    field = _with_field(record.fields[labels[0]], labels[1:], new)
    has_sizes = not isinstance(terms.resolve(field), Prim | terms.TypeVar)
    return terms.Record({**record.fields, labels[0]: field}) if has_sizes else type


def _argument(exp: tree.Apply, name: str, position: int) -> str:
    if len(exp.args) == 2 and exp.args[0].span.start < exp.function.span.start:
        return f"the {('left', 'right')[position]} operand of `{name}`"
    if isinstance(exp.function, tree.Name) and exp.function.text in PREFIX.values():
        return f"the operand of `{name}`"
    return f"argument {position + 1} of `{name}`"


def _not_a_function(exp: tree.Apply, name: str, position: int, type: Type) -> CompileError:
    arg = exp.args[position]
    hint = "to index an array, write no space before `[`" if isinstance(arg, tree.Array) else ""
    if position:
        problem = f"`{name}` takes {count(position, 'argument')}, but it has {len(exp.args)} here"
        return CompileError(problem, arg.span, hint)
    problem = f"`{name}` is {describe(type)}, not a function, so it takes no argument"
    return CompileError(problem, exp.function.span, hint)


def _not_an_array(type: Type, subscript: tree.Subscript, position: int) -> CompileError:
    if position:
        problem = f"{describe(type)} has {count(position, 'dimension')}"
        return CompileError(
            f"{problem}, but there are {len(subscript.indices)} indices", subscript.span
        )
    is_function = isinstance(terms.resolve(type), Arrow)
    hint = "to pass an array to a function, write a space before `[`" if is_function else ""
    return CompileError(f"only an array can be indexed, not {describe(type)}", subscript.span, hint)
