"""`dpc test`: runs the test blocks of programs, and reports what failed."""

import multiprocessing
import re
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from dpc import api, testblocks
from dpc.lang.errors import CompileError, Error, RunError
from dpc.testblocks import Case, Expect
from dpc.tools.cases import Subject, failure, unwanted_tags
from dpc.tools.compare import compare
from dpc.tools.fuzz import agrees_with_interpreter, check_property


@dataclass(frozen=True, slots=True)
class Plan:
    """Which tests to run."""

    entry: str | None = None
    excluded: frozenset[str] = frozenset()  # Tags.
    random: int = 0  # Inputs for each entry point, on which it must agree with the interpreter.
    seed: int = 1


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Literal["passed", "failed", "skipped"]
    report: str = ""


_EVERYTHING = Plan()
_PASSED, _SKIPPED = Outcome("passed"), Outcome("skipped")


def run_paths(
    paths: Sequence[Path], backend: str, plan: Plan = _EVERYTHING, jobs: int | None = 1
) -> bool:
    """Prints each failure and a summary, and tells whether nothing failed.

    With None for `jobs`, each core runs programs.
    """
    programs = testblocks.programs_in(paths)
    tally: Counter[str] = Counter()
    with ExitStack() as stack:
        work = partial(run_file, backend=backend, plan=plan)
        results = _mapper(stack, len(programs), jobs)(work, programs)
        # The bar shows only on a terminal.
        bar = tqdm(results, total=len(programs), unit="program", leave=False, disable=None)
        for outcomes in stack.enter_context(bar):
            for outcome in outcomes:
                tally[outcome.verdict] += 1
                if outcome.verdict == "failed":
                    bar.write(outcome.report, end="\n\n")
                    sys.stdout.flush()
            bar.set_postfix_str(f"{tally['failed']} failed", refresh=False)
    if plan.entry and not tally:
        raise Error(f"there is no test of an entry point `{plan.entry}`")
    counts = (f"{tally[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped"))
    print(f"{', '.join(counts)} on {backend}")
    return not tally["failed"]


def _mapper(
    stack: ExitStack, tasks: int, jobs: int | None
) -> Callable[..., Iterator[list[Outcome]]]:
    if jobs is None and tasks > 1:
        from dpc.runtime.resources import thread_count

        jobs = thread_count()
    if (jobs := min(jobs or 1, tasks)) == 1:
        return map
    # A CUDA context does not survive a fork.
    context = multiprocessing.get_context("spawn")
    # Ctrl-C reaches the workers too, and should end them with no traceback.
    pool = ProcessPoolExecutor(jobs, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
    stack.callback(pool.shutdown, cancel_futures=True)
    return pool.map


def run_file(path: Path, backend: str, plan: Plan = _EVERYTHING) -> list[Outcome]:
    """One outcome for each case. A program with none only has to compile."""
    try:
        return list(_outcomes(path, backend, plan))
    except Exception as bug:
        bug.add_note(f"while testing {path}")
        raise


def _outcomes(path: Path, backend: str, plan: Plan) -> Iterator[Outcome]:
    unwanted = {"notest", *unwanted_tags(backend), *plan.excluded}
    suite = None
    try:
        suite = testblocks.parse(api.read_source(path))
        if suite.tags & unwanted:
            yield _SKIPPED
            return
        has_tests = bool(suite.cases or suite.properties)
        subject = Subject(
            suite, (api.check if has_tests else api.check_fully)(suite.source), backend
        )
    except Error as error:
        wanted = suite and suite.compile_error
        passed = wanted and isinstance(error, CompileError) and _matches(wanted, error)
        yield _PASSED if passed else Outcome("failed", str(error))
        return
    if suite.compile_error:
        yield Outcome("failed", f"{path}: expected an error, but the program compiles")
    elif not has_tests and not plan.entry:
        yield _PASSED
    for case in suite.cases:
        if plan.entry in (None, case.entry):
            yield _SKIPPED if case.tags & unwanted else _case_outcome(subject, case)
    for name in suite.properties:
        if plan.entry in (None, name):
            yield _outcome(partial(check_property, subject, name, plan.seed))
    for name in subject.program.entries if plan.random else ():
        if plan.entry in (None, name):
            yield _outcome(partial(agrees_with_interpreter, subject, name, plan.random, plan.seed))


def _outcome(test: Callable[[], bool | None]) -> Outcome:
    """A test gives False if it found nothing to try."""
    try:
        return _SKIPPED if test() is False else _PASSED
    except Error as error:
        return Outcome("failed", str(error))


def _case_outcome(subject: Subject, case: Case) -> Outcome:
    try:
        _run_case(subject, case)
    except Error as error:
        return Outcome("failed", failure(case, error))
    return _PASSED


def _matches(pattern: re.Pattern[str], error: Error) -> bool:
    return pattern.search(f"{error.problem}\n{error.hint}") is not None


def _run_case(subject: Subject, case: Case) -> None:
    entry, args = subject.entry(case.entry), subject.arguments(case)
    if isinstance(case.expected, re.Pattern):
        try:
            entry.run(args)
        except RunError as error:
            if _matches(case.expected, error):
                return
            raise Error(f"expected an error like `{case.expected.pattern}`, got\n{error}") from None
        raise Error("expected an error, but the program succeeded")
    result = entry.run(args)
    subject.check_output(case, result)
    if case.expected is Expect.AS_INTERPRETED and subject.backend != "interp":
        compare(result, subject.entry(case.entry, "interp").run(args), entry.result)
