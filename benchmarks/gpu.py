#!/usr/bin/env python3
"""Checks and times the cuda back end within a budget: all that a few minutes on a GPU should tell.

Each step has a share of the time, and hands on what it does not use. The summary says what passed,
what is absent and what did not finish. The exit status is 1 unless every check that ran has passed.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import dpc
from dpc.api import choose_backend

HERE = Path(__file__).resolve().parent
CORPUS = [sys.executable, "-m", "dpc", "test", str(HERE.parent / "programs"), "--backend", "cuda"]
# The corpus has small inputs. These reach the wide kernels, and the protocols between blocks.
SCHEDULES = [sys.executable, "-m", "pytest", "-q", "-k", "cuda"]
SCHEDULES += map(str, sorted((HERE.parent / "tests").glob("test_gpu_*.py")))
# Some tests ask for too much memory on purpose.
MEMCHECK = ["--tool=memcheck", "--target-processes=all", "--report-api-errors=no"]
LIBRARIES = {"cupy": "CUB and cuSPARSE, through CuPy", "torch": "PyTorch"}
ENVIRONMENT = {"DPC_REQUIRE_CUDA": "1", "CUPY_ACCELERATORS": "cub"}
PASSED, FAILED, UNFINISHED = "passed", "FAILED", "OUT OF TIME"


class Check(NamedTuple):
    title: str
    command: Sequence[str]
    due: float  # The share of the whole budget that may be gone when it ends.
    missing: str | None = None
    environment: Mapping[str, str] = {}


def run(title: str, command: Sequence[str], deadline: float, environment: Mapping[str, str]) -> str:
    print(f"\n== {title}", flush=True)
    process = subprocess.Popen(
        command, env={**os.environ, **ENVIRONMENT, **environment}, process_group=0
    )
    try:
        return FAILED if process.wait(max(0, deadline - time.monotonic())) else PASSED
    except subprocess.TimeoutExpired:
        return UNFINISHED
    finally:
        # Its workers would go on using the GPU under the timings.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def device_checks() -> Iterator[Check]:
    no_pytest = None if find_spec("pytest") else "pytest is not installed"
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    no_sanitizer = None if sanitizer else f"compute-sanitizer is not on PATH or in {toolkit}"
    memcheck = [str(sanitizer), *MEMCHECK, "--error-exitcode=1"]
    in_parallel = ["-n", "4"] if find_spec("xdist") else []
    yield Check("the corpus", CORPUS, 0.2)
    yield Check("the schedules' tests", SCHEDULES + in_parallel, 0.35, no_pytest)
    yield Check("the corpus, sanitized", memcheck + CORPUS, 0.5, no_sanitizer)
    command = memcheck + SCHEDULES + in_parallel
    yield Check("the schedules' tests, sanitized", command, 0.65, no_sanitizer or no_pytest)


def emulator_checks() -> Iterator[Check]:
    for seed, multiprocessors in enumerate([1, 132, 1, 132, 4], start=1):
        settings = {"SEED": seed, "SMS": multiprocessors, "SHUFFLE_BLOCKS": 1}
        environment = {f"PTXSIM_{name}": str(value) for name, value in settings.items()}
        title = f"the corpus, seed {seed}, {multiprocessors} SMs"
        yield Check(title, CORPUS, 1, environment=environment)


def absent_peers() -> dict[str, str]:
    absent = {
        who: f"{name} is not installed" for name, who in LIBRARIES.items() if not find_spec(name)
    }
    return absent if shutil.which("futhark") else absent | {"Futhark": "futhark is not on PATH"}


def timings(options: argparse.Namespace, deadline: float) -> str:
    """run.py checks each result, and writes its file after each dataset."""
    results = options.out / "timings.json"
    results.unlink(missing_ok=True)
    jobs = max(1, len(os.sched_getaffinity(0)) - 2)  # Whoever is being timed needs a free core.
    command = [sys.executable, str(HERE / "run.py"), "--backend", "cuda", "--jobs", str(jobs)]
    command += ["--size", options.size, "--scale", options.scale, "--json", str(results)]
    verdict = run("the timings", [*command, "--budget", "0.03"], deadline, {})
    if verdict != UNFINISHED:
        return verdict
    reached = json.loads(results.read_text())["results"] if results.exists() else []
    return f"out of time after {len(reached)} datasets"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=7.8, help="the budget; default: %(default)s")
    add("--only", choices=("checks", "timings", "seeds"), help="`seeds` is for ptxsim")
    add("--size", choices=("large", "small", "tiny"), default="large", help="as in run.py")
    add("--scale", default="2", metavar="F", help="as in run.py; default: %(default)s")
    add("--out", type=Path, metavar="DIR", help="for the timings as JSON; default: a new folder")
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error("--minutes must be positive")
    start, budget = time.monotonic(), 60 * options.minutes
    try:
        choose_backend("cuda")
    except dpc.Error as error:
        sys.exit(str(error))

    summary: dict[str, str] = {}
    checks = {"seeds": emulator_checks(), "timings": ()}.get(options.only, device_checks())
    for title, command, due, missing, environment in checks:
        deadline = start + budget * (1 if options.only else due)
        summary[title] = (
            f"absent: {missing}" if missing else run(title, command, deadline, environment)
        )
    if options.only in (None, "timings"):
        options.out = options.out or Path(tempfile.mkdtemp(prefix="dpc-gpu-"))
        options.out.mkdir(parents=True, exist_ok=True)
        summary["the timings"] = timings(options, start + budget)
        summary |= {who: f"absent: {why}" for who, why in absent_peers().items()}
        summary["timings as JSON"] = str(options.out)
    print(f"\n== summary, after {time.monotonic() - start:.0f} s")
    for title, verdict in summary.items():
        print(f"{title}: {verdict}")
    return int(any(verdict in (FAILED, UNFINISHED) for verdict in summary.values()))


if __name__ == "__main__":
    sys.exit(main())
