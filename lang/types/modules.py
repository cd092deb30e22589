"""Checks declarations, modules and module types.

A parametric module is checked once against its parameter's module type, for errors, and again for
each module that it is applied to. Every use of a name then has one definition, and modules vanish.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import assert_never

from dpc.lang.errors import CompileError, Span
from dpc.lang.syntax import tree
from dpc.lang.types import matching, terms, typed
from dpc.lang.types.expressions import Checker
from dpc.lang.types.scope import (
    Functor,
    Lazy,
    Meaning,
    Module,
    Remembered,
    Signature,
    Space,
    as_module,
)

# Parametric modules that each apply the one before twice would take exponential time to check.
MAX_EXPANSION = 3_000_000  # Characters of source that are checked again.
_APPLICATION_COST = 300  # What matching an argument costs, in those characters.


class ModuleChecker:
    """Checks the files of one program, or the library. In the REPL, it outlives errors."""

    def __init__(self, load: Callable[[tree.Import], Module], in_library: bool) -> None:
        self._load = load
        self._in_library = in_library
        self._is_trial = False  # Checking against an abstract parameter, so no code will be used.
        self.expansion = 0

    @contextmanager
    def _mode(self, is_trial: bool) -> Iterator[None]:
        outer, self._is_trial = self._is_trial, is_trial
        try:
            yield
        finally:
            self._is_trial = outer

    def structure(
        self, exp: tree.Structure, outer: Module, entries: dict[str, typed.Definition] | None = None
    ) -> Module:
        """The names that it exports. Its entry points are added to `entries`, if that is given."""
        scope, exported = Module(outer), Module()
        defined: dict[tuple[Space, str], tree.Name] = {}
        for declaration in exp.declarations:
            is_local = isinstance(declaration, tree.Local)
            declaration = tree.without_local(declaration)
            if isinstance(declaration, tree.Open):
                module = self.module(declaration.module, scope)
                members = as_module(module, declaration.module.span).members
            else:
                name = declaration.name
                key = (_space_of(declaration), name.text)
                if not is_local and (first := defined.setdefault(key, name)) is not name:
                    problem = f"`{name.text}` is already defined, on line {first.span.line}"
                    raise CompileError(problem, name.span)
                is_entry = entries is not None and _is_entry(declaration)
                meaning = self.binding(declaration, scope, is_entry)
                members = {key: meaning}
                if entries is not None and is_entry and isinstance(meaning, typed.Definition):
                    entries[name.text] = meaning
            scope.members.update(members)
            if not is_local:
                exported.members.update(members)
        return exported

    def binding(self, binding: tree.Binding, scope: Module, is_entry: bool = False) -> Meaning:
        match binding:
            case tree.Definition():
                return self._definition(binding, scope, is_entry)
            case tree.TypeBinding(name, _, definition):
                if definition is None:
                    raise CompileError(f"the type `{name.text}` needs a definition", name.span)
                return Checker(scope, self._in_library).type_binding(binding)
            case tree.ModuleBinding():
                module = self.module(binding.module, scope)
                is_alias = isinstance(binding.module, tree.Reference | tree.Import)
                return module if is_alias else _qualify(module, binding.name.text)
            case tree.SignatureBinding():
                signature = self.signature(binding.signature, scope)
                if not self._in_library:
                    signature.instantiate()
                return signature
            case _:
                assert_never(binding)

    def _definition(self, binding: tree.Definition, scope: Module, is_entry: bool) -> Meaning:
        """Packages older than recursion use a function's name in its body for the one it shadows.

        That reading is tried if the recursive one fails. The later of two errors is the real one.
        """
        checker = Checker(scope, self._in_library, is_entry)
        try:
            return checker.definition(binding, sees_itself=True)
        except CompileError as error:
            uses_itself = checker.current is not None and checker.current.recursive
            if not (uses_itself and scope.get(Space.TERM, binding.name)):
                raise
            errors = [error]
        try:
            return Checker(scope, self._in_library, is_entry).definition(binding, sees_itself=False)
        except CompileError as error:
            raise max([*errors, error], key=lambda e: e.span.start if e.span else 0) from None

    def module(self, exp: tree.ModuleExp, scope: Module) -> Module | Functor:
        match exp:
            case tree.Reference(span, path):
                found = scope.lookup(Space.TERM, path)
                return found if isinstance(found, Functor) else as_module(found, span)
            case tree.Structure():
                return self.structure(exp, scope)
            case tree.Import():
                with self._mode(is_trial=False):
                    return self._load(exp)
            case tree.Functor():
                return self._parametric(exp, scope, set())
            case tree.ModuleApply(_, head, argument):
                applied = self.module(head, scope)
                if not isinstance(applied, Functor):
                    raise CompileError("this module takes no argument", head.span)
                return matching.apply(applied, self.module(argument, scope), argument.span)
            case tree.ModuleAscribe(span, module, signature):
                actual = self.module(module, scope)
                return matching.match(actual, self.signature(signature, scope), span, opaque=True)
            case _:
                assert_never(exp)

    def _parametric(self, exp: tree.Functor, scope: Module, tried: set[tree.Functor]) -> Functor:
        """`tried` holds those of the module's parameters for which it has had its trial.

        Later trials skip the body where they can, or nested uses would take exponential time.
        """

        def result(inner: Module) -> Module | Functor:
            self._expand(exp.body.span)
            if isinstance(exp.body, tree.Functor):
                return self._parametric(exp.body, inner, tried)
            if self._is_trial and exp in tried and isinstance(exp.body, tree.ModuleAscribe):
                return self._instance(exp.body.signature, inner)
            return self.module(exp.body, inner)

        functor = self._functor(exp.param, scope, result)
        if exp not in tried:
            with self._mode(is_trial=True):
                functor.apply(functor.param.instantiate())
            tried.add(exp)
        return functor

    def _expand(self, body: Span) -> None:
        self.expansion += _APPLICATION_COST + body.end - body.start
        if self.expansion > MAX_EXPANSION:
            problem = "the program is too large: its parametric modules expand to over"
            raise CompileError(f"{problem} {MAX_EXPANSION:,} characters", body)

    def _functor(
        self, param: tree.ModuleSpec, scope: Module, body: Callable[[Module], Module | Functor]
    ) -> Functor:
        scope = Remembered(scope)

        def apply(argument: Module | Functor) -> Module | Functor:
            inner = Module(scope)
            inner.members[Space.TERM, param.name.text] = _qualify(argument, param.name.text)
            return body(inner)

        return Functor(self.signature(param.signature, scope), apply)

    def signature(self, exp: tree.SignatureExp, scope: Module) -> Signature:
        scope = Remembered(scope)
        return Signature(lambda: self._instance(exp, scope))

    def _instance(self, exp: tree.SignatureExp, scope: Module) -> Module | Functor:
        match exp:
            case tree.Reference(_, path):
                signature = scope.lookup(Space.SIGNATURE, path)
                assert isinstance(signature, Signature)
                return signature.instantiate()
            case tree.Specs():
                return self._specs(exp, scope)
            case tree.Refinement(span, signature, path, binding):
                module = as_module(self._instance(signature, scope), span)
                abstract = module.lookup(Space.TYPE, path)
                assert isinstance(abstract, terms.Constructor)
                if abstract.definition is not None:
                    raise CompileError(f"the type `{abstract.name}` is not abstract", span)
                given = Checker(scope, self._in_library).type_binding(binding)
                matching.require_same_parameters(given, abstract, span)
                abstract.definition = terms.Named(given, abstract.params)
                return module
            case tree.FunctorSignature(_, param, result):
                functor = self._functor(param, scope, lambda inner: self._instance(result, inner))
                functor.apply(functor.param.instantiate())
                return functor
            case _:
                assert_never(exp)

    def _specs(self, exp: tree.Specs, outer: Module) -> Module:
        scope = Module(outer)
        for spec in exp.specs:
            checker = Checker(scope, self._in_library)
            match spec:
                case tree.TypeBinding(name):
                    _specify(scope, {(Space.TYPE, name.text): checker.type_binding(spec)})
                case tree.ValueSpec(name, params, type):
                    with checker.nested():
                        scheme = terms.Scheme(
                            tuple(checker.type_params(params)), checker.type(type)
                        )
                    checker.finish()
                    definition = typed.Definition(name.text, name.span, scheme)
                    scope.members[Space.TERM, name.text] = definition
                case tree.ModuleSpec(name, signature):
                    scope.members[Space.TERM, name.text] = self._instance(signature, scope)
                case _:
                    _specify(scope, as_module(self._instance(spec, scope), spec.span).members)
        module = Module()
        module.members = scope.members
        return module


def _qualify(module: Module | Functor, owner: str) -> Module | Functor:
    """From now on, messages call the module's types by the names that they have outside it."""
    for (_, name), member in module.members.items() if isinstance(module, Module) else ():
        if isinstance(member, terms.Constructor) and member.name == name:
            member.name = f"{owner}.{name}"
    return module


def _specify(scope: Module, members: Mapping[tuple[Space, str], Meaning | Lazy]) -> None:
    """Earlier specs may mention a type that is now shadowed, so it stays, to be matched too."""
    for (space, name), meaning in members.items():
        old, hidden = scope.members.get((space, name)), name
        if isinstance(old, terms.Constructor) and isinstance(meaning, terms.Constructor):
            target = terms.resolve(terms.Named(meaning, meaning.params))
            if isinstance(target, terms.Named) and target.constructor is old:
                continue  # As in `include s with t = t`: the type can still be refined.
        while space is Space.TYPE and (space, hidden) in scope.members:
            hidden += matching.SHADOWED
        scope.members[space, hidden] = old or meaning
        scope.members[space, name] = meaning


def _space_of(binding: tree.Binding) -> Space:
    if isinstance(binding, tree.TypeBinding):
        return Space.TYPE
    return Space.SIGNATURE if isinstance(binding, tree.SignatureBinding) else Space.TERM


def _is_entry(binding: tree.Binding) -> bool:
    return isinstance(binding, tree.Definition) and (
        binding.is_entry or binding.name.text == "main"
    )
