"""Compiles an entry point once for each way in which its arguments share their rows.

Ragged columns of one table come with the same offsets. Knowing that, flattening needs no check that
their rows have equal lengths, and indexes all of them by one position.
"""

from collections.abc import Callable
from functools import cache

from dpc.flatten.flatten import Sharing
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.signature import Signature, leaves
from dpc.runtime.backend import Buffer

Code = Callable[[list[Leaf[Buffer]]], list[Leaf[Buffer]]]


def specialised(signature: Signature, compile: Callable[[Sharing], Code]) -> Code:
    ragged = [
        axes for p in signature.params for _, axes in leaves(p.type) if any(a.ragged for a in axes)
    ]
    if len(ragged) < 2:
        return compile(())
    compiled = cache(compile)
    return lambda args: compiled(_sharing(args))(args)


def _sharing(args: list[Leaf[Buffer]]) -> Sharing:
    first_with: dict[tuple[int | Buffer, ...], int] = {}
    found = []
    for leaf, arg in enumerate(args):
        outer: tuple[int | Buffer, ...] = ()
        for dim in arg.dims if isinstance(arg, Packed) else ():
            outer += (dim.offsets if isinstance(dim, Rows) else dim,)
            if isinstance(dim, Rows) and first_with.setdefault(outer, leaf) != leaf:
                found.append((leaf, first_with[outer], len(outer)))
    return tuple(found)
