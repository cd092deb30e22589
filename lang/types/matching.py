"""Matches a module with a module type.

An instance of a module type is a module whose abstract types have no definitions and whose values
have no code. Matching fills those in from the actual module, and the instance is the result.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dpc.lang.errors import CompileError, Note, Span
from dpc.lang.syntax.tree import Name
from dpc.lang.types import terms, typed, unify
from dpc.lang.types.inference import Inference
from dpc.lang.types.scope import Functor, Meaning, Module, Signature, Space, as_module, suggestion
from dpc.lang.types.show import describe
from dpc.lang.types.terms import Constructor, Named

SHADOWED = "?"  # Ends the name of a type spec that a later one hides.


def match(
    actual: Module | Functor, signature: Signature, span: Span, opaque: bool
) -> Module | Functor:
    """The module as its module type shows it. Abstract types stay abstract if `opaque`."""
    return _Matcher(span, opaque).run(actual, signature.instantiate())


def apply(functor: Functor, argument: Module | Functor, span: Span) -> Module | Functor:
    return functor.apply(match(argument, functor.param, span, opaque=False))


def require_same_parameters(actual: Constructor, wanted: Constructor, span: Span) -> None:
    def kinds(constructor: Constructor) -> str:
        marks = ("'t" if isinstance(p, terms.TypeVar) else "[n]" for p in constructor.params)
        return " ".join([wanted.name, *marks])

    if kinds(actual) != kinds(wanted):
        problem = f"the type should have the form `{kinds(wanted)}`, but it is `{kinds(actual)}`"
        raise CompileError(problem, span)


class _Matcher:
    def __init__(self, span: Span, opaque: bool, outer: Sequence[Constructor] = ()) -> None:
        self.span = span
        self.opaque = opaque
        self.outer = outer  # Abstract types of the enclosing match, which this one sees through.
        self.abstract: list[Constructor] = []

    def run(self, actual: Module | Functor, wanted: Module | Functor) -> Module | Functor:
        pairs = list(self._pairs(actual, wanted, "")) if isinstance(wanted, Module) else []
        for _, _, found, spec in pairs:
            if isinstance(spec, Constructor) and isinstance(found, Constructor):
                require_same_parameters(found, spec, self.span)
                if spec.definition is None:
                    spec.definition = Named(found, spec.params)
                    self.abstract.append(spec)
        for module, name, found, spec in pairs:
            if isinstance(spec, Constructor) and isinstance(found, Constructor):
                self._same(Named(spec, spec.params), Named(found, spec.params), f"type `{name}`")
            elif isinstance(spec, typed.Definition):
                self._value(found, spec, name)
            elif isinstance(spec, Functor):
                module.members[Space.TERM, name.rpartition(".")[2]] = self._functor(found, spec)
        for constructor in self.abstract:
            constructor.opaque = self.opaque
        return self._functor(actual, wanted) if isinstance(wanted, Functor) else wanted

    def _pairs(
        self, actual: Meaning, wanted: Module, prefix: str
    ) -> Iterator[tuple[Module, str, Meaning, Meaning]]:
        """Each member that is specified: its module, its full name, what is there and the spec."""
        module = as_module(actual, self.span)
        for space, key in list(wanted.members):
            text = key.rstrip(SHADOWED)
            spec = wanted.find(space, Name(self.span, key))
            found = module.get(space, Name(self.span, text))
            if found is None:
                noun = "the type " if space is Space.TYPE else ""
                problem = f"the module lacks {noun}`{prefix}{text}`, which its module type has"
                raise CompileError(
                    problem, self.span, suggestion(text, module.names(space), "it has `{}`")
                )
            if isinstance(spec, Module):
                yield from self._pairs(found, spec, f"{prefix}{text}.")
            else:
                yield wanted, prefix + text, found, spec

    def _same(
        self, wanted: terms.Type, found: terms.Type, subject: str, note: Note | None = None
    ) -> None:
        try:
            unify.unify(wanted, found)
        except unify.Mismatch as mismatch:
            shown = [describe(terms.resolve(type)) for type in (wanted, found)]
            problem = (
                f"by the module type, the {subject} should be {shown[0]}, but it is {shown[1]}"
            )
            raise CompileError(problem, self.span, str(mismatch), note) from None

    def _value(self, found: Meaning, spec: typed.Definition, name: str) -> None:
        if not isinstance(found, typed.Definition):
            raise CompileError(f"by the module type, `{name}` should be a value", self.span)
        inference = Inference(Module(), in_library=True)
        inference.level = 1  # That of the spec's parameters.
        instance, type = inference.instantiate(found.scheme)
        note = Note(f"`{found.name}` is defined here", found.span)
        self._same(spec.scheme.type, type, f"value `{name}`", note)
        spec.code = typed.Lambda(None, (), (), typed.Variable(None, found, instance))

    def _functor(self, found: Meaning, spec: Functor) -> Functor:
        if not isinstance(found, Functor):
            raise CompileError("by the module type, this should be a parametric module", self.span)

        def seal(argument: Module | Functor) -> Module | Functor:
            hidden = [*self.outer, *self.abstract]
            with _revealed(hidden):
                result = apply(found, argument, self.span)
                return _Matcher(self.span, self.opaque, hidden).run(result, spec.apply(argument))

        seal(spec.param.instantiate())
        return Functor(spec.param, seal)


@contextmanager
def _revealed(constructors: Sequence[Constructor]) -> Iterator[None]:
    hidden = [constructor for constructor in constructors if constructor.opaque]
    for constructor in hidden:
        constructor.opaque = False
    try:
        yield
    finally:
        for constructor in hidden:
            constructor.opaque = True
