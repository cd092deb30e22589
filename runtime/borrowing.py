"""Arrays that another library lends through DLPack or the CUDA array interface."""

import math
from typing import Any

import numpy as np

from dpc.lang.errors import RunError
from dpc.lang.prims import BY_DTYPE, Prim
from dpc.runtime import dlpack
from dpc.runtime.backend import Buffer
from dpc.runtime.casting import Misfit
from dpc.runtime.device import DeviceArray, readable
from dpc.runtime.select import get_backend

_DEFAULT_STREAM = 1  # DLPack's name for the one that dpc works in.


def adopt(value: Any) -> Any:
    try:
        if not hasattr(type(value), "__dlpack__"):
            return _on_gpu(value.__cuda_array_interface__, value)
        if hasattr(value, "resolve_neg"):  # PyTorch negates lazily, and its capsule omits that.
            value = value.resolve_neg()
        kind, number = value.__dlpack_device__()
        if kind in (dlpack.CPU, dlpack.CUDA_HOST):
            return np.from_dlpack(value)
        if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED) or number:
            raise ValueError(f"it is on device {number} of DLPack's kind {kind}, not the first GPU")
        try:
            capsule = value.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 0))
        except TypeError:  # The protocol's way to meet a producer from before version 1.
            capsule = value.__dlpack__(stream=_DEFAULT_STREAM)
        return _on_gpu(dlpack.describe(capsule), capsule)
    except RunError as error:
        raise Misfit(ValueError, f"it is on a GPU, but {error}") from None
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        fault = TypeError if isinstance(error, TypeError) else ValueError
        raise Misfit(fault, f"cannot take this {type(value).__name__}: {error}") from None


def _on_gpu(interface: dict[str, Any], owner: object) -> Any:
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    if dtype.name not in BY_DTYPE:
        raise TypeError(f"there is no type for elements of {dtype}")
    if interface.get("mask") is not None:
        raise ValueError("it has a mask")
    backend, prim = get_backend("cuda"), BY_DTYPE[dtype.name]
    address, count = interface["data"][0], math.prod(shape)
    if not count:
        return DeviceArray.holding(np.empty(shape, dtype), prim, backend)
    dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = interface.get("strides") or dense
    is_dense = all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
    with backend.active():
        backend.synchronize()  # This waits for every stream, and so for the one that wrote it.
    if shape and is_dense and dtype.isnative and not address % dtype.itemsize:
        return DeviceArray.lent(
            Buffer(backend, prim.stored_as, count, address, owner, False), shape, prim
        )
    # Any other layout is put in order on the host.
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    before, extent = -sum(min(0, reach) for reach in reaches), sum(map(abs, reaches))
    span = Buffer(backend, Prim.U8, extent + dtype.itemsize, address - before, owner, False)
    array = np.ndarray(shape, dtype, readable(span), before, strides)
    return DeviceArray.holding(array, prim, backend) if shape else array
