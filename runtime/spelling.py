"""Spells many primitives at once, as Python's `repr` would, with the suffix of their type.

Each number gets the same count of *words* of four bytes, which come from tables. Zero bytes pad
them, and are deleted at the end.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpc.lang.prims import BY_DTYPE, Prim
from dpc.runtime.shortest import shortest_digits

Words = list[NDArray[np.uint32] | np.uint32]

_POWERS = 10 ** np.arange(20, dtype=np.uint64)
# By the bytes of a float: the power of ten from which it is written with an exponent, as in NumPy.
_SCIENTIFIC_FROM = {2: 3, 4: 6, 8: 16}
_HEAP_BYTES = 1 << 24


class Speller:
    """For the parts of a value that holds `total` numbers."""

    def __init__(self, total: int) -> None:
        self._total = total
        # glibc keeps freed memory up to twice the largest block that it has unmapped. Without this
        # one, each part would fault its temporaries in afresh, which doubles the time.
        np.empty(min(_HEAP_BYTES, 256 * total), np.uint8)

    def joined(self, array: NDArray[Any]) -> str:
        return _text(self._cells(array, after=", "))[:-2]

    def each(self, array: NDArray[Any]) -> list[str]:
        return _text(self._cells(array, after="\n")).splitlines()

    def rows(self, array: NDArray[Any], offsets: NDArray[np.int64]) -> list[str]:
        """Each row in its brackets."""
        cells = self._cells(array, before="\0", after=", ")
        is_empty = offsets[1:] == offsets[:-1]
        if is_empty.any():  # Those get a blank cell, to hold their brackets.
            cells = np.insert(cells, offsets[:-1][is_empty], 0, axis=0)
            offsets = offsets + np.append(0, is_empty.cumsum())
        cells[offsets[:-1], 0] = _words("[")
        cells[offsets[1:] - 1, -1] = _words("]\n")
        return _text(cells).splitlines()

    def _cells(self, array: NDArray[Any], after: str, before: str = "") -> NDArray[np.uint32]:
        """A row of words for each element."""
        prim = BY_DTYPE[array.dtype.name]
        words: Words
        if prim is Prim.BOOL:
            words = [*np.where(array, _words("true", 2)[:, None], _words("false")[:, None])]
        else:
            words = _float(array, self._total) if prim.is_float else _integer(array)
            words += [*_words(str(prim))]
        cells = np.stack(np.broadcast_arrays(*_words(before), *words, *_words(after)), axis=1)
        if prim.is_float:
            unsigned = cells[:, -len(words) : -1]
            for name, found in (("inf", np.isinf(array)), ("nan", np.isnan(array))):
                unsigned[np.flatnonzero(found)] = _words(f"{prim}.{name}", len(words) - 1)
        return cells


def _text(cells: NDArray[np.uint32]) -> str:
    return cells.tobytes().translate(None, b"\0").decode()


def _words(text: str, count: int = 0) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode().ljust(4 * (count or (len(text) + 3) // 4), b"\0"), np.uint32)


def _integer(array: NDArray[Any]) -> Words:
    negative = array < 0
    # The lowest integer is its own absolute value, and is right when that is taken as unsigned.
    digits = _digits(np.abs(array).view(f"u{array.itemsize}"), 1)
    return [negative * _words("-"), *digits] if negative.any() else digits


def _float(array: NDArray[Any], total: int) -> Words:
    """The first word is the sign. The others mean nothing for NaN and the infinities."""
    is_usual = np.isfinite(array) & (array != 0)
    sizes = np.abs(np.where(is_usual, array, 1))
    digits = shortest_digits(sizes, total)
    # The size is digits * 10 ** scale, and its first digit stands for 10 ** exponent.
    scale = np.rint(np.log10(sizes, dtype=np.float64) - np.log10(digits)).astype(np.int64)
    exponent = scale + _POWERS.searchsorted(digits, "right") - 1
    is_scientific = (exponent < -4) | (exponent >= _SCIENTIFIC_FROM[array.itemsize])

    decimals = exponent * is_scientific - scale
    padded = digits * is_usual * _POWERS.take(-decimals, mode="clip")
    whole, fraction = np.divmod(padded, _POWERS.take(decimals, mode="clip"))
    decimals = np.maximum(decimals, ~is_scientific)
    sign = (np.signbit(array) & ~np.isnan(array)) * _words("-")
    words = [sign, *_digits(whole, 1), (decimals > 0) * _words("."), *_digits(fraction, decimals)]
    if is_scientific.any():
        words.append(is_scientific * np.where(exponent < 0, _words("e-"), _words("e+")))
        words += _digits(np.abs(exponent) * is_scientific, 2 * is_scientific)
    return words


def _digits(numbers: NDArray[Any], width: ArrayLike) -> Words:
    """Numbers that are not negative, padded with the digit 0 to a width."""
    words: Words = []
    largest, width = int(numbers.max(initial=0)), np.asarray(width, np.int8)
    rest: NDArray[Any] = numbers.astype(np.uint64 if largest >> 32 else np.uint32)
    for done in range(0, max(len(str(largest)), width.max(initial=0)), 4):
        higher = rest // 10_000
        group = (rest - higher * 10_000).astype(np.uint16)
        shown = np.maximum((higher > 0) * np.int8(4), np.clip(width - done, 0, 4))
        words.insert(0, _groups().take(shown.astype(np.uint16) * 10_000 + group))
        rest = higher
    return words


@cache
def _groups() -> NDArray[np.uint32]:
    """For each width up to 4, the word for each number below 10,000."""
    digits = np.indices((10,) * 4, np.uint8).reshape(4, -1).T
    is_shown = np.logical_or.accumulate(digits > 0, axis=1)
    is_padding = np.arange(4, 0, -1) <= np.arange(5)[:, None, None]
    return ((digits + ord("0")) * (is_shown | is_padding)).ravel().view(np.uint32)
