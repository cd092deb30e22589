"""A flattening compiler for nested, ragged data-parallel programs."""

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
