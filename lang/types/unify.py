"""Unification of types, and of sizes as far as it goes."""

from collections.abc import Callable, Collection

from dpc.lang.errors import CompileError, Note, Span
from dpc.lang.prims import Prim, Primitive
from dpc.lang.syntax.tree import Unsized
from dpc.lang.types import terms
from dpc.lang.types.scope import suggestion
from dpc.lang.types.show import count, describe
from dpc.lang.types.terms import (
    ANY,
    RAGGED,
    Array,
    Arrow,
    Named,
    Record,
    Size,
    SizeVar,
    Slot,
    Sum,
    Type,
    TypeVar,
    follow,
    resolve,
    solved,
)

SizeRule = Callable[[Size, Size], None]


class Mismatch(Exception):
    """Its argument, if any, says more than the two types do."""

    def error(
        self, expected: Type, found: Type, span: Span, subject: str, note: Note | None = None
    ) -> CompileError:
        problem = f"{subject} should be {describe(expected)}, but it is {describe(found)}"
        return CompileError(problem, span, str(self) or _advice(expected, found), note)


def unify_sizes(expected: Size, found: Size) -> None:
    first, second = solved(expected), solved(found)
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise Mismatch(f"the sizes {first} and {second} differ; rows of any length have size `[?]`")
    if second is RAGGED and isinstance(expected, Slot):
        expected.cell[0] = RAGGED
    link_sizes(first, second)


def link_sizes(expected: Size, found: Size) -> None:
    """Solves what variables it can, and never fails."""
    match solved(expected), solved(found):
        case SizeVar(rigid=False) as var, Unsized():
            var.rigid = var.per_row = True
        case (Unsized(), _) | (_, Unsized()):
            pass
        case terms.Arithmetic() as a, terms.Arithmetic() as b if a.operator == b.operator:
            link_sizes(a.left, b.left)
            link_sizes(a.right, b.right)
        case terms.Formula() as a, terms.Formula() as b if a.text == b.text:
            for (_, x), (_, y) in zip(a.captures, b.captures, strict=False):
                link_sizes(x, y)
        case a, b:
            if not _solve(a, b):
                _solve(b, a)


def link_unobserved(first: Size, second: Size) -> None:
    """The rule where sizes may differ: only one that could be anything takes the other's value."""
    for var, size in ((solved(first), solved(second)), (solved(second), solved(first))):
        if isinstance(var, SizeVar) and not var.observed and _solve(var, size):
            return


def ignore_sizes(_expected: Size, _found: Size) -> None:
    pass


def _solve(var: Size, size: Size) -> bool:
    if not isinstance(var, SizeVar) or var.rigid or isinstance(size, Unsized):
        return False
    mentioned = list(terms.variables_of(size))
    flexible = [other for other in mentioned if isinstance(other, SizeVar) and not other.rigid]
    if any(v is var or (v.level > var.level and v not in flexible) for v in mentioned):
        return False
    for other in flexible:
        other.level = min(other.level, var.level)
        other.observed |= var.observed
    var.link = size
    return True


def expect(
    expected: Type,
    found: Type,
    span: Span,
    subject: str,
    sizes: SizeRule = unify_sizes,
    note: Note | None = None,
) -> None:
    """Unifies, or raises an error that begins with `subject`. `note` says why that was expected."""
    try:
        unify(expected, found, sizes)
    except Mismatch as mismatch:
        raise mismatch.error(expected, found, span, subject, note) from None


def _advice(expected: Type, found: Type) -> str:
    match resolve(expected), resolve(found):
        case Primitive() as wanted, Primitive() as given if Prim.BOOL not in (wanted, given):
            return f"nothing is converted implicitly: use `{wanted}.{given}`"
        case Primitive() | TypeVar() | Array() | Record(), Arrow():
            return "this is a function; is an argument missing?"
        case Primitive() | Array() | Arrow(), Record(fields) if fields and terms.is_tuple(fields):
            return "this is one tuple; arguments are separated by spaces, as in `f x y`"
    for type in map(follow, (expected, found)):
        if isinstance(type, Named):
            is_abstract = isinstance(resolve(type), Named)
            meaning = "an abstract type" if is_abstract else describe(resolve(type))
            return f"{describe(type)} is {meaning}"
    return ""


def unify(expected: Type, found: Type, sizes: SizeRule = unify_sizes) -> None:
    expected, found = follow(expected), follow(found)
    match expected, found:
        case Named(first, ()), Named(second, ()) if first is second:
            return
    match resolve(expected), resolve(found):
        case a, b if a is b:
            pass
        case TypeVar(rigid=False) as var, _:
            _bind(var, found, lambda a, b: unify(a, b, sizes))
        case _, TypeVar(rigid=False) as var:
            _bind(var, expected, lambda a, b: unify(b, a, sizes))
        case Array() as a, Array() as b:
            unify(a.element, b.element, sizes)
            sizes(a.size, b.size)
        case Record(a), Record(b):
            _same_labels(a, b, "field")
            for label in a:
                unify(a[label], b[label], sizes)
        case Sum(a), Sum(b):
            _same_labels(a, b, "constructor")
            for name in a:
                _unify_payloads(name, a[name], b[name], lambda x, y: unify(x, y, sizes))
        case Arrow() as a, Arrow() as b:
            unify(b.domain, a.domain, sizes)
            # A size that depends on the argument is known only to a type that names it too.
            wanted = a.result if b.param or not a.param else _rename(a, ANY)
            unify(wanted, _rename(b, a.param or ANY), sizes)
        case Named() as a, Named() as b if a.constructor is b.constructor:
            for x, y in zip(a.args, b.args, strict=True):
                if isinstance(x, Type):
                    unify(x, terms.as_type(y), sizes)
                else:
                    sizes(x, terms.as_size(y))
        case _:
            raise Mismatch


