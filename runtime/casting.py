"""Which Python and NumPy numbers may stand for a primitive, and the fault when one may not."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import PRIMITIVES, Prim, Primitive, Scalar

_LIMITS = {
    prim: (int(np.iinfo(prim.dtype).min), int(np.iinfo(prim.dtype).max))
    for prim in PRIMITIVES.values()
    if prim.is_integer
}
_LARGEST = {prim: float(np.finfo(prim.dtype).max) for prim in PRIMITIVES.values() if prim.is_float}


class Misfit(Exception):
    """A value does not fit its type. The `place` leads to the fault, by indices and field names."""

    def __init__(self, kind: type[TypeError | ValueError], problem: str, *place: int | str) -> None:
        super().__init__(problem)
        self.kind = kind
        self.problem = problem
        self.place = list(place)

    @staticmethod
    def expected(wanted: object, value: object, *place: int | str) -> Misfit:
        return Misfit(TypeError, f"expected {wanted}, got {_describe(value)}", *place)

    def name_field(self, name: str, rank: int) -> None:
        """Adds a field to the place: after the `rank` indices of its record, if they are known."""
        indices = [step for step in self.place[:rank] if isinstance(step, int)]
        self.place.insert(rank if len(indices) == rank else 0, name)

    def name_row(self, offsets: NDArray[Any]) -> None:
        """Turns a place among the values of some rows into a row and a place within it."""
        if self.place and isinstance(at := self.place[0], int):
            row = int(offsets.searchsorted(at, "right")) - 1
            self.place[:1] = row, at - int(offsets[row])

    def message(self, name: str) -> str:
        steps = (f".{step}" if isinstance(step, str) else f"[{step}]" for step in self.place)
        return f"{name}{''.join(steps)}: {self.problem}"


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turns a Misfit into the TypeError or ValueError that a user sees."""
    try:
        yield
    except Misfit as misfit:
        raise misfit.kind(misfit.message(name)) from None


def _describe(value: object) -> str:
    shape, dtype = getattr(value, "shape", ()), getattr(value, "dtype", None)
    if shape and dtype is not None:
        return f"an array of {dtype} with shape {tuple(shape)}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of length {len(value)}"
    if isinstance(value, int | float | str | np.generic | None):
        return reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    return f"a value of type {type(value).__name__}"


def unmasked(array: NDArray[Any], *place: int) -> NDArray[Any]:
    """A plain view of an array of any subclass. NumPy itself would drop a mask in silence."""
    if type(array) is np.ndarray:
        return array
    if array.dtype.names:
        for name in array.dtype.names:
            unmasked(array[name], *place)
    elif np.ma.is_masked(array):
        raise Misfit(ValueError, "the array has masked elements", *place)
    return np.asarray(array)


def _kinds(prim: Primitive) -> str:
    """The kinds of NumPy dtype that cast to a primitive."""
    return "fiu" if prim.is_float else "iu" if prim.is_integer else "b"


def cast_scalar(value: Any, prim: Primitive, *place: int) -> Scalar:
    if isinstance(value, np.generic | np.ndarray):
        value = unmasked(value, *place) if isinstance(value, np.ndarray) else value
        if value.ndim or value.dtype.kind not in _kinds(prim):
            raise Misfit.expected(prim, value, *place)
        value = float(value) if value.dtype.kind == "f" else value.item()
    if type(value) is bool:
        if prim is Prim.BOOL:
            return value
    elif prim.is_integer and isinstance(value, int):
        low, high = _LIMITS[prim]
        if not low <= value <= high:
            raise _out_of_range(value, prim, *place)
        return int(value)
    elif prim.is_float and isinstance(value, int | float):
        try:
            value = float(value)
        except OverflowError:
            raise _out_of_range(value, prim, *place) from None
        if _LARGEST[prim] < abs(value) < math.inf:
            return float(cast_array(np.array(value), prim)[0])  # Overflows, but with no warning.
        return float(prim.dtype.type(value))
    raise Misfit.expected(prim, value, *place)


def _out_of_range(value: int, prim: Primitive, *place: int) -> Misfit:
    shown = value if value.bit_length() < 200 else f"an integer of {value.bit_length()} bits"
    return Misfit(ValueError, f"{shown} does not fit in {prim}", *place)


def cast_list(items: Sequence[Any], prim: Primitive) -> NDArray[Any]:
    plain = {int, float} if prim.is_float else {int} if prim.is_integer else {bool}
    if set(map(type, items)) <= plain:
        try:
            with np.errstate(over="ignore"):
                return np.array(items, prim.dtype)
        except OverflowError:
            pass  # The loop below finds the place.
    return np.array([cast_scalar(item, prim, at) for at, item in enumerate(items)], prim.dtype)


def cast_array(array: NDArray[Any], prim: Primitive) -> NDArray[Any]:
    """The elements in row-major order, aligned and contiguous: a view if they already are."""
    if array.dtype == prim.dtype and array.flags.aligned:
        return array.ravel()
    if not array.size:
        return np.empty(0, prim.dtype)
    if array.dtype.kind not in _kinds(prim):
        raise Misfit.expected(f"elements of type {prim}", array)
    if prim.is_integer and not np.can_cast(array.dtype, prim.dtype):
        for at in (array.argmin(), array.argmax()):
            cast_scalar(array.flat[at], prim, *map(int, np.unravel_index(at, array.shape)))
    with np.errstate(over="ignore"):
        return array.astype(prim.dtype, order="C").ravel()


def stored(array: NDArray[Any], prim: Primitive) -> NDArray[Any]:
    """An array of a primitive as back ends take it."""
    return array if isinstance(prim, Prim) else array.view(prim.stored_as.dtype)
