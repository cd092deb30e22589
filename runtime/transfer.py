"""Moves values into and out of a back end's memory, so that no result aliases an argument."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.prims import BY_DTYPE, Prim, Primitive
from dpc.runtime.backend import Backend, Buffer
from dpc.runtime.columns import map_columns, on_host
from dpc.runtime.device import DeviceArray, Storage
from dpc.runtime.ragged import Ragged, adopt_all
from dpc.runtime.results import Publisher
from dpc.runtime.select import get_backend
from dpc.runtime.weak_table import WeakTable


class Transfer(Publisher):
    """The traffic of one call, inside `backend.active()`. Results go where the arguments were."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.resident: list[Buffer] = []  # Those of DeviceArrays, which results may share.
        self.uploaded: dict[int, Buffer] = {}  # By the identity of the offsets on the host.
        self.known_offsets: dict[Buffer, Any] = {}
        self.handed_out: set[int] = set()  # The identities of the owners of downloaded memory.

    def upload(self, leaves: Sequence[Leaf[Storage]]) -> list[Leaf[Buffer]]:
        return [
            Packed(tuple([self._dim(dim) for dim in leaf.dims]), self.buffer(leaf.data))
            if isinstance(leaf, Packed)
            else leaf
            for leaf in leaves
        ]

    def _dim(self, dim: int | Rows[Storage]) -> int | Rows[Buffer]:
        return Rows(self.upload_offsets(dim.offsets), dim.total) if isinstance(dim, Rows) else dim

    def upload_offsets(self, offsets: Storage) -> Buffer:
        buffer = self.uploaded.get(id(offsets))
        if buffer is None:
            buffer = self.uploaded[id(offsets)] = self.buffer(offsets)
            self.known_offsets[buffer] = offsets
        return buffer

    def buffer(self, storage: Storage) -> Buffer:
        if not isinstance(storage, Buffer):
            return self.backend.upload(storage)
        self.resident.append(storage)
        return storage

    def array(self, storage: Buffer, shape: tuple[int, ...], prim: Primitive) -> Any:
        if self.resident:
            if storage not in self.resident:
                storage = storage if storage.writable else self.backend.copy(storage)
                self.resident.append(storage)
            return DeviceArray(storage, shape, prim)
        array = self.backend.download(storage)
        if not storage.writable or (owner := id(storage.owner)) in self.handed_out:
            array = array.copy()
        else:
            self.handed_out.add(owner)
        if len(shape) == 1 and prim is storage.prim:
            return array
        return super().array(array, shape, prim)

    def offsets(self, storage: Storage, count: int) -> Any:
        if not isinstance(storage, Buffer):
            return _to_device(storage, self.backend) if self.resident else storage
        if self.resident:
            return self.array(storage, (count,), Prim.I64)
        # Offsets are read-only, so results may share them with arguments and with each other.
        if storage not in self.known_offsets:
            self.known_offsets[storage] = self.array(storage, (count,), Prim.I64)
        return self.known_offsets[storage]


class _DeviceOffsets(DeviceArray):
    """Keeps its source alive, since the identity of that is its key in `_device_offsets`."""

    __slots__ = ("source",)
    source: object


_device_offsets = WeakTable[tuple[Backend, int], _DeviceOffsets]()


def to_device(value: Any, backend: str = "cuda") -> Any:
    """A copy of a value with each of its arrays on the device. Scalars stay as they are."""
    device, value = get_backend(backend), adopt_all(value, "value")
    with device.active():
        return map_columns(lambda column: _to_device(column, device), value)


def _to_device(value: Any, backend: Backend) -> Any:
    if isinstance(value, DeviceArray):
        if value.buffer.backend is not backend:
            raise ValueError(f"{value!r} must go through to_host to reach {backend.name}")
        return value
    if isinstance(value, Ragged):
        values = map_columns(lambda column: _to_device(column, backend), value.values)
        return Ragged._trusting(_shared_offsets(value.offsets, backend), value._total, values)
    if isinstance(value, int | float | str | np.generic):
        return value
    if not isinstance(value, np.ndarray) or value.dtype.name not in BY_DTYPE:
        found = f"an array of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        raise TypeError(f"to_device takes arrays of primitives and Raggeds, not {found}")
    if not value.ndim:
        return value[()]
    return DeviceArray.holding(value, BY_DTYPE[value.dtype.name], backend)


def _shared_offsets(offsets: NDArray[np.int64] | DeviceArray, backend: Backend) -> DeviceArray:
    shared = _device_offsets.get((backend, id(offsets)))
    if shared is None:
        shared = _DeviceOffsets(_to_device(offsets, backend).buffer, offsets.shape, Prim.I64)
        shared.source = offsets
        _device_offsets[backend, id(offsets)] = shared
    return shared


def to_host(value: Any) -> Any:
    """A value with each of its device arrays copied to a NumPy array."""
    return map_columns(on_host, value)


def synchronize(backend: str = "cuda") -> None:
    """Waits until the device has finished all its work."""
    device = get_backend(backend)
    with device.active():
        device.synchronize()
