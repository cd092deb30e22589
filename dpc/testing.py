"""Runs the test cases of programs, and compares their results with the expected ones."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dpc import api, inputs, testblocks
from dpc.lang.errors import CompileError, Error, RunError
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.lang.prims import Prim
from dpc.runtime import files, writer
from dpc.runtime.arguments import to_leaves
from dpc.runtime.casting import Misfit
from dpc.runtime.layout import Layout
from dpc.runtime.reader import Reader
from dpc.runtime.results import Publisher, from_leaves
from dpc.testblocks import Case, Expect, Suite, Values

# As a fraction of an array's largest expected element, or of 1. Futhark's tests assume this value.
_TOLERANCE = 0.002
_DISABLING = {"disable", "notest"}
_RANDOM_TYPE = re.compile(rb"((?:\[\d[\d_]*\])*)([iuf]\d+|bool)\b(?!\.)")


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Literal["passed", "failed", "skipped"]
    report: str = ""


def run_paths(paths: Sequence[Path], backend: str) -> bool:
    """Prints each failure and a summary, and tells whether nothing failed."""
    programs = [program for path in paths for program in _programs(path)]
    tally: Counter[str] = Counter()
    for program in programs:
        for outcome in run_file(program, backend):
            tally[outcome.verdict] += 1
            if outcome.verdict == "failed":
                print(outcome.report, end="\n\n", flush=True)
    counts = (f"{tally[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped"))
    print(f"{', '.join(counts)} on {backend}")
    return not tally["failed"]


def _programs(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if programs := sorted(file for file in path.rglob("*") if file.suffix in (".dp", ".fut")):
        return programs
    raise Error(f"there is no .dp or .fut file in {path}")


def run_file(path: Path, backend: str) -> Iterator[Outcome]:
    """One outcome for each case. A program with none only has to compile."""
    suite = None
    try:
        suite = testblocks.parse(api.read_source(path))
        if suite.tags & _DISABLING:
            yield Outcome("skipped")
            return
        program = (api.check if suite.cases else api.check_fully)(suite.source)
    except Error as error:
        wanted = suite and suite.compile_error
        passed = wanted and isinstance(error, CompileError) and _matches(wanted, error)
        yield Outcome("passed") if passed else Outcome("failed", str(error))
        return
    if suite.compile_error:
        yield Outcome("failed", f"{path}: expected an error, but the program compiles")
    elif not suite.cases:
        yield Outcome("passed")

    @cache
    def entry(name: str, backend: str) -> api.Entry:
        if name not in program.entries:
            raise RunError(api.no_such_entry(name, list(program.entries)))
        return api.Entry(program, name, backend)

    for case in suite.cases:
        if case.tags & {*_DISABLING, "script"} or ("compiled" in case.tags and backend == "interp"):
            yield Outcome("skipped")
            continue
        try:
            _run_case(suite, case, entry, backend)
        except Error as error:
            headline = Error(f"`{case.entry}` failed this case", case.span)
            yield Outcome("failed", f"{headline}\n{error}")
        else:
            yield Outcome("passed")


def _matches(pattern: re.Pattern[str], error: Error) -> bool:
    return pattern.search(f"{error.problem}\n{error.hint}") is not None


def _run_case(
    suite: Suite, case: Case, entry_on: Callable[[str, str], api.Entry], backend: str
) -> None:
    entry = entry_on(case.entry, backend)
    reader = _open(suite, case.inputs, _RandomReader if "random" in case.tags else Reader)
    args = inputs.from_stream(entry, reader)
    _close(reader, case.inputs)
    if isinstance(case.expected, re.Pattern):
        try:
            entry.run(args)
        except RunError as error:
            if _matches(case.expected, error):
                return
            raise Error(f"expected an error like `{case.expected.pattern}`, got\n{error}") from None
        raise Error("expected an error, but the program succeeded")
    result = entry.run(args)
    if case.expected is Expect.AS_INTERPRETED and backend != "interp":
        _compare(result, entry_on(case.entry, "interp").run(args), entry.result)
    elif not isinstance(case.expected, Expect):
        reader = _open(suite, case.expected, Reader)
        expected = reader.value(entry.result)
        _close(reader, case.expected)
        _compare(result, expected, entry.result)


def _open(suite: Suite, values: Values, kind: type[Reader]) -> Reader:
    if isinstance(values, int):
        return kind(suite.source.path, suite.text, values)
    try:
        data = values.read_bytes()
        return kind(str(values), gzip.decompress(data) if values.suffix == ".gz" else data)
    except (OSError, EOFError, zlib.error) as error:
        raise RunError(f"cannot read {values}: {files.reason(error)}") from None


def _close(reader: Reader, values: Values) -> None:
    if isinstance(values, int):
        reader.expect(b"}")
    else:
        reader.expect_end()


class _RandomReader(Reader):
    """Takes a type with sizes, such as `[10][3]f32`, for a value that is the same on every run."""

    def value(self, layout: Layout) -> Any:
        found = _RANDOM_TYPE.match(self.data, self.position)
        if not found or not isinstance(layout.base, Prim):
            return super().value(layout)
        shape = [int(size) for size in re.findall(rb"[\d_]+", found[1])]
        if (len(shape), found[2].decode()) != (layout.rank, str(layout.base)):
            self.expected(layout.type)
        self.move_to(found.end())
        random, dtype = np.random.default_rng(self.position), layout.base.dtype
        if layout.base.is_float:
            return random.random(shape, dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return random.integers(low, high, shape, dtype, endpoint=True)


def _compare(result: Any, expected: Any, layout: Layout) -> None:
    try:
        wanted = to_leaves(expected, layout)
    except Misfit as misfit:
        raise Error(misfit.message("output")) from None
    for got, want in zip(to_leaves(result, layout), wanted, strict=True):
        if difference := _difference(got, want):
            shown = [
                _abridged(value, layout)
                for value in (from_leaves(wanted, layout, Publisher()), result)
            ]
            raise Error(f"{difference}\nexpected: {shown[0]}\n     got: {shown[1]}")


def _abridged(value: Any, layout: Layout) -> str:
    text = " ".join(writer.lines(value, layout))
    return text if len(text) < 400 else f"{text[:400]}..."


def _difference(got: Leaf[Any], want: Leaf[Any]) -> str | None:
    if not (isinstance(got, Packed) and isinstance(want, Packed)):
        return None if _agree(np.array([got]), np.array([want])).all() else "the result differs"
    empty = False
    for dim, wanted in zip(got.dims, want.dims, strict=True):
        if isinstance(dim, Rows) and isinstance(wanted, Rows):
            if not np.array_equal(dim.offsets, wanted.offsets):
                return "the lengths of the rows differ"
            empty = not dim.total
        elif dim != wanted and not (empty and wanted == 0):  # `[]` leaves inner sizes open.
            return f"a dimension has size {dim}, not {wanted}"
        else:
            empty = empty or dim == 0
    for at in np.flatnonzero(~_agree(got.data, want.data))[:1]:
        return f"element {at}, counted across all rows, is {got.data[at]}, not {want.data[at]}"
    return None


def _agree(got: NDArray[Any], want: NDArray[Any]) -> NDArray[np.bool_]:
    if want.dtype.kind != "f":
        return np.asarray(got == want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    with np.errstate(over="ignore"):
        return np.asarray(np.isclose(got, want, rtol=0, atol=_TOLERANCE * scale, equal_nan=True))
