"""The fewest decimal digits that read back as a given float."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

# SciPy finds digits ten times as fast as NumPy, which repays its import from this many floats.
_MANY = 200_000
_MOST_DIGITS = 9  # That any f32 needs.
_LOWEST = -60
_TENS = np.array([float(f"1e{power}") for power in range(_LOWEST, -_LOWEST)])


def shortest_digits(sizes: NDArray[Any], total: int) -> NDArray[np.uint64]:
    """The digits of positive finite floats, as integers. They are a part of `total` numbers."""
    return _of_doubles(sizes, total) if sizes.dtype == np.float64 else _by_trial(sizes)


def _of_doubles(sizes: NDArray[np.float64], total: int) -> NDArray[np.uint64]:
    if total >= _MANY and len(sizes):
        from scipy.io import mmwrite

        file = io.BytesIO()
        mmwrite(file, sizes[:, None], symmetry="general")
        lines = file.getvalue().partition(b"\n%d 1\n" % len(sizes))[2]
    else:
        lines = "".join(f"{np.format_float_scientific(size)}\n" for size in sizes).encode()
    # A line is digits with a point among them, and perhaps an exponent.
    spaced = lines.translate(bytes.maketrans(b"eE", b"  "), b".")
    integers = np.fromstring(spaced, np.int64, sep=" ")
    ends_line = np.frombuffer(lines.translate(None, b"0123456789.+-"), np.uint8) == ord("\n")
    return np.compress(np.append(True, ends_line)[:-1], integers).astype(np.uint64)


def _by_trial(sizes: NDArray[Any]) -> NDArray[np.uint64]:
    """A narrower float is rounded to each count of digits, in f64, which has bits to spare."""
    exact = sizes.astype(np.float64)
    low, high = _interval(sizes)
    last = np.floor(np.log10(exact)).astype(np.intp) - (_MOST_DIGITS - 1) - _LOWEST
    dropped = np.zeros(len(sizes), np.int8)
    for count in range(1, _MOST_DIGITS + 1):
        unit = _TENS[count:].take(last)
        rounded = np.rint(exact / unit) * unit
        np.maximum(dropped, ((low <= rounded) & (rounded <= high)) * np.int8(count), out=dropped)
    return np.asarray(np.rint(exact / _TENS.take(last + dropped)), np.uint64)


def _interval(sizes: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least and the greatest numbers that are sure to read as each float."""
    bits = sizes.view(f"u{sizes.itemsize}")
    below, exact, above = (
        b.view(sizes.dtype).astype(np.float64) for b in (bits - 1, bits, bits + 1)
    )
    largest = np.flatnonzero(above == np.inf)
    above[largest] = 2 * exact[largest] - below[largest]
    # A tie reads as the even float. That can be relied on where f64 has the power of ten exactly.
    takes_ties = (bits & 1 == 0) & (exact > 1e3) & (exact < 1e22)
    margin = ~takes_ties * 1e-14
    return (below + exact) * (0.5 + margin), (exact + above) * (0.5 - margin)
