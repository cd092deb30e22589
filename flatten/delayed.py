"""Arrays as functions of their index.

Nothing here moves data. Indexing a delayed array substitutes into its element, which is all
that vertical fusion is. A stored array is just one whose innermost element is a load.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dpc.flatten.terms import Form, Load, Substitution, Term, assertions, reachable
from dpc.lang.core import Type, Var


@dataclass(frozen=True, slots=True)
class Array:
    """The guards of `length` are the checks that the array as a whole has to pass.

    Where an inner dimension is regular, its bare length does not mention the outer indices.
    """

    length: Term
    index: Term
    element: Value

    def __getitem__(self, index: Term) -> Value:
        return substitute(self.element, Substitution({self.index: index.after(self.length.guards)}))


Value = Term | Array


def as_array(value: Value) -> Array:
    assert isinstance(value, Array)
    return value


def as_term(value: Value) -> Term:
    assert isinstance(value, Term)
    return value


def as_terms(values: Sequence[Value]) -> tuple[Term, ...]:
    return tuple(map(as_term, values))


def tabulate(length: Term, element: Callable[[Term], Value]) -> Array:
    index = length.table.binder()
    return Array(length, index, element(index))


def substitute(value: Value, substitution: Substitution) -> Value:
    if isinstance(value, Term):
        return substitution(value)
    return Array(substitution(value.length), value.index, substitute(value.element, substitution))


def axes(value: Value) -> Iterator[Array]:
    """The value, its element and so on, as long as they are arrays."""
    while isinstance(value, Array):
        yield value
        value = value.element


def innermost(value: Value) -> Term:
    return value if isinstance(value, Term) else innermost(value.element)


def terms_of(value: Value) -> list[Term]:
    return [*(axis.length for axis in axes(value)), innermost(value)]


def free_binders(value: Value) -> frozenset[Term]:
    mentioned: frozenset[Term] = frozenset().union(*(term.free for term in terms_of(value)))
    return mentioned - {axis.index for axis in axes(value)}


def buffers_read(terms: Sequence[Term]) -> set[Var]:
    loading = reachable(terms, lambda term: term.loads)
    return {term.head.buffer for term in loading if isinstance(term.head, Load)}


def guarded(value: Value, guards: Sequence[Term]) -> Value:
    if isinstance(value, Term):
        return value.after(guards)
    return Array(value.length.after(guards), value.index, value.element)


def size(array: Array, axis: int) -> Term:
    """The size of a regular dimension."""
    return list(axes(array))[axis].length.bare.after(array.length.guards)


def regular_sizes(value: Value) -> list[Term | None]:
    """The size of each dimension, or None where it depends on the indices before it."""
    indices = {axis.index for axis in axes(value)}
    return [a.length if indices.isdisjoint(a.length.bare.free) else None for a in axes(value)]


def with_shape(value: Value, shape: Sequence[Term | None]) -> Value:
    """The value with some of its lengths replaced by terms that are known to equal them."""
    if isinstance(value, Term):
        return value
    length = value.length if shape[0] is None else shape[0].bare.after(_checks_in(value.length))
    return Array(length, value.index, with_shape(value.element, shape[1:]))


def keep_regular(value: Value, model: Value, type: Type) -> Value:
    """The value with the model's sizes in the inner dimensions that the type has regular."""
    sizes = [None if r else axis.length for r, axis in zip(type.ragged, axes(model), strict=True)]
    return with_shape(value, [None, *sizes[1:]])


def _checks_in(length: Term) -> list[Term]:
    """Guards that run all the assertions in a length, even if its value is taken from elsewhere."""
    hidden = set(assertions(reachable([length.bare]))) - set(reachable(assertions(length.guards)))
    forced = [length.table.make(Form.FORCED, (length.bare,), length.prim)] if hidden else []
    return [*length.guards, *forced]


def choose(condition: Term, arms: Callable[[Term], tuple[Value, Value]]) -> Value:
    """One of two values of equal rank. `arms` makes them, given the token to pin them to."""
    token = condition.table.binder()
    return merge(condition, token, *arms(token))


def merge(condition: Term, token: Term, then: Value, otherwise: Value) -> Value:
    if isinstance(then, Term):
        return condition.table.choice(condition, token, (then,), (as_term(otherwise),))[0]
    other = as_array(otherwise)

    def element(index: Term) -> Value:
        pinned = index.after([token])
        return merge(condition, token, then[pinned], other[pinned])

    return tabulate(as_term(merge(condition, token, then.length, other.length)), element)


def concat(first: Array, second: Array) -> Array:
    def element(index: Term) -> Value:
        def arms(token: Term) -> tuple[Value, Value]:
            pinned = index.after([token])
            return first[pinned], second[pinned - first.length]

        return choose(index < first.length, arms)

    return tabulate(first.length + second.length, element)


def stack(rows: Sequence[Value], index: Term, first: int = 0) -> Value:
    """The row at an index, by binary search."""
    if len(rows) == 1:
        return rows[0]
    half = len(rows) // 2

    def arms(token: Term) -> tuple[Value, Value]:
        pinned = index.after([token])
        return stack(rows[:half], pinned, first), stack(rows[half:], pinned, first + half)

    return choose(index < first + half, arms)


def transpose(array: Array) -> Array:
    def column(j: Term) -> Array:
        return tabulate(array.length, lambda i: as_array(array[i])[j])

    return tabulate(size(array, 1), column)


def flatten_regular(array: Array) -> Array:
    width = size(array, 1)

    def element(index: Term) -> Value:
        row = index // width
        return as_array(array[row])[index - row * width]

    return tabulate(array.length * width, element)
