"""Arrays that stay in a back end's memory between calls."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import Primitive
from dpc.runtime.backend import Buffer


class DeviceArray:
    """An immutable regular array on a device. `dpc.to_host` reads it."""

    __slots__ = ("__weakref__", "buffer", "prim", "shape")

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], prim: Primitive) -> None:
        buffer.writable = False  # From now on it is the caller's, which no update may change.
        self.buffer = buffer
        self.shape = shape
        self.prim = prim  # That of the buffer, except for f16.

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.prim.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, on {self.buffer.backend.name})"

    def tolist(self) -> Any:
        return readable(self.buffer).view(self.dtype).reshape(self.shape).tolist()


Storage = NDArray[Any] | Buffer


def readable(storage: Storage) -> NDArray[Any]:
    """The elements, in an array that must not be changed or handed to the user."""
    if not isinstance(storage, Buffer):
        return storage
    with storage.backend.active():
        return storage.backend.download(storage)
