"""Compiles an entry point once for each way in which its arguments share their rows.

Ragged columns of one table come with the same offsets. Knowing that, flattening needs no check that
their rows have equal lengths, and indexes all of them by one position.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from dpc.lang.signature import Signature, leaves

if TYPE_CHECKING:
    from dpc.flatten.flatten import Sharing

Main = Callable[[list[Any]], list[Any]]


def specialised(signature: Signature, compile: Callable[[Sharing], Main]) -> Main:
    ragged = _ragged_dimensions(signature)
    if len({leaf for leaf, _ in ragged}) < 2:
        return compile(())
    compiled = cache(compile)

    def main(values: list[Any]) -> list[Any]:
        first_with: dict[tuple[Any, ...], int] = {}
        sharing: Sharing = ()
        for leaf, outer in ragged:
            if (first := first_with.setdefault(outer(values), leaf)) != leaf:
                sharing += ((leaf, first, len(outer(values))),)
        return compiled(sharing)(values)

    return main


def _ragged_dimensions(signature: Signature) -> list[tuple[int, Callable[[list[Any]], Any]]]:
    """The leaf of each, and what picks its offsets and the dimensions around it from the values."""
    found: list[tuple[int, Callable[[list[Any]], Any]]] = []
    place = 0
    for leaf, (_, axes) in enumerate(leaf for p in signature.params for leaf in leaves(p.type)):
        outer = []
        for axis in axes:
            outer.append(place)
            place += 1 + axis.ragged
            if axis.ragged:
                found.append((leaf, itemgetter(*outer)))
        place += 1
    return found
