"""A quick way through a call whose arguments are already laid out as kernels read them.

It is straight-line Python, written for one signature. It converts no array and reports no fault:
any argument that it does not recognise sends the whole call the general way, which does both.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from dpc.lang.prims import Prim
from dpc.lang.signature import leaves
from dpc.runtime.backend import Backend
from dpc.runtime.device import DeviceArray
from dpc.runtime.executable import Executable, trimmed
from dpc.runtime.layout import Layout
from dpc.runtime.ragged import Ragged
from dpc.runtime.results import from_leaves
from dpc.runtime.transfer import Transfer

Shortcut = Callable[..., Any]

_CALL = """
def call(*args):
    [{params}] = args
    {tests}
    with active():
        transfer = Transfer(backend)
        values = run([{values}])
        synchronize()
        return {result}
"""


class _Unusual(Exception):
    """A type is for the general way."""


def shortcut(
    params: Sequence[Layout], result: Layout, executable: Executable, backend: Backend
) -> Shortcut | None:
    """A function of the arguments, which gives None if it has left the call undone.

    It takes arrays that are all on the host, or else all on the device.
    """
    written = partial(_written, params, result, executable, backend)
    for_device = cache(partial(written, _DeviceWriter(), lambda *args: None))
    return written(_Writer(), lambda *args: (call := for_device()) and call(*args))


def _written(
    params: Sequence[Layout],
    result: Layout,
    executable: Executable,
    backend: Backend,
    writer: "_Writer",
    otherwise: Shortcut,
) -> Shortcut | None:
    names = [f"a{place}" for place in range(len(params))]
    try:
        for name, layout in zip(names, params, strict=True):
            writer.argument(name, layout, [])
    except _Unusual:
        return None
    widths = [1 + sum(1 + axis.ragged for axis in axes) for _, axes in leaves(result.type)]
    try:
        given = writer.result(result, [0, *accumulate(widths)][:-1])
    except _Unusual:
        given = f"from_leaves(packed(values), {writer.constant(result)}, transfer)"
    namespace: dict[str, Any] = writer.constants | {
        "backend": backend,
        "active": backend.active,
        "synchronize": backend.synchronize,
        "run": executable.run,
        "packed": executable.packed,
        "ndarray": np.ndarray,
        "c_float": ctypes.c_float,
        "from_leaves": from_leaves,
        "trimmed": trimmed,
        "trusting": Ragged._trusting,
        "otherwise": otherwise,
        "DeviceArray": DeviceArray,
        "Ragged": Ragged,
        "Transfer": Transfer,
    }
    tests, values = "\n    ".join(writer.tests), ", ".join(writer.values)
    exec(_CALL.format(params=", ".join(names), tests=tests, values=values, result=given), namespace)
    call: Shortcut = namespace.pop("call")
    return call


class _Writer:
    def __init__(self) -> None:
        self.tests: list[str] = []
        self.values: list[str] = []  # As an Executable takes them.
        self.constants: dict[str, Any] = {}  # So that no name from the program becomes code.

    def constant(self, thing: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = thing
        return name

    def _let(self, expression: str) -> str:
        self.tests.append(f"{(name := f'v{len(self.tests)}')} = {expression}")
        return name

    def _require(self, condition: str) -> None:
        self.tests.append(f"if not ({condition}): return otherwise(*args)")

    def argument(self, value: str, layout: Layout, outer: list[str]) -> str:
        """Gives the length of an array. `outer` has the dimensions of the rows around it."""
        if layout.has_offsets and layout.ragged[1]:
            self._require(f"type({value}) is Ragged")
            offsets = self._let(f"{value}.offsets")
            buffer = self._offsets(offsets)
            count = self._let(f"{offsets}.shape[0] - 1")
            outer = [*outer, count, buffer]
            total = self.argument(self._let(f"{value}.values"), layout.row, outer)
            self._require(f"{total} == {value}._total")
            return count
        if layout.columns and layout.rank <= 1 and not layout.is_sum:
            return self._columns(value, layout, outer)
        if layout.has_offsets or not isinstance(prim := layout.base, Prim):
            raise _Unusual
        if not layout.rank:
            self.values.append(self._scalar(value, prim))
            return ""
        buffer = self._elements(value, prim, layout.rank)
        length = self._let(f"{value}.shape[0]")
        inner = [f"{value}.shape[{axis}]" for axis in range(1, layout.rank)]
        self.values += [*outer, length, *inner, buffer]
        return length

    def _offsets(self, value: str) -> str:
        """Like `_elements`, gives the expression for a buffer."""
        self._require(f"type({value}) is ndarray")
        return f"transfer.upload_offsets({value})"

    def _elements(self, value: str, prim: Prim, rank: int) -> str:
        self._require(f"type({value}) is ndarray and {value}.ndim == {rank}")
        flags, dtype = self._let(f"{value}.flags"), self.constant(prim.dtype)
        self._require(f"{value}.dtype == {dtype} and {flags}.c_contiguous and {flags}.aligned")
        return f"backend.upload({value}{'.ravel()' * (rank > 1)})"

    def _columns(self, value: str, layout: Layout, outer: list[str]) -> str:
        if layout.is_tuple:
            self._require(f"type({value}) is tuple and len({value}) == {len(layout.columns)}")
        else:
            names = self.constant(set(layout.columns))
            self._require(f"type({value}) is dict and {value}.keys() >= {names}")
        lengths = []
        for place, (name, column) in enumerate(layout.columns.items()):
            field = self._let(f"{value}[{place if layout.is_tuple else self.constant(name)}]")
            lengths.append(self.argument(field, column, outer))
        if layout.rank and lengths[1:]:
            self._require(" == ".join(lengths))
        return lengths[0]

    def _scalar(self, value: str, prim: Prim) -> str:
        own = self.constant(prim.dtype.type)
        if prim.is_float:
            self._require(f"type({value}) is float or type({value}) is {own}")
            return f"c_float({value}).value" if prim is Prim.F32 else f"float({value})"
        if prim is Prim.BOOL:
            self._require(f"type({value}) is bool or type({value}) is {own}")
            return f"bool({value})"
        limits = np.iinfo(prim.dtype)
        fits = f"type({value}) is int and {limits.min} <= {value} <= {limits.max}"
        self._require(f"{fits} or type({value}) is {own}")
        return f"int({value})"

    def result(self, layout: Layout, starts: list[int]) -> str:
        """`starts` has the place of each leaf among the values, past the rows around it."""
        first = starts[0]
        if layout.has_offsets and layout.ragged[1]:
            count = f"values[{first}] + 1"
            offsets = f"transfer.offsets(trimmed(values[{first + 1}], {count}), {count})"
            elements = self.result(layout.row, [start + 2 for start in starts])
            return f"trusting({offsets}, values[{first + 2}], {elements})"
        if layout.columns and layout.rank <= 1 and not layout.is_sum:
            fields = ""
            for name, column in layout.columns.items():
                key = "" if layout.is_tuple else f"{self.constant(name)}: "
                fields += f"{key}{self.result(column, starts[: column.width])}, "
                starts = starts[column.width :]
            return f"({fields})" if layout.is_tuple else f"{{{fields}}}"
        if layout.has_offsets or not isinstance(prim := layout.base, Prim):
            raise _Unusual
        *dims, data = (f"values[{first + axis}]" for axis in range(layout.rank + 1))
        if not dims:
            return f"{self.constant(prim.dtype.type)}({data})"
        elements = f"trimmed({data}, {' * '.join(dims)})"
        return f"transfer.array({elements}, ({', '.join(dims)},), {self.constant(prim)})"


class _DeviceWriter(_Writer):
    def _offsets(self, value: str) -> str:
        return self._elements(value, Prim.I64, 1)

    def _elements(self, value: str, prim: Prim, rank: int) -> str:
        self._require(f"isinstance({value}, DeviceArray) and {value}.buffer.backend is backend")
        self._require(f"{value}.prim is {self.constant(prim)} and len({value}.shape) == {rank}")
        return f"transfer.buffer({value}.ready())"
