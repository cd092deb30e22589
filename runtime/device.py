"""Arrays that stay in a back end's memory between calls."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import Primitive
from dpc.runtime.backend import Backend, Buffer
from dpc.runtime.casting import cast_array, stored


class DeviceArray:
    """A regular array on a device, which dpc never changes. `dpc.to_host` reads it.

    Its memory may be shared with other arrays of dpc's, until another library can write to it.
    """

    __slots__ = ("__weakref__", "buffer", "is_offsets", "prim", "shape")

    def __init__(self, buffer: Buffer, shape: tuple[int, ...], prim: Primitive) -> None:
        if isinstance(buffer, _Exposed):
            buffer = _finished_copy(buffer)
        buffer.writable = False  # From now on it is the caller's, which no update may change.
        self.buffer = buffer
        self.shape = shape
        self.prim = prim  # That of the buffer, except for f16.
        self.is_offsets = False  # Compiled code trusts those, so only copies of them are exposed.

    @classmethod
    def lent(cls, buffer: Buffer, shape: tuple[int, ...], prim: Primitive) -> DeviceArray:
        """A view of another library's memory."""
        array = cls(buffer, shape, prim)
        array.buffer = _exposed(buffer)
        return array

    @classmethod
    def holding(cls, array: NDArray[Any], prim: Primitive, backend: Backend) -> DeviceArray:
        """A copy of a host array, cast to a primitive."""
        with backend.active():
            buffer = backend.upload(stored(cast_array(array, prim), prim))
            return cls(buffer if buffer.writable else backend.copy(buffer), array.shape, prim)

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
        return self.peek().tolist()

    def peek(self) -> NDArray[Any]:
        """The array on the host, which must not be changed or handed to the user."""
        return readable(self.ready()).view(self.dtype).reshape(self.shape)

    def copied_to_host(self) -> NDArray[Any]:
        """A download may share the buffer's memory, so it is made of a copy."""
        backend = self.buffer.backend
        with backend.active():
            elements = backend.download(backend.copy(self.ready()))
        return elements.view(self.dtype).reshape(self.shape)

    def ready(self) -> Buffer:
        """The buffer, once any stream of another library has finished writing to it."""
        if isinstance(self.buffer, _Exposed):
            _wait(self.buffer.backend)
        return self.buffer

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.buffer.backend.name != "cuda" or self.is_offsets:
            # This interface has no way to keep a copy alive, as offsets would need.
            raise AttributeError("__cuda_array_interface__")
        return {**self._interface(self._expose()), "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        from dpc.runtime import dlpack

        return dlpack.CUDA if self.buffer.backend.name == "cuda" else dlpack.CPU, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """No work is pending when this returns, so the array is ready for any stream."""
        from dpc.runtime import dlpack

        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"{self!r} must go through to_host to reach another device")
        if self.is_offsets and copy is False:
            raise BufferError("the offsets of a Ragged are only exported as a copy")
        buffer = _finished_copy(self.ready()) if copy or self.is_offsets else self._expose()
        if buffer.backend.name == "cuda":
            return dlpack.capsule(self._interface(buffer), buffer, max_version)
        array: Any = readable(buffer).view(self.dtype).reshape(self.shape)
        return array.__dlpack__(max_version=max_version)

    def _interface(self, buffer: Buffer) -> dict[str, Any]:
        address = buffer.address if buffer.count else 0
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": None}
        return {**layout, "data": (address, False), "version": 3}

    def _expose(self) -> Buffer:
        """Writes from outside must reach no other array, nor a constant of a program."""
        if not isinstance(self.buffer, _Exposed):
            # Of each count, one is the attribute and one the argument.
            shared = sys.getrefcount(self.buffer) > 2 or sys.getrefcount(self.buffer.owner) > 2
            self.buffer = _exposed(_finished_copy(self.buffer) if shared else self.buffer)
        return self.ready()


class _Exposed(Buffer):
    """Memory that another library may write to, and that a result may therefore not share."""

    __slots__ = ()


def _exposed(buffer: Buffer) -> _Exposed:
    return _Exposed(buffer.backend, buffer.prim, buffer.count, buffer.address, buffer.owner, False)


def _finished_copy(buffer: Buffer) -> Buffer:
    with buffer.backend.active():
        copy = buffer.backend.copy(buffer)
    _wait(buffer.backend)
    return copy


def _wait(backend: Backend) -> None:
    with backend.active():
        backend.synchronize()


Storage = NDArray[Any] | Buffer


def readable(storage: Storage) -> NDArray[Any]:
    """The elements, in an array that must not be changed or handed to the user."""
    if not isinstance(storage, Buffer):
        return storage
    with storage.backend.active():
        return storage.backend.download(storage)
