"""DLPack's capsules, for GPU memory. NumPy handles those of host memory by itself."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_VERSIONED = b"dltensor_versioned"
_VERSIONED_HEADER = 32  # The version, context, deleter and flags come before the tensor.


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor(capsule: object) -> _Tensor:
    name = _name(capsule)
    return _Tensor.from_address(_pointer(capsule, name) + _VERSIONED_HEADER * (name == _VERSIONED))


def describe(capsule: object) -> dict[str, Any]:
    """Its array, in the terms of the array interface. That lives until the capsule dies."""
    tensor = _tensor(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"there is no type for DLPack's code {tensor.code} of {tensor.bits} bits")
    size, strides = tensor.bits // 8, tensor.strides[: tensor.ndim] if tensor.strides else []
    return {
        "data": ((tensor.data or 0) + tensor.byte_offset, False),
        "typestr": f"{_KINDS[tensor.code]}{size}",
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": tuple(stride * size for stride in strides) or None,
    }


def capsule(interface: dict[str, Any], owner: object, max_version: Any) -> object:
    """Describes memory on the first GPU, and keeps its owner alive.

    A deleter written in Python could be called after Python has ended. So NumPy makes the capsule,
    of an array that nothing reads, and then only its device is changed.
    """
    phantom: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    made: object = phantom.__dlpack__(max_version=max_version)
    _tensor(made).device_type = CUDA
    return made