def _rename(arrow: Arrow, size: Size) -> Type:
    return terms.substitute(arrow.result, {arrow.param: size} if arrow.param else {})


def _same_labels(expected: Collection[str], found: Collection[str], noun: str) -> None:
    if terms.is_tuple(expected) and terms.is_tuple(found) and len(expected) != len(found):
        raise Mismatch
    for label in found:
        _require_label(label, expected, noun)
    for label in expected:
        if label not in found:
            raise Mismatch(f"the {noun} `{label}` is missing")


def _require_label(label: str, labels: Collection[str], noun: str) -> None:
    if label not in labels:
        advice = suggestion(label, labels) or (labels and f"it has {', '.join(labels)}")
        raise Mismatch(f"there is no {noun} `{label}`" + (f"; {advice}" if advice else ""))


def _unify_payloads(
    name: str, first: tuple[Type, ...], second: tuple[Type, ...], both: Callable[[Type, Type], None]
) -> None:
    if len(first) != len(second):
        raise Mismatch(f"`{name}` should hold {count(len(first), 'value')}, not {len(second)}")
    for a, b in zip(first, second, strict=True):
        both(a, b)


def _bind(var: TypeVar, type: Type, both: Callable[[Type, Type], None]) -> None:
    """Solves a variable. `both` unifies a part of its constraints with a part of the type."""
    target = resolve(type)
    if not isinstance(target, Primitive):
        _move_out(var, type)
    if isinstance(target, TypeVar) and not target.rigid:
        _merge(var, target, both)
        var.link = target
        return
    possible = target.prims if isinstance(target, TypeVar) else None
    if var.prims and target not in var.prims and not (possible and possible <= var.prims):
        raise Mismatch
    if var.comparable:
        _require_comparable(type)
    if var.fields:
        if not isinstance(target, Record):
            raise Mismatch
        for label, field in var.fields.items():
            _require_label(label, target.fields, "field")
            both(field, target.fields[label])
    if var.variants:
        if not isinstance(target, Sum):
            raise Mismatch
        for name, payload in var.variants.items():
            _require_label(name, target.variants, "constructor")
            _unify_payloads(name, target.variants[name], payload, lambda a, b: both(b, a))

    def slot(size: Size, _inner: bool) -> Size:
        size = solved(size)
        return Slot([RAGGED if size is ANY and not var.lifted else size])

    var.link = terms.map_dimensions(type, slot)


def _move_out(var: TypeVar, type: Type) -> None:
    """Makes the variables of a type live as long as the variable that is to stand for it."""
    for other in terms.free_variables(type):
        if other is var:
            raise Mismatch("a type cannot contain itself")
        if not isinstance(other, terms.Symbol) and not other.rigid:
            other.level = min(other.level, var.level)
            other.observed |= var.observed
        elif isinstance(other, TypeVar) and other.level > var.level:
            raise Mismatch(f"the type parameter `{other.name}` would be used outside its function")


def _merge(var: TypeVar, into: TypeVar, both: Callable[[Type, Type], None]) -> None:
    kinds = [(v.prims, v.fields, v.variants) for v in (var, into)]
    if sum(bool(a or b) for a, b in zip(*kinds, strict=True)) > 1:
        raise Mismatch
    if var.prims:
        prims = var.prims & (into.prims or var.prims)
        if not prims:
            raise Mismatch
        into.prims = prims
    for part in terms.parts_of(var):
        _move_out(into, terms.as_type(part))
    for label, field in var.fields.items():
        both(field, into.fields.setdefault(label, field))
    for name, payload in var.variants.items():
        _unify_payloads(name, payload, into.variants.setdefault(name, payload), both)
    into.comparable |= var.comparable
    into.lifted &= var.lifted
    into.origin = into.origin or var.origin


def _require_comparable(type: Type) -> None:
    match target := resolve(type):
        case TypeVar(rigid=False):
            target.comparable = True
        case TypeVar() | Named() | Arrow():
            raise Mismatch(f"values of type {describe(type)} cannot be compared for equality")
        case _:
            for part in terms.parts_of(target):
                if isinstance(part, Type):
                    _require_comparable(part)


def join(first: Type, second: Type, differing: Size) -> Type:
    """What two types that unify have in common. Sizes that do not agree become `differing`."""

    def on_sizes(a: Size, b: Size) -> Size:
        if terms.same_size(a, b):
            return a
        return RAGGED if RAGGED in (solved(a), solved(b)) else differing

    a, b = resolve(first), resolve(second)
    if a is b:
        return first
    match a, b:
        case Array(), Array():
            return Array(on_sizes(a.size, b.size), join(a.element, b.element, differing))
        case Record(), Record():
            return Record({k: join(t, b.fields[k], differing) for k, t in a.fields.items()})
        case Sum(), Sum():
            others = iter([t for name in a.variants for t in b.variants[name]])
            return terms.rebuild(a, lambda t: join(t, next(others), differing), solved)
        case Named(), Named():
            args = [
                join(x, terms.as_type(y), differing)
                if isinstance(x, Type)
                else on_sizes(x, terms.as_size(y))
                for x, y in zip(a.args, b.args, strict=True)
            ]
            return Named(a.constructor, tuple(args))
        case _:
            return first
