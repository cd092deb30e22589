"""Finds a value that no pattern matches, by splitting the patterns on one column at a time."""

from collections.abc import Sequence

from dpc.lang.prims import Prim
from dpc.lang.types import terms, typed

Row = Sequence[typed.Pattern | None]  # None matches anything.


def unmatched(patterns: Sequence[typed.Pattern]) -> str | None:
    """An example in the syntax of patterns, or None if the patterns cover their type."""
    example = _missing([[pattern] for pattern in patterns], 1)
    return example[0] if example else None


def _missing(rows: Sequence[Row], width: int) -> list[str] | None:
    if not rows:
        return ["_"] * width
    if any(all(_head(pattern) is None for pattern in row) for row in rows):
        return None
    heads = [_head(row[0]) for row in rows]
    sample = next((head for head in heads if head is not None), None)
    shapes = _shapes(sample)
    if not shapes:
        others = [row[1:] for row, head in zip(rows, heads, strict=True) if head is None]
        rest = _missing(others, width - 1)
        return None if rest is None else ["_", *rest]
    for name, arity in shapes.items():
        matching = [
            [*inner, *row[1:]]
            for row, head in zip(rows, heads, strict=True)
            if (inner := _payload(head, name, arity)) is not None
        ]
        if (example := _missing(matching, arity + width - 1)) is not None:
            return [_show(sample, name, example[:arity]), *example[arity:]]
    return None


def _head(pattern: typed.Pattern | None) -> typed.Pattern | None:
    head = pattern and typed.bare(pattern)
    return None if isinstance(head, typed.Bind) else head


def _shapes(sample: typed.Pattern | None) -> dict[str, int]:
    """The forms of the values of a pattern's type, with their arities. Numbers have too many."""
    match sample:
        case typed.Fields(fields):
            return {"": len(fields)}
        case typed.Variant(type=type):
            sum_type = terms.resolve(type)
            assert isinstance(sum_type, terms.Sum)
            return {name: len(payload) for name, payload in sum_type.variants.items()}
        case typed.Literal(type=Prim.BOOL):
            return {"true": 0, "false": 0}
        case _:
            return {}


def _payload(head: typed.Pattern | None, name: str, arity: int) -> Row | None:
    match head:
        case typed.Fields(fields):
            return [fields[label] for label in terms.in_order(fields)]
        case typed.Variant():
            return head.payload if head.name == name else None
        case typed.Literal():
            return [] if str(head.value).lower() == name else None
        case _:
            return [None] * arity


def _show(sample: typed.Pattern | None, name: str, parts: list[str]) -> str:
    if not isinstance(sample, typed.Fields):
        return " ".join([name, *(f"({p})" if p[0] == "#" and " " in p else p for p in parts)])
    if terms.is_tuple(sample.fields):
        return f"({', '.join(parts)})"
    fields = zip(terms.in_order(sample.fields), parts, strict=True)
    return "{" + ", ".join(f"{label} = {part}" for label, part in fields) + "}"
