"""Looks for faults with many small inputs: against the interpreter, or against a property."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from dpc.api import Entry
from dpc.introspection import lines_above
from dpc.lang.errors import Error, RunError
from dpc.lang.prims import Prim
from dpc.runtime.arguments import to_leaves
from dpc.runtime.casting import Misfit
from dpc.tools.cases import Subject
from dpc.tools.compare import abridged, as_lists, compare
from dpc.tools.random_values import Dice, even_shape

_LARGEST = 40  # More than the lanes of a warp.
_CANDIDATES = 100
_SHRINKS = 1000  # Tries in all.


def agrees_with_interpreter(subject: Subject, name: str, count: int, seed: int) -> bool:
    """Raises an Error where it does not. False means that the interpreter refused every input."""
    entry, reference = subject.entry(name), subject.entry(name, "interp")
    random, compared = np.random.default_rng(seed), False
    for size in _sizes(_LARGEST, count):
        # Most numbers are then valid as indices and as counts.
        dice = Dice(random, (0, max(size - 1, 1)))
        args = [dice.value(layout, even_shape(layout, size)) for layout in entry.params]
        try:
            expected = reference(*args)
        except RunError:
            continue  # A back end may drop a check whose result is unused.
        try:
            compare(entry(*args), expected, entry.result)
        except Error as error:
            raise _fault(entry, "differs from interp on", args, f"\n{error}") from None
        compared = True
    return compared


def check_property(subject: Subject, name: str, seed: int) -> None:
    """Raises an Error with the smallest counterexample that it finds."""
    entry, random = subject.entry(name), np.random.default_rng(seed)
    if len(entry.params) != 1 or entry.result.type is not Prim.BOOL:
        raise Error("a property takes one value and gives a bool", entry.signature.span)
    (layout,), settings = entry.params, _settings(entry)

    def call(setting: str, first: Any) -> Any:
        try:
            value = subject.entry(settings[setting])(first, random.integers(2**64, dtype=np.uint64))
            to_leaves(value, layout)
        except (TypeError, Misfit) as error:
            raise Error(f"`{settings[setting]}` does not suit `{setting}`: {error}") from None
        return value

    def smaller(value: Any) -> Iterator[Any]:
        if "shrink" in settings:
            return (call("shrink", value) for _ in range(_CANDIDATES))
        return _simpler(as_lists(value, layout))

    largest = int(settings["size"]) if settings.get("size", "").isdecimal() else _LARGEST
    for size in _sizes(largest, _CANDIDATES):
        # Half of the candidates have numbers small enough to repeat.
        dice = Dice(random, (-size - 1, size + 1) if random.integers(2) else None)
        value = (
            call("gen", size) if "gen" in settings else dice.value(layout, even_shape(layout, size))
        )
        if _refutation(entry, value) is None:
            continue
        others = smaller(value)
        for _ in range(_SHRINKS):
            if (other := next(others, None)) is None:
                break
            with suppress(ValueError):  # A shorter row may not fit a regular array.
                if _refutation(entry, other) is not None:
                    value, others = other, smaller(other)
        raise _fault(entry, "does not hold for", [value], _refutation(entry, value) or "")


def _sizes(largest: int, count: int) -> list[int]:
    """They rise to the largest, so that the first fault to show is a small one."""
    return [int(size) for size in np.linspace(largest, 0, count)[::-1]]


def _settings(entry: Entry) -> dict[str, str]:
    """The arguments of `#[prop(gen(f), shrink(g), size(10))]`."""
    span = entry.signature.span
    lines = [*lines_above(span), span.source.text[span.start - span.column + 1 : span.start]]
    attributes = " ".join(line for line in lines if line.lstrip().startswith("#[prop"))
    return dict(re.findall(r"(gen|shrink|size)\(\s*([\w']+)\s*\)", attributes))


def _refutation(entry: Entry, value: Any) -> str | None:
    """None if the property holds. Otherwise any more that there is to say."""
    try:
        return None if entry(value) else ""
    except RunError as error:
        return f"\n{error}"


def _simpler(value: Any) -> Iterator[Any]:
    """Values with an element less, or with one number nearer to 0."""
    match value:
        case dict():
            yield from ({**value, key: new} for key in value for new in _simpler(value[key]))
        case list() | tuple():
            if isinstance(value, list):
                yield from (value[:n] + value[n + 1 :] for n in range(len(value)))
            for n, old in enumerate(value):
                yield from (
                    type(value)([*value[:n], new, *value[n + 1 :]]) for new in _simpler(old)
                )
        case int() | float() if value:
            kind, whole = type(value), int(value) if np.isfinite(float(value)) else 0
            nearer = (0, whole // 2 + (whole < 0), whole, whole - (whole > 0) + (whole < 0))
            yield from (kind(new) for new in dict.fromkeys(nearer) if new != value)


def _fault(entry: Entry, verb: str, args: list[Any], cause: str) -> Error:
    shown = " ".join(map(abridged, args, entry.params))
    headline = Error(f"`{entry.signature.name}` {verb} {shown}", entry.signature.span)
    return Error(f"{headline}{cause}")
