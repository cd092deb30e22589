"""Programs as Python objects: a module with one callable for each entry point."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy  # noqa: F401  # It loads 18 ms sooner here than at the end of a long chain of imports.

from dpc import introspection
from dpc.lang.errors import CompileError, RunError, Source
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.program import check as check
from dpc.program import restored
from dpc.runtime.arguments import to_leaves
from dpc.runtime.backend import Buffer, Interrupted
from dpc.runtime.cache import memoised
from dpc.runtime.casting import Misfit
from dpc.runtime.compiled import HostCode
from dpc.runtime.compiler_stack import run_step
from dpc.runtime.device import Storage
from dpc.runtime.executable import Executable
from dpc.runtime.layout import UNIT, Layout
from dpc.runtime.results import Publisher, from_leaves
from dpc.runtime.select import BACKENDS, default_backend, get_backend
from dpc.runtime.shortcut import Shortcut, shortcut
from dpc.runtime.transfer import Transfer

if TYPE_CHECKING:
    from dpc.flatten.flatten import Sharing
    from dpc.lang.frontend import CheckedProgram

Code = Callable[[list[Leaf[Any]]], list[Leaf[Any]]]


def load(path: str | os.PathLike[str], backend: str | None = None) -> Module:
    """Checks the program in a file. Each entry point compiles when it is first called."""
    return Module(check(read_source(path)), backend)


def compile(source: str, backend: str | None = None) -> Module:
    """Like `load`, for source text. Its imports are looked for in the working directory."""
    return Module(check(Source("<source>", source)), backend)


def read_source(path: str | os.PathLike[str]) -> Source:
    try:
        return Source(os.fspath(path), Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CompileError(f"{path}:{line}: this is not UTF-8 text") from None


def check_fully(source: Source) -> CheckedProgram:
    """Also finds the errors that only show when an entry point is elaborated."""
    program = check(source)
    for name in program.entries:
        program.elaborate(name)
    return program


class Module:
    """Has one attribute for each entry point, and no other public one."""

    __slots__ = ("__dict__", "__recipe", "__weakref__")  # The dict holds only entry points.

    def __init__(self, program: CheckedProgram, backend: str | None) -> None:
        backend = choose_backend(backend)
        self.__recipe = _bundle(program), backend
        vars(self).update({name: Entry(program, name, backend) for name in program.entries})

    def __getattr__(self, name: str) -> Entry:
        raise AttributeError(no_such_entry(name, list(vars(self))), name=name, obj=self)

    def __repr__(self) -> str:
        return f"<dpc module with entry points: {', '.join(vars(self))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self.__recipe


def no_such_entry(name: str, entries: Sequence[str]) -> str:
    return f"there is no entry point `{name}`; the program has {', '.join(entries) or 'none'}"


def choose_backend(name: str | None) -> str:
    """Raises a RunError if the back end cannot run."""
    name = default_backend() if name is None else name
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {name!r}")
    if name != "interp":
        get_backend(name)
    return name


class Entry:
    """An entry point, bound to a back end."""

    def __init__(self, program: CheckedProgram, name: str, backend: str) -> None:
        self.signature = program.entries[name]
        self.backend = backend
        self.params = [Layout(param.type) for param in self.signature.params]
        self.result = Layout(self.signature.result)
        self.device = None if backend == "interp" else get_backend(backend)
        self._program = program
        self._compiled: Code | None = None  # These two, once it is compiled.
        self._shortcut: Shortcut | None = None
        self.__name__ = name
        self.__doc__ = f"{introspection.doc_comment(self.signature.span)}\n\n{self!r}".lstrip()

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return introspection.python_signature(self.signature)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (_bundle(self._program), self.backend, self.signature.name)

    def __repr__(self) -> str:
        params = "".join(f" ({param.name}: {param.type})" for param in self.signature.params)
        return f"entry {self.signature.name}{params} : {self.signature.result}"

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if named:
            args = self._in_order(args, named)
        if len(args) != len(self.params):
            if args or any(layout.type != UNIT for layout in self.params):
                raise TypeError(self.wrong_count(len(args)))
            args = ((),) * len(self.params)
        try:
            if self._shortcut and (result := self._shortcut(*args)) is not None:
                return result
        except Interrupted:
            pass
        except MemoryError:
            raise self._out_of_memory() from None
        leaves: list[Leaf[Storage]] = []
        for position, arg in enumerate(args):
            try:
                leaves += self.convert(position, arg)
            except Misfit as misfit:
                name = self.signature.params[position].name
                raise misfit.kind(f"argument {misfit.message(name)}") from None
        return self.run(leaves)

    def _in_order(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            # A misspelt name is a likelier fault than the argument that it leaves missing.
            self.__signature__.bind_partial(*args, **named)
            return self.__signature__.bind(*args, **named).args
        except TypeError as error:
            raise TypeError(f"{error}, for {self!r}") from None

    def wrong_count(self, given: int) -> str:
        count = len(self.params)
        return f"expected {count} argument{'s' * (count != 1)}, got {given}, for {self!r}"

    def convert(self, position: int, value: Any) -> list[Leaf[Storage]]:
        """The leaves of one argument, or a Misfit."""
        leaves = to_leaves(value, self.params[position])
        for leaf in leaves:
            if isinstance(leaf, Packed):
                self._check_home(leaf.data)
                for dim in leaf.dims:
                    if isinstance(dim, Rows):
                        self._check_home(dim.offsets)
        return leaves

    def _check_home(self, storage: Storage) -> None:
        if isinstance(storage, Buffer) and storage.backend is not self.device:
            problem = f"it is on {storage.backend.name}, but the program runs on {self.backend}"
            raise Misfit(ValueError, problem)

    def run(self, leaves: list[Leaf[Storage]]) -> Any:
        while True:
            try:
                return self._attempt(leaves)
            except Interrupted:
                continue
            except MemoryError:
                raise self._out_of_memory() from None

    def _out_of_memory(self) -> RunError:
        return RunError("out of memory", self.signature.span)

    def _attempt(self, leaves: list[Leaf[Storage]]) -> Any:
        code, device = self._code, self.device
        if device is None:
            return from_leaves(code(leaves), self.result, Publisher())
        with device.active():
            transfer = Transfer(device)
            results = code(transfer.upload(leaves))
            device.synchronize()  # A failed check must be raised by the call that caused it.
            return from_leaves(results, self.result, transfer)

    @property
    def _code(self) -> Code:
        return self._compiled or run_step(self._compile)

    def _compile(self) -> Code:
        if self._compiled:  # Another thread came first.
            return self._compiled
        if self.device:
            self._compiled = executable = Executable(self.signature, self.device, self._host_code)
            self._shortcut = shortcut(self.params, self.result, executable, self.device)
        else:
            from dpc.pipeline import compile_entry

            program = self._program.elaborate(self.signature.name)
            self._compiled = compile_entry(program, self.backend)
        return self._compiled

    def _host_code(self, sharing: Sharing) -> HostCode:
        program, name = self._program, self.signature.name

        def compute() -> HostCode:
            from dpc.pipeline import compiled  # The passes are slow to import.

            return compiled(program.elaborate(name), sharing)

        key = ("host", program.identity, name, sharing) if program.identity else None
        return memoised(key, compute, lambda code: bool(code.operations.identity))


# A program's source and its imports, in a form that can be hashed.
_Bundle = tuple[Source, tuple[tuple[tuple[str, str], Source | None], ...]]


def _bundle(program: CheckedProgram) -> _Bundle:
    return program.source, tuple(program.imports.items())


def _unpickle(bundle: _Bundle, backend: str, entry: str = "") -> Module | Entry:
    """Equal pickles give one module, so that a worker compiles once however many tasks it gets."""
    module = run_step(lambda: _shared_module(bundle, backend))
    return getattr(module, entry) if entry else module


@lru_cache(maxsize=256)
def _shared_module(bundle: _Bundle, backend: str) -> Module:
    source, imports = bundle
    return Module(restored(source, dict(imports)), backend)
