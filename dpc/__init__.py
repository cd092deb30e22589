"""A flattening compiler for nested, ragged data-parallel programs."""

from importlib import import_module
from types import ModuleType

from dpc.api import Entry, Module, compile, load
from dpc.lang.errors import CompileError, Error, RunError
from dpc.runtime.device import DeviceArray
from dpc.runtime.ragged import Ragged
from dpc.runtime.transfer import synchronize, to_device, to_host

__all__ = [
    "CompileError",
    "DeviceArray",
    "Entry",
    "Error",
    "Module",
    "Ragged",
    "RunError",
    "compile",
    "load",
    "synchronize",
    "to_device",
    "to_host",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `dpc.segmented` and `dpc.dask` when they are first used."""
    if name not in ("dask", "segmented"):
        raise AttributeError(f"module 'dpc' has no attribute {name!r}")
    return import_module(f"dpc.{name}")


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext dpc` calls."""
    from dpc.tools import ipython

    ipython.load_ipython_extension(shell)
