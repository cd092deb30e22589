"""Finds back ends by name. Each is imported only when it is asked for."""

import os
from functools import cache
from importlib.util import find_spec

from dpc.lang.errors import RunError
from dpc.runtime.backend import Backend
from dpc.runtime.forking import compiling

BACKENDS = ("cuda", "cpu", "sim", "interp")
_made: dict[str, Backend] = {}


def default_backend() -> str:
    if name := os.environ.get("DPC_BACKEND"):
        if name not in BACKENDS:
            raise RunError(f"DPC_BACKEND is {name!r}, which is not one of {', '.join(BACKENDS)}")
        return name
    return "cuda" if _has_cuda_device() else "cpu"


@cache
def _has_cuda_device() -> bool:
    if find_spec("pycuda") is None:
        return False
    try:
        get_backend("cuda")
    except RunError:
        return False
    return True


def get_backend(name: str) -> Backend:
    if name not in _made:
        with compiling:  # So that threads that ask together get the same one.
            _made[name] = _made.get(name) or _make(name)
    return _made[name]


def _make(name: str) -> Backend:
    match name:
        case "cpu":
            from dpc.runtime.cpu import CpuBackend

            return CpuBackend()
        case "sim":
            from dpc.runtime.sim import SimBackend

            return SimBackend()
        case "cuda":
            try:
                from dpc.runtime.cuda import CudaBackend
            except ImportError as error:
                raise RunError(
                    f"the cuda back end cannot run: {error}",
                    hint="it needs NVIDIA's driver and dpc's `cuda` extra",
                ) from error
            return CudaBackend()
    raise ValueError(f"{name!r} is not a back end with memory of its own")
