"""Computes delayed values into buffers."""

from collections.abc import Sequence
from dataclasses import dataclass

from dpc.flatten.builtins import extend
from dpc.flatten.delayed import Array, Value, axes, innermost, regular_sizes, terms_of, with_shape
from dpc.flatten.host import Host
from dpc.flatten.launch import seg_check, seg_map
from dpc.flatten.levels import Level, Nested, ancestry
from dpc.flatten.terms import Load, Term, assertions, reachable
from dpc.lang.core import Var
from dpc.lang.prims import Op

# A term with more nodes than this is stored if it has several uses, so that chains of cheap
# stencils do not grow without bound. An indexed load with its bounds check has about eight.
RECOMPUTED_NODES = 40
_EXACT = frozenset({Op.SELECT, Op.CAST, Op.BITCAST, Op.NEG, Op.ABS})


@dataclass(frozen=True, slots=True)
class Stored:
    """A buffer with an element for each lane of `level`, seen from `rank` levels further out."""

    buffer: Var
    level: Level
    rank: int

    @property
    def dims(self) -> list[Nested]:
        return ancestry(self.level)[-self.rank :] if self.rank else []

    @property
    def value(self) -> Value:
        return collect(self.dims, self.level.lane.index_into(self.buffer))


def collect(dims: Sequence[Nested], element: Value) -> Value:
    """The array of an element's values in the lanes of some nested levels."""
    for level in reversed(dims):
        element = Array(level.length, level.index, element)
    return element


def is_costly(host: Host, value: Value) -> bool:
    """Whether to store the value rather than compute it in each kernel that uses it.

    Float arithmetic always is. Kernels may round it differently, and sizes must not disagree.
    """
    terms = list(reachable(terms_of(value), lambda term: not host.accepts(term)))
    if any(
        t.loops or (isinstance(t.head, Op) and t.prim.is_float and t.head not in _EXACT)
        for t in terms
    ):
        return True
    indices = {axis.index for axis in axes(value)}
    varying = [term for term in terms if not indices or not indices.isdisjoint(term.free)]
    return len(varying) > RECOMPUTED_NODES


def is_transposed(value: Value) -> bool:
    """Whether an array is laid out with its second last index varying fastest."""
    dims, load = list(axes(value)), innermost(value).bare
    if len(dims) < 2 or not isinstance(load.head, Load):
        return False
    summands, _ = load.args[0].bare.summands()
    return (
        summands.get(dims[-2].index) == 1
        and dims[-1].index in load.free
        and summands.get(dims[-1].index) != 1
    )


def open_up(host: Host, level: Level, values: Sequence[Value]) -> list[tuple[Level, Term]]:
    """For each value, a level with a lane for each of its scalars, and the scalar in that lane."""
    levels: dict[tuple[Level, Term], Nested] = {}
    opened = []
    for value in values:
        inner = level
        while isinstance(value, Array):
            if (inner, value.length) not in levels:
                levels[inner, value.length] = nested = extend(host, inner, value.length)
                # A kernel runs the checks of its own level only.
                if isinstance(value.element, Array):
                    seg_check(host, inner, nested.unproved)
            inner = levels[inner, value.length]
            value = value[inner.index]
        opened.append((inner, value))
    return opened


def store(host: Host, level: Level, values: Sequence[Value], copy: bool = False) -> list[Stored]:
    """Values of one shape share a kernel. Without `copy`, one that is in a buffer stays there."""
    opened = open_up(host, level, values)
    buffers: dict[tuple[Level, Term], Var] = {}
    for inner in dict.fromkeys(inner for inner, _ in opened):
        missing = []
        for scalar in dict.fromkeys(scalar for where, scalar in opened if where is inner):
            buffer = None if copy else _holder(inner, scalar)
            if buffer and buffer not in host.foreign:
                buffers[inner, scalar] = buffer
            else:
                missing.append(scalar)
        if missing:
            made = seg_map(host, inner, missing)
            buffers.update(zip([(inner, scalar) for scalar in missing], made, strict=True))
        elif isinstance(inner, Nested) and inner is not level:
            seg_check(host, inner.parent, inner.unproved)
    ranks = [len(list(axes(value))) for value in values]
    return [Stored(buffers[key], key[0], rank) for key, rank in zip(opened, ranks, strict=True)]


def _holder(level: Level, scalar: Term) -> Var | None:
    """The buffer that has the scalar of each lane at the lane's own number, if there is one."""
    load = scalar.bare
    if not isinstance(load.head, Load) or load.args[0].bare is not level.lane:
        return None
    checked = {check for nested in ancestry(level) for check in nested.checks}
    return (
        load.head.buffer
        if checked.issuperset(assertions(scalar.guards + load.args[0].guards))
        else None
    )


def materialise(
    host: Host, level: Level, values: Sequence[Value], copy: bool = False
) -> list[Value]:
    """The same values, as loads from buffers."""
    stored = store(host, level, values, copy)
    return [like(new.value, old) for new, old in zip(stored, values, strict=True)]


def like(value: Value, model: Value) -> Value:
    """The value with the regular inner sizes of an equal one, which offsets cannot express."""
    return with_shape(value, [None, *regular_sizes(model)[1:]])
