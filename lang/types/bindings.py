"""Checks the constructs that bind names or join branches: functions, `let`, loops and `match`."""

from abc import abstractmethod
from collections.abc import Sequence

from dpc.lang.errors import CompileError, Note, Span
from dpc.lang.prims import Prim
from dpc.lang.syntax import tree
from dpc.lang.types import coverage, terms, typed, unify
from dpc.lang.types.annotations import Annotations, arrow, require_distinct_variables
from dpc.lang.types.scope import Local, Module, Space
from dpc.lang.types.sizes import arithmetic
from dpc.lang.types.terms import ANY, Parameter, Scheme, Size, SizeVar, Symbol, Type
from dpc.lang.types.unify import expect

Typed = tuple[typed.Exp, Type]


class Bindings(Annotations):
    def __init__(self, scope: Module, in_library: bool) -> None:
        super().__init__(scope, in_library)
        self.current: typed.Definition | None = None
        self._coverings: list[tuple[Sequence[typed.Pattern], Span, str]] = []

    @abstractmethod
    def infer(self, exp: tree.Exp) -> Typed: ...

    def check(self, exp: tree.Exp, expected: Type, subject: str) -> typed.Exp:
        checked, type = self.infer(exp)
        expect(expected, type, _result_of(exp).span, subject)
        return checked

    def finish(self) -> None:
        super().finish()
        for patterns, span, problem in self._coverings:
            if example := coverage.unmatched(patterns):
                raise CompileError(f"{problem} `{example}`", span)

    def definition(self, binding: tree.Definition, sees_itself: bool) -> typed.Definition:
        name = binding.name
        self.current = definition = typed.Definition(name.text, name.span, Scheme((), Prim.BOOL))
        itself = definition if sees_itself else None
        definition.code, type, written = self.function(binding.function, name.text, itself)
        self.finish()
        definition.scheme = self.generalise(type, written)
        return definition

    def function(
        self, exp: tree.Lambda, name: str = "", itself: typed.Definition | None = None
    ) -> tuple[typed.Lambda, Type, list[Parameter]]:
        """The code, its type and its written type parameters. Its body may call `itself`."""
        require_distinct_variables(exp.type_params, exp.params)
        with self.nested():
            if itself and exp.params:
                self.scope.members[Space.TERM, name] = itself
            written = self.type_params(exp.type_params)
            domains = [self.fresh() for _ in exp.params]
            for domain in domains:
                domain.observed = True
            params = [
                self.irrefutable(param, domain, "the argument")
                for param, domain in zip(exp.params, domains, strict=True)
            ]
            returns = self.type(exp.returns) if exp.returns else None
            sizes = tuple(param for param in written if isinstance(param, Symbol))
            assumed = returns or self.fresh()
            if itself:
                itself.scheme = Scheme(sizes, self._arrows(params, domains, assumed))
            with self.nested():
                body, result = self._body(exp, name, returns)
            if itself and itself.recursive and not returns:
                subject = f"the result of `{name}`"
                expect(assumed, result, _result_of(exp.body).span, subject, unify.ignore_sizes)
            type = self._arrows(params, domains, self.leaving(result, self.level))
        # Variables inside tuple patterns cannot be named by the function's type.
        hidden = [var for param in params for var in _inner_symbols(typed.bare(param))]
        code = typed.Lambda(self.site(exp.span), sizes, tuple(params), body)
        return code, terms.substitute(type, dict.fromkeys(hidden, ANY)), written

    def _body(self, exp: tree.Lambda, name: str, returns: Type | None) -> Typed:
        body, type = self.infer(exp.body)
        if returns is None:
            return body, type
        subject = f"the result of `{name}`" if name else "the result of this function"
        span = _result_of(exp.body).span
        note = Note("because of this annotation", exp.returns.span) if exp.returns else None
        annotated = self.annotate(returns, type, span, subject, note=note)
        return typed.Conform(self.site(span), body, returns), annotated

    def _arrows(self, params: list[typed.Pattern], domains: Sequence[Type], result: Type) -> Type:
        for param, domain in reversed(list(zip(params, domains, strict=True))):
            variable = typed.bare(param)
            symbol = variable.symbol if isinstance(variable, typed.Bind) else None
            result = arrow(domain, result, symbol)
        return result

    def irrefutable(self, pattern: tree.Pattern, type: Type, subject: str) -> typed.Pattern:
        checked = self.pattern(pattern, type, subject)
        if not isinstance(checked, typed.Bind):
            problem = "this pattern must match every value, but it misses"
            self._coverings.append(([checked], pattern.span, problem))
        return checked

    def let(self, exp: tree.Let) -> Typed:
        # The variables stay at this level: the elaborator keeps their values until its end.
        with self.nested(0):
            bindings = [
                self._local_function(b) if isinstance(b, tree.Definition) else self._value(b)
                for b in exp.bindings
            ]
            body, type = self.infer(exp.body)
        return typed.Let(self.site(exp.span), tuple(bindings), body), type

    def _local_function(self, binding: tree.Definition) -> typed.Binding:
        name = binding.name.text
        code, type, written = self.function(binding.function, name)
        symbol = Symbol(name, self.level)
        self.scope.members[Space.TERM, name] = Local(symbol, self.generalise(type, written))
        return typed.Binding((), typed.Bind(symbol, type), code)

    def _value(self, binding: tree.ValueBinding) -> typed.Binding:
        require_distinct_variables(binding.sizes, [binding.pattern])
        value, type = self.infer(binding.value)
        sizes = [size for size in self.type_params(binding.sizes) if isinstance(size, Symbol)]
        if len(sizes) != len(binding.sizes):
            raise CompileError("only a function can have type parameters", binding.pattern.span)
        pattern = self.irrefutable(binding.pattern, type, "the value")
        if isinstance(variable := typed.bare(pattern), typed.Bind):
            variable.symbol.equals = arithmetic(value)
        for size, param in zip(sizes, binding.sizes, strict=True):
            if size not in _measured(pattern):
                problem = f"`{size.name}` is not the size of any array in this pattern"
                raise CompileError(problem, param.name.span)
        return typed.Binding(tuple(sizes), pattern, value)

    def branch(self, exp: tree.Exp) -> Typed:
        with self.nested():
            checked, type = self.infer(exp)
        return checked, self.leaving(type, self.level)

    def joined(
        self, first: Type, second: Type, exps: tuple[tree.Exp, tree.Exp], model: str
    ) -> Type:
        """The type of either of two expressions. `model` is what a message calls the first."""
        first_span, span = (_result_of(exp).span for exp in exps)
        note = Note(f"this is {model}", first_span)
        expect(first, second, span, f"like {model}, this", unify.link_unobserved, note)
        return unify.join(first, second, ANY)

    def conditional(self, exp: tree.If) -> Typed:
        condition = self.check(exp.condition, Prim.BOOL, "the condition")
        then, first = self.branch(exp.then)
        otherwise, second = self.branch(exp.otherwise)
        type = self.joined(first, second, (exp.then, exp.otherwise), "the `then` branch")
        self.forbid_functions(type, exp.span, "the result of `if`")
        checked = typed.If(self.site(exp.span), condition, then, otherwise)
        return checked, self.opened(type, exp.span)

    def match(self, exp: tree.Match) -> Typed:
        subject, subject_type = self.infer(exp.subject)
        cases = []
        result: Type | None = None
        for pattern, body in exp.cases:
            require_distinct_variables((), [pattern])
            with self.nested():
                checked_pattern = self.pattern(pattern, subject_type, "the matched value")
                checked_body, type = self.infer(body)
            type = self.leaving(type, self.level)
            bodies = (exp.cases[0][1], body)
            result = self.joined(result, type, bodies, "the first case") if result else type
            cases.append((checked_pattern, checked_body))
        assert result is not None
        patterns = [pattern for pattern, _ in cases]
        self._coverings.append((patterns, exp.span, "this `match` has no case for"))
        checked = typed.Match(self.site(exp.span), subject, tuple(cases))
        return checked, self.opened(result, exp.span)

    def loop(self, exp: tree.Loop) -> Typed:
        require_distinct_variables((), [exp.pattern])
        initial, initial_type = self.infer(exp.initial)
        form = exp.form
        item_type: Type
        if isinstance(form, tree.ForBelow):
            item_type = self.fresh(form.count.span, terms.INTEGERS)
            over = self.check(form.count, item_type, "the bound of the loop")
        elif isinstance(form, tree.ForIn):
            array = self.fresh_array()
            over = self.check(form.array, array, "what `for` goes through")
            item_type = array.element
        starts: dict[SizeVar, Size] = {}

        def varying(size: Size, _inner: bool) -> Size:
            if isinstance(terms.solved(size), tree.Unsized):
                return size
            var = SizeVar(self.level, observed=True)
            starts[var] = size
            return var

        with self.nested():
            state = terms.map_dimensions(initial_type, varying)
            pattern = self.irrefutable(exp.pattern, state, "the initial value")
            item = None
            if isinstance(form, tree.While):
                over = self.check(form.condition, Prim.BOOL, "the condition")
            else:
                variable = form.index if isinstance(form, tree.ForBelow) else form.element
                item = self.irrefutable(variable, item_type, "each element")
            body, next_state = self.branch(exp.body)
            type = self.joined(
                state, next_state, (exp.initial, exp.body), "the loop's initial value"
            )
            kept = terms.free_variables(type)
            for var, start in starts.items():
                if var.link is not None or var in kept:
                    unify.link_sizes(var, start)
                else:
                    var.rigid = True
        self.forbid_functions(type, exp.pattern.span, "the state of a loop")
        loop = typed.Loop(self.site(exp.span), pattern, initial, item, over, body)
        return loop, self.opened(self.leaving(type, self.level), exp.span)


def _result_of(exp: tree.Exp) -> tree.Exp:
    """The part of an expression that gives its value, where an error about that belongs."""
    while isinstance(exp, tree.Let):
        exp = exp.body
    return exp


def _inner_symbols(pattern: typed.Pattern) -> list[Parameter]:
    inner: Sequence[typed.Pattern] = ()
    if isinstance(pattern, typed.Fields):
        inner = list(pattern.fields.values())
    elif isinstance(pattern, typed.Variant):
        inner = pattern.payload
    symbols: list[Parameter] = []
    for part in map(typed.bare, inner):
        symbols += [part.symbol] if isinstance(part, typed.Bind) else _inner_symbols(part)
    return symbols


def _measured(pattern: typed.Pattern) -> list[Size]:
    """The sizes that a pattern's annotations give to arrays."""
    sizes: list[Size] = []

    def note(size: Size, _inner: bool) -> Size:
        sizes.append(size)
        return size

    match pattern:
        case typed.Annotated(_, inner, written):
            terms.map_dimensions(written, note)
            return sizes + _measured(inner)
        case typed.Fields(fields):
            return [size for field in fields.values() for size in _measured(field)]
        case _:
            return []
