"""The first-order functions of `import "segmented"`, called from Python.

Each call runs a one-line entry point, which is written for the element types of its arguments and
compiled once for each of them. docs/segmented.md describes the functions.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from dpc.api import Entry, Module, check
from dpc.lang.errors import RunError, Source
from dpc.lang.prims import BY_DTYPE, Prim, Primitive
from dpc.lang.signature import ArrayOf, RecordOf, ValueType
from dpc.runtime.casting import Misfit
from dpc.runtime.columns import map_columns
from dpc.runtime.ragged import Ragged, adopt
from dpc.runtime.select import default_backend

_INDICES = ArrayOf(Prim.I64)


def prefix_sum(xs: Any) -> Any:
    """Running totals of integers."""
    return _call("prefix_sum", xs=(xs, _INDICES))


def offsets(counts: Any) -> Any:
    """Where each segment starts."""
    return _call("offsets", counts=(counts, _INDICES))


def segiota(counts: Any) -> Any:
    """Each element's position within its segment."""
    return _call("segiota", counts=(counts, _INDICES))


def repiota(counts: Any) -> Any:
    """Each element's segment."""
    return _call("repiota", counts=(counts, _INDICES))


def flags(counts: Any) -> Any:
    """Whether each element starts a segment."""
    return _call("flags", counts=(counts, _INDICES))


def segments(counts: Any, xs: Any) -> Any:
    """An array cut into rows of these lengths."""
    return _call("segments", counts=(counts, _INDICES), xs=_array("xs", xs))


def lengths(rows: Any) -> Any:
    """The length of each row."""
    rows, type = _array("rows", rows)
    if not isinstance(type.element, ArrayOf) and len(rows):
        raise TypeError(f"argument rows: expected an array of rows, got {type}")
    row = type.element if isinstance(type.element, ArrayOf) else _INDICES
    return _call("lengths", rows=(rows, ArrayOf(row)))


def segmented_replicate(counts: Any, values: Any) -> Any:
    """Each value, repeated as often as its count says."""
    return _call("segmented_replicate", counts=(counts, _INDICES), values=_array("values", values))


def partition_by(k: int, classes: Any) -> Any:
    """The size and the start of each of k classes, and the stable permutation that groups them."""
    return _call("partition_by", k=(k, Prim.I64), classes=(classes, _INDICES))


def group_by(k: int, classes: Any, values: Any) -> Any:
    """The values of each of k classes, in their order."""
    return _call(
        "group_by", k=(k, Prim.I64), classes=(classes, _INDICES), values=_array("values", values)
    )


def sparse_transpose(columns: int, rows: Any) -> Any:
    """Rows of (column, value), or a SciPy matrix, as columns of (row, value)."""
    match _array("rows", rows)[1]:
        case ArrayOf(ArrayOf(RecordOf((("0", _), ("1", value))))):
            pass
        case _ if isinstance(rows, list) and all(isinstance(r, list) and not r for r in rows):
            value = Prim.F64
        case type:
            raise TypeError(f"argument rows: expected rows of (column, value), got {type}")
    row = ArrayOf(RecordOf((("0", Prim.I64), ("1", value))), ragged=True)
    return _call("sparse_transpose", columns=(columns, Prim.I64), rows=(rows, ArrayOf(row)))


def sort(xs: Any) -> Any:
    """Numbers in ascending order, with NaN last."""
    return _call("sort", xs=_numbers("xs", xs))


def argsort(xs: Any) -> Any:
    """The stable permutation that sorts."""
    return _call("argsort", xs=_numbers("xs", xs))


def unique(xs: Any) -> Any:
    """The distinct numbers, in order."""
    return _call("unique", xs=_numbers("xs", xs))


def run_lengths(xs: Any) -> Any:
    """The first element and the length of each run of equal numbers."""
    return _call("run_lengths", xs=_numbers("xs", xs))


def argmin(xs: Any) -> Any:
    """The first index of the least number, or -1 if there is none. NaN is skipped."""
    return _call("argmin", xs=_numbers("xs", xs))


def argmax(xs: Any) -> Any:
    """The first index of the greatest number, or -1 if there is none. NaN is skipped."""
    return _call("argmax", xs=_numbers("xs", xs))


def search_sorted(sorted: Any, queries: Any) -> Any:
    """For each query, how many elements of an ascending array precede it."""
    _, type = _numbers("sorted", sorted)
    return _call("search_sorted", sorted=(sorted, type), queries=(queries, type))


def pairs(xs: Any) -> Any:
    """The columns of (xs[i], xs[j]) for all i < j."""
    return _call("pairs", xs=_array("xs", xs))


def _call(function: str, **args: tuple[Any, ValueType]) -> Any:
    params = tuple((name, type) for name, (_, type) in args.items())
    entry = _entry(function, params, default_backend())
    try:
        return entry(*(value for value, _ in args.values()))
    except RunError as error:
        # Its place is in a program that the caller has never seen.
        raise RunError(f"{function}: {error.problem}") from None


@cache
def _entry(function: str, params: tuple[tuple[str, ValueType], ...], backend: str) -> Entry:
    declared = " ".join(f"({name}: {type})" for name, type in params)
    names = " ".join(name for name, _ in params)
    text = f'import "segmented"\nentry main {declared} = {function} {names}'
    # With this file as its place, no segmented.dp in the working directory can be imported instead.
    return Module(check(Source(__file__, text)), backend).main


def _numbers(name: str, value: Any) -> tuple[Any, ArrayOf]:
    value, type = _array(name, value)
    if not isinstance(type.element, Primitive) or type.element is Prim.BOOL:
        raise TypeError(f"argument {name}: expected a flat array of numbers, got {type}")
    return value, type


def _array(name: str, value: Any) -> tuple[Any, ArrayOf]:
    try:
        value = map_columns(lambda column: adopt(column, None), value)
        return value, ArrayOf(_element_type(value))
    except Misfit as misfit:
        raise misfit.kind(f"argument {misfit.message(name)}") from None


def _element_type(array: Any) -> ValueType:
    if isinstance(array, Ragged):
        return ArrayOf(_element_type(array.values), ragged=True)
    if isinstance(array, tuple | Mapping):
        return _record(array)
    if isinstance(array, list | range):
        return _element_type(_as_columns(array))
    if not getattr(array, "ndim", 0):
        raise Misfit.expected("an array", array)
    element: ValueType = _prim(array.dtype)
    for _ in range(array.ndim - 1):
        element = ArrayOf(element)
    return element


def _record(columns: tuple[Any, ...] | Mapping[str, Any]) -> RecordOf:
    if isinstance(columns, tuple):
        if len(columns) < 2:
            raise Misfit.expected("at least two columns", columns)
        return RecordOf(tuple((str(n), _element_type(column)) for n, column in enumerate(columns)))
    for name in columns:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise Misfit(ValueError, f"{name!r} cannot be the name of a field")
    return RecordOf(tuple((name, _element_type(columns[name])) for name in sorted(columns)))


def _as_columns(elements: list[Any] | range) -> Any:
    try:
        return Ragged.from_lists([elements]).values
    except (AttributeError, TypeError, ValueError):
        raise Misfit(TypeError, "the elements of the list are not all of one type") from None


def _prim(dtype: Any) -> Primitive:
    if (prim := BY_DTYPE.get(getattr(dtype, "name", ""))) is None:
        raise Misfit(TypeError, f"there is no type for elements of {dtype}")
    return prim
