"""The arguments and the expected result of a test case, for `dpc test` and `dpc bench`."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from dpc import api, inputs
from dpc.lang.errors import Error, RunError, Source
from dpc.lang.frontend import CheckedProgram
from dpc.lang.packed import Leaf
from dpc.lang.prims import Prim, Primitive, Scalar
from dpc.runtime import files
from dpc.runtime.casting import Misfit
from dpc.runtime.device import Storage
from dpc.runtime.layout import Layout
from dpc.runtime.ragged import Ragged
from dpc.runtime.reader import Reader
from dpc.testblocks import Case, Suite, Values, skip_braces
from dpc.tools.compare import compare
from dpc.tools.random_values import Dice, at_type, read_shape

_LOAD = re.compile(r'\$load(data|bytes)\s*"([^"]*)"')


class Subject:
    """A program under test, whose entry points are compiled once for all their cases."""

    def __init__(self, suite: Suite, program: CheckedProgram, backend: str) -> None:
        self.suite, self.program, self.backend = suite, program, backend
        self._entries: dict[tuple[str, str], api.Entry] = {}

    def entry(self, name: str, backend: str | None = None) -> api.Entry:
        if name not in self.program.entries:
            raise RunError(api.no_such_entry(name, list(self.program.entries)))
        key = name, backend or self.backend
        if key not in self._entries:
            self._entries[key] = api.Entry(self.program, *key)
        return self._entries[key]

    def arguments(self, case: Case) -> list[Leaf[Storage]]:
        entry = self.entry(case.entry)
        reader = self._open(case.inputs, _RandomReader if "random" in case.tags else _CaseReader)
        if "script" in case.tags:
            start = reader.position
            end = skip_braces(reader) if isinstance(case.inputs, int) else None
            return self._run_script(reader.data[start:end].decode(errors="replace"), entry)
        args = inputs.from_stream(entry, reader)
        _close(reader, case.inputs)
        return args

    def check_output(self, case: Case, result: Any) -> None:
        """Raises an Error if the case spells out another result."""
        if isinstance(case.expected, Values):
            layout, reader = self.entry(case.entry).result, self._open(case.expected, _CaseReader)
            expected = reader.value(layout)
            _close(reader, case.expected)
            compare(result, expected, layout)

    def _open(self, values: Values, kind: type[Reader]) -> Reader:
        if isinstance(values, int):
            return kind(self.suite.source.path, self.suite.text, values)
        return kind(str(values), _contents(values))

    def _run_script(self, script: str, entry: api.Entry) -> list[Leaf[Storage]]:
        """A script is an expression, so it runs as one more entry point of the program.

        That takes the files which the script loads, and has its types inferred from `entry`.
        """
        source, loads = self.suite.source, list(dict.fromkeys(_LOAD.findall(script)))
        script = _LOAD.sub(lambda load: f"file'{loads.index(load.groups())}", script)
        params = " ".join(
            f"(file'{n}{': []u8' * (kind == 'bytes')})" for n, (kind, _) in enumerate(loads)
        )
        args = [f"arg'{n}" for n in range(len(entry.params))]
        text = (
            f"{source.text}\nentry script' {params} = let ({', '.join(args)}) = (\n{script}\n)\n"
            f"let _ = \\() -> {entry.signature.name} {' '.join(args)} in ({', '.join(args)},())"
        )
        maker = api.Entry(api.check(Source(source.path, text)), "script'", self.backend)
        loaded = []
        for (kind, name), layout in zip(loads, maker.params, strict=True):
            data = _contents(Path(source.path).parent / name)
            loaded.append(data if kind == "bytes" else _CaseReader(name, data).value(layout))
        try:
            made = maker.run([leaf for pair in enumerate(loaded) for leaf in maker.convert(*pair)])
            return [leaf for pair in enumerate(made[:-1]) for leaf in entry.convert(*pair)]
        except Misfit as misfit:
            raise RunError(misfit.message("a value of the script")) from None


def failure(case: Case, error: Error) -> str:
    which = f'the case "{case.name}"' if case.name else "this case"
    return f"{Error(f'`{case.entry}` failed {which}', case.span)}\n{error}"


def unwanted_tags(backend: str) -> set[str]:
    return {"disable", f"no_{backend}", *["compiled"] * (backend == "interp")}


def _contents(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if path.suffix == ".gz" else data
    except (OSError, EOFError, zlib.error) as error:
        raise RunError(f"cannot read {path}: {files.reason(error)}") from None


def _close(reader: Reader, values: Values) -> None:
    if isinstance(values, int):
        reader.expect(b"}")
    else:
        reader.expect_end()


class _CaseReader(Reader):
    """An integer that does not fit its type wraps, as Futhark's own tests expect."""

    def value(self, layout: Layout) -> Any:
        value = super().value(layout)
        base = layout.base
        return _narrowed(value, base) if isinstance(base, Prim) and base.is_integer else value

    def _scalar(self, prim: Primitive) -> Scalar:
        value = super()._scalar(prim)
        return np.uint64(int(value) % 2**64).astype(prim.dtype).item() if prim.is_integer else value


def _narrowed(value: Any, prim: Prim) -> Any:
    """Plain arrays are read in bulk, at the widest type."""
    if isinstance(value, Ragged):
        return Ragged(value.offsets, _narrowed(value.values, prim))
    return value.astype(prim.dtype, copy=False) if isinstance(value, np.ndarray) else value


class _RandomReader(_CaseReader):
    """Takes a type with sizes, such as `[10][?]f32`, for a value that is the same on every run."""

    def value(self, layout: Layout) -> Any:
        in_parts = not layout.rank and layout.is_tuple and not self.at(b"(")
        if in_parts or not at_type(self):
            return super().value(layout)
        shape = read_shape(self, layout.type)
        try:
            return Dice(np.random.default_rng(self.position)).value(layout, shape)
        except (MemoryError, ValueError):
            self.fail("there is not enough memory for the random value that ends here")
