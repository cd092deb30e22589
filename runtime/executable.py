"""Runs a host program on a back end."""

import weakref
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NoReturn

import numpy as np

from dpc.flatten.segmented import HostProgram, Launch, PerLane
from dpc.lang import core
from dpc.lang.errors import RunError, Span
from dpc.lang.evaluate import evaluate
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.prims import Op, Prim, Scalar
from dpc.lang.recursion import recursion_limit
from dpc.lang.signature import Axis, leaves
from dpc.runtime.backend import Backend, Buffer
from dpc.runtime.host_code import host_code

_DEEPEST_CALL = 100_000


class Executable:
    def __init__(self, program: HostProgram, backend: Backend) -> None:
        self._backend = backend
        self._signature = program.signature
        self._result_axes = [axes for _, axes in leaves(program.signature.result)]
        code = host_code(program)
        namespace: dict[str, Any] = {
            "OBJECTS": [_link(backend, thing) for thing in code.objects],
            "allocate": backend.allocate,
            "read": backend.read,
            "claim": _claim,
            "compute": _compute,
        }
        exec(compile(code.source, "<dpc host program>", "exec"), namespace)
        self._main = namespace["main"]
        # Both a recursion and the compiling of a lane's deeply nested kernel need many frames.
        if program.procedures or any(isinstance(thing, PerLane) for thing in code.objects):
            self._main = recursion_limit(_DEEPEST_CALL)(self._main)

    def __call__(self, args: list[Leaf[Buffer]]) -> list[Leaf[Buffer]]:
        values: list[Scalar | Buffer] = []
        for arg in args:
            if isinstance(arg, Packed):
                for dim in arg.dims:
                    values += (dim.offsets, dim.total) if isinstance(dim, Rows) else (dim,)
            values.append(arg.data if isinstance(arg, Packed) else arg)
        try:
            results = iter(self._main(values))
        except BaseException as error:
            # A kernel may have failed first. Either way, the next call must not see its failure.
            self._backend.synchronize()
            if isinstance(error, RecursionError):
                raise RunError("the recursion is too deep", self._signature.span) from None
            if isinstance(error, RunError) and not error.span:
                raise RunError(error.problem, self._signature.span) from None
            raise
        return [_packed(axes, results) if axes else next(results) for axes in self._result_axes]


def _packed(axes: tuple[Axis, ...], values: Iterator[Any]) -> Packed[Buffer]:
    dims: list[int | Rows[Buffer]] = []
    count = 1
    for axis in axes:
        if axis.ragged:
            offsets, count = _trimmed(next(values), count + 1), next(values)
            dims.append(Rows(offsets, count))
        else:
            dims.append(size := next(values))
            count *= size
    return Packed(tuple(dims), _trimmed(next(values), count))


def _trimmed(buffer: Buffer, count: int) -> Buffer:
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


def _link(backend: Backend, thing: object) -> object:
    """What the host code finds in place of an operation, a constant array or a failed check."""
    match thing:
        case _ if isinstance(thing, Launch):
            launcher = cache(lambda: backend.launcher(thing))
            return lambda *args: launcher()(*args)
        case core.Stmt((target,), core.Constant(values)):
            return cache(lambda: backend.upload(np.array(values, target.prim.dtype)))
        case core.Stmt(_, core.Check() as check, span):
            return _failure(check, span)
    return thing


def _failure(check: core.Check, span: Span) -> Callable[..., NoReturn]:
    def fail(*values: Scalar) -> NoReturn:
        shown = iter(values)
        parts = [part if isinstance(part, str) else str(next(shown)) for part in check.message]
        raise RunError("".join(parts), span)

    return fail
