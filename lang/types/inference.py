"""The state of inference within one declaration: scopes, levels and variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from dpc.lang.errors import CompileError, Note, Span
from dpc.lang.prims import Prim, Primitive
from dpc.lang.syntax import tree
from dpc.lang.types import terms, typed
from dpc.lang.types.scope import Local, Module, Space
from dpc.lang.types.show import describe
from dpc.lang.types.terms import ANY, RAGGED, Parameter, Scheme, Size, SizeVar, Type, TypeVar
from dpc.lang.types.unify import SizeRule, expect, link_sizes, unify_sizes

# A few lines can double a type many times over, and every walk over it with that.
MAX_TYPE_PARTS = 10_000

# The least magnitude that rounds to infinity, by the size of the float.
_OVERFLOW: dict[int, int] = {2: 2**16 - 2**4, 4: 2**128 - 2**103, 8: 2**1024 - 2**970}


class Inference:
    def __init__(self, scope: Module, in_library: bool) -> None:
        self.scope = scope
        self.in_library = in_library
        self.level = 0
        self._variables: list[TypeVar] = []
        self._literals: list[tuple[tree.Literal, Type]] = []
        self._first_order: list[tuple[Type, Span, str]] = []

    def site(self, span: Span) -> Span | None:
        return None if self.in_library else span

    @contextmanager
    def nested(self, levels: int = 1) -> Iterator[None]:
        outer = self.scope
        self.scope = Module(outer)
        self.level += levels
        try:
            yield
        finally:
            self.scope = outer
            self.level -= levels

    def declare(self, name: str, type: Type) -> terms.Symbol:
        symbol = terms.Symbol(name, self.level)
        self.scope.members[Space.TERM, name] = Local(symbol, Scheme((), type))
        return symbol

    def fresh(
        self, origin: Span | None = None, prims: frozenset[Primitive] | None = None
    ) -> TypeVar:
        var = TypeVar(self.level, origin=origin, prims=prims)
        self._variables.append(var)
        return var

    def fresh_array(self) -> terms.Array:
        element = self.fresh()
        element.lifted = False
        return terms.Array(SizeVar(self.level), element)

    def literal(self, literal: tree.Literal) -> typed.Literal:
        prims = terms.FLOATS if isinstance(literal.value, float) else terms.NUMBERS
        type = literal.suffix or self.fresh(literal.span, prims)
        self._literals.append((literal, type))
        return typed.Literal(self.site(literal.span), literal.value, type)

    def forbid_functions(self, type: Type, span: Span, place: str) -> None:
        self._first_order.append((type, span, place))

    def instantiate(self, scheme: Scheme) -> tuple[terms.Substitution, Type]:
        instance: dict[Parameter, Type | Size] = {}
        for param in scheme.params:
            if isinstance(param, TypeVar):
                var = instance[param] = self.fresh()
                var.lifted, var.name, var.prims = param.lifted, param.name, param.prims
            else:
                instance[param] = SizeVar(self.level)
        return instance, terms.substitute(scheme.type, instance)

    def generalise(self, type: Type, written: list[Parameter]) -> Scheme:
        """Quantifies over the variables that belong to deeper levels and have no constraints."""
        variables = terms.free_variables(type)
        for var in variables:
            if isinstance(var, TypeVar) and var.constrained:
                for held in terms.free_variables(var):
                    if not isinstance(held, terms.Symbol) and not held.rigid:
                        held.level = min(held.level, self.level)
        params = list(written)
        for var in variables:
            if not isinstance(var, terms.Symbol) and not var.rigid and var.level > self.level:
                var.rigid = True
                params.append(var)
        return Scheme(tuple(params), type)

    def annotate(
        self,
        written: Type,
        found: Type,
        span: Span,
        subject: str,
        rule: SizeRule = unify_sizes,
        note: Note | None = None,
    ) -> Type:
        """The type of an annotated value. `rule` compares the sizes that are written out."""
        anonymous: list[SizeVar] = []

        def name(size: Size, _inner: bool) -> Size:
            if size is not ANY:
                return size
            anonymous.append(SizeVar(self.level))
            return anonymous[-1]

        def sizes(wanted: Size, size: Size) -> None:
            (link_sizes if wanted in anonymous else rule)(wanted, size)

        type = terms.map_dimensions(written, name)
        expect(type, found, span, subject, sizes, note)
        for var in anonymous:
            var.per_row = False  # The annotation makes ragged rows regular.
        return type

    def opened(self, type: Type, span: Span) -> Type:
        """The type of one value, in which each existential size has an identity."""
        if isinstance(terms.follow(type), Primitive):
            return type
        require_modest(type, span)

        def open_size(size: Size, inner: bool) -> Size:
            target = terms.solved(size)
            if any(isinstance(v, SizeVar) and v.per_row for v in terms.variables_of(target)):
                target = size = RAGGED
            if target is ANY or (target is RAGGED and not inner):
                return SizeVar(self.level, rigid=True, observed=True)
            return size

        return terms.map_dimensions(type, open_size)

    def leaving(self, type: Type, level: int) -> Type:
        """A type as it is seen outside: sizes from levels deeper than `level` are existential."""
        gone: dict[Parameter, Size] = {
            var: RAGGED if isinstance(var, SizeVar) and var.per_row else ANY
            for var in terms.free_variables(type)
            if not isinstance(var, TypeVar)
            and var.level > level
            and (isinstance(var, terms.Symbol) or var.rigid)
            and not _is_argument(var, type)
        }
        return terms.substitute(type, gone)

    def finish(self) -> None:
        """Gives defaults to the types that are still open, and runs the checks that need them."""
        for var in self._variables:
            if var.link is None and var.constrained:
                self._default(var)
        for literal, type in self._literals:
            prim = terms.resolve(type)
            if isinstance(prim, Primitive) and not _fits(literal, prim):
                problem = f"{tree.text_of(literal.span)} does not fit in {prim}"
                raise CompileError(problem, literal.span)
        for type, span, place in self._first_order:
            if terms.holds_function(type):
                problem = f"{place} cannot hold a function, but it is {describe(type)}"
                raise CompileError(problem, span)

    def _default(self, var: TypeVar) -> None:
        if not (var.fields or var.variants):
            var.link = Prim.F64 if var.prims == terms.FLOATS else Prim.I32
            return
        assert var.origin is not None
        if var.fields:
            problem = f"the type of this is ambiguous: it is only known to be {describe(var)}"
            raise CompileError(problem, var.origin, "add a type annotation")
        closed, var.variants = terms.Sum(var.variants), {}
        expect(var, closed, var.origin, "this")


def require_modest(type: Type, span: Span) -> None:
    """Counts the parts of a type as it is when written out."""
    stack = [type]
    for _ in range(MAX_TYPE_PARTS):
        parts = terms.parts_of(terms.resolve(stack.pop(), reveal=True))
        stack += [part for part in parts if isinstance(part, Type)]
        if not stack:
            return
    raise CompileError(f"the type of this has more than {MAX_TYPE_PARTS:,} parts", span)


def _is_argument(var: Parameter, type: Type) -> bool:
    """Whether a variable is bound within a type, as the argument of a function."""
    target = terms.follow(type)
    parts = [part for part in terms.parts_of(target) if isinstance(part, Type)]
    names_it = isinstance(target, terms.Arrow) and target.param is var
    return names_it or any(_is_argument(var, part) for part in parts)


def _fits(literal: tree.Literal, prim: Primitive) -> bool:
    value = literal.value
    if prim.is_float:
        return abs(value) < _OVERFLOW[prim.size]
    if literal.suffix:  # It may spell out the bits, as `0xffi8` and `-1u8` do.
        return abs(value) < 1 << 8 * prim.size
    bits = 8 * prim.size - prim.is_signed
    return -(prim.is_signed << bits) <= value < 1 << bits
