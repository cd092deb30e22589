"""Types in the words of the program, for messages."""

from typing import assert_never

from dpc.lang.prims import Prim, Primitive
from dpc.lang.syntax.tree import Unsized
from dpc.lang.types import terms
from dpc.lang.types.terms import Size, Type, TypeVar, follow, in_order, is_tuple, solved

_KINDS = {
    terms.NUMBERS: "number",
    terms.INTEGERS: "integer",
    terms.FLOATS: "float",
    terms.INTEGERS | {Prim.BOOL}: "integer or bool",
    terms.SCALARS: "number or bool",
}


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def describe(type: Type) -> str:
    """A noun phrase, such as "`[n]f32`" or "a number"."""
    type = follow(type)
    if isinstance(type, TypeVar) and type.prims:
        kind = _KINDS[type.prims]
        return f"{'an' if kind[0] == 'i' else 'a'} {kind}"
    if isinstance(type, TypeVar) and type.fields:
        return f"a record with the field `{next(iter(type.fields))}`"
    return f"`{show(type)}`"


def show(type: Type) -> str:
    match type := follow(type):
        case Primitive():
            return str(type)
        case TypeVar():
            if type.variants:
                return f"{show(terms.Sum(type.variants))} | ..."
            if type.fields:
                return show(terms.Record({**type.fields}))[:-1] + ", ...}"
            return _KINDS[type.prims] if type.prims else type.name or "_"
        case terms.Named(constructor, args):
            shown = [_atom(a) if isinstance(a, Type) else f"[{show_size(a)}]" for a in args]
            return " ".join([constructor.name, *shown])
        case terms.Array(size, element):
            is_array = isinstance(follow(element), terms.Array)
            return f"[{show_size(size)}]{show(element) if is_array else _atom(element)}"
        case terms.Record(fields) if is_tuple(fields):
            return f"({', '.join(show(fields[label]) for label in in_order(fields))})"
        case terms.Record(fields):
            return "{" + ", ".join(f"{label}: {show(t)}" for label, t in fields.items()) + "}"
        case terms.Sum(variants):
            return " | ".join(" ".join([name, *map(_atom, ts)]) for name, ts in variants.items())
        case terms.Arrow(domain, result, param):
            if param:
                return f"({param.name}: {show(domain)}) -> {show(result)}"
            is_arrow = isinstance(follow(domain), terms.Arrow)
            return f"{_atom(domain) if is_arrow else show(domain)} -> {show(result)}"
        case _:
            assert_never(type)


def _atom(type: Type) -> str:
    text = show(type)
    bracketed = isinstance(follow(type), terms.Record) or text[0] == "{"
    return text if bracketed or not (" " in text or text[0] == "[") else f"({text})"


def _operand(size: Size) -> str:
    text = show_size(size)
    return f"({text})" if " " in text else text


def show_size(size: Size) -> str:
    match size := solved(size):
        case int():
            return str(size)
        case terms.Symbol():
            return size.name
        case terms.Formula():
            text = size.text
            for position, (_, value) in enumerate(size.captures):
                text = text.replace(terms.HOLE.format(position), _operand(value) or "_")
            return text
        case Unsized():
            return size.value
        case terms.Arithmetic(operator, left, right):
            operands = [_operand(left), _operand(right)]
            return f" {operator} ".join(operands) if all(operands) else ""
        case _:
            return ""
