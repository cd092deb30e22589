"""The value of a number or boolean in Futhark's text format: of one word, or of many at once."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import Prim, Primitive, Scalar

_NUMBER = re.compile(
    rb"(?P<sign>[-+]?)"
    rb"(?:(?:(?P<prefix>f\d\d)\.)?(?P<special>nan|inf)"
    rb"|(?P<bits>0x[\da-fA-F][\da-fA-F_]*|0b[01][01_]*)"
    rb"|(?P<integer>\d[\d_]{0,400})"
    rb"|(?P<decimal>(?:\d[\d_]*(?:\.[\d_]*)?|\.\d[\d_]*)(?:[eE][-+]?\d+)?))"
    rb"(?P<suffix>[iuf]\d+)?"
)
_BOOLEANS = {b"true": True, b"false": False}


def read_word(word: bytes, prim: Primitive) -> Scalar | None:
    """The value of a word, if it is a literal of the given type. Its range is not checked."""
    if prim is Prim.BOOL:
        return _BOOLEANS.get(word)
    number = _NUMBER.fullmatch(word)
    if not number or not {number["prefix"], number["suffix"]} <= {None, str(prim).encode()}:
        return None
    digits = number["special"] or number["bits"] or number["integer"] or number["decimal"]
    digits = number["sign"] + digits.replace(b"_", b"")
    if number["bits"]:
        # These spell out bit patterns, so 0xff is an i8.
        value, limit = int(digits, 0), 1 << 8 * prim.size
        return value - limit if prim.is_signed and limit // 2 <= value < limit else value
    if prim.is_float:
        return float(digits)
    return int(digits) if number["integer"] else None


def read_words(text: bytes, count: int, prim: Primitive) -> NDArray[Any] | None:
    """The values of `count` words, each followed by spaces, if all are literals of the type.

    If one is out of range, the array has a wider type, so that its cast can name the place.
    """
    wide = _decimals(text, prim) if count else np.empty(0, prim.dtype)
    if wide is None or len(wide) != count:
        values = [read_word(word, prim) for word in text.split()]
        try:
            wide = None if None in values else np.array(values, _widest(prim))
        except OverflowError:
            wide = None
    if wide is None:
        return None
    with np.errstate(over="ignore"):
        narrow = wide.astype(prim.dtype)
    return narrow if prim.is_float or (narrow == wide).all() else wide


def _widest(prim: Primitive) -> type[np.generic]:
    return np.float64 if prim.is_float else np.uint64 if prim is Prim.U64 else np.int64


def _decimals(text: bytes, prim: Primitive) -> NDArray[Any] | None:
    """The usual notation, which NumPy reads ten times as fast as `read_word` does."""
    if prim is Prim.BOOL:
        return None
    suffix = str(prim).encode()
    text = text.replace(suffix + b" ", b" ")
    if b"n" in text:
        text = text.replace(suffix + b".nan", b"nan").replace(suffix + b".inf", b"inf")
    if text.isspace() or text.translate(None, b" +-0123456789" + b".eEnaif" * prim.is_float):
        return None
    try:
        return np.loadtxt([text.decode()], _widest(prim), ndmin=1)
    except ValueError:
        return None
