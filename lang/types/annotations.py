"""Checks what a program writes about types: type expressions, type parameters and patterns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import assert_never

from dpc.lang.errors import CompileError
from dpc.lang.prims import Prim, Primitive
from dpc.lang.syntax import tree
from dpc.lang.types import terms, typed
from dpc.lang.types.inference import Inference, require_modest
from dpc.lang.types.scope import Space, require_distinct, suggestion
from dpc.lang.types.show import count, show
from dpc.lang.types.terms import ANY, Constructor, Parameter, Size, Symbol, Type, TypeVar
from dpc.lang.types.unify import expect


class Annotations(Inference, ABC):
    @abstractmethod
    def size(self, exp: tree.Exp) -> Size:
        """Checks an expression that is written as a size."""

    def type_params(self, params: Sequence[tree.TypeParam]) -> list[Parameter]:
        declared: list[Parameter] = []
        for is_size in (True, False):
            names = [p.name for p in params if (p.kind is tree.ParamKind.SIZE) == is_size]
            require_distinct(names, "parameter")
        for param in params:
            name = param.name.text
            if param.kind is tree.ParamKind.SIZE:
                declared.append(self.declare(name, Prim.I64))
            else:
                var = TypeVar(self.level, name, True, lifted=param.kind is tree.ParamKind.LIFTED)
                if self.in_library and name == "number":  # The language has no way to say this.
                    var.prims = terms.NUMBERS
                self.scope.members[Space.TYPE, name] = Constructor(name, (), var)
                declared.append(var)
        return declared

    def type_binding(self, binding: tree.TypeBinding) -> Constructor:
        with self.nested():
            params = self.type_params(binding.params)
            definition = self.type(binding.definition) if binding.definition else None
        if definition:
            require_modest(definition, binding.name.span)
        self.finish()
        return Constructor(binding.name.text, tuple(params), definition)

    def type(self, exp: tree.TypeExp) -> Type:
        """The type as written: a size that is left out, or existential, is ANY."""
        match exp:
            case tree.TypeName():
                return self._named(exp)
            case tree.ArrayType(span, dimension, element):
                array = terms.Array(self._dimension(dimension), self.type(element))
                self.forbid_functions(array.element, span, "an element of an array")
                return array
            case tree.RecordType(_, fields):
                require_distinct([field.label for field in fields], "field")
                return terms.Record({field.label.text: self.type(field.value) for field in fields})
            case tree.SumType(_, variants):
                require_distinct([variant.label for variant in variants], "constructor")
                return terms.Sum({v.label.text: tuple(map(self.type, v.value)) for v in variants})
            case tree.ArrowType(_, name, domain, result):
                domain_type = self.type(domain)
                with self.nested(0):
                    param = self.declare(name.text, domain_type) if name else None
                    return arrow(domain_type, self.type(result), param)
            case tree.Existential(_, sizes, body):
                with self.nested(0):
                    hidden = dict.fromkeys(self.type_params(sizes), ANY)
                    return terms.substitute(self.type(body), hidden)
            case _:
                assert_never(exp)

    def _dimension(self, dimension: tree.Dimension) -> Size:
        size = dimension.size
        return size if isinstance(size, tree.Unsized) else self.size(size)

    def _named(self, exp: tree.TypeName) -> Type:
        constructor = self.scope.lookup(Space.TYPE, exp.path)
        assert isinstance(constructor, Constructor)
        name, params = exp.path[-1].text, constructor.params
        if len(exp.args) != len(params):
            problem = f"the type `{name}` takes {count(len(params), 'argument')}"
            is_postfix = not params and isinstance(exp.args[0], tree.Dimension)
            hint = f"an array type has its brackets first, as in `[]{name}`" if is_postfix else ""
            raise CompileError(f"{problem}, but it has {len(exp.args)} here", exp.span, hint)
        args: list[Type | Size] = []
        for param, arg in zip(params, exp.args, strict=True):
            if isinstance(param, Symbol) != isinstance(arg, tree.Dimension):
                wanted = "a size in brackets" if isinstance(param, Symbol) else "a type"
                raise CompileError(f"this argument of `{name}` should be {wanted}", arg.span)
            args.append(self._dimension(arg) if isinstance(arg, tree.Dimension) else self.type(arg))
        definition = constructor.definition
        # Primitives and type parameters stand for themselves.
        if isinstance(definition, Primitive | TypeVar) and show(definition) == constructor.name:
            return definition
        named = terms.Named(constructor, tuple(args))
        if args:
            require_modest(named, exp.span)
        return named

    def pattern(self, pattern: tree.Pattern, type: Type, subject: str) -> typed.Pattern:
        """Declares the variables of a pattern. `subject` names the value, whose type is given."""
        span = pattern.span
        match pattern:
            case tree.Name(_, name):
                type = self.opened(type, span)
                return typed.Bind(self.declare(name, type), type)
            case tree.Literal():
                literal = self.literal(pattern)
                expect(literal.type, type, span, subject)
                return literal
            case tree.RecordPattern(_, fields):
                require_distinct([field.label for field in fields], "field")
                types = {field.label.text: self.fresh() for field in fields}
                expect(terms.Record(types), type, span, subject)
                pairs = zip(types.items(), fields, strict=True)
                return typed.Fields({k: self.pattern(f.value, t, subject) for (k, t), f in pairs})
            case tree.ConstructorPattern(_, name, payload):
                _require_variant(pattern, type)
                sum_type = self.fresh(span)
                sum_type.variants[name] = tuple(self.fresh() for _ in payload)
                expect(sum_type, type, span, subject)
                items = zip(payload, sum_type.variants[name], strict=True)
                return typed.Variant(name, tuple(self.pattern(*i, subject) for i in items), type)
            case tree.AnnotatedPattern(_, inner, annotation):
                written = self.type(annotation)
                annotated = self.annotate(written, type, span, subject)
                inner_pattern = self.pattern(inner, annotated, subject)
                return typed.Annotated(self.site(span), inner_pattern, written)
            case _:
                assert_never(pattern)


def _require_variant(pattern: tree.ConstructorPattern, type: Type) -> None:
    """Where the type is known already, it is the pattern that is at fault."""
    if not isinstance(known := terms.resolve(type), terms.Sum):
        return
    name, given = pattern.name, len(pattern.payload)
    if name not in known.variants:
        hint = suggestion(name, known.variants) or f"it has {', '.join(known.variants)}"
        raise CompileError(f"`{show(type)}` has no constructor `{name}`", pattern.span, hint)
    if (held := len(known.variants[name])) != given:
        problem = f"`{name}` holds {count(held, 'value')}, but this pattern has {given}"
        raise CompileError(problem, pattern.span)


def arrow(domain: Type, result: Type, param: Symbol | None) -> terms.Arrow:
    """A function type, which names its argument only if it needs to."""
    is_used = param is not None and param in terms.free_variables(result)
    return terms.Arrow(domain, result, param if is_used else None)


def require_distinct_variables(
    sizes: Sequence[tree.TypeParam], patterns: Sequence[tree.Pattern]
) -> None:
    names = [param.name for param in sizes if param.kind is tree.ParamKind.SIZE]
    stack = list(reversed(patterns))
    while stack:
        match pattern := stack.pop():
            case tree.Name():
                names.append(pattern)
            case tree.AnnotatedPattern():
                stack.append(pattern.pattern)
            case tree.RecordPattern():
                stack += [field.value for field in reversed(pattern.fields)]
            case tree.ConstructorPattern():
                stack += reversed(pattern.payload)
    require_distinct(names, "variable")
