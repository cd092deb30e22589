"""Futhark's binary value format, which holds one scalar or regular array at a time.

Any other value is the sequence of its columns, where a Ragged is its offsets and then its values.
One value of a sum type is its constructor's name, as bytes, and then its payload.
"""

import math
import reprlib
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import PRIMITIVES
from dpc.runtime.ragged import Ragged

_VERSION = 2
_MAX_RANK = 64  # NumPy's.
_HEADER = struct.Struct("<cBB4s")  # The letter b, the version, the rank and the type.
_TAGS = {prim.dtype: f"{name:>4}".encode() for name, prim in PRIMITIVES.items()}
_DTYPES = {tag: dtype for dtype, tag in _TAGS.items()}


def encode(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, Ragged):
        yield from encode((value.offsets, value.values))
    elif isinstance(value, str):
        yield from encode(np.frombuffer(value.encode(), np.uint8))
    elif isinstance(value, tuple | dict):
        for column in value.values() if isinstance(value, dict) else value:
            yield from encode(column)
    else:
        yield _HEADER.pack(b"b", _VERSION, value.ndim, _TAGS[value.dtype])
        yield struct.pack(f"<{value.ndim}Q", *value.shape)
        yield np.ravel(value).view(np.uint8).data


def decode(data: bytes, start: int) -> tuple[NDArray[Any], int]:
    """The array at `start`, as a view, and where it ends. Raises ValueError if it is malformed."""
    try:
        letter, version, rank, tag = _HEADER.unpack_from(data, start)
        if letter != b"b" or version != _VERSION or tag not in _DTYPES:
            raise ValueError(f"it has no header of version {_VERSION} with a known type")
        if rank > _MAX_RANK:
            raise ValueError(f"its header claims {rank} dimensions")
        shape = struct.unpack_from(f"<{rank}Q", data, start + _HEADER.size)
    except struct.error:
        raise ValueError("it ends inside its header") from None
    start += _HEADER.size + 8 * rank
    dtype, count = _DTYPES[tag], math.prod(shape)
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"its header claims the shape {reprlib.repr(shape)}, which is too large")
    end = start + count * dtype.itemsize
    if end > len(data):
        raise ValueError(f"it ends after {len(data) - start} of its {end - start} bytes")
    array = np.frombuffer(data, dtype, count, start).reshape(shape)
    # Compiled code relies on a bool being 0 or 1.
    return (array.view(np.uint8) != 0 if dtype.kind == "b" else array), end
