"""Reads a large array of decimal numbers, of any rank, in a few NumPy passes over its text."""

import io
from typing import Any

import numpy as np

from dpc.lang.prims import Primitive
from dpc.runtime.ragged import Ragged

_BLANKS = b" \t\r\n"
_OPEN, _CLOSE, _COMMA, _NUMBER, _BLANK = range(5)
_KINDS = bytes(
    b"[],".index(c) if c in b"[]," else _BLANK if c in _BLANKS else _NUMBER for c in range(256)
)
_TO_LINES = bytes.maketrans(b"[]," + _BLANKS, b"\n" * 7)
# Whether a token of one kind may come before a token of another.
_MAY_PRECEDE = np.zeros((4, 4), bool)
_MAY_PRECEDE[_OPEN, [_OPEN, _CLOSE, _NUMBER]] = True
_MAY_PRECEDE[_COMMA, [_OPEN, _CLOSE, _NUMBER]] = True
_MAY_PRECEDE[_CLOSE, [_CLOSE, _COMMA]] = True
_MAY_PRECEDE[_NUMBER, [_CLOSE, _COMMA]] = True


def read_array(data: bytes, start: int, rank: int, prim: Primitive) -> tuple[Any, int] | None:
    """The array that opens at `start`, with ragged rows, and where it ends.

    None means that the text is not that plain: it may have comments, other notations or faults.
    """
    kinds = np.frombuffer(data.translate(_KINDS), np.uint8)[start:]
    brackets = np.flatnonzero(kinds <= _CLOSE)
    depths = np.cumsum(np.where(kinds[brackets] == _OPEN, 1, -1))
    if depths.all():
        return None
    last = int((depths == 0).argmax())
    end = start + int(brackets[last]) + 1
    kinds, depths = kinds[: end - start], depths[: last + 1]

    starts_token = kinds != _BLANK
    starts_token[1:] &= (kinds[1:] != _NUMBER) | (kinds[:-1] != _NUMBER)
    tokens = kinds[starts_token]
    if depths.max() > rank or not _MAY_PRECEDE[tokens[:-1], tokens[1:]].all():
        return None

    # Numbers alternate with commas, so the gap between two brackets tells how many it holds.
    brackets = np.flatnonzero(tokens <= _CLOSE)
    opens = tokens[brackets] == _OPEN
    lengths = (np.diff(brackets) // 2)[depths[:-1] == rank]
    count = int(np.count_nonzero(tokens == _NUMBER))
    if not count or count != lengths.sum():
        return None
    value = _numbers(data[start:end], prim)
    if value is None or len(value) != count:
        return None

    for depth in range(rank, 1, -1):
        if depth == rank:
            offsets = np.append(0, lengths.cumsum())
        else:
            children = np.cumsum(opens & (depths == depth + 1))
            offsets = np.append(0, children[~opens & (depths == depth - 1)])
        value = Ragged(offsets, value)
    return value, end


def _numbers(text: bytes, prim: Primitive) -> Any:
    suffix = str(prim).encode()
    lines = text.translate(_TO_LINES).replace(suffix + b"\n", b"\n")
    if b"n" in lines:
        lines = lines.replace(suffix + b".nan", b"nan").replace(suffix + b".inf", b"inf")
    if lines.isspace() or lines.translate(None, b"\n+-0123456789" + b".eEnaif" * prim.is_float):
        return None
    # The widest type, so that a number that does not fit is reported with its place.
    try:
        return np.loadtxt(io.StringIO(lines.decode()), f"{prim.dtype.kind}8", ndmin=1)
    except ValueError:
        return None
