"""Runs a host program on a back end."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from inspect import isgeneratorfunction
from typing import TYPE_CHECKING, Any

import numpy as np

from dpc.lang.errors import RunError
from dpc.lang.evaluate import evaluate
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.prims import Op, Prim, Scalar
from dpc.lang.recursion import DEEPEST_CALL, TOO_DEEP
from dpc.lang.signature import Axis, Signature, leaves
from dpc.runtime.backend import Backend, Buffer
from dpc.runtime.compiled import HostCode, Operation, Table
from dpc.runtime.compiler_stack import run_step
from dpc.runtime.sharing import specialised

if TYPE_CHECKING:
    from dpc.flatten.flatten import Sharing

# Leaves in a row. An array is each dimension, as a size or as offsets and a total, then its data.
Values = list[Any]


class Executable:
    def __init__(
        self, signature: Signature, backend: Backend, compile: Callable[[Sharing], HostCode]
    ) -> None:
        self._backend = backend
        self._span = signature.span
        self._result_axes = [axes for _, axes in leaves(signature.result)]
        self._main = specialised(signature, lambda sharing: _linked(compile(sharing), backend))

    def __call__(self, args: list[Leaf[Buffer]]) -> list[Leaf[Buffer]]:
        values: Values = []
        for arg in args:
            if isinstance(arg, Packed):
                for dim in arg.dims:
                    values += (dim.offsets, dim.total) if isinstance(dim, Rows) else (dim,)
            values.append(arg.data if isinstance(arg, Packed) else arg)
        return self.packed(self.run(values))

    def run(self, values: Values) -> Values:
        try:
            return self._main(values)
        except BaseException as error:
            if isinstance(error, RunError | MemoryError | KeyboardInterrupt):
                # Their frames hold buffers, and a notebook keeps the last error.
                error.__traceback__ = error.__context__ = None
            # A kernel may have failed first. Either way, the next call must not see its failure.
            self._backend.synchronize()
            if isinstance(error, RunError) and not error.span:
                raise RunError(error.problem, self._span) from None
            raise

    def packed(self, results: Values) -> list[Leaf[Buffer]]:
        values = iter(results)
        return [_packed(axes, values) if axes else next(values) for axes in self._result_axes]


def _linked(code: HostCode, backend: Backend) -> Callable[[Values], Values]:
    objects = list(code.objects)

    def first_launch(place: int, number: int, *args: Any) -> Any:
        launcher = run_step(lambda: backend.stored_launcher(code.operations, number))
        objects[place] = launcher
        return launcher(*args)

    for place, thing in enumerate(objects):
        if isinstance(thing, Operation):
            objects[place] = partial(first_launch, place, thing.number)
        elif isinstance(thing, Table):
            objects[place] = cache(partial(_uploaded, thing, backend))
    namespace: dict[str, Any] = {
        "OBJECTS": objects,
        "allocate": backend.allocate,
        "read": backend.read,
        "claim": _claim,
        "compute": _compute,
    }
    exec(compile(code.source, "<dpc host program>", "exec"), namespace)
    main: Callable[[Values], Values] = namespace["main"]
    return partial(_run_calls, main) if isgeneratorfunction(main) else main


def _run_calls(main: Callable[[Values], Any], values: Values) -> Values:
    """Keeps a recursion off Python's own stack. CPython can crash if that finds no memory."""
    calls = [main(values)]
    reply: Any = None
    reserve = np.empty(1 << 16, np.uint8)  # Closing the generators takes memory too.
    try:
        while calls:
            try:
                reply = calls[-1].send(reply)
            except StopIteration as end:
                calls.pop()
                reply = end.value
            if type(reply) is not list:
                if len(calls) > DEEPEST_CALL:
                    raise RunError(TOO_DEEP)
                calls.append(reply)
                reply = None
    finally:
        del reserve
        calls.clear()
    results: Values = reply
    return results


def _uploaded(table: Table, backend: Backend) -> Buffer:
    return backend.upload(np.array(table.values, table.prim.dtype))


def _packed(axes: tuple[Axis, ...], values: Iterator[Any]) -> Packed[Buffer]:
    dims: list[int | Rows[Buffer]] = []
    count = 1
    for axis in axes:
        if axis.ragged:
            offsets, count = trimmed(next(values), count + 1), next(values)
            dims.append(Rows(offsets, count))
        else:
            dims.append(size := next(values))
            count *= size
    return Packed(tuple(dims), trimmed(next(values), count))


def trimmed(buffer: Buffer, count: int) -> Buffer:
    if buffer.count == count:
        return buffer
    part = Buffer(buffer.backend, buffer.prim, count, buffer.address, buffer.owner, buffer.writable)
    # A small result must not keep a large buffer alive.
    return buffer.backend.copy(part) if count < buffer.count // 4 else part


def _claim(buffers: list[Buffer]) -> Buffer:
    """Takes the first of the buffers for an update: itself if nothing else holds it, or a copy."""
    old = buffers.pop(0)
    same = Buffer(old.backend, old.prim, old.count, old.address, old.owner, old.writable)
    holder = weakref.ref(old)
    del old
    return same if same.writable and holder() is None else same.backend.copy(same)


def _compute(operation: tuple[Op, Prim, tuple[Prim, ...]], *args: Scalar) -> Scalar:
    op, result, prims = operation
    operands = [prim.dtype.type(arg) for prim, arg in zip(prims, args, strict=True)]
    value: Scalar = evaluate(op, result, *operands).item()
    return value
