"""`dpc bench`: times the cases of test blocks, apart from compiling and from making arguments."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from dpc import api, testblocks
from dpc.lang.errors import Error
from dpc.lang.packed import Leaf, Packed, Rows
from dpc.runtime import files
from dpc.runtime.backend import Backend
from dpc.runtime.transfer import Transfer, to_host
from dpc.testblocks import Case
from dpc.tools.cases import Subject, failure, unwanted_tags
from dpc.tools.units import duration

# Futhark's defaults.
_FEWEST_RUNS = 10
_LEAST_SECONDS = 0.5


@dataclass(slots=True)
class Bench:
    backend: str
    entry: str | None
    excluded: frozenset[str]  # Tags.
    runs: int | None
    json_path: str | None
    # As `futhark bench --json` lays them out, so that its scripts can read them.
    _results: dict[str, dict[str, Any]] = field(default_factory=dict)
    _failed: bool = False

    def run(self, paths: Sequence[Path]) -> bool:
        """Prints a line for each case, and tells whether nothing failed."""
        for path in testblocks.programs_in(paths):
            try:
                self._program(path)
            except Error as error:
                self._fail(str(error))
        if not self._results and not self._failed:
            hint = "add one to a `-- ==` block, such as `-- random input { [1000000]f32 }`"
            raise Error("there is no case to time", hint=hint)
        if self.json_path == "-":
            print(json.dumps(self._results))
        elif self.json_path:
            try:
                Path(self.json_path).write_text(json.dumps(self._results) + "\n", encoding="utf-8")
            except OSError as error:
                raise Error(f"cannot write {self.json_path}: {files.reason(error)}") from None
        return not self._failed

    def _say(self, line: str) -> None:
        print(line, file=sys.stderr if self.json_path == "-" else sys.stdout, flush=True)

    def _fail(self, report: str) -> None:
        self._failed = True
        print(report, file=sys.stderr)

    def _program(self, path: Path) -> None:
        suite = testblocks.parse(api.read_source(path))
        unwanted = {"nobench", *unwanted_tags(self.backend), *self.excluded}
        cases = [
            case
            for case in suite.cases
            if self.entry in (None, case.entry)
            and unwanted.isdisjoint(case.tags | suite.tags)
            and not isinstance(case.expected, re.Pattern)
        ]
        if not cases:
            return
        subject = Subject(suite, api.check(suite.source), self.backend)
        for case in cases:
            title = f"{path}:{case.entry}"
            if title not in self._results:
                self._results[title] = {"backend": self.backend, "datasets": {}}
                self._say(f"{title} on {self.backend}")
            datasets, name = self._results[title]["datasets"], case.name
            if not name or name in datasets:
                name = f"{name} line {case.span.line}".lstrip()
            try:
                datasets[name] = times = self._measure(subject, case)
            except Error as error:
                datasets[name] = str(error)
                self._fail(failure(case, error))
            else:
                self._say(f"  {name}: {_summary(times)}")

    def _measure(self, subject: Subject, case: Case) -> dict[str, Any]:
        """All times are in microseconds."""
        entry = subject.entry(case.entry)
        start = perf_counter()
        args = subject.arguments(case)
        if entry.device and self.backend != "cpu":
            args = _resident(args, entry.device)
        converted = perf_counter()
        result = entry.run(args)  # Each kernel is compiled when it is first launched.
        first_call = perf_counter() - converted
        subject.check_output(case, to_host(result))
        del result
        runs: list[float] = []
        deadline = 0 if self.runs else perf_counter() + _LEAST_SECONDS
        while len(runs) < (self.runs or _FEWEST_RUNS) or perf_counter() < deadline:
            before = perf_counter()
            entry.run(args)
            runs.append(round((perf_counter() - before) * 1e6, 2))
        low, median, high = np.quantile(runs, [0.25, 0.5, 0.75]).tolist()
        return {
            "runtimes": runs,
            "median": median,
            "quartiles": [low, high],
            "compile": max(0, first_call * 1e6 - median),
            "arguments": (converted - start) * 1e6,
        }


def _resident(args: list[Leaf[Any]], device: Backend) -> list[Leaf[Any]]:
    """The arguments on the device, where no run may update them."""
    with device.active():
        leaves = Transfer(device).upload(args)
        device.synchronize()
    for leaf in leaves:
        if isinstance(leaf, Packed):
            for buffer in (leaf.data, *(dim.offsets for dim in leaf.dims if isinstance(dim, Rows))):
                buffer.writable = False
    return leaves


def _summary(times: dict[str, Any]) -> str:
    parts = times["median"], *times["quartiles"], times["compile"], times["arguments"]
    median, low, high, compiling, converting = (duration(part / 1e6) for part in parts)
    return (
        f"median {median}, quartiles {low} to {high}, {len(times['runtimes'])} runs"
        f" (compile {compiling}, arguments {converting})"
    )
